"""For a model that carries a state from token to token: its own forward, with its cache copied where prompts part."""

import copy
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any
from weakref import WeakKeyDictionary

import torch
from transformers import DynamicCache

from reward_service.engines.base import EngineError, Segment
from reward_service.engines.local.head import Head
from reward_service.engines.local.job import Job, Marking

CHUNK = 1024  # tokens in one pass
WIDTH = 16  # tails in one pass, each with a copy of the cache
COPIED_TOKENS = 32_768  # the most that those copies hold together


@dataclass(frozen=True)
class _Fork:
    segment: Segment
    cache: Any  # after that segment and all before it


class ForkingForward:
    name = "forking"
    marking = Marking()

    def __init__(self, model: Any, context_length: int) -> None:
        accepted = inspect.signature(model.forward).parameters
        names = [name for name in ("cache", "past_key_values", "cache_params") if name in accepted]
        if not names or "logits_to_keep" not in accepted:
            raise EngineError("it takes no cache")
        self.context_length = context_length
        self._model, self._head, self._cache_name, self._width = model, Head(model), names[0], WIDTH
        self._forks: WeakKeyDictionary[Job, list[_Fork]] = WeakKeyDictionary()

    def step(self, jobs: Sequence[Job], pulse: Callable[[], None]) -> None:
        """Answer the first job's next prompts that differ only in their tails."""
        job = jobs[0]
        stem, width = job.prompts[job.answered][:-1], min(self._width, max(1, COPIED_TOKENS // job.longest))
        ahead = job.prompts[job.answered : job.answered + width]
        tails = [prompt[-1] for prompt in takewhile(lambda prompt: prompt[:-1] == stem, ahead)]
        if not all(tails):
            stem, tails = (), [sum(ahead[0], ())]
        columns = zip(*(tail[:-1] for tail in tails), strict=False)
        shared = len(list(takewhile(lambda column: len(set(column)) == 1, columns)))
        segments = [segment for segment in (*stem, tails[0][:shared]) if segment]

        known = zip(self._forks.get(job, ()), segments, strict=False)
        forks = [fork for fork, _ in takewhile(lambda pair: pair[0].segment == pair[1], known)]
        computed = sum(map(len, segments[len(forks) :]))
        for segment in segments[len(forks) :]:
            cache = self._copy(forks)
            for start in range(0, len(segment), CHUNK):
                pulse()
                self._run(job, [segment[start : start + CHUNK]], cache)
            forks.append(_Fork(segment, cache))
        pulse()
        cache = self._copy(forks)
        cache.reorder_cache(torch.zeros(len(tails), dtype=torch.int64, device=self._model.device))
        answers = self._run(job, [tail[shared:] for tail in tails], cache).cpu().numpy()

        job.spend(computed)
        for tail, answer in zip(tails, answers, strict=True):
            job.spend(len(tail) - shared)
            job.answer(answer)
        self._forks[job] = [] if job.done else forks

    def has_room(self, jobs: Sequence[Job]) -> bool:
        return len(jobs) <= 2  # each holds its forks

    def shrink(self) -> bool:
        self._width, wider = max(1, self._width // 2), self._width
        return self._width < wider

    def _copy(self, forks: Sequence[_Fork]) -> Any:
        return copy.deepcopy(forks[-1].cache) if forks else DynamicCache(config=self._model.config)

    def _run(self, job: Job, rows: Sequence[Segment], cache: Any) -> torch.Tensor:
        """The log-probs after each row [rows, labels]. What pads a row comes after it, so it changes nothing."""
        ends = sorted({len(row) - 1 for row in rows})
        padded = [row + (0,) * (ends[-1] + 1 - len(row)) for row in rows]
        tokens, labels, kept = (torch.tensor(ids, device=self._model.device) for ids in (padded, job.labels, ends))
        given = {"input_ids": tokens, "logits_to_keep": kept, "use_cache": True, self._cache_name: cache}
        return self._head.logprobs(labels, **given)[range(len(rows)), [ends.index(len(row) - 1) for row in rows]]
