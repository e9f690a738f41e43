"""A run's settings, resolved into its criteria in order."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from rcrl_client.digest import digest
from rcrl_client.schemas import Criterion, Rubric, RunSettings

from ..errors import ServiceError
from .seeding import draw


@cache
def built_in_rubrics() -> dict[str, Rubric]:
    return {path.stem: Rubric.from_file(path) for path in sorted((Path(__file__).parent / "rubrics").glob("*.yaml"))}


class Plan(BaseModel):
    """It is stored with the run, so that a release that rewords a built-in rubric does not change a running reward."""

    settings: RunSettings
    criteria: list[Criterion]
    usual_steps: int
    min_steps: int
    max_steps: int  # under fixed pacing, the length of every stage

    @classmethod
    def of(cls, settings: RunSettings, placed: Sequence[Criterion] = ()) -> Self:
        """A shuffle leaves the `placed` criteria in their order, and puts the others after them."""
        rubric = _rubric(settings)
        if unweighted := [
            criterion.name for criterion in rubric.criteria if not (criterion.weight or criterion.required)
        ]:
            raise ServiceError("invalid_request", f"rubric: {unweighted[0]!r} has weight 0; remove it instead")
        criteria = rubric.criteria
        if settings.shuffle_seed is not None:
            place = {criterion.name: position for position, criterion in enumerate(placed)}
            criteria = sorted(
                criteria, key=lambda c: (place.get(c.name, len(place)), draw(settings.shuffle_seed, c.name))
            )

        least = most = usual = settings.steps_per_stage or rubric.steps_per_stage
        if settings.pacing == "adaptive":
            most = settings.max_steps_per_stage or max(3 * usual, settings.min_steps_per_stage or 0)
            least = settings.min_steps_per_stage or min(most, max(1, round(0.3 * usual)))
        if least > most:
            raise ServiceError("invalid_request", "min_steps_per_stage is above max_steps_per_stage")
        settings = settings.model_copy(update={"steps_per_stage": usual})
        return cls(settings=settings, criteria=criteria, usual_steps=usual, min_steps=least, max_steps=most)

    @property
    def staged(self) -> list[Criterion]:
        """Those that open one by one. A required criterion holds from step 0."""
        return [criterion for criterion in self.criteria if not criterion.required]

    @property
    def stage_count(self) -> int:
        return max(1, len(self.staged)) if self.settings.schedule == "curriculum" else 1

    def digest(self) -> str:
        """Of all that defines the reward. Defaults are left out, so that adding a setting changes no run's digest."""
        apart = {"rubric", "keep_rollouts", "min_steps_per_stage", "max_steps_per_stage"}
        return digest(self.model_dump(exclude={"settings": apart}, exclude_defaults=True))


def _rubric(settings: RunSettings) -> Rubric:
    if not isinstance(settings.rubric, str):
        return Rubric(criteria=settings.rubric)
    if settings.rubric not in built_in_rubrics():
        names = " or ".join(built_in_rubrics())
        raise ServiceError("invalid_request", f"rubric: must be {names}, or a list of criteria")
    return built_in_rubrics()[settings.rubric]
