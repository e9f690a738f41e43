"""`rcrl runs`: see, steer, amend and move runs."""

from typing import Annotated

import typer

from rcrl_client import Client, Run

from .options import Url
from .transfer import backup, export, import_

app = typer.Typer(help="See, steer, amend and move runs.", no_args_is_help=True)


def _client(url: str | None) -> Client:
    return Client(url, patience=0, timeout=60)


def _show(run: Run) -> None:
    notes = ["held"] * run.held + ["unguarded"] * (not run.guarded) + [f"alert: {alert.name}" for alert in run.alerts]
    if run.boundaries[run.stage.index :]:
        notes.append(f"the next stage opens at step {run.boundaries[run.stage.index]}")
    if run.amendments:
        notes.append(f"amended at step {run.amendments[-1].step}")
    step = "no training yet" if run.latest_step is None else f"step {run.latest_step}"
    print(run.name, step, f"stage {run.stage.index + 1} of {run.stage.count}", f"{run.groups} groups", *notes, sep="\t")


@app.command("list")
def list_runs(url: Url = None) -> None:
    """List the runs of a running service."""
    for run in _client(url).list_runs():
        _show(run)


@app.command()
def hold(name: str, url: Url = None) -> None:
    """Keep a run at its stage."""
    _show(_client(url).steer(name, "hold"))


@app.command()
def release(name: str, url: Url = None) -> None:
    """End a hold."""
    _show(_client(url).steer(name, "release"))


@app.command()
def advance(name: str, url: Url = None) -> None:
    """Open the next stage at the first unscored step."""
    _show(_client(url).steer(name, "advance"))


@app.command()
def rewind(name: str, step: int, url: Url = None) -> None:
    """Resume at STEP: set the group count, and forget later boundaries and history."""
    _show(_client(url).rewind(name, step))


@app.command()
def amend(
    name: str,
    rubric: Annotated[str | None, typer.Option(help="The whole amended rubric: a file, or a built-in name.")] = None,
    adopt_judge: Annotated[
        bool, typer.Option("--adopt-judge", help="Go on under the service's judge. The default without --rubric.")
    ] = False,
    url: Url = None,
) -> None:
    """Change a run's reward on purpose. It keeps its place, references and history."""
    client = _client(url)
    before = client.get_run(name)
    run = client.amend_run(name, rubric=rubric, adopt_judge=adopt_judge or rubric is None)
    if run.fingerprint == before.fingerprint:
        print("Nothing changed.")
    else:
        print(f"Amended from step {run.amendments[-1].step} on:", *run.amendments[-1].changes, sep="\n  ")
    _show(run)


@app.command()
def delete(name: str, url: Url = None) -> None:
    """Remove a run and all that it stored."""
    _client(url).delete_run(name)


app.command()(export)
app.command("import")(import_)
app.command()(backup)
