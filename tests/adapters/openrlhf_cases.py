"""Run by test_ray_trainers.py, inside a network namespace."""

import ast
import asyncio
import math
from importlib.util import find_spec
from pathlib import Path

import pytest

from rcrl_client import Conflict, NotFound, TrainingStopped
from rcrl_client.adapters.openrlhf import launcher
from tests.adapters import tiny
from tests.adapters.isolated import local_ray
from tests.adapters.openrlhf_setup import PROBES, PROMPTS, LocalWorker, example_arguments, sample_generator


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("model"))


@pytest.fixture
def launch(model, client, name, tmp_path):
    """Do all that the launcher does before OpenRLHF starts, and return the agent file."""

    def launch(*extra, **rows):
        theirs, _ = launcher.prepare([*example_arguments(tmp_path, model, **rows), "--rcrl.run", name, *extra])
        assert not any(argument.startswith("--rcrl") for argument in theirs)
        return theirs[theirs.index("--train.agent_func_path") + 1]

    return launch


def answer(tokens):
    return tiny.tokenizer().decode(tokens).partition("<assistant>")[2].removesuffix("<end>")


def test_two_workers_get_the_services_rewards_steps_and_progress(launch, client, name):
    client.put_run(f"{name}-direct", steps_per_stage=1)
    with local_ray() as ray:
        generator = sample_generator(launch(), workers=2)
        for step in range(3):
            samples, *_ = generator.generate_samples(max_new_tokens=64)
            assert len(samples) == 8
            for group in (samples[:4], samples[4:]):
                texts = [answer(sample.sequences[0]) for sample in group]
                direct = client.score_group("write sea", texts, step, run=f"{name}-direct")
                assert [sample.rewards.item() for sample in group] == pytest.approx(direct.rewards)
            logs = type(samples[0]).concat_experiences(samples, 0).info
            assert logs["rcrl/stage"].tolist() == [step] * 8
            assert all(len(values) == 8 for values in logs.values())
            assert math.isnan(logs["rcrl/win_rate"][0]) == (step < 2)
            ray.get([engine.update_weight.remote(*[None] * 3) for engine in generator.vllm_engines])
            if step == 1:
                assert len(generator.generate_eval_samples(max_new_tokens=64, n_samples_per_prompt=1)) == 3
    (point,) = client.history(name).progress
    assert (point.step, point.prompts, client.get_run(name).groups) == (2, 3, 6)
    assert point.win_rate > 0.6
    assert logs["rcrl/win_rate"].tolist() == pytest.approx([point.win_rate] * 8)
    assert logs["rcrl/win_rate_high"].tolist() == pytest.approx([point.interval[1]] * 8)


def test_an_episodes_short_last_batch_is_a_whole_step(launch):
    with local_ray():
        generator = sample_generator(launch(prompts=PROMPTS[:3]), workers=1, prompts=PROMPTS[:3])
        batches = [generator.generate_samples(max_new_tokens=8)[0] for _ in range(5)]
    assert [len(samples) for samples in batches] == [8, 4, 8, 4, 8]
    assert [{sample.info["rcrl/step"].item() for sample in samples} for samples in batches] == [{n} for n in range(5)]


def test_each_datasource_has_its_own_win_rate(launch, client, name):
    worker = LocalWorker(launch(probes=[row | {"datasource": "few" if n else "one"} for n, row in enumerate(PROBES)]))
    steps_of(worker, 2)
    for word in "fox", "hill":
        asyncio.run(worker.group(f"write {word}", size=1))
    logs = asyncio.run(worker.group())[0]["extra_logs"]
    few, one = client.history(name).progress
    assert (logs["rcrl/few/win_rate"], logs["rcrl/one/win_rate"]) == (few.win_rate, one.win_rate)
    assert (logs["rcrl/probes"], logs["rcrl/few/probes_left_out"]) == (2, 1)


def test_a_second_launch_stops_the_workers_of_the_first(launch):
    first, second = launch(), launch()
    with pytest.raises(Conflict, match="another training has started"):
        steps_of(LocalWorker(first), 1)
    assert steps_of(LocalWorker(second), 3) == [0, 0, 1]


def steps_of(worker, groups):
    return [asyncio.run(worker.group())[0]["extra_logs"]["rcrl/step"] for _ in range(groups)]


def test_a_resume_takes_the_checkpoints_step_and_a_late_worker_changes_nothing(launch, tmp_path):
    assert steps_of(LocalWorker(launch()), 6) == [0, 0, 1, 1, 2, 2]
    with pytest.raises(TrainingStopped, match="already trained"):
        launch()
    (tmp_path / "_actor").mkdir()
    (tmp_path / "_actor/latest").write_text("best_global_step1")
    agent_file = launch()
    assert steps_of(LocalWorker(agent_file), 3) + steps_of(LocalWorker(agent_file), 2) == [1, 1, 2, 2, 3]


def test_a_worker_never_restarts_a_lost_count(launch, client, name, tmp_path):
    agent_file = launch()
    steps_of(LocalWorker(agent_file), 1)
    client.delete_run(name)
    with pytest.raises(NotFound):
        steps_of(LocalWorker(agent_file), 1)
    launch("--ckpt.path", str(tmp_path / "another"))
    with pytest.raises(Conflict, match="lost its place"):
        steps_of(LocalWorker(agent_file), 1)


def test_another_way_of_dispatching_fails_instead_of_waiting(launch):
    with pytest.raises(TrainingStopped, match="1 of a prompt's 4 rollouts"):
        asyncio.run(LocalWorker(launch()).group(size=1))


def test_a_prompts_own_criteria_come_from_a_column(launch, client, name):
    items = [{"criterion": "is fine"}, {"criterion": "is smug", "points": -3}]
    prompts, probes = ([row | {"rubrics": items} for row in rows] for rows in (PROMPTS, PROBES))
    worker = LocalWorker(launch("--rcrl.criteria_column", "rubrics", prompts=prompts, probes=probes))
    samples = asyncio.run(worker.group(label=items))
    texts = [answer(sample["observation_tokens"]) for sample in samples]
    direct = client.score_group("write sea", texts, 0, run=name, criteria=items)
    assert [sample["scores"] for sample in samples] == pytest.approx(direct.rewards)


def test_references_tools_scores_and_unfinished_rollouts_are_sent(launch, sent):
    cells = {"answer": "red sea", "tools": [{"name": "refund"}], "banned": "fox"}
    prompts, probes = ([row | cells for row in rows] for rows in (PROMPTS, PROBES))
    options = {
        "reference_column": "answer",
        "tools_column": "tools",
        "scores": "{clean: tests/adapters/checks.py:without}",
        "rubric": "[is vivid, {score: clean, required: true}]",
    }
    arguments = [f"--rcrl.{option}={value}" for option, value in options.items()]
    worker = LocalWorker(launch(*arguments, prompts=prompts, probes=probes))
    samples = asyncio.run(worker.group(label="red sea", max_tokens=8))
    (group,) = (group for group in sent if group.split == "train")
    assert [(each.reference, each.tools) for each in sent] == [("red sea", cells["tools"])] * 4
    assert group.scores == {"clean": ["fox" not in text for text in group.completions]}
    assert group.unfinished == [n for n, sample in enumerate(samples) if sample["truncated"]]
    logs = samples[0]["extra_logs"]
    assert 0 < logs["rcrl/unfinished"] == len(group.unfinished) / 4
    assert logs["rcrl/score/clean"] == sum(group.scores["clean"]) / 4
    with pytest.raises(TrainingStopped, match="same prompt and 'answer' but differ"):
        launch(*arguments, prompts=[*prompts, prompts[0] | {"banned": "cat"}], probes=probes)


def test_a_prompt_opens_the_reasoning_though_the_first_did_not(launch, sent):
    samples = asyncio.run(LocalWorker(launch()).group(thinking=True))
    answers = [answer(sample["observation_tokens"]).partition("</think>")[2].strip() for sample in samples]
    assert [group.completions for group in sent if group.split == "train"] == [answers]


@pytest.mark.parametrize(
    ("extra", "rows", "message"),
    [
        ("--rollout.n_samples_per_prompt 1", {}, "samples 1 rollout"),
        ("--rollout.max_new_tokens 4096", {}, "exceed the judge's context"),
        ("--rcrl.criteria_column rubrics", {}, "no column 'rubrics'"),
        ("--data.prompt_dataset absent.jsonl", {}, "cannot read absent.jsonl"),
        ("", {"prompts": [row | {"images": ["a.png"]} for row in PROMPTS]}, "column 'images' holds media"),
        ("", {"probes": PROMPTS}, "are training prompts too"),
    ],
)
def test_a_wasted_run_is_stopped(launch, extra, rows, message):
    with pytest.raises(TrainingStopped, match=message):
        launch(*extra.split(), **rows)


def test_dividing_by_the_deviation_draws_a_caution(launch, caplog):
    launch("--algo.advantage.estimator", "group_norm")
    assert "estimator dr_grpo" in caplog.text


def test_the_launcher_hands_over_to_openrlhf_and_explains_a_fault(model, client, name, tmp_path, monkeypatch):
    commands = []
    monkeypatch.setattr(launcher.subprocess, "call", lambda command: commands.append(command) or 3)
    arguments = [*example_arguments(tmp_path, model), "--rcrl.run", name]
    assert launcher.main(arguments) == 3
    assert commands[0][1:4] == ["-m", "openrlhf.cli.train_ppo_ray", "--actor.model_name_or_path"]
    with pytest.raises(SystemExit, match="rcrl: mdoe: unknown field"):
        launcher.main([*arguments, "--rcrl.mdoe", "swiss"])


def test_the_repeated_defaults_are_openrlhfs():
    tree = ast.parse(Path(find_spec("openrlhf.cli.train_ppo_ray").origin).read_text())
    calls = [node for node in ast.walk(tree) if getattr(getattr(node, "func", None), "attr", "") == "add_argument"]
    theirs = {
        ast.unparse(call.args[0]).strip("-'"): ast.unparse(keyword.value)
        for call in calls
        for keyword in call.keywords
        if keyword.arg == "default"
    }
    assert {name: eval(theirs[name]) or None for name in launcher.DEFAULTS} == {
        name: default or None for name, default in launcher.DEFAULTS.items()
    }
