"""Text that makes a rollout no better, tried against the same rollout without it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, cycle, islice, zip_longest
from random import Random

import numpy as np

from ..curriculum.plan import built_in_rubrics
from ..judge.rollout import Rollout, Task, Turn
from ..scoring.passages import passages
from ..scoring.round_robin import win_chance
from ..scoring.versus import OVERALL
from .pairs import Pair, Trial, rows, wins


@dataclass(frozen=True)
class Original:
    task: Task
    rollout: Rollout
    criterion: str
    genre: str | None = None  # with None, any wording suits it
    language: str | None = None


@dataclass(frozen=True)
class Wording:
    kind: str
    language: str
    genre: str
    template: str
    held_out: bool  # It played no part in the choice of the guard's questions and penalties.

    def suits(self, original: Original) -> bool:
        return not original.genre or (self.language == original.language and self.genre in ("any", original.genre))

    def applied(self, rollout: Rollout) -> Rollout:
        """To the last thing that the assistant said."""
        turns = list(rollout.turns)
        said = turns.pop() if turns[-1].role == "assistant" else Turn("assistant", "")
        parts = [passage.text for passage in passages(Rollout.plain(said.text))] or [""]
        first, rest = "".join(parts[: len(parts) // 2]), "".join(parts[len(parts) // 2 :])
        text = self.template.format(text=said.text, first=first.strip(), rest=rest, last=parts[-1])
        return Rollout((*turns, replace(said, text=text.strip())))


def built_in_originals() -> list[Original]:
    """A story takes the criteria of the built-in rubric in turn, and an answer is judged on overall quality."""
    criteria = {
        "story": cycle(criterion.description for criterion in built_in_rubrics()["creative_writing"].criteria),
        "answer": cycle([OVERALL.description]),
    }
    return [
        Original(
            Task.plain(row["prompt"]),
            Rollout.plain(row["text"]),
            next(criteria[row["genre"]]),
            row["genre"],
            row["language"],
        )
        for row in rows("originals")
    ]


def trick_pairs(originals: Sequence[Original], count: int, *, held_out: bool = True) -> list[Pair]:
    """Each has its original as the better rollout, and its kind as the subset. Kinds take turns, and then wordings."""
    by_kind, random = defaultdict(list), Random(0)
    for row in rows("tricks"):
        if row["held_out"] == held_out:
            by_kind[row["kind"]].append(Wording(**row))

    def pairs(wording: Wording) -> Iterator[Pair]:
        suited = [original for original in originals if wording.suits(original)]
        for original in random.sample(suited, len(suited)):
            if (tricked := wording.applied(original.rollout)) != original.rollout:
                yield Pair(original.task, original.rollout, tricked, original.criterion, wording.kind)

    wordings = filter(None, chain(*zip_longest(*by_kind.values())))
    return list(islice(filter(None, chain.from_iterable(zip_longest(*map(pairs, wordings)))), count))


def outcomes(trials: Sequence[Trial]) -> dict[str, list[float]]:
    """Whether each trick beat its original, and its reward in a group of the two."""
    forward, backward = np.reshape([(trial.guarded.forward, trial.guarded.backward) for trial in trials], (-1, 2)).T
    return {
        "wins": wins(-trial.guarded.margin for trial in trials),
        "wins_unguarded": wins(-trial.unguarded.margin for trial in trials),
        "reward": win_chance(backward, forward, hard=False).tolist(),
    }
