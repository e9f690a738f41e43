import pytest
from pydantic import ValidationError

from rcrl_client import Group, Rubric
from rcrl_client.schemas import Message, explain


def test_fields_that_are_not_used_leave_a_groups_digest_alone():
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "f"}}]}
    assert Group(prompt="p", completions=[[call]], criteria=["d"]).model_dump_json() == (
        '{"prompt":"p","completions":[[{"role":"assistant","content":null,"tool_calls":[{"function":{"name":"f",'
        '"arguments":null}}],"reasoning_content":null}]],"step":null,"run":"default","fingerprint":null,"id":null,'
        '"split":"train","mode":null,"criteria":[{"name":"criterion_1","description":"d","weight":1.0,"opposite":null}]}'
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"scores": {"valid": [1]}}, "scores.valid: has 1 number(s) for 2 rollout(s)"),
        ({"scores": {"valid": [1, float("nan")]}}, "scores.valid[1]: Input should be a finite number"),
        ({"unfinished": [2]}, "unfinished: positions count from 0"),
        ({"unfinished": [False, True]}, "unfinished[0]: must be a whole number"),
        ({"criteria": [{"score": "valid"}]}, "scores: has no 'valid'"),
        ({"criteria": [{"description": "is kind", "required": True}]}, "criteria[0]: `required` needs a `score`"),
        ({"criteria": [{"score": "valid", "opposite": "is not"}]}, "criteria[0]: a `score` is not judged"),
        ({"tools": [{"type": "function", "function": {}}]}, "tools[0]: a tool needs a `name`"),
        ({"tools": [{"name": "\ud800"}]}, "tools[0].name: holds a lone surrogate"),
    ],
)
def test_a_fault_is_named(fields, message):
    with pytest.raises(ValidationError) as caught:
        Group(prompt="p", completions=["a", "b"], **fields)
    assert explain(caught.value).startswith(message)


def test_a_rubric_mixes_descriptions_and_scores(tmp_path):
    (path := tmp_path / "rubric.yaml").write_text("- is kind\n- score: valid\n- {score: valid, required: true}\n")
    rubric = Rubric.from_file(path)
    assert [criterion.name for criterion in rubric.criteria] == ["criterion_1", "valid", "criterion_3"]
    assert Rubric.model_validate(rubric.model_dump()) == rubric


def test_the_older_form_of_a_call_is_a_call():
    (call,) = Message(role="assistant", function_call={"name": "refund", "arguments": "{}"}).calls
    assert call.function.name == "refund"
