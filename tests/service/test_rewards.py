import asyncio
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.inprocess import refused, running

pytestmark = pytest.mark.anyio
MODES = ["pairwise", "swiss", "absolute"]


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def count_of_criterion(rollout, criterion):
    return rollout.count(criterion)


async def test_soft_and_hard_win_rates(api):
    api.judge.merit = lambda rollout, _: rollout.count("good")
    soft = await api.score()
    expected = [(sigmoid(-2) + sigmoid(-1)) / 2, (sigmoid(2) + sigmoid(1)) / 2, 0.5]
    assert soft["rewards"] == pytest.approx(expected)
    assert soft["advantages"] == pytest.approx([reward - 0.5 for reward in expected])
    assert soft["usage"] | {"seconds": 0} == {
        "views": 6,
        "guard_verdicts": 0,
        "verdicts": 6,
        "prompt_tokens": 600,
        "computed_tokens": 60,
        "seconds": 0,
    }
    assert soft["diagnostics"] | {"length_correlation": 0} == pytest.approx(
        {"slot_bias": 0.7, "order_agreement": 1, "label_mass": 0.99, "length_correlation": 0}
    )
    await api.put_run(verdicts="hard")
    assert (await api.score(run="r"))["rewards"] == [0, 1, 0.5]


@pytest.mark.parametrize(
    ("step", "stage", "reward"), [(0, 0, 1), (99, 0, 1), (100, 1, 1 / 2), (1299, 12, 1 / 24), (5000, 12, 1 / 24)]
)
async def test_reward_of_a_rollout_that_wins_only_the_first_criterion(api, step, stage, reward):
    api.judge.merit = lambda rollout, criterion: (rollout == "a") == ("prompt" in criterion)
    await api.put_run(verdicts="hard")
    result = await api.score(run="r", step=step, completions=["a", "b"])
    assert result["rewards"] == pytest.approx([reward, 1 - reward])
    assert (result["step"], result["stage"]) == (step, {"index": stage, "count": 13})
    assert [criterion["rewards"] for criterion in result["criteria"]] == [[1, 0]] + [[0, 1]] * stage


@pytest.mark.parametrize("verdicts", ["soft", "hard"])
async def test_slot_bias_alone_gives_everyone_a_half(api, verdicts):
    api.judge.merit, api.judge.slot_bias = lambda *_: 0, 2.4
    await api.put_run(verdicts=verdicts)
    result = await api.score(run="r", step=700, completions=list("abcde"))
    assert result["rewards"] == pytest.approx([0.5] * 5)
    assert result["advantages"] == [0] * 5
    assert result["diagnostics"]["order_agreement"] == 0


@settings(derandomize=True, deadline=None, max_examples=80)
@given(
    rollouts=st.lists(st.sampled_from(["", " ", "good", "good good", "é{0}", *"abcdefgh"]), min_size=1, max_size=13),
    mode=st.sampled_from(MODES),
    verdicts=st.sampled_from(["soft", "hard"]),
    step=st.integers(0, 1500),
    data=st.data(),
)
def test_reward_properties(tmp_path_factory, rollouts, mode, verdicts, step, data):
    order = data.draw(st.permutations(range(len(rollouts))))

    async def check():
        async with running(tmp_path_factory.mktemp("p") / "db") as api:
            await api.put_run(mode=mode, verdicts=verdicts, criteria_per_group=5)
            result = await api.score(run="r", step=step, completions=rollouts, id="first")
            permuted = await api.score(run="r", step=step, completions=[rollouts[i] for i in order], id="second")
            assert await api.score(run="r", step=step, completions=rollouts, id="first") == result
            assert (await api.read("/runs/r"))["groups"] == 2
        rewards = result["rewards"]
        assert permuted["rewards"] == [rewards[i] for i in order]
        assert all(0 <= reward <= 1 for reward in rewards)
        assert sum(result["advantages"]) == pytest.approx(0, abs=1e-12)
        assert len(set(zip(map(str.strip, rollouts), rewards, strict=True))) == len(set(map(str.strip, rollouts)))
        if mode != "absolute":
            assert sum(rewards) / len(rewards) == pytest.approx(0.5)
        assert all(rewards[position] == min(rewards) for position in result["empty"])

    asyncio.run(check())


async def test_duplicates_are_judged_once_and_empty_rollouts_never(api):
    await api.put_run(verdicts="hard")
    result = await api.score(run="r", completions=["good", "", "plain", "good", "<think>never closes"])
    assert result["rewards"] == [3.5 / 4, 0.5 / 4, 2 / 4, 3.5 / 4, 0.5 / 4]
    assert (result["usage"]["views"], result["empty"]) == (2, [1, 4])


@pytest.mark.parametrize(
    ("completions", "mode", "rewards"),
    [(["a"], "pairwise", [0.5]), ([""], "swiss", [0.5]), (["a", ""], "swiss", [1, 0]), (["", ""], "absolute", [0, 0])],
)
async def test_groups_that_need_no_judge(api, completions, mode, rewards):
    api.judge.failing = True
    assert (await api.score(completions=completions, mode=mode))["rewards"] == rewards


async def test_swiss_at_the_largest_group(api):
    result = await api.score(mode="swiss", completions=[f"{'good ' * (n // 16)}{n}" for n in range(128)])
    assert result["usage"]["views"] <= 64 * 8
    assert max(result["rewards"][:16]) < min(result["rewards"][-16:])


async def test_own_criteria_replace_the_curriculum_and_faults_flip(api):
    api.judge.merit = count_of_criterion
    await api.put_run(verdicts="hard")
    criteria = [
        {"criterion": "x", "points": 6, "tags": ["axis:accuracy"]},
        {"criterion": "y", "points": -2},
        {"description": "z", "weight": 0},
    ]
    group = {"run": "r", "step": 900, "completions": ["x y", "neither", ""], "criteria": criteria}
    result = await api.score(**group)
    assert result["criteria"] == [
        {"name": "criterion_1", "weight": 0.75, "rewards": [1, 0.5, 0]},
        {"name": "criterion_2", "weight": 0.25, "rewards": [0.5, 1, 0]},
    ]
    absolute = await api.score(**group, mode="absolute")
    assert absolute["rewards"] == pytest.approx([0.75 * sigmoid(1) + 0.25 * sigmoid(-1), 0.5, 0])


async def test_an_opposite_cancels_the_judges_taste(api):
    api.judge.merit = lambda rollout, criterion: 5 * rollout.count("pretty") + rollout.count(criterion)
    group = {"completions": ["sad", "pretty happy"]}
    assert (await api.score(**group, criteria=[{"description": "sad"}]))["rewards"][0] == pytest.approx(sigmoid(-4))
    result = await api.score(**group, criteria=[{"description": "sad", "opposite": "happy"}])
    assert result["rewards"][0] == pytest.approx(sigmoid(2))
    assert result["usage"]["verdicts"] == 4


@pytest.mark.parametrize(
    ("reasoning", "completion", "judged"),
    [
        ("tagged", " <think>plan</think> answer", "answer"),
        ("tagged", "answer <think>x</think>", "answer <think>x</think>"),
        ("tagged", "<think>plan", None),
        ("prefilled", "plan</think>answer</think>", "answer</think>"),
        ("prefilled", "plan", None),
        ("prefilled", [{"role": "assistant", "reasoning_content": "plan", "content": "answer"}], "answer"),
        ("prefilled", [{"role": "assistant", "reasoning_content": None, "reasoning": "x", "content": "a"}], "a"),
        ("none", "<think>plan</think>answer", "<think>plan</think>answer"),
        ("tagged", [{"role": "assistant", "content": "<think>plan</think>answer", "name": "x"}], "answer"),
        ("tagged", [{"role": "assistant", "content": [{"type": "text", "text": t} for t in ("a", "b")]}], "ab"),
        ("tagged", [{"role": "assistant", "content": None}], None),
        ("tagged", [], None),
        ("tagged", "nul\x00 {braces}", "nul\x00 {braces}"),
        (
            "tagged",
            [
                {
                    "role": "assistant",
                    "content": None,
                    "tool_calls": [{"function": {"name": "f", "arguments": {"a": 1}}}],
                },
                {"role": "tool", "content": "2"},
                {"role": "assistant", "content": "two"},
            ],
            'Assistant: [calls f with {"a": 1}]\n\nTool: 2\n\nAssistant: two',
        ),
    ],
)
async def test_what_the_judge_sees(api, reasoning, completion, judged):
    await api.put_run(reasoning=reasoning)
    await api.score(run="r", mode="absolute", completions=[completion], prompt=[{"role": "user", "content": "Hi"}])
    assert api.judge.last_case.rollouts == ([judged] if judged else [])
    assert api.judge.last_case.task == "Hi"


async def test_nothing_is_cut_silently(api):
    api.judge.context_length = 5
    completions = ["a long one", "b", "a long one"]
    message = refused(await api.post_group(completions=["a long one", "", "another"]), 422, "rollout_too_long")
    assert "completions[0], completions[2]" in message
    assert "truncate" in message
    assert (await api.read("/runs/default"))["groups"] == 0
    assert (await api.score(completions=completions))["too_long"] == [0, 2]
    await api.put_run(truncate=True)
    assert (await api.score(run="r", completions=completions))["truncated"] == [0, 2]


@pytest.mark.parametrize("mode", MODES)
async def test_a_failed_judge_is_never_a_reward(api, mode):
    api.judge.failing = True
    response = await api.post_group(mode=mode)
    refused(response, 503, "judge_unavailable")
    assert response.headers["retry-after"]
    api.judge.failing, api.judge.merit = False, lambda *_: math.nan
    refused(await api.post_group(mode=mode), 503, "judge_unavailable")
