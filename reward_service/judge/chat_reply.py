"""Read a chat model's verdict. A reply that holds none is an error, never a guess."""

import math
import re
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from reward_service.engines.base import EngineError
from reward_service.engines.openai import Reply, Token
from reward_service.engines.replies import IMPOSSIBLE

from .base import STATED, Floats

# Below this, labels among the first token's candidates say nothing of a model that chose to write something else.
_LEAST_MASS = 0.1
_LEAD = r"""[\s*_`#"\[(]*+(?i:(?:final )?(?:verdict|answer|score)[*_]*:)?[\s*_`"\[(]*+"""
_OUT_OF = r"(?: ?/ ?5| out of 5)?"


def read_direct(reply: Reply, labels: Sequence[str]) -> tuple[Floats, float | None]:
    """Label log-probabilities from a reply that starts with its verdict, and their mass if the server gave any."""
    text = "".join(token.token for token in reply.tokens) or reply.text
    start = rf"(?:\s*<think>\s*</think>)?{_LEAD}(?i:response[ _])?([{''.join(labels)}])"
    # What follows tells the label from an article ("A good story"), a list ("A and B") or another number ("4.5").
    ending = r"""[*_`"\])]*+(?:[ \t]*(?:\n|$|<)|[.:](?!\d)| (?:is )?(?:the )?(?:better|best)\b)"""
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
        raise EngineError("its reply does not start with a verdict. If the model thinks first, pass --reason-first.")
    return _stated(match[1], labels), None


def read_reasoned(reply: Reply, labels: Sequence[str]) -> tuple[Floats, None]:
    """Only the last words of a finished reply count: the reasoning may quote a rollout that states a verdict."""
    if not reply.finished:
        raise EngineError("its reasoning was cut off before the verdict. Raise --reason-tokens.")
    answer = reply.text.rpartition("</think>")[2]
    last_line = answer.strip().rpartition("\n")[2]
    verdict = r"[\s*_#]*+(?i:(?:final )?verdict[*_]*:[\s*_\[]*+(?:response[ _])?)"
    match = re.search(rf"(?:^|[.!?] ){verdict}([{''.join(labels)}]){_OUT_OF}[\]*_.]*$", last_line)
    if not match or "<think>" in answer or last_line.startswith(">"):
        raise EngineError("its reply does not end in a verdict.")
    return _stated(match[1], labels), None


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


def _stated(chosen: str, labels: Sequence[str]) -> Floats:
    rest = math.log(1 - STATED) if len(labels) == 2 else -math.inf
    return np.array([math.log(STATED) if label == chosen else rest for label in labels])
