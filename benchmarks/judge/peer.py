"""Runs in the peer's own environment: times llm-verifier on the views that stdin gives as JSON."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

# In the peer's favour: a small model sometimes rambles to its limit of 4,096, and a sample would wait for that alone.
LONGEST_ANALYSIS = 256


def main():
    import llm_verifier
    from llm_verifier.pivot_tournament import DEFAULT_PIVOTS, pivot_round_pairs
    from openai import OpenAI

    job = json.load(sys.stdin)
    client = OpenAI(base_url=job["url"], api_key=job["key"], timeout=3600)
    create = client.chat.completions.create
    client.chat.completions.create = lambda max_tokens, **rest: create(
        max_tokens=min(max_tokens, LONGEST_ANALYSIS), **rest
    )
    criteria = {f"criterion {index}": text for index, text in enumerate(job["criteria"])}
    rollouts = job["rollouts"]

    def compare(view):
        first, second = (rollouts[position] for position in view)
        return llm_verifier.compare(job["task"], first, second, criteria=criteria, client=client, model=job["model"])

    start = time.perf_counter()
    with ThreadPoolExecutor(len(job["views"])) as pool:
        list(pool.map(compare, job["views"]))
    report = {
        "sample_seconds": time.perf_counter() - start,
        "sample_views": len(job["views"]),
        # Its tournament is a ring, and then everyone against the ring's leaders.
        "views": len(rollouts) + len(pivot_round_pairs(len(rollouts), list(range(DEFAULT_PIVOTS)))),
        "version": llm_verifier.__version__,
        **{name: llm_verifier.token_usage()[name] for name in ("calls", "input_tokens", "output_tokens")},
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
