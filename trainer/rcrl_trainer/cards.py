"""Which GPU the policy and its judge each take, and whether they fit there."""

import os
import subprocess
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from trl import GRPOConfig

from .footprint import GIB, JUDGE_WORKING_GB, judge_footprint, policy_footprint
from .recipe import Recipe, RecipeError


class Card:
    """This process's GPU, and what the policy needs of it."""

    def __init__(self, recipe: Recipe, config: GRPOConfig) -> None:
        self._recipe, self._config, self._index = recipe, config, config.local_process_index
        self._footprint = None if _spans_cards(recipe, config) else policy_footprint(recipe, config)

    def size_vllm(self) -> None:
        """TRL's default is 30% of any card: too little for the weights on a small one, and idle on a large one."""
        if self._footprint and self._footprint.vllm and "vllm_gpu_memory_utilization" not in self._recipe.trl:
            self._config.vllm_gpu_memory_utilization = self._footprint.vllm / torch.cuda.mem_get_info(self._index)[1]

    def require_room(self, judge: dict[str, Any] | None = None) -> None:
        """`judge` holds the settings of a service that is yet to start. One that runs has taken its memory."""
        if self._footprint is None:
            return
        free, total = torch.cuda.mem_get_info(self._index)
        needs, ways_out = {"training": self._footprint.training}, []
        if self._footprint.vllm:
            needs["generating with vLLM"] = int(self._config.vllm_gpu_memory_utilization * total)
            ways_out.append("generate without vLLM (--set generation=transformers)")
        if judge is not None and _judge_card(judge) == self._index:
            cap = float(_setting(judge, "memory_gb") or JUDGE_WORKING_GB)
            needs["the judge"] = judge_footprint(_setting(judge, "model"), _setting(judge, "dtype"), cap)
            ways_out.append("give the judge less (--set judge.memory_gb=2), a second GPU or another machine (--url)")
        elif total - free > 2 * GIB:
            ways_out.append("stop what else holds this GPU, such as a judge, or choose another (CUDA_VISIBLE_DEVICES)")
        if sum(needs.values()) > free:
            parts = ", ".join(f"{size / GIB:.1f} for {name}" for name, size in needs.items())
            ways_out.append("choose a smaller model, max_prompt_tokens or max_rollout_tokens")
            raise RecipeError(
                f"GPU {self._index} has {free / GIB:.1f} GiB free of {total / GIB:.1f}, and this run needs about "
                f"{sum(needs.values()) / GIB:.1f} ({parts}). You can {'; or '.join(ways_out)}. "
                "To try as it is, pass --skip-memory-check"
            )


def place_judge(judge: dict[str, Any]) -> dict[str, Any]:
    """The judge's settings, with the first GPU that no rank trains on, unless the user chose its device."""
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if _setting(judge, "device") in (None, "auto") and torch.cuda.device_count() > ranks:
        return judge | {"device": f"cuda:{ranks}"}
    return judge


def require_triton() -> None:
    """TRL's loss is a Triton kernel, whose launcher is compiled on first use: after the first rollouts."""
    if find_spec("triton") is None:
        return
    try:
        import_module("triton.runtime").driver.active.get_current_target()
    except (RuntimeError, OSError, subprocess.CalledProcessError) as error:
        cause = "the compiler's message is above" if isinstance(error, subprocess.CalledProcessError) else error
        raise RecipeError(
            f"Triton, which computes the loss on a GPU, cannot start ({cause}). It needs a C compiler and Python's "
            "headers. On Debian or Ubuntu: apt-get install gcc libc6-dev python3-dev"
        ) from None


def _judge_card(judge: dict[str, Any]) -> int | None:
    kind, _, index = (_setting(judge, "device") or "auto").partition(":")
    if _setting(judge, "engine_url") or kind == "cpu":
        return None
    return int(index) if index.isdecimal() else 0


def _setting(judge: dict[str, Any], name: str) -> str | None:
    """As the service will see it: the recipe's, or else the environment's."""
    value = judge.get(name)
    return (os.environ.get(f"RCRL_{name.upper()}") or None) if value is None else str(value)


def _spans_cards(recipe: Recipe, config: GRPOConfig) -> bool:
    """Whether the user has split or quantised the policy, so that its shape does not give one card's share."""
    sharded = any(os.environ.get(f"ACCELERATE_USE_{name}") == "true" for name in ("FSDP", "DEEPSPEED"))
    loading = recipe.trl.get("model_init_kwargs") or {}
    return bool(sharded or config.fsdp or config.deepspeed or {"device_map", "quantization_config"} & loading.keys())
