"""What a backend must do: hold each run's tables of rows, and change them atomically."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol, get_args

from ..errors import StartupError

FORMAT = 1

Table = Literal["run", "tickets0", "tickets1", "steps", "progress", "references", "samples"]
TABLES: tuple[Table, ...] = get_args(Table)
Row = tuple[Table, str]
RECORD: Row = ("run", "record")


@dataclass
class Changes:
    cleared: set[Table] = field(default_factory=set)  # applied before the rows
    rows: dict[Row, str | None] = field(default_factory=dict)  # None deletes a row


class Backend(Protocol):
    """Every method raises `store_unavailable` when it cannot do its work."""

    async def names(self) -> list[str]: ...

    async def get(self, run: str, rows: Sequence[Row]) -> Mapping[Row, str]:
        """Those of `rows` that exist."""

    async def keys(self, run: str, table: Table) -> list[str]: ...

    async def snapshot(self, run: str) -> dict[Row, str]:
        """All of the run's rows, as they stood at one moment."""

    async def write(self, run: str, expected: str | None, changes: Changes) -> bool:
        """Apply all of `changes` if the run's RECORD row is still `expected`, and otherwise none."""

    async def delete(self, run: str) -> None: ...

    async def scrub(self) -> bool:
        """Remove deleted rows from the backend's files, too. False if that has to be tried again."""

    async def measurements(self) -> dict[str, str]: ...

    async def measurement(self, key: str) -> str | None:
        """Of a judge. These belong to no run, and are not exported."""

    async def keep_measurement(self, key: str, value: str) -> str:
        """Keep `value` unless the key has one already, and return the one that stands."""

    async def ping(self) -> None:
        """Make a write that changes no run."""

    async def aclose(self) -> None: ...


def require_format(found: object, what: str) -> None:
    if str(found) != str(FORMAT):
        raise StartupError(f"{what} has format {found}, and this release reads format {FORMAT}; upgrade rcrl")
