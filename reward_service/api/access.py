"""Who may call the service."""

import os
import secrets
import tempfile
from contextlib import suppress
from hashlib import sha256
from hmac import compare_digest
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from ..errors import ServiceError, StartupError

# Health checks, and pages that hold no data.
_OPEN_PATHS = {"/healthz", "/readyz", "/", "/docs", "/openapi.json"}


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_access(token: str | None, path: str, headers: Headers) -> None:
    if token is None:
        _check_local(headers)
    elif path not in _OPEN_PATHS and not path.startswith("/static/"):
        scheme, _, given = headers.get("authorization", "").partition(" ")
        # Digests have one length, so the comparison does not reveal the token's either.
        matches = compare_digest(sha256(given.strip().encode()).digest(), sha256(token.encode()).digest())
        if scheme.lower() != "bearer" or not matches:
            raise ServiceError("unauthorized", "send the service's token as `Authorization: Bearer ...` (RCRL_TOKEN)")


def _check_local(headers: Headers) -> None:
    """With no token, a web page could otherwise reach the service, directly or by pointing its own name at it."""
    host = headers.get("host", "").lower()
    try:
        local = is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        local = False
    if not local:
        raise ServiceError("forbidden", "Host: with no token, only localhost is served; set RCRL_TOKEN for other names")
    if headers.get("origin", f"http://{host}").lower() != f"http://{host}":
        raise ServiceError("forbidden", "Origin: with no token, other sites' pages may not call the service")


def create_token_file(path: Path) -> None:
    """Write a random token unless one is there. Replicas that start together end up with the same one."""
    if path.exists():
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
            draft.write(secrets.token_urlsafe(32))
            draft.flush()
            os.fsync(draft.fileno())
            os.link(draft.name, path)
    except OSError as error:
        raise StartupError(f"cannot write the token file: {error}") from None
