# The curriculum, with an absolute score for each criterion in place of comparisons.
extends: creative_writing
reward:
  mode: absolute
probes:
  count: 8
  every: 100
