"""A reward function for TRL's `GRPOTrainer`."""

from collections.abc import Callable
from itertools import islice
from typing import Any, TypeVar

from accelerate.utils import broadcast_object_list, gather_object
from transformers import TrainerCallback

from ..errors import RcrlError, TrainingStopped
from ..schemas import Split
from .core import Rollouts, Scored, Scorer
from .preflight import ROWS_CHECKED, Plan, check_group_size, check_rows
from .text import CLOSE, OPEN, Decoder, reasoning_after, template_reasoning

T = TypeVar("T")


class RcrlReward:
    """Pass it in `reward_funcs`, then `attach` the trainer. `options` are `Scorer`'s and the run's settings."""

    __name__ = "rcrl"  # TRL names its logs after this.

    def __init__(
        self,
        run: str,
        url: str | None = None,
        token: str | None = None,
        criteria_column: str | None = None,
        **options: Any,
    ) -> None:
        self._scorer = Scorer(run, url, token, **options)
        self._column = criteria_column
        self._trainer: Any = None
        self._started_at: int | None = None
        self._trained = False

    def attach(self, trainer: Any) -> None:
        """TRL tells a reward function neither the group size nor whether it is evaluating; the trainer knows."""
        check_group_size(trainer.num_generations)
        self._trainer = trainer
        self._tokenizer = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)
        self._decode = Decoder(self._tokenizer)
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
        answers = completions if self._takes_messages(prompts[0]) else self._decode(completion_ids)
        cells = columns.get(self._column or "", [None] * len(prompts))
        rows = gather_object(list(zip(prompts, answers, cells, strict=True)))
        scored, progress = self._on_main(lambda: self._score(rows, split))
        for name, value in scored.metrics.items():
            log_metric(name, value)
        # `log_metric` would average the batches, but each figure already covers all probes so far.
        trainer._metrics[split].update({name: [value] for name, value in progress.items()})
        first = trainer.accelerator.process_index * len(prompts)
        return [reward for group in scored.rewards for reward in group][first : first + len(prompts)]

    def _score(self, rows: list[tuple[Any, Any, Any]], split: Split) -> tuple[Scored, dict[str, float]]:
        size = self._trainer.num_generations if split == "train" else self._trainer.num_generations_eval
        step = self._trainer.state.global_step
        groups = []
        for first in range(0, len(rows), size):
            prompts, answers, cells = zip(*rows[first : first + size], strict=True)
            if prompts.count(prompts[0]) != size:
                message = f"rows {first} to {first + size - 1} of the batch are not {size} rollouts of one prompt"
                raise TrainingStopped(message, "broken_group")
            groups.append(Rollouts(prompts[0], list(map(_reopened, answers)) if self._reopens else answers, cells[0]))
        scored = self._scorer.score(groups, step, split)
        return scored, self._scorer.progress(step) if split == "eval" else {}

    def _start(self) -> None:
        step = self._trainer.state.global_step
        # Starting over between `evaluate()` and `train()` would drop the references just made.
        if self._trained or self._started_at != step:
            self._on_main(lambda: self._scorer.start(self._plan(), step))
        self._started_at, self._trained = step, False

    def _plan(self) -> Plan:
        trainer, args = self._trainer, self._trainer.args
        rows = list(islice(trainer.train_dataset, ROWS_CHECKED))
        check_rows(rows, self._column)
        prompts = [row.get("prompt", []) for row in rows]
        if isinstance(prompts[0], str):
            reasoning = reasoning_after(prompts[0])
        else:
            template = {"chat_template": trainer.chat_template, **trainer.chat_template_kwargs}
            reasoning = template_reasoning(trainer.processing_class, **template)
        self._reopens = reasoning == "prefilled" and self._takes_messages(prompts[0])
        one_group = args.generation_batch_size == trainer.num_generations
        divides = (
            args.scale_rewards == "group"
            or (args.scale_rewards == "batch" and one_group)
            or args.multi_objective_aggregation == "normalize_then_sum"
        )
        return Plan(
            group_size=trainer.num_generations,
            # A parser has already taken out what the template opened.
            reasoning="tagged" if self._reopens else reasoning,
            prompt_tokens=len(self._tokenizer.encode(max(map(_words, prompts), key=len))),
            rollout_tokens=args.max_completion_length or 0,
            steps=trainer.state.max_steps or max(0, args.max_steps),
            own_criteria=self._column is not None,
            stop_dividing='scale_rewards="none" and keep `sum_then_normalize`' if divides else None,
            collective_timeout=args.ddp_timeout if trainer.accelerator.num_processes > 1 else None,
        )

    def _takes_messages(self, prompt: Any) -> bool:
        """TRL's decoding can lose think tags, so it is used only for tool turns and other marks of reasoning."""
        tokenizer = self._tokenizer
        parses = any(getattr(tokenizer, name, None) is not None for name in ("response_template", "response_schema"))
        other_marks = parses and CLOSE not in str(self._trainer.processing_class.chat_template)
        return not isinstance(prompt, str) and bool(self._trainer.tools or other_marks)

    def _on_main(self, work: Callable[[], T]) -> T:
        """Do `work` on one rank, and give every rank its value or its error, so that none is left waiting."""
        shared: list[Any] = [None]
        if self._trainer.accelerator.is_main_process:
            try:
                shared[0] = work()
            except Exception as error:
                broadcast_object_list([error if isinstance(error, RcrlError) else RcrlError(f"rank 0: {error!r}")])
                raise
        outcome: T | RcrlError = broadcast_object_list(shared)[0]
        if isinstance(outcome, RcrlError):
            raise outcome
        return outcome


class _OnTrainBegin(TrainerCallback):  # type: ignore[misc]
    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self._action()


def _reopened(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Where its parser fails, TRL hands over the raw text, which begins inside the template's think block."""
    return [
        each | {"content": OPEN + each["content"]} if each["role"] == "assistant" and CLOSE in each["content"] else each
        for each in messages
    ]


def _words(prompt: Any) -> str:
    return prompt if isinstance(prompt, str) else "\n".join(str(message.get("content")) for message in prompt)
