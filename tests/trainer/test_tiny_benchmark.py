import pytest

from benchmarks.tiny.measures import PATTERNS, any_rise, findings, meets, share
from rcrl_trainer.recipe import load_recipe


def curves(first, second):
    def curve(shares):
        return {step: {"low": value - 0.1, "high": value + 0.1} for step, value in enumerate(shares)}

    return {"first": curve(first), "second": curve(second)}


def test_each_criterion_has_a_measure_of_whole_words():
    assert [criterion["name"] for criterion in load_recipe("tiny").reward["rubric"]] == list(PATTERNS)
    assert meets("town", "The Village's well")
    assert not meets("town", "Mr Townsend")


def test_more_rollouts_of_the_same_prompts_do_not_narrow_the_interval():
    prompts = [["a town"], ["a fox"]] * 10
    assert share("town", prompts) == share("town", [texts * 50 for texts in prompts])


@pytest.mark.parametrize(
    ("first", "second", "failed"),
    [
        ([0.2, 0.8, 0.8], [0.2, 0.2, 0.8], []),
        ([0.2, 0.3, 0.8], [0.2, 0.2, 0.8], ["first_rose"]),
        ([0.2, 0.9, 0.5], [0.2, 0.2, 0.8], ["first_held"]),
        ([0.2, 0.8, 0.8], [0.2, 0.7, 0.8], ["second_rose"]),
        ([0.2, 0.8, 0.8], [0.4, 0.1, 0.4], ["second_rose"]),
    ],
)
def test_each_claim_can_fail(first, second, failed):
    assert [claim for claim, held in findings(curves(first, second), 1, 2).items() if not held] == failed


def test_a_control_that_drifts_up_is_caught():
    assert any_rise(curves([0.2, 0.2, 0.2], [0.2, 0.35, 0.5]), 1, 2)
    assert not any_rise(curves([0.2, 0.3, 0.2], [0.4, 0.1, 0.1]), 1, 2)
