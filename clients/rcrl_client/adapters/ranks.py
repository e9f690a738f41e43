"""Work that one rank of a training does for all."""

import pickle
from collections.abc import Callable
from typing import Any, TypeVar

from accelerate import PartialState
from accelerate.utils import broadcast_object_list

from ..errors import RcrlError

T = TypeVar("T")


def on_first_rank(work: Callable[[], T]) -> T:
    """Do `work` once. Every rank gets its value or its error, so that none is left waiting."""
    shared: list[Any] = [None]
    if PartialState().is_main_process:
        try:
            shared[0] = work()
        except Exception as error:
            broadcast_object_list([_portable(error)])
            raise
    outcome: T | Exception = broadcast_object_list(shared)[0]
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _portable(error: Exception) -> Exception:
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return RcrlError(f"rank 0: {error!r}")
    return error
