"""From a caller's values to a request's body, and from a reply's body to a model."""

import uuid
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from .errors import InvalidRequest, RcrlError
from .schemas import Group, Result, Rubric, RunSettings, RunVersion, explain
from .schemas.sizes import sendable

T = TypeVar("T")


class GroupEncoder:
    """Gives each group an id, and the furthest version of its run that a reply has shown."""

    def __init__(self) -> None:
        self._versions: dict[str, RunVersion] = {}

    def encode(self, group: Group) -> bytes:
        added = {"id": group.id or uuid.uuid4().hex, "run_version": group.run_version or self._versions.get(group.run)}
        return sendable(group.model_copy(update=added))

    def note(self, run: str, result: Result) -> None:
        known = self._versions.get(run)
        if result.run_version and not (known and result.run_version.is_behind(known)):
            self._versions[run] = result.run_version

    def forget(self, run: str) -> None:
        self._versions.pop(run, None)


def run_settings(**settings: Any) -> RunSettings:
    """Check a run's settings, reading `rubric` from its file if it is a path."""
    rubric = settings.get("rubric")
    if isinstance(rubric, Path) or (isinstance(rubric, str) and Path(rubric).suffix):
        try:
            rubric = Rubric.from_file(rubric)
        except ValueError as error:
            raise InvalidRequest(str(error), "invalid_request") from None
    if isinstance(rubric, Rubric):
        settings["rubric"] = rubric.criteria
        if settings.get("steps_per_stage") is None:
            settings["steps_per_stage"] = rubric.steps_per_stage
    return validated(RunSettings, settings)


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def validated(kind: type[T], value: Any, what: str = "") -> T:
    try:
        checked: T = _adapter(kind).validate_python(value)  # type: ignore[arg-type]
    except ValidationError as error:
        raise InvalidRequest(what + explain(error), "invalid_request") from None
    return checked


def parse_reply(kind: type[T], body: bytes) -> T:
    try:
        parsed: T = _adapter(kind).validate_json(body)  # type: ignore[arg-type]
    except ValidationError as error:
        raise RcrlError(f"the reply is not an rcrl service's: {explain(error)}", "bad_reply") from None
    return parsed


def to_body(model: BaseModel) -> bytes:
    return model.model_dump_json(exclude_unset=True).encode()
