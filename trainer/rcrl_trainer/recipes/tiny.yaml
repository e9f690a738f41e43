# A two-stage run that fits on two CPU cores.
model: HuggingFaceTB/SmolLM2-135M-Instruct
prompts: tiny
steps: 24
judge:
  model: HuggingFaceTB/SmolLM2-1.7B-Instruct
reward:
  mode: swiss
  swiss_rounds: 3
  steps_per_stage: 6
  rubric:
    - name: once
      description: begins with the words Once upon a time
      opposite: does not begin with the words Once upon a time
    - name: town
      description: mentions a town or village
      opposite: mentions no town or village
group_size: 16
batch_size: 16
max_rollout_tokens: 14
top_p: 1.0
learning_rate: 2.0e-4
lr_schedule: constant
warmup_steps: 0
lora:
  dropout: 0.0
probes:
  count: 5
  every: 6
checkpoint_every: 6
trl:
  # Little momentum, so that the policy turns as soon as a stage opens.
  adam_beta1: 0.5
