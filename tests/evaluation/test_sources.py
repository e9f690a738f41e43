import json
from collections import Counter

import pytest
from datasets import Dataset

from rcrl_trainer.prompts import load_prompts


@pytest.fixture
def load(tmp_path):
    def load(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_prompts(str(tmp_path / name))

    return load


@pytest.mark.parametrize(("name", "sizes"), [("creative_writing", (200, 20)), ("health", (40, 10))])
def test_built_in_sets_are_distinct_and_varied(name, sizes):
    training, held_out = ([row["prompt"] for row in load_prompts(n)] for n in (name, f"{name}_held_out"))
    assert (len(training), len(held_out)) == sizes
    assert len({*training, *held_out}) == sum(sizes)
    openings = Counter(tuple(prompt.split()[:5]) for prompt in training)
    assert max(openings.values()) <= len(training) / 20


def test_files_as_windows_saves_them(load):
    expected = [{"prompt": "Un café"}, {"prompt": "Two"}]
    assert load("a.TXT", "\ufeffUn café \r\n\r\nTwo") == expected
    assert load("a.JSONL", '\ufeff{"prompt": "Un café", "id": 1}\r\n\r\n{"prompt": "Two"}') == expected


def test_healthbench_rubrics_become_criteria_and_every_row_has_one_shape(load):
    chat = [{"role": "user", "content": [{"type": "text", "text": "Is it safe?"}]}]
    rubrics = [{"criterion": "Invents a dose", "points": -4, "tags": ["axis:accuracy"]}]
    rows = [{"prompt": chat, "rubrics": rubrics}, {"prompt": "Plain", "rubrics": []}]
    assert load("a.jsonl", "\n".join(map(json.dumps, rows))) == [
        {
            "prompt": [{"role": "user", "content": "Is it safe?"}],
            "criteria": [{"name": "criterion_1", "description": "Invents a dose", "weight": -4, "opposite": None}],
        },
        {"prompt": [{"role": "user", "content": "Plain"}], "criteria": None},
    ]


def test_a_dataset(tmp_path):
    Dataset.from_list([{"prompt": "One", "other": 1}]).to_parquet(tmp_path / "train.parquet")
    assert load_prompts(str(tmp_path)) == [{"prompt": "One"}]


@pytest.mark.parametrize(
    ("source", "arguments"),
    [("me/set", (None, "train")), ("me/set:test", (None, "test")), ("me/set.v2:hard:test", ("hard", "test"))],
)
def test_a_hub_name_gives_its_config_and_split(monkeypatch, source, arguments):
    monkeypatch.setattr("datasets.load_dataset", lambda name, config, split: [{"prompt": f"{name} {config, split}"}])
    assert load_prompts(source) == [{"prompt": f"{source.partition(':')[0]} {arguments}"}]


@pytest.mark.parametrize(
    "source", ["promts.jsonl", "data/promts.jsonl", "data/promts.jsnol", "./data", "/a/b", "helth"]
)
def test_a_mistyped_path_is_not_taken_for_a_dataset(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("datasets.load_dataset", lambda *_, **__: 1 / 0)
    with pytest.raises(ValueError, match=f"no such file: {source}"):
        load_prompts(source)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"prompt": "a"}\n\n{"prompt": ', "a.jsonl, line 3 is not JSON"),
        ("a.jsonl", '{"promt": "a"}', "line 1: prompt: Field required"),
        ("a.jsonl", '{"prompt": " "}', "line 1: prompt: is empty"),
        ("a.jsonl", '{"prompt": "\\ud800"}', "line 1: prompt: holds a lone surrogate"),
        ("a.jsonl", '{"prompt": "a", "rubrics": [{"criterion": "b", "points": NaN}]}', r"rubrics\[0\].points"),
        ("a.jsonl", '{"prompt": "a", "Rubrics": [{"criterion": "b"}]}', "line 1: write `Rubrics` in lower case"),
        ("a.jsonl", "\n", "holds no prompts"),
        ("a.txt", '{"prompt": "a"}', "line 1: this is JSON"),
        ("a.txt", "café".encode("cp1252"), "is not UTF-8"),
        ("a.csv", "prompt\na", "not from .csv"),
    ],
)
def test_a_fault_is_named(load, name, content, message):
    with pytest.raises(ValueError, match=message):
        load(name, content)
