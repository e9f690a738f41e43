"""What every adapter does as a training starts, and with groups that a trainer would misuse."""

from dataclasses import replace

import numpy as np
import pytest

from rcrl_client import Client, Conflict, InvalidRequest, TrainingStopped
from rcrl_client.adapters.columns import Columns
from rcrl_client.adapters.datasets import check_rows, check_text_only
from rcrl_client.adapters.guard import without_noise
from rcrl_client.adapters.logs import figures_by_set
from rcrl_client.adapters.rollouts import SampledGroup, SampledRollout, spoken
from rcrl_client.adapters.scores import ScoreFunctions
from rcrl_client.schemas import CriterionRewards, Progress
from tests.adapters.test_core import FINE, RUBRIC, SHAPE, group, started

MANY = [f"is {n}" for n in range(31)]
FAULTY = SampledGroup("Write.", [SampledRollout([spoken("a")], fault="failed")] * 2)


def test_the_first_of_two_trainings_is_stopped(client, name):
    first, second = started(name), started(name)
    with pytest.raises(Conflict, match="another training has started"):
        first.score([FINE], 0, "train")
    second.score([FINE], 0, "train")


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ({"group_size": 128}, {"rubric": MANY}, "takes 503936 verdicts"),
        ({"group_size": 128, "own_verdicts_per_view": 31}, {}, "takes 503936 verdicts"),
        ({"group_size": 128, "rollout_tokens": 100_000}, {"truncate": True}, "Limit rollouts to 87381 tokens"),
        ({"steps_per_batch": 8}, {"steps_per_stage": 7}, "Set steps_per_stage to 8"),
        ({"steps_per_batch": 8}, {"steps_per_stage": 20, "pacing": "adaptive"}, "Set min_steps_per_stage to 8"),
        ({"rollout_tokens": 100_000}, {}, "exceed the judge's context"),
        ({}, {"mdoe": "swiss"}, "mdoe: unknown field"),
    ],
)
def test_a_training_that_is_refused_overwrites_nothing(client, name, shape, options, message):
    running = started(name)
    running.score([FINE], 3, "train")
    with pytest.raises((TrainingStopped, InvalidRequest), match=message):
        started(name, replace(SHAPE, **shape), overwrite=True, **options)
    running.score([FINE], 4, "train")
    assert client.get_run(name).groups == 2


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ({"group_size": 128, "rollout_tokens": 32_768}, {"truncate": True, "rubric": MANY, "mode": "swiss"}),
        ({"steps_per_batch": 8}, {"steps_per_stage": 8}),
        ({"steps_per_batch": 8}, {"steps_per_stage": 1, "schedule": "all"}),
    ],
)
def test_what_is_just_within_the_limits_starts(client, name, shape, options):
    assert started(name, replace(SHAPE, **shape), **options).score([FINE], 0, "train").rewards[0][0] > 0.5


def test_the_row_with_the_most_criteria_sets_the_cost():
    rows = [{"own": ["a"]}, {"own": ["a", {"description": "b", "opposite": "c"}, {"description": "d", "weight": 0}]}]
    assert check_rows(rows, Columns("own"), ScoreFunctions()).verdicts_per_view == 3


@pytest.mark.parametrize("kind", ["image", "image_url", "video", "input_audio"])
def test_media_in_a_prompt_is_refused(kind):
    rows = [
        {"prompt": "text", "images": []},
        {"prompt": [{"role": "user", "content": [{"type": "text"}, {"type": kind}]}]},
    ]
    with pytest.raises(TrainingStopped, match=f"row 2 has a part of type '{kind}'"):
        check_text_only(rows, "prompt", ["images"])


def test_the_count_keeps_up_with_short_batches_and_refused_groups(client, name):
    shape = replace(SHAPE, groups_per_step=2, groups_per_episode=3)
    session = started(name, shape, rubric=RUBRIC)
    batches = [FINE, FAULTY], [FINE], [FINE, FINE], [FINE], [FINE, FINE]
    assert [session.score(batch, None, "train").metrics["rcrl/step"] for batch in batches] == [0, 1, 2, 3, 4]
    assert [each.groups for each in client.history(name).steps] == [1, 1, 2, 1, 2]
    resumed = started(name, shape, step=3)
    assert [resumed.score([FINE], None, "train").metrics["rcrl/step"] for _ in range(4)] == [3, 4, 4, 5]


def test_a_failed_probe_is_sent_again_and_a_refused_one_is_counted(client, name, monkeypatch):
    session, score_groups, ids = started(name), Client.score_groups, []
    session.score([FINE], 0, "eval")

    def failing_once(self, groups):
        results = score_groups(self, groups)
        if not ids:
            results[0].progress = Progress(left_out="judge_failed")
        ids.append([each["id"] for each in groups])
        return results

    monkeypatch.setattr(Client, "score_groups", failing_once)
    probes, log = [FINE, group("New.", ["good"]), replace(FAULTY, prompt="Other.")], session.probe_log()
    log.add(probes, session.score(probes, 4, "eval").progress)
    assert ids[1] == ids[0][:1]
    assert log.evaluations(4)[0].left_out == {"no_references": 1, "refused": 1}
    figures = figures_by_set(log.evaluations(4))
    assert (figures["win_rate"], figures["probes"], figures["probes_left_out"]) == (pytest.approx(0.5), 1, 2)


def test_a_near_tie_is_tied_exactly_and_the_callers_scores_keep_their_order(client):
    result = client.score_group("Write.", ["a", "b", "c"], 0)

    def rewards(**by_name):
        weights = {"judged": 0.99, "own": 0.01} if "own" in by_name else {"judged": 1}
        criteria = [CriterionRewards(name=key, weight=weights[key], rewards=by_name[key]) for key in weights]
        total = sum(each.weight * np.array(each.rewards) for each in criteria).tolist()
        return without_noise(result.model_copy(update={"rewards": total, "criteria": criteria}), {"own"}).rewards

    assert rewards(judged=[0.49, 0.5, 0.51]) == [0.5] * 3
    assert rewards(judged=[0.48, 0.5, 0.52]) == [0.48, 0.5, 0.52]
    absolute = np.float32(rewards(judged=[0.7, 0.701, 0.703]))
    assert (absolute == absolute.mean()).all()
    assert np.diff(rewards(judged=[0.505, 0.5, 0.495], own=[0, 0.5, 1])) == pytest.approx([0.005, 0.005])
