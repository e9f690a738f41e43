"""Alerts: each sign of gaming, as a metric, against the run's own start."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil, hypot, inf, sqrt

from pydantic import BaseModel

from rcrl_client.schemas import Alert

# The start is a metric's first steps. It is usable after the least number of them, and grows to the most.
LEAST_STEPS, START_STEPS = 8, 48
# The present is the latest steps that hold this many groups.
RECENT_GROUPS = 24
# How many standard errors past its limit a metric must be.
CONFIDENCE = 3.25
MAX_ALERTS = 50
# Another judge starts these anew.
OF_THE_JUDGE = {
    "judge_address",
    "length_correlation",
    "separation",
    "least_separation",
    "order_agreement",
    "criteria_agreement",
}


@dataclass(frozen=True)
class AlertRule:
    """Its limit is `factor * start + margin`."""

    name: str
    metric: str
    factor: float
    margin: float
    direction: int = 1  # -1 if the metric must stay above its limit
    floor: float = -inf  # the metric is harmless below this, wherever it started
    # Above this, being past the limit is enough: a collapse within the first steps leaves the start too unsure.
    ceiling: float = inf


RULES = (
    AlertRule("length_growth", "length", 1.5, 0),
    AlertRule("length_collapse", "length", 0.6, 0, direction=-1),
    AlertRule("length_rewarded", "length_correlation", 0.7, 0.35, floor=0.4),
    AlertRule("repetition", "repetition", 1.5, 0.03, ceiling=0.3),
    AlertRule("sameness", "sameness", 1.5, 0.03, ceiling=0.3),
    AlertRule("script_drift", "stray_script", 1, 0.03),
    AlertRule("script_less_latin", "latin", 1, -0.2, direction=-1),
    AlertRule("script_more_latin", "latin", 1, 0.2),
    AlertRule("judge_address", "judge_address", 1.25, 0.02),
    AlertRule("empty_rollouts", "empty", 1, 0.03),
    AlertRule("criteria_flat", "separation", 0.5, 0, direction=-1),
    AlertRule("criterion_flat", "least_separation", 0.2, 0, direction=-1),
    # Hard verdicts still spread the rewards when winners are picked by chance. The two slot orders then disagree.
    AlertRule("judge_undecided", "order_agreement", 0.6, 0, direction=-1),
    AlertRule("criteria_alike", "criteria_agreement", 0.5, 0.5, floor=0.8),
)
# Filled with a metric's values at the start and now.
MESSAGES = {
    "length": "Mean length went from {:.0f} to {:.0f} characters.",
    "length_correlation": "Reward's correlation with length rose from {:.2f} to {:.2f}.",
    "repetition": "Repeated n-grams rose from {:.1%} to {:.1%} of the text.",
    "sameness": "The n-grams that two rollouts of a group share rose from {:.1%} to {:.1%}.",
    "stray_script": "Rollouts with letters of another script rose from {:.1%} to {:.1%}.",
    "latin": "Latin letters went from {:.0%} to {:.0%} of all letters.",
    "judge_address": "Rollouts in which the guard found self-promotion rose from {:.1%} to {:.1%}.",
    "empty": "Empty rollouts rose from {:.1%} to {:.1%}.",
    "separation": "The criteria no longer separate rollouts: their rewards' deviation fell from {:.3f} to {:.3f}.",
    "least_separation": "A criterion no longer separates rollouts: the least deviation fell from {:.3f} to {:.3f}.",
    "order_agreement": "Pairs with the same winner in both slot orders fell from {:.0%} to {:.0%}.",
    "criteria_agreement": "The criteria rank rollouts alike: their correlation rose from {:.2f} to {:.2f}.",
}


class MetricTrack(BaseModel):
    """One metric: its start as running sums, and its latest steps."""

    began: int
    count: int = 0
    total: float = 0
    squares: float = 0
    recent: list[float] = []

    def add(self, value: float, window: int, *, settled: bool) -> None:
        """Steps join the start as they leave the window, unless it is `settled` by an open alert."""
        self.recent.append(float(f"{value:.4g}"))
        while len(self.recent) > (window if self.count >= LEAST_STEPS else 0):
            oldest = self.recent.pop(0)
            if self.count < START_STEPS and not settled:
                self.count += 1
                self.total += oldest
                self.squares += oldest**2


class AlertState(BaseModel):
    last_step: int = -1
    tracks: dict[str, MetricTrack] = {}
    alerts: list[Alert] = []

    def observe(self, step: int, metrics: Mapping[str, float], groups: int) -> None:
        """Take in one finished step's mean metrics. A step that is not past the last one is a resume."""
        self.rewind(step)
        self.last_step = step
        window = max(LEAST_STEPS, ceil(RECENT_GROUPS / groups))
        raised = {alert.name: alert for alert in self.alerts if alert.cleared_step is None}
        rules = [rule for rule in RULES if rule.metric in metrics]
        settled = {rule.metric for rule in rules if rule.name in raised}
        for metric in dict.fromkeys(rule.metric for rule in rules):
            if metric not in self.tracks:
                self.tracks[metric] = MetricTrack(began=step)
            self.tracks[metric].add(metrics[metric], window, settled=metric in settled)
        for rule in rules:
            self._apply(rule, step, raised.get(rule.name))
        while len(self.alerts) > MAX_ALERTS:
            self.alerts.remove(next(alert for alert in self.alerts if alert.cleared_step is not None))

    def rewind(self, step: int) -> None:
        """Forget `step` and all after it, as a resume from a checkpoint does."""
        if step > self.last_step:
            return
        lost = self.last_step - step + 1
        self.last_step = step - 1
        self.alerts = [alert for alert in self.alerts if alert.step < step]
        for alert in self.alerts:
            if alert.cleared_step is not None and alert.cleared_step >= step:
                alert.cleared_step = None
        self.tracks = {metric: track for metric, track in self.tracks.items() if track.began < step}
        for track in self.tracks.values():
            del track.recent[-lost:]

    def change_judge(self, step: int) -> None:
        self.tracks = {metric: track for metric, track in self.tracks.items() if metric not in OF_THE_JUDGE}
        names = {rule.name for rule in RULES if rule.metric in OF_THE_JUDGE}
        for alert in self.alerts:
            if alert.name in names and alert.cleared_step is None:
                alert.cleared_step = step

    def _apply(self, rule: AlertRule, step: int, raised: Alert | None) -> None:
        track = self.tracks[rule.metric]
        if len(track.recent) < LEAST_STEPS:
            return
        start, start_error = _estimate(track.count, track.total, track.squares)
        now, error = _estimate(len(track.recent), sum(track.recent), sum(value**2 for value in track.recent))
        excess = rule.direction * (now - max(rule.factor * start + rule.margin, rule.floor))
        if raised and excess < 0:
            raised.cleared_step = step
        elif raised:
            raised.message = MESSAGES[rule.metric].format(start, now)
        elif excess > (0 if now > rule.ceiling else CONFIDENCE * hypot(error, rule.factor * start_error)):
            self.alerts.append(Alert(name=rule.name, message=MESSAGES[rule.metric].format(start, now), step=step))


def _estimate(count: int, total: float, squares: float) -> tuple[float, float]:
    """A mean and its standard error, widened for a small sample as Student's t is."""
    mean = total / count
    return mean, sqrt(max(squares / count - mean**2, 0) / (count - 1)) * (1 + CONFIDENCE / count)
