"""The ways in which chat servers differ, through the whole service."""

import asyncio
from contextlib import suppress

import pytest

from reward_service.engines.complaints import Overflow
from reward_service.engines.cuts import CutWatch
from reward_service.errors import StartupError
from reward_service.runs.records import JudgeIdentity
from tests.inprocess import ok, until
from tests.judge.hosted import GROUP, ORDERED, SMALL, VERDICTS, says

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("first_reply_has_them", [True, False])
async def test_probabilities_on_some_replies_are_used_on_none(serve, start_fake, first_reply_has_them):
    fake, group = start_fake(logprobs=False), GROUP | {"run": "soft"}
    async with serve(fake) as api:
        await api.put_run("soft", verdicts="soft")
        bare = await api.score(**group, id="bare")
    fake.set(logprobs=first_reply_has_them)
    async with serve(fake) as api:
        fake.set(logprobs=True, fault="no_logprobs", share=0.3)
        mixed = await api.score(**group, id="mixed")
        assert (await api.read("/judge"))["probabilities"] is False
    assert (mixed["rewards"], mixed["diagnostics"]["label_mass"]) == (bare["rewards"], None)
    assert fake.paid <= 1.05 * VERDICTS


async def test_one_reply_without_probabilities_does_not_change_the_scale(serve, start_fake):
    async with serve(fake := start_fake()) as api:
        fake.set(fault="no_logprobs", times=1)
        first = await api.score(**GROUP)
        assert first["diagnostics"]["label_mass"] is not None
        assert (await api.score(**GROUP, id="again"))["diagnostics"] == first["diagnostics"]
    assert fake.paid == 2 * VERDICTS + 1


async def test_a_tournament_in_which_the_scale_changes_is_read_on_one(serve, start_fake):
    group = {"completions": [f"{n} {'good ' * n}" for n in range(8)], "criteria": ["is bold"], "mode": "swiss"}
    async with serve(fake := start_fake()) as api:
        await api.put_run(verdicts="soft")
        fake.set(delay=0.05)
        scoring = asyncio.create_task(api.score(**group, run="r"))
        await until(lambda: fake.paid > 4)
        fake.set(logprobs=False)
        during = await scoring
        assert (await api.read("/judge"))["probabilities"] is False
        after = await api.score(**group, run="r", id="again")
    assert (during["rewards"], during["diagnostics"]) == (after["rewards"], after["diagnostics"])


async def test_a_runs_judge_changes_with_reasoning_first_and_not_with_the_scale(serve, start_fake):
    judges = []
    for control, config in ({}, {}), ({"logprobs": False}, {}), ({}, {"reason_first": True}):
        async with serve(start_fake(**control), **config) as api:
            judges.append(JudgeIdentity(model=api.judge.model, layout=api.judge.layout))
    assert [judges[0].change_to(other) for other in judges[1:]] == [None, "another prompt layout"]


@pytest.mark.parametrize(
    "text", ["word " * 3000, "灯塔守护者点亮了灯。" * 1200, "f(x[0],{k:v});" * 900], ids=["English", "Chinese", "code"]
)
async def test_a_silent_cut_is_caught_in_any_text(serve, start_fake, text):
    group = SMALL | {"completions": [f"good {text}", "plain"]}
    async with serve(start_fake(cuts_at=2048)) as api:
        assert (await api.score(**group))["too_long"] == [0]
        assert (await api.score(**SMALL | {"completions": [text[:6000], "plain"]}))["too_long"] == []
        await api.put_run(truncate=True)
        assert (await api.score(**group, run="r"))["truncated"] == [0]


async def test_a_server_that_halves_a_long_prompt_is_caught_after_longer_ones_that_fitted():
    async def count(message):
        return tokens if (tokens := len(message.split()) + message.count("字")) < 4096 else 2050

    async def is_whole(size):
        with suppress(Overflow):
            await watch.require_whole("字" * size, await count("字" * size), count)
            return True
        return False

    watch = CutWatch()
    sizes = {600: True, 3900: True, 2049: True, 4200: False, 3000: True, 50_000: False}
    assert {size: await is_whole(size) for size in sizes} == sizes


@pytest.mark.parametrize("reported", [1500, 1100], ids=["by an estimate", "without what is cached"])
async def test_a_count_below_the_number_of_words_is_no_cut(reported):
    counted = []

    async def count(message):
        counted.append(message)
        return len(message) // 4

    watch = CutWatch()
    for _ in range(10):
        await watch.require_whole("1 0 " * 1500, reported, count)
    assert len(counted) == 2


async def test_rollouts_that_are_equal_once_cut_may_tie(serve, start_fake):
    async with serve(fake := start_fake(context=400)) as api:
        fake.set(**says("Tie"), trigger="same")
        await api.put_run(truncate=True)
        result = await api.score(**SMALL | {"completions": ["same " * 900 + end for end in "ab"]}, run="r")
    assert (result["rewards"], result["truncated"]) == ([0.5, 0.5], [0, 1])


async def test_long_prompts_and_truncate_cost_a_sound_server_few_requests(serve, start_fake):
    async with serve(fake := start_fake(context=10**6)) as api:
        await api.put_run(truncate=True)
        for size in range(1000, 1050, 2):
            await api.score(run="r", completions=["word " * size, "good"], criteria=["is bold", "is very kind"])
    assert fake.paid <= 1.05 * 25 * 4


@pytest.mark.parametrize(
    ("control", "probabilities"),
    [
        ({"parts": True}, True),
        *(({"models_status": status}, True) for status in (400, 401, 403, 501)),
        *(({"thinks": how}, False) for how in ("inline", "apart", "error")),
        ({"thinks": "apart", "rejects": ["max_tokens", "temperature", "logprobs", "reasoning_effort"]}, False),
        ({"thinks": "apart", "heeds_effort": True}, True),
    ],
)
async def test_it_starts_on(serve, start_fake, control, probabilities):
    async with serve(fake := start_fake(**control), model="fake-judge") as api:
        assert (await api.score(**SMALL))["rewards"] == [0, 1]
        assert (await api.read("/judge"))["probabilities"] == probabilities
        ok(await api.get("/readyz"))
    assert fake.requests == 2


async def test_a_model_that_thinks_only_about_hard_pairs_is_given_room(serve, start_fake):
    async with serve(fake := start_fake(thinks="apart", trigger="private")) as api:
        assert (await api.score(**GROUP))["rewards"] == pytest.approx(ORDERED)
    assert fake.paid <= VERDICTS + 8


async def test_a_wrong_key_is_named_though_the_list_is_not_needed(serve, start_fake):
    with pytest.raises(StartupError, match=r"401\. Check RCRL_ENGINE_KEY"):
        async with serve(start_fake(key="right"), model="fake-judge", engine_key="wrong"):
            pass
