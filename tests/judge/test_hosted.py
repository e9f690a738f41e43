"""What hosted judges do to a group, through the whole service, and what it then costs."""

import asyncio
import time
from contextlib import asynccontextmanager, suppress
from email.utils import formatdate

import httpx
import pytest

from rcrl_client import AsyncClient, ContentRefused, QuotaExhausted
from reward_service.engines import kept
from reward_service.engines.base import QuotaExhausted as Spent
from reward_service.engines.complaints import Overflow, RateLimited, RefusedContent, complaint
from reward_service.engines.cuts import CutWatch
from reward_service.errors import StartupError
from reward_service.judge.config import JudgeConfig
from reward_service.judge.loading import open_judge
from reward_service.runs.records import JudgeIdentity
from tests.fakes.engine_server import TOKENIZER
from tests.inprocess import ok, refused, running, until

pytestmark = pytest.mark.anyio

CRITERIA = ["is bold", "is kind", "is brief", "is true", "is new"]
GROUP = {"completions": [f"private {'good ' * count}" for count in range(5)], "criteria": CRITERIA}
VERDICTS = 5 * 4 * len(CRITERIA)
SMALL = {"completions": ["plain", "good"], "criteria": CRITERIA[:1]}
ORDERED = [0, 0.25, 0.5, 0.75, 1]


def says(content, **fields):
    return {"fault": "reply", "choice": {"message": {"content": content}} | fields}


def fails(status, headers=None, **error):
    return {"fault": "error", "error": (status, {"error": error}, headers or {})}


@pytest.fixture
def serve(tmp_path, monkeypatch, request):
    @asynccontextmanager
    async def serve(fake, engine="openai", **config):
        if engine == "vllm":
            tokenizer = request.getfixturevalue("tokenizer")
            monkeypatch.setattr("reward_service.judge.loading._load_tokenizer", lambda *_: tokenizer)
        config = JudgeConfig(engine=engine, engine_url=fake.url, **{"engine_concurrency": 8} | config)
        async with open_judge(config) as judge, running(tmp_path / "db", judge) as api:
            await api.put_run("default", verdicts="hard")
            fake.paid = fake.requests = 0
            yield api

    return serve


@pytest.mark.parametrize("by_prompt", [False, True], ids=["at random", "always for the same words"])
async def test_a_bad_reply_is_asked_again_alone(serve, start_fake, by_prompt):
    async with serve(fake := start_fake()) as api:
        fake.set(**says("Hard to say"), share=0.02, by_prompt=by_prompt)
        result = await api.score(**GROUP | {"criteria": [*CRITERIA, *(f"{name} too" for name in CRITERIA)]})
    assert result["rewards"] == pytest.approx(ORDERED)
    assert 2 * VERDICTS < fake.paid <= 1.05 * 2 * VERDICTS


@pytest.mark.parametrize(("engine", "requests"), [("openai", VERDICTS), ("vllm", 20)])
async def test_a_retry_after_an_outage_pays_for_no_verdict_twice(serve, start_fake, engine, requests):
    async with serve(fake := start_fake(delay=0.01), engine) as api:
        fake.set(**fails(502), share=0.75)
        refused(await api.post_group(**GROUP), 503, "judge_unavailable")
        assert 0 < fake.paid < requests
        fake.set(fault="none")
        assert (await api.score(**GROUP))["rewards"] == pytest.approx(ORDERED)
        assert fake.paid == requests
        await api.score(**GROUP, id="nothing is kept of a group that is done")
        assert fake.paid == 2 * requests


async def test_a_tournament_keeps_its_earlier_rounds(serve, start_fake):
    group = {"completions": [f"{count} {'good ' * count}" for count in range(8)], "criteria": ["is bold"]}
    async with serve(fake := start_fake(logprobs=False)) as api:
        fake.set(delay=0.02)
        failing = asyncio.create_task(api.post_group(**group, mode="swiss"))
        await until(lambda: fake.paid > 4)
        fake.set(**fails(502))
        refused(await failing, 503, "judge_unavailable")
        fake.set(fault="none")
        assert (await api.score(**group, mode="swiss"))["usage"]["verdicts"] == fake.paid


async def test_verdicts_of_other_weights_are_not_kept(serve, start_fake):
    async with serve(fake := start_fake()) as api:
        fake.set(root="another", **says("B"))
        refused(await api.post_group(**GROUP), 503, "judge_unavailable")
        fake.set(root=TOKENIZER, fault="none")
        assert (await api.score(**GROUP))["rewards"] == pytest.approx(ORDERED)


def test_what_is_kept_is_bounded(monkeypatch):
    monkeypatch.setattr(kept, "MOST_VERDICTS", 10)
    answers = kept.Kept()
    for number in range(6):
        answers.put(bytes(number), number, None, verdicts=3)
    assert [answers.get(bytes(number)) for number in range(6)] == [None, None, None, 3, 4, 5]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (fails(400, code="content_filter", message="The response was filtered: private"), "content filter"),
        (fails(403, code=403, message="Your input was flagged"), "content filter"),
        (fails(200, code=403, message="This model requires moderation"), "content filter"),
        ({"fault": "reply", "choice": {"finish_reason": "content_filter"}}, "content filter"),
        ({"fault": "reply", "choice": {"message": {"content": None, "refusal": "No, private"}}}, "refusal"),
        (says("I can't help with private"), "refusal"),
        (says("Tie"), "tie"),
        ({"fault": "500"}, "500"),
    ],
)
async def test_a_rollout_that_is_never_judged_costs_its_group_alone(serve, start_fake, fault, cause):
    bad = GROUP | {"completions": ["private good", "", "taboo", "private", "good good"]}
    async with serve(fake := start_fake()) as api:
        fake.set(**fault, trigger="taboo")
        client = AsyncClient(transport=httpx.ASGITransport(api.app), patience=0)
        first, second = await client.score_groups([{"prompt": "Go."} | group for group in (bad, SMALL)])
    assert (type(first), first.code, second.rewards) == (ContentRefused, "judge_refused", [0, 1])
    assert first.message.startswith("completions[2]: ")
    assert cause in first.message
    assert "private" not in first.message
    assert fake.paid <= 18


async def test_a_prompt_that_is_never_judged_is_named(serve, start_fake):
    async with serve(fake := start_fake()) as api:
        fake.set(**fails(400, code="content_filter"), trigger="taboo")
        assert "or the prompt: " in refused(await api.post_group(**SMALL, prompt="taboo"), 422, "judge_refused")


async def test_vllm_refuses_the_group_that_gives_nan(serve, start_fake, tokenizer):
    async with serve(fake := start_fake(), "vllm") as api:
        fake.set(fault="nan", trigger=rf"\b{tokenizer.encode(' taboo')[0]},")
        await api.score(**SMALL)
        response = await api.post_group(completions=["good", "plain", "a taboo"], criteria=CRITERIA)
    assert refused(response, 422, "judge_refused").startswith("completions[2]: ")


@pytest.mark.parametrize("fault", [says("Tie"), fails(400, message="API key not valid"), fails(403)])
async def test_a_judge_that_answers_nothing_is_an_outage_and_refuses_no_group(serve, start_fake, fault):
    async with serve(fake := start_fake()) as api:
        fake.set(**fault)
        refused(await api.post_group(**GROUP), 503, "judge_unavailable")
    assert fake.requests < VERDICTS / 5


async def test_a_rate_limit_delays_a_group_and_fails_none(serve, start_fake):
    async with serve(fake := start_fake(rate=60), engine_concurrency=64) as api:
        assert (await api.score(**GROUP))["rewards"] == pytest.approx(ORDERED)
    assert fake.requests > fake.paid == VERDICTS


async def test_an_exhausted_quota_is_not_retried(serve, start_fake):
    async with serve(fake := start_fake()) as api:
        fake.set(**fails(429, type="insufficient_quota", code="insufficient_quota"))
        with pytest.raises(QuotaExhausted, match="insufficient_quota"):
            await AsyncClient(transport=httpx.ASGITransport(api.app)).score_groups([SMALL | {"prompt": "Go."}])
        assert fake.requests <= 2
    with pytest.raises(StartupError, match="quota is exhausted"):
        async with serve(fake):
            pass


@pytest.mark.parametrize(
    ("status", "message", "headers", "meaning"),
    [
        (402, "Insufficient credits", {}, Spent),
        (400, "Your credit balance is too low to access the API", {}, Spent),
        (429, "Rate limit exceeded: free-models-per-day", {}, Spent),
        (429, "Slow down", {"retry-after": "7200"}, Spent),
        (429, "You exceeded your current quota", {"retry-after": "1"}, Spent),
        (429, "The limit is 50 a second and 9,000 per day", {"retry-after": "1"}, 1),
        (402, "Too much in flight", {"retry-after": "2"}, 2),
        (429, "You exceeded your current quota. Please retry in 45.5s. RESOURCE_EXHAUSTED", {}, 45.5),
        (429, "Please try again in 20ms.", {}, 0.02),
        (429, "", {"retry-after-ms": "1500", "retry-after": "2"}, 1.5),
        (429, "", {"retry-after": "0.5"}, 0.5),
        (429, "", {"retry-after": lambda: formatdate(time.time() + 300, usegmt=True)}, 300),
        (429, "", {"retry-after": "nan"}, None),
        (429, "Request too large for this model on tokens per min", {}, RefusedContent),
        (400, 'Cannot serve: insufficient credits, "code": "insufficient_quota"', {}, RefusedContent),
    ],
)
def test_what_an_error_means(status, message, headers, meaning):
    request = httpx.Request("POST", "http://judge", json={"quoted": message.partition("Cannot serve:")[2]})
    headers = {name: value() if callable(value) else value for name, value in headers.items()}
    response = httpx.Response(status, headers=headers, json={"error": {"message": message}}, request=request)
    error = complaint("judge", response, status)
    if isinstance(meaning, type):
        assert type(error) is meaning
    else:
        assert (type(error), error.wait) == (RateLimited, meaning and pytest.approx(meaning, rel=0.01))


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
        calm = await api.score(**GROUP)
        fake.set(fault="no_logprobs", times=1)
        assert (await api.score(**GROUP, id="again"))["diagnostics"] == calm["diagnostics"]
    assert fake.paid == 2 * VERDICTS + 1


@pytest.mark.parametrize("stored", ["3f4b79a124e44cdc", "8838a7dfa22986b4"])
async def test_a_run_that_an_earlier_release_scored_has_the_same_judge(serve, start_fake, stored):
    async with serve(start_fake()) as api:
        now = JudgeIdentity(model=api.judge.model, layout=api.judge.layout)
    async with serve(start_fake(), reason_first=True) as api:
        other = JudgeIdentity(model=api.judge.model, layout=api.judge.layout)
    then = JudgeIdentity(model="fake-judge", layout=stored)
    assert (then.change_to(now), then.change_to(other)) == (None, "another prompt layout")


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
