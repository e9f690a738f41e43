"""A recipe in TRL's and peft's terms."""

import dataclasses
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig
from trl import GRPOConfig

from rcrl_client.cuda import cuda_fault

from .recipe import Recipe, RecipeError

ARGUMENTS = {field.name for field in dataclasses.fields(GRPOConfig) if field.init}
CHECKPOINTING = "activation_checkpointing" if "activation_checkpointing" in ARGUMENTS else "gradient_checkpointing"
DTYPES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32"}
# The other ranks wait while one starts the service, which may download its judge, and while it is judging.
COLLECTIVE_TIMEOUT_SECONDS = 4 * 3600


def has_gpu() -> bool:
    if fault := cuda_fault():
        raise RecipeError(fault)
    return torch.cuda.is_available()


def grpo_config(recipe: Recipe, output: Path, ranks: int) -> GRPOConfig:
    config = GRPOConfig(**grpo_arguments(recipe, output, ranks))
    # A lone process counts every GPU that it sees as its own, the judge's too.
    config._n_gpu = min(config.n_gpu, 1)
    return config


def grpo_arguments(recipe: Recipe, output: Path, ranks: int) -> dict[str, Any]:
    if unknown := recipe.trl.keys() - ARGUMENTS:
        raise RecipeError(f"trl.{min(unknown)}: GRPOConfig has no such argument")
    if not isinstance(recipe.trl.get("model_init_kwargs") or {}, dict):
        raise RecipeError("trl.model_init_kwargs: expected keys and values")
    batch_size, accumulation = split_step(recipe.group_size * recipe.groups_per_step, ranks, recipe.batch_size)
    precision = _fastest_precision() if recipe.precision == "auto" else recipe.precision
    use_vllm = (
        has_gpu() and find_spec("vllm") is not None if recipe.generation == "auto" else recipe.generation == "vllm"
    )
    # TRL's default spreads the policy over every GPU. With several ranks it ignores this, and each takes its own.
    placement = {"device_map": {"": 0}} if has_gpu() and not recipe.trl.get("use_cpu") else {}
    loading = {"dtype": DTYPES[precision], **placement}
    arguments = {
        "output_dir": str(output),
        "max_steps": recipe.steps,
        "seed": recipe.seed,
        # Dr. GRPO
        "loss_type": "dr_grpo",
        "scale_rewards": "none",
        "beta": recipe.kl,
        "learning_rate": recipe.learning_rate,
        "lr_scheduler_type": "constant_with_warmup" if recipe.lr_schedule == "constant" else recipe.lr_schedule,
        "warmup_steps": recipe.warmup_steps,
        "per_device_train_batch_size": batch_size,
        "gradient_accumulation_steps": accumulation,
        # Rollouts
        "num_generations": recipe.group_size,
        "max_completion_length": recipe.max_rollout_tokens,
        "temperature": recipe.temperature,
        "top_p": recipe.top_p,
        "top_k": recipe.top_k,
        "chat_template_kwargs": {"enable_thinking": recipe.thinking},
        "use_vllm": use_vllm,
        "vllm_max_model_length": recipe.max_prompt_tokens + recipe.max_rollout_tokens,
        # TRL's default weighs a whole rollout by the product of its tokens' ratios, and drops it above 3.
        "vllm_importance_sampling_mode": "token_truncate",
        # Probes, checkpoints and logs
        "eval_strategy": "steps" if recipe.probes.count else "no",
        "eval_steps": recipe.probes.every,
        "num_generations_eval": recipe.probes.rollouts,
        "per_device_eval_batch_size": recipe.probes.rollouts * _probes_at_once(recipe, ranks),
        "save_steps": recipe.checkpoint_every,
        "logging_steps": 1,
        "report_to": "none",
        # Hardware
        "use_cpu": not has_gpu(),
        "bf16": precision == "bf16",
        "fp16": precision == "fp16",
        CHECKPOINTING: has_gpu(),
        "ddp_timeout": COLLECTIVE_TIMEOUT_SECONDS,
    }
    return arguments | recipe.trl | {"model_init_kwargs": loading | (recipe.trl.get("model_init_kwargs") or {})}


def lora_config(recipe: Recipe) -> LoraConfig:
    lora = recipe.lora
    return LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha,
        lora_dropout=lora.dropout,
        target_modules=lora.modules,
        task_type="CAUSAL_LM",
    )


def split_step(rollouts: int, ranks: int, most_at_once: int) -> tuple[int, int]:
    """A rank's batch size and accumulation, such that a step holds the same rollouts on any number of ranks."""
    share, left_over = divmod(rollouts, ranks)
    if left_over:
        raise RecipeError(
            f"a step's {rollouts} rollouts (group_size x groups_per_step) cannot be shared evenly by {ranks} processes"
        )
    batch_size = _largest_divisor(share, most_at_once)
    return batch_size, share // batch_size


def _probes_at_once(recipe: Recipe, ranks: int) -> int:
    """A rank generates no more rollouts at once for probes than it does for a training step."""
    rollouts = recipe.group_size * recipe.groups_per_step // ranks
    return _largest_divisor(max(1, recipe.probes.count // ranks), max(1, rollouts // recipe.probes.rollouts))


def _largest_divisor(number: int, limit: int) -> int:
    return max(divisor for divisor in range(1, min(number, limit) + 1) if number % divisor == 0)


def _fastest_precision() -> str:
    if has_gpu():
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"
