// One network, or two side by side.
"use strict";

let drawnDetails = "";

async function detailOf({ run, id }) {
  if (run.details[id] || !state.version) return run.details[id];
  const response = await fetch(`runs/${run.number}/${id}`).catch(() => null);
  return (run.details[id] = response?.ok ? await response.json() : undefined);
}

async function drawDetails() {
  const keys = () => [...new Set([view.pinned, view.selected])].filter((key) => state.byKey.has(key));
  const asked = keys();
  const shown = asked.map((key) => state.byKey.get(key));
  const details = await Promise.all(shown.map(detailOf));
  const wanted = JSON.stringify([asked, view.pinned, themed("card"), details, shown.map(figures)]);
  if (String(asked) !== String(keys()) || wanted === drawnDetails) return;
  drawnDetails = wanted;
  byId("detail-section").hidden = shown.length === 0;
  byId("details").className = shown.length > 1 ? "two" : "";
  fill(byId("detail-title"), shown.length > 1 ? "Two networks" : "The network");
  fill(byId("detail-hint"), view.pinned && shown.length === 1 && "Now choose another, on the chart or in the table.");
  refill(byId("details"), shown.map((one, at) => article(one, details[at], at ? shown[0] : null)));
}

function figures(one) {
  const costs = Object.keys(METRICS).filter((metric) => costOf(one, metric));
  return [
    ...accuracies(one.run.balanced).filter(([, key]) => one[key] != null).map(([name, key]) => [name, key, percent(one[key])]),
    ...costs.map((metric) => [METRICS[metric].name, metric, METRICS[metric].timed ? costInWords(one, metric) : amount(metric, one[metric])]),
  ];
}

/** Beside the `other` network if there is one, or else the figure's interval. */
function remark(one, key, detail, other) {
  if (other && costOf(other, key)) {
    const [ours, theirs] = [costOf(one, key), costOf(other, key)];
    return key in METRICS ? `×${(ours / theirs).toFixed(2)}` : `${ours < theirs ? "−" : "+"}${Math.abs(100 * (ours - theirs)).toFixed(1)}`;
  }
  const interval = { [`val_${one.run.objective.replace(" ", "_")}`]: [one.merit_low, one.merit_high], test_accuracy: detail?.test_interval }[key];
  return interval && !view.pinned ? `${(100 * interval[0]).toFixed(1)}–${percent(interval[1])}` : "";
}

function article(one, detail, other) {
  const isPinned = view.pinned === one.key;
  const pin = () => {
    view.pinned = isPinned ? null : one.key;
    redrawSelection();
  };
  const trained = one.epochs == null ? TRAINING[one.training] : `${TRAINING[one.training]}, ${epochsInWords(one.epochs)}`;
  return el("article", {},
    el("div", { class: "bar" },
      el("h3", {}, nameOf(one), el("span", { class: "quiet" }, ` ${[trained, ...remarks(one)].join(" · ")}`)),
      el("button", { type: "button", "data-key": `pin ${one.key}`, "aria-pressed": isPinned, onclick: pin }, isPinned ? "Stop comparing" : "Compare")),
    el("dl", {}, figures(one).map(([name, key, text]) =>
      el("div", {}, el("dt", {}, name), el("dd", {}, text, " ", el("span", { class: "quiet" }, remark(one, key, detail, other)))))),
    !detail ? quiet("This file holds the details of the leading networks only. `nas dashboard RUN` shows them all.") : [
      diagram(detail),
      el("div", { class: "grid" }, stagePanel(detail), curvePanel(detail), confusionPanel(detail.confusion),
        panel("Use it", detail.commands.map(([purpose, text]) => code(purpose, text)))),
      Object.keys(detail.choices).length > 0 && el("details", {}, el("summary", {}, "Its decisions"),
        plainTable(["Decision", "Choice"], Object.entries(detail.choices).map((row) => row.map(String)))),
    ]);
}

function stagePanel({ blocks, latency }) {
  const sum = (key) => (stage) => stage.blocks.reduce((total, one) => total + one[key], 0);
  const columns = [
    ["MACs", sum("macs"), count],
    ["Parameters", sum("params"), count],
    latency && [latency.measured ? "Latency (ms)" : "Predicted ms", (stage) => latency.ms * sum("latency_share")(stage), (ms) => String(Number(ms.toPrecision(2)))],
    ["Peak RAM", (stage) => Math.max(...stage.blocks.map((one) => one.memory)), (bytes) => `${count(bytes)}B`],
  ].filter(Boolean);
  const stages = stagesOf(blocks);
  const most = columns.map(([, read]) => Math.max(...stages.map(read)) || 1);
  const rows = stages.map((stage) => [stage.name, ...columns.map(([, read, shown], at) =>
    el("td", { class: "meter", style: `--share: ${percent(read(stage) / most[at])}` }, shown(read(stage))))]);
  return panel("Costs by stage", plainTable(["Stage", ...columns.map(([name]) => name)], rows),
    quiet(latency ? "RAM is for 32-bit activations." : "Latency by stage is measured for the front, when the run ends."));
}

function curvePanel({ loss, validations }) {
  if (!validations.length) return null;
  const [first, second] = [seriesColour(0), seriesColour(1)];
  const columns = (pairs) => ({ x: pairs.map(([x]) => x), y: pairs.map(([, y]) => y) });
  return panel("Learning curve", chart([
    { ...columns(loss), name: "Training loss", mode: "lines", line: { color: first }, hovertemplate: "%{y:.3f}<extra></extra>" },
    { ...columns(validations), name: "Validation, after each training", yaxis: "y2", mode: "markers", marker: { color: second, size: 9, symbol: "square" }, hovertemplate: "%{y:.1%} at %{x:.2f} epochs<extra></extra>" },
  ], {
    showlegend: true,
    dragmode: false,
    xaxis: axis("Epochs", { rangemode: "tozero" }),
    yaxis: axis("Loss", { visible: loss.length > 0 }),
    yaxis2: axis("Accuracy", { overlaying: "y", side: "right", tickformat: ".1~%", showgrid: false, tickmode: "auto" }),
  }, "Training loss and validation accuracy against epochs."));
}

function confusionPanel(confusion) {
  if (!confusion) return null;
  const { classes, counts, images, recall, left_out: leftOut } = confusion;
  const cell = (row, column) => {
    const [found, share] = [counts[row][column], counts[row][column] / (images[row] || 1)];
    const style = `--tint: ${seriesColour(row === column ? 0 : 1)}; --share: ${percent(0.55 * Math.sqrt(share))}`;
    return el("td", { style, title: `${found} of ${classes[row]} taken for ${classes[column]}` }, found ? String(found) : "");
  };
  const rows = classes.map((name, row) => [[el("span", { class: "quiet" }, `${row + 1} `), name], ...classes.map((_, column) => cell(row, column)), percent(recall[row], 0)]);
  return panel("Confusion and recall, on validation",
    plainTable(["", ...classes.map((_, at) => String(at + 1)), "Recall"], rows, "confusion"),
    quiet("Rows are the true classes, and columns the answers.", leftOut > 0 && ` The ${leftOut} classes with higher recall are left out.`));
}
