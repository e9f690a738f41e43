import asyncio

import numpy as np
import pytest

from rcrl_client import TrainingStopped
from rcrl_client.adapters.rollouts import SampledRollout, spoken
from rcrl_client.adapters.scores import ScoreFunctions

TURNS = [spoken("Wait."), {"role": "tool", "content": "ok"}, spoken("four")]
ROLLOUTS = [SampledRollout([spoken("4")], [1, 2]), SampledRollout(TURNS, [1, 2, 3], unfinished=True)]


def applied(sources):
    return ScoreFunctions(sources).apply(["2+2?"] * 2, ROLLOUTS, [{"solution": "4", "other": 0}] * 2)


def in_the_style_of_trl(completions, completion_ids, **columns):
    assert (completion_ids, columns["prompts"]) == ([[1, 2], [1, 2, 3]], ["2+2?"] * 2)
    return np.array([a == b for a, b in zip(completions, columns["solution"], strict=True)])


async def awaited(answer):
    await asyncio.sleep(0)
    return answer == "four"


@pytest.mark.parametrize(
    ("function", "numbers"),
    [
        (len, [1, 4]),
        (lambda text, solution: text == solution, [1, 0]),
        (lambda tokens, budget=2: np.float32(budget - tokens), [0, -1]),
        (lambda answer, prompt, turns, unfinished: len(prompt) + len(turns) + unfinished, [5, 8]),
        (lambda answer, **rest: rest["tokens"], [2, 3]),
        (in_the_style_of_trl, [1, 0]),
        (awaited, [0, 1]),
    ],
)
def test_a_function_gets_what_it_names(function, numbers):
    assert [rollout.scores for rollout in applied({"it": function})] == [{"it": number} for number in numbers]


@pytest.mark.parametrize(
    ("function", "fault"),
    [
        (lambda answer: None, "returned None"),
        (lambda answer: float("nan"), "returned nan"),
        (lambda answer: answer, "returned str"),
        (lambda answer: 10**400, "not a finite number"),
        (lambda completions: [1], "a list of 2 numbers"),
        (lambda completions: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_anything_but_a_number_marks_the_rollout(function, fault):
    assert all(fault in rollout.fault and not rollout.scores for rollout in applied({"it": function}))


def test_functions_are_named_and_imported(tmp_path):
    (tmp_path / "checks.py").write_text("def digits(answer):\n    return answer.isdigit()\n")
    first, _ = applied([f"{tmp_path}/checks.py:digits", "builtins:len", awaited])
    assert first.scores == {"digits": 1, "len": 1, "awaited": 0}


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ([lambda answer: 1], "a name of its own"),
        ([len, len], "a name of its own"),
        ("absent.py:check", "cannot load absent.py:check"),
        ("json:absent", "cannot load json:absent"),
        ("checks.py", "not a function, FILE.py:NAME or MODULE:NAME"),
        ({"it": lambda answer, soluton: 1}, "takes `soluton`, which is neither a column"),
    ],
)
def test_a_mistake_is_named(sources, message):
    with pytest.raises(TrainingStopped, match=message):
        applied(sources)
