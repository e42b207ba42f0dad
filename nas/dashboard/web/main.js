// The page's state, what the reader has chosen, and keeping both up to date.
"use strict";

const POLL_MS = 2000;

let state = indexed(JSON.parse(byId("state").textContent));
const view = {
  metric: state.runs[0].metrics[0],
  budget: null,
  selected: null,
  hasChosen: false,
  pinned: null,
  sort: "Validation",
  descending: true,
  filter: "",
  page: 0,
  spaces: {},
};

function indexed({ runs, version }) {
  runs.forEach((run, number) => {
    const candidates = run.rows.map((row) => {
      const one = { run, key: `${number}:${row[0]}` };
      run.columns.forEach((name, at) => (one[name] = row[at]));
      return one;
    });
    const ids = new Map(candidates.map((one) => [one.id, one]));
    run.exploration?.samples.forEach(({ id, space }) => (ids.get(id).space = space));
    Object.assign(run, { number, candidates, byId: ids, details: run.details ?? {} });
  });
  const candidates = runs.flatMap((run) => run.candidates);
  return { runs, version, candidates, byKey: new Map(candidates.map((one) => [one.key, one])) };
}

function select(key) {
  if (!state.byKey.has(key)) return;
  Object.assign(view, { selected: key, hasChosen: true });
  redrawSelection();
}

function redrawSelection() {
  markFront();
  drawPicks();
  drawTable();
  drawDetails();
}

let sliding;
function redrawSelectionSoon() {
  view.hasChosen = true;
  clearTimeout(sliding);
  sliding = setTimeout(redrawSelection, 120);
}

function drawHeader(isConnected = true) {
  const [first, ...others] = state.runs;
  fill(byId("title"), others.length ? `${state.runs.length} runs` : first.title);
  const trained = state.candidates.filter((one) => one.merit != null).length;
  const facts = [
    state.runs.map((run) => run.name).join(", "),
    `${state.candidates.length.toLocaleString("en")} candidates, ${trained.toLocaleString("en")} trained`,
    !others.length && first.seconds && duration(first.seconds),
  ];
  fill(byId("subtitle"), facts.filter(Boolean).join(" · "));
  const unfinished = state.version ? "● Unfinished, updating live" : "Unfinished when this was written";
  const status = state.runs.every((run) => run.finished) ? "✓ Finished" : unfinished;
  fill(byId("status"), isConnected ? status : "The server has stopped; this is its last state");
}

function drawFindings() {
  const runs = state.runs.filter((run) => !run.exploration || run.next.length);
  byId("findings").parentNode.hidden = runs.length === 0;
  fill(byId("findings"), runs.map((run) => [
    state.runs.length > 1 && el("h4", {}, `${run.name}: ${run.title}`),
    !run.exploration && el("ul", {}, run.findings.map((line) => el("li", {}, line))),
    run.next.map(([purpose, text]) => code(purpose, text)),
  ]));
}

function drawAll() {
  const [{ picks, number, exploration }] = state.runs;
  const first = picks.best ?? picks["at-budget"] ?? exploration?.samples[0]?.id;
  if (!view.hasChosen) view.selected = bestWithin()?.key ?? `${number}:${first}`;
  byId("front-section").hidden = state.runs.every((run) => run.exploration && !run.picks.best);
  drawHeader();
  drawExplorations();
  drawMetrics();
  if (!byId("front-section").hidden) drawFront();
  drawAnswer();
  redrawSelection();
  drawChecks();
  drawFindings();
}

async function poll() {
  const newer = await fetch(`state?${state.version}`).then((response) => response.json()).catch(() => false);
  if (newer) {
    state = indexed(newer);
    drawAll();
  }
  drawHeader(newer !== false);
  setTimeout(poll, POLL_MS);
}

function listen(id, event, change) {
  byId(id).addEventListener(event, ({ target }) => change(target.value));
}

listen("metric", "change", (metric) => {
  Object.assign(view, { metric, budget: null });
  drawFront();
  drawAnswer();
  drawPicks();
  markFront();
  setTimeout(drawChecks, 150); // they are out of sight, and the front is not
});
listen("budget", "input", slide);
listen("filter", "input", (filter) => changeTable({ filter, page: 0 }));
listen("earlier", "click", () => changeTable({ page: view.page - 1 }));
listen("later", "click", () => changeTable({ page: view.page + 1 }));
listen("download", "click", downloadCsv);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);

drawAll();
if (state.version) setTimeout(poll, POLL_MS);
