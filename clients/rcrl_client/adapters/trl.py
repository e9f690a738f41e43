"""A reward function for TRL's `GRPOTrainer` and `RLOOTrainer`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from accelerate.utils import gather_object
from transformers import TrainerCallback

from ..errors import TrainingStopped
from ..schemas import Evaluation, Split
from .core import RunSession, Scored
from .logs import ProbeLog, curve_figures, prefixed, warn_of_gaps
from .preflight import check_group_size
from .ranks import on_first_rank
from .rollouts import SampledGroup
from .trl_evaluation import watch_evaluations
from .trl_groups import GatheredRollout, groups_of
from .trl_rollouts import RolloutReader
from .trl_shape import check_probes, training_shape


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

    def attach(self, trainer: Any) -> None:
        """TRL tells a reward function neither the group size nor whether it is evaluating; the trainer knows."""
        if trainer is self._trainer:
            return
        check_group_size(trainer.num_generations)
        self._name_logs(trainer)
        self._trainer = trainer
        self._reader = RolloutReader(trainer)
        self._opened = self._best_loaded = False
        self._unused_start: int | None = None  # The step at which an evaluation started the run, until it trains.
        self._early_probes: list[SampledGroup] = []  # Those of a visit at step 0, should a training follow.
        self._evaluated: set[tuple[int, str | None]] = set()
        self._probe_set: str | None = None
        self._probes: tuple[int, ProbeLog] | None = None  # Of the evaluation in progress, with its step.
        trainer.add_callback(_OnTraining(self._begin, self._end))
        watch_evaluations(trainer, self._evaluating, self.__name__)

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
        split: Split = "train" if trainer.model.training else "eval"
        if split == "train":
            self._unused_start = None
        if not self._opened:
            self._open(training=split == "train")
        rows = _rows(columns, len(prompts))
        rollouts = list(self._reader.read(prompts, completions, completion_ids))
        # Each rank runs the score functions on its own rollouts.
        rollouts = self._session.functions.apply(prompts, rollouts, rows)
        known = [self._session.columns.read(row, self._reader.tools(n)) for n, row in enumerate(rows)]
        batch = gather_object(list(map(GatheredRollout, prompts, self._reader.asked(prompts), rollouts, known)))
        scored, curve = on_first_rank(lambda: self._train(batch) if split == "train" else self._evaluate(batch))
        for name, value in prefixed(scored.figures, self.__name__).items():
            log_metric(name, value)
        # `log_metric` would average the batches, but each figure already covers all probes so far.
        trainer._metrics[split].update({name: [value] for name, value in prefixed(curve, self.__name__).items()})
        first = trainer.accelerator.process_index * len(prompts)
        return [reward for group in scored.rewards for reward in group][first : first + len(prompts)]

    def _train(self, batch: list[GatheredRollout]) -> tuple[Scored, dict[str, float]]:
        groups = groups_of(batch, self._trainer.num_generations)
        return self._session.score(groups, self._trainer.state.global_step, "train"), {}

    def _evaluate(self, batch: list[GatheredRollout]) -> tuple[Scored, dict[str, float]]:
        state, session = self._trainer.state, self._session
        groups = groups_of(batch, self._trainer.num_generations_eval)
        groups = [replace(group, known={**group.known, "probe_set": self._probe_set}) for group in groups]
        if session.visiting and state.global_step == 0 and (0, self._probe_set) not in self._evaluated:
            self._early_probes += groups
        step = session.step_of(state.best_global_step if self._best_loaded else state.global_step)
        # A step's point is of its first evaluation. A later one may be of other weights.
        record = not self._best_loaded and (step, self._probe_set) not in self._evaluated
        scored = session.score(groups, step, "eval", record=record)
        if self._probes is None or self._probes[0] != step:
            self._probes = step, session.probe_log()
        self._probes[1].add(groups, scored.progress)
        return scored, next(map(curve_figures, self._so_far()), {})

    @contextmanager
    def _evaluating(self, dataset: Any, probe_set: str | None) -> Iterator[None]:
        check_probes(dataset, probe_set, self._trainer, self._session, self._reader)
        logs = self._trainer._metrics["eval"]
        for key in [key for key in logs if key.startswith(f"{self.__name__}/")]:  # `predict` leaves its own there.
            del logs[key]
        self._probe_set, self._probes = probe_set, None
        yield
        self._evaluated.add((self._trainer.state.global_step, probe_set))
        warn_of_gaps(self._so_far())

    def _so_far(self) -> list[Evaluation]:
        return self._probes[1].evaluations(self._probes[0]) if self._probes else []

    def _begin(self) -> None:
        # Starting over between `evaluate()` and `train()` would drop the references just made.
        if self._unused_start != self._trainer.state.global_step:
            self._open(training=True)
        self._unused_start = None

    def _end(self) -> None:
        args, state = self._trainer.args, self._trainer.state
        self._best_loaded = bool(args.load_best_model_at_end and state.best_model_checkpoint and state.best_global_step)

    def _open(self, *, training: bool) -> None:
        step, session = self._trainer.state.global_step, self._session

        def open_run() -> tuple[Any, bool]:
            shape = training_shape(self._trainer, session, self._reader)
            run = session.start(shape, step) if training else session.visit(shape, step)
            if self._early_probes and step == 0:  # Only now is it known that they are the start.
                session.score(self._early_probes, 0, "eval")
            return run.settings.reasoning, session.visiting

        reasoning, visiting = on_first_rank(open_run)
        self._reader.obey(reasoning)
        self._opened, self._best_loaded, self._early_probes, self._evaluated = True, False, [], set()
        self._unused_start = None if training or visiting else step

    def _name_logs(self, trainer: Any) -> None:
        """The first reward on a trainer logs under `rcrl`, and any other under `rcrl_RUN`."""
        runs, run = vars(trainer).setdefault("_rcrl_runs", []), self._session.name
        if run in runs:
            message = f"two rewards of this trainer share the run {run!r}, and a run has one trainer; name each its own"
            raise TrainingStopped(message, "run_taken")
        self.__name__ = f"rcrl_{run}" if runs else "rcrl"
        runs.append(run)
        for position, function in enumerate(trainer.reward_funcs):
            if function is self:
                trainer.reward_func_names[position] = self.__name__


class _OnTraining(TrainerCallback):  # type: ignore[misc]
    def __init__(self, begin: Callable[[], None], end: Callable[[], None]) -> None:
        self._begin, self._end = begin, end

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self._begin()

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._end()


def _rows(columns: dict[str, Any], size: int) -> list[dict[str, Any]]:
    """TRL passes a list for each column, beside objects of its own such as `trainer_state`."""
    lists = {name: values for name, values in columns.items() if isinstance(values, list) and len(values) == size}
    return [{name: values[n] for name, values in lists.items()} for n in range(size)]
