"""Prometheus metrics."""

from collections.abc import Iterator
from contextlib import suppress

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rcrl_client.schemas import Run

from ..errors import ServiceError
from ..service.rewards import RewardService

_TOTALS = {
    "groups": "Groups judged.",
    "verdicts": "Verdicts for rewards.",
    "progress_verdicts": "Verdicts for the progress curve.",
    "prompt_tokens": "Tokens in the rewards' whole prompts.",
    "computed_tokens": "Tokens that the engine ran for rewards.",
}
_BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)


class Metrics(Collector):
    def __init__(self, service: RewardService) -> None:
        self._service = service
        self._runs: list[Run] = []
        self._registry = registry = CollectorRegistry()
        self._requests = Counter("rcrl_requests", "Requests answered.", ["route", "status"], registry=registry)
        self._latency = Histogram(
            "rcrl_request_seconds", "Time to reply.", ["route"], registry=registry, buckets=_BUCKETS
        )
        ProcessCollector(registry=registry)
        registry.register(self)

    def observe(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._latency.labels(route).observe(seconds)

    async def render(self) -> bytes:
        runs = []
        with suppress(ServiceError):  # The other metrics matter most when the store is down.
            runs = await self._service.runs.all()
        self._runs = runs
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        activity = self._service.activity
        yield GaugeMetricFamily("rcrl_queued_groups", "Groups waiting or being judged.", len(self._service.in_flight))
        for name, meaning in _TOTALS.items():
            yield CounterMetricFamily(f"rcrl_{name}", meaning, activity.totals[name])
        failures = CounterMetricFamily("rcrl_failures", "Groups that ended in an error.", labels=["code"])
        for code, count in activity.failures.items():
            failures.add_metric([code], count)
        stage = GaugeMetricFamily("rcrl_stage", "The run's stage, from 0.", labels=["run"])
        step = GaugeMetricFamily("rcrl_step", "The run's latest training step.", labels=["run"])
        alerts = GaugeMetricFamily("rcrl_alert", "1 for each open alert.", labels=["run", "alert"])
        for run in self._runs:
            stage.add_metric([run.name], run.stage.index)
            step.add_metric([run.name], run.latest_step or 0)
            for alert in run.alerts:
                alerts.add_metric([run.name, alert.name], 1)
        yield from (failures, stage, step, alerts)
