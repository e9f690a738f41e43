import json

import pytest
import yaml

from rcrl_trainer.recipe import load_recipe, parse_overrides
from tests.adapters import tiny


def policy():
    """LoRA leaves the head alone, so it is scaled up enough to let the policy favour a word."""
    model = tiny.policy()
    model.lm_head.weight.data *= 15
    return model


@pytest.fixture(scope="session")
def recipe_file(tmp_path_factory):
    """A recipe for a random one-layer policy, with a stage every two steps."""
    folder = tmp_path_factory.mktemp("recipe")
    (folder / "prompts.txt").write_text(
        "".join(f"write {one} {two}\n" for one in tiny.WORDS[2:8] for two in tiny.WORDS[2:6])
    )
    policy().save_pretrained(folder / "policy")
    tiny.tokenizer().save_pretrained(folder / "policy")
    recipe = {
        "model": str(folder / "policy"),
        "prompts": str(folder / "prompts.txt"),
        "steps": 4,
        "reward": {"rubric": tiny.RUBRIC, "steps_per_stage": 2},
        "group_size": 4,
        "max_rollout_tokens": 8,
        "top_p": 1.0,
        "learning_rate": 0.01,
        "lr_schedule": "constant",
        "warmup_steps": 0,
        "lora": {"rank": 4, "dropout": 0.0},
        "probes": {"count": 2, "every": 2},
        "checkpoint_every": 2,
        "precision": "fp32",
        "trl": {"generation_kwargs": {"suppress_tokens": [5, 6]}},  # Think tags.
    }
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    return folder / "recipe.yaml"


@pytest.fixture
def recipe(recipe_file):
    return lambda *assignments: load_recipe(recipe_file, parse_overrides(assignments))


@pytest.fixture
def url(service, monkeypatch):
    monkeypatch.setenv("RCRL_TOKEN", service.token)
    return service.url


def logged(output, key):
    """{step: value} from a run's metrics file."""
    entries = map(json.loads, (output / "metrics.jsonl").read_text().splitlines())
    pairs = [(entry["step"], entry[key]) for entry in entries if key in entry]
    assert len(dict(pairs)) == len(pairs), "a step is logged twice"
    return dict(pairs)
