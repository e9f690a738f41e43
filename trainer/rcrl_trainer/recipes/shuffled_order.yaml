# The criteria open in a random order. Each shuffle_seed gives another.
extends: creative_writing
reward:
  shuffle_seed: 1
