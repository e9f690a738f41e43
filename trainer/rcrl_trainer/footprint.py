"""How many bytes of a GPU each part of a run needs, from the models' shapes. No weights are read.

The factors count the tensors that a LoRA step holds in Qwen3's layers. `benchmarks.training_memory` compares the
result with real steps.
"""

from dataclasses import dataclass
from typing import Any

import torch
from peft import get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

from .grpo_config import CHECKPOINTING, lora_config
from .recipe import Recipe

GIB = 2**30
PROCESS_BYTES = GIB  # a CUDA context and the libraries' workspaces
JUDGE_WORKING_GB = 8.0  # the service's default on a GPU
VLLM_WORKING_BYTES = 5 * GIB // 2  # a batch's activations, the sampler and CUDA graphs
LOSS_BYTES = 5 * GIB // 4  # TRL computes the logits in tiles of a fixed size
ADAPTER_BYTES = 16  # a float32 weight, its gradient and Adam's two moments


@dataclass(frozen=True)
class Footprint:
    training: int
    vllm: int  # the policy's second copy and its cache, if vLLM generates on the same card


def policy_footprint(recipe: Recipe, config: Any) -> Footprint | None:
    """At the longest prompts and rollouts. `config` is the run's GRPOConfig. None if the shape does not tell."""
    if (model := _without_weights(recipe.model)) is None:
        return None
    shape, item = model.config.get_text_config(), _item_size(config.model_init_kwargs["dtype"])
    weights = model.num_parameters() * item
    with torch.device("meta"):
        adapter = get_peft_model(model, lora_config(recipe)).get_nb_trainable_parameters()[0] * ADAPTER_BYTES

    hidden, layers = shape.hidden_size, shape.num_hidden_layers
    inner = getattr(shape, "intermediate_size", None) or 4 * hidden
    head_size = getattr(shape, "head_dim", None) or hidden // shape.num_attention_heads
    kv_heads = getattr(shape, "num_key_value_heads", None) or shape.num_attention_heads
    tokens = recipe.max_prompt_tokens + config.max_completion_length
    rollouts = config.per_device_train_batch_size * config.steps_per_generation

    cache = rollouts * tokens * layers * 2 * kv_heads * head_size * item
    prefill = rollouts * recipe.max_prompt_tokens * 9 * inner * item
    one_layer = (14 * inner + 16 * hidden) * item
    kept = layers * hidden * item + one_layer if getattr(config, CHECKPOINTING) else layers * one_layer // 2
    backward = config.per_device_train_batch_size * tokens * kept + LOSS_BYTES

    working = backward if config.use_vllm else max(backward, cache + prefill)
    colocated = config.use_vllm and config.vllm_mode == "colocate"
    vllm = weights // config.vllm_tensor_parallel_size + cache + VLLM_WORKING_BYTES if colocated else 0
    return Footprint(weights + adapter + working, vllm)


def judge_footprint(model: str | None, dtype: str | None, memory_gb: float) -> int:
    """Without the weights, if the model is left to the service or its shape does not tell."""
    network = _without_weights(model) if model else None
    weights = network.num_parameters() * _item_size(dtype) if network else 0
    return weights + int(memory_gb * GIB) + PROCESS_BYTES


def _without_weights(name: str) -> Any:
    """None for a quantised model, or one that cannot be built. Whatever loads it later says what is wrong."""
    try:
        shape = AutoConfig.from_pretrained(name, trust_remote_code=False)
        if getattr(shape, "quantization_config", None):
            return None
        with torch.device("meta"):
            return AutoModelForCausalLM.from_config(shape, trust_remote_code=False)
    except (OSError, ValueError):
        return None


def _item_size(dtype: str | None) -> int:
    return 4 if dtype == "float32" else 2
