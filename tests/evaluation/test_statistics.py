from itertools import combinations

import numpy as np
import pytest

from rcrl_trainer.evaluation.statistics import elo_ratings, mean_over_prompts


def test_a_win_rate_has_the_progress_curves_interval():
    # Agresti and Coull's: 17 of 24, and 22 of 24.
    assert mean_over_prompts([1] * 15 + [0] * 5).interval == pytest.approx((0.526, 0.890), abs=0.001)
    assert mean_over_prompts([1] * 20).interval == pytest.approx((0.806, 1), abs=0.001)


@pytest.mark.parametrize("truth", [0.5, 0.74, 0.9])
def test_the_interval_covers_when_a_prompt_s_samples_agree(truth):
    random = np.random.default_rng(1)
    rates = random.beta(truth, 1 - truth, size=(300, 20))
    intervals = np.array([mean_over_prompts(wins).interval for wins in random.binomial(8, rates) / 8])
    assert 0.93 <= np.mean((intervals[:, 0] <= truth) & (truth <= intervals[:, 1])) < 1


def test_73_9_percent_is_1181():
    base, trained = elo_ratings(np.full((20, 1, 2), 1 - 0.739), 2)
    assert (base.value, base.interval) == (1000, (1000, 1000))
    assert round(trained.value) == 1181


def test_elo_recovers_the_ratings_behind_the_win_rates():
    ratings = [1000, 900, 1250, 1400]
    rates = [1 / (1 + 10 ** ((second - first) / 400)) for first, second in combinations(ratings, 2)]
    fitted = elo_ratings(np.tile(np.reshape(rates, (1, -1, 1)), (20, 1, 2)), 4)
    assert [rating.value for rating in fitted] == pytest.approx(ratings)


def test_shut_outs_get_finite_ratings_in_order():
    fitted = elo_ratings(np.zeros((20, 6, 2)), 4)
    assert (np.diff([rating.value for rating in fitted]) > 0).all()
    assert all(1000 < rating.interval[0] < rating.interval[1] < 4000 for rating in fitted[1:])
