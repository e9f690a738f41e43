"""As much of vLLM as OpenRLHF's rollout worker touches. It says "good" once more after each weight update."""

import asyncio
import random
from types import SimpleNamespace

from tests.adapters import tiny

__version__ = "0.32.0"
SamplingParams = AsyncEngineArgs = SimpleNamespace


class AsyncLLMEngine:
    output_processor = SimpleNamespace(get_num_unfinished_requests=lambda: 0)

    def __init__(self):
        self.tokenizer, self.random, self.updates = tiny.tokenizer(), random.Random(0), 0

    @classmethod
    def from_engine_args(cls, _):
        return cls()

    async def is_sleeping(self):
        return False

    async def collective_rpc(self, *_, **__):
        self.updates += 1

    async def generate(self, prompt, params, request_id):
        await asyncio.sleep(self.random.random() / 100)  # So that groups finish out of order.
        words = ["good"] * self.updates + self.random.choices(tiny.WORDS, k=self.random.randint(1, 6))
        tokens = self.tokenizer.encode(" ".join(["<think> good good </think>", *words, "<end>"]))
        if prompt["prompt_token_ids"][-1] == tokens[0]:  # The prompt opened the reasoning.
            tokens = tokens[1:]
        reason = "length" if len(tokens) > params.max_tokens else "stop"
        output = SimpleNamespace(token_ids=tokens[: params.max_tokens], finish_reason=reason, logprobs=None)
        yield SimpleNamespace(outputs=[output])
