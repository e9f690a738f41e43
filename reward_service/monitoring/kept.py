"""The users' text that a run keeps, and the bounds on it: references from step 0, and recent groups."""

from rcrl_client.digest import digest
from rcrl_client.schemas import Sample, SampleSummary, Split

from ..errors import ServiceError
from ..scoring.group import ScoredGroup
from ..scoring.versus import Probe, as_json, fair_sample
from ..store.backend import Row
from ..store.transaction import Transaction
from .rows import MonitoringState, References

# Each split has its own room, so that a large first training step cannot crowd out the probes.
REFERENCE_PROMPTS = 1024
REFERENCE_CHARS = 100_000_000
REFERENCES_PER_PROMPT = 4
SAMPLES = 32
SAMPLE_CHARS = 10_000


async def references(rows: Transaction, probe: Probe) -> References:
    """Those of this group's prompt."""
    return await rows.get(References, _references_row(probe)) or References(typed=True)


async def add_references(
    rows: Transaction, state: MonitoringState, probe: Probe, split: Split, *, from_the_start: bool
) -> None:
    """A rollout's length plays no part, or the references would be shorter than the policy's rollouts were.

    Unless the group is surely `from_the_start`, it does not join references that its prompt has already.
    """
    kept, prompts, chars = await references(rows, probe), state.references, state.reference_chars
    has_room = prompts.get(split, 0) < REFERENCE_PROMPTS and chars.get(split, 0) < REFERENCE_CHARS
    if not (from_the_start if kept.rollouts else has_room):
        return
    if fresh := fair_sample(probe.rollouts, REFERENCES_PER_PROMPT - len(kept.rollouts)):
        prompts[split] = prompts.get(split, 0) + (not kept.rollouts)
        chars[split] = chars.get(split, 0) + sum(len(rollout.text) for rollout in fresh)
        kept.rollouts += map(as_json, fresh)
        rows.put(_references_row(probe), kept)


def add_sample(rows: Transaction, state: MonitoringState, scored: ScoredGroup, split: Split) -> None:
    """Keep the first group of each step and split."""
    result = scored.result
    if state.sampled_step.get(split) == result.step:
        return
    prompt, *rollouts = map(_clipped, scored.transcripts())
    kept = Sample(
        number=state.samples,
        step=result.step,
        split=split,
        size=len(rollouts),
        prompt=prompt,
        rollouts=rollouts,
        rewards=result.rewards,
        criteria=result.criteria,
        matrix=scored.rewards.matrix(),
    )
    rows.put(("samples", str(kept.number)), kept)
    rows.put(("samples", str(kept.number - SAMPLES)), None)
    state.samples += 1
    state.sampled_step[split] = result.step


async def samples(rows: Transaction, state: MonitoringState) -> list[SampleSummary]:
    kept = range(max(0, state.samples - SAMPLES), state.samples)
    return list((await rows.at(SampleSummary, "samples", kept[::-1])).values())


async def sample(rows: Transaction, state: MonitoringState, number: int) -> Sample:
    found = await rows.get(Sample, ("samples", str(number))) if number < state.samples else None
    if found is None:
        raise ServiceError("not_found", f"run {rows.name!r} does not keep that group")
    return found


def forget_rollouts(rows: Transaction, state: MonitoringState) -> None:
    rows.changes.cleared.update(("references", "samples"))
    state.references, state.reference_chars, state.sampled_step = {}, {}, {}


async def forget_samples_from(rows: Transaction, state: MonitoringState, step: int) -> None:
    """A probe at `step` stays: it saw the checkpoint that is resumed."""
    state.sampled_step = {}
    for kept in reversed(await samples(rows, state)):
        if kept.step >= step + (kept.split == "eval"):
            rows.put(("samples", str(kept.number)), None)
        else:
            state.sampled_step[kept.split] = kept.step


def _references_row(probe: Probe) -> Row:
    return "references", digest(probe.task.text)


def _clipped(text: str) -> str:
    extra = len(text) - SAMPLE_CHARS
    return f"{text[:SAMPLE_CHARS]}\n[{extra} more characters, judged but not kept]" if extra > 0 else text
