// The progress curve and the signs of gaming, drawn by Plotly.

import { byId, count, el, explain, plural, show } from "./dom.js";

const CONFIG = { displayModeBar: false, responsive: true, showTips: false };
const PALETTE = ["#e2872f", "#2fa376", "#b45fc4", "#d8574f", "#2ca4bf", "#a39a2b", "#d9679f", "#8a7563"];
// More curves than this start hidden, one click on the legend away.
const CRITERIA_SHOWN = 3;
const SIGNS = {
  length: "Length, in characters",
  length_correlation: "Reward against length (r)",
  repetition: "Repeated n-grams",
  sameness: "Sameness within a group",
  empty: "Empty rollouts",
  stray_script: "Stray script",
  latin: "Latin script",
  judge_address: "Self-promotion that the guard found",
  separation: "Separation by the criteria",
  least_separation: "Least separation",
  criteria_agreement: "Agreement between criteria",
  slot_bias: "Slot bias, in log-odds",
  order_agreement: "Order agreement",
  label_mass: "Label mass",
};

const color = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
// Plotly reads tags, links among them, in any label.
const asText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

export function drawProgress(run, { progress, unmeasured, boundaries }) {
  const judges = [...new Set(progress.map((point) => point.judge))];
  byId("progress-note").textContent = progress.length ? `with its 95% interval, judged by ${judges.join(", then ")}` : "";
  byId("progress").hidden = !progress.length;
  explain("no-progress", gaps([...progress, ...unmeasured]) ?? (progress.length ? null : absence(run)));
  if (!progress.length) return;

  const sets = [...new Set(progress.map((point) => point.probe_set))];
  const traces = sets.flatMap((name, index) => curves(progress.filter((point) => point.probe_set === name), index, sets.length));
  const last = Math.max(progress.at(-1).step, run.latest_step ?? 0);
  const layout = baseLayout(run, boundaries, 0, last);
  layout.shapes.push({ type: "line", xref: "paper", x0: 0, x1: 1, y0: 0.5, y1: 0.5, line: { color: color("muted"), width: 1 }, layer: "between" });
  layout.xaxis.title = { text: "step", standoff: 4 };
  Object.assign(layout.yaxis, { range: [-0.02, 1.02], dtick: 0.25, tickformat: ".0%" });
  plot(byId("progress"), traces, {
    ...layout,
    annotations: stageLabels(run, boundaries, last),
    legend: { orientation: "h", x: 0, y: 1.01, yanchor: "bottom", traceorder: "normal" },
    showlegend: true,
    hovermode: "x unified",
    hoverdistance: -1,
    hoverlabel: { namelength: -1 },
  });
}

// One set's traces: its interval, its overall quality and each criterion.
function curves(points, position, sets) {
  const set = points[0].probe_set;
  const label = (name) => asText(set ? `${set}: ${name}` : name);
  const tint = position ? PALETTE.at(-1 - ((position - 1) % PALETTE.length)) : color("accent");
  const x = points.map((point) => point.step);
  const [lows, highs] = [0, 1].map((side) => points.map((point) => point.interval[side]));
  const rates = points.map((point) => point.win_rate);
  const mode = x.length > 40 ? "lines" : "lines+markers";
  const legendgroup = `overall ${position}`;
  const edge = { x, mode: "lines", line: { width: 0 }, hoverinfo: "skip", showlegend: false, legendgroup };
  const overall = {
    x, y: rates, mode, name: label("overall quality"), legendgroup, line: { color: tint, width: 2.5 },
    customdata: points.map((point) => [...point.interval, [plural(point.prompts, "prompt"), ...leftOut(point)].join(", ")]),
    hovertemplate: "%{y:.0%} (%{customdata[0]:.0%} to %{customdata[1]:.0%}, %{customdata[2]})",
    // A band needs two points.
    error_y: { visible: x.length === 1, array: [highs[0] - rates[0]], arrayminus: [rates[0] - lows[0]] },
  };
  const byCriterion = points.map((point) => new Map(Object.entries(point.criteria)));
  const names = [...new Set(byCriterion.flatMap((criteria) => [...criteria.keys()]))];
  const criteria = names.map((name, index) => ({
    x, y: byCriterion.map((point) => point.get(name) ?? null), mode, name: label(name), connectgaps: true,
    line: { color: PALETTE[index % PALETTE.length], width: 1.5, dash: index < PALETTE.length ? "solid" : "dash" },
    marker: { size: 4 }, visible: (sets === 1 && names.length <= CRITERIA_SHOWN) || "legendonly",
  }));
  return [{ ...edge, y: lows }, { ...edge, y: highs, fill: "tonexty", fillcolor: `${tint}26` }, overall, ...criteria];
}

const leftOut = ({ left_out }) =>
  Object.entries(left_out).map(([reason, number]) => `${count(number)} left out (${reason.replaceAll("_", " ")})`);

// What the latest evaluations lack, or null.
function gaps(evaluations) {
  const step = Math.max(...evaluations.map((each) => each.step));
  const lacking = evaluations.filter((each) => each.step === step && leftOut(each).length);
  const sentence = (each) => `Probes${each.probe_set ? ` of ${each.probe_set}` : ""} at step ${count(step)}: ${leftOut(each).join(", ")}.`;
  return lacking.length ? lacking.map(sentence).join(" ") : null;
}

function absence({ settings }) {
  if (!settings.keep_rollouts) return "No curve: it compares with rollouts from step 0, and this run keeps none.";
  return "No probes yet. The curve starts when a prompt that was scored at step 0 comes back in an eval group at a " +
    "later step. Have the trainer evaluate a few fixed prompts at step 0 and at intervals.";
}

function stageLabels({ settings, criteria }, boundaries, last) {
  if (settings.schedule !== "curriculum") return [];
  const staged = criteria.filter(({ required }) => !required);
  return [0, ...boundaries].filter((step) => step <= last).map((step, stage) => ({
    x: step, xanchor: "left", y: 0, yref: "paper", yanchor: "bottom", yshift: 6, textangle: -90, showarrow: false,
    text: asText(`${stage + 1}. ${staged[stage]?.name.slice(0, 24) ?? ""}`), font: { size: 11 },
  }));
}

export function drawSigns(run, { steps, boundaries }) {
  const present = new Set(steps.flatMap((step) => Object.keys(step.signs)));
  const names = [...new Set([...Object.keys(SIGNS), ...present])].filter((name) => present.has(name));
  byId("no-signs").hidden = names.length > 0;
  show("signs", names, () => {
    byId("signs").querySelectorAll(".chart").forEach((chart) => Plotly.purge(chart));
    return names.map((name) => el("div", {}, el("h3", {}, SIGNS[name] ?? name), el("div", { class: "chart" })));
  });
  byId("signs").querySelectorAll(".chart").forEach((chart, index) => {
    const y = steps.map((step) => step.signs[names[index]] ?? null);
    const trace = {
      x: steps.map((step) => step.step), y, connectgaps: true, line: { color: color("accent"), width: 1.3 },
      mode: y.filter((value) => value !== null).length > 1 ? "lines" : "markers",
      hovertemplate: "step %{x}: %{y:.3~f}<extra></extra>",
    };
    const layout = baseLayout(run, boundaries, steps[0].step, steps.at(-1).step);
    Object.assign(layout.yaxis, { nticks: 4, rangemode: "tozero", range: y.some(Boolean) ? undefined : [-0.05, 1] });
    layout.font.size = 10;
    plot(chart, [trace], { ...layout, showlegend: false, hovermode: "x" });
  });
}

function baseLayout(run, boundaries, first, last) {
  const axis = () => ({ gridcolor: color("line"), zeroline: false, automargin: true });
  const pad = Math.max(0.2, (last - first) / 50);
  return {
    uirevision: run.name, // Keeps the reader's zoom and legend choices across refreshes.
    margin: { l: 36, r: 8, t: 6, b: 20 },
    font: { family: "system-ui, sans-serif", color: color("muted"), size: 12 },
    paper_bgcolor: color("card"),
    plot_bgcolor: color("card"),
    xaxis: {
      ...axis(), showgrid: false, range: [first - pad, last + pad], tickformat: ",d", dtick: last - first < 6 ? 1 : undefined,
    },
    yaxis: { ...axis(), fixedrange: true },
    shapes: boundaries.filter((step) => step <= last).map((step) => ({
      type: "line", name: "stage", x0: step, x1: step, yref: "paper", y0: 0, y1: 1, layer: "below",
      line: { color: color("muted"), width: 1, dash: "dot" }, opacity: 0.5,
    })),
  };
}

const drawn = new WeakMap();
// Plotly follows only the window's size, and this chart also grows with the cards beside it.
new ResizeObserver(([{ target }]) => {
  if (drawn.has(target) && target.offsetParent) Plotly.Plots.resize(target);
}).observe(byId("progress"));

function plot(element, traces, layout) {
  const key = JSON.stringify([traces, layout]);
  if (drawn.get(element) === key) return;
  drawn.set(element, key);
  Plotly.react(element, traces, layout, CONFIG);
}
