"""Random choices that come out the same on every replica and in every release."""

from rcrl_client.digest import digest


def draw(*parts: object) -> float:
    """A number in [0, 1), uniform over different `parts`."""
    return int(digest(*parts)[:13], 16) / 16**13
