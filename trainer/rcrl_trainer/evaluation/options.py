"""Options that several commands share, each group written once as a dataclass."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from rcrl_client import RcrlError

from .cache import console
from .judging import JudgingRun, open_judge

_PANEL = "Judge"


@dataclass(frozen=True)
class Scope:
    limit: Annotated[int | None, Option(min=1, help="Use only the first prompts, this many.")] = None
    output: Annotated[Path, Option(help="The folder for the report, the plot and the cache.")] = Path("outputs/eval")


@dataclass(frozen=True)
class Judging:
    url: Annotated[
        str | None, Option(help="A running service, with its token in RCRL_TOKEN.", rich_help_panel=_PANEL)
    ] = None
    judge: Annotated[
        str | None, Option(help="With no --url, the model of the service to start.", rich_help_panel=_PANEL)
    ] = None
    engine: Annotated[str | None, Option(help="Its engine: local, vllm or openai.", rich_help_panel=_PANEL)] = None
    engine_url: Annotated[
        str | None, Option(help="The engine's server, with its key in RCRL_ENGINE_KEY.", rich_help_panel=_PANEL)
    ] = None
    reason_first: Annotated[
        bool, Option("--reason-first", help="Let an openai judge reason before its verdict.", rich_help_panel=_PANEL)
    ] = False
    truncate: Annotated[
        bool,
        Option("--truncate", help="Cut rollouts that do not fit the judge, and count them.", rich_help_panel=_PANEL),
    ] = False

    def open(self, verdicts: str) -> AbstractContextManager[JudgingRun]:
        given = {
            "model": self.judge,
            "engine": self.engine,
            "engine_url": self.engine_url,
            "reason_first": self.reason_first,
        }
        service = {name: value for name, value in given.items() if value}
        if self.url and service:
            raise ValueError("--url uses that service's judge; drop --judge, --engine, --engine-url and --reason-first")
        return open_judge(self.url, None, service, verdicts=verdicts, truncate=self.truncate)


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Spread each dataclass parameter into its fields for typer, and show a user's mistake without a traceback."""
    parameters = inspect.signature(function).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in parameters if is_dataclass(p.annotation)}

    @wraps(function)
    def run(**options: Any) -> None:
        built = {name: kind(**{f.name: options.pop(f.name) for f in fields(kind)}) for name, kind in groups.items()}
        try:
            function(**options, **built)
        except (RcrlError, OSError, ValueError) as error:
            console.print(f"Error: {error}")
            raise Exit(1) from None

    spread = [p for p in parameters if p.name not in groups]
    spread += [p for kind in groups.values() for p in inspect.signature(kind).parameters.values()]
    run.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in spread])  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in spread}
    return run
