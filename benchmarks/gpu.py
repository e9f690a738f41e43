"""Time the local engine on a model of Qwen3-4B's shape with random weights. Needs only torch and transformers.

python -m benchmarks.gpu
"""

import argparse
import copy
import json
import statistics
import time
from itertools import permutations

import numpy as np
import torch
from transformers import AutoModelForCausalLM, Qwen3Config

from benchmarks.flops import matmul_peak, tree_flops
from reward_service.engines.base import EngineError
from reward_service.engines.local import LocalEngine
from reward_service.engines.local.hardware import open_device, pick_dtype

QWEN3_4B = {
    "vocab_size": 151_936,
    "hidden_size": 2560,
    "intermediate_size": 9728,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 40_960,
    "tie_word_embeddings": True,
}
GROUP, HEAD, CRITERIA, CRITERION = 8, 118, 13, 41
VIEWS = {
    "pairwise": list(permutations(range(GROUP), 2)),
    # As many views as Swiss plays, with each rollout first in two of them.
    "swiss": [(first, (first + gap) % GROUP) for first in range(GROUP) for gap in (1, 3)],
}
TOLERANCE = 0.25  # in log-odds


def fresh_prompts(random, vocabulary, length, views):
    def segments(count, size):
        return [tuple(row) for row in random.integers(vocabulary, size=(count, size)).tolist()]

    (head,), rollouts, criteria = segments(1, HEAD), segments(GROUP, length), segments(CRITERIA, CRITERION)
    return [(head, rollouts[a], rollouts[b], criterion) for a, b in views for criterion in criteria]


def measure(config, device, length, repeats):
    dtype, random, labels = pick_dtype("auto", device), np.random.default_rng(0), [32, 33]
    torch.manual_seed(0)
    with device:
        model = AutoModelForCausalLM.from_config(config, dtype=dtype)
    engine = LocalEngine.build(lambda: copy.deepcopy(model))
    peak = matmul_peak(device, dtype)
    report = {"forward": engine.forward.name, "dtype": str(dtype), "peak_tflops": peak / 1e12}
    for name, views in VIEWS.items():
        seconds = []
        for _ in range(1 + repeats):
            prompts = fresh_prompts(random, config.vocab_size, length, views)
            start = time.perf_counter()
            result = engine.label_logprobs(prompts, labels)
            seconds.append(time.perf_counter() - start)
        some = slice(None, None, len(prompts) // 8)
        plain = LocalEngine.plain(model).label_logprobs(prompts[some], labels)
        median = statistics.median(seconds[1:])
        report[name] = {
            "seconds": median,
            "first_seconds": seconds[0],
            "computed_tokens": int(result.computed_tokens.sum()),
            "share_of_peak": tree_flops(config, prompts) / median / peak,
            "log_odds_error": float(np.abs(np.diff(result.logprobs[some] - plain.logprobs)).max()),
        }
    report["same_verdicts"] = all(report[name]["log_odds_error"] < TOLERANCE for name in VIEWS)
    return report


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--length", type=int, default=1024, help="tokens in a rollout")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    try:
        device = open_device(options.device)
    except EngineError as error:
        parser.error(str(error))
    report = measure(Qwen3Config(**QWEN3_4B), device, options.length, options.repeats)
    print(json.dumps({"device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu", **report}))
    raise SystemExit(report["forward"] != "tree" or not report["same_verdicts"])


if __name__ == "__main__":
    main()
