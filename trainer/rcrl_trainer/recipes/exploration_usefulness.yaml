# Also adds a bonus for a rollout that, as an example, makes its siblings likelier.
extends: exploration
bonuses:
  usefulness: 0.1
