# Rubrics as rewards: one absolute score for the whole rubric, from step 0.
extends: creative_writing
reward:
  mode: absolute
  schedule: joint
# Absolute scores are cheap, so probes are fewer, to stay under a tenth of the judge's work.
probes:
  count: 8
  every: 100
