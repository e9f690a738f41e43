"""The rcrl reward server, and its scoring without a server."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .local_scorer import LocalScorer

__all__ = ["LocalScorer"]


def __getattr__(name: str) -> object:
    """On demand, so that the `rcrl` command starts quickly and can name an extra that is missing."""
    if name != "LocalScorer":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from rcrl_client.extras import require_extra

    require_extra("server", name, ImportError)
    from .local_scorer import LocalScorer

    return LocalScorer
