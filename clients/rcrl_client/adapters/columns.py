"""What a dataset's row tells the service beside its prompt: its criteria, its reference and its tools."""

import json
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Any

from ..errors import InvalidRequest, TrainingStopped

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Columns:
    """Their names. A dot reaches into a column of objects, as in `reward_model.ground_truth`."""

    criteria: str | None = None
    reference: str | None = None
    tools: str | None = None

    @property
    def names(self) -> list[str]:
        return [name for name in astuple(self) if name]

    def read(self, row: Row, trainers_tools: Any = None) -> dict[str, Any]:
        """Fields of a `Group`. An empty cell gives none, and a row's own tools replace the trainer's."""
        fields = {
            "criteria": self.criteria and _listed(cell(row, self.criteria), "criteria"),
            "reference": self.reference and _reference(cell(row, self.reference)),
            "tools": (self.tools and _listed(cell(row, self.tools), "tools")) or plain(trainers_tools),
        }
        return {name: value for name, value in fields.items() if value}


def column_of(row: Row, name: str) -> str:
    """The column that holds `name`."""
    return name if name in row else name.partition(".")[0]


def cell(row: Row, name: str) -> Any:
    value: Any = row
    for key in [name] if name in row else name.split("."):
        if value is None:
            break
        if not (isinstance(value, Mapping) and key in value):
            raise TrainingStopped(f"a dataset has no column {name!r}", "no_column")
        value = value[key]
    return plain(value)


def plain(value: Any) -> Any:
    """A dataset cell as it was written: Arrow turns lists into arrays, and fills in absent keys with None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items() if item is not None or key == "content"}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def _listed(value: Any, field: str) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return plain(json.loads(value.strip() or "null"))
    except ValueError as error:
        raise InvalidRequest(f"{field}: must be a list, or a list as JSON ({error})", "invalid_request") from None


def _reference(value: Any) -> str | None:
    """Datasets also hold answers as numbers, lists and objects. Tables write NaN for none."""
    if value is None or isinstance(value, str):
        return value
    if value != value or value in ([], {}):
        return None
    return json.dumps(value, ensure_ascii=False, default=str)
