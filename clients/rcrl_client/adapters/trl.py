"""A reward function for TRL's `GRPOTrainer`."""

from collections.abc import Callable
from itertools import islice
from typing import Any

from accelerate.utils import gather_object
from transformers import TrainerCallback

from ..errors import TrainingStopped
from ..schemas import Split
from .columns import plain
from .core import RunSession, Scored
from .preflight import ROWS_CHECKED, TrainingShape, check_group_size, check_rows
from .ranks import on_first_rank
from .rollouts import SampledGroup, SampledRollout
from .trl_rollouts import RolloutReader


class RcrlReward:
    """Pass it in `reward_funcs`, then `attach` the trainer. `options` are `RunSession`'s and the run's settings."""

    __name__ = "rcrl"  # TRL names its logs after this.

    def __init__(
        self,
        run: str,
        url: str | None = None,
        token: str | None = None,
        criteria_column: str | None = None,
        **options: Any,
    ) -> None:
        self._session = RunSession(run, url, token, criteria_column=criteria_column, **options)
        self._trainer: Any = None
        self._started_at: int | None = None
        self._trained = False

    def attach(self, trainer: Any) -> None:
        """TRL tells a reward function neither the group size nor whether it is evaluating; the trainer knows."""
        check_group_size(trainer.num_generations)
        self._trainer = trainer
        self._reader = RolloutReader(trainer)
        self._started_at = None
        trainer.add_callback(_OnTrainBegin(self._start))

    def __call__(
        self,
        prompts: list[Any],
        completions: list[Any],
        completion_ids: list[list[int]],
        log_metric: Callable[[str, float], None],
        **columns: Any,
    ) -> list[float]:
        trainer = self._trainer
        if trainer is None:
            raise TrainingStopped("call `reward.attach(trainer)` before training or evaluating", "not_attached")
        if self._started_at is None:  # `evaluate()` before `train()`.
            self._start()
        split: Split = "train" if trainer.model.training else "eval"
        self._trained |= split == "train"
        rows = _rows(columns, len(prompts))
        rollouts = list(self._reader.read(prompts, completions, completion_ids))
        # Each rank runs the score functions on its own rollouts.
        rollouts = self._session.functions.apply(prompts, rollouts, rows)
        known = [self._session.columns.read(row, self._reader.tools(n)) for n, row in enumerate(rows)]
        batch = gather_object(list(zip(prompts, rollouts, known, strict=True)))
        scored, progress = on_first_rank(lambda: self._score(batch, split))
        for name, value in scored.metrics.items():
            log_metric(name, value)
        # `log_metric` would average the batches, but each figure already covers all probes so far.
        trainer._metrics[split].update({name: [value] for name, value in progress.items()})
        first = trainer.accelerator.process_index * len(prompts)
        return [reward for group in scored.rewards for reward in group][first : first + len(prompts)]

    def _score(self, batch: list[tuple[Any, SampledRollout, Any]], split: Split) -> tuple[Scored, dict[str, float]]:
        size = self._trainer.num_generations if split == "train" else self._trainer.num_generations_eval
        step = self._trainer.state.global_step
        groups = []
        for first in range(0, len(batch), size):
            prompts, rollouts, known = zip(*batch[first : first + size], strict=True)
            if prompts.count(prompts[0]) != size:
                message = f"rows {first} to {first + size - 1} of the batch are not {size} rollouts of one prompt"
                raise TrainingStopped(message, "broken_group")
            groups.append(SampledGroup(plain(prompts[0]), rollouts, known[0]))
        scored = self._session.score(groups, step, split)
        return scored, self._session.progress(step) if split == "eval" else {}

    def _start(self) -> None:
        step = self._trainer.state.global_step
        # Starting over between `evaluate()` and `train()` would drop the references just made.
        if self._trained or self._started_at != step:
            self._reader.obey(on_first_rank(lambda: self._session.start(self._shape(), step).settings.reasoning))
        self._started_at, self._trained = step, False

    def _shape(self) -> TrainingShape:
        trainer, args, session = self._trainer, self._trainer.args, self._session
        rows = list(islice(trainer.train_dataset, ROWS_CHECKED))
        known_tokens = check_rows(rows, session.columns, session.functions, self._reader.tools())
        prompts = [row.get("prompt", []) for row in rows]
        one_group = args.generation_batch_size == trainer.num_generations
        divides = (
            args.scale_rewards == "group"
            or (args.scale_rewards == "batch" and one_group)
            or args.multi_objective_aggregation == "normalize_then_sum"
        )
        return TrainingShape(
            group_size=trainer.num_generations,
            prompt_tokens=len(self._reader.tokenizer.encode(max(map(_words, prompts), key=len))),
            known_tokens=known_tokens,
            rollout_tokens=args.max_completion_length or 0,
            steps=trainer.state.max_steps or max(0, args.max_steps),
            own_criteria=session.columns.criteria is not None,
            stop_dividing='scale_rewards="none" and keep `sum_then_normalize`' if divides else None,
            collective_timeout=args.ddp_timeout if trainer.accelerator.num_processes > 1 else None,
        )


class _OnTrainBegin(TrainerCallback):  # type: ignore[misc]
    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self._action()


def _rows(columns: dict[str, Any], size: int) -> list[dict[str, Any]]:
    """TRL passes a list for each column, beside objects of its own such as `trainer_state`."""
    lists = {name: values for name, values in columns.items() if isinstance(values, list) and len(values) == size}
    return [{name: values[n] for name, values in lists.items()} for n in range(size)]


def _words(prompt: Any) -> str:
    return prompt if isinstance(prompt, str) else "\n".join(str(message.get("content")) for message in prompt)
