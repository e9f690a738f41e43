"""Write a file that only its owner can read."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a new, empty file that takes the place of `path` once it is whole. A failure leaves `path` as it was.

    Writing into the old file would keep its mode, and show the text to whoever has it open.
    """
    target = path.resolve()
    try:
        descriptor, name = tempfile.mkstemp(".part", f".{target.name[:100]}.", target.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target.parent)) from None
    draft = Path(name)
    try:
        yield draft
        os.fsync(descriptor)
        draft.replace(target)
    finally:
        os.close(descriptor)
        draft.unlink(missing_ok=True)
