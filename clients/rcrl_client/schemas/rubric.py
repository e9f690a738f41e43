"""Criteria and rubrics."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, AliasChoices, Field, StringConstraints, ValidationError, model_validator

from .base import Input, StepCount, explain
from .limits import MAX_CRITERIA, MAX_CRITERION_CHARS

Wording = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_CRITERION_CHARS)]


class Criterion(Input):
    """One thing to judge. HealthBench's `criterion`, `points` and `tags` are read too."""

    name: Annotated[str, Field(min_length=1, max_length=200)] | None = Field(
        None, description="Defaults to `criterion_N`, by position from 1."
    )
    description: Wording = Field(validation_alias=AliasChoices("description", "criterion"))
    weight: float = Field(
        1.0, ge=-1e6, le=1e6, validation_alias=AliasChoices("weight", "points"), description="Negative for a fault."
    )
    opposite: Wording | None = Field(None, description="The reverse quality. Its log-odds are subtracted.")

    @model_validator(mode="before")
    @classmethod
    def _without_tags(cls, value: Any) -> Any:
        return {key: item for key, item in value.items() if key != "tags"} if isinstance(value, dict) else value


def _named(criteria: list[Criterion]) -> list[Criterion]:
    named = [
        criterion if criterion.name else criterion.model_copy(update={"name": f"criterion_{position}"})
        for position, criterion in enumerate(criteria, 1)
    ]
    name, uses = Counter(criterion.name for criterion in named).most_common(1)[0]
    if uses > 1:
        raise ValueError(f"the name {name!r} is used {uses} times")
    if not any(criterion.weight for criterion in named):
        raise ValueError("every weight is 0")
    return named


Criteria = Annotated[list[Criterion], Field(min_length=1, max_length=MAX_CRITERIA), AfterValidator(_named)]


class Rubric(Input):
    """Criteria in curriculum order."""

    name: str = "custom"
    steps_per_stage: StepCount = 100
    criteria: Criteria

    @classmethod
    def from_file(cls, path: str | Path) -> Self:
        """Read a YAML or JSON rubric: this model's fields, or a bare list of criteria."""
        from .yaml_text import parse_yaml  # A trainer that reads no file need not import PyYAML.

        try:
            content = parse_yaml(Path(path).read_bytes(), f"rubric file {path}")
            return cls.model_validate({"criteria": content} if isinstance(content, list) else content)
        except ValidationError as error:
            raise ValueError(f"rubric file {path}: {explain(error)}") from None
        except OSError as error:
            raise ValueError(f"rubric file {path}: {error.strerror}") from None
