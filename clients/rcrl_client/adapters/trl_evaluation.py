"""Tell a trainer's evaluations apart. TRL says to a reward function neither which set it is on, nor when one ends."""

import inspect
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import wraps
from itertools import islice
from typing import Any

from ..digest import digest
from .datasets import ROWS_CHECKED

Around = Callable[[Any, str | None], AbstractContextManager[None]]


def watch_evaluations(trainer: Any, around: Around, log_name: str) -> None:
    """Run each set's `evaluate` or `predict` inside `around(dataset, probe_set)`."""

    def watching(method: Callable[..., Any], parameter: str, usual_prefix: str) -> Callable[..., Any]:
        @wraps(method)
        def watched(*args: Any, **kwargs: Any) -> Any:
            given = inspect.signature(method).bind(*args, **kwargs).arguments | kwargs
            dataset, prefix = given.get(parameter), given.get("metric_key_prefix", usual_prefix)
            if dataset is None or isinstance(dataset, str):
                dataset = trainer.eval_dataset if dataset is None else trainer.eval_dataset[dataset]
            if dataset is None or isinstance(dataset, dict):  # It calls itself for each set.
                return method(*args, **kwargs)
            with around(dataset, _probe_set(prefix, dataset, trainer.eval_dataset)):
                output = method(*args, **kwargs)
            # Training would end on a missing key. NaN is never the best.
            best = "eval_" + (trainer.args.metric_for_best_model or "").removeprefix("eval_")
            if isinstance(output, dict) and best.startswith(
                (f"{prefix}_{log_name}/win_rate", f"{prefix}_{log_name}/crit")
            ):
                output.setdefault(best, math.nan)
            return output

        return watched

    trainer.evaluate = watching(trainer.evaluate, "eval_dataset", "eval")
    trainer.predict = watching(trainer.predict, "test_dataset", "test")


def _probe_set(prefix: str, dataset: Any, own: Any) -> str | None:
    """A set is named as its logs are. One that comes with no name and is not the trainer's is named by its prompts."""
    if prefix != "eval":
        return prefix.removeprefix("eval_")
    for name, each in own.items() if isinstance(own, dict) else [(None, own)]:
        if each is dataset or (each is not None and _prompts(each) == _prompts(dataset)):
            return None if name is None else str(name)
    return f"prompts-{_prompts(dataset)[:8]}"


def _prompts(dataset: Any) -> str:
    return digest(sorted(ascii(row.get("prompt")) for row in islice(dataset, ROWS_CHECKED)))
