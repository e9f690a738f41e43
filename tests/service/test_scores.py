"""The caller's own scores, required ones, and unfinished rollouts."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rcrl_client.schemas import Group, RunSettings
from reward_service.curriculum.plan import Plan
from reward_service.curriculum.step_criteria import criteria_at
from reward_service.scoring.group import score_group
from tests.fakes.judge import FakeJudge
from tests.inprocess import refused

pytestmark = pytest.mark.anyio
MODES = ["pairwise", "swiss", "absolute"]
GATE = {"score": "tests", "required": True}


def weights(result):
    return {criterion["name"]: criterion["weight"] for criterion in result["criteria"]}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("weight", "rewards"), [(1, [1, 0, 0.5, 0.5]), (-1, [0, 1, 0.5, 0.5])])
async def test_a_score_ranks_as_wins_without_the_judge(api, mode, weight, rewards):
    api.judge.failing, api.judge.context_length = True, 0
    result = await api.score(
        completions=list("abcd"),
        mode=mode,
        scores={"tests": [1e308, -1e308, 3, 3], "unused": [1, 2, 3, 4]},
        criteria=[{"score": "tests", "weight": weight}],
    )
    assert (result["rewards"], result["usage"]["verdicts"]) == (rewards, 0)


async def test_the_same_text_is_judged_once_and_rewarded_apart(api):
    await api.put_run(verdicts="hard", schedule="all", rubric=["is good", {"score": "tests", "weight": 3}])
    result = await api.score(run="r", completions=["good", "good", "plain"], scores={"tests": [1, 0, 1]})
    assert result["criteria"] == [
        {"name": "criterion_1", "weight": 0.25, "rewards": [0.75, 0.75, 0]},
        {"name": "tests", "weight": 0.75, "rewards": [0.75, 0, 0.75]},
    ]
    assert (result["rewards"], result["usage"]["views"]) == ([0.75, 0.1875, 0.5625], 2)
    assert (await api.read("/runs/r/groups/0"))["matrix"][0] == [0.5, 0.875, 0.625]


async def test_a_score_is_a_stage_but_a_required_one_holds_from_step_0(api):
    run = await api.put_run(steps_per_stage=10, rubric=["is good", {"name": "short", "score": "brevity"}, GATE])
    assert [(c["score"], c["required"]) for c in run["criteria"]] == [
        (None, False),
        ("brevity", False),
        ("tests", True),
    ]
    group = {"run": "r", "scores": {"tests": [1, 0, 1], "brevity": [0, 0, 0]}}
    first, second = await api.score(**group), await api.score(**group, step=10)
    assert (first["stage"], weights(first)) == ({"index": 0, "count": 2}, {"tests": 0, "criterion_1": 1})
    assert weights(second) == {"tests": 0, "criterion_1": 0.5, "short": 0.5}
    assert first["rewards"][1] == second["rewards"][1] == 0
    assert first["usage"]["views"] == 2  # The rule has settled the other pairs.


@pytest.mark.parametrize("mode", MODES)
async def test_who_fails_a_required_score_loses_to_all_who_pass_and_is_still_ranked(api, mode):
    completions = ["good good good", "good good", "good", "plain", ""]
    scores = {"tests": [0, -1, 0.01, 7, 1]}
    rewards = (await api.score(completions=completions, scores=scores, criteria=["is good", GATE], mode=mode))[
        "rewards"
    ]
    assert rewards[2] > rewards[3] > rewards[0] > rewards[1] > rewards[4] == 0


async def test_a_rubric_of_required_scores_alone(api):
    await api.put_run(rubric=[GATE, {"score": "json", "required": True}])
    result = await api.score(run="r", step=500, scores={"tests": [1, 9, 0], "json": [0, 1, 0]})
    assert (result["rewards"], result["stage"], api.judge.calls) == ([0.5, 1, 0], {"index": 0, "count": 1}, 0)


async def test_a_missing_score_is_refused_at_step_0_and_leaves_no_trace(api):
    await api.put_run(rubric=["is good", {"score": "tests"}], groups_per_step=1)
    group = {"run": "r", "step": None, "id": "one"}
    assert "has no 'tests'" in refused(
        await api.post_group(**group, scores={"test": [1, 0, 1]}), 422, "invalid_request"
    )
    assert (await api.score(**group, scores={"tests": [1, 0, 1]}))["step"] == 0


@pytest.mark.parametrize(
    ("variant", "judged"), [({"schedule": "joint"}, 1), ({"schedule": "all", "criteria_per_group": 2}, 2)]
)
async def test_joining_and_sampling_leave_the_scores_alone(api, variant, judged):
    await api.put_run(rubric=["a", "b", {"score": "tests", "weight": 4}, "c", "d"], **variant)
    result = await api.score(run="r", scores={"tests": [1, 0, 1]})
    assert (weights(result)["tests"], sum(weights(result).values())) == pytest.approx((0.5, 1))
    assert result["usage"]["verdicts"] == 6 * judged


async def test_a_probe_is_compared_on_the_judged_criteria(api):
    await api.put_run(schedule="all", rubric=["is good", {"score": "tests"}])
    probe = {"run": "r", "split": "eval", "scores": {"tests": [1]}}
    await api.score(**probe, completions=["plain"])
    assert list((await api.score(**probe, step=1, completions=["good"]))["progress"]["criteria"]) == ["criterion_1"]


async def test_rules_and_scores_do_not_pass_for_the_judges_metrics(api):
    api.judge.merit = lambda rollout, criterion: ord(rollout) * (1 if criterion == "up" else -1)
    criteria = ["up", "down", {"score": "tests"}]
    await api.score(completions=["a", "b", "b", "b", "c", ""], criteria=criteria, scores={"tests": [1] * 6})
    [step] = (await api.read("/runs/default/history"))["steps"]
    assert step["signs"]["criteria_agreement"] == pytest.approx(-1)
    assert step["signs"]["least_separation"] > 0.1


@pytest.mark.parametrize("mode", MODES)
async def test_unfinished_rollouts_are_listed_and_lose_if_the_run_says_so(api, mode):
    judged = await api.score(unfinished=[1, 1], mode=mode)
    assert (judged["unfinished"], judged["rewards"]) == ([1], (await api.score(mode=mode))["rewards"])
    await api.put_run(unfinished="lose", mode=mode)
    completions = ["plain", "good good", "good", "plain", ""]
    rewards = (await api.score(run="r", completions=completions, unfinished=[1, 2, 3]))["rewards"]
    assert rewards[0] > rewards[1] > rewards[2] > rewards[3] > rewards[4]


async def test_a_rollout_that_loses_by_rule_need_not_fit_the_judge(api):
    api.judge.context_length = 9
    await api.put_run(unfinished="lose", verdicts="hard")
    assert (await api.score(run="r", completions=["good " * 9, "good", "a"], unfinished=[0]))["rewards"] == [0, 1, 0.5]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    rows=st.lists(
        st.tuples(st.sampled_from(["", "good", *"abcdef"]), st.integers(0, 1), st.integers(0, 2), st.booleans()),
        min_size=1,
        max_size=12,
    ),
    mode=st.sampled_from(MODES),
    data=st.data(),
)
def test_the_guarantees_hold_under_scores_and_rules(rows, mode, data):
    options = RunSettings(rubric=["is good", {"score": "n"}, GATE], schedule="all", unfinished="lose", mode=mode)

    def rewards_of(rows):
        texts, tests, numbers, cut = map(list, zip(*rows, strict=True))
        unfinished = [position for position, is_cut in enumerate(cut) if is_cut]
        group = Group(prompt="p", completions=texts, scores={"tests": tests, "n": numbers}, unfinished=unfinished)
        scored = asyncio.run(score_group(FakeJudge(), group, criteria_at(Plan.of(options), None, 3), options))
        return scored.result.rewards

    rewards, shuffled = rewards_of(rows), data.draw(st.permutations(rows))
    by_row = dict(zip(rows, rewards, strict=True))
    assert rewards_of(shuffled) == [by_row[row] for row in shuffled]
    assert mode == "absolute" or sum(rewards) / len(rewards) == pytest.approx(0.5)
    rank = {row: (1, row[1], not row[3]) if row[0] else (0,) for row in rows}
    for a in rows:
        assert 0 <= by_row[a] <= 1
        assert all(by_row[a] > by_row[b] for b in rows if rank[a] > rank[b])


async def test_a_group_with_its_own_criteria_needs_no_step_and_does_not_move_the_run(api):
    own = {"step": None, "criteria": [{"description": "a", "weight": 0.5}, {"description": "b", "weight": 1.5}, "c"]}
    result = await api.score(**own)
    assert (result["step"], list(weights(result).values())) == (0, pytest.approx([1 / 6, 1 / 2, 1 / 3]))
    await api.score(step=250)
    assert (await api.score(**own, prompt="another"))["step"] == (await api.read("/runs/default"))["latest_step"] == 250
