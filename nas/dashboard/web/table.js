// The table of candidates: sorting, filtering, pages, and the CSV file.
"use strict";

const PAGE = 15;
const PREFIXES = { "": 1, k: 1e3, m: 1e6, g: 1e9 };

function remarks(one) {
  const picks = ["best", "at-budget"].filter((role) => one.run.picks[role] === one.id);
  return [...picks, one.on_front && "front", one.method, one.over_budget && "over budget", one.failure].filter(Boolean);
}

/** `word` is what a filter calls the column, and `scale` turns its numbers into the column's. */
function tableColumns() {
  const number = (word, name, key, shown, scale = 1) => ({ word, name, scale, read: (one) => one[key], shown: (one) => (one[key] == null ? "–" : shown(one[key])) });
  const price = (word, metric) => ({
    word,
    name: METRICS[metric].timed ? METRICS[metric].unit.trim() : METRICS[metric].name,
    scale: 1,
    read: (one) => costOf(one, metric),
    shown: (one) => (costOf(one, metric) == null ? "–" : (isPredicted(one, metric) ? "~" : "") + amount(metric, costOf(one, metric))),
  });
  const words = (name, read) => ({ name, read, shown: read, isWords: true });
  const columns = [
    { ...number("id", "Id", "id"), shown: (one) => candidateLink(one, `#${one.id}`) },
    state.runs.length > 1 && words("Run", (one) => one.run.name),
    words("Space", (one) => one.space),
    ...accuracies(state.runs.some((run) => run.balanced)).map(([name, key]) => number(key.replace("_accuracy", ""), name, key, percent, 0.01)),
    price("macs", "macs"), price("params", "params"), price("weights", "weight_bytes"),
    price("ram", "peak_memory_bytes"), price("ms", "latency_ms"), price("mj", "energy_mj"),
    number("px", "Pixels", "resolution", String),
    number("score", "Score", "score", (score) => score.toFixed(1)),
    number("epochs", "Epochs", "epochs", (epochs) => epochs.toFixed(1)),
    words("Training", (one) => TRAINING[one.training]),
    words("Notes", (one) => remarks(one).join(", ")),
  ];
  return columns.filter((column) => column && state.candidates.some((one) => column.read(one) != null));
}

/** Each word must occur in the row, or be a comparison that holds, as in `macs<5M`. */
function filteredRows(columns) {
  const words = view.filter.toLowerCase().replace(/\s*([<>]=?|=)\s*/g, "$1").split(/\s+/).filter(Boolean);
  const tests = words.map((word) => {
    const [, name, sign, figure, prefix] = word.match(/^(\w+)([<>]=?|=)(\d*\.?\d+)((?!ms|mj)[kmg]|)[a-z%]*$/) ?? [];
    const column = name && columns.find((one) => one.word === name || one.name.toLowerCase() === name);
    if (column && !column.isWords) {
      const limit = figure * PREFIXES[prefix] * column.scale;
      const relation = (value) => (Math.abs(value - limit) < 1e-9 ? "=" : value < limit ? "<" : ">");
      return (one) => column.read(one) != null && sign.includes(relation(column.read(one)));
    }
    const texts = columns.filter((one) => one.isWords);
    return (one) => (one.text ??= [`#${one.id}`, ...texts.map(({ read }) => read(one))].join(" ").toLowerCase()).includes(word);
  });
  const { read } = columns.find((one) => one.name === view.sort) ?? columns[0];
  const keyed = state.candidates.filter((one) => tests.every((test) => test(one))).map((one) => [read(one), one]);
  const direction = view.descending ? -1 : 1;
  keyed.sort(([a], [b]) => (a == null) - (b == null) || direction * ((a > b) - (a < b)));
  return keyed.map(([, one]) => one);
}

function changeTable(changes) {
  Object.assign(view, changes);
  drawTable();
}

function drawTable() {
  byId("table-section").hidden = state.candidates.length === 0;
  if (!state.candidates.length) return;
  const columns = tableColumns();
  const rows = filteredRows(columns);
  view.page = Math.max(0, Math.min(view.page, Math.ceil(rows.length / PAGE) - 1));
  const first = view.page * PAGE;
  const heading = ({ name, isWords }) => {
    const order = view.descending ? "descending" : "ascending";
    const onclick = () => changeTable({ sort: name, descending: view.sort === name && !view.descending, page: 0 });
    const arrow = view.sort === name && el("span", { "aria-hidden": true }, view.descending ? " ▼" : " ▲");
    return el("th", { scope: "col", class: isWords ? "words" : null, "aria-sort": view.sort === name ? order : null },
      el("button", { type: "button", class: "plain", "data-key": name, onclick }, name, arrow));
  };
  const row = (one) => el("tr", { class: [view.selected, view.pinned].includes(one.key) ? "chosen" : null },
    columns.map(({ shown, isWords }) => el("td", { class: isWords ? "words" : null }, shown(one))));
  const shown = rows.slice(first, first + PAGE);
  fill(byId("table"), el("thead", {}, el("tr", {}, columns.map(heading))), el("tbody", {}, shown.map(row)));
  const hasGuess = shown.some((one) => isPredicted(one, "latency_ms") || isPredicted(one, "energy_mj"));
  fill(byId("count"),
    rows.length ? `${first + 1} to ${first + shown.length} of ${rows.length.toLocaleString("en")}.` : "No candidate matches.",
    hasGuess && " ~ marks a prediction.");
  byId("earlier").disabled = first === 0;
  byId("later").disabled = first + PAGE >= rows.length;
}

/** A spreadsheet would run text that starts like a formula; an apostrophe keeps it text. */
function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${(/^\s*[=+\-@]|^[\t\r]/.test(value) ? `'${value}` : value).replaceAll('"', '""')}"`;
}

function downloadCsv() {
  const keys = [...(state.candidates.some((one) => one.space) ? ["space"] : []), ...state.runs[0].columns];
  const rows = filteredRows(tableColumns()).map((one) => [one.run.name, ...keys.map((key) => one[key])]);
  const text = [["run", ...keys], ...rows].map((row) => row.map(csvCell).join(",")).join("\r\n");
  const href = URL.createObjectURL(new Blob(["\ufeff", text, "\r\n"], { type: "text/csv" }));
  el("a", { href, download: "candidates.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
