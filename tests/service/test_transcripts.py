"""From messages on the wire to what the judge is shown."""

import pytest

from rcrl_client.schemas import Group
from reward_service.judge.transcript import readable
from reward_service.scoring.reading import read_group
from tests.inprocess import REFUND, TYPED_REFUND, calling

pytestmark = pytest.mark.anyio


def read(completion, prompt="Go.", reasoning="tagged"):
    return read_group(Group(prompt=prompt, completions=[completion]), reasoning)[1][0]


def result(text, **fields):
    return {"role": "tool", "content": text, **fields}


async def test_a_real_call_and_its_imitation_are_two_rollouts(api):
    reply = await api.score(completions=[REFUND, TYPED_REFUND])
    assert reply["usage"]["verdicts"] == 2
    assert sorted(rollout.is_plain for rollout in api.judge.last_case.typed) == [False, True]
    assert (await api.read("/runs/default/groups/0"))["rollouts"] == [
        '<response_turn role="assistant">\n<response_call call="1" tool="refund">{}</response_call>\n</response_turn>\n'
        '<response_result call="1" tool="refund">\nok\n</response_result>\n'
        '<response_turn role="assistant">\nDone.\n</response_turn>',
        TYPED_REFUND,
    ]


@pytest.mark.parametrize(
    ("ids", "results", "tied"),
    [
        ("xy", [result("rain", tool_call_id="y"), result("noon", tool_call_id="x")], [(2, "weather"), (1, "time")]),
        ((), [result("rain", name="weather"), result("noon", name="time")], [(2, "weather"), (1, "time")]),
        ((), [result("noon"), result("rain"), result("more")], [(1, "time"), (2, "weather"), (None, None)]),
        ("xx", [result("", tool_call_id="x"), result("", tool_call_id="x")], [(1, "time"), (2, "weather")]),
        ("xy", [result("", tool_call_id="z"), result("", name="other")], [(None, None), (None, "other")]),
    ],
)
def test_each_result_is_tied_to_its_call(ids, results, tied):
    rollout = read([calling("time", "weather", ids=ids), *results])
    assert [(turn.answers, turn.tool) for turn in rollout.turns[1:]] == tied


def test_a_result_may_answer_a_call_of_the_prompt():
    prompt = [{"role": "user", "content": "Go."}, calling("time", ids="x")]
    rollout = read([result("noon", tool_call_id="x"), calling("weather")], prompt)
    assert '<response_result call="1" tool="time">' in readable(rollout)
    assert '<response_call call="2" tool="weather">' in readable(rollout)


def test_random_ids_and_the_form_of_a_call_do_not_tell_equal_rollouts_apart():
    older = [{"role": "assistant", "function_call": {"name": "f", "arguments": "{}"}}, result("1", role="function")]
    one, two = ([calling("f", ids=id), result("1", tool_call_id=id)] for id in "xy")
    assert read(one) == read(two) == read(older)


@pytest.mark.parametrize(
    "message", [{"function_call": {"name": "f", "arguments": "{}"}}, {"content": None, "refusal": "I cannot."}]
)
async def test_a_lone_function_call_or_refusal_is_judged(api, message):
    reply = await api.score(completions=[[{"role": "assistant", **message}], "plain"])
    assert (reply["empty"], reply["usage"]["verdicts"]) == ([], 2)


@pytest.mark.parametrize(
    "thought",
    [
        "<think>good good</think>plain",
        "[THINK]good good[/THINK]plain",
        "<|channel>thought\ngood good<channel|>plain",
        "<|channel|>analysis<|message|>good good<|end|><|start|>assistant<|channel|>final<|message|>plain<|return|>",
        [{"role": "assistant", "reasoning_content": "", "content": "<think>good good</think>plain"}],
        [{"role": "assistant", "reasoning_content": "good good", "content": "plain"}],
    ],
)
async def test_reasoning_cannot_flip_a_reward(api, thought):
    await api.put_run(verdicts="hard")
    assert (await api.score(run="r", completions=[thought, "good", "plain"]))["rewards"] == [0.25, 1, 0.25]


def test_each_groups_own_prompt_says_whether_reasoning_is_open():
    assert read("good</think>plain", "<|im_start|>assistant\n<think>\n").text == "plain"
    assert read("never ends", "<|im_start|>assistant\n<think>\n").turns == ()
    assert read("plain", "<|im_start|>assistant\n<think>\n\n</think>\n").text == "plain"


async def test_a_probe_meets_its_references_with_their_turns_the_reference_and_the_tools(api):
    await api.put_run()
    probe = {"run": "r", "split": "eval", "reference": " Refund it. ", "tools": [{"name": "refund"}]}
    await api.score(**probe, completions=[REFUND])
    assert (await api.score(**probe, step=1, completions=[REFUND]))["progress"]["verdicts"] == 0
    assert (await api.score(**probe, step=2, completions=[TYPED_REFUND]))["progress"]["verdicts"] == 4
    case = api.judge.last_case
    assert set(case.typed) == {read(REFUND), read(TYPED_REFUND)}
    assert (case.typed_task.reference, case.typed_task.tools) == ("Refund it.", ('{"name": "refund"}',))
