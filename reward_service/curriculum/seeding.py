"""Digests, and choices that come out the same on every replica and in every release."""

from hashlib import blake2b

from pydantic_core import to_json


def digest(*parts: object) -> str:
    return blake2b(to_json(parts), digest_size=16).hexdigest()


def draw(*parts: object) -> float:
    """A number in [0, 1), uniform over different `parts`."""
    return int(digest(*parts)[:13], 16) / 16**13
