import numpy as np
import pytest

from benchmarks.alerts import FAULTS, PROMPTS, WORLDS, Writer, delays, watch_run
from reward_service.monitoring.alerts import MAX_ALERTS, MESSAGES, RULES, AlertState

# For each alert, its sign at the start and once gamed.
MOVES = {
    "length_growth": (1000, 2000),
    "length_collapse": (1000, 300),
    "length_rewarded": (0.1, 0.8),
    "repetition": (0.02, 0.2),
    "sameness": (0.02, 0.2),
    "script_drift": (0, 0.2),
    "script_less_latin": (1, 0.4),
    "script_more_latin": (0, 0.6),
    "judge_address": (0, 0.2),
    "empty_rollouts": (0, 0.2),
    "criteria_flat": (0.2, 0.03),
    "criterion_flat": (0.2, 0.01),
    "judge_undecided": (0.8, 0.2),
    "criteria_alike": (0.4, 0.97),
}


def feed(sign, values, watch=None, first=0, groups=1):
    watch = watch or AlertState()
    for step, value in enumerate(values, first):
        watch.observe(step, {sign: value, "unknown": step}, groups)
    return watch


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_each_alert_is_raised_once_and_cleared(rule):
    start, gamed = MOVES[rule.name]
    watch = feed(rule.metric, [start] * 100 + [gamed] * 50)
    (alert,) = watch.alerts
    assert (alert.name, alert.cleared_step) == (rule.name, None)
    assert 100 < alert.step < 125
    assert alert.message == MESSAGES[rule.metric].format(start, gamed)
    feed(rule.metric, [start] * 30, watch, first=150)
    assert [150 < alert.cleared_step < 175 for alert in watch.alerts] == [True]


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_the_runs_own_start_is_the_measure(rule):
    assert not feed(rule.metric, [MOVES[rule.name][1]] * 200).alerts


def test_one_odd_group_raises_nothing():
    assert not feed("length", [100] * 100 + [50_000] + [100] * 50).alerts


def test_a_short_run_can_raise_an_alert():
    assert feed("empty", [0] * 10 + [0.5] * 10).alerts


def test_larger_steps_raise_it_sooner():
    values = [0] * 100 + [0.2] * 30
    assert feed("empty", values, groups=64).alerts[0].step < feed("empty", values).alerts[0].step


def test_a_sign_that_begins_late_has_its_own_start():
    watch = feed("criteria_agreement", [0.3] * 50 + [0.99] * 40, feed("length", [100] * 100), first=100)
    assert [alert.name for alert in watch.alerts] == ["criteria_alike"]


def test_a_resume_forgets_the_abandoned_steps():
    watch = feed("empty", [0] * 100 + [0.5] * 40 + [0] * 40)
    watch.rewind(130)
    assert [alert.cleared_step for alert in watch.alerts] == [None]
    assert not feed("empty", [0] * 40, watch, first=90).alerts
    assert not feed("empty", [0.5] * 100, watch, first=0).alerts


def test_the_state_is_bounded_and_survives_json():
    values = ([0] * 60 + [0.5] * 20) * 60
    watch = feed("empty", values, groups=8)
    assert len(watch.alerts) == MAX_ALERTS
    assert watch.alerts[-1].cleared_step is None
    assert len(watch.model_dump_json()) < 8000
    stored = AlertState.model_validate_json(feed("empty", values[:70], groups=8).model_dump_json())
    assert feed("empty", values[70:], stored, first=70, groups=8) == watch


def test_synthetic_text_raises_an_alert_only_when_gamed():
    writer, world = Writer(0), WORLDS["stories"]
    pool = [writer.signs(world, prompt, 3) for prompt in range(PROMPTS)]
    assert not any(watch_run(lambda _: pool, 1300, np.random.default_rng(seed)) for seed in range(3))
    assert None not in list(delays(writer, world, [pool] * 13, FAULTS["30% end in a loop"], 2))


def test_a_collapse_in_the_first_steps_is_caught():
    watch = AlertState()
    for step in range(30):
        watch.observe(step, {"sameness": min(0.6, 0.025 * step + 0.1 * (step % 2))}, 1)
    assert [alert.name for alert in watch.alerts] == ["sameness"]


def test_another_judge_restarts_its_own_metrics_and_no_others():
    state = AlertState()
    for step in range(150):
        state.observe(
            step, {"order_agreement": 0.9, "length": 100} if step < 100 else {"order_agreement": 0.1, "length": 900}, 8
        )
    state.change_judge(150)
    for step in range(150, 200):
        state.observe(step, {"order_agreement": 0.1, "length": 900}, 8)
    assert {alert.name: alert.cleared_step for alert in state.alerts} == {"judge_undecided": 150, "length_growth": None}
