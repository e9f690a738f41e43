"""Run by test_ray_trainers.py, inside a network namespace."""

import json
from types import SimpleNamespace

import pytest
import torch
import transfer_queue as tq
from verl.utils import tensordict_utils
from verl.utils.tracking import Tracking

from rcrl_client import TrainingStopped
from tests.adapters import tiny
from tests.adapters.isolated import local_ray
from tests.adapters.verl_setup import EXAMPLES, KWARGS, Rollout, example_config, make_trainer


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    model = tiny.save(tmp_path_factory.mktemp("model"))
    with local_ray():
        tq.init(example_config(model).transfer_queue)
        yield model
        tq.close()


@pytest.fixture
def build(model, client, name):
    def build(*overrides, step=0):
        ours = [f"{KWARGS}.run={name}", f"{KWARGS}.steps_per_stage=1", "actor_rollout_ref.rollout.n=4"]
        short = ["trainer.total_training_steps=3", "trainer.test_freq=3"]
        return make_trainer(example_config(model, *ours, *short, *overrides), step)

    yield build
    for partition, keys in tq.kv_list().items():
        if keys:
            tq.kv_clear(keys=list(keys), partition_id=partition)


@pytest.fixture
def logs(monkeypatch):
    logs = []
    monkeypatch.setattr(Tracking, "log", lambda _, data, step: logs.append((step, dict(data))))
    return lambda key: [(step, data[key]) for step, data in logs if key in data]


def fit(trainer):
    trainer.fit(Rollout(trainer))
    return trainer


def assert_served(client, name, trainer, **fields):
    client.put_run(f"{name}-direct", steps_per_stage=1)
    assert any(any(advantages) for *_, advantages in trainer.updates)
    for global_step, prompts, texts, advantages in trainer.updates:
        direct = client.score_group(list(prompts[0]), texts, global_step - 1, run=f"{name}-direct", **fields)
        assert advantages == pytest.approx(direct.advantages, abs=1e-6)


@pytest.mark.parametrize("mode", ["sync", "colocate_async"])
def test_advantages_and_logs_are_the_services(build, client, name, logs, mode):
    trainer = fit(build(f"trainer.v1.trainer_mode={mode}", "data.val_batch_size=3"))
    assert hasattr(trainer.replay_buffer, "wait_for_sampleable") == (mode != "sync")
    assert_served(client, name, trainer)
    assert logs("rcrl/stage") == [(1, 0), (2, 1), (3, 2)]
    assert logs("rcrl/alerts") == [(1, 0), (2, 0), (3, 0)]
    assert client.get_run(name).groups == 6
    (point,) = client.history(name).progress
    assert point.win_rate > 0.7
    assert logs("val-rcrl/win_rate") == [(3, point.win_rate)]
    assert logs("val-rcrl/win_rate_low") == [(3, point.interval[0])]


def test_a_resume_rewinds_and_a_validation_alone_does_not(build, client, name):
    fit(build())
    fit(build("trainer.val_only=True", step=1))
    assert client.get_run(name).latest_step == 2
    trainer = fit(build("trainer.val_before_train=False", "trainer.total_training_steps=2", step=1))
    assert_served(client, name, trainer)
    assert [(each.step, each.groups) for each in client.history(name).steps] == [(0, 2), (1, 2)]


def test_short_groups_are_scored_and_a_lone_rollout_has_no_advantage(build, client, name):
    trainer = build("trainer.val_before_train=False", "trainer.test_freq=-1")
    rollout = Rollout(trainer)
    rollout.generator.fails = iter([True] * 7 + [False] * 99).__next__
    trainer.fit(rollout)
    assert [advantages for step, *_, advantages in trainer.updates if step == 1] == [(0.0,)]
    assert_served(client, name, trainer)


def test_a_prompts_own_criteria_come_from_a_column(build, client, name, tmp_path):
    items = [{"criterion": "is fine"}, {"criterion": "is smug", "points": -3}]
    rows = [json.loads(line) | {"rubrics": items} for line in (EXAMPLES / "probes.jsonl").read_text().splitlines()]
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    column = f"{KWARGS}.criteria_column=rubrics"
    assert_served(
        client, name, fit(build(column, f"data.train_files={file}", f"data.val_files={file}")), criteria=items
    )
    with pytest.raises(TrainingStopped, match="no column 'rubrics'"):
        fit(build(column))


def test_references_scores_and_unfinished_rollouts_are_sent(build, client, name, sent, logs, tmp_path):
    rows = [json.loads(line) for line in (EXAMPLES / "probes.jsonl").read_text().splitlines()]
    rows = [row | {"banned": "fox", "reward_model": {"ground_truth": "red sea"}} for row in rows]
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    trainer = build(
        f"{KWARGS}.reference_column=reward_model.ground_truth",
        f"{KWARGS}.scores.clean=tests/adapters/checks.py:without",
        f"{KWARGS}.rubric=[is vivid,{{score:clean,required:true}}]",
        *(f"data.train_files={file}", f"data.val_files={file}", "data.max_response_length=10"),
    )
    fit(trainer)
    groups = [group for group in sent if group.split == "train"]
    assert {group.reference for group in groups} == {"red sea"}
    assert all(group.scores == {"clean": ["fox" not in text for text in group.completions]} for group in groups)
    # Four tokens are reasoning, so a sixth word leaves no room for the end.
    cut = [[n for n, text in enumerate(group.completions) if len(text.split()) == 6] for group in groups]
    assert [group.unfinished or [] for group in groups] == cut
    assert 0 < sum(share for _, share in logs("rcrl/unfinished")) * 8 == sum(map(len, cut)) < 24
    assert 0 < min(mean for _, mean in logs("rcrl/score/clean")) < 1


def test_a_row_decides_its_reasoning_and_its_tools(build, client, name, sent, tmp_path):
    functions = [
        f'@function_tool\ndef {tool}() -> str:\n    """Do it."""\n    return "ok"\n' for tool in ("clock", "refund")
    ]
    (file := tmp_path / "tools.py").write_text(
        "\n".join(["from verl.tools.function_tool import function_tool", *functions])
    )
    trainer = build(f"actor_rollout_ref.rollout.multi_turn.function_tool_path={file}")
    trainer.replay_buffer._start(0)
    rows = {
        "a_0_0": ("<assistant>", "good", "single_turn_agent", None),
        "b_0_0": ("<assistant> <think>", "bad </think> good", "tool_agent", None),
        "c_0_0": ("<assistant> <think> </think>", "good", "tool_agent", ["refund"]),
    }
    fields = []
    for prompt, response, agent, selection in rows.values():
        prompt, response = (torch.tensor(trainer.tokenizer.encode(text)) for text in (prompt, response))
        tokens = {"prompts": prompt, "responses": response, "response_mask": torch.ones_like(response)}
        row = {"raw_prompt": tiny.chat("write"), "agent_name": agent, "extra_info": {"tool_selection": selection}}
        fields.append(tokens | row)
    tq.kv_batch_put(keys=list(rows), partition_id="train", fields=tensordict_utils.list_of_dict_to_tensordict(fields))
    trainer.replay_buffer._score(SimpleNamespace(keys=list(rows), partition_id="train"), 0, "train")
    assert [group.completions for group in sent] == [["good"]] * 3
    offered = [[tool["function"]["name"] for tool in group.tools or []] for group in sent]
    assert offered == [[], ["clock", "refund"], ["refund"]]


def test_only_a_sessions_last_output_is_judged_and_tool_text_is_not_the_policys(build, client, name):
    trainer = build()
    trainer.replay_buffer._start(0)
    rows = {"a_0_10": "bad sea", "a_1_0": "good", "a_0_9": "good good good"}
    tokens = [torch.tensor(trainer.tokenizer.encode(text)) for text in rows.values()]
    masks = [torch.tensor(mask) for mask in ([1, 0], [1], [1, 1, 1])]
    fields = [
        {"raw_prompt": tiny.chat("write"), "prompts": tokens[1], "responses": each, "response_mask": mask}
        for each, mask in zip(tokens, masks, strict=True)
    ]
    tq.kv_batch_put(keys=list(rows), partition_id="train", fields=tensordict_utils.list_of_dict_to_tensordict(fields))
    trainer.replay_buffer._score(SimpleNamespace(keys=list(rows), partition_id="train"), 0, "train")
    scores = tq.kv_batch_get(keys=list(rows), partition_id="train", select_fields=["rm_scores"])["rm_scores"]
    turns = [{"role": "assistant", "content": "bad"}, {"role": "tool", "content": "sea"}]
    low, high = client.score_group("write", [turns, "good"], 0, run=name).rewards
    assert torch.cat(list(scores)).tolist() == pytest.approx([0, low, high, 0, 0, low])


def test_the_placeholder_refuses_to_run_without_the_sampler(build, caplog):
    function = "reward.custom_reward_function"
    placeholder = [f"{function}.path=pkg://rcrl_client.adapters.verl", f"{function}.name=placeholder"]
    trainer = build("trainer.v1.sampler.custom_sampler.name=null", "trainer.val_before_train=False", *placeholder)
    with pytest.raises(RuntimeError, match="no materializable trajectories"):
        fit(trainer)
    assert "placeholder is running without its sampler" in caplog.text
    assert not trainer.updates


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("actor_rollout_ref.rollout.n=1", "samples 1 rollout"),
        ("data.max_response_length=4096", "exceed the judge's context"),
        ("reward.reward_model.enable=True", "cannot run beside another"),
        ("reward.custom_reward_function.path=mine.py", "cannot run beside another"),
    ],
)
def test_a_wasted_run_is_stopped(build, override, message):
    with pytest.raises(TrainingStopped, match=message):
        fit(build(override, "actor_rollout_ref.rollout.max_model_len=8192", "reward.reward_model.rollout.name=vllm"))


def test_dividing_by_the_deviation_draws_a_caution(build, caplog):
    fit(build("algorithm.norm_adv_by_std_in_grpo=True", "trainer.val_only=True"))
    assert "norm_adv_by_std_in_grpo=False" in caplog.text


def rows_file(folder, change):
    rows = [json.loads(line) for line in (EXAMPLES / "probes.jsonl").read_text().splitlines()]
    (file := folder / "rows.jsonl").write_text("\n".join(json.dumps(row | change(n)) for n, row in enumerate(rows)))
    return file


def test_each_data_source_has_its_own_win_rate(build, client, name, logs, tmp_path):
    fit(build(f"data.val_files={rows_file(tmp_path, lambda n: {'data_source': 'few' if n else 'one'})}"))
    few, one = client.history(name).progress
    assert [(each.probe_set, each.prompts) for each in (few, one)] == [("few", 3), ("one", 1)]
    assert logs("val-rcrl/few/win_rate") + logs("val-rcrl/one/win_rate") == [(3, few.win_rate), (3, one.win_rate)]
    assert logs("val-rcrl/win_rate") == [(3, pytest.approx((3 * few.win_rate + one.win_rate) / 4))]
    assert logs("val-rcrl/probes_left_out") == [(3, 0)]


def test_validating_a_saved_model_leaves_its_run_alone(build, client, name, logs):
    fit(build())
    before = client.get_run(name), client.history(name)
    fit(build("trainer.val_only=True", f"{KWARGS}.overwrite=True"))
    assert (client.get_run(name), client.history(name)) == before
    assert logs("val-rcrl/probes") == [(3, 4), (0, 4)]


def test_an_image_column_is_refused(build, tmp_path):
    file = rows_file(tmp_path, lambda n: {"images": ["a.png"] if n else []})
    trainer = build(f"data.val_files={file}", "trainer.val_before_train=False", "data.filter_overlong_prompts=False")
    with pytest.raises(TrainingStopped, match="column 'images' holds media"):
        fit(trainer)
