# The paper's run: 13 criteria, 100 steps each. `rcrl-train show creative_writing` prints every key.
model: Qwen/Qwen3-4B
prompts: creative_writing
steps: 1300
judge:
  model: Qwen/Qwen3-4B
reward:
  rubric: creative_writing
  verdicts: hard
