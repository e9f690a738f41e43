"""Read a chat model's verdict. A reply that holds none is an error, never a guess."""

import math
import re
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from rcrl_client.schemas.reasoning import without_reasoning
from reward_service.engines.base import BadReply
from reward_service.engines.chat_api import Reply, Token
from reward_service.engines.replies import IMPOSSIBLE

from .base import STATED, Floats
from .layout import COMPARE

# Below this, labels among the first token's candidates say nothing of a model that chose to write something else.
_LEAST_MASS = 0.1
_LEAD = r"""[\s*_`#"\[(]*+(?i:(?:final )?(?:verdict|answer|score)[*_]*:)?[\s*_`"\[(]*+"""
_OUT_OF = r"(?: ?/ ?5| out of 5)?"
_EMPTY_THOUGHT = r"\s*<think>\s*</think>"
_OTHER_THOUGHT = re.compile(r"\A\s*<(thought|thinking|reasoning)>(?:.*</\1>|.*)", re.DOTALL)


class StillThinking(BadReply):
    """The reply's tokens ran out before its answer began."""


def cut_short(reply: Reply) -> bool:
    """Whether more room might have brought a verdict on a pair."""
    try:
        read_direct(reply, COMPARE.labels)
    except BadReply as error:
        return isinstance(error, StillThinking) or not reply.finished
    return False


def read_direct(reply: Reply, labels: Sequence[str]) -> tuple[Floats, float | None]:
    """Label log-probabilities from a reply that starts with its verdict, and their mass if the server gave any."""
    answer = _after_thought(reply.text)
    if not answer and (reply.text.strip() or not reply.finished):
        raise StillThinking("its thinking was cut off before the verdict. Raise --reason-tokens.")
    if answer != re.sub(_EMPTY_THOUGHT, "", reply.text).strip():  # After a thought, a label is all but certain.
        reply = Reply(answer)
    text = "".join(token.token for token in reply.tokens) or reply.text
    start = rf"(?:{_EMPTY_THOUGHT})?{_LEAD}(?i:response[ _])?({'|'.join(labels)})"
    # What follows tells the label from an article ("A good story"), a list ("A and B") or another number ("4.5").
    ending = r"""[*_`"\])]*+(?:[ \t]*(?:\n|$|<)|[.:](?!\d)|(?<=[a-z])[,!]| (?:is )?(?:the )?(?:better|best)\b)"""
    # With probabilities, "Response A is ..." is read as a token judge reads it. Bare words could go on "worse".
    named = r"|(?<=[Rr]esponse [AB]) (?!and|or|vs)" if reply.tokens else ""
    match = re.match(f"{start}(?:{_OUT_OF}{ending}{named})", text)
    if reply.tokens:
        ends = accumulate(len(token.token) for token in reply.tokens)
        position = next(index for index, end in enumerate(ends) if end > match.start(1)) if match else 0
        token = reply.tokens[position]
        seen = _label_logprobs(token, labels)
        mass = min(1.0, sum(map(math.exp, seen.values())))
        usable = match or (mass >= _LEAST_MASS and _bare(token.token) not in labels)
        if seen and usable and (bounded := _bound(seen, token, labels)) is not None:
            return bounded, mass
    if not match:
        hint = "" if reply.finished else " If the model explains first, pass --reason-first."
        raise BadReply(f"its reply does not start with a verdict: it may be a tie or a refusal.{hint}")
    return _named(match[1], labels), None


def read_reasoned(reply: Reply, labels: Sequence[str]) -> tuple[Floats, None]:
    """Only the last words of a finished reply count: the reasoning may quote a rollout that states a verdict."""
    if not reply.finished:
        raise BadReply("its reasoning was cut off before the verdict. Raise --reason-tokens.")
    answer = _after_thought(reply.text)
    last_line = answer.rpartition("\n")[2]
    verdict = r"[\s*_#]*+(?i:(?:final )?verdict[*_]*:[\s*_\[]*+(?:response[ _])?)"
    match = re.search(rf"(?:^|[.!?] ){verdict}({'|'.join(labels)}){_OUT_OF}[\]*_.]*$", last_line)
    if not match or "<think>" in answer or last_line.startswith(">"):
        raise BadReply("its reply does not end in a verdict: it may be a tie or a refusal.")
    return _named(match[1], labels), None


def stated(logprobs: Floats) -> Floats:
    """As if each reply had only named its likeliest label."""
    labels = logprobs.shape[-1]
    rest = math.log(1 - STATED) if labels == 2 else -math.inf
    return np.where(np.arange(labels) == logprobs.argmax(axis=-1, keepdims=True), math.log(STATED), rest)


def _named(chosen: str, labels: Sequence[str]) -> Floats:
    return stated(np.array([float(label == chosen) for label in labels]))


def _after_thought(text: str) -> str:
    """A template may have opened the thought, so that only its end is in the reply."""
    return without_reasoning(_OTHER_THOUGHT.sub("", text.rpartition("</think>")[2]))


def _bare(token: str) -> str:
    return token.strip(' \n*_`"[](.:\u2581\u0120')


def _candidates(token: Token) -> dict[str, float]:
    listed = {candidate.token: candidate.logprob for candidate in (token, *(token.top_logprobs or ()))}
    return {text: logprob for text, logprob in listed.items() if logprob > IMPOSSIBLE}


def _label_logprobs(token: Token, labels: Sequence[str]) -> dict[str, float]:
    """A label has several spellings, such as "A" and " A", whose probabilities add up."""
    seen: dict[str, float] = {}
    for text, logprob in _candidates(token).items():
        if (label := _bare(text)) in labels:
            seen[label] = float(np.logaddexp(seen.get(label, -math.inf), logprob))
    return seen


def _bound(seen: dict[str, float], token: Token, labels: Sequence[str]) -> Floats | None:
    """A label that is not listed is at most as likely as the last that is. None if that would only make a tie."""
    lowest = min(_candidates(token).values())
    if len(seen) < len(labels) and lowest >= max(seen.values()):
        return None
    return np.array([seen.get(label, lowest if len(labels) == 2 else -math.inf) for label in labels])
