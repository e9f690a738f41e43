"""The real service on the local engine, whose batches fail to allocate as the JSON file named by SHORTAGE says.

`rows` is the largest batch that fits. A batch that holds the token `poison` never fits.
"""

import json
import os
from pathlib import Path

import torch

from reward_service.__main__ import main
from reward_service.engines.local.decoder import Decoder

forward = Decoder.__call__


def short_forward(self, blocks, *arguments):
    shortage = json.loads(Path(os.environ["SHORTAGE"]).read_text())
    branches = [branch for block in blocks for branch in block.branches]
    # Failing last leaves the batch's K/V in the pool, which is the harder case to recover from.
    result = forward(self, blocks, *arguments)
    poisoned = any(shortage["poison"] in branch.path.tokens for branch in branches)
    if poisoned or sum(map(len, branches)) > shortage["rows"]:
        torch.empty(2**60, dtype=torch.uint8)  # the allocator's own error
    return result


if __name__ == "__main__":
    Decoder.__call__ = short_forward
    main()
