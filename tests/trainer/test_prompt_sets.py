import pytest

from rcrl_trainer.prompt_sets import prompt_sets
from rcrl_trainer.prompts import load_prompts
from rcrl_trainer.recipe import RecipeError
from tests.adapters import tiny


def texts(rows):
    return {row["prompt"][0]["content"] for row in rows}


def test_probes_are_held_out_of_a_users_prompts_alike_under_every_seed(recipe):
    rows, probes = prompt_sets(recipe(), tiny.tokenizer())
    assert (len(rows), len(probes), len(texts(rows + probes))) == (22, 2, 24)
    assert prompt_sets(recipe("seed=5"), tiny.tokenizer()) == (rows, probes)


def test_a_built_in_set_brings_its_own_probes(recipe):
    rows, probes = prompt_sets(recipe("prompts=creative_writing"), tiny.tokenizer())
    assert len(rows) == 200
    assert texts(probes) < {row["prompt"] for row in load_prompts("creative_writing_held_out")} - texts(rows)


def test_long_prompts_are_left_out_and_counted(recipe, tmp_path, caplog):
    (tmp_path / "prompts.txt").write_text("write sea\n" + "fox " * 30)
    source = f"prompts={tmp_path / 'prompts.txt'}"
    rows, _ = prompt_sets(recipe(source, "max_prompt_tokens=20"), tiny.tokenizer())
    assert texts(rows) == {"write sea"}
    assert "1 of 2" in caplog.text
    with pytest.raises(RecipeError, match="every prompt"):
        prompt_sets(recipe(source, "max_prompt_tokens=2"), tiny.tokenizer())


def test_a_base_model_gets_plain_text(recipe):
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = None
    assert all(row["prompt"].startswith("write") for row in prompt_sets(recipe(), tokenizer)[0])


def test_own_criteria_need_prompts_that_have_them(recipe):
    with pytest.raises(RecipeError, match="prompt 1 has no criteria"):
        prompt_sets(recipe("own_criteria=true"), tiny.tokenizer())
