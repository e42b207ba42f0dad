// The table of candidates: sorting, filtering, pages, and the CSV file.
"use strict";

const PAGE_ROWS = 15;

const isText = (column) => column.words.length === 0;

/** Returns a test of rows, or a hint if the term cannot be understood. */
function readTerm(term) {
  const { columns, rows } = state.table;
  const [, name, sign, amount] = term.match(/^(.*?)([<>]=?|=)(.*)$/) ?? [];
  if (!sign) {
    const textOf = (row) => ` ${row.cells.filter((_, index) => !index || isText(columns[index])).join(" ")}`;
    const test = (row) => (row.text ??= textOf(row).toLowerCase().replaceAll("+", " ")).includes(` ${term}`);
    return rows.some(test) ? { test } : { hint: `No row has the word "${term}".` };
  }
  const index = columns.findIndex((column) => column.words.includes(name));
  const names = columns.filter((column) => !isText(column)).map((column) => column.words[0]);
  if (index < 0) return { hint: `There is no column "${name}". Compare one of: ${names.join(", ")}.` };
  const limit = parseAmount(amount) * columns[index].scale;
  if (Number.isNaN(limit)) return { hint: `Write a number after "${name}${sign}", such as 5M or 0.5.` };
  const relation = (value) => (Math.abs(value - limit) < 1e-9 ? "=" : value < limit ? "<" : ">");
  return { test: ({ values }) => values[index] != null && sign.includes(relation(values[index])) };
}

function filteredRows() {
  const words = tableView.filter.toLowerCase().replace(/\s*([<>]=?|=)\s*/g, "$1").split(/[\s,;+]+/);
  const terms = words.filter(Boolean).map(readTerm);
  const rows = state.table.rows.filter((row) => terms.every(({ test }) => test?.(row)));
  const { index, isDescending } = currentOrder();
  const compare = (a, b) => (a == null) - (b == null) || (isDescending ? -1 : 1) * ((a > b) - (a < b));
  rows.sort((a, b) => compare(a.values[index], b.values[index]));
  return { rows, hint: terms.find((term) => term.hint)?.hint };
}

/** Until the reader chooses, the best on validation come first. */
function currentOrder() {
  const { columns } = state.table;
  const isSorted = (column) => (tableView.sort ? column.key === tableView.sort : column.words.includes("val"));
  const index = Math.max(0, columns.findIndex(isSorted));
  return { index, isDescending: columns[index].descending !== tableView.isReversed };
}

function changeTable(changes) {
  Object.assign(tableView, changes);
  drawTable();
}

function sortBy(key) {
  const isSorted = state.table.columns[currentOrder().index].key === key;
  changeTable({ sort: key, isReversed: isSorted && !tableView.isReversed, page: 0 });
}

function drawTable() {
  const { columns } = state.table;
  byId("table-section").hidden = columns.length === 0;
  if (!columns.length) return;
  const [{ rows, hint }, order, chosen] = [filteredRows(), currentOrder(), shownKeys()];
  tableView.page = Math.max(0, Math.min(tableView.page, Math.ceil(rows.length / PAGE_ROWS) - 1));
  const first = tableView.page * PAGE_ROWS;
  const shown = rows.slice(first, first + PAGE_ROWS);
  const style = (index) => ({ class: isText(columns[index]) ? "words" : null });
  const heading = ({ key, name }, index) => {
    const [sorted, arrow] = index !== order.index ? [] : order.isDescending ? ["descending", " ▼"] : ["ascending", " ▲"];
    return el("th", { scope: "col", "aria-sort": sorted, ...style(index) },
      button("sort", key, { class: "plain" }, name, el("span", { "aria-hidden": true }, arrow)));
  };
  const line = ({ key, cells }) => el("tr", { class: chosen.includes(key) ? "chosen" : null },
    cells.map((text, index) => el("td", style(index), index ? text : button("reveal", key, { class: "link" }, text))));
  fill(byId("table"), el("thead", {}, el("tr", {}, columns.map(heading))), el("tbody", {}, shown.map(line)));
  fill(byId("count"),
    rows.length ? `${first + 1} to ${first + shown.length} of ${rows.length.toLocaleString("en")}.` : hint ?? "No candidate matches.",
    shown.some((row) => row.cells.some((text) => text.startsWith("~"))) && " ~ marks a prediction.");
  byId("earlier").disabled = first === 0;
  byId("later").disabled = first + PAGE_ROWS >= rows.length;
}

function downloadCsv() {
  const lines = filteredRows().rows.map((row) => row.csv);
  const href = URL.createObjectURL(new Blob(["\ufeff", state.table.csv, ...lines], { type: "text/csv" }));
  el("a", { href, download: "candidates.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
