// One network, or two side by side. Two share their scales, and the letters of their blocks.
"use strict";

const photoPanels = {}; // These are kept by the networks' keys.

/** The server runs the network on the whole data, so this waits as long as that takes. */
async function showPhotos(key) {
  const notice = (note) => [{ title: "Mistakes", note }];
  photoPanels[key] = notice("Running the network on the images…");
  drawDetails();
  const answer = fetch(`runs/${key}/photos`).then((response) => response.json());
  photoPanels[key] = await answer.catch(() => notice("The server did not send them."));
  await drawDetails();
  byId("details").querySelector(".photos")?.scrollIntoView({ block: "nearest" });
}

async function detailOf(key) {
  if (state.version && !state.details[key]) {
    const { details } = state;
    return (details[key] = await request(`runs/${key}`));
  }
  return state.details[key];
}

/** A network whose details are not at hand still has its row of the table. */
function briefDetail(key) {
  const cells = state.table.rows.find((row) => row.key === key)?.cells ?? [key];
  const figures = state.table.columns.map(({ name }, index) => ({ name, text: cells[index] })).slice(1);
  const note = state.version
    ? "The server did not send this network's details."
    : "This file holds the details of the leading networks only. `nas dashboard RUN` shows them all.";
  return { name: cells[0], remarks: [], figures, panels: [], note };
}

async function drawDetails() {
  const keys = shownKeys();
  const details = await Promise.all(keys.map(async (key) => (await detailOf(key)) ?? briefDetail(key)));
  if (String(keys) !== String(shownKeys())) return; // The reader has moved on meanwhile.
  byId("detail-section").hidden = keys.length === 0;
  fill(byId("detail-title"), keys.length > 1 ? "Two networks" : "The network");
  fill(byId("detail-hint"), view.compare && keys.length === 1 && "Now choose another, on the chart or in the table.");
  fill(byId("details"), keys.map((key, index) => article(key, details[index], details)));
  drawCharts();
}

function article(key, detail, all) {
  const isKept = view.compare === key;
  const baseline = detail === all[0] ? [] : all[0].figures;
  const figure = (own) => {
    const beside = all.length > 1 ? difference(own, baseline.find(({ name }) => name === own.name)) : own.interval;
    return el("div", {}, el("dt", {}, own.name), el("dd", {}, own.text, " ", el("span", { class: "quiet" }, beside)));
  };
  return el("article", {},
    el("div", { class: "bar" },
      el("h3", {}, detail.name, " ", el("span", { class: "quiet" }, detail.remarks.join(" · "))),
      el("div", { class: "controls" },
        button("compare", isKept ? null : key, { "aria-pressed": isKept }, isKept ? "Stop comparing" : "Compare"),
        state.version && detail.has_photos && button("photos", key, {}, "Show its mistakes"),
        detail.original && all.length === 1 && button("compare", detail.original, {}, "Beside the original"))),
    el("dl", {}, detail.figures.map(figure)),
    detail.note && quiet(detail.note),
    detail.diagram && diagram(detail.diagram, all.flatMap((other) => other.diagram ?? [])),
    el("div", { class: "grid" }, detail.stages && stagePanel(detail.stages, all), panels(detail.panels), panels(photoPanels[key] ?? [])),
    detail.choices?.rows.length > 0 && el("details", {}, el("summary", {}, detail.choices.title), table(detail.choices)));
}

function difference(own, other) {
  if (own.amount && other?.amount) return `×${(own.amount / other.amount).toFixed(2)}`;
  if (own.points == null || other?.points == null) return "";
  return (own.points - other.points).toLocaleString("en", { signDisplay: "exceptZero", maximumSignificantDigits: 2 });
}

/** A block is as tall as its feature map, and as wide as its channels. */
function diagram(stages, allStages) {
  const kindsOf = (some) => [...new Set(some.flatMap((stage) => stage.blocks.map((block) => block.kind)))].filter(Boolean);
  const kinds = kindsOf(allStages);
  const side = Math.max(...allStages.flatMap((stage) => stage.blocks.flatMap((block) => block.shape.slice(1))));
  const letter = (kind) => kind && String.fromCharCode(65 + (kinds.indexOf(kind) % 26));
  const tint = (kind) => (kind ? state.colours[kinds.indexOf(kind) % state.colours.length] : "var(--quiet)");
  const box = ({ kind, title, shape: [channels, ...sides] }) => {
    const [width, height] = [14 + 2.2 * Math.sqrt(Math.min(channels, 600)), 20 + 90 * (Math.max(0, ...sides) / side) ** 0.75];
    return el("b", { title, style: `--tint: ${tint(kind)}; width: ${width}px; height: ${height}px` }, letter(kind));
  };
  const stage = ({ name, blocks, output }) =>
    el("div", {}, el("strong", {}, name), el("div", { class: "blocks" }, blocks.map(box)), output);
  const entry = (kind) => el("span", {}, el("b", { style: `border-color: ${tint(kind)}` }, letter(kind)), kind);
  return [el("div", { class: "diagram" }, stages.map(stage)), el("p", { class: "key quiet" }, kindsOf(stages).map(entry))];
}

function stagePanel(stages, all) {
  const rows = all.flatMap((detail) => detail.stages?.bars ?? []);
  return panel(stages, (row, column) => {
    const cost = stages.table.header[column];
    const share = stages.bars[row][cost] / (Math.max(...rows.map((bars) => bars[cost] ?? 0)) || 1);
    return { class: "meter", style: `--share: ${100 * share}%` };
  });
}

function confusionTable({ classes, counts, images, recall }) {
  const header = ["", ...classes.map((_, index) => String(index + 1)), "Recall"];
  const rows = classes.map((name, row) => [`${row + 1} ${name}`, ...counts[row].map((count) => count || ""), recall[row]]);
  return table({ header, rows }, (row, column) => {
    const count = counts[row][column - 1];
    const style = `--tint: ${state.colours[row === column - 1 ? 0 : 1]}; --share: ${55 * Math.sqrt(count / images[row])}%`;
    return count ? { style, title: `${count} of ${classes[row]} taken for ${classes[column - 1]}` } : {};
  }, { class: "confusion" });
}
