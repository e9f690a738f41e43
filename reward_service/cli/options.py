"""Turn settings into command-line options, so that each is described once."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic import SecretStr, ValidationError

from rcrl_client.schemas import explain

from ..errors import StartupError
from ..judge.config import JudgeConfig
from ..settings import Settings

# Secrets come from the environment only: a command line is visible to every user of the machine.
ALL_OPTIONS = [name for name, field in Settings.model_fields.items() if SecretStr not in get_args(field.annotation)]
JUDGE_OPTIONS = [name for name in ALL_OPTIONS if name in JudgeConfig.model_fields]

Url = Annotated[str | None, typer.Option(envvar="RCRL_URL", help="A running service.", show_default=False)]


def with_settings(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these settings as options. It receives them as its `settings` argument."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def wrapped(**arguments: Any) -> None:
            given = {name: value for name in names if (value := arguments.pop(name)) is not None}
            try:
                settings = Settings(**given)
            except ValidationError as error:
                raise StartupError(f"{explain(error)} (from an option or an RCRL_ variable)") from None
            command(settings=settings, **arguments)

        own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "settings"]
        wrapped.__signature__ = inspect.Signature([*own, *map(_option, names)])  # type: ignore[attr-defined]
        return wrapped

    return decorate


def _option(name: str) -> inspect.Parameter:
    field = Settings.model_fields[name]
    is_flag = field.annotation is bool
    choices = "|".join(get_args(field.annotation)) if get_origin(field.annotation) is Literal else "VALUE"
    option = typer.Option(
        f"--{name.replace('_', '-')}",
        help=field.description,
        metavar=None if is_flag else choices,
        show_default=str(field.default) if field.default else False,
    )
    annotation = Annotated[bool | None, option] if is_flag else Annotated[str | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
