"""A digest that is the same on every machine and in every release. Stored fingerprints are made of it."""

from hashlib import blake2b

from pydantic_core import to_json


def digest(*parts: object) -> str:
    return blake2b(to_json(parts), digest_size=16).hexdigest()
