# A two-stage run that fits on two CPU cores.
model: HuggingFaceTB/SmolLM2-135M-Instruct
prompts: tiny
steps: 120
judge:
  model: HuggingFaceTB/SmolLM2-1.7B-Instruct
  depth: full
reward:
  mode: swiss
  swiss_rounds: 3
  steps_per_stage: 24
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
# Adam takes full-sized steps on noise too. Small steps and a KL term keep the policy from drifting.
learning_rate: 2.5e-5
kl: 0.04
lr_schedule: constant
warmup_steps: 0
lora:
  dropout: 0.0
probes:
  count: 5
  every: 24
checkpoint_every: 24
trl:
  # Little momentum, so that the policy turns as soon as a stage opens.
  adam_beta1: 0.5
