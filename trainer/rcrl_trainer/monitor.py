"""What a run logs about its own rollouts: entropy against the start, repetition and length."""

import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from tqdm import tqdm
from transformers import ProgressCallback, TrainerCallback

NGRAM = 4
# One step is one prompt, whose entropy says more about the prompt than about the policy.
START_STEPS = 10
SHOWN = {
    "rcrl/stage": "stage",
    "entropy": "entropy",
    "entropy_ratio": "entropy ratio",
    "repetition": "repetition",
    "completions/mean_length": "length",
    "rcrl/unfinished": "unfinished",
    "eval_rcrl/win_rate": "win rate against the start",
}


def repetition(tokens: Sequence[int]) -> float:
    """The share of a rollout's n-grams that repeat an earlier one."""
    ngrams = [tuple(tokens[start : start + NGRAM]) for start in range(len(tokens) - NGRAM + 1)]
    return 1 - len(set(ngrams)) / len(ngrams) if ngrams else 0.0


def log_repetition(completion_ids: list[list[int]], log_metric: Any, **_: Any) -> list[None]:
    """A TRL reward function that rewards nothing. It is TRL's public way to see each rollout."""
    for tokens in completion_ids:
        log_metric("repetition", repetition(tokens))
    return [None] * len(completion_ids)


class Monitor(TrainerCallback):  # type: ignore[misc]
    """Adds `entropy_ratio` to each log, and keeps the logs in a JSON Lines file. It must be the first callback."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # After a resume, this drops the steps that the checkpoint does not hold.
        if state.is_world_process_zero:
            self._path.write_text("".join(map(_line, state.log_history)))

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        if logs.get("entropy") is not None:
            # The history is part of a checkpoint, so the start survives a resume.
            start = fmean(
                [entry["entropy"] for entry in state.log_history if entry.get("entropy") is not None][:START_STEPS]
            )
            if start:
                logs["entropy_ratio"] = state.log_history[-1]["entropy_ratio"] = logs["entropy"] / start
        if state.is_world_process_zero:
            with self._path.open("a") as file:
                file.write(_line(state.log_history[-1]))
            if shown := [f"{label} {logs[key]:.4g}" for key, label in SHOWN.items() if logs.get(key) is not None]:
                tqdm.write(f"step {state.global_step}: {', '.join(shown)}")


class ProgressBar(ProgressCallback):  # type: ignore[misc]
    """The bar alone, without the dump of every metric at every step."""

    def on_log(self, *_: Any, **__: Any) -> None:
        pass


def _line(entry: dict[str, Any]) -> str:
    return json.dumps(entry) + "\n"
