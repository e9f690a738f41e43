"""The real service and token judge on an instant engine. With --no-tokenizer, the whole judge is instant."""

import sys

import numpy as np
import uvloop

from reward_service.app import serve
from reward_service.engines.base import LabelLogprobs
from reward_service.judge.base import Threshold, Verdicts
from reward_service.judge.questions import questions
from reward_service.judge.token_judge import TokenJudge
from reward_service.settings import Settings
from tests.fakes.judge import FakeJudge
from tests.processes import SMALL_MODEL

_random = np.random.default_rng(0)


class InstantEngine:
    context_length = 32_768

    async def label_logprobs(self, prompts, labels):
        return LabelLogprobs(np.log(_random.dirichlet(np.ones(len(labels)), len(prompts))), None)

    async def healthy(self):
        return True


class InstantJudge(FakeJudge):
    truncated = ()

    async def prepare(self, *_, **__):
        return self

    async def compare(self, views, criteria):
        return Verdicts(_random.normal(size=(len(views), len(criteria))), 1.0, 0, 0)

    async def ask(self, question, task, texts):
        return Verdicts(np.zeros((len(texts), 1)), 1.0, 0, 0)


def token_judge():
    from transformers import AutoTokenizer

    return TokenJudge(SMALL_MODEL, "instant", AutoTokenizer.from_pretrained(SMALL_MODEL), InstantEngine())


if __name__ == "__main__":
    judge = InstantJudge() if "--no-tokenizer" in sys.argv else token_judge()
    judge.thresholds = dict.fromkeys(questions(), Threshold(100, 1))  # The guard reads all, and finds nothing.
    uvloop.run(serve(Settings(), judge))
