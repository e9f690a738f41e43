// Fetch, draw, and do it again every few seconds.

import { get, nullIfGone, takeKeyFromLink, token } from "./api.js";
import { drawProgress, drawSigns } from "./charts.js";
import { byId, explain } from "./dom.js";
import { drawGroup, loadGroup, watchGroupChoice } from "./group.js";
import { drawAlerts, drawJudge, drawRuns, drawSummary, drawWeights } from "./panels.js";

const REFRESH_MS = 5000;

let timer;
let latest = 0; // A slow reply for an earlier choice must not overwrite a later one.
let opening = null; // The run shown until the reader picks one.

async function load() {
  const [runs, judge] = await Promise.all([get("runs"), get("judge")]);
  // `default` is always listed, so it counts only once it has been used.
  const used = runs.filter((run) => run.groups || run.name !== "default");
  if (!used.some((run) => run.name === opening && run.groups)) {
    opening = used.toSorted((a, b) => b.groups - a.groups)[0]?.name;
  }
  const name = location.hash.slice(1) || opening;
  const run = runs.find((candidate) => candidate.name === name);
  const details = run && (await Promise.all([get("runs", name, "history"), loadGroup(run)]).catch(nullIfGone));
  return { runs, judge, name, run: details && run, history: details?.[0], group: details?.[1] };
}

function draw({ runs, judge, name, run, history, group }) {
  byId("sign-in").hidden = true;
  byId("sign-out").hidden = !token.get();
  byId("dashboard").hidden = false;
  byId("run").hidden = !run;
  byId("updated").textContent = `Updated ${new Date().toLocaleTimeString()}`;
  document.title = run ? `${name} · rcrl` : "rcrl";
  drawRuns(runs, name);
  drawJudge(judge);
  const absence = name ? `There is no run named ${name}.` : "No runs yet. Start a trainer, or post a group to /score_group.";
  explain("no-run", run ? null : absence);
  if (!run) return;
  drawSummary(run, history);
  drawWeights(run);
  drawAlerts(history.alerts);
  drawGroup(run, group);
  drawProgress(run, history);
  drawSigns(run, history);
}

function askForToken() {
  byId("refused").hidden = !token.get();
  token.forget();
  byId("dashboard").hidden = byId("sign-out").hidden = true;
  byId("updated").textContent = "";
  byId("sign-in").hidden = false;
  byId("token").focus();
}

async function refresh() {
  takeKeyFromLink();
  clearTimeout(timer);
  const turn = ++latest;
  try {
    const data = await load();
    if (turn !== latest) return;
    explain("problem", null);
    draw(data);
  } catch (error) {
    if (turn !== latest) return;
    if (error.status === 401) {
      explain("problem", null);
      return askForToken();
    }
    const stale = byId("dashboard").hidden ? "" : " What you see is out of date.";
    explain("problem", `${error.message.replace(/\.$/, "")}.${stale} Trying again.`);
  }
  timer = setTimeout(refreshIfWatched, REFRESH_MS);
}

function refreshIfWatched() {
  if (!document.hidden) refresh();
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  token.set(byId("token").value.trim());
  byId("token").value = "";
  refresh();
});
byId("sign-out").addEventListener("click", () => {
  token.forget();
  location.reload();
});
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", refreshIfWatched);
watchGroupChoice(refresh);
refresh();
