"""The chat engine: any server with OpenAI's chat API."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from pydantic import BaseModel, Field

from .base import EngineError
from .fleet import Fleet, parse
from .replies import Logprob, Usage
from .server import Item, Json, Refused, Server, T

_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|maximum model length|(prompt|input) is too long|too many (input )?tokens"
    r"|input token count|`inputs` tokens",
    re.IGNORECASE,
)
# Fields that some servers refuse, in the order to give them up.
_OPTIONAL = ("chat_template_kwargs", "top_logprobs", "logprobs", "temperature", "max_tokens")
_FEW_TOP_LOGPROBS = 5
_SMALLEST_CONTEXT = 1024


class Overflow(Exception):
    """A message exceeds the model's context."""


class Candidate(BaseModel):
    token: str
    logprob: Logprob


class Token(Candidate):
    top_logprobs: list[Candidate] | None = None


class _Logprobs(BaseModel):
    content: list[Token] | None = None


class _Message(BaseModel):
    content: str | None = None


class _Choice(BaseModel):
    message: _Message
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None


class _Completion(BaseModel):
    model: str | None = None
    choices: list[_Choice] = Field(min_length=1)
    usage: Usage | None = None


@dataclass(frozen=True)
class Reply:
    text: str
    tokens: Sequence[Token] = ()  # none if the server gave no log-probabilities
    finished: bool = True
    usage: Usage | None = None
    model: str | None = None


class ChatEngine:
    """`greeting` is the reply to the first message. Its model's name must come back in every later one."""

    def __init__(self, fleet: Fleet, fields: Json, greeting: Reply) -> None:
        self.fleet = fleet
        self.greeting = greeting
        self._fields = fields

    @classmethod
    async def connect(cls, fleet: Fleet, message: str, max_tokens: int, *, reasoning: bool) -> "ChatEngine":
        """Find out, with a message that holds no user's text, which request fields the server takes."""
        wanted: Json = {"model": fleet.served.name, "temperature": 0, "max_tokens": max_tokens}
        if not reasoning:
            wanted |= {"logprobs": True, "top_logprobs": 20, "chat_template_kwargs": {"enable_thinking": False}}

        async def negotiate(server: Server) -> ChatEngine:
            fields = wanted
            while True:
                try:
                    return cls(fleet, fields, await _send(server, fields, message))
                except Refused as refusal:
                    if refusal.status not in (400, 403, 422) or (fewer := _give_up_one(fields, refusal.body)) is None:
                        raise server.explain(refusal) from None
                    fields = fewer

        try:
            return await fleet.run("", negotiate)
        except Overflow:
            raise EngineError(f"its context has no room for a verdict and a reply of {max_tokens} tokens.") from None

    async def complete(
        self, affinity: str, items: Sequence[Item], write: Callable[[Item], str], read: Callable[[Reply], T]
    ) -> list[T]:
        """Write and read each message in its turn: a large group's messages and replies would fill the memory."""

        async def ask(server: Server, item: Item) -> T:
            return read(await self._complete(server, write(item)))

        return await self.fleet.run(affinity, lambda server: server.each(items, partial(ask, server)))

    async def _complete(self, server: Server, message: str) -> Reply:
        reply = await _send(server, self._fields, message)
        if reply.model != self.greeting.model:
            raise EngineError(f"{server.name} answered as a different model: {reply.model}, not {self.greeting.model}.")
        # Some servers drop what does not fit. A word takes at least a token, so a lower count gives that away.
        if reply.usage and _SMALLEST_CONTEXT <= reply.usage.prompt_tokens < len(message.split()):
            raise Overflow
        return reply


async def _send(server: Server, fields: Json, message: str) -> Reply:
    try:
        answer = await server.post("chat/completions", fields | {"messages": [{"role": "user", "content": message}]})
    except Refused as refusal:
        if refusal.status == 413 or (refusal.status in (400, 422) and _OVERFLOW.search(refusal.body)):
            raise Overflow from None
        raise
    completion = parse(_Completion, answer, server)
    choice = completion.choices[0]
    return Reply(
        text=choice.message.content or "",
        tokens=(choice.logprobs.content if choice.logprobs else None) or (),
        finished=choice.finish_reason not in ("length", "content_filter"),
        usage=completion.usage,
        model=completion.model,
    )


def _give_up_one(fields: Json, complaint: str) -> Json | None:
    """The request without the field that the server names, or else without the most exotic one."""
    left = [name for name in _OPTIONAL if name in fields]
    if not left:
        return None
    name = next((name for name in left if name in complaint), left[0])
    if name.endswith("logprobs") and fields["top_logprobs"] > _FEW_TOP_LOGPROBS:
        return fields | {"top_logprobs": _FEW_TOP_LOGPROBS}
    dropped = ("logprobs", "top_logprobs") if name.endswith("logprobs") else (name,)
    renamed = {"max_completion_tokens": fields[name]} if name == "max_tokens" else {}
    return {key: value for key, value in fields.items() if key not in dropped} | renamed
