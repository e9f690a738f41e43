"""Adaptive pacing, as far as it reads the run's stored probes."""

from statistics import fmean

from rcrl_client.intervals import standard_error
from rcrl_client.schemas import Alert

from ..curriculum.peak import ProbeSummary
from ..monitoring.failure import never_fatal
from ..monitoring.rows import ProgressRow
from .records import RunRecord, RunTransaction


async def adapt(run: RunTransaction, step: int) -> None:
    """Weigh new probes once training has gone on, which shows that their set is complete."""
    record, boundaries = run.record, run.record.boundaries
    if record.probes_unread and step >= boundaries.frontier and boundaries.may_adapt(record.plan):
        with never_fatal(run.name):  # The stage then ends by its length.
            rows = await run.at(ProgressRow, "progress", await run.steps("progress", boundaries.first_probe_step))
            # Win rates from different judges are not comparable.
            rates = {at: row.win_rates for at, row in rows.items() if row.judge == rows[max(rows)].judge}
            probes = [ProbeSummary(at, fmean(each), standard_error(each)) for at, each in rates.items()]
            record.boundaries = boundaries.adapted(record.plan, probes)
        record.probes_unread = False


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
