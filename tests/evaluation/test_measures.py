"""The measures on given rollouts, through a real service whose judge prefers the word "good"."""

import json

import pytest

from rcrl_client import Client, NotFound
from rcrl_trainer.evaluation import measures
from rcrl_trainer.evaluation.cache import Cache
from rcrl_trainer.evaluation.draws import Draw, Sampling
from rcrl_trainer.evaluation.judging import open_judge
from rcrl_trainer.evaluation.models import Model
from rcrl_trainer.prompts import load_prompts

BASE, TRAINED = Model("base"), Model("trained")


@pytest.fixture
def judge(service):
    with open_judge(service.url, service.token, {}, verdicts="hard") as judge:
        yield judge


@pytest.fixture
def study(monkeypatch, tmp_path):
    def study(rows, **texts):
        def draw(model, *_):
            return [[Draw(text, 1, True) for text in group] for group in texts[model.name]]

        monkeypatch.setattr(measures, "draw", draw)
        (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return measures.Study(load_prompts(str(tmp_path / "rows.jsonl")), Sampling(), Cache(tmp_path / "cache.db"))

    return study


def test_win_rate_counts_wins_losses_ties_and_empty_rollouts(study, judge):
    rows = [{"prompt": "a"}, {"prompt": "b", "criteria": [{"description": "is ignored", "weight": -1}]}]
    given = study(rows, base=[["x", "same"], ["", "good"]], trained=[["good", "same"], ["x", "x"]])
    report = measures.win_rate(given, judge, BASE, TRAINED, 2, "is best")
    assert report["by_prompt"] == [0.75, 0.5]
    assert report["win_rate"]["value"] == 0.625


def test_the_pick_is_the_best_of_the_first_n_and_never_a_single_draw(study, judge):
    given = study([{"prompt": "a"}], base=[["good", "good " * 3, "x", "good good", "y", "good " * 4]])
    report = measures.gap(given, judge, judge, BASE, [1, 2, 4], 2, "is best")
    assert [size["win_rate"]["value"] for size in report["sizes"]] == [0, 0.5, 1]


def test_healthbench_counts_faults_and_clips_only_the_mean(study, service):
    def row(*points):
        return {"prompt": "q", "rubrics": [{"criterion": f"item {n}", "points": p} for n, p in enumerate(points)]}

    # The judge finds every item met by `all_met`, faults too, and none by "x".
    all_met = "good " * 5
    given = study(
        [row(5, 3, -2, 0), row(2, -6), row(4, -4)],
        base=[[all_met], [all_met], [""]],
        trained=[[all_met], ["x"], ["x"]],
    )
    with open_judge(service.url, service.token, {}) as judge:
        base, trained = measures.healthbench(given, judge, [BASE, TRAINED], 1)["models"]
    assert (base["by_prompt"], base["score"]["value"]) == ([0.75, -2, 0], 0)
    assert (trained["by_prompt"], trained["score"]["value"]) == ([0.75, 0, 0], 0.25)
    assert (trained["gain"]["value"], trained["relative_gain"]) == (0.25, None)


def test_a_refused_group_stops_the_measure_and_names_its_prompt(study, judge):
    given = study([{"prompt": "a"}, {"prompt": "b"}], base=[["x"], ["x"]], trained=[["y"], ["word " * 20_000]])
    with pytest.raises(ValueError, match=r"prompt 2: .*--truncate"):
        measures.win_rate(given, judge, BASE, TRAINED, 1, "is best")


def test_the_run_keeps_no_text_counts_no_training_and_is_deleted(study, service):
    with Client(service.url, service.token) as client:
        with open_judge(service.url, service.token, {}) as judge:
            measures.win_rate(study([{"prompt": "a"}], base=[["x"]], trained=[["y"]]), judge, BASE, TRAINED, 1, "is")
            run = client.get_run(judge.run)
        assert (run.settings.keep_rollouts, run.groups) == (False, 0)
        with pytest.raises(NotFound):
            client.get_run(run.name)
