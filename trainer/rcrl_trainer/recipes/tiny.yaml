# A two-stage run that fits on two CPU cores.
model: HuggingFaceTB/SmolLM2-135M-Instruct
prompts: tiny
steps: 40
judge:
  model: HuggingFaceTB/SmolLM2-1.7B-Instruct
reward:
  mode: swiss
  steps_per_stage: 15
  rubric:
    - name: sun
      description: mentions the sun or sky
    - name: town
      description: mentions a town or village
batch_size: 8
max_rollout_tokens: 24
top_p: 1.0
learning_rate: 3.0e-4
lr_schedule: constant
warmup_steps: 0
lora:
  dropout: 0.0
probes:
  count: 4
  every: 10
checkpoint_every: 5
