import pytest

from rcrl_client.schemas import Message, message_answer, without_reasoning

HARMONY = "<|channel|>analysis<|message|>plan<|end|><|start|>assistant"


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (" <think>plan</think>\n<think>more</think> answer", "answer"),
        ("[THINK]plan[/THINK]answer", "answer"),
        ("<|channel>thought\nplan<channel|>an<|channel>thought\nmore<channel|>swer", "answer"),
        (f"{HARMONY}<|channel|>final<|message|>answer<|return|>", "answer"),
        (f"<|start|>assistant{HARMONY}<|channel|>final<|message|>answer", "answer"),
        (f"{HARMONY} to=functions.f<|channel|>commentary json<|message|>{{}}<|call|>", "to=functions.f {}"),
        ("analysisWe plan.assistantfinalanswer", "answer"),
        (" to=self<|message|>plan<|eom|><|start|>assistant to=user<|message|>answer<|eot|>", "answer"),
        ("<think>plan", ""),
        ("[THINK]plan</think>answer", ""),
        (f"{HARMONY}<|channel|>fin", ""),
        ("analysis shows that <think> ends at </think>.", "analysis shows that <think> ends at </think>."),
    ],
)
def test_each_marking(text, answer):
    assert without_reasoning(text) == without_reasoning(answer) == answer
    assert without_reasoning(text, "none") == text.strip()


@pytest.mark.parametrize(
    ("prompt", "text", "answer"),
    [
        ("assistant\n<think>\n", "plan</think>answer", "answer"),
        ("assistant\n<think>\n", "plan", ""),
        ("assistant\n<think>\nOkay,", " plan</think>answer", "answer"),
        ("[/INST][THINK]", "plan[/THINK]answer", "answer"),
        ("<tool_response|><|channel>thought\n", "plan<channel|>answer", "answer"),
        ("assistant<|channel|>analysis<|message|>", "plan<|end|><|start|>assistant<|channel|>final<|message|>a", "a"),
        ("assistant\n<think>\n\n</think>\n\n", "answer", "answer"),
        ("What ends a <think> block?", "It is </think>.", "It is </think>."),
    ],
)
def test_a_prompt_can_open_the_reasoning(prompt, text, answer):
    assert without_reasoning(text, prompt=prompt) == answer


@pytest.mark.parametrize("reasoning", ["tagged", "prefilled"])
@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_content": "", "content": "<think>plan</think>answer"},
        {"reasoning_content": "", "content": "answer"},
        {"reasoning_content": "", "thinking": "plan", "content": "answer"},
        {"content": [{"type": "thinking", "thinking": "plan"}, {"type": "text", "text": "answer"}]},
        {"content": None, "refusal": "answer"},
    ],
)
def test_a_message_gives_its_answer(fields, reasoning):
    assert message_answer(Message(role="assistant", **fields), reasoning) == "answer"
