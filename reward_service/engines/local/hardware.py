"""Choices that depend on the machine."""

import ctypes
import os
import platform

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


def bound_kernel_caches() -> None:
    """torch and oneDNN each keep kernels for 1,024 shapes, some 2 GB in a long run. They read these on first use."""
    os.environ.setdefault("LRU_CACHE_CAPACITY", "32")
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128")


def reuse_freed_memory() -> None:
    """By default glibc returns a layer's temporaries to the kernel, and the next layer faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 128 * 2**20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 * 2**20)


def is_out_of_memory(error: Exception) -> bool:
    # The CPU allocator and oneDNN raise plain RuntimeErrors.
    signs = ("can't allocate memory", "not enough memory", "out of memory", "bad_alloc", "ALLOC_FAILED")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)
