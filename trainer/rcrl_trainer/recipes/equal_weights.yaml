# The active criteria weigh the same.
extends: creative_writing
reward:
  weights: equal
