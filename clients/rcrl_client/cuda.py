"""Tell a machine with no GPU from one whose GPU torch cannot use.

Only the standard library is imported at the top: other interpreters, which lack rcrl, run this file's source.
"""

import os

# How torch's errors say that there is no card. Any other error at start-up is a fault.
_NO_GPU = ("No CUDA GPUs are available", "Found no NVIDIA driver", "stub library")
_OR_THE_CPU = "To use the CPU on purpose, set CUDA_VISIBLE_DEVICES to an empty string."


def cuda_fault() -> str | None:
    """Why this CUDA build of torch cannot use the machine's NVIDIA GPUs, and the way out. None if nothing is wrong.

    With a driver that is too old, `torch.cuda.is_available()` only warns and says no, as if there were no GPU.
    """
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1"):
        return None
    import torch

    if torch.version.cuda is None:
        return None
    build = f"torch {torch.__version__}, built for CUDA {torch.version.cuda}, cannot use this machine's GPU"
    try:
        torch.cuda.init()  # takes no memory on the card
    except RuntimeError as error:
        if any(sign in str(error) for sign in _NO_GPU):
            return None
        cause = str(error).partition("\n")[0].partition(" Please update")[0].rstrip(".")
        return (
            f"{build}: {cause}. Install a driver for CUDA {torch.version.cuda}, "
            f"or a build of torch for the CUDA version that nvidia-smi shows. {_OR_THE_CPU}"
        )
    # Names such as sm_90a and compute_120.
    built_for = [divmod(int("".join(filter(str.isdigit, name))), 10) for name in torch.cuda.get_arch_list()]
    newest = max(torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count()))
    if built_for and newest < (oldest := min(built_for)):
        return (
            f"{build}: its compute capability is {newest[0]}.{newest[1]}, and the build needs {oldest[0]}.{oldest[1]}. "
            f"Install a build of torch for an older CUDA. {_OR_THE_CPU}"
        )
    return None
