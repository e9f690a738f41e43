"""What a server's error means. Providers agree on little, and an error may quote the prompt, which a policy wrote."""

import math
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

import httpx

from .base import BadReply, EngineError, QuotaExhausted

_SHORT_WAIT = 5.0
_LONGEST_WAIT = 600.0  # seconds; a limit that lifts later than this is a quota

_QUOTA = re.compile(
    r"insufficient[ _](?:user_)?(?:quota|balance|credits)|billing_(?:hard_limit_reached|not_active)|budget_exceeded"
    r"|credit balance is too low|specified API usage limits|spending limit"
    r"|exceeded your current quota(?!.*RESOURCE_EXHAUSTED)",  # Gemini also says it of a limit by the minute.
    re.IGNORECASE | re.DOTALL,
)
_DAILY = re.compile(r"per[ -]?day", re.IGNORECASE)
_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|maximum model length|(prompt|input) is too long|too many (input )?tokens"
    r"|input token count|`inputs` tokens|max(imum)? (prompt|input) length|range of input length|model token limit"
    r"|(prompt|input) exceeds|reduce the length",
    re.IGNORECASE,
)
_OVER_TOKEN_RATE = re.compile(r'"message": ?"Request too large')  # larger than a whole minute's allowance
_FILTER = re.compile(
    r"content[ _]?(filter|policy|management)|moderation|flagged|guardrail|safety|invalid_prompt|data_?inspection",
    re.IGNORECASE,
)
_WAIT_IN_WORDS = re.compile(r"(?:try again|retry) (?:in|after) (?:(\d+)m(?=\d))?(\d+(?:\.\d+)?) ?(ms|s)", re.IGNORECASE)
_HINTS = {401: " Check RCRL_ENGINE_KEY.", 403: " Check RCRL_ENGINE_KEY.", 404: " Check --engine-url and --model."}


class Overflow(Exception):
    """A message is more than the server takes."""


class Refused(EngineError):
    """The server will not take this request. `body` may quote the prompt, so it stays out of the message."""

    def __init__(self, message: str, status: int, body: str) -> None:
        super().__init__(message)
        self.status = status
        self.body = body

    @property
    def overflow(self) -> bool:
        return self.status in (413, 429) or (self.status in (400, 422) and bool(_OVERFLOW.search(self.body)))


class RefusedContent(Refused, BadReply):
    """A refusal that the request's text may have caused."""


class MaybeQuota(QuotaExhausted, BadReply):
    """Said with a status that also refuses a text, so the words may be a quoted rollout's. Another question tells."""


class Transient(EngineError):
    def __init__(self, message: str, status: int | None = None, wait: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.wait = wait


class Crashed(Transient, BadReply):
    """HTTP 500, which some servers give for one text every time."""


class RateLimited(Transient):
    """The server asks for fewer requests."""


def complaint(name: str, response: httpx.Response, status: int) -> EngineError:
    """The error in a response. `status` is its own, or the one that its body gives."""
    body, wait, said = response.text, _wait(response), f"{name} returned HTTP {status}"
    if status < 500 and (sign := _quota_sign(response, status, wait)):
        kind = QuotaExhausted if status in (402, 429) else MaybeQuota
        return kind(f"{said}: its quota is exhausted ({sign}). Add credit, or raise the account's limit.")
    if status == 429 and _OVER_TOKEN_RATE.search(body):
        return RefusedContent(f"{said}: the request exceeds its limit on tokens a minute.", status, body)
    if status in (402, 429):
        return RateLimited(f"{said}.", status, wait)
    if status >= 500 or status == 408:
        return (Crashed if status == 500 else Transient)(f"{said}.", status, wait)
    if status in (400, 403, 413, 422, 451):
        detail = ": its content filter blocked the request." if _FILTER.search(body) else f".{_HINTS.get(status, '')}"
        return RefusedContent(said + detail, status, body)
    return Refused(f"{said}.{_HINTS.get(status, '')}", status, body)


def status_in_body(reply: dict[str, object]) -> int | None:
    """A router that has already sent 200 reports its provider's failure in the body."""
    choices = reply.get("choices")
    place = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else reply
    if not (error := place.get("error")):
        return None
    code = str(error.get("code") if isinstance(error, dict) else "")
    return int(code) if re.fullmatch(r"[45]\d\d", code) else 400


def _quota_sign(response: httpx.Response, status: int, wait: float | None) -> str | None:
    if status == 402 and wait is None:
        return "payment required"
    if status in (402, 429) and (wait or 0) > _LONGEST_WAIT:
        return f"it asks for a wait of {wait:.0f} s"
    if status == 402:  # With a wait, it is a limit on spending in flight.
        return None
    daily = _DAILY.findall(response.text) if status == 429 and (wait is None or wait > _SHORT_WAIT) else []
    signs = dict.fromkeys((*_QUOTA.findall(response.text), *daily))
    return next((sign for sign in signs if sign.lower().encode() not in response.request.content.lower()), None)


def _wait(response: httpx.Response) -> float | None:
    """How many seconds the server asks us to wait, if it says."""
    headers = response.headers
    for header, unit in ("retry-after-ms", 0.001), ("retry-after", 1):
        with suppress(ValueError):
            if math.isfinite(seconds := float(headers.get(header, "")) * unit):
                return max(seconds, 0)
    with suppress(ValueError):
        return max(parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time(), 0)
    if words := _WAIT_IN_WORDS.search(response.text):
        seconds = 60 * int(words[1] or 0) + float(words[2]) / (1000 if words[3] == "ms" else 1)
        return min(seconds, 60)  # They may be a quoted rollout's.
    return None
