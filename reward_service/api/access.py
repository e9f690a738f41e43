"""Who may call the service."""

import re
import secrets
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from hmac import compare_digest
from ipaddress import ip_address
from typing import Annotated, Self
from urllib.parse import urlsplit

from fastapi import Depends, Request
from starlette.datastructures import Headers

from rcrl_client.tokens import Challenge

from ..errors import ServiceError, StartupError, needs_token
from .token_file import keep_owner_token

# Health checks, and pages that hold no data.
_ALWAYS_OPEN = re.compile(r"/(healthz|readyz|docs|openapi\.json|static/.*)?")
# Under /runs/, all that a training needs from its start. Those that write ask `HasToken` before they change a run.
_OPEN_FOR_TRAINING = re.compile(
    r"(GET|PUT) /runs/[^/]*|GET /runs/[^/]+/(history|stage)|POST /runs/[^/]+/(start|rewind)"
)


@dataclass(frozen=True)
class Access:
    token: str = field(repr=False)
    given: bool  # A token that the user gave guards everything; the service's own, stored text and changes to runs.
    challenge: Challenge

    @classmethod
    def of(cls, token: str | None, host: str, port: int) -> Self:
        """`token` is the one that the user gave, if any."""
        if token is None and not is_loopback(host):
            raise StartupError(f"{host} is not a loopback address, so it needs a token: set RCRL_TOKEN")
        challenge = Challenge(_reached_at(host), port, secrets.token_hex(16))
        return cls(token or keep_owner_token(), token is not None, challenge)

    @cached_property
    def key(self) -> str:
        """As good as the token, until this process ends."""
        return self.challenge.key(self.token)

    def check(self, method: str, path: str, headers: Headers) -> bool:
        """Refuse the request, or return whether it has the token."""
        has_token = self._is_in(headers)
        if self.given:
            if not has_token and not _ALWAYS_OPEN.fullmatch(path):
                message = "send the service's token as `Authorization: Bearer ...` (RCRL_TOKEN)"
                raise ServiceError("unauthorized", message)
            return has_token
        _check_local(headers)
        if not has_token and path.startswith("/runs/") and not _OPEN_FOR_TRAINING.fullmatch(f"{method} {path}"):
            raise needs_token("reading stored text, or erasing or changing a run,")
        return has_token

    def _is_in(self, headers: Headers) -> bool:
        scheme, _, sent = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return False
        # Digests have one length, so the comparison does not reveal the token's either.
        found = sha256(sent.strip().encode()).digest()
        return any(compare_digest(found, sha256(secret.encode()).digest()) for secret in (self.token, self.key))


async def _has_token(request: Request) -> bool:
    return bool(request.scope["has_token"])


HasToken = Annotated[bool, Depends(_has_token)]


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _reached_at(host: str) -> str:
    try:
        address = ip_address(host)
    except ValueError:
        return "127.0.0.1" if is_loopback(host) else host
    return {4: "127.0.0.1", 6: "::1"}[address.version] if address.is_unspecified else str(address)


def _check_local(headers: Headers) -> None:
    """Where scoring is open, a web page could otherwise reach it, directly or by pointing its own name at it."""
    host = headers.get("host", "").lower()
    try:
        local = is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        local = False
    if not local:
        raise ServiceError("forbidden", "Host: only localhost is served; start the service with RCRL_TOKEN for others")
    if headers.get("origin", f"http://{host}").lower() != f"http://{host}":
        raise ServiceError("forbidden", "Origin: other sites' pages may not call the service")
