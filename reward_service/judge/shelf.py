"""Where measurements of a judge are kept, so that restarts and replicas go by the same ones."""

import json
import logging
import os
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

log = logging.getLogger(__name__)

# Made by `python -m benchmarks.calibration --record`, for the judges that the docs recommend.
RECORDED = Path(__file__).with_name("pairs") / "recorded.json"


class Shelf(Protocol):
    async def measurement(self, key: str) -> str | None: ...

    async def keep_measurement(self, key: str, value: str) -> str:
        """Keep `value` unless the key has one already, and return the one that stands."""


class RecordedShelf:
    """What comes with the package."""

    def __init__(self) -> None:
        self._values = json.loads(RECORDED.read_bytes())

    async def measurement(self, key: str) -> str | None:
        return json.dumps(self._values[key]) if key in self._values else None

    async def keep_measurement(self, key: str, value: str) -> str:
        return value


class FolderShelf:
    """A file for each, beside the models' own cache."""

    def __init__(self) -> None:
        from huggingface_hub.constants import HF_HOME

        self._folder = Path(HF_HOME, "rcrl")

    async def measurement(self, key: str) -> str | None:
        with suppress(OSError):
            return (self._folder / key).read_text()
        return None

    async def keep_measurement(self, key: str, value: str) -> str:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=self._folder) as draft, suppress(FileExistsError):
                draft.write(value)
                draft.flush()
                os.fsync(draft.fileno())
                os.link(draft.name, self._folder / key)  # whole or not at all, and only the first
        except OSError as error:
            log.warning("Cannot keep a measurement of the judge in %s: %s", self._folder, error)
        return await self.measurement(key) or value


async def recall(shelves: Sequence[Shelf], key: str, measure: Callable[[], Awaitable[Any]]) -> Any:
    """The value on the first shelf that has one, or else a new one. The shelves before it then hold it too."""
    if not shelves:
        return await measure()
    first, *rest = shelves
    kept = await first.measurement(key) or await first.keep_measurement(
        key, json.dumps(await recall(rest, key, measure))
    )
    return json.loads(kept)
