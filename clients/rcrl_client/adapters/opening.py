"""Open a run for a training, or only for an evaluation. A fault shows before anything of the run has changed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..blocking import Client
from ..errors import Conflict, NotFound, TrainingStopped
from ..schemas import Run
from .logs import log
from .preflight import TrainingShape, cautions, check_group_size, check_run, check_scores


@dataclass(frozen=True)
class Opener:
    client: Client
    name: str
    settings: dict[str, Any]
    scores: Sequence[str]  # The names of the score functions.

    def existing(self) -> Run | None:
        try:
            return self.client.get_run(self.name)
        except NotFound:
            return None

    def start(self, shape: TrainingShape, step: int, *, overwrite: bool) -> Run:
        check_group_size(shape.group_size)
        old, overwrite = self.existing(), overwrite and step == 0
        settings = self._full_settings(shape, old, overwrite)
        if not old and step > 0 and ("rubric" not in settings or settings.get("pacing") == "adaptive"):
            raise TrainingStopped(
                f"training resumes at step {step}, but the service has no run {self.name!r} to take its rubric or "
                "stage boundaries from. Restore the run, or give `rubric` and fixed pacing",
                "run_state_lost",
            )
        options: dict[str, Any] = {"overwrite": overwrite, "groups_per_episode": shape.groups_per_episode}
        start = partial(self.client.start_run, self.name, step, **options, **settings)
        try:
            planned = start(dry_run=True)
            check_run(shape, planned, self.client.judge())
            check_scores(planned, self.scores)
            run = start()
        except Conflict as error:
            if error.code == "run_exists":
                raise TrainingStopped(error.message, error.code) from None
            raise
        for caution in cautions(shape, run, self.scores):
            log.warning("rcrl: %s", caution)
        return run

    def _full_settings(self, shape: TrainingShape, old: Run | None, overwrite: bool) -> dict[str, Any]:
        # A run made by `PUT` must not fall back to the default rubric because the trainer names none.
        kept = old.settings.model_dump(exclude_none=True) if old and "rubric" not in self.settings else {}
        # Earlier releases' adapters chose `reasoning` themselves, so a run may have one that its script never named.
        if old and not overwrite:
            kept["reasoning"] = old.settings.reasoning
        else:
            kept.pop("reasoning", None)
        return kept | {"groups_per_step": shape.groups_per_step} | self.settings
