"""What the service is sent, under real chat templates and TRL's real loops. Only the sampled tokens are scripted."""

import pickle

import pytest

pytest.importorskip("trl")

from trl import GRPOTrainer

from rcrl_client.adapters.decoding import RolloutDecoder
from rcrl_client.adapters.trl import RcrlReward
from rcrl_client.schemas import message_answer, without_reasoning
from tests.adapters import templates, tiny
from tests.adapters.trl_setup import make_trainer

ASK = tiny.chat("Write.")
END = "<|im_end|>"


@pytest.fixture
def step(client, name, sent, tmp_path, monkeypatch):
    """Have a trainer generate and score one group of two for each row, and return the groups that it sent."""

    def step(tokenizer, rows, *rounds, options=None, limit=400, template=None, **trainer_options):
        script = iter([tokenizer.encode(text) for text in texts] for texts in rounds)

        def generate(_, prompts, *__, **___):
            return next(script)[: len(prompts)], None, None

        monkeypatch.setattr(GRPOTrainer, "_generate_single_turn", generate)
        trainer = make_trainer(
            RcrlReward(name, **options or {}),
            tmp_path,
            rows,
            {"processing_class": tokenizer, **trainer_options},
            num_generations=2,
            per_device_train_batch_size=2 * len(rows),
            max_completion_length=limit,
            chat_template_kwargs=template,
        )
        trainer.model.train()
        trainer._generate_and_score_completions([dict(row) for row in rows for _ in range(2)])
        return sent

    return step


def judged(group):
    """Each rollout's words, as the service reads them."""
    prompt = group.prompt if isinstance(group.prompt, str) else ""
    return [
        without_reasoning(rollout, prompt=prompt)
        if isinstance(rollout, str)
        else message_answer(rollout[0], prompt=prompt)
        for rollout in group.completions
    ]


def turns(rollout):
    return [(message.role, message.text) for message in rollout]


def test_every_template_that_writes_reasoning_has_it_removed():
    reply = {"role": "assistant", "content": "ANSWER"} | dict.fromkeys(["reasoning_content", "thinking"], "SECRET")
    reasoned = set()
    for path in sorted(templates.FOLDER.glob("*.jinja")):
        if "training" in path.stem or not any(word in path.read_text() for word in ("reasoning_content", "thinking")):
            continue
        tokenizer = templates.tokenizer(path.stem)
        options = {"tokenize": False, "enable_thinking": True}
        prompt = tokenizer.apply_chat_template(ASK, add_generation_prompt=True, **options)
        whole = tokenizer.apply_chat_template([*ASK, reply], **options)
        if not (whole.startswith(prompt) and "SECRET" in whole):
            continue
        reasoned.add(path.stem)
        decoder, text = RolloutDecoder(tokenizer), whole.removeprefix(prompt)
        ending = decoder.ending(tokenizer.encode(prompt))
        assert decoder.answer(tokenizer.encode(text), ending).removesuffix("</assistant>").strip() == "ANSWER", (
            path.stem
        )
        assert decoder.answer(tokenizer.encode(text.partition("RET")[0]), ending) == "", path.stem
    assert {"gptoss", "gemma4_v5", "mistral_medium_3_5", "qwen3", "qwen3_5_think", "glm5", "inkling"} <= reasoned


@pytest.mark.parametrize(
    ("template", "eos", "opening", "closing"),
    [
        (
            "gptoss",
            "<|return|>",
            "<|channel|>analysis<|message|>",
            "<|end|><|start|>assistant<|channel|>final<|message|>",
        ),
        ("gemma4", "<turn|>", "<|channel>thought\n", "\n<channel|>"),
        ("mistral_medium_3_5", "</s>", "[THINK]", "[/THINK]"),
        ("qwen3_5_think", END, "", "\n</think>\n\n"),
    ],
)
def test_each_marking_through_the_trainer(step, template, eos, opening, closing):
    rollouts = [f"{opening}good good{closing}bad{eos}", f"{opening}good good"]
    (group,) = step(templates.tokenizer(template, eos), [{"prompt": ASK}], rollouts)
    assert (judged(group), group.unfinished) == (["bad", ""], [1])


@pytest.mark.parametrize("order", [1, -1])
def test_a_row_turns_smollm3s_thinking_on_or_off(step, order):
    rows = [{"prompt": [{"role": "system", "content": mode}, *ASK]} for mode in ("/no_think", "/think")][::order]
    rollouts = [["plain", "good"], ["<think>good</think>plain", "<think>bad</think>good"]][::order]
    groups = step(templates.tokenizer("smollm3"), rows, [text + END for pair in rollouts for text in pair])
    assert list(map(judged, groups)) == [["plain", "good"]] * 2


@pytest.mark.parametrize("order", [1, -1])
def test_rendered_prompts_open_the_reasoning_or_not_row_by_row(step, order):
    tokenizer, options = templates.tokenizer("qwen3_5_think"), {"tokenize": False, "add_generation_prompt": True}
    rows = [{"prompt": tokenizer.apply_chat_template(ASK, enable_thinking=on, **options)} for on in (False, True)]
    rollouts = [["plain", "good"], ["good</think>plain", "bad</think>good"]][::order]
    groups = step(tokenizer, rows[::order], [text + END for pair in rollouts for text in pair])
    assert list(map(judged, groups)) == [["plain", "good"]] * 2


def test_an_environments_words_are_turns_of_their_own(step):
    tokenizer = templates.tokenizer("qwen3_5_think")
    pieces = [f"plan</think>Guess 5.{END}", "good good<think>", f"plan</think>Guess 7.{END}"]
    first, feedback, second = map(tokenizer.encode, pieces)

    def rollout_func(prompts, trainer):
        return {
            "prompt_ids": tokenizer.apply_chat_template(prompts, add_generation_prompt=True)["input_ids"],
            "completion_ids": [first + feedback + second, first],
            "logprobs": None,
            "env_mask": [[1] * len(first) + [0] * len(feedback) + [1] * len(second), [1] * len(first)],
        }

    (group,) = step(tokenizer, [{"prompt": ASK}], rollout_func=rollout_func)
    assert turns(group.completions[0]) == [("assistant", "Guess 5."), ("tool", "good good"), ("assistant", "Guess 7.")]
    assert (group.completions[1], group.unfinished) == ("Guess 5.", None)


def clock() -> str:
    """Tell the time."""
    return "noon"


# Nemotron's parser takes reasoning that never ends for the answer.
@pytest.mark.parametrize("template", ["qwen3_5_think", "nemotron_3_nano"])
def test_calls_results_and_the_trainers_tools_are_sent_without_reasoning(step, template):
    call = f"plan\n</think>\nOne moment.\n<tool_call>\n<function=clock>\n</function>\n</tool_call>{END}"
    tokenizer = templates.tokenizer(template)
    (group,) = step(tokenizer, [{"prompt": ASK}], [call] * 2, [f"plan</think>Noon.{END}", "plan"], tools=[clock])
    assert turns(group.completions[0]) == [("assistant", "One moment."), ("tool", "noon"), ("assistant", "Noon.")]
    assert turns(group.completions[1])[-1] == ("assistant", "")
    asked, result, _ = group.completions[0]
    assert [asked.calls[0].function.name, result.name, group.tools[0]["function"]["name"]] == ["clock"] * 3
    assert group.unfinished == [1]
    assert "plan" not in group.model_dump_json()


def test_a_result_that_did_not_fit_leaves_the_rollout_unfinished(step):
    call = f'<tool_call>\n{{"name": "clock", "arguments": {{}}}}\n</tool_call>{END}'
    (group,) = step(templates.tokenizer("qwen3"), [{"prompt": ASK}], [call, f"Noon.{END}"], limit=70, tools=[clock])
    assert group.unfinished == [0]


def test_calls_keep_their_ids(step, monkeypatch):
    call = {"id": "a1", "type": "function", "function": {"name": "clock", "arguments": {}}}
    parsed = iter([{"content": "", "tool_calls": [call]}, {"content": "No."}, {"content": "Noon."}])
    monkeypatch.setattr(
        "trl.trainer.grpo_trainer.parse_response", lambda *_, **__: {"role": "assistant"} | next(parsed)
    )
    rounds = [f"call{END}", f"No.{END}"], [f"Noon.{END}"]
    (group,) = step(templates.tokenizer("qwen3"), [{"prompt": ASK}], *rounds, tools=[clock])
    assert group.completions[0][0].calls[0].id == "a1"


def test_each_environment_shows_its_own_tools(step):
    class Shop:
        def reset(self, **_):
            pass

        def refund(self) -> str:
            """Give the money back."""
            return "ok"

    class Empty:
        def reset(self, **_):
            pass

    rows = [{"prompt": ASK, "environment": name} for name in ("shop", "empty")]
    factories = {"shop": Shop, "empty": Empty}
    shop, empty = step(templates.tokenizer("qwen3"), rows, [f"Hi.{END}"] * 4, environment_factory=factories)
    assert ([tool["function"]["name"] for tool in shop.tools], empty.tools) == (["refund"], None)


def test_a_reference_and_tools_come_from_columns(step):
    row = {"prompt": ASK, "answer": 42, "offered": '[{"name": "refund"}]'}
    options = {"reference_column": "answer", "tools_column": "offered"}
    (group,) = step(templates.tokenizer("qwen3"), [row], [f"41{END}", f"42{END}"], options=options)
    assert (group.reference, group.tools) == ("42", [{"name": "refund"}])


def echo(value: str) -> str:
    """Give it back.

    Args:
        value: Anything.
    """
    return [(each for each in ())] if value == "objects" else value


ODD = ["NaN", "1e999", '"\\ud83d"', '{"\\ud83d": 1}', '[1, {"type": "x"}]', '["a"]', '"objects"', "9" * 5000]
ODD += ["[" * depth + "]" * depth for depth in (40, 600, 1500)]


@pytest.mark.parametrize("template", ["qwen3", "qwen3_5_nothink"])
def test_no_argument_or_result_raises_out_of_the_trainer(step, template, monkeypatch):
    form = {
        "qwen3": '{"name": "echo", "arguments": {"value": @}}',
        "qwen3_5_nothink": "<function=echo>\n<parameter=value>\n@\n</parameter>\n</function>",
    }[template]
    turns = [f"<tool_call>\n{form.replace('@', value)}\n</tool_call>" for value in ODD]
    turns += ['<tool_call>\n{"name": "\\ud83d"}\n</tool_call>', "<tool_call>\n[1]\n</tool_call>", turns[0] * 1100]
    monkeypatch.setattr("rcrl_client.adapters.trl.gather_object", lambda batch: pickle.loads(pickle.dumps(batch)))
    options = {"tools": [echo], "options": {"truncate": True}}
    rounds = [text + END for turn in turns for text in (turn, "good")], [f"Done.{END}"] * len(turns)
    groups = step(templates.tokenizer(template), [{"prompt": ASK}] * len(turns), *rounds, limit=10**6, **options)
    assert len(groups) == len(turns)
    assert len(groups[-1].completions[0][0].calls) == 1100
