"""`rcrl serve`, where the allocator refuses any batch above a few rows while the file `$CRAMPED` says how many."""

import os
from contextlib import suppress
from pathlib import Path

import torch

from reward_service.__main__ import main
from reward_service.engines.local.decoder import _Pass


def exhaust_memory():
    torch.empty(2**60, dtype=torch.uint8)


def cramped(self, x, *rest, attend=_Pass.attend):
    with suppress(FileNotFoundError):
        if len(x) > int(Path(os.environ["CRAMPED"]).read_text()):
            exhaust_memory()
    return attend(self, x, *rest)


if __name__ == "__main__":
    _Pass.attend = cramped
    main()
