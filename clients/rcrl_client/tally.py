"""From probes to a point of the progress curve. Runs store these models, so their fields keep their names."""

from collections import Counter
from collections.abc import Collection, Mapping
from statistics import fmean

from pydantic import BaseModel

from .digest import digest
from .intervals import interval
from .schemas import Evaluation, LeftOut, Progress, ProgressPoint


class Means(BaseModel):
    sums: dict[str, tuple[float, int]] = {}

    def add(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            total, count = self.sums.get(name, (0.0, 0))
            self.sums[name] = total + value, count + 1

    def means(self) -> dict[str, float]:
        return {name: total / count for name, (total, count) in self.sums.items()}


class ProbeTally(BaseModel):
    """One set's probes at one step. A prompt counts once, however often it is sent, and is known by a digest."""

    prompts: Means = Means()
    criteria: Means = Means()
    left_out: dict[str, LeftOut] = {}

    def add(self, prompt: str, progress: Progress, rubric: Collection[str | None]) -> None:
        """`rubric` names the run's criteria. Prompts' own differ from prompt to prompt, so they have no mean."""
        if progress.win_rate is not None:
            self.prompts.add({prompt: progress.win_rate})
            self.criteria.add({name: rate for name, rate in progress.criteria.items() if name in rubric})
            self.left_out.pop(prompt, None)
        elif progress.left_out and prompt not in self.prompts.sums:
            self.left_out[prompt] = progress.left_out

    def evaluation(self, step: int, probe_set: str | None, judge: str, expected: Collection[str] = ()) -> Evaluation:
        """A `ProgressPoint`, unless every probe was left out. `expected` are the prompts that the set began with."""
        rates = self.prompts.means()
        absent = dict.fromkeys(set(expected) - rates.keys(), "missing")
        left_out = dict(sorted(Counter({**absent, **self.left_out}.values()).items()))
        if not rates:
            return Evaluation(step=step, probe_set=probe_set, left_out=left_out)
        return ProgressPoint(
            step=step,
            probe_set=probe_set,
            left_out=left_out,
            win_rate=fmean(rates.values()),
            interval=interval(list(rates.values())),
            prompts=len(rates),
            coverage=digest(sorted(rates))[:12],
            criteria=self.criteria.means(),
            judge=judge,
        )
