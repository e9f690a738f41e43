"""A client that keeps scoring, as a trainer does, while a test breaks things around it."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from rcrl_client import Client
from tests.processes import wait_until

GROUPS_PER_STEP = 3
# The rewards depend on the stage, and the stage on the count, so a group lost or counted twice shows in later rewards.
SETTINGS = {
    "rubric": [{"name": name, "description": f"is {name}"} for name in ("vivid", "brief", "kind")],
    "steps_per_stage": 2,
}
MOST_STEPS = 2000


def groups_at(step):
    return [
        {
            "prompt": f"Write story {number} of step {step}.",
            "completions": [f"A brief tale, number {step}.", f"A {'good ' * (number + 1)}and vivid story."],
        }
        for number in range(GROUPS_PER_STEP)
    ]


def metric(service, name):
    text = httpx.get(f"{service.url}/metrics", timeout=60).raise_for_status().text
    return sum(s.value for family in text_string_to_metric_families(text) for s in family.samples if s.name == name)


class Recording(httpx.AsyncHTTPTransport):
    """Notes the code of every failure that the client meets, including those that it retries."""

    def __init__(self):
        super().__init__()
        self.failures = []

    async def handle_async_request(self, request):
        try:
            response = await super().handle_async_request(request)
            body = json.loads(await response.aread()) if "json" in response.headers.get("content-type", "") else {}
        except httpx.TransportError:
            self.failures.append("unreachable")
            raise
        self.failures += [reply["error"]["code"] for reply in body.get("results", [body]) if "error" in reply]
        return response


class Training:
    """Scores step after step of a counted run from `with` until `finish`. The service alone keeps the step."""

    def __init__(self, service, run, patience=120):
        transport = Recording()
        self.failures, self.run, self.steps = transport.failures, run, []
        self.client = Client(service.url, service.token, transport=transport, patience=patience)
        self._fingerprint = self.client.put_run(run, groups_per_step=GROUPS_PER_STEP, **SETTINGS).fingerprint
        self._stopping, self._thread = threading.Event(), ThreadPoolExecutor(1)

    def __enter__(self):
        self.resume()
        self.advance()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self.client.close()
        self._thread.shutdown(wait=False)

    def resume(self):
        self._stopping.clear()
        self._work = self._thread.submit(self._train)

    def advance(self, steps=2):
        """Wait for more steps. Of two, at least one began after this call."""
        target = len(self.steps) + steps
        self.until(lambda: len(self.steps) >= target)

    def meet(self, code):
        """Wait until the client is next given this error."""
        before = self.failures.count(code)
        self.until(lambda: self.failures.count(code) > before)

    def admitted(self):
        """Whether a step's groups have been counted and have no reply yet."""
        return self.client.get_run(self.run).next_step > len(self.steps)

    def until(self, condition):
        wait_until(lambda: self._work.done() or condition(), 60)
        if self._work.done():
            self._work.result()
            pytest.fail("training ran out of steps")

    def error(self):
        """Wait for training to stop by itself."""
        return self._work.exception(60)

    def pause(self):
        self._stopping.set()
        self._work.result(60)

    def finish(self, calm, tolerance=1e-12):
        """Go on into the last stage, and compare every reward and count with those of a service with no faults."""
        self.advance(max(2, 5 - len(self.steps)))
        self.pause()
        self.check(calm, tolerance)
        run, steps = self.client.get_run(self.run), len(self.steps)
        assert (run.groups, run.next_step, run.latest_step) == (steps * GROUPS_PER_STEP, steps, steps - 1)
        history = self.client.history(self.run, points=10_000)
        assert [(row.step, row.groups) for row in history.steps] == [(step, GROUPS_PER_STEP) for step in range(steps)]

    def check(self, calm, tolerance=1e-12):
        groups = [
            group | {"step": step, "run": "calm", "id": f"{step} {number}"}
            for step in range(len(self.steps))
            for number, group in enumerate(groups_at(step))
        ]
        with calm.client() as client:
            client.put_run("calm", **SETTINGS)
            expected = client.score_groups(groups)
        for got, wanted in zip([result for step in self.steps for result in step], expected, strict=True):
            assert (got.step, got.stage) == (wanted.step, wanted.stage)
            assert got.rewards == pytest.approx(wanted.rewards, abs=tolerance)
        assert max(abs(result.rewards[0] - 0.5) for result in expected) > 100 * tolerance, "ties would prove nothing"

    def _train(self):
        # The pause only spares the CPU while a test starts a process.
        while len(self.steps) < MOST_STEPS and not self._stopping.wait(0.02):
            shared = {"run": self.run, "fingerprint": self._fingerprint}
            self.steps.append(self.client.score_groups([group | shared for group in groups_at(len(self.steps))]))
