"""Calls share the engine's batches, and not each other's faults."""

import asyncio
import threading
from contextlib import asynccontextmanager

import numpy as np
import pytest
import torch

from reward_service.engines.base import EngineError
from reward_service.engines.local.decoder import Decoder
from reward_service.judge.batching import BatchedEngine
from tests.engine.cramped_service import exhaust_memory
from tests.engine.models import LABELS, engine_for, group, llama, reference, resize

POISON = 0  # a token that no group holds
LARGE = {"size": 24, "length": 40}


class Watched:
    """A real engine whose first batch waits at a gate, so that a test decides what is queued behind it."""

    def __init__(self, engine):
        self.gate, self.entered, self.batches, self.jobs = threading.Event(), threading.Event(), [], []
        self.closes_after = None  # the gate shuts again once a call of this many prompts is answered
        self._engine = engine

    def __getattr__(self, name):
        return getattr(self._engine, name)

    def step(self, jobs, pulse):
        self.entered.set()
        self.gate.wait()
        before = [job.path for job in jobs]
        self.jobs += [job for job in jobs if job not in self.jobs]
        self._engine.step(jobs, pulse)
        self.batches.append([job for job, path in zip(jobs, before, strict=True) if job.path is not path])
        if any(job.done and len(job) == self.closes_after for job in jobs):
            self.closes_after = None
            self.gate.clear()


@asynccontextmanager
async def queued(*calls, timeout=60):
    """Queue the calls in order, behind one that waits at the gate."""
    watched = Watched(engine_for(llama()))
    batched = BatchedEngine(watched, timeout)
    first = asyncio.create_task(batched.label_logprobs([((1, 2),)], LABELS))
    await asyncio.to_thread(watched.entered.wait)
    tasks = []
    for call in calls:
        tasks.append(asyncio.create_task(batched.label_logprobs(*call)))
        while batched._inbox.qsize() < len(tasks) and not tasks[-1].done():
            await asyncio.sleep(0.001)
    try:
        yield watched, batched, tasks
    finally:
        watched.gate.set()
        await batched.aclose()
        await asyncio.gather(first, *tasks, return_exceptions=True)


def outcomes(*calls, **options):
    async def run():
        async with queued(*calls, **options) as (watched, _, tasks):
            watched.gate.set()
            return watched, await asyncio.gather(*tasks, return_exceptions=True)

    return asyncio.run(run())


def assert_right(result, prompts, labels=LABELS):
    np.testing.assert_allclose(result.logprobs, reference(llama(), prompts, labels), atol=1e-4)


def test_concurrent_calls_share_a_batch_and_keep_their_own_labels():
    calls = [(group(seed, size=2), labels) for seed, labels in enumerate([LABELS, [11, 5], [3, 5, 9, 20]])]
    watched, results = outcomes(*calls)
    assert [len(batch) for batch in watched.batches] == [1, 3]
    for result, call in zip(results, calls, strict=True):
        assert_right(result, *call)


def test_calls_that_do_not_fit_together_wait_their_turn(monkeypatch):
    resize(monkeypatch, slots=320, batch=64)
    calls = [(group(seed, size=2, length=110 - 10 * seed), LABELS) for seed in range(6)]
    watched, results = outcomes(*calls)
    assert max(map(len, watched.batches)) == 1
    for result, call in zip(results, calls, strict=True):
        assert_right(result, *call)


def test_a_small_call_passes_a_large_one_and_a_cancelled_call_stops():
    async def run():
        async with queued((group(**LARGE), LABELS), (group(1), LABELS)) as (watched, batched, (large, small)):
            watched.closes_after = len(group(1))
            watched.gate.set()
            assert_right(await small, group(1))
            assert not large.done()
            large.cancel()
            await asyncio.wait([large])
            (job,) = (job for job in watched.jobs if len(job) > 100)
            watched.gate.set()
            for seed in (2, 3):
                answered = job.answered
                assert_right(await batched.label_logprobs(group(seed), LABELS), group(seed))
            assert answered == job.answered < len(job)
            assert not len(job.path)

    asyncio.run(run())


def test_small_calls_do_not_starve_the_oldest():
    watched, _ = outcomes((group(size=8, length=40), LABELS), *((group(seed), LABELS) for seed in range(1, 40)))
    oldest = max(watched.jobs, key=len)
    turns = [index for index, batch in enumerate(watched.batches) if oldest in batch]
    assert len(turns) > 2
    assert max(np.diff(turns)) <= 2


def test_non_finite_output_fails_only_its_call_and_is_not_cached():
    prompts = group()
    bad = [(*prompt[:2], (POISON,), prompt[3]) for prompt in prompts]

    async def run():
        async with queued((bad, LABELS), (group(1), LABELS)) as (watched, batched, (poisoned, mate)):
            watched.forward._decoder._head._model.get_input_embeddings().weight[POISON] = torch.nan
            watched.gate.set()
            with pytest.raises(EngineError, match="not finite"):
                await poisoned
            assert_right(await mate, group(1))
            assert len(watched.batches[1]) == 2
            assert_right(await batched.label_logprobs(prompts, LABELS), prompts)

    asyncio.run(run())


@pytest.mark.parametrize(("fault", "cause"), [(exhaust_memory, "out of memory"), (lambda: 1 / 0, "ZeroDivision")])
def test_a_call_that_breaks_the_forward_fails_alone(monkeypatch, fault, cause):
    forward = Decoder.__call__

    def fragile(self, blocks, *rest):
        if any(branch.path.tokens[:2].tolist() == [POISON] * 2 for block in blocks for branch in block.branches):
            fault()
        return forward(self, blocks, *rest)

    monkeypatch.setattr(Decoder, "__call__", fragile)
    _, (before, bad, after) = outcomes((group(), LABELS), ([((POISON,) * 5,)], LABELS), (group(1), LABELS))
    assert isinstance(bad, EngineError)
    assert cause in str(bad)
    assert_right(before, group())
    assert_right(after, group(1))


def test_a_hung_forward_fails_calls_and_health_until_it_moves_again():
    async def run():
        async with queued((group(), LABELS), timeout=0.5) as (watched, batched, (task,)):
            with pytest.raises(EngineError, match="no progress"):
                await task
            assert not await batched.healthy()
            watched.gate.set()
            while not await batched.healthy():
                await asyncio.sleep(0.01)
            batched._timeout = 60
            assert_right(await batched.label_logprobs(group(), LABELS), group())

    asyncio.run(run())


def test_a_lost_device_fails_calls_and_health_for_good(monkeypatch):
    async def run():
        told = []
        batched = BatchedEngine(engine_for(llama()), 60, lambda: told.append(1))
        with monkeypatch.context() as broken:
            broken.setattr(Decoder, "__call__", lambda *_: 1 / 0)
            broken.setattr("reward_service.engines.local.engine.is_lost", lambda _: True)
            with pytest.raises(EngineError, match="GPU is lost"):
                await batched.label_logprobs(group(), LABELS)
        assert not await batched.healthy()
        with pytest.raises(EngineError, match="GPU is lost"):
            await batched.label_logprobs(group(), LABELS)
        assert told == [1]

    asyncio.run(run())


def test_closing_fails_waiting_and_later_calls():
    async def run():
        async with queued((group(**LARGE), LABELS)) as (_, batched, (task,)):
            pass
        assert "shut down" in str(task.exception())
        assert not await batched.healthy()
        with pytest.raises(EngineError, match="shut down"):
            await batched.label_logprobs(group(), LABELS)

    asyncio.run(run())
