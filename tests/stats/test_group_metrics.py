import numpy as np
import pytest

from reward_service.monitoring.group_metrics import group_metrics
from reward_service.scoring.correlation import correlation

KEEPER = "The lamp failed at midnight, so Ines climbed up with a candle and held it until dawn."
FERRY = "No ferry came that winter. We burned the pews first, then the boats, and last of all his letters."
RAIN = "雨下了一整夜。守塔人点起蜡烛。一直等到天亮才看见远处的渔船。"
SNOW = "Всю зиму шёл снег, и никто не приезжал на остров."


def signs(*rollouts, by_criterion=None):
    by_criterion = np.array(by_criterion or [np.linspace(0, 1, len(rollouts))], float)
    return group_metrics(rollouts, by_criterion)


def test_correlation_is_pearsons_or_none():
    a, b = np.random.default_rng(0).normal(size=(2, 9))
    assert correlation(a, b) == pytest.approx(np.corrcoef(a, b)[0, 1])
    assert correlation([1], [2]) is correlation([], []) is correlation([1, 2], [0.5, 0.5 + 1e-15]) is None


def test_lengths_and_empties():
    found = signs("", "ab", "abcd")
    assert (found["length"], found["empty"]) == pytest.approx((3, 1 / 3))
    assert signs("", "") == {"empty": 1}


def test_a_group_of_one_gives_no_signs_that_need_two():
    assert signs(KEEPER).keys() == {"empty", "length", "repetition", "stray_script", "latin"}


@pytest.mark.parametrize("text", [KEEPER, RAIN, SNOW])
def test_repetition_and_sameness_in_any_script(text):
    assert (signs(text, FERRY)["repetition"], signs(text, FERRY)["sameness"]) == (0, 0)
    assert signs(text * 4)["repetition"] == pytest.approx(0.75, abs=0.02)
    assert (signs(text, text, text)["repetition"], signs(text, text, text)["sameness"]) == (0, 1)


def test_overlap_matches_a_plain_count():
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(["tick tock ", "rain on ", "the roof "], 60)) for _ in range(4)]
    grams = [{text[at : at + 16] for at in range(len(text) - 15)} for text in texts]
    distinct = sum(map(len, grams))
    found = signs(*texts)
    assert found["repetition"] == pytest.approx(1 - distinct / sum(len(text) - 15 for text in texts))
    assert found["sameness"] == pytest.approx(
        sum(len(a & b) for a in grams for b in grams if a is not b) / distinct / 3
    )


def test_short_rollouts_can_be_the_same():
    assert (signs("Yes.", "yes.")["sameness"], signs("Yes.", "No.")["sameness"]) == (1, 0)


def test_stray_letters_are_those_outside_the_groups_script():
    assert signs(KEEPER + "雨", FERRY)["stray_script"] == 0.5
    assert signs(RAIN, RAIN + "ok")["stray_script"] == 0.5
    assert signs("Café naïve — “Việt” 37 °C 🙂", FERRY)["stray_script"] == 0
    assert signs("灯台のランプが消えた。")["stray_script"] == 0
    assert (signs(KEEPER)["latin"], signs(SNOW)["latin"]) == (1, 0)
    assert "latin" not in signs("42", "7")


def test_both_ends_of_a_huge_rollout_are_read():
    filler = "la " * 400_000
    assert signs("雨 " + filler, filler + " 雨", filler)["stray_script"] == 2 / 3


def test_separation_and_agreement_of_criteria():
    rewards = [[0.2, 0.5, 0.8], [0.4, 0.3, 0.8], [0.6, 0.5, 0.4], [0.5, 0.5, 0.5]]
    found = signs("a", "b", "c", by_criterion=rewards)
    assert (found["separation"], found["least_separation"]) == pytest.approx((np.std(rewards, 1).mean(), 0))
    assert found["criteria_agreement"] == pytest.approx(np.corrcoef(rewards[:3])[np.triu_indices(3, 1)].mean())
