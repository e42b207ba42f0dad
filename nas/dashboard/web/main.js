// The page's state, what the reader has chosen, and keeping both up to date.
"use strict";

const [POLL_MS, SILENCE_MS, TIMEOUT_MS] = [1000, 3000, 30_000];

let state = { details: {}, ...JSON.parse(byId("state").textContent) };
let isAnswering = true;

// The address holds this view: the `cost`, the limit to stay `within`, the chosen `network`, and
// the one to `compare` it with.
let view = viewInAddress();
const tableView = { sort: null, isReversed: false, filter: "", page: 0 };
const chosenSpaces = {};

function viewInAddress() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

/** Unless the reader has chosen a network, the panel shows the answer to the limit. */
const chosenKey = () => view.network || bestWithin()?.key || state.first_network;

const shownKeys = () => [...new Set([view.compare, chosenKey()])].filter(Boolean);

function change(changes) {
  view = Object.fromEntries(Object.entries({ ...view, ...changes }).filter(([, value]) => value));
  history.replaceState(null, "", `#${new URLSearchParams(view)}`.replaceAll("%2F", "/"));
  return drawView();
}

const actions = {
  choose: (network) => change({ network }),
  async reveal(network) {
    await change({ network });
    byId("detail-section").scrollIntoView({ block: "start" });
  },
  compare: (compare) => change({ compare, network: chosenKey() }),
  photos: showPhotos,
  sort: sortBy,
  space(value, { dataset }) {
    chosenSpaces[dataset.exploration] = value;
    drawAll();
  },
  async copy(_, source) {
    getSelection().selectAllChildren(source.previousSibling);
    await navigator.clipboard?.writeText(source.previousSibling.textContent).then(() => fill(source, "Copied"), () => {});
  },
};

function drawStatus() {
  const lines = isAnswering ? state.status : ["■ The server is not answering. This is the last state that it sent."];
  fill(byId("status"), lines.map((line) => el("p", {}, line)));
}

function explorationSections({ title, findings, spaces, panels: overall }, exploration) {
  const space = spaces.find(({ name }) => name === chosenSpaces[exploration]) ?? spaces[0];
  const choice = ({ name }) => button("space", name, { "data-exploration": exploration, "aria-pressed": name === space.name }, name);
  return [
    el("section", {}, el("h2", {}, title), list(findings), el("div", { class: "grid" }, panels(overall))),
    space && el("section", {},
      el("div", { class: "bar" }, el("h2", {}, space.title), spaces.length > 1 && el("div", { class: "controls" }, spaces.map(choice))),
      el("div", { class: "grid" }, panels(space.panels))),
  ];
}

function drawView() {
  drawFront();
  drawTable();
  fill(byId("checks"), panels([currentCost()?.progress, ...state.checks]));
  byId("checks-section").hidden = !byId("checks").hasChildNodes();
  return drawDetails();
}

function drawAll() {
  fill(byId("title"), state.title);
  fill(byId("subtitle"), state.subtitle);
  drawStatus();
  fill(byId("explorations"), state.explorations.map(explorationSections));
  fill(byId("findings"), state.findings.map((run) => [run.title && el("h4", {}, run.title), list(run.lines), run.code.map(code)]));
  byId("findings-section").hidden = !byId("findings").textContent;
  drawView();
}

/** Returns the server's answer, or undefined if it gave none. */
function request(path) {
  const response = fetch(path, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  return response.then((answer) => answer.json()).catch(() => undefined);
}

async function poll() {
  const report = (hasAnswered) => {
    isAnswering = hasAnswered;
    drawStatus();
  };
  const silence = setTimeout(report, SILENCE_MS, false);
  const newer = await request(`state?${state.version}`); // It is null if nothing has changed.
  clearTimeout(silence);
  setTimeout(poll, POLL_MS);
  if (newer) state = { details: {}, ...newer };
  report(newer !== undefined);
  if (newer) drawAll();
}

function listen(id, event, handle) {
  byId(id).addEventListener(event, ({ target }) => handle(target.value));
}

document.addEventListener("click", ({ target }) => {
  const source = target.closest("[data-action]");
  if (source) actions[source.dataset.action](source.dataset.value, source);
});
listen("cost", "change", (cost) => change({ cost, within: null }));
listen("slider", "input", (stop) => change({ within: sliderStops()[stop].limit, network: null }));
listen("limit", "input", (within) => change({ within, network: null }));
listen("filter", "input", (filter) => changeTable({ filter, page: 0 }));
listen("earlier", "click", () => changeTable({ page: tableView.page - 1 }));
listen("later", "click", () => changeTable({ page: tableView.page + 1 }));
listen("download", "click", downloadCsv);
addEventListener("hashchange", () => {
  view = viewInAddress();
  drawView();
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);

drawAll();
if (state.version) setTimeout(poll, POLL_MS);
