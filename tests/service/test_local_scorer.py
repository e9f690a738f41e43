import asyncio
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from rcrl_client import ContentRefused, InvalidRequest, RcrlError, Result, Unavailable
from reward_service import LocalScorer
from reward_service.errors import StartupError
from tests.fakes.judge import FakeJudge
from tests.inprocess import GROUP, REFUND, until
from tests.processes import PYTHON, SMALL_MODEL

PROMPT, STORIES = GROUP["prompt"], GROUP["completions"]


@pytest.fixture
def scorer():
    with LocalScorer(judge=FakeJudge(), patience=0) as scorer:
        yield scorer


@pytest.mark.anyio
@pytest.mark.parametrize("settings", [{}, {"mode": "swiss", "criteria_per_group": 3}, {"rubric": "health"}])
async def test_it_gives_the_services_reply_inside_a_running_loop(api, scorer, settings):
    completions = [*STORIES, "", "a", "b", REFUND]
    await api.put_run(**settings)
    served = Result.model_validate(await api.score(run="r", step=520, completions=completions))
    local = scorer.score_group(PROMPT, completions, step=520, **settings)
    [awaited] = await scorer.ascore_groups([GROUP | {"step": 520, "completions": completions}], **settings)
    served.usage.seconds = awaited.usage.seconds = local.usage.seconds
    assert local == awaited == served


def test_with_no_step_the_rubric_has_its_own_weights(scorer):
    rubric = [{"description": f"is {weight}", "weight": weight} for weight in (0.5, 0.3, 0.2)]
    assert [c.weight for c in scorer.score_group(PROMPT, STORIES, rubric=rubric).criteria] == [0.5, 0.3, 0.2]
    assert [c.weight for c in scorer.score_group(PROMPT, STORIES, rubric=["is kind", "is brief"]).criteria] == [0.5] * 2


def test_unfinished_rollouts_lose_if_the_settings_say_so(scorer):
    assert scorer.score_group(PROMPT, STORIES, 0, unfinished=[1], verdicts="hard").rewards == [0, 1, 0.5]
    [lost] = scorer.score_groups([GROUP | {"unfinished": [1]}], unfinished="lose", verdicts="hard")
    assert lost.rewards == [0.5, 0, 1]


def test_it_opens_the_judge_of_serve_with_no_file_or_child_and_leaves_no_thread(service, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    children, threads = psutil.Process().children(), set(threading.enumerate())
    with LocalScorer(engine="openai", engine_url=service.engine.url) as scorer, ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: scorer.score_group(PROMPT, STORIES, 0, verdicts="hard"), range(8)))
        assert psutil.Process().children() == children
    assert [result.rewards for result in results] == [[0, 1, 0.5]] * 8
    assert (list(tmp_path.iterdir()), set(threading.enumerate()) - threads) == ([], set())
    with pytest.raises(RcrlError, match="closed"):
        scorer.score_group(PROMPT, STORIES)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"stpe": 1}, "stpe: unknown field"),
        ({"rubric": "poems"}, "rubric: must be"),
        ({"run": "live"}, "run: needs a stored run"),
        ({"pacing": "adaptive"}, "pacing: needs a stored run"),
        ({"rubric": [{"score": "tests"}]}, "has no 'tests'"),
    ],
)
def test_bad_input_is_named(scorer, fields, cause):
    with pytest.raises(InvalidRequest, match=cause):
        scorer.score_group(PROMPT, STORIES, **fields)


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"port": 1}, TypeError, "no option 'port'"),
        ({"engine": "gpt"}, StartupError, "engine: Input should be"),
        ({"engine": "openai"}, StartupError, "needs --engine-url"),
    ],
)
def test_a_bad_option_is_named(options, error, cause):
    with pytest.raises(error, match=cause):
        LocalScorer(**options)


def test_a_faulty_group_spares_the_others_and_a_failed_judge_raises(scorer):
    scorer.judge.context_length = 9
    good, long = scorer.score_groups([GROUP, GROUP | {"completions": ["a" * 10, "b" * 10]}])
    assert (type(good), type(long), "completions[1]" in long.message) == (Result, ContentRefused, True)
    scorer.judge.failing = True
    with pytest.raises(Unavailable, match="judge is down"):
        scorer.score_group(PROMPT, STORIES)


def test_a_judge_that_fails_briefly_is_tried_again(service):
    with LocalScorer(engine="openai", engine_url=service.engine.url) as scorer:
        service.engine.control(fault="no_verdict", times=1)
        assert scorer.score_group(PROMPT, STORIES, 0, verdicts="hard").rewards == [0, 1, 0.5]


@pytest.mark.anyio
async def test_cancelled_work_does_not_go_on(scorer):
    scorer.judge.gate.clear()
    waiting = asyncio.create_task(scorer.ascore_groups([GROUP] * 3))
    await until(lambda: scorer.judge.waiting == 3)
    waiting.cancel()
    await until(lambda: scorer.judge.waiting == 0)
    assert waiting.cancelled()


def test_a_script_scores_with_a_real_model_and_exits_without_closing():
    script = f"""
from reward_service import LocalScorer
scorer = LocalScorer(model={SMALL_MODEL!r}, dtype="float32", skip_judge_check=True)
result = scorer.score_group("Greet me.", {[REFUND, "Hello!"]!r}, rubric=["is polite"], reference="Hi.")
print(round(sum(result.rewards), 6), result.usage.verdicts)
"""
    done = subprocess.run([PYTHON, "-c", script], capture_output=True, text=True, timeout=600)
    assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (0, "1.0 2\n", False)
