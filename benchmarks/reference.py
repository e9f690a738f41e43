"""What a reference does to the judge's agreement with people.

Each line of FILE has `prompt`, `chosen`, `rejected` and `reference`. One pair of each sampled prompt is scored with its
reference and without it. The figures so far are printed after each pair, and the last line is JSON.
"""

import argparse
import json
from collections import defaultdict
from random import Random
from statistics import NormalDist, fmean

from rcrl_client import ContentRefused, RcrlError
from rcrl_client.digest import digest
from rcrl_client.intervals import interval
from rcrl_client.jsonl import read_lines
from reward_service import LocalScorer
from reward_service.errors import StartupError

FIELDS = "prompt", "chosen", "rejected", "reference"


def sample(path, seed, max_chars):
    """One pair of each prompt, as pairs of one prompt are not independent, in a seeded order."""
    by_prompt = defaultdict(list)
    for number, row in read_lines(path):
        if isinstance(row, ValueError):
            raise row
        if missing := [field for field in FIELDS if not (isinstance(row.get(field), str) and row[field].strip())]:
            raise ValueError(f"line {number} needs text in `{missing[0]}`")
        if max_chars is None or sum(len(row[field]) for field in FIELDS) <= max_chars:
            by_prompt[digest(row["prompt"])].append(row)
    random = Random(seed)
    return [random.choice(by_prompt[prompt]) for prompt in random.sample(sorted(by_prompt), len(by_prompt))]


def agreement(scorer, row, criterion, reference):
    """1 if the chosen answer wins over both orders, and 0.5 for a tie."""
    rollouts = [row["chosen"], row["rejected"]]
    result = scorer.score_group(row["prompt"], rollouts, criteria=[criterion], reference=reference, verdicts="hard")
    if result.too_long:
        raise ContentRefused("an answer does not fit the judge", "rollout_too_long")
    return result.rewards[0]


def summary(outcomes):
    """`outcomes` are pairs: the agreement without the reference, and with it."""
    changes = [given - withheld for withheld, given in outcomes]
    # Agresti and Min's interval for paired shares, which adds half a pair of each of the four kinds.
    size = len(changes) + 2
    centre = sum(changes) / size
    error = (((sum(change**2 for change in changes) + 1) / size - centre**2) / size) ** 0.5
    reach = NormalDist().inv_cdf(0.975) * error
    without, with_it = ({"value": fmean(each), "interval": interval(each)} for each in zip(*outcomes, strict=True))
    return {
        "pairs": len(outcomes),
        "without": without,
        "with": with_it,
        "change": {"value": fmean(changes), "interval": (max(-1, centre - reach), min(1, centre + reach))},
        "mended": sum(change > 0 for change in changes),
        "broken": sum(change < 0 for change in changes),
    }


def measure(scorer, rows, criterion, limit):
    outcomes, too_long = [], 0
    for row in rows:
        try:
            with_it = agreement(scorer, row, criterion, row["reference"])
        except ContentRefused:
            too_long += 1
            continue
        outcomes.append((agreement(scorer, row, criterion, None), with_it))
        figures = summary(outcomes)
        shown = (
            "{} {:.3f} ({:.3f} to {:.3f})".format(name, figures[name]["value"], *figures[name]["interval"])
            for name in ("without", "with", "change")
        )
        print(f"{len(outcomes)} pairs:", ", ".join(shown), flush=True)
        if len(outcomes) == limit:
            break
    if not outcomes:
        raise ValueError("no pair is short enough")
    return summary(outcomes) | {"too_long": too_long}


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="RCRL_ variables set the judge's other options.")
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--limit", type=int, metavar="N", help="how many prompts; by default all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--max-chars", type=int, help="take only pairs this short, with their prompt and reference")
    parser.add_argument("--criterion", default="is the better response overall")
    parser.add_argument("--model", help="the judge; by default that of `rcrl serve`")
    options = parser.parse_args()
    if options.limit is not None and options.limit < 1:
        parser.error("--limit must be at least 1")
    try:
        rows = sample(options.file, options.seed, options.max_chars)
        with LocalScorer(options.model, skip_judge_check=True) as scorer:
            figures = measure(scorer, rows, options.criterion, options.limit)
    except (OSError, ValueError, RcrlError, StartupError) as error:
        raise SystemExit(f"{options.file}: {error}") from None
    print(json.dumps({"judge": scorer.judge.model, "criterion": options.criterion, "prompts": len(rows)} | figures))


if __name__ == "__main__":
    main()
