"""The command tree, and how a failure ends a command."""

import sys

import typer

from rcrl_client import RcrlError

from ..errors import ServiceError, StartupError
from . import runs
from .check_judge import check_judge
from .demo import demo
from .score import score
from .serve import serve, token

app = typer.Typer(
    help="A reward server for reinforcement learning on tasks with no checkable answer.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in serve, score, demo, check_judge, token:
    app.command()(command)
app.add_typer(runs.app, name="runs")


def run() -> None:
    try:
        app(prog_name="rcrl")
    except (RcrlError, ServiceError, StartupError, OSError, UnicodeError) as error:
        sys.exit(f"rcrl: {error}")
