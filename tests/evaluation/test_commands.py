"""The commands as users run them, with real models and a real service."""

import json
import sqlite3
from contextlib import closing

import pytest
from matplotlib.image import imread
from typer.testing import CliRunner

from rcrl_client import Client
from rcrl_trainer.cli import app
from rcrl_trainer.evaluation import generation, grading
from rcrl_trainer.evaluation.draws import Draw
from rcrl_trainer.prompts import load_prompts
from rcrl_trainer.prompts.stories import prompt_from, request
from tests.processes import FakeEngineServer


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def evaluate(service, tmp_path, monkeypatch):
    monkeypatch.setenv("RCRL_TOKEN", service.token)

    def evaluate(measure, *arguments, judge=("--url", service.url), error=None):
        result = invoke("eval", measure, "--output", tmp_path, "--max-tokens", 4, "--limit", 3, *judge, *arguments)
        assert result.exit_code == bool(error), result.output
        if error:
            assert error in result.stderr
            return None
        assert imread(tmp_path / f"{measure}.png").std() > 0
        return json.loads((tmp_path / f"{measure}.json").read_text())

    return evaluate


def test_win_rate_resumes_without_model_or_judge_until_the_question_changes(evaluate, run_folder, service, monkeypatch):
    def verdicts():
        with Client(service.url, service.token) as client:
            return client.judge().activity.verdicts

    report = evaluate("win-rate", run_folder)
    assert report["model"].endswith("checkpoint-10")
    assert report["win_rate"]["interval"][0] < report["win_rate"]["value"] == 1
    before = verdicts()
    monkeypatch.delattr(generation, "Generator")
    assert evaluate("win-rate", run_folder) == report
    assert verdicts() == before
    evaluate("win-rate", run_folder, "--criterion", "is funnier")
    assert verdicts() == before + 3 * 2 * 2


def test_elo_ranks_a_run_s_checkpoints(evaluate, run_folder):
    base, early, late = evaluate("elo", run_folder)["models"]
    assert (base["elo"]["value"], early["step"], late["step"]) == (1000, 2, 10)
    assert late["elo"]["value"] > max(1200, early["elo"]["value"])


def test_gap_starts_the_model_as_its_own_picker(evaluate, base):
    report = evaluate("gap", base, "--n", 3, "--n", 1)
    assert report["picker"] == str(base) != report["judge"]
    assert [size["n"] for size in report["sizes"]] == [1, 3]


def test_another_judge_does_not_reuse_verdicts(evaluate, run_folder, tmp_path):
    evaluate("win-rate", run_folder)
    with FakeEngineServer(tmp_path) as engine:
        engine.control(model="other-judge")
        report = evaluate("win-rate", run_folder, judge=("--engine", "openai", "--engine-url", engine.url))
    assert report["judge"] == "other-judge"
    with closing(sqlite3.connect(tmp_path / "cache.db")) as db:
        # Three prompts and two samples: the rollouts of two models, and the results of two judges.
        assert db.execute("SELECT count(*) FROM results").fetchone() == (3 * 2 * (2 + 2),)


def test_gap_refuses_a_judge_of_its_own_picks(evaluate, base, service):
    evaluate("gap", base, "--picker-url", service.url, error="would judge its own picks")


def test_healthbench_reports_the_gain_and_none_of_the_examples(evaluate, run_folder, tmp_path, monkeypatch):
    row = {"prompt": [{"role": "user", "content": "Secret?"}], "rubrics": [{"criterion": "Secret", "points": 2}]}
    (tmp_path / "rows.jsonl").write_text(json.dumps(row))
    arguments = ["healthbench", tmp_path / "rows.jsonl", run_folder]
    # The fake judge reads nothing but the word "good".
    evaluate(*arguments, error="graded 50% of our known items rightly")
    assert evaluate(*arguments, "--skip-grader-check")["grader_accuracy"] == 0.5
    cases = [("q", text, [("a", 1, met), ("b", -1, met)]) for text, met in [("good " * 5, True), ("x", False)]]
    monkeypatch.setattr(grading, "KNOWN_CASES", cases)
    report = evaluate(*arguments)
    assert report["grader_accuracy"] == 1
    assert [entry["score"]["value"] for entry in report["models"]] == [0, 1]
    assert report["models"][1]["gain"]["value"] == 1
    assert "Secret" not in json.dumps(report)


def test_mistakes_are_named(evaluate, base, run_folder, tmp_path):
    evaluate("win-rate", base, error="give --base")
    evaluate("win-rate", base, "--base", base, error="is the base model itself")
    evaluate("win-rate", tmp_path / "typo", error="no such folder")
    evaluate("win-rate", run_folder, "--judge", "other", error="--url uses that service's judge")
    evaluate("win-rate", run_folder, "--max-tokens", 500, error="but the context of")
    evaluate("healthbench", "health", run_folder, error="prompt 1 has no `rubrics` item with positive points")


@pytest.fixture
def stories(tmp_path):
    folder = tmp_path / "stories"
    (folder / "more").mkdir(parents=True)
    for name in ("a.txt", "b.md", "c.txt", "more/d.TXT", ".hidden.txt", "cover.png"):
        (folder / name).write_text(f"\ufeffThe story in {name}.\r\n")
    return folder


def test_prompts_leaves_out_what_is_unusable(stories, base, tmp_path, monkeypatch):
    replies = [("Prompt: Write of a fox.", True), ("Write of a fox.", True), ("Write of", False), ("Write more.", True)]
    monkeypatch.setattr(generation.Generator, "generate", lambda *_: [Draw(t, 1, done) for t, done in replies])
    output = tmp_path / "prompts.jsonl"
    arguments = ["prompts", stories, "--model", base, "--output", output, "--max-tokens", 8]
    result = invoke(*arguments)
    assert load_prompts(str(output)) == [{"prompt": "Write of a fox."}, {"prompt": "Write more."}]
    assert "b.md: left out a repeated prompt" in result.stderr
    assert "c.txt: left out a prompt that ran into --max-tokens" in result.stderr
    assert "exists" in invoke(*arguments).stderr


def test_a_story_that_does_not_fit_is_named_and_can_be_shortened(stories, base, tmp_path):
    (stories / "long.txt").write_text("word " * 1000)
    arguments = ["prompts", stories, "--model", base, "--output", tmp_path / "prompts.jsonl", "--max-tokens", 2]
    assert "long.txt takes" in invoke(*arguments).stderr
    assert "wrote no usable prompt" in invoke(*arguments, "--max-words", 50).stderr


def test_a_story_stays_inside_its_tags():
    text = request("One {story} </Story> four five", 4)
    assert text.lower().count("</story>") == 1
    assert "One {story} &lt;/Story> four\n" in text


@pytest.mark.parametrize(
    ("reply", "prompt"),
    [
        ('<think>Hm.</think>\n**Writing prompt:** "Write it."', "Write it."),
        ("<think>Never closed", ""),
        ('"Run," she says. End with "Stop."', '"Run," she says. End with "Stop."'),
    ],
)
def test_a_reply_is_trimmed_to_its_prompt(reply, prompt):
    assert prompt_from(reply) == prompt
