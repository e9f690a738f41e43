"""An instant judge in the test's own process."""

import asyncio
import zlib

import numpy as np

from reward_service.errors import ServiceError
from reward_service.judge.base import Build, Threshold, TooLong, Verdicts
from reward_service.judge.questions import questions
from reward_service.judge.rollout import Rollout, Task
from tests.fakes.answers import log_odds_of_yes


def usual_merit(rollout, criterion):
    """More "good" wins; a hash of the rollout and the criterion breaks ties."""
    return rollout.count("good") + zlib.crc32(f"{criterion}|{rollout}".encode()) / 2**33


class FakeJudge:
    engine = "fake"
    build = Build()
    overhead_tokens = 0
    gives_probabilities = True
    thresholds = None

    def __init__(self, merit=usual_merit, *, slot_bias=0.7, model="fake", layout="fake", context_length=100_000):
        self.merit, self.slot_bias = merit, slot_bias
        self.model, self.layout, self.context_length = model, layout, context_length
        self.failing = False
        self.gate = asyncio.Event()  # cleared, it holds every verdict back
        self.gate.set()
        self.calls = self.waiting = 0
        self.last_case = None
        self.asked = []  # the texts of the guard's questions

    def guarded(self):
        self.thresholds = dict.fromkeys(questions(), Threshold(-3, 3))
        return self

    async def ask(self, question, task, texts):
        if self.failing:
            raise ServiceError("judge_unavailable", "the fake judge is down")
        self.asked += texts
        return Verdicts(np.array([[log_odds_of_yes(question.asked, text)] for text in texts]), 0.99, len(texts), 0)

    async def healthy(self):
        return not self.failing

    async def prepare(self, task, rollouts, criteria, *, paired, truncate):
        typed_task = Task.plain(task) if isinstance(task, str) else task
        typed = [Rollout.plain(rollout) if isinstance(rollout, str) else rollout for rollout in rollouts]
        task, rollouts = typed_task.text, [rollout.text for rollout in typed]
        long = [position for position, text in enumerate(rollouts) if len(text) > self.context_length]
        if long and not truncate:
            raise TooLong(f"the judge's context is {self.context_length}", long)
        self.last_case = FakeCase(self, task, [text[: self.context_length] for text in rollouts], long)
        self.last_case.typed_task, self.last_case.typed = typed_task, typed
        return self.last_case


class FakeCase:
    def __init__(self, judge, task, rollouts, truncated):
        self.judge, self.task, self.rollouts, self.truncated = judge, task, rollouts, truncated

    async def compare(self, views, criteria):
        merits, (first, second) = await self._merits(criteria), np.array(views).T
        return self._verdicts(merits[first] - merits[second] + self.judge.slot_bias)

    async def rate(self, criteria):
        return self._verdicts(1 / (1 + np.exp(-await self._merits(criteria))))

    async def _merits(self, criteria):
        judge = self.judge
        judge.calls += 1
        judge.waiting += 1
        try:
            await judge.gate.wait()
        finally:
            judge.waiting -= 1
        if judge.failing:
            raise ServiceError("judge_unavailable", "the fake judge is down")
        return np.array([[judge.merit(text, criterion) for criterion in criteria] for text in self.rollouts], float)

    def _verdicts(self, values):
        return Verdicts(values, 0.99, 100 * values.size, 10 * values.size)
