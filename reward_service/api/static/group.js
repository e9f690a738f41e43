// One recent group: its rollouts, their rewards per criterion, and the pairwise matrix.

import { get, nullIfGone } from "./api.js";
import { byId, count, el, explain, percent, plural, show } from "./dom.js";

let listed = { run: null, summaries: [], sample: null };
let pinned = null; // The reader's choice of group in `listed.run`. Null follows the newest.

export function watchGroupChoice(refresh) {
  byId("groups").addEventListener("change", ({ target }) => {
    pinned = target.value ? Number(target.value) : null;
    refresh();
  });
  // Whoever clicks into a group is reading it, so a newer one must not replace it.
  byId("group").addEventListener("pointerdown", () => {
    byId("groups").value = pinned = listed.sample.number;
  });
}

export async function loadGroup({ name }) {
  const summaries = (await get("runs", name, "groups")).toSorted((a, b) => b.number - a.number);
  if (listed.run !== name || !summaries.length) pinned = null;
  // A lone probe rollout has nothing to be compared with, so prefer a training group.
  const number = pinned ?? (summaries.find(({ split }) => split === "train") ?? summaries[0])?.number;
  let sample = number === undefined ? null : await get("runs", name, "groups", number).catch(nullIfGone);
  if (!sample && number === pinned && listed.sample?.number === pinned) sample = listed.sample;
  return { run: name, summaries, sample };
}

export function drawGroup(run, group) {
  const { summaries, sample } = (listed = group);
  const dropped = sample && !summaries.some(({ number }) => number === sample.number) ? [sample] : [];
  const option = ({ number, step, split, size }) =>
    el("option", { value: number }, `step ${count(step)} · ${split} · ${plural(size, "rollout")}`);
  show("groups", [...summaries, ...dropped], (all) => [el("option", { value: "" }, "Follow the newest"), ...all.map(option)]);
  byId("groups").value = pinned ?? "";
  byId("groups").hidden = !summaries.length;
  explain("no-group", sample ? null : absence(run, summaries));
  show("group", sample, () => (sample ? build(sample) : []));
}

function absence(run, summaries) {
  if (!run.settings.keep_rollouts) return "This run keeps no rollouts (keep_rollouts is false).";
  return summaries.length ? "That group is no longer kept. Choose a newer one." : "No group has been kept yet.";
}

function build({ step, split, prompt, rollouts, rewards, criteria, matrix }) {
  const order = rewards.map((_, position) => position).sort((a, b) => rewards[b] - rewards[a]);
  const label = (position) => `#${position + 1}`;
  const rollout = (position) =>
    el("div", { class: "rollout" },
      el("span", { class: "muted" }, label(position)),
      el("strong", {}, rewards[position].toFixed(2)),
      rollouts[position] ? el("div", { class: "text" }, rollouts[position]) : el("em", { class: "muted" }, "no answer"));
  const table = (id, title, rows) =>
    el("div", {},
      el("h3", {}, title),
      el("div", { class: "scroll" },
        el("table", { id },
          el("tr", {}, el("th", {}), order.map((position) => el("th", { scope: "col" }, label(position)))),
          rows.map(([name, values]) =>
            el("tr", {}, el("th", { scope: "row" }, name), order.map((position) => cell(values[position])))))));
  return [
    el("div", { class: "prompt" }, el("h3", {}, `Prompt, step ${count(step)} (${split})`), el("div", { class: "text" }, prompt)),
    el("div", { class: "rollouts" }, el("h3", {}, "Rollouts, by reward"), order.map(rollout)),
    el("div", { class: "figures" },
      table("by-criterion", "Reward per criterion",
        criteria.map((criterion) => [`${criterion.name} · ${percent(criterion.weight)}`, criterion.rewards])),
      matrix
        ? table("matrix", "Chance that the row beats the column",
          order.map((row) => [label(row), matrix[row].with(row, null)]))
        : el("p", { class: "muted" }, "No pairwise matrix: each rollout was rated alone.")),
  ];
}

function cell(value) {
  if (value === null) return el("td", {});
  const element = el("td", { class: value >= 0.5 ? "win" : "loss" }, value.toFixed(2));
  element.style.setProperty("--strength", `${Math.abs(value - 0.5) * 120}%`);
  return element;
}
