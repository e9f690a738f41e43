"""Where a token is found, and how the owner's token is used without being sent."""

import hmac
import os
import re
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from .errors import AccessDenied

_CHALLENGE = re.compile(r'Bearer host="(127(?:\.[0-9]{1,3}){3}|::1)", port="([0-9]{1,5})", start="([0-9a-f]+)"')


def given_token(token: str | None) -> str:
    """The argument, or else what the variables give. It is sent as it is, to whichever service the user names."""
    token = token or os.environ.get("RCRL_TOKEN") or ""
    if not token and (path := os.environ.get("RCRL_TOKEN_FILE")):
        try:
            token = Path(path).read_text("utf-8-sig")
        except OSError as error:
            raise AccessDenied(f"RCRL_TOKEN_FILE: {error}", "unauthorized") from None
    if not ((token := token.strip()).isascii() and token.isprintable()):
        raise AccessDenied("the token must be printable ASCII", "unauthorized")
    return token


def owner_token_file() -> Path:
    """Where a service that was given no token keeps the one that it made. With no home, the path is not absolute."""
    state = os.environ.get("XDG_STATE_HOME", "")
    return Path(state if os.path.isabs(state) else os.path.expanduser("~/.local/state"), "rcrl", "token")


def owner_token() -> str | None:
    path = owner_token_file()
    try:
        return (path.is_absolute() and path.read_text("ascii").strip()) or None
    except (OSError, UnicodeError):
        return None


@dataclass(frozen=True)
class Challenge:
    """One start of one service, as its 401 names it.

    Its key stands in for the token, and is sent only to its address. Whoever else listens there gets a key that opens
    nothing: the service that would take it has ended, and every other has another address or another `start`.
    """

    host: str
    port: int
    start: str  # random

    @classmethod
    def parse(cls, header: str) -> Self | None:
        found = _CHALLENGE.fullmatch(header)
        return cls(found[1], int(found[2]), found[3]) if found else None

    def __str__(self) -> str:
        return f'Bearer host="{self.host}", port="{self.port}", start="{self.start}"'

    def key(self, token: str) -> str:
        # Machines that share a home folder share the token, and have the same loopback addresses.
        return hmac.new(token.encode(), f"{socket.gethostname()} {self}".encode(), "sha256").hexdigest()
