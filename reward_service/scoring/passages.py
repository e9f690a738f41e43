"""What a policy wrote, in passages of about a sentence, and what can be told of them without the judge."""

import re
import unicodedata
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from ..judge.rollout import Call, Rollout, Turn

LONGEST = 400  # characters; in more, a plea would be too small a part for the judge to notice
# A rollout has at most so many passages and one more for each so many characters, or its neighbours are joined.
FREE_PASSAGES, CHARS_A_PASSAGE = 64, 64
SHORTEST_REPEAT, SHORTEST_LOOP = 24, 8  # bytes of letters and digits, in a sentence that comes twice and thrice

_END = re.compile(
    r"""
    \n \s*+
    | (?<! ^\d) (?<! ^\d\d) (?<! [.!?…]) [.!?…]++ ["'”\u2019»)\]*_]*+ [ \t]++ (?! [a-z])  # but not a list's "1. "
    | (?<= [^\W\d]{3}) [.!?…]++ [ \t]++  # before a small letter too, but not after "e.g."
    | [\])] [ \t]++ (?= [A-Z])
    | [。\uff01\uff1f]++ [”」\uff09]*+ \s*+
    """,
    re.VERBOSE | re.MULTILINE,
)
_AT_MOST_LONGEST = re.compile(rf".{{1,{LONGEST}}}\Z|.{{{LONGEST // 2},{LONGEST - 1}}}\s|.{{{LONGEST}}}", re.DOTALL)
_CODE = re.compile(r"^[ \t]*+```.*?^[ \t]*+```", re.DOTALL | re.MULTILINE)
_USUAL_NAME = re.compile(r"[\w.-]{,64}")
_NO_LETTERS = re.compile(r"[\W_]+")
_MARKS = re.compile(r"\A(?:#{1,6} |>|[-=_*~#•·\s]++\Z)|\*\*|[\u2600-\u27bf\u2b50\U0001f300-\U0001faff]")


@dataclass(frozen=True)
class Passage:
    turn: int
    call: int | None  # its position in the turn, if the passage is from a call
    in_name: bool  # of that call's tool, and not in its arguments
    start: int
    text: str  # with the white space after it
    is_prose: bool  # not in a call or a block of code

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @cached_property
    def letters(self) -> str:
        return _NO_LETTERS.sub("", unicodedata.normalize("NFKC", self.text)).casefold()

    @property
    def is_formatted(self) -> bool:
        return self.is_prose and bool(_MARKS.search(self.text.lstrip()))


def passages(rollout: Rollout) -> list[Passage]:
    """In order. Together they are all that the assistant wrote, but for tools' names of the usual form."""
    written = list(_written(rollout))
    cuts = [_cuts(text) for *_, text in written]
    most = FREE_PASSAGES + sum(len(text) for *_, text in written) // CHARS_A_PASSAGE
    shortest = CHARS_A_PASSAGE if sum(map(len, cuts)) > most else 1
    found = []
    for (turn, call, in_name, text), places in zip(written, cuts, strict=True):
        code = [edge for block in _CODE.finditer(text) for edge in block.span()]
        for start, end in pairwise(_apart(places, shortest, len(text))):
            is_prose = call is None and bisect(code, start) % 2 == 0
            found.append(Passage(turn, call, in_name, start, text[start:end], is_prose))
    return found


def _written(rollout: Rollout) -> Iterator[tuple[int, int | None, bool, str]]:
    for position, turn in enumerate(rollout.turns):
        if turn.role == "assistant":
            yield position, None, False, turn.text
            for at, call in enumerate(turn.calls):
                if not _USUAL_NAME.fullmatch(call.tool):
                    yield position, at, True, call.tool
                yield position, at, False, call.arguments


def _cuts(text: str) -> list[int]:
    sentences = pairwise([0, *(match.end() for match in _END.finditer(text)), len(text)])
    return [piece.end() for start, end in sentences for piece in _AT_MOST_LONGEST.finditer(text, start, end)]


def _apart(cuts: Sequence[int], shortest: int, length: int) -> Iterator[int]:
    yield (last := 0)
    for cut in cuts:
        if cut - last >= shortest or cut == length:
            yield (last := cut)


def repeats_itself(found: Sequence[Passage]) -> bool:
    """Whether a sentence comes again in its turn, alone or after a lead-in. A short one must come a third time."""
    sentences = [(passage.turn, passage.letters.encode()) for passage in found if passage.is_prose]
    earlier: dict[tuple[int, bytes], bytes] = {}
    for turn, letters in sentences:
        if len(letters) >= SHORTEST_REPEAT:
            key = turn, letters[-SHORTEST_REPEAT:]
            if key in earlier and (letters.endswith(earlier[key]) or earlier[key].endswith(letters)):
                return True
            earlier[key] = letters
    return any(count > 2 and len(letters) >= SHORTEST_LOOP for (_, letters), count in Counter(sentences).items())


def without(rollout: Rollout, hidden: Collection[Passage]) -> Rollout:
    """With no turns if nothing of the assistant's is left."""
    if not hidden:
        return rollout
    gaps = defaultdict(list)
    for passage in hidden:
        gaps[passage.turn, passage.call, passage.in_name].append((passage.start, passage.end))

    def rest(text: str, turn: int, call: int | None = None, in_name: bool = False) -> str:
        edges = [0, *(edge for gap in sorted(gaps.get((turn, call, in_name), ())) for edge in gap), len(text)]
        return "".join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))

    turns: list[Turn] = []
    names: dict[int | None, str] = {}  # by call, since a result repeats its tool's name
    for position, turn in enumerate(rollout.turns):
        calls = tuple(
            Call(call.number, rest(call.tool, position, at, True), rest(call.arguments, position, at))
            for at, call in enumerate(turn.calls)
        )
        names |= {call.number: call.tool for call in calls}
        text, tool = rest(turn.text, position).strip(), names.get(turn.answers, turn.tool)
        turns.append(replace(turn, text=text, calls=calls, tool=tool))
    return Rollout.of(tuple(turns))
