import numpy as np
import pytest

from rcrl_client import Group, TrainingStopped
from rcrl_client.adapters.columns import Columns
from rcrl_client.adapters.datasets import check_rows
from rcrl_client.adapters.scores import ScoreFunctions

CLOCK, REFUND = ({"type": "function", "function": {"name": name}} for name in ("clock", "refund"))


@pytest.mark.parametrize("cell", ['["is kind"]', np.array(["is kind"]), [{"description": "is kind", "x": None}]])
def test_criteria_cells(cell):
    group = Group(prompt="", completions=[""], **Columns("rubric").read({"rubric": cell}))
    assert [criterion.description for criterion in group.criteria] == ["is kind"]


@pytest.mark.parametrize("cell", [None, [], ""])
def test_an_empty_cell_gives_nothing(cell):
    assert Columns("cell", "cell", "cell").read({"cell": cell}) == {}


@pytest.mark.parametrize(
    ("cell", "known"),
    [("Oslo", {"reference": "Oslo"}), (0, {"reference": "0"}), (["é"], {"reference": '["é"]'}), (float("nan"), {})],
)
def test_a_reference_may_be_any_value_inside_a_column(cell, known):
    assert Columns(reference="reward_model.ground_truth").read({"reward_model": {"ground_truth": cell}}) == known


def test_a_rows_own_tools_replace_the_trainers():
    columns = Columns(tools="tools")
    assert columns.read({"tools": [REFUND]}, [CLOCK]) == {"tools": [REFUND]}
    assert columns.read({"tools": None}, [CLOCK]) == {"tools": [CLOCK]}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (Columns(tools="tools"), r"column 'tools', row 1: tools\[0\]: a tool needs a `name`"),
        (Columns(reference="extra.answr"), "no column 'extra.answr'"),
        (Columns("rubric"), "column 'rubric', row 1: scores: has no 'valid'"),
    ],
)
def test_a_faulty_row_is_named(columns, message):
    row = {"tools": [{"description": "Refund."}], "extra": {"answer": 1}, "rubric": [{"score": "valid"}]}
    with pytest.raises(TrainingStopped, match=message):
        check_rows([row], columns, ScoreFunctions())
