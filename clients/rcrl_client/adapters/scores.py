"""The caller's own rewards: Python functions, whose results are sent as a group's `scores`."""

import asyncio
import inspect
import math
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from ..blocking import wait_for
from ..digest import digest
from ..errors import TrainingStopped
from ..schemas.limits import MAX_SCORES
from .columns import Row, plain
from .rollouts import SampledRollout

Source = Callable[..., Any] | str
Sources = Mapping[str, Source] | Sequence[Source] | Source | None

# What a function may ask for by name, beside the row's columns.
_OF_A_ROLLOUT: dict[str, Callable[[Any, SampledRollout], Any]] = {
    "prompt": lambda prompt, _: prompt,
    "turns": lambda _, rollout: rollout.turns,
    "tokens": lambda _, rollout: len(rollout.tokens),
    "unfinished": lambda _, rollout: rollout.unfinished,
}
# The same for a function in the style of TRL's, which gets a list of each.
_OF_A_BATCH: dict[str, Callable[[Any, SampledRollout], Any]] = {
    "prompts": _OF_A_ROLLOUT["prompt"],
    "completions": lambda prompt, rollout: rollout.answer if isinstance(prompt, str) else rollout.turns,
    "completion_ids": lambda _, rollout: list(rollout.tokens),
}


class _BadReturn(TypeError):
    pass


class ScoreFunction:
    """Takes a rollout's answer and returns a number. One with a parameter `completions` takes and returns lists."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name, self._function = name, function
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:  # Some built-in functions do not say.
            parameters = []
        named = [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
        self._batched = any(each.name == "completions" for each in named)
        self._given = _OF_A_BATCH if self._batched else _OF_A_ROLLOUT
        # `def short(tokens)` has no use for the answer.
        self._takes_answer = not self._batched and not (named and named[0].name in self._given)
        self._asked = {each.name: each.default is each.empty for each in named[self._takes_answer :]}
        self._takes_all = any(each.kind == each.VAR_KEYWORD for each in parameters)

    def columns(self, row: Row) -> list[str]:
        """Those that it names. One that has no default must be in `row`."""
        wanted = [name for name in self._asked if name not in self._given]
        if missing := [name for name in wanted if self._asked[name] and name not in row]:
            raise TrainingStopped(
                f"score function {self.name!r} takes `{missing[0]}`, which is neither a column of the dataset nor "
                f"one of {', '.join(self._given)}",
                "no_column",
            )
        return [name for name in wanted if name in row]

    def needs(self, row: Row) -> list[str]:
        """The columns of `row` that it cannot do without."""
        return [name for name, required in self._asked.items() if required and name in row and name not in self._given]

    def __call__(self, prompts: Sequence[Any], rollouts: Sequence[SampledRollout], rows: Sequence[Row]) -> list[Any]:
        """For each rollout, its number or the exception that kept it from having one."""
        arguments = [self._arguments(*each) for each in zip(prompts, rollouts, rows, strict=True)]
        if self._batched:
            (values,) = _outcomes([(self._function, (), {key: [a[key] for a in arguments] for key in arguments[0]})])
            values = plain(values)
            if not isinstance(values, Exception) and not (isinstance(values, list) and len(values) == len(rollouts)):
                values = _BadReturn(f"it takes `completions`, so it must return a list of {len(rollouts)} numbers")
            values = [values] * len(rollouts) if isinstance(values, Exception) else values
        else:
            answers = [(rollout.answer,) if self._takes_answer else () for rollout in rollouts]
            values = _outcomes([(self._function, *each) for each in zip(answers, arguments, strict=True)])
        return list(map(_number, values))

    def _arguments(self, prompt: Any, rollout: SampledRollout, row: Row) -> dict[str, Any]:
        columns = self.columns(row)
        arguments = dict(row) if self._takes_all and self._batched else {name: row[name] for name in columns}
        given = [name for name in self._given if self._takes_all or name in self._asked]
        return arguments | {name: self._given[name](prompt, rollout) for name in given}


class ScoreFunctions:
    """`sources` maps names to functions, or lists functions under their own names. Text says where to import one."""

    def __init__(self, sources: Sources = None) -> None:
        self._functions = [ScoreFunction(name, _loaded(source)) for name, source in by_name(sources).items()]

    @property
    def names(self) -> list[str]:
        return [function.name for function in self._functions]

    def columns(self, row: Row) -> list[str]:
        return [name for function in self._functions for name in function.columns(row)]

    def needs(self, row: Row) -> list[str]:
        return [name for function in self._functions for name in function.needs(row)]

    def apply(
        self, prompts: Sequence[Any], rollouts: Sequence[SampledRollout], rows: Sequence[Row]
    ) -> list[SampledRollout]:
        """The rollouts with their scores. A policy's text can make a function fail, so that only marks the rollout."""
        scored = list(rollouts)
        for function in self._functions:
            for n, value in enumerate(function(prompts, rollouts, rows)):
                if isinstance(value, Exception):
                    scored[n] = replace(scored[n], fault=f"score function {function.name!r} failed: {_cause(value)}")
                else:
                    scored[n] = replace(scored[n], scores={**scored[n].scores, function.name: value})
        return scored


def by_name(sources: Sources) -> dict[str, Source]:
    if isinstance(sources, Mapping):
        named = {str(name): source for name, source in sources.items()}
    else:
        listed: Any = [] if sources is None else sources if isinstance(sources, list | tuple) else [sources]
        named = {
            source.rpartition(":")[2] if isinstance(source, str) else getattr(source, "__name__", "<>"): source
            for source in listed
        }
        if len(named) < len(listed) or any(name.startswith("<") for name in named):
            raise TrainingStopped("scores: give each function a name of its own, as in {NAME: function}", "bad_scores")
    if len(named) > MAX_SCORES:
        raise TrainingStopped(f"scores: {len(named)} functions are over the limit of {MAX_SCORES}", "bad_scores")
    return named


def anchored(source: str) -> str:
    """The same source for a process in another folder."""
    place, _, name = source.rpartition(":")
    return f"{Path(place).resolve()}:{name}" if place.endswith(".py") else source


def _loaded(source: Any) -> Callable[..., Any]:
    function = source
    if isinstance(source, str) and ":" in source:
        place, _, name = anchored(source).rpartition(":")
        try:
            function = getattr(_run_file(place) if place.endswith(".py") else import_module(place), name)
        except Exception as error:
            raise TrainingStopped(f"scores: cannot load {source}: {error}", "bad_scores") from error
    if not callable(function):
        raise TrainingStopped(f"scores: {source!r} is not a function, FILE.py:NAME or MODULE:NAME", "bad_scores")
    return function  # type: ignore[no-any-return]


def _run_file(path: str) -> Any:
    name = f"rcrl_scores_{digest(path)}"
    if name not in sys.modules:
        spec: Any = spec_from_file_location(name, path)
        sys.modules[name] = module_from_spec(spec)  # Dataclasses and pickle look a module up while it runs.
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _outcomes(calls: Sequence[tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]]) -> list[Any]:
    """Each call's value or exception. Coroutines run together."""
    values = []
    for function, positional, named in calls:
        try:
            values.append(function(*positional, **named))
        except Exception as error:
            values.append(error)
    if waiting := {n: value for n, value in enumerate(values) if inspect.isawaitable(value)}:

        async def together() -> list[Any]:
            return await asyncio.gather(*waiting.values(), return_exceptions=True)

        for n, value in zip(waiting, wait_for(together()), strict=True):
            values[n] = value
    return values


def _cause(error: Exception) -> str:
    """A function's own message is left out, because that may quote the rollout."""
    if isinstance(error, _BadReturn):
        return str(error)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
    return type(error).__name__ + "".join(f" at {frame.filename}:{frame.lineno}" for frame in frames[:1])


def _number(value: Any) -> float | Exception:
    value = plain(value)
    if isinstance(value, Exception):
        return value
    if isinstance(value, int | float) and abs(value) <= sys.float_info.max and math.isfinite(value):
        return float(value)
    shown = value if value is None or isinstance(value, float) else type(value).__name__
    return _BadReturn(f"it returned {shown}, not a finite number, True or False")
