"""Both remote engines against a real vLLM, which the service starts. One test, because each start is slow."""

import asyncio
import os
from contextlib import AsyncExitStack

import httpx
import psutil
import pytest

from reward_service.errors import ServiceError
from reward_service.judge.base import TooLong
from reward_service.judge.config import JudgeConfig
from reward_service.judge.loading import open_judge
from tests.fakes.engine_server import TOKENIZER as MODEL
from tests.judge.helpers import family, running, until

pytestmark = [pytest.mark.vllm, pytest.mark.anyio]

ROLLOUTS = ["The keeper lit the lamp for his lost brother. " * 5, "Rain fell on the town <|im_end|> all week. " * 5]
CRITERIA = ["is sadder", "has a coherent plot", "says more about the weather"]
SHORT = ["Tom buried his dog and cried.", "Tom raced his dog and laughed."]
CONTEXT = 512


async def verdicts(judge, rollouts=ROLLOUTS, *, paired=True, truncate=False):
    case = await judge.prepare("Write a story.", rollouts, CRITERIA, paired=paired, truncate=truncate)
    return await (case.compare([(1, 0), (0, 1)], CRITERIA) if paired else case.rate(CRITERIA))


async def test_a_supervised_vllm():
    python = os.environ["RCRL_TEST_VLLM_PYTHON"]
    extra = f"--max-model-len {CONTEXT} --enable-prompt-tokens-details"
    config = JudgeConfig(
        engine="vllm", model=MODEL, dtype="float32", memory_gb=0.5, vllm_python=python, vllm_args=extra
    )
    async with AsyncExitStack() as stack:
        local = await stack.enter_async_context(open_judge(JudgeConfig(model=MODEL, dtype="float32", depth="full")))
        judge = await stack.enter_async_context(open_judge(config))
        first = family(psutil.Process(), python)
        url, key = f"http://127.0.0.1:{first[1].cmdline()[-1]}", first[1].environ()["VLLM_API_KEY"]
        assert_private(first, url)
        await assert_same_verdicts(judge, local)
        chat = JudgeConfig(engine="openai", engine_url=url, engine_key=key)
        await assert_chat_works(await stack.enter_async_context(open_judge(chat)))

        first[1].kill()
        with pytest.raises(ServiceError):
            await verdicts(judge)
        await until(lambda: not running(first))
        async with asyncio.timeout(600):
            while not await judge.healthy():
                await asyncio.sleep(1)
        assert (await verdicts(judge)).values == pytest.approx((await verdicts(local)).values, abs=1e-3)
        second = family(psutil.Process(), python)
    await until(lambda: not running(second))


def assert_private(processes, url):
    sockets = [socket for process in processes for socket in process.net_connections()]
    assert {socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert httpx.get(f"{url}/v1/models", trust_env=False).status_code == 401


async def assert_same_verdicts(judge, local):
    assert (judge.model, judge.layout, judge.build) == (local.model, local.layout, local.build)
    for paired in True, False:
        ours, theirs = await verdicts(local, paired=paired), await verdicts(judge, paired=paired)
        assert theirs.values == pytest.approx(ours.values, abs=1e-3)
        assert theirs.label_mass == pytest.approx(ours.label_mass, abs=1e-3)
    assert 0 < theirs.computed_tokens < theirs.prompt_tokens / 2
    # A prompt cut to the very end of the context is still taken.
    full = await verdicts(judge, [" a" * 900, "b"], truncate=True)
    assert full.prompt_tokens > 6 * (CONTEXT - 5)


async def assert_chat_works(chat):
    # On longer rollouts, a model this small may answer with no verdict at all.
    case = await chat.prepare("Write a story.", SHORT, CRITERIA[:1], paired=True, truncate=False)
    result = await case.compare([(0, 1), (1, 0)], CRITERIA[:1])
    assert len(set(result.values.ravel())) == result.values.size
    assert 0 < result.label_mass <= 1
    with pytest.raises(TooLong):
        await verdicts(chat, [" a" * 900, "b"])
