"""Choices that depend on the machine."""

import torch

from reward_service.engines.base import EngineError


def pick_device(device: str) -> str:
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    return device


def open_device(name: str) -> torch.device:
    kind, colon, index = pick_device(name).partition(":")
    if kind not in ("cpu", "cuda") or (colon and not index.isdecimal()):
        raise EngineError(f"The device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    if kind == "cpu":
        return torch.device("cpu")
    if int(index or 0) >= torch.cuda.device_count():
        raise EngineError(f"There is no device {name!r}: torch sees {torch.cuda.device_count()} GPUs.")
    return torch.device("cuda", int(index or 0))


def pick_dtype(name: str, device: torch.device) -> torch.dtype:
    """`auto` is bfloat16 where the hardware multiplies it natively. Emulated, it is slower than float32."""
    if name != "auto":
        return {"bfloat16": torch.bfloat16, "float16": torch.float16, "float32": torch.float32}[name]
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def is_out_of_memory(error: Exception) -> bool:
    # The CPU allocator and oneDNN raise plain RuntimeErrors.
    signs = ("can't allocate memory", "not enough memory", "out of memory", "bad_alloc", "ALLOC_FAILED")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)
