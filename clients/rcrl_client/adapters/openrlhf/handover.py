"""What the launcher knows and a rollout worker is not told."""

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel

from ...digest import digest
from ...errors import TrainingStopped
from ...schemas import Run
from ..columns import Row, plain
from ..preflight import TrainingShape


class RowTable(BaseModel):
    """OpenRLHF hands a worker a prompt and one column, its label. The other columns are looked up by those two."""

    label: str | None = None
    others: dict[str, dict[str, Any]] = {}

    @classmethod
    def of(cls, columns: list[str], rows: Iterable[tuple[str, Row]]) -> "RowTable":
        """`rows` come with their prompts as OpenRLHF renders them."""
        table = cls(label=next(iter(columns), None))
        for prompt, row in rows if len(columns) > 1 else ():
            cells = {name: plain(row[name]) for name in columns[1:] if name in row}
            if table.others.setdefault(digest(prompt, plain(row[columns[0]])), cells) != cells:
                raise TrainingStopped(
                    f"two rows have the same prompt and {columns[0]!r} but differ in {' or '.join(columns[1:])}, "
                    "and OpenRLHF tells its workers nothing else of a row; drop one, or tell their prompts apart",
                    "ambiguous_rows",
                )
        return table

    def row(self, prompt: str, label: Any) -> Row:
        others = self.others[digest(prompt, plain(label))] if self.others else {}
        return {self.label: label, **others} if self.label else {}


class Handover(BaseModel):
    run: Run  # Workers use its fingerprint and never open the run, so a store that was emptied stops them.
    shape: TrainingShape
    first_step: int
    url: str | None
    options: dict[str, Any]  # Of `RunSession`.
    wrapping: tuple[str, str]  # What the template puts before and after a lone user message.
    rows: RowTable
    probes: list[tuple[str, Any]]  # Each prompt as OpenRLHF renders it, and its label.
    probe_sets: dict[str, str | None]  # By prompt: its `datasource`, if the probes have several.
    probe_size: int
    probe_temperature: float
