import json
import shutil
import subprocess
import sys
from statistics import fmean

import pytest
import torch
import yaml
from safetensors.torch import load_file

from rcrl_client import Conflict
from rcrl_client.launch import free_port
from rcrl_trainer.folder import claim
from rcrl_trainer.recipe import RecipeError, load_recipe
from rcrl_trainer.training import train
from tests.processes import clean_environment
from tests.trainer.conftest import logged

COMMAND = [sys.executable, "-m", "rcrl_trainer"]


def weights(checkpoint):
    return torch.cat([tensor.flatten() for tensor in load_file(checkpoint / "adapter_model.safetensors").values()])


def run_of(service, output):
    with service.client() as client:
        name = load_recipe(output / "recipe.yaml").run
        return client.get_run(name), client.history(name)


def test_a_run_follows_the_curriculum_and_logs_itself(recipe, url, service, tmp_path, capsys):
    train(recipe("steps=5", "judge.model=overridden/by-the-url"), tmp_path, url)
    run, history = run_of(service, tmp_path)
    assert (run.groups, run.latest_step) == (5, 4)
    assert logged(tmp_path, "rcrl/stage") == {1: 0, 2: 0, 3: 1, 4: 1, 5: 2}
    assert [(point.step, point.prompts) for point in history.progress] == [(2, 2), (4, 2), (5, 2)]
    assert logged(tmp_path, "eval_rcrl/win_rate") == pytest.approx({p.step: p.win_rate for p in history.progress})
    entropy = logged(tmp_path, "entropy")
    assert logged(tmp_path, "entropy_ratio")[5] == pytest.approx(entropy[5] / fmean(entropy.values()))
    assert list(logged(tmp_path, "reward").values()) == pytest.approx([0.5] * 5)
    assert logged(tmp_path, "repetition").keys() == logged(tmp_path, "completions/mean_length").keys() == entropy.keys()
    assert "win rate against the start" in capsys.readouterr().out


def test_the_policy_learns_what_the_judge_prefers(recipe, url, tmp_path):
    longer = ["steps=24", "checkpoint_every=24", "probes.every=24", "probes.rollouts=4", "reward.steps_per_stage=8"]
    # With one group a step, an unlucky seed ends near the bar.
    train(recipe(*longer, "group_size=8", "groups_per_step=3", "batch_size=24", "learning_rate=0.03"), tmp_path, url)
    assert logged(tmp_path, "eval_rcrl/win_rate")[24] > 0.8


def test_a_resume_after_a_cut_off_checkpoint_ends_like_an_unbroken_run(recipe, url, service, tmp_path):
    train(recipe("steps=6"), tmp_path, url)
    unbroken, ratios = weights(tmp_path / "checkpoint-6"), logged(tmp_path, "entropy_ratio")
    assert not torch.allclose(unbroken, weights(tmp_path / "checkpoint-2"))
    shutil.rmtree(tmp_path / "checkpoint-6")
    (tmp_path / "checkpoint-4/trainer_state.json").write_text('{"global_st')

    train(recipe("steps=6"), tmp_path, url)
    assert torch.allclose(weights(tmp_path / "checkpoint-6"), unbroken)
    assert list(logged(tmp_path, "rcrl/stage").values()) == [0, 0, 1, 1, 2, 2]
    assert logged(tmp_path, "entropy_ratio") == pytest.approx(ratios)
    run, history = run_of(service, tmp_path)
    assert (run.groups, [point.step for point in history.progress]) == (6, [2, 4, 6])


def test_a_folder_is_never_continued_under_another_recipe(recipe, url, tmp_path, capsys):
    train(recipe("steps=1"), tmp_path, url)
    with pytest.raises(RecipeError, match="another reward, kl"):
        train(recipe("kl=0.1", "reward.mode=swiss"), tmp_path, url)
    train(recipe("steps=1"), tmp_path, url)
    assert "at step 1 already" in capsys.readouterr().out


def test_amend_resumes_under_a_fixed_and_a_new_criterion(recipe, url, service, tmp_path):
    train(recipe("steps=2", "reward.rubric=[is vivd]"), tmp_path, url)
    fixed = ["reward.rubric=[is vivid, {score: length}]", "scores.length=builtins:len"]
    with pytest.raises(Conflict, match="same command with --amend"):
        train(recipe(*fixed), tmp_path, url)
    with pytest.raises(RecipeError, match=r"set reward\.steps_per_stage=2"):
        train(recipe(*fixed, "reward.steps_per_stage=3"), tmp_path, url, amend=True)
    train(recipe(*fixed, "steps=3"), tmp_path, url, amend=True)
    train(recipe(*fixed), tmp_path, url)
    run, history = run_of(service, tmp_path)
    assert [amendment.step for amendment in run.amendments] == [2]
    assert [point.step for point in history.progress] == [2, 3, 4]
    assert list(logged(tmp_path, "rcrl/stage").values()) == [0, 0, 1, 1]
    assert load_recipe(tmp_path / "recipe.yaml").reward == recipe(*fixed).reward


def test_a_resume_follows_an_amendment_made_on_the_service(recipe, url, service, tmp_path):
    def resume(rubric, steps):
        train(recipe(f"reward.rubric=[{rubric}]", f"steps={steps}", "probes.count=0"), tmp_path, url)
        return [criterion.description for criterion in run_of(service, tmp_path)[0].criteria]

    resume("is vivd", 1)
    with service.client() as client:
        client.amend_run(run_of(service, tmp_path)[0].name, rubric=["is vivid"])
    assert resume("is vivd", 2) == resume("is vivid", 3) == ["is vivid"]
    assert run_of(service, tmp_path)[0].groups == 3


def test_a_folder_of_the_first_release_resumes(recipe, url, service, tmp_path):
    # Its recipe has no `scores`, and its adapter gave the run a `reasoning` that the recipe does not name.
    train(recipe("steps=1", "probes.count=0", "reward.reasoning=none"), tmp_path, url)
    saved = yaml.safe_load((tmp_path / "recipe.yaml").read_text())
    del saved["scores"], saved["reward"]["reasoning"]
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(saved))
    train(recipe("steps=2", "probes.count=0"), tmp_path, url)
    run, _ = run_of(service, tmp_path)
    assert (run.groups, run.settings.reasoning, run.amendments) == (2, "none", [])


def test_a_folder_takes_one_training_at_a_time(recipe, url, tmp_path):
    with claim(recipe(), tmp_path), pytest.raises(RecipeError, match="another training is running"):
        train(recipe(), tmp_path, url)


def test_bonuses_and_the_kl_term_each_change_the_update(recipe, url, tmp_path):
    results = []
    for number, change in enumerate(["kl=0", "kl=10", "bonuses.exploration=0.1", "bonuses.usefulness=0.1"]):
        train(recipe("steps=2", "probes.count=0", change), tmp_path / str(number), url)
        results.append(weights(tmp_path / str(number) / "checkpoint-2"))
    assert not any(torch.allclose(results[0], other) for other in results[1:])


def test_prompts_bring_their_own_criteria(recipe, url, tmp_path):
    rubrics = [{"criterion": "rhymes", "points": 2}, {"criterion": "rambles", "points": -1}]
    (tmp_path / "own.jsonl").write_text(json.dumps({"prompt": "write sea", "rubrics": rubrics}))
    train(recipe(f"prompts={tmp_path / 'own.jsonl'}", "own_criteria=true"), tmp_path, url)
    assert list(logged(tmp_path, "rcrl/stage").values()) == [0, 0, 0, 0]  # The curriculum would reach stage 1.


def test_two_ranks_share_one_service_of_their_own_and_one_rank_resumes(recipe, recipe_file, service, tmp_path):
    changes = ["judge.engine=openai", f"judge.engine_url={service.engine.url}"]
    changes += ["bonuses.exploration=0.1", "bonuses.usefulness=0.1"]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launch += ["--master-addr=127.0.0.1", f"--master-port={free_port()}", "-m", "rcrl_trainer"]
    arguments = ["run", recipe_file, "--steps=2", "--output", tmp_path, *(f"--set={change}" for change in changes)]
    environment = clean_environment(GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo")
    done = subprocess.run(launch + arguments, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("The trained adapter") == 1
    assert list(logged(tmp_path, "rewards/exploration/mean").values()) == pytest.approx([0, 0], abs=1e-4)

    train(recipe(*changes), tmp_path)
    assert list(logged(tmp_path, "rcrl/stage").values()) == [0, 0, 1, 1]
    # A win rate needs the references that the first service stored.
    assert logged(tmp_path, "eval_rcrl/win_rate").keys() == {2, 4}


def test_an_error_is_one_line():
    done = subprocess.run([*COMMAND, "run", "tiny", "--set", "stepz=1"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "error: recipe tiny: stepz: unknown field\n")


def test_help_does_not_import_torch():
    done = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "transformers", "datasets", "matplotlib"}
    assert all(command in done.stdout for command in ("run", "show", "prompts", "eval"))
