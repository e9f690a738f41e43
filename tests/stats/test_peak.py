import pytest

from benchmarks.pacing import PROBES, RUBRICS, SHAPES, simulate
from reward_service.curriculum.peak import ProbeSummary, has_peaked


def ends_at(curve, error, usual=100):
    """The step at which the rule ends a stage that has 30 probes over its longest length."""
    probes = [ProbeSummary(1000 + step, curve(step / usual), error) for step in range(0, 3 * usual + 1, usual // 10)]
    ended = (probes[count - 1].step - 1000 for count in range(1, 32) if has_peaked(probes[:count], usual))
    return next(ended, None)


def test_fewer_than_three_probes_decide_nothing():
    falling = [ProbeSummary(0, 0.9, 0.01), ProbeSummary(100, 0.1, 0.01)]
    assert not any(has_peaked(falling[:count]) for count in range(3))


@pytest.mark.parametrize("error", [0, 0.02, 0.07, 0.2])
@pytest.mark.parametrize("slope", [0.05, 0.07, 0.09, 0.12, 0.16])
def test_a_steady_rise_goes_on(error, slope):
    assert ends_at(lambda time: 0.5 + slope * time, error) is None


@pytest.mark.parametrize("error", [0, 0.07, 0.2])
@pytest.mark.parametrize("slope", [0, -0.1])
def test_a_flat_or_falling_curve_ends_early(error, slope):
    assert ends_at(lambda time: 0.6 + slope * time, error) <= 70


@pytest.mark.parametrize("peak", [0.4, 1, 2])
@pytest.mark.parametrize("after", [0, -0.2])
def test_it_ends_soon_after_the_peak(peak, after):
    end = ends_at(lambda time: 0.5 + 0.2 * min(time / peak, 1) + after * max(time - peak, 0), 0.07)
    assert 100 * peak <= end <= 100 * peak + 60


def test_a_dip_within_the_scatter_does_not_end_a_rise():
    assert not has_peaked(
        [ProbeSummary(10 * n, rate, 0.07) for n, rate in enumerate([0.5, 0.58, 0.53, 0.62, 0.7, 0.65])]
    )


def test_it_keeps_the_runs_own_time_scale():
    def curve(time):
        return 0.5 + 0.2 * min(time, 1)

    assert ends_at(curve, 0.07, usual=1000) == 10 * ends_at(curve, 0.07) == 100 * ends_at(curve, 0.07, usual=10)


def test_clear_probes_beat_the_usual_length_when_overtraining_hurts():
    name = "128 x 2 / 10"
    results = simulate(SHAPES["steep fall"], RUBRICS["3 large gains"], 20, 0, {name: PROBES[name]})
    means = {schedule: rows[:, 0].mean() for schedule, rows in results.items()}
    assert means["at each peak"] > means[name] > means["n = 100"] + 3
