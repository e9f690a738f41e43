# No curriculum: rollouts are compared under the whole rubric from step 0.
extends: creative_writing
reward:
  schedule: all
