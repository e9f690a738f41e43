# Adds a bonus for a rollout that is unlike its siblings.
extends: creative_writing
bonuses:
  exploration: 0.1
