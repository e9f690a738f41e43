from dataclasses import replace

import pytest

from rcrl_client import Conflict, InvalidRequest, RcrlError, TrainingStopped, Unavailable
from rcrl_client.adapters.columns import Columns
from rcrl_client.adapters.core import RunSession
from rcrl_client.adapters.datasets import check_rows
from rcrl_client.adapters.preflight import TrainingShape, timeout_caution
from rcrl_client.adapters.rollouts import SampledGroup, SampledRollout, spoken
from rcrl_client.adapters.scores import ScoreFunctions
from rcrl_client.launch import free_port


def group(prompt, answers):
    return SampledGroup(prompt, [SampledRollout([spoken(answer)]) for answer in answers])


SHAPE = TrainingShape(group_size=2)
RUBRIC = [{"description": "is vivid"}]
FINE = group("Write.", ["good", "bad"])
TIED = group("Write.", ["same", "same"])
TOO_LONG = group("Write. " * 9000, ["good", "bad"])


def started(name, shape=SHAPE, step=0, **options):
    session = RunSession(name, **options)
    session.start(shape, step)
    return session


def test_a_large_batch_comes_back_in_order(client, name):
    groups = [group(f"Write {n}.", ["good", "bad"] if n % 3 else ["bad", "good"]) for n in range(70)]
    scored = started(name).score(groups, 0, "train")
    assert [first > second for first, second in scored.rewards] == [n % 3 > 0 for n in range(70)]
    assert client.get_run(name).groups == 70


def test_refused_groups_get_no_advantage_until_they_pass_one_percent(client, name):
    session = started(name)
    scored = session.score([TOO_LONG, FINE], 0, "train")
    assert scored.rewards[0] == [0.5, 0.5]
    assert scored.metrics["rcrl/refused"] == 0.5
    session.score([TOO_LONG, *[FINE] * 197], 1, "train")
    session.score([TOO_LONG], 1, "eval")
    with pytest.raises(TrainingStopped, match="refused 3 of 201"):
        session.score([TOO_LONG], 2, "train")


def test_a_fault_that_is_not_the_contents_stops_the_run(client, name):
    with pytest.raises(InvalidRequest, match="criteria"):
        started(name).score([FINE, replace(FINE, known={"criteria": [{"descripton": "typo"}]})], 0, "train")


def test_only_an_unbroken_run_of_tied_training_groups_stops_it(client, name):
    session = started(name, max_tied_groups=3)
    session.score([TIED, TIED, FINE, TIED, TIED], 0, "train")
    session.score([TIED] * 3, 0, "eval")
    with pytest.raises(TrainingStopped, match=r"3 training groups in a row .* identical"):
        session.score([TIED], 1, "train")


def test_a_service_that_stays_down_stops_the_run():
    with pytest.raises(Unavailable, match=r"cannot reach the service .* patience 0.2 s"):
        started("any", url=f"http://127.0.0.1:{free_port()}", patience=0.2)


def test_a_judge_that_stays_down_gives_no_reward(client, name, service):
    session = started(name, patience=0.2)
    service.engine.control(fault="nan")
    try:
        with pytest.raises(Unavailable):
            session.score([FINE], 0, "train")
    finally:
        service.engine.control(fault="none")


@pytest.mark.parametrize("size", [1, 129])
def test_a_group_size_that_cannot_work_is_caught(client, name, size):
    with pytest.raises(TrainingStopped, match=f"samples {size} rollout"):
        started(name, replace(SHAPE, group_size=size))


def test_lengths_are_held_against_the_judges_context(client, name):
    long = replace(SHAPE, prompt_tokens=200, rollout_tokens=client.judge().context_length // 2 - 100)
    with pytest.raises(TrainingStopped, match=r"Limit rollouts to \d+ tokens"):
        started(name, long)
    started(name, long, rubric=RUBRIC, mode="absolute")
    started(name, long, rubric=RUBRIC, truncate=True)


@pytest.mark.parametrize(("steps", "warned"), [(600, True), (601, False)])
def test_a_run_too_short_for_most_criteria_is_told(client, name, caplog, steps, warned):
    started(name, replace(SHAPE, steps=steps), rubric="creative_writing", guard=False)
    assert ("reach only 6 of the rubric's 13" in caplog.text, len(caplog.records)) == (warned, warned)


def test_a_judge_that_the_guard_does_not_protect_is_told(client, name, caplog):
    started(name, rubric=RUBRIC)
    assert "the guard does not protect fake-judge" in caplog.text


def test_a_last_stage_that_would_outlast_the_other_ranks_is_told(client, name, caplog):
    shape = replace(SHAPE, collective_timeout=1800)
    run, batch = client.put_run(name), [client.score_group("Write.", ["good", "bad"], 0, run=name)]
    assert "may take 1950 s" in next(timeout_caution(shape, run, batch, seconds=150))
    assert not list(timeout_caution(shape, run, batch, seconds=130))
    started(name, replace(SHAPE, collective_timeout=0)).score([FINE], 0, "train")
    assert "ddp_timeout" in caplog.text


@pytest.mark.parametrize(
    ("cell", "fault"), [([{"points": 2}], r"criteria\[0\]: needs a `description`"), ("be kind", "as JSON")]
)
def test_a_bad_criteria_cell_is_named_by_its_row(cell, fault):
    with pytest.raises(TrainingStopped, match=f"column 'rubrics', row 3: .*{fault}"):
        check_rows(
            [{"rubrics": ["is kind"]}, {"rubrics": None}, {"rubrics": cell}], Columns("rubrics"), ScoreFunctions()
        )


def test_a_run_made_beforehand_keeps_its_settings(client, name):
    before = client.put_run(name, rubric="health", mode="swiss", pacing="adaptive")
    started(name)
    assert client.get_run(name).fingerprint == before.fingerprint


def test_a_changed_reward_stops_the_run(client, name):
    session = started(name)
    client.put_run(name, rubric="health")
    with pytest.raises(Conflict):
        session.score([FINE], 0, "train")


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
    session = started(name, replace(SHAPE, groups_per_step=2), step=5, rubric=RUBRIC)
    assert [session.score([FINE], None, "train").metrics["rcrl/step"] for _ in range(3)] == [5, 5, 6]
    client.delete_run(name)
    client.put_run(name, rubric=RUBRIC, groups_per_step=2)
    with pytest.raises(RcrlError, match="lost its place"):
        session.score([FINE], None, "train")


def test_an_alert_is_logged_once_and_counted_while_open(client, name, caplog):
    session = started(name, rubric=RUBRIC)
    for step in range(40):
        tail = " and on" * (40 if step >= 12 else 0)
        metrics = session.score([group("Write.", [f"good{tail}", f"bad{tail}"])], step, "train").metrics
    assert metrics["rcrl/alert/length_growth"] == 1
    assert metrics["rcrl/alerts"] == len(client.get_run(name).alerts)
    assert caplog.text.count("alert length_growth") == 1


def test_a_plain_list_of_descriptions_is_a_rubric(client, name):
    started(name, rubric=["is vivid", "is kind"]).score([FINE], 0, "train")
    assert [criterion.description for criterion in client.get_run(name).criteria] == ["is vivid", "is kind"]


@pytest.mark.parametrize("reasoning", ["prefilled", "none"])
def test_a_run_whose_reasoning_an_earlier_adapter_chose_resumes(client, name, reasoning):
    before = client.put_run(name, rubric=RUBRIC, reasoning=reasoning)
    client.score_group("Write.", ["</think>good", "</think>bad"], 3, run=name)
    (rewards,) = started(name, step=3, rubric=RUBRIC).score([FINE], 3, "train").rewards
    assert rewards[0] > rewards[1]
    assert client.get_run(name).fingerprint == before.fingerprint
    started(name, overwrite=True)
    assert client.get_run(name).settings.reasoning == "tagged"


def test_a_training_resumes_across_an_amendment(client, name):
    session = started(name, rubric=["is vivd"])
    session.score([FINE], 4, "train")
    client.amend_run(name, rubric=["is vivid", "is kind"])
    with pytest.raises(Conflict):
        session.score([FINE], 5, "train")
    started(name, step=5, rubric=["is vivid", "is kind"]).score([FINE], 5, "train")
    started(name, step=6).score([FINE], 6, "train")
    assert [each.step for each in client.history(name).steps] == [4, 5, 6]


def test_a_reference_and_tools_count_against_the_judges_context(client, name):
    rows = [{"answer": "short"}, {"answer": "word " * client.judge().context_length}]
    known = check_rows(rows, Columns(reference="answer"), ScoreFunctions()).known_tokens
    with pytest.raises(TrainingStopped, match="with its reference and tools"):
        started(name, replace(SHAPE, known_tokens=known))


def test_scores_and_criteria_must_name_each_other(client, name, caplog):
    with pytest.raises(TrainingStopped, match="needs the score 'valid'"):
        started(name, rubric=["is vivid", {"score": "valid", "required": True}])
    started(name, rubric=RUBRIC, scores={"valid": bool})
    assert "no criterion has `score: valid`" in caplog.text


def test_a_function_that_fails_on_a_rollout_costs_that_group_alone(client, name):
    session = started(name, rubric=[{"score": "number"}], scores={"number": lambda answer: float(answer)})

    def scored(*answers):
        rollouts = session.functions.apply(["Count."] * 2, group("", answers).rollouts, [{}] * 2)
        return SampledGroup("Count.", rollouts)

    outcome = session.score([scored("1", "one"), scored("1", "4")], 0, "train")
    assert outcome.rewards == [[0.5, 0.5], [0, 1]]
    assert (outcome.metrics["rcrl/refused"], outcome.metrics["rcrl/score/number"]) == (0.5, 2)
