"""The users' text that a run keeps, and the bounds on it: references from step 0, and recent groups."""

from rcrl_client.digest import digest
from rcrl_client.schemas import Sample, SampleSummary, Split

from ..errors import ServiceError
from ..scoring.group import ScoredGroup
from ..scoring.versus import as_json, fair_sample
from ..store.backend import Row
from ..store.transaction import Transaction
from .rows import MonitoringState, References

REFERENCE_PROMPTS = 256  # a split, so that a large first training step cannot crowd out the probes
REFERENCES_PER_PROMPT = 4
REFERENCE_CHARS = 50_000
SAMPLES = 32
SAMPLE_CHARS = 10_000


async def references(rows: Transaction, scored: ScoredGroup) -> References:
    """Those of this group's prompt."""
    return await rows.get(References, _references_row(scored)) or References(typed=True)


async def add_references(rows: Transaction, state: MonitoringState, scored: ScoredGroup, split: Split) -> None:
    kept, prompts = await references(rows, scored), state.references
    if not kept.rollouts and prompts.get(split, 0) >= REFERENCE_PROMPTS:
        return
    short = [rollout for rollout in scored.rollouts if len(rollout.text) <= REFERENCE_CHARS]
    if fresh := fair_sample(short, REFERENCES_PER_PROMPT - len(kept.rollouts)):
        prompts[split] = prompts.get(split, 0) + (not kept.rollouts)
        kept.rollouts += map(as_json, fresh)
        rows.put(_references_row(scored), kept)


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
    state.references = {}


def _references_row(scored: ScoredGroup) -> Row:
    return "references", digest(scored.task.text)


def _clipped(text: str) -> str:
    extra = len(text) - SAMPLE_CHARS
    return f"{text[:SAMPLE_CHARS]}\n[{extra} more characters, judged but not kept]" if extra > 0 else text
