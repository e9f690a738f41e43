"""How far rewards move with their batch-mates: `python -m benchmarks.rounding FILE [--model NAME] [--dtype T]`.

Each group of FILE is scored alone, and then again by a fresh service beside all the others. The last line is JSON.
"""

import argparse
import json
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np

from rcrl_client import Client, local_service
from rcrl_client.jsonl import read_lines


def rewards(settings, batches):
    with (
        tempfile.TemporaryDirectory() as folder,
        local_service(Path(folder, "rcrl.db"), settings) as service,
        Client(service.url, service.token) as client,
    ):
        return np.array([result.rewards for batch in batches for result in client.score_groups(batch)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--model")
    parser.add_argument("--dtype")
    parser.add_argument("--groups", type=int, default=4)
    parser.add_argument("--size", type=int, default=4, help="rollouts a group")
    options = parser.parse_args()
    rows = [row for _, row in islice(read_lines(options.file), options.groups)]
    groups = [{"prompt": row["prompt"], "completions": row["completions"][: options.size], "step": 0} for row in rows]
    settings = {"model": options.model, "dtype": options.dtype, "skip_judge_check": True}
    moved = np.abs(rewards(settings, [[group] for group in groups]) - rewards(settings, [groups[::-1]])[::-1])
    print(json.dumps({"rewards": moved.size, "mean": moved.mean(), "largest": moved.max()}))
