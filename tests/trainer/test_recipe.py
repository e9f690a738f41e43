import pytest

from rcrl_client import RunSettings
from rcrl_client.launch import service_settings
from rcrl_trainer import grpo_config
from rcrl_trainer.grpo_config import grpo_arguments, lora_config, split_step
from rcrl_trainer.prompts import load_prompts
from rcrl_trainer.recipe import RecipeError, built_in_recipes, load_recipe, parse_overrides
from reward_service.curriculum.plan import Plan
from reward_service.curriculum.weights import for_group, wordings
from reward_service.judge.config import JudgeConfig
from reward_service.settings import Settings


def overridden(*assignments, name="creative_writing"):
    return load_recipe(name, parse_overrides(assignments))


def test_the_main_recipe_is_the_papers(tmp_path):
    recipe = load_recipe("creative_writing")
    expected = {
        "max_steps": 1300,
        "loss_type": "dr_grpo",
        "scale_rewards": "none",
        "beta": 0,
        "num_generations": 8,
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 4,
        "max_completion_length": 1024,
        "top_p": 0.8,
        "top_k": 20,
        "learning_rate": 5e-6,
        "lr_scheduler_type": "cosine",
        "warmup_steps": 50,
        "chat_template_kwargs": {"enable_thinking": False},
    }
    arguments, lora = grpo_arguments(recipe, tmp_path, ranks=1), lora_config(recipe)
    assert {key: arguments[key] for key in expected} == expected
    assert (lora.r, lora.lora_alpha, lora.lora_dropout, len(lora.target_modules)) == (32, 32, 0.05, 7)


@pytest.mark.parametrize("name", sorted(set(built_in_recipes()) - {"tiny"}))
def test_the_papers_recipes_use_hard_verdicts_without_thinking_and_reach_the_last_stage(name):
    recipe = load_recipe(name)
    settings = Plan.of(RunSettings(**recipe.reward)).settings
    assert (settings.verdicts, recipe.thinking) == ("hard", False)
    assert recipe.steps == 13 * settings.steps_per_stage


def test_no_two_recipes_are_the_same():
    assert len({load_recipe(name).to_yaml() for name in built_in_recipes()}) == len(built_in_recipes()) == 12


def tournament(settings, size):
    """How many views a group takes, and how many rollouts each shows."""
    if settings.mode == "absolute":
        return size, 1
    swiss = (settings.swiss_rounds or (size - 1).bit_length() + 1) * ((size + 1) // 2)
    return min(size * (size - 1), swiss if settings.mode == "swiss" else size**2), 2


@pytest.mark.parametrize("name", built_in_recipes())
def test_probes_add_under_a_tenth_to_the_judges_work(name):
    recipe = load_recipe(name)
    plan, probes = Plan.of(RunSettings(**recipe.reward)), recipe.probes

    def work(step, size, against_start):
        """Verdicts, and rollouts shown: the costs that dominate with short and with long rollouts."""
        asked = len(wordings(for_group(plan, min(step // plan.max_steps, plan.stage_count - 1), step, "seed")))
        views, shown = tournament(plan.settings, size)
        extra = size * min(2, size) * 2 if against_start else 0
        return views * asked + extra * (asked + 1), views * shown + extra * 2

    probe_steps = {*range(0, recipe.steps, probes.every), recipe.steps}
    training = [work(step, recipe.group_size, False) for step in range(recipe.steps)] * recipe.groups_per_step
    probing = [work(step, probes.rollouts, step > 0) for step in probe_steps] * probes.count
    assert len(probe_steps) >= 4
    assert 4 <= probes.count <= len(load_prompts(f"{recipe.prompts}_held_out"))
    for cost in (0, 1):
        assert 0 < sum(each[cost] for each in probing) < 0.1 * sum(each[cost] for each in training)


def test_any_key_can_be_overridden_and_its_neighbours_stay():
    recipe = overridden("reward.mode=swiss", "lora.rank=8", "learning_rate=1e-4", "trl.weight_decay=1e-2")
    assert recipe.reward == {"rubric": "creative_writing", "mode": "swiss", "verdicts": "hard"}
    assert (recipe.lora.rank, recipe.lora.alpha, recipe.learning_rate) == (8, 32, 1e-4)
    assert recipe.trl == {"weight_decay": 0.01}


def test_a_file_as_windows_saves_it_extends_its_neighbour(tmp_path):
    (tmp_path / "base.yaml").write_text("extends: health\nkl: 0.5\n")
    (tmp_path / "mine.yaml").write_bytes("extends: base.yaml\r\n\r\nsteps: 7\r\n".encode("utf-8-sig"))
    assert load_recipe(tmp_path / "mine.yaml") == overridden("steps=7", "kl=0.5", name="health")


def test_a_rubric_file_becomes_part_of_the_recipe(tmp_path):
    (tmp_path / "rubric.yaml").write_text("steps_per_stage: 9\ncriteria:\n- description: rhymes\n")
    recipe = overridden(f"reward.rubric={tmp_path / 'rubric.yaml'}")
    (tmp_path / "rubric.yaml").unlink()
    (tmp_path / "saved.yaml").write_text(recipe.to_yaml())
    assert load_recipe(tmp_path / "saved.yaml") == recipe
    assert (recipe.reward["steps_per_stage"], recipe.reward["rubric"][0]["description"]) == (9, "rhymes")


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        ("stepz=3", "stepz: unknown field"),
        ("steps", "KEY=VALUE"),
        ("group_size=1", "group_size"),
        ("learning_rate=.nan", "learning_rate"),
        ("reward.mode=swis", "reward: mode"),
        ("reward.groups_per_step=2", "sends the step itself"),
        ("reward.pacing=adaptive probes.count=0", "needs probes"),
        ("judge.modle=x", "`modle` is not one of"),
        ("judge.token=hunter2", "`token` is not one of"),
        ("judge.engine_key=hunter2", "RCRL_ENGINE_KEY"),
        ("judge.engine_url=http://me:hunter2@judge.invalid", "RCRL_ENGINE_URL"),
    ],
)
def test_a_bad_override_is_named(assignments, message):
    with pytest.raises(RecipeError, match=message) as caught:
        overridden(*assignments.split())
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "key: value"),
        (b"extends: tiny\nsteps: [1\n", "line 3"),
        (b"extends: tiny\nreward: {mode: swiss}\nreward: {verdicts: hard}\n", "line 3: `reward` is given twice"),
        (b"extends: mine.yaml\n", "circle"),
        (b"extends: tinny\n", "no such file"),
        (b"model: caf\xe9\n", "not UTF-8"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, content, message):
    (tmp_path / "mine.yaml").write_bytes(content)
    with pytest.raises(RecipeError, match=message):
        load_recipe(tmp_path / "mine.yaml")


def test_the_judges_settings_are_the_services():
    assert JudgeConfig.model_fields.keys() <= service_settings() < Settings.model_fields.keys()


def test_a_plain_list_of_descriptions_is_a_rubric():
    rubric = overridden("reward.rubric=[rhymes, scans]").reward["rubric"]
    assert [criterion["description"] for criterion in rubric] == ["rhymes", "scans"]


@pytest.mark.parametrize(("ranks", "expected"), [(1, (2, 4)), (2, (2, 2)), (4, (2, 1)), (8, (1, 1))])
def test_a_step_holds_the_same_rollouts_on_any_number_of_ranks(ranks, expected):
    assert split_step(8, ranks, 2) == expected


def test_what_trl_cannot_run_is_refused(tmp_path):
    with pytest.raises(RecipeError, match="evenly by 3"):
        grpo_arguments(overridden(), tmp_path, ranks=3)
    with pytest.raises(RecipeError, match=r"trl\.betta"):
        grpo_arguments(overridden("trl.betta=1"), tmp_path, ranks=1)


@pytest.mark.parametrize(("gpu", "installed"), [(True, True), (True, False), (False, True)])
def test_vllm_generates_only_on_a_gpu_that_has_it(tmp_path, monkeypatch, gpu, installed):
    monkeypatch.setattr(grpo_config, "has_gpu", lambda: gpu)
    monkeypatch.setattr(grpo_config, "find_spec", lambda name: object() if installed else None)
    assert grpo_arguments(overridden("precision=bf16"), tmp_path, ranks=1)["use_vllm"] == (gpu and installed)


def test_vllms_rollouts_are_weighted_token_by_token_and_none_is_dropped(tmp_path):
    mode = "vllm_importance_sampling_mode"
    assert grpo_arguments(overridden(), tmp_path, ranks=1)[mode] == "token_truncate"
    assert grpo_arguments(overridden(f"trl.{mode}=sequence_mask"), tmp_path, ranks=1)[mode] == "sequence_mask"
