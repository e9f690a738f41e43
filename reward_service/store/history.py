"""What a run remembers of its groups, and the bounds on that."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from rcrl_client.schemas import Alert, History, Result, Sample, SampleSummary, Split

from ..curriculum.seeding import digest
from ..curriculum.watch import Watch
from ..errors import ServiceError
from .backend import Row, Table
from .records import ProgressRow, Record, References, StepRow
from .transaction import Transaction

HISTORY_ROWS = 200_000
REFERENCE_PROMPTS = 256  # a split, so that a large first training step cannot crowd out the probes
REFERENCES_PER_PROMPT = 4
REFERENCE_CHARS = 50_000
SAMPLES = 32
SAMPLE_CHARS = 10_000
STRAGGLER_STEPS = 16


@dataclass(frozen=True)
class Observation:
    split: Split
    task: str
    rollouts: Sequence[str]
    signs: Mapping[str, float]
    matrix: Callable[[], list[list[float]] | None]  # few groups are kept, so it is worked out on demand
    progress_judge: str


async def add(run: Transaction, result: Result, seen: Observation) -> None:
    if seen.split == "train":
        await _add_step(run, result.step, seen.signs)
    else:
        await _add_probe(run, result, seen)
    if run.record.plan.settings.keep_rollouts:
        _add_sample(run, result, seen)
        if result.step == 0:
            await _add_references(run, seen)


async def read(run: Transaction, start: int, points: int) -> History:
    record = run.record
    steps = await run.at(StepRow, "steps", _thinned(await run.steps("steps", start), points))
    progress = await run.at(ProgressRow, "progress", _thinned(await run.steps("progress", start), points))
    return History(
        steps=[row.summary(step) for step, row in steps.items()],
        progress=[row.point(step) for step, row in progress.items()],
        boundaries=list(record.boundaries.starts),
        alerts=alerts(record),
    )


def alerts(record: Record) -> list[Alert]:
    """The signs of gaming, and whether adaptive pacing is going without probes."""
    plan, boundaries = record.plan, record.boundaries
    if plan.settings.pacing == "fixed" or boundaries.at_last_stage(plan):
        return record.watch.alerts
    due = 1 if record.latest_eval_step is None else (record.latest_probe_step or 0) + plan.max_steps // 2 + 1
    message = (
        f"adaptive pacing is getting no probes, so each stage lasts the most, {plan.max_steps} steps. "
        "Send the same prompts with split `eval` at step 0 and at intervals"
    )
    return record.watch.alerts + [Alert(name="no_probes", message=message, step=due)] * (boundaries.frontier >= due)


async def references(run: Transaction, task: str) -> list[str]:
    return (await run.get(References, _references_row(task)) or References()).rollouts


async def samples(run: Transaction) -> list[SampleSummary]:
    kept = range(max(0, run.record.samples - SAMPLES), run.record.samples)
    return list((await run.at(SampleSummary, "samples", kept[::-1])).values())


async def sample(run: Transaction, number: int) -> Sample:
    found = await run.get(Sample, ("samples", str(number))) if number < run.record.samples else None
    if found is None:
        raise ServiceError("not_found", f"run {run.name!r} does not keep that group")
    return found


def forget_rollouts(run: Transaction) -> None:
    run.changes.cleared.update(("references", "samples"))
    run.record.references = {}


async def forget_from(run: Transaction, step: int) -> None:
    """Forget the training at `step` and after. Probes at `step` stay: they saw the checkpoint that is resumed."""
    record = run.record
    abandoned = await run.at(StepRow, "steps", await run.steps("steps", step))
    record.groups -= sum(row.groups for row in abandoned.values())
    record.latest_step = await _cut(run, "steps", step)
    record.latest_probe_step = await _cut(run, "progress", step + 1)
    record.watched_step = min(record.watched_step, step - 1)
    record.watch.rewind(step)
    if step == 0:  # A new start may be another model.
        record.watch, record.latest_eval_step = Watch(), None
        forget_rollouts(run)


async def _cut(run: Transaction, table: Table, first: int) -> int | None:
    steps = await run.steps(table)
    kept = [step for step in steps if step < first]
    for step in steps[len(kept) :]:
        run.put((table, str(step)), None)
    run.record.history_rows[table] = len(kept)
    return kept[-1] if kept else None


async def _add_step(run: Transaction, step: int, signs: Mapping[str, float]) -> None:
    record = run.record
    finished = record.latest_step
    # Steps a little behind are stragglers. Steps that advance far behind are a resume, which the watch follows.
    resumed = step < record.watched_step - STRAGGLER_STEPS
    if finished is not None and finished < step and (finished > record.watched_step or resumed):
        record.watched_step = finished
        if last := await run.get(StepRow, ("steps", str(finished))):
            record.watch.observe(finished, last.means(), last.groups)
    row = await run.get(StepRow, ("steps", str(step)))
    if row is None:
        row = StepRow()
        await _make_room(run, "steps")
    row.groups += 1
    row.add(signs)
    run.put(("steps", str(step)), row)
    record.groups += 1
    record.latest_step = step


async def _add_probe(run: Transaction, result: Result, seen: Observation) -> None:
    record, progress = run.record, result.progress
    record.latest_eval_step = result.step
    if progress is None or progress.win_rate is None:
        return
    row = await run.get(ProgressRow, ("progress", str(result.step)))
    if row is None:
        row = ProgressRow(judge=seen.progress_judge)
        await _make_room(run, "progress")
    row.prompts.add({digest(seen.task)[:12]: progress.win_rate})
    # Prompts' own criteria differ from prompt to prompt, so they have no mean.
    names = {criterion.name for criterion in record.plan.criteria}
    row.criteria.add({name: rate for name, rate in progress.criteria.items() if name in names})
    run.put(("progress", str(result.step)), row)
    record.latest_probe_step, record.probes_unread = result.step, True


async def _make_room(run: Transaction, table: Table) -> None:
    """Count a new row. In a full table, drop every other row of the older half."""
    rows = run.record.history_rows.get(table, 0)
    if rows >= HISTORY_ROWS:
        for step in (await run.steps(table))[1 : rows // 2 : 2]:
            run.put((table, str(step)), None)
            rows -= 1
    run.record.history_rows[table] = rows + 1


async def _add_references(run: Transaction, seen: Observation) -> None:
    kept, prompts = await references(run, seen.task), run.record.references
    if len(kept) >= REFERENCES_PER_PROMPT or (not kept and prompts.get(seen.split, 0) >= REFERENCE_PROMPTS):
        return
    # Chosen by digest and never by reward, so that they are a fair sample of the start.
    fresh = sorted((text for text in seen.rollouts if len(text) <= REFERENCE_CHARS), key=digest)
    if fresh:
        prompts[seen.split] = prompts.get(seen.split, 0) + (not kept)
        run.put(_references_row(seen.task), References(rollouts=[*kept, *fresh][:REFERENCES_PER_PROMPT]))


def _add_sample(run: Transaction, result: Result, seen: Observation) -> None:
    """Keep the first group of each step and split."""
    record = run.record
    if record.sampled_step.get(seen.split) == result.step:
        return
    kept = Sample(
        number=record.samples,
        step=result.step,
        split=seen.split,
        size=len(seen.rollouts),
        prompt=_clipped(seen.task),
        rollouts=[_clipped(text) for text in seen.rollouts],
        rewards=result.rewards,
        criteria=result.criteria,
        matrix=seen.matrix(),
    )
    run.put(("samples", str(kept.number)), kept)
    run.put(("samples", str(kept.number - SAMPLES)), None)
    record.samples += 1
    record.sampled_step[seen.split] = result.step


def _references_row(task: str) -> Row:
    return "references", digest(task)


def _clipped(text: str) -> str:
    extra = len(text) - SAMPLE_CHARS
    return f"{text[:SAMPLE_CHARS]}\n[{extra} more characters, judged but not kept]" if extra > 0 else text


def _thinned(steps: list[int], points: int) -> list[int]:
    """At most `points`, evenly spaced, with the first and the last."""
    if len(steps) <= points:
        return steps
    return [steps[round(point * (len(steps) - 1) / (points - 1))] for point in range(points)]
