"""The token engine on a vLLM server: token ids in, exact label log-probabilities out."""

import hashlib
from array import array
from collections.abc import Sequence
from functools import cache
from itertools import chain, groupby

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from .asking import Questions
from .base import BadReply, EngineError, LabelLogprobs, Prompt, Segment, Unanswerable
from .fleet import Fleet
from .replies import IMPOSSIBLE, Logprob, Usage, parse
from .server import Server

_LARGEST_REQUEST = 256  # prompts; vLLM refuses more than 1,024

Answer = tuple[NDArray[np.float64], int | None]  # [prompts, labels], and the tokens computed


class _Logprobs(BaseModel):
    top_logprobs: list[dict[str, Logprob]] = Field(min_length=1)


class _Choice(BaseModel):
    index: int
    logprobs: _Logprobs


class _Completion(BaseModel):
    model: str
    choices: list[_Choice]
    usage: Usage = Usage()


class VllmEngine:
    def __init__(self, fleet: Fleet) -> None:
        if fleet.served.context_length is None or fleet.served.size:
            raise EngineError("the server does not describe its model as vLLM does. Use --engine openai.")
        self.context_length = fleet.served.context_length - 1  # vLLM keeps room for the token that it samples
        self._fleet = fleet
        # vLLM reports the cached tokens of a request's last prompt only. A server that was asked to report them
        # (--enable-prompt-tokens-details) therefore gets one prompt a request, and any other gets one view a request.
        self._counts_tokens = False
        self._last_answered: tuple[Sequence[int], Sequence[Prompt]] | None = None

    async def label_logprobs(self, prompts: Sequence[Prompt], labels: Sequence[int]) -> LabelLogprobs:
        # Sorted, prompts walk their tree depth first, so a prefix is used up before a small cache evicts it.
        order = sorted(range(len(prompts)), key=prompts.__getitem__)
        size = 1 if self._counts_tokens else _LARGEST_REQUEST
        views = [list(view) for _, view in groupby(order, lambda index: prompts[index][:-1])]
        requests = [view[start : start + size] for view in views for start in range(0, len(view), size)]
        try:
            replies = await self._ask(labels, [[prompts[index] for index in request] for request in requests])
        except Unanswerable as error:
            answered = [index for request in error.answered for index in requests[request]]
            raise Unanswerable(str(error), requests[error.question][0], answered) from None
        back = np.argsort(order)
        logprobs = np.concatenate([rows for rows, _ in replies])[back]
        computed = [tokens for _, tokens in replies]
        self._counts_tokens = None not in computed
        exact = self._counts_tokens and len(requests) == len(prompts)
        return LabelLogprobs(logprobs, np.array(computed, dtype=np.int64)[back] if exact else None)

    async def healthy(self) -> bool:
        return await self._fleet.healthy()

    async def aclose(self) -> None:
        await self._fleet.aclose()

    async def _ask(self, labels: Sequence[int], requests: Sequence[Sequence[Prompt]]) -> list[Answer]:
        @cache
        def digest(segment: Segment) -> bytes:
            return hashlib.sha256(array("q", segment)).digest()

        def key(position: int) -> bytes:
            stem, tails = requests[position][0][:-1], (prompt[-1] for prompt in requests[position])
            return hashlib.sha256(b"".join(map(digest, (tuple(labels), *stem, *tails)))).digest()

        questions = Questions(
            count=len(requests),
            key=key,
            ask=lambda server, position, _: self._complete(server, labels, requests[position]),
            control=lambda server, _: self._complete(server, *self._last_answered or (labels, requests[-1])),
            verdicts_each=max(map(len, requests)),
        )
        return await self._fleet.ask(str(requests[0][0][0]), questions)

    async def _complete(self, server: Server, labels: Sequence[int], prompts: Sequence[Prompt]) -> Answer:
        body = {
            "model": self._fleet.served.name,
            "prompt": [list(chain.from_iterable(prompt)) for prompt in prompts],
            "max_tokens": 1,
            "temperature": 0,
            "repetition_penalty": 1,  # or the model's generation_config would set it
            "logprobs": len(labels),
            "logprob_token_ids": list(labels),
            "return_tokens_as_token_ids": True,
        }
        reply = parse(_Completion, await server.post("completions", body), server.name)
        if reply.model != self._fleet.served.name:
            raise BadReply(f"{server.name} answered as a different model, {reply.model}.")
        tops = {choice.index: choice.logprobs.top_logprobs[0] for choice in reply.choices}
        try:
            rows = [[tops[index][f"token_id:{label}"] for label in labels] for index in range(len(prompts))]
        except KeyError:
            raise EngineError(
                f"{server.name} left out a label's log-probability. It needs a vLLM that knows logprob_token_ids."
            ) from None
        if np.min(rows) <= IMPOSSIBLE:
            raise BadReply(f"{server.name} gave a label no probability at all.")
        self._last_answered = labels, prompts[:1]
        return np.array(rows), reply.usage.computed_tokens
