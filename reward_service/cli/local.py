"""The judge of a command that needs no service."""

import sys
from typing import TYPE_CHECKING

from ..settings import Settings

if TYPE_CHECKING:
    from ..local_scorer import LocalScorer


def local_scorer(settings: Settings) -> "LocalScorer":
    from ..local_scorer import OPTIONS, LocalScorer
    from ..logs import configure_logs

    configure_logs("warning")
    print("Loading the judge. The first start downloads it.", file=sys.stderr)
    return LocalScorer(**{name: getattr(settings, name) for name in OPTIONS & settings.model_fields_set})
