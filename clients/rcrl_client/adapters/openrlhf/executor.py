"""The executor that each OpenRLHF rollout worker loads."""

import asyncio
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from openrlhf.utils.agent import SingleTurnAgentExecutor

from ...errors import TrainingStopped
from ...schemas import Diagnostics, Split
from ..columns import Row
from ..core import RunSession
from ..decoding import RolloutDecoder
from ..logs import CURVE_KEYS, figures_by_set, prefixed, warn_of_gaps
from ..rollouts import SampledGroup, SampledRollout
from .handover import Handover

GROUPS_IN_FLIGHT = 32
# OpenRLHF needs the same keys on every sample of every worker.
LOGGED = [
    f"rcrl/{name}"
    for name in (
        *("step", "stage", "spread", "tied", "empty", "truncated", "unfinished", "refused", "seconds", "alerts"),
        "too_long",
        *Diagnostics.model_fields,
    )
]

Sample = dict[str, Any]


@dataclass(frozen=True)
class _Call:
    """The arguments of `execute`."""

    prompt: str
    label: Any
    sampling_params: Any
    max_length: int
    hf_tokenizer: Any
    llm_engine: Any
    images: Any


@dataclass
class _Forming:
    samples: "asyncio.Task[list[Sample]]"
    callers: int = 0


class RcrlExecutor(SingleTurnAgentExecutor):  # type: ignore[misc]
    """The launcher writes a subclass of this, which says where the handover is."""

    folder: ClassVar[Path]

    def __init__(self) -> None:
        super().__init__()
        self._handover = handover = Handover.model_validate_json((self.folder / "handover.json").read_bytes())
        self._session = RunSession(handover.run.name, handover.url, **handover.options)
        self._session.join(handover.shape, handover.run)
        self._probes = handover.probe_sets
        self._owes_references = handover.first_step == 0
        self._forming: dict[tuple[int, str], _Forming] = {}
        self._threads = ThreadPoolExecutor(GROUPS_IN_FLIGHT, thread_name_prefix="rcrl")
        self._decoder: RolloutDecoder | None = None
        self._lock = threading.Lock()
        sets = ["", *sorted({f"{name}/" for name in self._probes.values() if name})]
        self._no_curve = {f"rcrl/{name}{key}": math.nan for name in sets for key in CURVE_KEYS}
        self._logged = [*LOGGED, *self._no_curve, *(f"rcrl/score/{name}" for name in self._session.functions.names)]
        self._logs = dict.fromkeys(self._logged, math.nan)  # The latest value of each.
        self._progress_read_at = self._progress_step = 0

    async def execute(
        self,
        prompt: str,
        label: Any,
        sampling_params: Any,
        max_length: int,
        hf_tokenizer: Any,
        llm_engine: Any,
        images: Any = None,
    ) -> Sample:
        """A prompt's calls are scheduled together, so a task made by the first runs when the last has arrived."""
        key = (id(sampling_params), prompt)
        if key not in self._forming:
            call = _Call(prompt, label, sampling_params, max_length, hf_tokenizer, llm_engine, images)
            self._forming[key] = _Forming(asyncio.create_task(self._group(key, call)))
        group = self._forming[key]
        position = group.callers
        group.callers += 1
        if group.callers == self._size(prompt):
            del self._forming[key]
        return (await group.samples)[position]

    def _size(self, prompt: str) -> int:
        return self._handover.probe_size if prompt in self._probes else self._handover.shape.group_size

    async def _group(self, key: tuple[int, str], call: _Call) -> list[Sample]:
        if key in self._forming and self._forming[key].samples is asyncio.current_task():
            raise TrainingStopped(
                f"{self._forming.pop(key).callers} of a prompt's {self._size(call.prompt)} rollouts were asked for "
                "together, so this OpenRLHF dispatches differently from 0.11.2; install that",
                "version",
            )
        references = [self._rollouts(probe, "eval", 0) for probe in self._claim_references(call)]
        samples, *_ = await asyncio.gather(
            self._rollouts(call, "eval" if call.prompt in self._probes else "train", None), *references
        )
        return samples

    def _claim_references(self, call: _Call) -> list[_Call]:
        """OpenRLHF never evaluates at step 0, so the first worker to get here does, while the weights are new."""
        owed, self._owes_references = self._owes_references, False
        if not owed:
            return []
        try:
            (self.folder / "references-claimed").touch(exist_ok=False)
        except FileExistsError:
            return []
        params = deepcopy(call.sampling_params)
        params.temperature = self._handover.probe_temperature
        return [
            replace(call, prompt=prompt, label=label, sampling_params=params, images=None)
            for prompt, label in self._handover.probes
        ]

    async def _rollouts(self, call: _Call, split: Split, step: int | None) -> list[Sample]:
        generate = super().execute
        samples = await asyncio.gather(*(generate(**vars(call)) for _ in range(self._size(call.prompt))))
        tokenizer = getattr(call.hf_tokenizer, "tokenizer", call.hf_tokenizer)
        decoder = self._decoder = self._decoder or RolloutDecoder(tokenizer, self._handover.run.settings.reasoning)
        before, after = self._handover.wrapping
        task = tokenizer.encode(call.prompt.removeprefix(before).removesuffix(after), add_special_tokens=False)
        answers = [sample["observation_tokens"][slice(*sample["action_ranges"][0])] for sample in samples]
        rollouts = [
            decoder.rollout(tokens, call.prompt, unfinished=sample["truncated"])
            for tokens, sample in zip(answers, samples, strict=True)
        ]
        row = self._handover.rows.row(call.prompt, call.label)
        rewards, logs = await asyncio.get_running_loop().run_in_executor(
            self._threads, self._score, decoder.words(task), rollouts, row, step, split, self._probes.get(call.prompt)
        )
        return [
            sample | {"reward": reward, "scores": reward, "extra_logs": logs}
            for sample, reward in zip(samples, rewards, strict=True)
        ]

    def _score(
        self, task: str, rollouts: list[SampledRollout], row: Row, step: int | None, split: Split, probe_set: str | None
    ) -> tuple[list[float], dict[str, float]]:
        rollouts = self._session.functions.apply([task] * len(rollouts), rollouts, [row] * len(rollouts))
        known = self._session.columns.read(row) | {"probe_set": probe_set}
        scored = self._session.score([SampledGroup(task, rollouts, known)], step, split)
        with self._lock:
            if split == "train":
                self._logs |= scored.metrics
                # OpenRLHF drops an evaluation's logs, so its win rate rides on the training steps after it.
                if self._probes and self._logs["rcrl/step"] > self._progress_read_at:
                    self._progress_read_at = int(self._logs["rcrl/step"])
                    if latest := self._session.latest_evaluations(self._progress_step, set(self._probes.values())):
                        if latest[0].step > self._progress_step:
                            warn_of_gaps(latest)
                        self._progress_step = latest[0].step
                        self._logs |= self._no_curve | prefixed(figures_by_set(latest))
            return scored.rewards[0], {name: self._logs[name] for name in self._logged}
