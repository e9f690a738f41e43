"""The files in which the service keeps a token."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

import structlog

from rcrl_client.tokens import owner_token, owner_token_file


def create_token_file(path: Path) -> None:
    """Write a random token unless one is there. Replicas that start together end up with the same one."""
    if path.exists():
        return
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
        draft.write(secrets.token_urlsafe(32))
        draft.flush()
        os.fsync(draft.fileno())
        os.link(draft.name, path)


def keep_owner_token() -> str:
    """The account's token. Where it cannot be kept private, one that ends with this process, so scoring still works."""
    path = owner_token_file()
    try:
        if not path.is_absolute():
            raise OSError("this account has no home folder")
        if path.exists() and not _private_token(path):
            path.unlink(missing_ok=True)
        create_token_file(path)
        if token := _private_token(path):
            return token
        raise OSError(f"other accounts can read {path}")
    except OSError as error:
        structlog.get_logger().warning(
            "the token cannot be kept, so no client can read or change a run; set XDG_STATE_HOME or RCRL_TOKEN",
            cause=str(error),
        )
        return secrets.token_urlsafe(32)


def _private_token(path: Path) -> str | None:
    status = path.stat()
    return owner_token() if status.st_uid == os.geteuid() and not status.st_mode & 0o077 else None
