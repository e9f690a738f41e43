"""The chat engine: any server with OpenAI's chat API."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence

from .base import BadReply, EngineError
from .chat_api import Reply, send
from .complaints import Overflow, Refused
from .cuts import CutWatch
from .fleet import Fleet
from .server import Json, Server

# Fields that some servers refuse, in the order to give them up.
_OPTIONAL = ("chat_template_kwargs", "top_logprobs", "logprobs", "temperature", "max_tokens")
_LIMITS = ("max_tokens", "max_completion_tokens")
_FEW_TOP_LOGPROBS = 5
_ANSWER_TOKENS = 8  # enough for "**Response A**" and the word after it

logger = logging.getLogger(__name__)


class ChatEngine:
    """`greeting` is the reply to the first message. Its model's name must come back in every later one."""

    def __init__(self, fleet: Fleet, fields: Json, greeting: Reply, thinking_tokens: int) -> None:
        self.fleet = fleet
        self.greeting = greeting
        self._fields = fields
        self._thinking_tokens = thinking_tokens
        self._cuts: defaultdict[Server, CutWatch] = defaultdict(CutWatch)

    @classmethod
    async def connect(
        cls, fleet: Fleet, message: str, reason_tokens: int, *, reasoning: bool, cut_short: Callable[[Reply], bool]
    ) -> "ChatEngine":
        """Find out, with a message that holds no user's text, which request fields get a verdict.

        A model that thinks unasked is told not to, in two ways, and is then given room for it.
        """
        common: Json = {"model": fleet.served.name, "temperature": 0}
        if not reasoning:
            reason_tokens = min(reason_tokens, (fleet.served.context_length or 2 * reason_tokens) // 2)
        roomy = common | {"max_tokens": reason_tokens}
        brief = common | {"max_tokens": _ANSWER_TOKENS, "logprobs": True, "top_logprobs": 20}
        brief["chat_template_kwargs"] = {"enable_thinking": False}
        requests = [roomy] if reasoning else [brief, brief | {"reasoning_effort": "none"}, roomy]
        fields, greeting = await fleet.run("", lambda server, _: _negotiate(server, requests, message, cut_short))
        return cls(fleet, fields, greeting, reason_tokens)

    @property
    def max_tokens(self) -> int:
        return int(next(self._fields[name] for name in _LIMITS if name in self._fields))

    @property
    def context_length(self) -> int | None:
        """What is left for the prompt, if the server says."""
        whole = self.fleet.served.context_length
        return whole - self.max_tokens if whole else None

    def surely_fits(self, tokens: int) -> bool:
        known = min(watch.whole_below for watch in self._cuts.values() or [CutWatch()])
        return tokens < min(known, self.context_length or known)

    def leave_room_to_think(self) -> None:
        """For a model that thinks only when the question is hard."""
        if self.max_tokens < self._thinking_tokens:
            logger.warning("The judge thinks before it answers, so it now gets %d tokens.", self._thinking_tokens)
            self._fields = self._fields | {name: self._thinking_tokens for name in _LIMITS if name in self._fields}

    async def complete(self, server: Server, message: str) -> Reply:
        async def count(padded: str) -> int:
            usage = (await send(server, self._fields, padded)).usage
            if not usage:
                raise BadReply(f"{server.name} did not count the prompt's tokens.")
            return usage.prompt_tokens

        reply, usual = await send(server, self._fields, message), self.greeting.model
        if usual and reply.model and reply.model != usual:
            raise BadReply(f"{server.name} answered as a different model: {reply.model}, not {usual}.")
        if reply.usage:
            await self._cuts[server].require_whole(message, reply.usage.prompt_tokens, count)
        return reply


async def _negotiate(
    server: Server, requests: Sequence[Json], message: str, cut_short: Callable[[Reply], bool]
) -> tuple[Json, Reply]:
    """The first request whose reply is not cut short, or else the first that was taken."""
    taken, failures = [], []
    for wanted in requests:
        try:
            taken.append(await _accepted(server, wanted, message))
        except Refused as refusal:
            failures.append(server.explain(refusal))
        except Overflow:
            room = wanted["max_tokens"]
            failures.append(EngineError(f"its context has no room for a verdict and a reply of {room} tokens."))
        else:
            if not cut_short(taken[-1][1]):
                return taken[-1]
    if not taken:
        raise failures[0]
    return taken[0]


async def _accepted(server: Server, fields: Json, message: str) -> tuple[Json, Reply]:
    while True:
        try:
            return fields, await send(server, fields, message)
        except Refused as refusal:
            if refusal.status not in (400, 403, 422) or (fewer := _give_up_one(fields, refusal.body)) is None:
                raise
            fields = fewer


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
