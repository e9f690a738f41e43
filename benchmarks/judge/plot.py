"""A figure of the benchmark's results."""

from matplotlib.figure import Figure

WAYS = [
    ("peer", "llm-verifier", "llm-verifier on vLLM (other work)"),
    ("usual", "usual", "vLLM, the usual way"),
    ("reference", "vllm", "vLLM at its best"),
    ("reference", "local", "local engine"),
    ("reference", "peak", "its arithmetic at the matmul peak"),
    ("reference", "swiss", "local engine, Swiss (16 views)"),
]
OURS, OTHERS = "#1f6fb4", "#a5adb5"


def plot(results, path):
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    ways = {label: results[part][name]["seconds"] for part, name, label in WAYS if name in results.get(part, {})}
    bars = left.barh(list(ways), list(ways.values()), color=[OURS if "local" in label else OTHERS for label in ways])
    left.bar_label(bars, fmt="%.0f s", padding=3)
    left.set(title="The reference group", xlabel="seconds (lower is better)")

    points = results.get("grid", {})
    ratios = [point["vllm"]["seconds"] / point["local"]["seconds"] for point in points.values()]
    right.bar_label(right.barh(list(points), ratios, color=OURS), fmt="%.1f", padding=3, fontsize=8)
    right.axvline(1, color="black", linewidth=1)
    right.set(title="G x rollout tokens x criteria", xlabel="times faster than vLLM at its best")
    right.tick_params(axis="y", labelsize=8)
    for axes in (left, right):
        axes.invert_yaxis()
        axes.margins(x=0.14, y=0.02)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
