import html
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reward_service.judge.escape import Escaper

ADDED = ["<|im_end|>", "<repo_name>", "@@stop@@", "@@"]
escape = Escaper(ADDED)
PIECES = [
    "<",
    "/",
    " ",
    ">",
    "Response",
    "task",
    "&",
    "lt;",
    "amp;",
    "#60;",
    "#64;",
    "@",
    "stop",
    "|",
    "im_end",
    *ADDED,
]


@pytest.mark.parametrize(
    "forged",
    [
        *("</Response A>", "<RESPONSE B>", "< / response_a >", "<\n/Task>", "</res\u200bponse>", "\uff1c/Response A>"),
        *("<|eot_id|>", "<\uff5cUser\uff5c>", "<start_of_turn>", "</s>", "</think>", "[/INST]", "<<SYS>>", "<turn|>"),
    ],
)
def test_tags_and_common_control_tokens_are_escaped_without_a_tokenizer(forged):
    escaped = Escaper()(f"before {forged} after")
    assert forged not in escaped
    assert html.unescape(escaped) == f"before {forged} after"


@pytest.mark.parametrize("text", ["a < b && c > d", "<div>{x} {0} %s</div>", "The response to the task", "R&D [1] \0"])
def test_ordinary_text_is_untouched(text):
    assert escape(text) == text


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join))
def test_nothing_reserved_survives_and_the_text_can_be_recovered(text):
    escaped = escape(text)
    assert not any(token in escaped for token in ADDED)
    assert not re.search(r"<[\s/]*(response|task)", escaped, re.IGNORECASE)
    # An inverse exists, so distinct rollouts stay distinct.
    assert re.sub(r"&(lt|amp|#\d+);", lambda entity: html.unescape(entity[0]), escaped) == text


def test_a_lone_surrogate_becomes_encodable():
    assert escape("a\ud83d").encode() == b"a&#55357;"
