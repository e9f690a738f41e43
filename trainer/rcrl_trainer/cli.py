"""The commands of `rcrl-train`. Torch is imported only once a command needs it, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer

from .evaluation.cli import app as evaluation
from .prompts_cli import prompts
from .recipe import built_in_recipes, load_recipe, parse_overrides

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

RecipeName = Annotated[
    str, typer.Argument(metavar="RECIPE", help=f"A YAML file, or one of: {', '.join(built_in_recipes())}.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override any key, as in reward.mode=swiss. Repeatable."),
]


@app.callback()
def root() -> None:
    """Train a policy on rewards from an rcrl service, and evaluate it."""


@app.command()
def run(
    recipe: RecipeName,
    steps: Annotated[int | None, typer.Option(help="Train up to this step.")] = None,
    url: Annotated[
        str | None, typer.Option(envvar="RCRL_URL", help="A running service, used in place of the recipe's judge.")
    ] = None,
    output: Annotated[Path | None, typer.Option(help="The run's folder.", show_default="runs/RECIPE")] = None,
    overrides: Overrides = None,
    amend: Annotated[
        bool, typer.Option("--amend", help="Resume under the recipe's changed rubric, and the judge as it is now.")
    ] = False,
    skip_memory_check: Annotated[
        bool, typer.Option("--skip-memory-check", help="Start even if the GPU seems too small for the run.")
    ] = False,
) -> None:
    """Train with Dr. GRPO and LoRA. The same command resumes from the last checkpoint."""
    chosen = load_recipe(recipe, parse_overrides(overrides or []) + ([] if steps is None else [{"steps": steps}]))
    from .training import train

    train(
        chosen, output or Path("runs") / Path(recipe).stem, url or None, check_memory=not skip_memory_check, amend=amend
    )


@app.command()
def show(recipe: RecipeName, overrides: Overrides = None) -> None:
    """Print every key of a recipe, as a file that `run` accepts."""
    typer.echo(load_recipe(recipe, parse_overrides(overrides or [])).to_yaml(), nl=False)


app.command()(prompts)
app.add_typer(evaluation, name="eval")
