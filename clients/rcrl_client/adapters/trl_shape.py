"""What TRL's `GRPOTrainer` or `RLOOTrainer` is about to do, from its config and its datasets."""

import math
from itertools import islice
from typing import Any

from ..errors import TrainingStopped
from .columns import Row
from .core import RunSession
from .datasets import ROWS_CHECKED, RowSizes, check_columns, check_rows, check_text_only
from .preflight import TrainingShape
from .trl_rollouts import RolloutReader


def training_shape(trainer: Any, session: RunSession, reader: RolloutReader) -> TrainingShape:
    args, rows = trainer.args, _first_rows(trainer.train_dataset)
    sizes = check_rows(rows, session.columns, session.functions, reader.tools())
    if args.eval_strategy != "no" and trainer.eval_dataset is not None:
        sets = trainer.eval_dataset if isinstance(trainer.eval_dataset, dict) else {None: trainer.eval_dataset}
        for name, dataset in sets.items():
            probes, most = check_probes(dataset, name, trainer, session, reader)
            rows, sizes = rows + probes, sizes | most
    longest = max((_words(row.get("prompt", [])) for row in rows), key=len, default="")
    stop_dividing = _stop_dividing(trainer)
    generates_every = args.steps_per_generation * args.num_iterations
    return TrainingShape(
        group_size=trainer.num_generations,
        prompt_tokens=len(reader.tokenizer.encode(longest)),
        known_tokens=sizes.known_tokens,
        rollout_tokens=args.max_completion_length or 0,
        steps=trainer.state.max_steps or max(0, args.max_steps),
        own_criteria=session.columns.criteria is not None,
        own_verdicts_per_view=sizes.verdicts_per_view,
        steps_per_batch=math.ceil(generates_every / args.gradient_accumulation_steps),
        divides=stop_dividing is not None,
        stop_dividing=stop_dividing,
        collective_timeout=args.ddp_timeout if trainer.accelerator.num_processes > 1 else None,
    )


def check_probes(
    dataset: Any, name: str | None, trainer: Any, session: RunSession, reader: RolloutReader
) -> tuple[list[Row], RowSizes]:
    """An evaluation set needs each column that the reward reads of a training row. Return its first rows."""
    read = [column for row in islice(trainer.train_dataset or [], 1) for column in session.functions.needs(row)]
    try:
        rows = _first_rows(dataset)
        check_columns(rows, None, *read)
        return rows, check_rows(rows, session.columns, session.functions, reader.tools())
    except TrainingStopped as error:
        which = f"evaluation set {name!r}" if name else "the evaluation set"
        raise TrainingStopped(f"{which}: {error.message}", error.code) from None


def _first_rows(dataset: Any) -> list[Row]:
    if dataset is None:
        return []
    check_text_only(dataset, "prompt", ["image", "images"])
    return list(islice(dataset, ROWS_CHECKED))


def _stop_dividing(trainer: Any) -> str | None:
    args = trainer.args
    if not hasattr(args, "scale_rewards"):
        return "normalize_advantages=False" if args.normalize_advantages else None
    divides = args.scale_rewards != "none" or args.multi_objective_aggregation == "normalize_then_sum"
    return 'scale_rewards="none" and keep `sum_then_normalize`' if divides else None


def _words(prompt: Any) -> str:
    return prompt if isinstance(prompt, str) else "\n".join(str(message.get("content")) for message in prompt)
