from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rcrl_client.intervals import interval
from rcrl_client.schemas import Rubric, RunSettings
from reward_service.curriculum.pacing import Boundaries
from reward_service.curriculum.plan import Plan, built_in_rubrics
from reward_service.curriculum.weights import for_group


def plan_of(**given):
    return Plan.of(RunSettings(**given))


def weights(plan, step, seed="seed"):
    return {c.name: c.weight for c in for_group(plan, Boundaries().stage(plan, step), step, seed)}


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (0, [1]),
        (99, [1]),
        (100, [1 / 2, 1 / 2]),
        (200, [1 / 4, 1 / 4, 1 / 2]),
        (1199, [1 / 22] * 11 + [1 / 2]),
        (1299, [1 / 24] * 12 + [1 / 2]),
        (5000, [1 / 24] * 12 + [1 / 2]),
    ],
)
def test_weights_at_stage_edges(step, expected):
    assert list(weights(plan_of(), step).values()) == pytest.approx(expected, abs=1e-15)


def test_built_in_rubrics():
    rubrics = built_in_rubrics()
    assert {name: (len(r.criteria), r.steps_per_stage) for name, r in rubrics.items()} == {
        "creative_writing": (13, 100),
        "health": (13, 50),
    }
    assert [len(weights(plan_of(rubric="health"), step)) for step in (49, 50, 649)] == [1, 2, 13]


def test_equal_weights_and_whole_rubric():
    assert list(weights(plan_of(weights="equal"), 300).values()) == [0.25] * 4
    assert list(weights(plan_of(schedule="all"), 0).values()) == pytest.approx([1 / 13] * 13)


def test_joint_asks_for_every_criterion_at_once():
    plan = plan_of(schedule="joint")
    [only] = for_group(plan, 0, 0, "")
    assert only.weight == 1
    assert all(criterion.description in only.description for criterion in plan.criteria)


def test_shuffle_is_a_seeded_permutation():
    usual, one, again, two = ([c.name for c in plan_of(shuffle_seed=seed).criteria] for seed in (None, 1, 1, 2))
    assert one == again
    assert len({tuple(usual), tuple(one), tuple(two)}) == 3
    assert sorted(one) == sorted(usual)


def test_dropout_has_its_rate_and_keeps_one():
    kept = [weights(plan_of(schedule="all", dropout=0.3), step) for step in range(300)]
    assert sum(map(len, kept)) / 300 / 13 == pytest.approx(0.7, abs=0.03)
    assert all(sum(step.values()) == pytest.approx(1) for step in kept)
    assert all(weights(plan_of(schedule="all", dropout=0.999), step) for step in range(50))


@pytest.mark.parametrize(
    "rubric", ["creative_writing", [{"description": "d", "weight": w} for w in (9, 1, -2, 1, 3, 2)]]
)
def test_sampled_criteria_keep_the_expected_weights(rubric):
    whole, plan, totals = weights(plan_of(rubric=rubric), 5000), plan_of(rubric=rubric, criteria_per_group=4), Counter()
    for seed in range(1500):
        drawn = weights(plan, 5000, str(seed))
        assert len(drawn) <= 4
        assert sum(drawn.values()) == pytest.approx(1)
        assert list(drawn)[-1] == list(whole)[-1]
        totals.update(drawn)
    assert {name: total / 1500 for name, total in totals.items()} == pytest.approx(whole, abs=0.008)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.one_of(st.integers(0, 60), st.sampled_from(["hold", "release", "advance"])), max_size=25))
def test_a_scored_step_never_changes_stage(events):
    plan, boundaries, scored = plan_of(steps_per_stage=7), Boundaries(), {}
    for event in events:
        before = boundaries
        if event == "advance":
            boundaries = boundaries.advanced(plan)
        elif isinstance(event, str):
            boundaries = boundaries.model_copy(update={"held": event == "hold"})
        else:
            boundaries = boundaries.reaching(plan, event)
            scored.setdefault(event, boundaries.stage(plan, event))
        assert boundaries.starts[: len(before.starts)] == before.starts
        assert all(start > before.frontier for start in boundaries.starts[len(before.starts) :])
        assert list(boundaries.starts) == sorted(set(boundaries.starts))
        assert {step: boundaries.stage(plan, step) for step in scored} == scored


def test_interval_is_agresti_coull_on_wins_and_losses():
    assert interval([1.0] * 12 + [0.0] * 4) == pytest.approx((0.4992, 0.9008), abs=1e-4)
    assert interval([1.0] * 3)[0] < 0.5


def test_rubric_file_as_saved_on_windows(tmp_path):
    path = tmp_path / "r.yaml"
    path.write_bytes("\ufeffsteps_per_stage: 5\r\n\r\ncriteria:\r\n  - description: is café-like\r\n".encode())
    rubric = Rubric.from_file(path)
    assert (rubric.steps_per_stage, rubric.criteria[0].description) == (5, "is café-like")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("- description: a\n  wieght: 2", r"criteria\[0\].wieght: unknown field"),
        ("- description: a\n  weight: .nan", r"criteria\[0\].weight"),
        ("- {name: a, description: x}\n- {name: a, description: y}", "'a' is used 2 times"),
        ("criteria: [", "line 1"),
        ("- description: a\n  description: b", "line 2: `description` is given twice"),
        ("", "must be an object"),
    ],
)
def test_bad_rubric_file_names_the_cause(tmp_path, content, cause):
    (tmp_path / "r.yaml").write_text(content)
    with pytest.raises(ValueError, match=cause):
        Rubric.from_file(tmp_path / "r.yaml")
