"""What hosted judges do to a group, through the whole service, and what it then costs."""

import asyncio

import httpx
import pytest

from rcrl_client import AsyncClient, ContentRefused, QuotaExhausted
from reward_service.engines import kept
from reward_service.errors import StartupError
from tests.fakes.engine_server import TOKENIZER
from tests.inprocess import refused, until
from tests.judge.hosted import CRITERIA, GROUP, ORDERED, SMALL, VERDICTS, fails, says

pytestmark = pytest.mark.anyio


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


async def test_a_rollout_that_an_error_quotes_cannot_pass_for_an_exhausted_quota(serve, start_fake):
    async with serve(fake := start_fake()) as api:
        fake.set(**fails(400, message="Blocked: insufficient quota"), trigger="taboo")
        refused(await api.post_group(**SMALL | {"completions": ["good", "taboo"]}), 422, "judge_refused")
        fake.set(**fails(400, message="Your credit balance is too low"), trigger="Response")
        refused(await api.post_group(**GROUP), 402, "judge_quota_exhausted")
