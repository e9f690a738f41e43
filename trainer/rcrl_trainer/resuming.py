"""Bring a folder's recipe and its run on the service together, when either may have been amended."""

from typing import Any

from rcrl_client import Client, Conflict, NotFound, RunSettings

from .folder import Start
from .recipe import RecipeError

HOW_TO_AMEND = "To go on under the recipe's rubric and the present judge, run the same command with --amend"


def resumed_settings(client: Client, start: Start, reward: dict[str, Any], amend: bool) -> dict[str, Any]:
    """The settings to resume under. `reward` is the recipe's, and `amend` lets it and the judge change the run."""
    try:
        run = client.get_run(start.run)
    except NotFound:
        if start.new_rubric and not amend:
            raise RecipeError(f"the checkpoints were trained under another rubric. {HOW_TO_AMEND}") from None
        return reward
    steps = run.settings.steps_per_stage
    settings = {"steps_per_stage": steps, "reasoning": run.settings.reasoning} | reward
    if settings["steps_per_stage"] != steps:
        raise RecipeError(f"an amendment cannot change the length of a stage; set reward.steps_per_stage={steps}")
    if not start.new_rubric:  # The run's own is then the same, or was amended on the service.
        settings["rubric"] = run.settings.rubric
    if amend:
        client.rewind(start.run, start.step)  # So that the amendment is recorded at this step.
        rubric = settings.get("rubric", RunSettings().rubric) if start.new_rubric else None
        client.amend_run(start.run, rubric=rubric, adopt_judge=True)
    try:
        client.put_run(start.run, **settings)
    except Conflict as error:
        if amend:
            raise
        raise Conflict(f"{HOW_TO_AMEND}. The service says: {error.message}", error.code) from None
    return settings
