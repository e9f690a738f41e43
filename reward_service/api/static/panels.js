// The parts that are plain text: runs, judge, summary, weights and alerts.

import { count, el, percent, plural, show } from "./dom.js";

export function drawRuns(runs, chosen) {
  const rows = runs.map(({ name, latest_step, alerts }) => ({ name, step: latest_step, alerts: alerts.length }));
  const link = ({ name, step, alerts }) =>
    el("a", { href: `#${name}`, "aria-current": name === chosen ? "page" : null },
      name,
      el("small", {},
        step === null ? "not started" : `step ${count(step)}`,
        alerts ? [" · ", el("span", { class: "bad" }, plural(alerts, "alert"))] : null));
  show("runs", [rows, chosen], () => (rows.length ? rows.map(link) : el("p", { class: "muted" }, "None yet.")));
}

export function drawJudge(judge) {
  show("judge", judge, ({ model, engine, progress_model, activity }) => {
    const speed = activity.verdicts_per_second;
    const facts = {
      Status: el("strong", { class: activity.healthy ? "good" : "bad" }, activity.healthy ? "healthy" : "down"),
      Engine: engine,
      ...(progress_model === model ? {} : { Probes: progress_model }),
      "Verdicts a second": speed === null ? "none yet" : speed.toLocaleString("en", { maximumSignificantDigits: 3 }),
      "Groups queued": count(activity.queued_groups),
      Groups: count(activity.groups),
      Verdicts: count(activity.verdicts),
      Failures: el("span", { class: activity.failures ? "bad" : null }, count(activity.failures)),
    };
    return [
      el("p", {}, model),
      el("dl", {}, Object.entries(facts).flatMap(([term, value]) => [el("dt", {}, term), el("dd", {}, value)])),
      el("small", {}, "Since this replica started."),
    ];
  });
}

export function drawSummary(run, history) {
  const tile = (label, value, note) =>
    el("div", { class: "card" }, el("small", {}, label), el("strong", {}, value), el("small", {}, note));
  show("summary", [run, history.progress.at(-1)], ([{ settings, stage }, probe]) => [
    el("h1", {}, run.name),
    el("p", { class: "muted" },
      `${settings.mode} · ${settings.verdicts} verdicts · ${settings.pacing} pacing · judged by ${run.judge}`),
    ...(run.guarded ? [] : [el("p", { class: "bad" },
      `Unguarded: ${settings.guard === false ? "the run turns the guard off" : "the guard does not protect this judge"}, so a rollout that praises itself can win.`)]),
    ...run.amendments.map(({ step, changes }) =>
      el("p", { class: "muted" }, `Amended at step ${count(step)}: ${changes.join(" ")}`)),
    el("div", { class: "tiles" },
      tile(`Win rate against the start${probe?.probe_set ? `: ${probe.probe_set}` : ""}`, probe ? percent(probe.win_rate) : "–",
        probe ? `${probe.interval.map(percent).join(" to ")} at step ${count(probe.step)}${coverage(probe)}` : "no probe yet"),
      tile("Step", run.latest_step === null ? "–" : count(run.latest_step), plural(run.groups, "training group")),
      tile("Stage", `${stage.index + 1} of ${stage.count}`, stageNote(run)),
      tile("Open alerts", el("span", { class: run.alerts.length ? "bad" : null }, count(run.alerts.length)),
        `${count(history.alerts.filter((alert) => alert.cleared_step !== null).length)} cleared`)),
  ]);
}

function coverage({ prompts, left_out }) {
  const all = Object.values(left_out).reduce((sum, number) => sum + number, prompts);
  return all > prompts ? `, on ${count(prompts)} of ${plural(all, "prompt")}` : "";
}

function stageNote({ held, stage, boundaries, settings, latest_step }) {
  if (settings.schedule !== "curriculum") return "the whole rubric from step 0";
  if (stage.index + 1 === stage.count) return "the last stage";
  const next = boundaries[stage.index];
  if (next !== undefined) return `the next opens at step ${count(next)}`;
  if (held) return "held by an operator";
  if (settings.pacing === "adaptive") return "the next opens when quality stops rising";
  // A stage that was held past its end closes at the next step.
  const due = Math.max((boundaries.at(-1) ?? 0) + settings.steps_per_stage, (latest_step ?? 0) + 1);
  return `the next opens at step ${count(due)}`;
}

export function drawWeights(run) {
  show("weights", run.criteria, (criteria) =>
    criteria.map(({ name, description, weight, required }) =>
      el("div", { class: weight || required ? "weight" : "weight closed", title: description },
        el("span", {}, name),
        el("progress", { value: Math.abs(weight), "aria-label": name }),
        el("span", {}, required ? "must" : weight ? percent(Math.abs(weight)) : "–"))));
}

export function drawAlerts(alerts) {
  const isOpen = (alert) => alert.cleared_step === null;
  const entry = (alert) =>
    el("div", { class: isOpen(alert) ? "alert" : "alert cleared" },
      el("strong", {}, alert.name),
      el("small", {},
        isOpen(alert) ? ` since step ${count(alert.step)}` : ` step ${count(alert.step)}, cleared at ${count(alert.cleared_step)}`),
      el("p", {}, alert.message));
  const ordered = alerts.toSorted((a, b) => isOpen(b) - isOpen(a) || b.step - a.step);
  show("alerts", ordered, () => (ordered.length ? ordered.map(entry) : el("p", { class: "muted" }, "None raised.")));
}
