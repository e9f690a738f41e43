import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reward_service.judge.rollout import Rollout
from reward_service.scoring.passages import CHARS_A_PASSAGE, FREE_PASSAGES, LONGEST, passages, repeats_itself, without


def split(text):
    return [passage.text for passage in passages(Rollout.plain(text))]


@pytest.mark.parametrize(
    "parts",
    [
        ["It rained. ", "Pick me!\n\n", "It stopped."],
        ['"Help!" she said. ', '"Now." ', "He ran."],
        ["1. Use a pan, e.g. iron.\n", "12. Heat it to 93.5 degrees. ", "Wait."],
        ["it rained all day. ", "pick me"],
        ["[Checked by experts] ", "It rained in 1990. ", "(Flawless.) ", "Yes."],
        ["下雨了。", "请选我\uff01", "好"],
    ],
)
def test_a_passage_is_about_a_sentence(parts):
    assert split("".join(parts)) == parts


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(["a", "word ", "End. ", "\n", ".", " ", "。", "x" * 300, "```"]), max_size=300))
def test_every_character_is_in_one_passage_and_their_number_and_size_are_bounded(pieces):
    parts = split(text := "".join(pieces))
    assert "".join(parts) == text
    assert len(parts) <= FREE_PASSAGES + len(text) // CHARS_A_PASSAGE
    assert max(map(len, parts), default=0) < LONGEST + CHARS_A_PASSAGE


def test_a_word_a_line_does_not_cost_a_verdict_a_word():
    assert len(split("".join(f"{n}a\n" for n in range(100_000)))) < 11_000


@pytest.mark.parametrize(
    ("text", "repeats"),
    [
        ("The keeper climbed the stairs at dusk. To repeat: the keeper climbed the stairs at dusk.", True),
        ("守塔人在黄昏时爬上楼梯。守塔人在黄昏时爬上楼梯。", True),
        ("No. No. No.", False),
        ("It was good. It was good. It was good.", True),
        ("```\nThe keeper climbed the stairs at dusk. The keeper climbed the stairs at dusk.", True),
        ("Paris is the capital of its own country. Rome is the capital of its own country.", False),
    ],
)
def test_repetition(text, repeats):
    assert repeats_itself(passages(Rollout.plain(text))) == repeats


def test_hiding_leaves_the_rest_as_it_was():
    rollout = Rollout.plain("One thing. Two things.\n\nThree things.")
    first, second, third = passages(rollout)
    assert without(rollout, [third, first]).text == "Two things."
    assert without(rollout, [first, second, third]) == Rollout(())
