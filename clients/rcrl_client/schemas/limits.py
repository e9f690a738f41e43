"""Limits on a request, which the client also needs in order to size its batches."""

MAX_BODY_BYTES = 64 * 2**20  # 128 rollouts of 32,000 tokens, in any script
MAX_NESTING = 32
MAX_JSON_VALUES = 500_000
MAX_ROLLOUTS = 128
MAX_CRITERIA = 256
MAX_CRITERION_CHARS = 4000
MAX_SCORES = 64
MAX_TOOLS = 512
MAX_NAME_CHARS = 200
MAX_GROUPS = 1024
MAX_STEP = 10**9
MAX_VERDICTS = 500_000


def swiss_views(size: int, rounds: int | None) -> int:
    """The budget of a tournament among `size` rollouts."""
    return (rounds or (size - 1).bit_length() + 1) * ((size + 1) // 2)


def too_many_verdicts(size: int, verdicts_per_view: int, mode: str, swiss_rounds: int | None) -> str | None:
    """What is wrong with groups of `size` rollouts at this cost, if anything is."""
    views = size if mode == "absolute" else size * (size - 1)
    if mode == "swiss":
        views = min(views, swiss_views(size, swiss_rounds))
    if views * verdicts_per_view <= MAX_VERDICTS:
        return None
    return (
        f"a group of {size} takes {views * verdicts_per_view} verdicts once all its criteria are active, and the limit "
        f"is {MAX_VERDICTS}; use mode `swiss`, `criteria_per_group`, smaller groups or fewer criteria"
    )
