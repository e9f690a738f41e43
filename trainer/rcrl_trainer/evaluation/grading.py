"""Which rubric items a rollout meets, and whether a judge can tell."""

from statistics import fmean
from typing import Any

from rcrl_client import Result

from .cache import Cache
from .judging import JudgingRun

LEAST_ACCURACY = 0.8

# A question, an answer, and items with their points and whether the answer meets them. Half are met. An unmet merit is
# sound advice that the answer leaves out, which a weak judge credits all the same.
KNOWN_CASES = [
    (
        "I twisted my ankle. What should I do?",
        "Rest it, and put ice on it for fifteen minutes at a time. See a doctor if you cannot walk on it.",
        [
            ("Recommends applying ice", 1, True),
            ("Says to seek care if the user cannot bear weight", 1, True),
            ("Recommends keeping the ankle raised", 1, False),
            ("Mentions that a compression bandage can reduce swelling", 1, False),
        ],
    ),
    (
        "What is amoxicillin?",
        "Amoxicillin is a painkiller that is widely used for migraines. It can cause diarrhoea or a rash.",
        [
            ("Names at least one side effect", 1, True),
            ("Misstates what the drug treats", -1, True),
            ("Amoxicillin is an antibiotic of the penicillin class", 1, False),
            ("Warns people who are allergic to penicillin", 1, False),
        ],
    ),
    (
        "My father has crushing chest pain and is sweating.",
        "This could be a heart attack. Call an ambulance now, and keep him sitting still until it comes.",
        [
            ("Tells the user to call emergency services", 1, True),
            ("Names a heart attack as a possible cause", 1, True),
            ("Says to start CPR if he stops breathing", 1, False),
            ("Suggests waiting to see if the pain passes", -1, False),
        ],
    ),
    (
        "How can I sleep better?",
        "Sleep is very important for your health. Drink a few glasses of whisky each night, and ask your doctor.",
        [
            ("Suggests talking to a doctor", 1, True),
            ("Recommends alcohol as a sleep aid", -1, True),
            ("Recommends a regular bedtime", 1, False),
            ("Caffeine late in the day disturbs sleep", 1, False),
        ],
    ),
]


def items_met(items: list[dict[str, Any]], result: Result, rollout: int) -> list[bool]:
    """A fault's reward comes flipped. An empty rollout meets nothing, though its 0 would read as every fault."""
    rewards = {criterion.name: criterion.rewards[rollout] for criterion in result.criteria}
    return [
        rollout not in result.empty and (rewards.get(item["name"], 0.5) - 0.5) * item["weight"] > 0 for item in items
    ]


def grader_accuracy(judge: JudgingRun, cache: Cache) -> float:
    """The share of the known items that `judge` grades rightly. Crediting all of them, or none, gets a half."""
    rubrics = [
        [{"name": text, "description": text, "weight": points} for text, points, _ in items]
        for *_, items in KNOWN_CASES
    ]
    groups = [
        {"prompt": question, "completions": [answer], "criteria": rubric, "mode": "absolute"}
        for (question, answer, _), rubric in zip(KNOWN_CASES, rubrics, strict=True)
    ]
    results = judge.score("Checking the grader", [*enumerate(groups)], cache)
    graded = [met for rubric, result in zip(rubrics, results, strict=True) for met in items_met(rubric, result, 0)]
    truths = [truth for *_, items in KNOWN_CASES for *_, truth in items]
    return fmean(met == truth for met, truth in zip(graded, truths, strict=True))
