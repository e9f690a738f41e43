"""Nothing that a policy samples or a tool returns stops a training, or spares its rollout."""

import json
import math
import random

import httpx
import pytest

from rcrl_client import ContentRefused, Group, TrainingStopped
from rcrl_client.adapters.core import RunSession
from rcrl_client.adapters.decoding import RolloutDecoder
from rcrl_client.adapters.preflight import TrainingShape
from rcrl_client.adapters.rollouts import SampledGroup, SampledRollout, spoken
from rcrl_client.schemas import sizes
from rcrl_client.schemas.reasoning import BLOCK_MARKS, CHANNEL_MARKS
from reward_service import LocalScorer
from reward_service.judge.token_judge import TokenJudge
from tests.adapters import templates
from tests.fakes.judge import FakeJudge
from tests.judge.test_token_judge import Recorder

SECRET = "diagnosis"
SCRAPS = [*sorted(BLOCK_MARKS | CHANNEL_MARKS), SECRET, "\ud83d", "\ude00", "\0", "\n", " ", '"', "\\", "&lt;", "<"]
SCRAPS += ["</Response A>", "<response_result>", "\u202e", "\uffff", "\N{GRINNING FACE}", "to=self", "analysis", "{0}"]
ATOMS = [None, True, 0, math.nan, math.inf, -math.inf, 10**400, {"type": "image", "image": "x"}, {"type": ["text"]}]
ATOMS += [{"type": "text"}, {"type": "text", "text": "\ud83d"}, {"type": "thinking"}]
PYTHON_ONLY = [b"\xff", {1, 2}, {(1, 2): 3}, 10**5000, object(), (1,)]
LOOP = "Well." + "</think>" * 2500


def text(draw):
    return "".join(draw.choices(SCRAPS, k=draw.choice([0, 1, 3, 12]))) * draw.choice([1] * 19 + [2000])


def value(draw, python, depth=2):
    kind = draw.randrange(6 if depth else 2)
    if kind < 2:
        return draw.choice(ATOMS + PYTHON_ONLY * python) if kind else text(draw)
    items = [value(draw, python, depth - 1) for _ in range(draw.randrange(3))]
    if kind == 5 and python:
        for _ in range(draw.choice([21, 22, 23, 24, 300, 3000])):
            items = [items]
    return {text(draw)[:50]: item for item in items} if kind == 2 else items


def turns(draw, python):
    messages = []
    for _ in range(draw.randrange(3)):
        function = {"name": draw.choice([text(draw)[:50], 7]), "arguments": value(draw, python)}
        call = {"id": draw.choice([None, 1, text(draw)]), "function": function}
        messages.append(spoken(text(draw)) | {"tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": value(draw, python)})
    if draw.random() < 0.03:
        messages += [spoken("") | {"tool_calls": [{"function": {"name": "f"}}]}, {"role": "tool", "content": ""}] * 1100
    return [*messages, spoken(text(draw))]


def sampled(seed, python=True):
    """Groups of two odd rollouts, and two ordinary ones whose order must survive them."""
    draw = random.Random(seed)
    return [[turns(draw, python), turns(draw, python), [spoken("good good")], [spoken("bad")]] for _ in range(30)]


def check(rewards):
    assert all(0 <= reward <= 1 for reward in rewards)
    assert rewards[2] > rewards[3]


def started(name, **options):
    session = RunSession(name, **options)
    session.start(TrainingShape(group_size=2), 0)
    return session


def test_any_turns_are_scored_by_every_way_in(client, service, name, caplog):
    groups = [SampledGroup("Write.", [SampledRollout(each) for each in group]) for group in sampled(1)]
    outcomes = started(name).score(groups, 0, "train").rewards
    requests = [{"prompt": "Write.", "completions": group, "criteria": ["is vivid"]} for group in sampled(2)]
    outcomes += [result.rewards for result in client.score_groups([each | {"split": "eval"} for each in requests])]
    with LocalScorer(judge=FakeJudge(context_length=5000)) as scorer:
        outcomes += [result.rewards for result in scorer.score_groups(requests)]
    raw = [{"prompt": "Write.", "completions": group, "run": name, "step": 0} for group in sampled(3, python=False)]
    headers = {"Authorization": f"Bearer {service.token}"}
    reply = httpx.post(f"{service.url}/score_groups", content=json.dumps({"groups": raw}), headers=headers, timeout=60)
    outcomes += [result["rewards"] for result in reply.json()["results"]]
    for rewards in outcomes:
        check(rewards)
    assert SECRET not in caplog.text + service.log.read_text()


def test_any_tokens_are_scored(client, name):
    """This is how verl's and OpenRLHF's rollouts are read, and TRL's without tools."""
    tokenizer, draw = templates.tokenizer("gptoss"), random.Random(4)
    decoder, ordinary = RolloutDecoder(tokenizer), [SampledRollout([spoken(each)]) for each in ("good good", "bad")]

    def rollout():
        numbers = [*range(len(tokenizer) + 5), *list(tokenizer.added_tokens_decoder) * 10]  # Embeddings are padded.
        tokens = draw.choices(numbers, k=draw.choice([0, 1, 5, 60])) * draw.choice([1, 1, 40])
        return decoder.rollout(tokens, text(draw), draw.choice([None, [draw.randrange(2) for _ in tokens]]))

    groups = [SampledGroup("Write.", [rollout(), rollout(), *ordinary]) for _ in range(30)]
    for rewards in started(name).score(groups, 0, "train").rewards:
        check(rewards)


@pytest.mark.parametrize("mode", ["pairwise", "swiss", "absolute"])
def test_a_loop_that_outgrows_a_chat_judge_loses_and_its_siblings_are_judged(client, mode):
    completions = [LOOP * 2 + "good " * 9, "good good", "bad", "", "good", LOOP * 3]
    result = client.score_group("Write.", completions, criteria=["is vivid"], mode=mode, split="eval")
    loop, best, worst, empty, middle, longer_loop = result.rewards
    assert best > middle > worst > loop == longer_loop >= empty
    assert (result.too_long, result.empty, result.truncated) == ([0, 5], [3], [])


def test_a_loop_that_outgrows_a_token_judge_once_escaped_loses():
    tokenizer = templates.tokenizer("qwen3")
    tokenizer.add_tokens([" A", " B", *(f" {score}" for score in range(1, 6))])
    assert len(tokenizer.encode(LOOP)) < 3000
    with LocalScorer(judge=TokenJudge("fake", "local", tokenizer, Recorder(context_length=8000))) as scorer:
        result = scorer.score_group("Write.", ["one", LOOP, "two"], criteria=["is vivid"])
        assert (result.rewards, result.too_long) == ([0.75, 0, 0.75], [1])
        passing = {"scores": {"ok": [0, 1, 0]}, "criteria": ["is vivid", {"score": "ok", "required": True}]}
        assert scorer.score_group("Write.", ["one", LOOP, "two"], **passing).rewards[1] == 1
        with pytest.raises(ContentRefused, match=r"^prompt"):
            scorer.score_group(LOOP, ["one", "two"], criteria=["is vivid"])


@pytest.mark.parametrize("limit", ["MAX_BODY_BYTES", "MAX_JSON_VALUES"])
def test_a_rollout_too_large_to_send_loses(client, monkeypatch, limit):
    monkeypatch.setattr(sizes, "MAX_JSON_VALUES", 10**4)
    monkeypatch.setattr(sizes, limit, 1000)
    huge = [spoken("good") | {"tool_calls": [{"function": {"name": "f", "arguments": [0] * 3000}}]}]
    group = {"prompt": "Write.", "completions": ["good", huge, "bad"], "criteria": ["is vivid"], "split": "eval"}
    assert len(sizes.sendable(Group(**group))) < 1000
    result = client.score_group(**group)
    assert (result.too_long, result.empty, result.rewards[1]) == ([1], [], 0)
    assert result.rewards[0] > result.rewards[2]


def test_groups_that_a_policy_spoils_stop_nothing_while_others_still_teach(client, name, caplog):
    session = started(name, scores={"number": lambda answer: float(answer.split()[0])}, max_tied_groups=4)

    def group(*answers):
        rollouts = [SampledRollout([spoken(answer)]) for answer in answers]
        return SampledGroup("Write.", session.functions.apply([""] * 2, rollouts, [{}] * 2))

    spoilt = [group(SECRET, "1"), group(f"1 {LOOP * 2}", f"2 {LOOP * 2}")]
    assert session.score([*spoilt, group("1 good", "2")] * 3, 0, "train").metrics["rcrl/refused"] == 2 / 3
    with pytest.raises(TrainingStopped, match="score function 'number' failed: ValueError at") as caught:
        session.score([spoilt[0]] * 4, 1, "train")
    assert SECRET not in caplog.text + str(caught.value)
