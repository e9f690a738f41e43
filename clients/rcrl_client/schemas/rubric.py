"""Criteria and rubrics."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    AliasChoices,
    BeforeValidator,
    Field,
    StringConstraints,
    ValidationError,
    model_validator,
)

from .base import Input, Name, StepCount, explain, unset
from .limits import MAX_CRITERIA, MAX_CRITERION_CHARS

Wording = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_CRITERION_CHARS)]


class Criterion(Input):
    """One thing to judge, or one of the caller's scores. HealthBench's `criterion`, `points` and `tags` are read."""

    name: Name | None = Field(None, description="Defaults to the score's name, or `criterion_N` by position from 1.")
    description: Wording = Field(
        default_factory=str,
        validation_alias=AliasChoices("description", "criterion"),
        description="Needed unless there is a `score`, whose name it then defaults to.",
    )
    weight: float = Field(
        1.0, ge=-1e6, le=1e6, validation_alias=AliasChoices("weight", "points"), description="Negative for a fault."
    )
    opposite: Wording | None = Field(None, description="The reverse quality. Its log-odds are subtracted.")
    score: Name | None = Field(None, exclude_if=unset, description="Rank by these of the group's `scores`, unjudged.")
    required: bool = Field(
        False, exclude_if=unset, description="A rollout whose score is not above 0 loses to all whose score is."
    )

    @model_validator(mode="before")
    @classmethod
    def _as_people_write_it(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        value = {key: item for key, item in value.items() if key != "tags"}
        if isinstance(value.get("score"), str) and value.get("description", value.get("criterion")) is None:
            value["description"] = value["score"]
        return value

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if not self.description:
            raise ValueError("needs a `description`, or a `score` that names some of the group's `scores`")
        if self.required and not self.score:
            raise ValueError("`required` needs a `score`: only the caller's own numbers can be required")
        if self.score and self.opposite:
            raise ValueError("a `score` is not judged, so it has no `opposite`; a negative `weight` reverses it")
        return self


def _described(value: Any) -> Any:
    return {"description": value} if isinstance(value, str) else value


def _named(criteria: list[Criterion]) -> list[Criterion]:
    named, taken = [], {criterion.name for criterion in criteria}
    for position, criterion in enumerate(criteria, 1):
        default = criterion.score if criterion.score and criterion.score not in taken else f"criterion_{position}"
        named.append(criterion if criterion.name else criterion.model_copy(update={"name": default}))
        taken.add(named[-1].name)
    name, uses = Counter(criterion.name for criterion in named).most_common(1)[0]
    if uses > 1:
        raise ValueError(f"the name {name!r} is used {uses} times")
    if not any(criterion.weight or criterion.required for criterion in named):
        raise ValueError("every weight is 0")
    return named


Criteria = Annotated[
    list[Annotated[Criterion, BeforeValidator(_described, json_schema_input_type=Criterion | Wording)]],
    Field(min_length=1, max_length=MAX_CRITERIA),
    AfterValidator(_named),
]


class Rubric(Input):
    """Criteria in curriculum order."""

    name: str = "custom"
    steps_per_stage: StepCount = 100
    criteria: Criteria

    @classmethod
    def from_file(cls, path: str | Path) -> Self:
        """Read a YAML or JSON rubric: this model's fields, or a bare list of criteria or descriptions."""
        from .yaml_text import parse_yaml  # A trainer that reads no file need not import PyYAML.

        try:
            content = parse_yaml(Path(path).read_bytes(), f"rubric file {path}")
            return cls.model_validate({"criteria": content} if isinstance(content, list) else content)
        except ValidationError as error:
            raise ValueError(f"rubric file {path}: {explain(error)}") from None
        except OSError as error:
            raise ValueError(f"rubric file {path}: {error.strerror}") from None
