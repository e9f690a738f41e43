"""`rcrl runs export`, `import` and `backup`, which work on a store and not through a service."""

import asyncio
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from ..errors import StartupError
from ..private_file import replacing
from ..settings import Settings
from .options import with_settings

_STORE = "store", "store_password_file"


@with_settings(*_STORE)
def export(settings: Settings, name: str, file: Annotated[Path | None, typer.Argument()] = None) -> None:
    """Write a run from a store to FILE, or to standard output. It includes the rollouts that the run keeps."""
    from ..runs.transfer import export_run
    from ..store.opening import open_backend

    async def read() -> str:
        async with open_backend(settings.store, settings.store_password_file, create=False) as backend:
            return (await export_run(backend, name)).model_dump_json()

    if file:
        _refuse_a_store(file, settings)
    content = asyncio.run(read()).encode() + b"\n"
    if file and (file.is_file() or not file.exists()):
        with replacing(file) as draft:
            draft.write_bytes(content)
        return
    with open(file or os.dup(1), "wb") as output:  # a pipe, a device, or a file that the shell made
        if stat.S_ISREG(mode := os.fstat(output.fileno()).st_mode):
            with suppress(PermissionError):
                os.fchmod(output.fileno(), mode & 0o700)
        output.write(content)


@with_settings(*_STORE)
def import_(settings: Settings, file: Annotated[typer.FileText, typer.Argument(encoding="utf-8-sig")]) -> None:
    """Add an exported run to a store. FILE may be - for standard input."""
    from ..runs.transfer import import_run
    from ..store.opening import open_backend

    async def write() -> str:
        async with open_backend(settings.store, settings.store_password_file) as backend:
            return await import_run(backend, file.read())

    print(f"Imported run {asyncio.run(write())}.")


@with_settings(*_STORE)
def backup(settings: Settings, file: Annotated[Path, typer.Argument(dir_okay=False)]) -> None:
    """Copy every run of a store to FILE, which is then a SQLite store. The service and its trainers can keep going."""
    from ..store.backup import back_up
    from ..store.opening import open_backend

    async def copy(draft: Path) -> int:
        async with open_backend(settings.store, settings.store_password_file, create=False) as backend:
            return await back_up(backend, draft)

    _refuse_a_store(file, settings)
    if file.exists() and not file.is_file():
        raise StartupError(f"{file} is not a regular file, which a backup must be")
    with replacing(file) as draft:
        count = asyncio.run(copy(draft))
    print(f"Backed up {count} run(s) to {file}.")


def _refuse_a_store(file: Path, settings: Settings) -> None:
    from ..store.sqlite_file import files_of

    target, log, _ = files_of(file)
    if target in files_of(Path(settings.store).expanduser()) or log.exists():
        raise StartupError(f"{file} belongs to a store that is in use or was not closed; name another file")
