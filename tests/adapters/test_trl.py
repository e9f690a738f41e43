import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("trl")

from rcrl_client import TrainingStopped
from rcrl_client.adapters.trl import RcrlReward
from rcrl_client.launch import free_port
from tests.adapters import tiny
from tests.adapters.trl_setup import PROBES, Recorded, make_trainer

ROOT = Path(__file__).parents[2]
SCHEDULE = {"rubric": tiny.RUBRIC, "steps_per_stage": 1, "reasoning": "none"}


def assert_served(client, name, calls):
    """Each group of four has the rewards that the service gives when asked for it alone."""
    client.put_run(f"{name}-direct", **SCHEDULE)
    for call in calls:
        for first in range(0, len(call["texts"]), 4):
            texts = call["texts"][first : first + 4]
            direct = client.score_group(call["prompts"][first], texts, call["step"], run=f"{name}-direct")
            assert call["rewards"][first : first + 4] == pytest.approx(direct.rewards)
    assert len({reward for call in calls for reward in call["rewards"]}) > 4


def rewards_of(client, name, answers):
    client.put_run(f"{name}-direct")
    return pytest.approx(client.score_group("write sea", answers, 0, run=f"{name}-direct").rewards)


def logged(history, key):
    return [entry[key] for entry in history if key in entry]


def score_once(trainer, reward, rollouts, completions=None, **columns):
    """Call the reward as TRL would, with chosen rollouts."""
    trainer.model.train()
    ids = [trainer.processing_class.encode(text) for text in rollouts]
    prompts = [tiny.chat("write sea")] * len(ids)
    return reward(prompts, completions or rollouts, ids, log_metric=lambda *_: None, **columns)


@pytest.mark.parametrize("prompt", [tiny.chat("write sea"), "write sea"], ids=["chat", "plain"])
def test_a_repeated_prompt_is_grouped_by_position(client, name, tmp_path, prompt):
    reward = Recorded(name, **SCHEDULE)
    trainer = make_trainer(reward, tmp_path, [{"prompt": prompt}] * 6)
    trainer.train()
    assert_served(client, name, reward.calls)
    assert client.get_run(name).groups == 4
    assert logged(trainer.state.log_history, "rcrl/stage") == [0, 1]
    assert logged(trainer.state.log_history, "rcrl/slot_bias") == pytest.approx([0.3, 0.3], abs=1e-3)


def test_the_policy_learns_and_the_probes_show_it(client, name, tmp_path):
    reward = Recorded(name, **SCHEDULE)
    probes = PROBES | {"eval_steps": 12, "num_generations_eval": 2, "metric_for_best_model": "rcrl/win_rate"}
    trainer = make_trainer(reward, tmp_path, max_steps=12, learning_rate=0.05, **probes)
    trainer.train()
    (point,) = client.history(name).progress
    assert (point.step, point.prompts) == (12, 3)
    assert point.win_rate > 0.8
    # One probe a batch: the log must hold the whole set's figures, not the batches' mean.
    history = trainer.state.log_history
    assert logged(history, "eval_rcrl/win_rate") == [point.win_rate] == [trainer.state.best_metric]
    assert logged(history, "eval_rcrl/win_rate_low") + logged(history, "eval_rcrl/win_rate_high") == [*point.interval]
    assert client.get_run(name).groups == 24


def test_evaluating_before_training_keeps_the_references(client, name, tmp_path):
    trainer = make_trainer(RcrlReward(name, **SCHEDULE), tmp_path, num_generations_eval=1)
    trainer.evaluate()
    trainer.train()
    assert 0 <= trainer.evaluate()["eval_rcrl/win_rate"] <= 1
    with pytest.raises(TrainingStopped, match="already trained"):
        trainer.train()


def test_a_resume_takes_up_the_checkpoints_step(client, name, tmp_path):
    make_trainer(RcrlReward(name, **SCHEDULE), tmp_path, max_steps=4, save_strategy="steps", save_steps=1).train()
    reward = Recorded(name, **SCHEDULE)
    make_trainer(reward, tmp_path, max_steps=2).train(str(tmp_path / "checkpoint-1"))
    assert [call["step"] for call in reward.calls] == [1]
    assert_served(client, name, reward.calls)
    assert [(each.step, each.groups) for each in client.history(name).steps] == [(0, 2), (1, 2)]


def test_two_ranks_share_split_groups_and_errors(client, tmp_path):
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    group |= {"GLOO_SOCKET_IFNAME": "lo", "LOCAL_WORLD_SIZE": "2"}
    command = [sys.executable, "-m", "tests.adapters.trl_setup", tmp_path]
    ranks = [subprocess.Popen(command, cwd=ROOT, env=os.environ | group | {"RANK": n, "LOCAL_RANK": n}) for n in "01"]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    first, second = (json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in "01")
    whole = [
        a | {key: a[key] + b[key] for key in ("prompts", "texts", "rewards")}
        for a, b in zip(first["calls"], second["calls"], strict=True)
        if a["training"]
    ]
    assert [len(call["texts"]) for call in whole] == [12, 12]
    assert_served(client, "two-ranks", whole)
    assert first["groups"] == 6
    assert len(logged(first["logs"], "eval_rcrl/win_rate")) == 1
    assert logged(first["logs"], "eval_rcrl/win_rate") == logged(second["logs"], "eval_rcrl/win_rate")
    assert first["error"] == second["error"] == "run_not_found"


@pytest.mark.parametrize(
    ("template", "rollouts"),
    [
        ({}, ["<think> good good </think> bad", "<think> bad </think> good <end>", "<think> good", "bad"]),
        ({"thinking": True}, ["good good </think> bad", "</think> good", "good", "sea </think> bad"]),
    ],
)
def test_reasoning_is_not_judged_though_its_tags_are_special(client, name, tmp_path, template, rollouts):
    reward = RcrlReward(name)
    rewards = score_once(make_trainer(reward, tmp_path, chat_template_kwargs=template), reward, rollouts)
    assert rewards == rewards_of(client, name, ["bad", "good", "", "bad"])


def test_scores_gate_the_reward_and_unfinished_rollouts_lose(client, name, tmp_path):
    def allowed(answer, banned):
        return banned not in answer

    rubric = ["is vivid", {"score": "allowed", "required": True}]
    reward = RcrlReward(name, rubric=rubric, scores=[allowed], unfinished="lose")
    rollouts = ["good good fox <end>", "good good good", "<think> fox </think> bad <end>", "good <end>"]
    gated, cut, plain, good = score_once(make_trainer(reward, tmp_path), reward, rollouts, banned=["fox"] * 4)
    assert gated < cut < plain < good


def test_the_share_of_unfinished_rollouts_and_each_scores_mean_are_logged(client, name, tmp_path):
    trainer = make_trainer(RcrlReward(name, scores={"length": lambda tokens: tokens}), tmp_path)
    trainer.train()
    history = trainer.state.log_history
    assert logged(history, "rcrl/unfinished") == logged(history, "completions/clipped_ratio")
    assert 0 < sum(logged(history, "rcrl/unfinished")) < 2
    assert logged(history, "rcrl/score/length") == logged(history, "completions/mean_length")


def test_a_prompts_own_criteria_come_from_a_column(client, name, tmp_path):
    # Arrow gives the first item a null `points`.
    items = [{"criterion": "is fine"}, {"criterion": "is smug", "points": -3}]
    reward = Recorded(name, criteria_column="rubrics", reasoning="none")
    make_trainer(reward, tmp_path, [{"prompt": "write sea", "rubrics": items}] * 2, max_steps=1).train()
    (call,) = reward.calls
    direct = client.score_group("write sea", call["texts"][:4], 0, run=name, criteria=items)
    assert call["rewards"][:4] == pytest.approx(direct.rewards)


@pytest.mark.parametrize(
    ("options", "config", "message"),
    [
        ({"criteria_column": "rubric"}, {}, "no column 'rubric'"),
        ({}, {"max_completion_length": 4096}, "exceed the judge's context"),
        ({"max_tied_groups": 4}, {"chat_template_kwargs": {"thinking": True}}, "every rollout is empty"),
    ],
)
def test_a_wasted_run_is_stopped(client, name, tmp_path, options, config, message):
    with pytest.raises(TrainingStopped, match=message):
        make_trainer(RcrlReward(name, **options), tmp_path, **config).train()


def test_trls_defaults_draw_cautions(client, name, tmp_path, caplog):
    make_trainer(RcrlReward(name), tmp_path, max_steps=1, scale_rewards="group").train()
    assert 'scale_rewards="none"' in caplog.text
    assert "reach only 1 of the rubric's 13 criteria" in caplog.text


def test_unattached_is_a_clear_error():
    with pytest.raises(TrainingStopped, match=r"reward\.attach\(trainer\)"):
        RcrlReward("any")(["prompt"], ["rollout"], [[1]], log_metric=print)


def test_the_example_runs(client, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["", "--model", tiny.save(tmp_path / "model"), "--run", name, "--steps", "2"])
    runpy.run_path(str(ROOT / "examples/train_trl.py"))
    assert [point.step for point in client.history(name).progress] == [1, 2]
