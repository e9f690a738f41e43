"""How much of a request's limits some JSON takes, and how a group is brought within them."""

import re

from pydantic_core import to_json

from .group import Group
from .limits import MAX_BODY_BYTES, MAX_JSON_VALUES

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b"[]{},"))
_ROOM = 0.999  # The rest is for the batch around a group, and for the list of what was left out.


def structure_of(body: bytes) -> bytes:
    """Its brackets and commas, without those inside strings."""
    return _STRING.sub(b"", body).translate(None, _NOT_STRUCTURE)


def json_values(structure: bytes) -> float:
    return max(len(structure) / 3, structure.count(b","))


def sendable(group: Group) -> bytes:
    """The group as JSON. Rollouts that would have the whole request refused are left out, and listed in `too_long`."""
    body = _json(group)
    if len(body) < MAX_JSON_VALUES / 2 or max(used := _shares(body)) <= _ROOM:
        return body
    shares = [_shares(to_json(completion)) for completion in group.completions]
    left_out: set[int] = set()
    for limit, share in enumerate(used):
        sizes = [each[limit] for each in shares]
        share -= sum(sizes[position] for position in left_out)
        for size in sorted(set(sizes), reverse=True):  # Those of one size go together, so their order does not matter.
            if share > _ROOM:
                largest = {position for position, each in enumerate(sizes) if each == size} - left_out
                left_out |= largest
                share -= size * len(largest)
    if len(left_out) == len(shares):
        return body
    completions = ["" if position in left_out else each for position, each in enumerate(group.completions)]
    too_long = sorted(left_out.union(group.too_long or ()))
    return _json(group.model_copy(update={"completions": completions, "too_long": too_long}))


def _shares(body: bytes) -> tuple[float, float]:
    return len(body) / MAX_BODY_BYTES, json_values(structure_of(body)) / MAX_JSON_VALUES


def _json(group: Group) -> bytes:
    return group.model_dump_json(exclude_unset=True).encode()
