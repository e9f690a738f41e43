"""Check and time the local engine on a GPU, with random weights. Needs only torch, transformers and numpy."""

import argparse
import copy
import json
import statistics
import sys
import time
from itertools import permutations

import numpy as np
import torch
import transformers
from transformers import AutoModelForCausalLM, Qwen3Config

from benchmarks.flops import matmul_peak, tree_flops
from reward_service.engines.base import EngineError
from reward_service.engines.local import LocalEngine
from reward_service.engines.local.checks import TILE_EDGES
from reward_service.engines.local.hardware import open_device, pick_dtype
from tests.engine.models import ARCHITECTURES, LABELS, VOCABULARY, engine_for, reference, segment, tiny_model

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
GROUP, HEAD, QUESTION, CRITERIA, CRITERION = 8, 118, 35, 13, 41
VIEWS = {
    "pairwise": list(permutations(range(GROUP), 2)),
    # As many views as Swiss plays, with each rollout first in two of them.
    "swiss": [(first, (first + gap) % GROUP) for first in range(GROUP) for gap in (1, 3)],
}
DEPTH = 0.6
# In log-probability for the small models in float32, and in log-odds for the large one in its usual type.
EXACT, ROUNDED = 1e-4, 0.25


def block_sizes(device, sizes):
    """The largest error, over blocks of each size that hold two criteria and over those that hold one rollout."""
    model = tiny_model("qwen3", head_dim=64, max_position_embeddings=4096).to(device)
    engine, random, errors = engine_for(model), np.random.default_rng(0), {}
    for rows in sizes:
        head, tails = segment(random, 40), [(1, *segment(random, rows // 2)), (2, *segment(random, rows - rows // 2))]
        engine.label_logprobs([(head, (3,))], LABELS)  # a later call's block then holds the new rows alone
        calls = [(head, tail[:-1]) for tail in tails if len(tail) > 1], [(head, (4, *segment(random, rows - 1)))]
        errors[rows] = max(_error(engine, model, prompts) for prompts in calls)
    worst = max(errors, key=errors.get)
    return {"forward": engine.forward.name, "sizes": len(sizes), "worst_size": worst, "error": errors[worst]}


def architectures(device):
    """Each at full depth and, on the tree, at a depth of two layers."""
    report = {}
    for name, (forward, kind, settings) in ARCHITECTURES.items():
        model = tiny_model(kind, **settings).to(device)
        engine = engine_for(model)
        prompts = fresh_prompts(np.random.default_rng(0), VOCABULARY, 260, VIEWS["swiss"][:3], criteria=3)
        errors = [_error(engine, model, prompts)]
        if (engine.layers or 0) > 2:
            engine.set_depth(2)
            errors.append(_error(engine, model, prompts, depth=2))
        report[name] = max(errors) if engine.forward.name == forward else np.inf
    return report


def _error(engine, model, prompts, depth=None):
    exact = reference(model, prompts, depth=depth)
    return float(np.abs(engine.label_logprobs(prompts, LABELS).logprobs - exact).max())


def fresh_prompts(random, vocabulary, length, views, criteria=CRITERIA):
    def segments(count, size):
        return [tuple(row) for row in random.integers(vocabulary, size=(count, size)).tolist()]

    (head,), (question,), rollouts = segments(1, HEAD), segments(1, QUESTION), segments(GROUP, length)
    tails = [question + criterion for criterion in segments(criteria, CRITERION)]
    return [(head, rollouts[a], rollouts[b], tail) for a, b in views for tail in tails]


def speed(config, device, length, repeats):
    dtype, random = pick_dtype("auto", device), np.random.default_rng(0)
    torch.manual_seed(0)
    with device:
        model = AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    engine = LocalEngine.build(lambda: copy.deepcopy(model))
    peak = matmul_peak(device, dtype)
    report = {"forward": engine.forward.name, "dtype": str(dtype), "peak_tflops": peak / 1e12, "runs": {}}
    for depth in (None, round(DEPTH * config.num_hidden_layers)):
        engine.set_depth(depth)
        for name, views in VIEWS.items():
            seconds = []
            for _ in range(1 + repeats):
                prompts = fresh_prompts(random, config.vocab_size, length, views)
                start = time.perf_counter()
                result = engine.label_logprobs(prompts, LABELS)
                seconds.append(time.perf_counter() - start)
            some, median = slice(None, None, len(prompts) // 8), statistics.median(seconds[1:])
            exact = reference(model, prompts[some], depth=depth)
            report["runs"][f"{name} at depth {depth or 'full'}"] = {
                "seconds": median,
                "first_seconds": seconds[0],
                "computed_tokens": int(result.computed_tokens.sum()),
                "share_of_peak": tree_flops(config, prompts, depth) / median / peak,
                "log_odds_error": float(np.abs(np.diff(result.logprobs[some] - exact)).max()),
            }
    return report


def faults(report):
    exact = report["architectures"] | {"block sizes": report["blocks"]["error"]}
    rounded = {name: run["log_odds_error"] for name, run in report["speed"]["runs"].items()}
    return [
        *(f"{part} did not take the tree" for part in ("blocks", "speed") if report[part]["forward"] != "tree"),
        *(f"{name} is off by {error:.2g}" for name, error in exact.items() if not error < EXACT),
        *(f"{name} is off by {error:.2g}" for name, error in rounded.items() if not error < ROUNDED),
    ]


def main():
    parser = argparse.ArgumentParser(prog="scripts/check-gpu", description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--length", type=int, default=1024, help="tokens in a rollout")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    try:
        device = open_device(options.device)
    except EngineError as error:
        parser.error(str(error))
    torch.backends.cudnn.allow_tf32 = False  # or the reference's own convolutions would not be float32
    sizes = {*range(1, 260), *(edge + off for edge in (*TILE_EDGES[1:], *range(320, 1025, 64)) for off in (-1, 0, 1))}
    report = {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "versions": {"torch": torch.__version__, "transformers": transformers.__version__},
        "blocks": block_sizes(device, sorted(sizes)),
        "architectures": architectures(device),
        "speed": speed(Qwen3Config(**QWEN3_4B), device, options.length, options.repeats),
    }
    print(json.dumps(report, indent=1))
    print("\n".join(found := faults(report)) or "The tree gives the models' own answers.", file=sys.stderr)
    raise SystemExit(bool(found))


if __name__ == "__main__":
    main()
