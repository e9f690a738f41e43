"""Verdicts that were paid for, kept until their group is done so that its retry does not pay again."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

MOST_VERDICTS = 200_000


class Kept:
    """Answers by their question's digest. Past the limit the oldest go, which are those of abandoned groups."""

    def __init__(self) -> None:
        self._answers: OrderedDict[bytes, tuple[Any, object, int]] = OrderedDict()
        self.verdicts = 0

    def get(self, key: bytes) -> Any:
        return self._answers[key][0] if key in self._answers else None

    def put(self, key: bytes, answer: object, source: object, verdicts: int) -> None:
        self.drop(key)
        self._answers[key] = answer, source, verdicts
        self.verdicts += verdicts
        while self.verdicts > MOST_VERDICTS:
            self.drop(next(iter(self._answers)))

    def drop(self, key: bytes) -> None:
        if key in self._answers:
            self.verdicts -= self._answers.pop(key)[2]

    def drop_from(self, source: object) -> None:
        for key in [key for key, (_, origin, _) in self._answers.items() if origin is source]:
            self.drop(key)


@dataclass(frozen=True)
class GroupWork:
    run: str
    keys: dict[Kept, list[bytes]] = field(default_factory=dict)


_current: ContextVar[GroupWork] = ContextVar("group")


@contextmanager
def one_group(run: str = "") -> Iterator[GroupWork]:
    """Calls to a remote engine in this block share `run`'s turns. Their verdicts stay kept if it fails.

    A block inside another is part of that one.
    """
    if outer := _current.get(None):
        yield outer
        return
    token = _current.set(work := GroupWork(run))
    try:
        yield work
    finally:
        _current.reset(token)
    for kept, keys in work.keys.items():
        for key in keys:
            kept.drop(key)
