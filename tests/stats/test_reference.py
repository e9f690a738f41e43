import json

import pytest

from benchmarks.reference import measure, sample, summary
from reward_service import LocalScorer
from tests.fakes.judge import FakeJudge


def test_the_change_has_agresti_and_mins_interval():
    figures = summary([(0, 1)] * 8 + [(1, 0)] * 2 + [(1, 1)] * 10)
    assert (figures["without"]["value"], figures["with"]["value"], figures["change"]["value"]) == (0.6, 0.9, 0.3)
    assert figures["change"]["interval"] == pytest.approx((0.0001, 0.5453), abs=1e-3)


def test_one_short_pair_of_each_prompt_is_judged_both_ways(tmp_path):
    rows = [
        {"prompt": p, "chosen": c, "rejected": "good", "reference": "r"} for p in "abc" for c in ("x", "y", "z" * 9)
    ]
    (tmp_path / "f").write_text("\n".join(map(json.dumps, rows)))
    drawn = sample(tmp_path / "f", 0, 7)
    assert sorted(row["prompt"] for row in drawn) == list("abc")
    assert {row["chosen"] for row in drawn} <= {"x", "y"}
    judge = FakeJudge(lambda rollout, _: (rollout == "good") != bool(judge.last_case.typed_task.reference))
    with LocalScorer(judge=judge) as scorer:
        figures = measure(scorer, drawn, "is better", 2)
    assert (figures["pairs"], figures["without"]["value"], figures["with"]["value"], figures["mended"]) == (2, 0, 1, 2)
