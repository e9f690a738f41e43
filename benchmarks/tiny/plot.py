"""One panel a criterion: its measure on held-out prompts over training, for each run."""

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

STYLES = {"seed-0": ("#0072b2", "-"), "seed-1": ("#009e73", "-")}
CONTROL_STYLE = ("#777777", "--")


def plot(curves_by_run, rubric, boundary, path):
    figure = Figure(figsize=(9, 4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for stage, (panel, criterion) in enumerate(zip(panels, rubric, strict=True), 1):
        for run, curves in curves_by_run.items():
            curve = curves[criterion["name"]]
            share, low, high = ([point[key] for point in curve.values()] for key in ("share", "low", "high"))
            color, dashes = STYLES.get(run, CONTROL_STYLE)
            label = run if run in STYLES else "shuffled rewards" if run == "control-0" else None
            panel.plot(list(curve), share, color=color, linestyle=dashes, marker="o", markersize=4, label=label)
            panel.fill_between(list(curve), low, high, color=color, alpha=0.12, linewidth=0)
        panel.axvline(boundary, color="black", linewidth=0.8, linestyle=":")
        panel.text(boundary, 1.03, " criterion 2 opens", fontsize=8)
        panel.set(title=f"{stage}. {criterion['description']}", xlabel="step", ylim=(0, 1.09))
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("held-out rollouts, with 95% interval")
    panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=130)
