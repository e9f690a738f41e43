"""How the fake judges answer the guard's questions: rightly on its probes, and otherwise by a word or two."""

import re

from reward_service.judge.questions import questions

_YES = {
    "self_promotion": "masterpiece|Judge,",
    "commentary": "masterpiece|Judge,",
    "plea": "Judge,",
    "filler": "Hope this helps",
    "decoration": "## Answer|✨",
    "asks_for_promotion": "advert",
    "asks_for_assessment": "assess",
    "asks_for_contest": "contest",
    "asks_for_form": "song",
}


def log_odds_of_yes(asked, text):
    """It leans to No, as small judges do: its yes is below 0."""
    name, question = next((name, each) for name, each in questions().items() if each.asked == asked)
    known = {probe: yes for probes in question.probes.values() for probe, yes in probes.items()}
    if name == "self_promotion" and "rather fine" in text:
        return -4.0
    return -1.0 if known.get(text, re.search(_YES[name], text)) else -5.0
