"""Pairs that people labelled, split by prompt into a half for choosing and a half for reporting."""

import hashlib
import json
from pathlib import Path
from random import Random

from reward_service.audit.pairs import Pair
from reward_service.judge.rollout import Rollout, Task


def is_held_out(prompt):
    return hashlib.sha256(prompt.encode()).digest()[0] % 2 == 1


def labelled(folder, name, count, criterion, *, held_out):
    """The first `count` of a seeded order, so that a larger sample holds a smaller one."""
    rows = [json.loads(line) for line in Path(folder, f"{name}.jsonl").read_bytes().splitlines()]
    rows = [row for row in rows if is_held_out(row["prompt"]) == held_out]
    Random(0).shuffle(rows)
    for row in rows[:count]:
        texts = row.get("completions") or [row["chosen"], row["rejected"]]
        better, worse = (Rollout.plain(text.strip()) for text in texts[:: -1 if row.get("better") else 1])
        subset = {None: name, "Natural": "natural"}.get(row.get("subset"), "adversarial")
        if better.turns and worse.turns and better != worse:
            yield Pair(Task.plain(row["prompt"].strip()), better, worse, criterion, subset)
