"""A run's series by step: its groups' metrics, and the progress curve."""

from collections.abc import Collection, Mapping

from rcrl_client.digest import digest
from rcrl_client.schemas import Evaluation, Progress, StepSummary

from ..scoring.versus import Probe
from ..store.backend import Table
from ..store.transaction import Transaction
from .alerts import AlertState
from .kept import forget_rollouts, forget_samples_from
from .rows import MonitoringState, ProgressRow, StepRow

HISTORY_ROWS = 200_000
STRAGGLER_STEPS = 16


async def add_step(rows: Transaction, state: MonitoringState, step: int, metrics: Mapping[str, float]) -> None:
    """Call it before the state's `latest_step` moves."""
    finished = state.latest_step
    # Steps a little behind are stragglers. Steps that advance far behind are a resume, which the alerts follow.
    resumed = step < state.alerted_step - STRAGGLER_STEPS
    if finished is not None and finished < step and (finished > state.alerted_step or resumed):
        state.alerted_step = finished
        if last := await rows.get(StepRow, ("steps", str(finished))):
            state.alert_state.observe(finished, last.means(), last.groups)
    row = await rows.get(StepRow, ("steps", str(step)))
    if row is None:
        row = StepRow()
        await _make_room(rows, state, "steps")
    row.groups += 1
    row.add(metrics)
    rows.put(("steps", str(step)), row)


async def add_probe(
    rows: Transaction,
    state: MonitoringState,
    probe: Probe,
    probe_set: str | None,
    progress: Progress,
    judge: str,
    rubric: Collection[str | None],
) -> None:
    step = probe.step
    if step == 0:  # A later point that lacks this prompt must say so.
        progress = Progress(left_out="missing")
    row = await rows.get(ProgressRow, ("progress", str(step)))
    if row is None:
        row = ProgressRow(judge=judge)
        await _make_room(rows, state, "progress")
    row.tally(probe_set).add(digest(probe.task.text)[:12], progress, rubric)
    rows.put(("progress", str(step)), row)
    if progress.win_rate is not None:
        state.latest_probe_step, state.probes_unread = step, True


async def read_steps(rows: Transaction, start: int, points: int) -> list[StepSummary]:
    found = await rows.at(StepRow, "steps", _thinned(await rows.steps("steps", start), points))
    return [row.summary(step) for step, row in found.items()]


async def read_curves(rows: Transaction, start: int, points: int) -> list[Evaluation]:
    steps = _thinned(await rows.steps("progress", max(1, start)), points)
    found = await rows.at(ProgressRow, "progress", [0, *steps])
    first = found.pop(0, ProgressRow(judge=""))
    return [
        tally.evaluation(step, name, row.judge, first.tally(name).left_out)
        for step, row in found.items()
        for name, tally in row.tallies().items()
    ]


async def has_gone_past_the_start(rows: Transaction, state: MonitoringState) -> bool:
    """The latest step alone would not tell, as any group can set it back."""
    return bool(state.latest_step or state.latest_probe_step or await rows.steps("steps", 1))


async def forget_from(rows: Transaction, state: MonitoringState, step: int) -> int:
    """Forget the training at `step` and after, and return how many groups that was.

    Probes at `step` stay: they saw the checkpoint that is resumed.
    """
    abandoned = await rows.at(StepRow, "steps", await rows.steps("steps", step))
    state.latest_step = await _cut(rows, state, "steps", step)
    state.latest_probe_step = await _cut(rows, state, "progress", step + 1 if step else 0)
    state.alerted_step = min(state.alerted_step, step - 1)
    state.alert_state.rewind(step)
    await forget_samples_from(rows, state, step)
    if step == 0:  # A new start may be another model.
        state.alert_state, state.latest_eval_step = AlertState(), None
        forget_rollouts(rows, state)
    return sum(row.groups for row in abandoned.values())


async def _cut(rows: Transaction, state: MonitoringState, table: Table, first: int) -> int | None:
    steps = await rows.steps(table)
    kept = [step for step in steps if step < first]
    for step in steps[len(kept) :]:
        rows.put((table, str(step)), None)
    state.history_rows[table] = len(kept)
    return kept[-1] if kept else None


async def _make_room(rows: Transaction, state: MonitoringState, table: Table) -> None:
    """Count a new row. In a full table, drop every other row of the older half."""
    count = state.history_rows.get(table, 0)
    if count >= HISTORY_ROWS:
        for step in (await rows.steps(table))[1 : count // 2 : 2]:
            rows.put((table, str(step)), None)
            count -= 1
    state.history_rows[table] = count + 1


def _thinned(steps: list[int], points: int) -> list[int]:
    """At most `points`, evenly spaced, with the first and the last."""
    if len(steps) <= points:
        return steps
    return [steps[round(point * (len(steps) - 1) / (points - 1))] for point in range(points)]
