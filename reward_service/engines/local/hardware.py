"""Choices that depend on the machine."""

import ctypes
import mmap
import os
import platform
import sys

import torch

from reward_service.engines.base import EngineError
from reward_service.engines.local.linear import packable


def open_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, colon, index = name.partition(":")
    if kind not in ("cpu", "cuda") or (colon and not index.isdecimal()):
        raise EngineError(f"The device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    if kind == "cpu":
        return torch.device("cpu")
    if int(index or 0) >= torch.cuda.device_count():
        raise EngineError(f"There is no device {name!r}: torch sees {torch.cuda.device_count()} GPUs.")
    return torch.device("cuda", int(index or 0))


def pick_dtype(name: str, device: torch.device) -> torch.dtype:
    """The float type. `auto` is bfloat16 where the hardware multiplies it natively: emulated, it is the slowest.

    `int8` is for the linear layers alone, and leaves the rest to `auto`.
    """
    if name == "int8" and not packable(device, torch.int8):
        raise EngineError(f"--dtype int8 needs an x86 CPU, and the judge is on {device} ({platform.machine()}).")
    if name not in ("auto", "int8"):
        return {"bfloat16": torch.bfloat16, "float16": torch.float16, "float32": torch.float32}[name]
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def wants_int8(device: torch.device) -> bool:
    """Where bfloat16 is slow, the choice is between float32 and int8, which is more than twice as fast."""
    return packable(device, torch.int8) and pick_dtype("auto", device) == torch.float32


def is_lost(device: torch.device) -> bool:
    """After an illegal access or a failed launch, every CUDA call in the process fails, until it ends."""
    try:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
    except RuntimeError:
        return True
    return False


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


def page_out(weight: torch.Tensor) -> None:
    """Let Linux drop a weight that is mapped from its checkpoint. It is read again if it is used."""
    if sys.platform == "linux" and weight.is_cpu and not weight.untyped_storage().resizable():
        start, advice = weight.data_ptr() // mmap.PAGESIZE * mmap.PAGESIZE, 21  # MADV_PAGEOUT
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(weight.nbytes), advice)


def is_out_of_memory(error: Exception) -> bool:
    # The CPU allocator and oneDNN raise plain RuntimeErrors.
    signs = ("can't allocate memory", "not enough memory", "out of memory", "bad_alloc", "ALLOC_FAILED")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)
