from dataclasses import replace

import pytest

from rcrl_client import Conflict, InvalidRequest, RcrlError, TrainingStopped, Unavailable
from rcrl_client.adapters.core import Rollouts, Scorer
from rcrl_client.adapters.preflight import Plan, check_rows, timeout_caution
from rcrl_client.adapters.text import own_criteria, reasoning_after
from rcrl_client.launch import free_port

PLAN = Plan(group_size=2, reasoning="tagged")
RUBRIC = [{"description": "is vivid"}]
FINE = Rollouts("Write.", ["good", "bad"])
TIED = Rollouts("Write.", ["same", "same"])
TOO_LONG = Rollouts("Write.", ["good " * 9000, "bad"])


def started(name, plan=PLAN, step=0, **options):
    scorer = Scorer(name, **options)
    scorer.start(plan, step)
    return scorer


def test_a_large_batch_comes_back_in_order(client, name):
    groups = [Rollouts(f"Write {n}.", ["good", "bad"] if n % 3 else ["bad", "good"]) for n in range(70)]
    scored = started(name).score(groups, 0, "train")
    assert [first > second for first, second in scored.rewards] == [n % 3 > 0 for n in range(70)]
    assert client.get_run(name).groups == 70


def test_refused_groups_get_no_advantage_until_they_pass_one_percent(client, name):
    scorer = started(name)
    scored = scorer.score([TOO_LONG, FINE], 0, "train")
    assert scored.rewards[0] == [0.5, 0.5]
    assert scored.metrics["rcrl/refused"] == 0.5
    scorer.score([TOO_LONG, *[FINE] * 197], 1, "train")
    scorer.score([TOO_LONG], 1, "eval")
    with pytest.raises(TrainingStopped, match="refused 3 of 201"):
        scorer.score([TOO_LONG], 2, "train")


def test_a_fault_that_is_not_the_contents_stops_the_run(client, name):
    with pytest.raises(InvalidRequest, match="criteria"):
        started(name).score([FINE, replace(FINE, criteria=[{"descripton": "typo"}])], 0, "train")


def test_only_an_unbroken_run_of_tied_training_groups_stops_it(client, name):
    scorer = started(name, max_tied_groups=3)
    scorer.score([TIED, TIED, FINE, TIED, TIED], 0, "train")
    scorer.score([TIED] * 3, 0, "eval")
    with pytest.raises(TrainingStopped, match=r"3 training groups in a row .* identical"):
        scorer.score([TIED], 1, "train")


def test_a_service_that_stays_down_stops_the_run():
    with pytest.raises(Unavailable, match=r"cannot reach the service .* patience 0.2 s"):
        started("any", url=f"http://127.0.0.1:{free_port()}", patience=0.2)


def test_a_judge_that_stays_down_gives_no_reward(client, name, service):
    scorer = started(name, patience=0.2)
    service.engine.control(fault="nan")
    try:
        with pytest.raises(Unavailable):
            scorer.score([FINE], 0, "train")
    finally:
        service.engine.control(fault="none")


@pytest.mark.parametrize("size", [1, 129])
def test_a_group_size_that_cannot_work_is_caught(client, name, size):
    with pytest.raises(TrainingStopped, match=f"samples {size} rollout"):
        started(name, replace(PLAN, group_size=size))


def test_lengths_are_held_against_the_judges_context(client, name):
    long = replace(PLAN, prompt_tokens=200, rollout_tokens=client.judge().context_length // 2 - 100)
    with pytest.raises(TrainingStopped, match=r"Limit rollouts to \d+ tokens"):
        started(name, long)
    started(name, long, rubric=RUBRIC, mode="absolute")
    started(name, long, rubric=RUBRIC, truncate=True)


@pytest.mark.parametrize(("steps", "warned"), [(600, True), (601, False)])
def test_a_run_too_short_for_most_criteria_is_told(client, name, caplog, steps, warned):
    started(name, replace(PLAN, steps=steps))
    assert ("reach only 6 of the rubric's 13" in caplog.text, len(caplog.records)) == (warned, warned)


def test_a_last_stage_that_would_outlast_the_other_ranks_is_told(client, name, caplog):
    plan = replace(PLAN, collective_timeout=1800)
    run, batch = client.put_run(name), [client.score_group("Write.", ["good", "bad"], 0, run=name)]
    assert "may take 1950 s" in next(timeout_caution(plan, run, batch, seconds=150))
    assert not list(timeout_caution(plan, run, batch, seconds=130))
    started(name, replace(PLAN, collective_timeout=0)).score([FINE], 0, "train")
    assert "ddp_timeout" in caplog.text


@pytest.mark.parametrize(("cell", "fault"), [([{"points": 2}], r"criteria\[0\].description"), ("be kind", "as JSON")])
def test_a_bad_criteria_cell_is_named_by_its_row(cell, fault):
    with pytest.raises(TrainingStopped, match=f"column 'rubrics', row 3: .*{fault}"):
        check_rows([{"rubrics": ["is kind"]}, {"rubrics": None}, {"rubrics": cell}], "rubrics")


def test_a_run_made_beforehand_keeps_its_settings(client, name):
    before = client.put_run(name, rubric="health", mode="swiss", pacing="adaptive")
    started(name)
    assert client.get_run(name).fingerprint == before.fingerprint


def test_a_changed_reward_stops_the_run(client, name):
    scorer = started(name)
    client.put_run(name, rubric="health")
    with pytest.raises(Conflict):
        scorer.score([FINE], 0, "train")


def test_a_new_training_does_not_take_over_an_old_run_unless_told(client, name):
    started(name).score([FINE], 0, "train")
    started(name).score([FINE], 7, "train")  # A crash in the first step needs no ceremony.
    with pytest.raises(TrainingStopped, match="already trained to step 7"):
        started(name)
    assert client.get_run(name).groups == 1
    started(name, step=8, overwrite=True)
    assert client.get_run(name).groups == 1
    started(name, overwrite=True, rubric="health")
    assert client.get_run(name).groups == 0


@pytest.mark.parametrize("settings", [{}, {"rubric": "health", "pacing": "adaptive"}])
def test_a_resume_does_not_guess_what_a_lost_run_held(client, name, settings):
    with pytest.raises(TrainingStopped, match="has no run"):
        started(name, step=5, **settings)


def test_a_counted_run_resumes_at_its_step_and_never_restarts(client, name):
    scorer = started(name, replace(PLAN, groups_per_step=2), step=5, rubric=RUBRIC)
    assert [scorer.score([FINE], None, "train").metrics["rcrl/step"] for _ in range(3)] == [5, 5, 6]
    client.delete_run(name)
    client.put_run(name, rubric=RUBRIC, groups_per_step=2)
    with pytest.raises(RcrlError, match="lost its place"):
        scorer.score([FINE], None, "train")


def test_an_alert_is_logged_once_and_counted_while_open(client, name, caplog):
    scorer = started(name, rubric=RUBRIC)
    for step in range(40):
        tail = " and on" * (40 if step >= 12 else 0)
        metrics = scorer.score([Rollouts("Write.", [f"good{tail}", f"bad{tail}"])], step, "train").metrics
    assert metrics["rcrl/alert/length_growth"] == 1
    assert metrics["rcrl/alerts"] == len(client.get_run(name).alerts)
    assert caplog.text.count("alert length_growth") == 1


@pytest.mark.parametrize(
    ("ending", "reasoning"),
    [("assistant\n", "tagged"), ("<think>\n", "prefilled"), ("<think>\n\n</think>\n\n", "none")],
)
def test_reasoning_follows_the_prompts_ending(ending, reasoning):
    assert reasoning_after(f"What does <think> mean? {ending}") == reasoning


@pytest.mark.parametrize("cell", ['[{"description": "is kind"}]', ["is kind"], [{"description": "is kind", "x": None}]])
def test_criteria_cells(cell):
    assert own_criteria(cell) == [{"description": "is kind"}]


@pytest.mark.parametrize("cell", [None, [], "", "[]"])
def test_an_empty_cell_leaves_the_curriculum(cell):
    assert own_criteria(cell) is None
