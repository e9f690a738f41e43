# The paper's health run: 13 criteria, 50 steps each.
extends: creative_writing
prompts: health
steps: 650
reward:
  rubric: health
probes:
  count: 10
