"""Pacing, as far as it reads and changes a stored run."""

from collections.abc import Mapping
from statistics import fmean, median

from rcrl_client.intervals import standard_error
from rcrl_client.schemas import Alert
from rcrl_client.tally import Means

from ..curriculum.pacing import minding_leaps
from ..curriculum.peak import ProbeSummary
from ..monitoring.failure import never_fatal
from ..monitoring.rows import ProgressRow
from .records import RunRecord, RunTransaction


async def train_at(run: RunTransaction, step: int) -> None:
    """Settle the stage of a training group's step."""
    record = run.record
    if not record.trainer:  # Otherwise no stray gets this far.
        record.boundaries, record.leap = minding_leaps(record.plan, record.boundaries, record.leap, step)
    await _adapt(run, step)
    record.boundaries = record.boundaries.reaching(record.plan, step)


async def _adapt(run: RunTransaction, step: int) -> None:
    """Weigh new probes once training has gone on, which shows that their set is complete."""
    record, boundaries = run.record, run.record.boundaries
    if record.probes_unread and step >= boundaries.frontier and boundaries.may_adapt(record.plan):
        with never_fatal(run.name):  # The stage then ends by its length.
            steps = [at for at in await run.steps("progress", max(1, boundaries.first_probe_step)) if at <= step]
            rows = await run.at(ProgressRow, "progress", steps)
            # Win rates from different judges are not comparable.
            rates = {at: row.win_rates() for at, row in rows.items() if row.judge == rows[max(rows)].judge}
            record.boundaries = boundaries.adapted(record.plan, like_with_like(rates))
        record.probes_unread = False


def like_with_like(rates: Mapping[int, Mapping[str, float]]) -> list[ProbeSummary]:
    """From win rates by step and prompt.

    A step with under half of the usual prompts is passed over. In the others each prompt counts by its distance from
    its own mean, so that leaving out an easy or a hard one does not look like a change in the policy.
    """
    usual = median(map(len, rates.values())) if rates else 0
    rates = {step: each for step, each in rates.items() if each and 2 * len(each) >= usual}
    if not rates:
        return []
    sums = Means()
    for each in rates.values():
        sums.add(each)
    means = sums.means()
    level = fmean(means.values())
    return [
        ProbeSummary(step, level + fmean(each[key] - means[key] for key in each), standard_error(list(each.values())))
        for step, each in rates.items()
    ]


def alerts(record: RunRecord) -> list[Alert]:
    """The signs of gaming, and whether adaptive pacing is going without probes."""
    plan, boundaries, raised = record.plan, record.boundaries, record.alert_state.alerts
    if plan.settings.pacing == "fixed" or boundaries.at_last_stage(plan):
        return raised
    due = 1 if record.latest_eval_step is None else (record.latest_probe_step or 0) + plan.max_steps // 2 + 1
    message = (
        f"adaptive pacing is getting no probes, so each stage lasts the most, {plan.max_steps} steps. "
        "Send the same prompts with split `eval` at step 0 and at intervals"
    )
    return raised + [Alert(name="no_probes", message=message, step=due)] * (boundaries.frontier >= due)


def open_alerts(record: RunRecord) -> list[Alert]:
    return [alert for alert in alerts(record) if alert.cleared_step is None]
