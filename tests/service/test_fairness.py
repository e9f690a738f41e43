"""One run's load does not hold up another's."""

import asyncio
from collections import Counter

import httpx
import pytest

from rcrl_client import AsyncClient
from reward_service.engines.slots import Call, Slots, current_call
from reward_service.service.queue import ACTIVE_GROUPS, CHARS_PER_GROUP, JudgeQueue
from tests.fakes.judge import FakeJudge
from tests.inprocess import GROUP, ok, refused, running, until

pytestmark = pytest.mark.anyio


def batch(size, **fields):
    return {"groups": [GROUP | {"prompt": str(number)} | fields for number in range(size)]}


async def test_a_counted_run_does_not_wait_for_another_s_call_to_the_judge(tmp_path):
    class SlowToFit(FakeJudge):
        async def prepare(self, task, *arguments, **options):
            if task.text == "slow":
                entered.append(task)
                await release.wait()
            return await super().prepare(task, *arguments, **options)

    entered, release = [], asyncio.Event()
    async with running(tmp_path / "db", SlowToFit()) as api, asyncio.timeout(30):
        for name in "ab":
            await api.put_run(name, groups_per_step=1)
        slow = asyncio.create_task(api.score(run="a", step=None, prompt="slow"))
        await until(lambda: entered)
        assert [(await api.score(run=name, step=None))["step"] for name in "ba"] == [0, 1]
        release.set()
        assert (await slow)["step"] == 0


async def test_a_small_run_is_judged_while_a_large_one_fills_the_queue(tmp_path):
    async with running(tmp_path / "db", max_queued_groups=80) as api:
        await api.put_run("small")
        api.judge.gate.clear()
        large = asyncio.create_task(api.post("/score_groups", json=batch(80)))
        await until(lambda: api.judge.waiting == ACTIVE_GROUPS)
        refused(await api.post_group(), 429, "overloaded")
        small = asyncio.create_task(api.post("/score_groups", json=batch(4, run="small")))
        await until(lambda: api.judge.waiting == ACTIVE_GROUPS + 4)
        api.judge.gate.set()
        assert [len(ok(await request)["results"]) for request in (small, large)] == [4, 80]


async def test_the_queue_stays_bounded_and_gives_each_run_a_place():
    queue, active, release = JudgeQueue(), Counter(), asyncio.Event()

    async def group(run):
        async with queue.turn(0, run):
            active[run] += 1
            await release.wait()

    groups = [asyncio.create_task(group(run)) for run in "abcdefgh" for _ in range(100)]
    await asyncio.sleep(0)
    assert (len(active), active.total()) == (8, 2 * ACTIVE_GROUPS + 4)
    for each in groups[::3]:
        each.cancel()
    release.set()
    await asyncio.wait(groups, timeout=30)
    assert all(each.done() for each in groups)


@pytest.mark.parametrize(("servers", "at_once"), [(1, 2), (8, 16)])
async def test_each_server_can_have_a_large_group(servers, at_once):
    queue, started = JudgeQueue(servers), []

    async def group():
        async with queue.turn(30 * CHARS_PER_GROUP):
            started.append(None)
            await asyncio.Event().wait()

    groups = [asyncio.create_task(group()) for _ in range(20)]
    await asyncio.sleep(0)
    assert len(started) == at_once
    for each in groups:
        each.cancel()


async def test_runs_take_turns_at_a_server_s_slots():
    slots, served = Slots(2), []

    async def request(call):
        current_call.set(call)
        async with slots.slot():
            served.append(call.run)
            await asyncio.sleep(0)

    calls = [*(Call("large", 5) for _ in range(20)), Call("small", 5)]
    await asyncio.gather(*(request(call) for call in calls for _ in range(5)))
    assert served[:12].count("small") == 5


async def test_the_client_keeps_many_large_groups_in_flight():
    async def hold(request):
        held.append(len(request.content))
        await asyncio.Event().wait()

    held, group = [], GROUP | {"completions": ["x" * 2**21, "y" * 2**21]}
    scoring = asyncio.create_task(AsyncClient(transport=httpx.MockTransport(hold)).score_groups([group] * 40))
    await until(lambda: len(held) >= 23)
    await asyncio.sleep(0.1)
    scoring.cancel()
    assert sum(held) <= 96 * 2**20
