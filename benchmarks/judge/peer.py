"""Runs in the peer's own environment: times llm-verifier on the views that stdin gives as JSON."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor


def main():
    import llm_verifier
    from llm_verifier.pivot_tournament import DEFAULT_PIVOTS, pivot_round_pairs
    from openai import OpenAI

    job = json.load(sys.stdin)
    client = OpenAI(base_url=job["url"], api_key=job["key"], timeout=3600)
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
        **llm_verifier.token_usage(),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
