"""Steps from a count of groups, for a trainer that sends none. An episode's last step may be short."""


def step_of(count: int, per_step: int, per_episode: int | None) -> int:
    """The step of the group that has `count` groups before it."""
    episodes, rest = divmod(count, per_episode or per_step)
    return episodes * _steps_per_episode(per_step, per_episode) + rest // per_step


def count_at(step: int, per_step: int, per_episode: int | None) -> int:
    """How many groups come before `step`."""
    episodes, rest = divmod(step, _steps_per_episode(per_step, per_episode))
    return episodes * (per_episode or per_step) + rest * per_step


def _steps_per_episode(per_step: int, per_episode: int | None) -> int:
    return -(-(per_episode or per_step) // per_step)
