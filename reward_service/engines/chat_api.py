"""One request to a chat server, and its reply in one form, whichever provider wrote it."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel, Field, JsonValue

from .base import BadReply
from .complaints import Overflow, Refused
from .replies import Logprob, Usage, parse
from .server import Json, Server

_OUT_OF_TOKENS = "model output limit was reached"  # OpenAI's 400 when a model's thinking leaves no room for a word


class Candidate(BaseModel):
    token: str
    logprob: Logprob


class Token(Candidate):
    top_logprobs: list[Candidate] | None = None


class _Logprobs(BaseModel):
    content: list[Token] | None = None


class _Part(BaseModel):
    type: str = "text"
    text: JsonValue = None
    thought: bool | None = None

    @property
    def answer(self) -> str | None:
        spoken = self.type in ("text", "output_text") and not self.thought
        return self.text if spoken and isinstance(self.text, str) else None


class _Message(BaseModel):
    content: str | list[_Part | str] | None = None
    refusal: str | None = None
    reasoning: JsonValue = None
    reasoning_content: JsonValue = None


class _Choice(BaseModel):
    message: _Message = _Message()  # Azure's filter leaves it out.
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None


class _Completion(BaseModel):
    model: str | None = None
    choices: list[_Choice] = Field(min_length=1)
    usage: Usage | None = None


@dataclass(frozen=True)
class Reply:
    text: str  # without any thinking that the server set apart
    tokens: Sequence[Token] = ()  # none if the server gave no log-probabilities of that text alone
    finished: bool = True
    usage: Usage | None = None
    model: str | None = None


async def send(server: Server, fields: Json, message: str) -> Reply:
    try:
        answer = await server.post("chat/completions", fields | {"messages": [{"role": "user", "content": message}]})
    except Refused as refusal:
        if refusal.overflow:
            raise Overflow from None
        if _OUT_OF_TOKENS in refusal.body and _OUT_OF_TOKENS not in message:
            return Reply("", finished=False)
        raise
    completion = parse(_Completion, answer, server.name)
    choice = completion.choices[0]
    said = choice.message
    if choice.finish_reason == "content_filter":
        raise BadReply(f"{server.name} sent no reply: its content filter blocked it.")
    if said.refusal or choice.finish_reason == "refusal":
        raise BadReply(f"{server.name} sent a refusal in place of a verdict.")
    parts = said.content if isinstance(said.content, list) else [said.content or ""]
    texts = [part if isinstance(part, str) else part.answer for part in parts]
    thought = None in texts or str(said.reasoning or said.reasoning_content or "").strip()
    text = "".join(filter(None, texts))
    return Reply(
        text=text,
        tokens=(choice.logprobs.content if choice.logprobs and not thought else None) or (),
        finished=choice.finish_reason not in ("length", "max_tokens") and bool(text or not thought),
        usage=completion.usage,
        model=completion.model,
    )
