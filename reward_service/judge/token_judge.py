"""The judge for engines that take token ids. Its prompts are segments that a group's verdicts share."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

from reward_service.engines.base import EngineError, Segment, TokenEngine

from .base import Build, Case, Thresholds, TooLong, Verdicts, View
from .encoder import Encoder, TokenLayout
from .layout import COMPARE, RATE, layout_id, quotable
from .questions import Question
from .readout import Readout, engine_failures, expected_score, log_odds
from .rollout import Rollout, Task
from .transcript import REQUEST_CHARS, Markup, Pieces, render, request

SHORTEST_CUT = 16  # tokens; a verdict on less of a rollout than this would say nothing about it


class TokenJudge:
    build = Build()
    gives_probabilities = True
    thresholds: Thresholds | None = None

    def __init__(
        self, model: str, engine_name: str, tokenizer: Any, engine: TokenEngine, weights: str | None = None
    ) -> None:
        """`weights` is what the engine loaded, if `model` is only an alias for it."""
        self.model = model
        self.engine = engine_name
        self._engine = engine
        self._encoder = Encoder(model, tokenizer)
        self._compare = self._encoder.layout(COMPARE)
        self._rate = self._encoder.layout(RATE)
        self._leaf = lru_cache(maxsize=1024)(self._encode_leaf)
        self._markup = lru_cache(maxsize=64)(self._encoder.trusted)
        self._question = cache(self._encoder.question)
        self.layout = layout_id(astuple(self._compare), astuple(self._rate), weights or model)
        self.overhead_tokens = self._compare.overhead + REQUEST_CHARS // 4  # a usual token has four

    @property
    def context_length(self) -> int:
        return self._engine.context_length

    async def healthy(self) -> bool:
        return await self._engine.healthy()

    async def prepare(
        self,
        task: Task | str,
        rollouts: Sequence[Rollout | str],
        criteria: Sequence[str],
        *,
        paired: bool,
        truncate: bool,
    ) -> Case:
        return await asyncio.to_thread(
            self._prepare, *render(task, rollouts), request(task), criteria, paired, truncate
        )

    async def ask(self, question: Question, task: str, texts: Sequence[str]) -> Verdicts:
        case = await asyncio.to_thread(self._prepare_question, question, task, texts)
        return await case.verdicts([[at] for at in range(len(texts))], [question.asked], log_odds)

    def _prepare_question(self, question: Question, task: str, texts: Sequence[str]) -> "TokenCase":
        layout = self._question(question)
        if (room := (self.context_length - layout.overhead) // 2) < SHORTEST_CUT:
            raise TooLong(f"it takes {layout.overhead} tokens of the judge's context of {self.context_length}", ())
        before, between, leaf = layout.frames
        head = before + (self._encoder.untrusted(task, room) if task else ()) + between
        bodies = [self._encoder.untrusted(text, room) for text in texts]
        return TokenCase(self._engine, layout, head, [bodies], lambda _: leaf, ())

    def _prepare(
        self, task: Pieces, rollouts: Sequence[Pieces], asked: str, criteria: Sequence[str], paired: bool, cut: bool
    ) -> Case:
        layout = self._compare if paired else self._rate
        after = [layout.frames[2], layout.frames[3] + self._encode([asked])] if paired else [()]  # each slot
        task_tokens, *bodies = map(self._encode, (task, *rollouts))
        leaves = {criterion: self._leaf(criterion, paired) for criterion in criteria}
        head = layout.frames[0] + task_tokens + layout.frames[1]
        fixed = len(head) + sum(map(len, after)) + max(map(len, leaves.values()), default=0)
        cap = length_cap([len(body) for body in bodies], len(after), fixed, self.context_length, cut)
        return TokenCase(
            engine=self._engine,
            layout=layout,
            head=head,
            slots=[[body[:cap] + frame for body in bodies] for frame in after],
            leaf=lambda criterion: leaves.get(criterion) or self._leaf(criterion, paired),
            truncated=[position for position, body in enumerate(bodies) if len(body) > cap],
        )

    def _encode(self, pieces: Pieces) -> Segment:
        """Read only as far as the context: what goes beyond it cannot be shown anyway."""
        tokens: list[int] = []
        for piece in pieces:
            if (room := self.context_length - len(tokens)) <= 0:
                break
            tokens += self._markup(piece) if isinstance(piece, Markup) else self._encoder.untrusted(piece, room)
        return tuple(tokens)

    def _encode_leaf(self, criterion: str, paired: bool) -> Segment:
        layout = self._compare if paired else self._rate
        question, last_words = layout.frames[-2:]
        return question + self._encoder.untrusted(quotable(criterion), self.context_length) + last_words


def length_cap(lengths: Sequence[int], slots: int, fixed: int, context: int, truncate: bool) -> int:
    """The most tokens of a rollout to show, so that any `slots` of them fit beside `fixed` others."""
    longest = sorted(range(len(lengths)), key=lambda position: -lengths[position])[:slots]
    room, needed = context - fixed, sum(lengths[position] for position in longest)
    if needed <= room or len(lengths) < slots:
        return max(lengths, default=0)
    # A text is counted only up to the context's length.
    about = "at least " if max(fixed, *lengths) >= context else ""
    if room < slots * SHORTEST_CUT:
        raise TooLong(
            f"the task, the criterion and the judge's instructions take {about}{fixed} tokens, "
            f"which leaves too little of the judge's context of {context} for the rollouts",
            rollouts=(),
        )
    cap = max(room // slots, room - (needed - lengths[longest[0]]))
    if truncate:
        return cap
    sizes = " and ".join(str(lengths[position]) for position in longest)
    raise TooLong(
        f"a verdict needs {about}{fixed + needed} tokens ({sizes} for rollouts, {fixed} for the task, the criterion "
        f"and instructions), and the judge's context is {context}",
        [position for position, length in enumerate(lengths) if length > cap],
    )


@dataclass(frozen=True)
class TokenCase:
    engine: TokenEngine
    layout: TokenLayout
    head: Segment
    slots: Sequence[Sequence[Segment]]  # [slots, rollouts]: a rollout, and the fixed text up to the next one
    leaf: Callable[[str], Segment]  # all that follows the last rollout, for a criterion
    truncated: Sequence[int]

    async def compare(self, views: Sequence[View], criteria: Sequence[str]) -> Verdicts:
        return await self.verdicts(views, criteria, log_odds)

    async def rate(self, criteria: Sequence[str]) -> Verdicts:
        return await self.verdicts([[at] for at in range(len(self.slots[0]))], criteria, expected_score)

    async def verdicts(self, views: Sequence[Sequence[int]], criteria: Sequence[str], readout: Readout) -> Verdicts:
        stems = [(self.head, *(slot[at] for slot, at in zip(self.slots, view, strict=True))) for view in views]
        leaves = [self.leaf(criterion) for criterion in criteria]
        prompts = [(*stem, leaf) for stem in stems for leaf in leaves]
        if not prompts:
            return Verdicts(np.zeros((len(stems), len(leaves))), None, 0, 0)
        with engine_failures(views, len(leaves)):
            result = await self.engine.label_logprobs(prompts, self.layout.labels)
            if not np.isfinite(result.logprobs).all():
                raise EngineError("its log-probabilities are not finite. If it runs in float16, try bfloat16.")
        stem_tokens = sum(len(segment) for stem in stems for segment in stem)
        return Verdicts(
            values=readout(result.logprobs).reshape(len(stems), len(leaves)),
            label_mass=min(1.0, float(np.exp(result.logprobs).sum(axis=-1).mean())),
            prompt_tokens=stem_tokens * len(leaves) + sum(map(len, leaves)) * len(stems),
            computed_tokens=None if result.computed_tokens is None else int(result.computed_tokens.sum()),
        )
