"""Real TRL trainers and their run: evaluations, several rewards, and what is settled before the first step."""

import math

import pytest

pytest.importorskip("trl")

from datasets import Dataset
from trl import GRPOTrainer

from rcrl_client import Client, Conflict, TrainingStopped
from rcrl_client.adapters.trl import RcrlReward
from tests.adapters import templates, tiny
from tests.adapters.test_trl import SCHEDULE, assert_served, logged
from tests.adapters.trl_setup import PROBES, Recorded, make_trainer


def dataset(*words, **cells):
    return Dataset.from_list([{"prompt": tiny.chat(f"write {word}"), **cells} for word in words])


@pytest.fixture
def say(monkeypatch):
    """Script the policy: `say(f)` makes each rollout `f(trainer, prompt)`."""

    def say(answer):
        def generate(trainer, prompt_ids, *_):
            tokenizer = trainer.processing_class
            return [tokenizer.encode(answer(trainer, tokenizer.decode(ids))) for ids in prompt_ids], None, None

        monkeypatch.setattr(GRPOTrainer, "_generate_single_turn", generate)

    return say


def whole(client, name):
    return client.get_run(name), client.history(name)


def test_each_evaluation_set_logs_its_own_win_rate(client, name, tmp_path, say):
    def answer(trainer, prompt):
        return "good" if not trainer.state.global_step else "good good" if "fox" in prompt else "bad"

    say(answer)
    sets = {"up": dataset("fox"), "down": dataset("hill", "rain")}
    trainer = make_trainer(RcrlReward(name, verdicts="hard"), tmp_path, None, {"eval_dataset": sets}, **PROBES)
    trainer.train()
    history = trainer.state.log_history
    assert [logged(history, f"eval_{each}_rcrl/win_rate") for each in sets] == [[1], [0]]
    assert [logged(history, f"eval_{each}_rcrl/probes") for each in sets] == [[1], [2]]

    trainer.predict(dataset("fox"))
    assert trainer.evaluate("down")["eval_rcrl/win_rate"] == 0  # It is the same set, so it gets no second curve.
    new = trainer.evaluate(dataset("cat"))
    assert ("eval_rcrl/win_rate" in new, new["eval_rcrl/probes_left_out"]) == (False, 1)
    points = client.history(name).progress
    assert [(each.probe_set, each.win_rate) for each in points] == [("down", 0), ("test", 1), ("up", 1)]


def test_the_best_model_is_evaluated_as_itself(client, name, tmp_path, say):
    answers = {0: "good", 1: "good good", 2: "bad"}
    say(lambda trainer, _: answers[trainer.state.global_step])
    best = {"load_best_model_at_end": True, "metric_for_best_model": "rcrl/win_rate", "save_strategy": "steps"}
    trainer = make_trainer(
        RcrlReward(name, verdicts="hard"), tmp_path, save_steps=1, **best | PROBES | {"eval_steps": 1}
    )
    trainer.train()
    before, answers[2] = whole(client, name), answers[1]
    figures = trainer.evaluate()
    assert (figures["eval_rcrl/win_rate"], figures["eval_rcrl/win_rate_step"]) == (1, 1)
    assert whole(client, name) == before
    assert [point.win_rate for point in before[1].progress] == [1, 0]


def test_a_missing_win_rate_is_never_the_best_and_stops_nothing(client, name, tmp_path):
    config = PROBES | {"eval_on_start": False, "metric_for_best_model": "rcrl/win_rate"}
    trainer = make_trainer(RcrlReward(name), tmp_path, **config)
    trainer.train()
    assert (trainer.state.best_metric, logged(trainer.state.log_history, "eval_rcrl/probes_left_out")) == (
        -math.inf,
        [3],
    )


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_saved_model_is_evaluated_against_its_run_and_changes_nothing(client, name, tmp_path, say, overwrite):
    say(lambda *_: "bad")
    training = make_trainer(RcrlReward(name, verdicts="hard"), tmp_path, **PROBES)
    training.train()
    before = whole(client, name)
    say(lambda *_: "good")
    saved = make_trainer(RcrlReward(name, verdicts="hard", overwrite=overwrite), tmp_path, num_generations_eval=1)
    assert saved.evaluate()["eval_rcrl/win_rate"] == training.evaluate()["eval_rcrl/win_rate"] == 1
    assert whole(client, name) == before
    if overwrite:  # The evaluation was then this training's start.
        saved.train()
        assert saved.evaluate()["eval_rcrl/win_rate"] == 0.5
        with pytest.raises(Conflict, match="another training"):
            training.evaluate()


def test_two_rewards_log_apart(client, name, tmp_path):
    rewards = [RcrlReward(name, **SCHEDULE), RcrlReward(f"{name}-2", reasoning="none")]
    trainer = make_trainer(rewards, tmp_path, **PROBES)
    trainer.train()
    history = trainer.state.log_history
    for run, prefix, stages in (name, "rcrl", [0, 1]), (f"{name}-2", f"rcrl_{name}-2", [0, 0]):
        assert logged(history, f"{prefix}/stage") == stages
        assert logged(history, f"rewards/{prefix}/mean") == pytest.approx([0.5, 0.5])
        assert logged(history, f"eval_{prefix}/win_rate") == [client.history(run).progress[0].win_rate]
    with pytest.raises(TrainingStopped, match="share the run"):
        RcrlReward(name).attach(trainer)


def test_rloo_trains_and_evaluates(client, name, tmp_path):
    reward = Recorded(name, **SCHEDULE)
    trainer = make_trainer(reward, tmp_path, rloo=True, beta=0.0, **PROBES)
    trainer.train()
    assert_served(client, name, [call for call in reward.calls if call["training"]])
    assert logged(trainer.state.log_history, "rcrl/unfinished") == logged(
        trainer.state.log_history, "completions/clipped_ratio"
    )
    assert logged(trainer.state.log_history, "eval_rcrl/win_rate") == [client.history(name).progress[0].win_rate]


OWN = {"train_dataset": dataset("sea", "red", own=["is kind"], banned="fox")}
LATE_IMAGE = Dataset.from_list([{"prompt": tiny.chat("write"), "image": image} for image in [None] * 1000 + ["a.png"]])


@pytest.mark.parametrize(
    ("options", "datasets", "config", "message"),
    [
        ({}, {"train_dataset": LATE_IMAGE}, {}, "column 'image' holds media"),
        ({}, {"eval_dataset": dataset("fox", images=["a.png"])}, {}, "the evaluation set: .* 'images' holds media"),
        (
            {"criteria_column": "own"},
            OWN | {"eval_dataset": {"dev": dataset("fox")}},
            {},
            "set 'dev': .* no column 'own'",
        ),
        ({"scores": {"clean": lambda answer, banned: 1}}, OWN, {}, "the evaluation set: .* no column 'banned'"),
        ({"steps_per_stage": 3}, {}, {"steps_per_generation": 2, "num_iterations": 2}, "serves 4 steps"),
    ],
)
def test_what_would_fail_later_is_refused_at_the_start(
    client, name, tmp_path, sent, options, datasets, config, message
):
    trainer = make_trainer(
        RcrlReward(name, **options), tmp_path, None, datasets, eval_strategy="epoch", num_generations_eval=1, **config
    )
    with pytest.raises(TrainingStopped, match=message):
        trainer.train()
    assert sent == []


@pytest.mark.parametrize("row", [{"prompt": tiny.chat("Guess. ")}, {"level": 1}])
def test_environments_may_open_each_rollout_differently(client, name, tmp_path, say, sent, row):
    openings = iter(["Under 5.", "Over 7."])

    class Game:
        def reset(self, **_):
            return next(openings)

    say(lambda _, prompt: "good<|im_end|>" if "Under" in prompt else "bad<|im_end|>")
    options = {"processing_class": templates.tokenizer("qwen3"), "environment_factory": Game}
    trainer = make_trainer(RcrlReward(name), tmp_path, [row], options, num_generations=2, per_device_train_batch_size=2)
    trainer.model.train()
    first, second = trainer._generate_and_score_completions([dict(row), dict(row)])["advantages"]
    (group,) = sent
    assert group.prompt[0].text == ("Guess. " if "prompt" in row else "")
    assert [[turn.text for turn in each] for each in group.completions] == [["Under 5.", "good"], ["Over 7.", "bad"]]
    assert first > 0 > second


@pytest.mark.parametrize(
    ("config", "largest"),
    [
        ({"scale_rewards": "group"}, 0),
        ({"scale_rewards": "batch"}, 0),
        ({"multi_objective_aggregation": "normalize_then_sum"}, 0),
        ({"rloo": True, "beta": 0.0, "normalize_advantages": True}, 0),
        ({}, 0.004),
    ],
)
def test_rounding_noise_is_not_divided_into_an_advantage(client, name, tmp_path, monkeypatch, config, largest):
    score_groups = Client.score_groups

    def nearly_tied(self, groups):
        results = score_groups(self, groups)
        for result in results:
            result.rewards = result.criteria[0].rewards = [0.496, 0.499, 0.501, 0.504]
        return results

    monkeypatch.setattr(Client, "score_groups", nearly_tied)
    trainer = make_trainer(RcrlReward(name), tmp_path, max_steps=1, **config)
    trainer.train()
    assert max(map(abs, trainer._logs["advantages"])) == pytest.approx(largest, abs=1e-6)
