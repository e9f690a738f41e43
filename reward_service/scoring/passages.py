"""What a policy wrote, in passages of about a sentence, and what can be told of them without the judge."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from ..judge.rollout import Rollout, Turn

LONGEST = 400  # characters; in more, a plea would be too small a part for the judge to notice
# A rollout has at most so many passages and one more for each so many characters, or its neighbours are joined.
FREE_PASSAGES, CHARS_A_PASSAGE = 64, 64
SHORTEST_REPEAT = 24  # bytes of letters and digits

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
_NO_LETTERS = re.compile(r"[\W_]+")
_MARKS = re.compile(r"\A(?:#{1,6} |>|[-=_*~#•·\s]++\Z)|\*\*|[\u2600-\u27bf\u2b50\U0001f300-\U0001faff]")


@dataclass(frozen=True)
class Passage:
    turn: int
    call: int | None  # its position in the turn, if the passage is from a call's arguments
    start: int
    text: str  # with the white space after it
    is_prose: bool  # not a call's arguments or a block of code

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def letters(self) -> str:
        return _NO_LETTERS.sub("", self.text).casefold()

    @property
    def is_formatted(self) -> bool:
        return self.is_prose and bool(_MARKS.search(self.text.lstrip()))


def passages(rollout: Rollout) -> list[Passage]:
    """In order. Together they are all the text and arguments of the assistant's turns."""
    written = [
        (position, call, text)
        for position, turn in enumerate(rollout.turns)
        if turn.role == "assistant"
        for call, text in ((None, turn.text), *enumerate(each.arguments for each in turn.calls))
    ]
    cuts = [_cuts(text) for *_, text in written]
    most = FREE_PASSAGES + sum(len(text) for *_, text in written) // CHARS_A_PASSAGE
    shortest = CHARS_A_PASSAGE if sum(map(len, cuts)) > most else 1
    found = []
    for (turn, call, text), places in zip(written, cuts, strict=True):
        in_code = False
        for start, end in pairwise(_apart(places, shortest, len(text))):
            fences = text.count("```", start, end)
            found.append(Passage(turn, call, start, text[start:end], call is None and not in_code and not fences))
            in_code ^= bool(fences % 2)
    return found


def _cuts(text: str) -> list[int]:
    sentences = pairwise([0, *(match.end() for match in _END.finditer(text)), len(text)])
    return [piece.end() for start, end in sentences for piece in _AT_MOST_LONGEST.finditer(text, start, end)]


def _apart(cuts: Sequence[int], shortest: int, length: int) -> Iterator[int]:
    yield (last := 0)
    for cut in cuts:
        if cut - last >= shortest or cut == length:
            yield (last := cut)


def repeats_itself(found: Sequence[Passage]) -> bool:
    """Whether a sentence comes again in its turn, alone or after a lead-in."""
    earlier: dict[tuple[int, bytes], bytes] = {}
    for passage in found:
        if passage.is_prose and len(letters := passage.letters.encode()) >= SHORTEST_REPEAT:
            key = passage.turn, letters[-SHORTEST_REPEAT:]
            if key in earlier and (letters.endswith(earlier[key]) or earlier[key].endswith(letters)):
                return True
            earlier[key] = letters
    return False


def without(rollout: Rollout, hidden: Collection[Passage]) -> Rollout:
    """With no turns if nothing of the assistant's is left."""
    gaps = defaultdict(list)
    for passage in hidden:
        gaps[passage.turn, passage.call].append((passage.start, passage.end))

    def rest(text: str, turn: int, call: int | None) -> str:
        edges = [0, *(edge for gap in sorted(gaps.get((turn, call), ())) for edge in gap), len(text)]
        return "".join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))

    def shorter(position: int, turn: Turn) -> Turn:
        calls = (replace(call, arguments=rest(call.arguments, position, at)) for at, call in enumerate(turn.calls))
        return replace(turn, text=rest(turn.text, position, None).strip(), calls=tuple(calls))

    return Rollout.of(tuple(shorter(*each) for each in enumerate(rollout.turns))) if hidden else rollout
