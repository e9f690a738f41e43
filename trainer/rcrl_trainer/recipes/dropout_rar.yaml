# Rubrics as rewards, with criteria dropped at random each step.
extends: rar
reward:
  dropout: 0.3
