"""Reach a service: the one at a URL, or else a private one that lasts as long as the command."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rcrl_client import local_service

from ..settings import Settings
from .options import for_child


@contextmanager
def connect(url: str | None, settings: Settings) -> Iterator[tuple[str, str | None]]:
    """Yield the URL and the token to use."""
    if url:
        if settings.model:
            print("The service at --url has its own judge; --model and the like are not used.", file=sys.stderr)
        yield url, settings.read_token()
        return
    print("Starting a private service. The first start downloads the judge.", file=sys.stderr)
    with (
        tempfile.TemporaryDirectory() as folder,
        local_service(Path(folder, "rcrl.db"), for_child(settings)) as service,
    ):
        yield service.url, service.token
