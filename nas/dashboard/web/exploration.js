// What an exploration found: which space, which decisions, which shapes, and which blocks are slow.
"use strict";

const OUTCOMES = {
  error: { name: "Error", tickformat: ".1~%", shown: percent, change: (share) => `${signed(100 * share, 1)} points` },
  score: { name: "Training-free score", shown: (score) => score.toFixed(2), change: (score) => signed(score, 2) },
  latency: { name: "Latency (ms)", shown: (ms) => `${digits(ms)} ms`, change: (ms) => `${ms < 0 ? "−" : "+"}${Number(Math.abs(ms).toPrecision(2))} ms` },
};
const [MOST_DECISIONS, SLOWEST, QUICKEST] = [12, 10, 4];

const signed = (number, places) => `${number < 0 ? "−" : "+"}${Math.abs(number).toFixed(places)}`;
const column = (rows, key) => rows.map((row) => row[key]);
const optionsInWords = (options) =>
  options.length > 2 && typeof options[0] === "number" ? `${options[0]} to ${options.at(-1)}` : options.join(", ");

function outcomeOf(found) {
  const outcome = OUTCOMES[found.outcome];
  return { ...outcome, name: outcome.name + (found.predicted.includes("result") ? " (a prediction)" : "") };
}

function spaceColour(found, space) {
  return seriesColour([...new Set(column(found.samples, "space"))].indexOf(space));
}

function distributionPanel(found) {
  const { name, tickformat } = outcomeOf(found);
  const traces = [...Map.groupBy(found.distributions, (row) => row.space)].flatMap(([space, rows], at) => {
    const color = spaceColour(found, space);
    const curve = (key, more) => ({ x: column(rows, "result"), y: column(rows, key), mode: "lines", legendgroup: String(at), showlegend: false, hoverinfo: "skip", line: { shape: "hv", width: 0 }, ...more });
    return [
      curve("low"),
      curve("high", { fill: "tonexty", fillcolor: faded(color, 0.15) }),
      curve("share", { name: label(space), showlegend: true, hoverinfo: "x+y", line: { shape: "hv", color, dash: DASHES[at % DASHES.length] } }),
    ];
  });
  const layout = {
    xaxis: axis(name, { tickformat, autorange: found.outcome === "score" ? "reversed" : true }),
    yaxis: axis("Share at least this good", { tickformat: ".0%" }),
  };
  return panel("The spaces at matched cost", chart(traces, layout, "Each space's distribution of results.", "height: 20rem"),
    quiet("Higher and further left is better. Bands are 95% intervals."));
}

function standings(found) {
  const { shown } = OUTCOMES[found.outcome];
  const rows = found.spaces.map((one) => [one.space, String(one.samples), shown(one.median), `${shown(one.low)} to ${shown(one.high)}`, shown(one.best)]);
  return plainTable(["Space", "Networks", "Median", "95% interval", "Best"], rows);
}

function samplePanel(run, found) {
  const [{ name, tickformat }, metric] = [outcomeOf(found), run.metrics[0]];
  const traces = [...Map.groupBy(found.samples, (row) => row.space)].map(([space, all], at) => {
    const rows = thinned(all, (one) => Math.log(one.cost), (one) => one.result);
    const marker = { color: spaceColour(found, space), symbol: SYMBOLS[at % SYMBOLS.length], size: 7, opacity: 0.75 };
    return { x: column(rows, "cost"), y: column(rows, "result"), ...sampleKeys(run, rows), name: label(space), mode: "markers", marker };
  });
  const layout = { showlegend: true, xaxis: costAxis(metric, column(found.samples, "cost")), yaxis: axis(name, { tickformat }) };
  return panel("Every sample", chart(traces, layout, "Each sample's result against its cost.", "height: 20rem"), quiet("Click one to see its network below.", found.predicted.includes("cost") && " These costs are mostly predicted."));
}

const sampleKeys = (run, rows) =>
  ({ customdata: rows.map((one) => `${run.number}:${one.id}`), hovertext: rows.map((one) => `#${one.id}`), hoverinfo: "text+y" });

/** A dot with its interval for each row. Those that do not stand out are hollow. */
function intervalChart(rows, name, key, standsOut, xaxis, more, description) {
  const color = seriesColour(0);
  const trace = {
    x: column(rows, key),
    y: rows.map((_, at) => at),
    mode: "markers",
    hoverinfo: "x",
    cliponaxis: false,
    marker: { size: 10, color: rows.map((row) => (standsOut(row) ? color : themed("card"))), line: { color, width: 1.5 } },
    error_x: { array: rows.map((row) => row.high - row[key]), arrayminus: rows.map((row) => row[key] - row.low), color, thickness: 1.5, width: 0 },
  };
  const yaxis = axis("", { tickvals: trace.y, ticktext: rows.map((row) => `${label(row[name])} `), range: [rows.length - 0.5, -0.5] });
  return chart([trace], { xaxis, yaxis, dragmode: false, ...more }, description, `height: ${70 + 24 * rows.length}px`);
}

function decisionPanels(found, space) {
  const all = found.decisions.filter((row) => row.space === space);
  if (!all.length) return panel("Decisions", quiet("There are too few networks to judge its decisions by."));
  const rows = all.slice(0, MOST_DECISIONS);
  const xaxis = axis("Share of the variance at equal cost", { tickformat: ".0%", rangemode: "tozero" });
  const levels = all.filter((row) => row.matters).flatMap((decision) =>
    found.options.filter((one) => one.space === space && one.decision === decision.decision).map((one, at) => {
      const { change } = OUTCOMES[found.outcome];
      const options = optionsInWords(one.options);
      return [at ? "" : one.decision, one.best ? el("strong", {}, `✓ ${options}`) : options, change(one.effect), `${change(one.low).split(" ")[0]} to ${change(one.high).split(" ")[0]}`];
    }));
  return [
    panel("How much each decision matters", intervalChart(rows, "decision", "importance", (row) => row.matters, xaxis, {}, "The importance of each decision."),
      quiet("Hollow ones cannot be told from noise.", all.length > rows.length && ` ${all.length - rows.length} weaker ones are left out.`)),
    panel("Their options, at equal cost", levels.length
      ? [plainTable(["Decision", "Option", `Change in ${found.outcome}`, "95% interval"], levels), quiet("✓ marks those that are not shown to be worse than the best.")]
      : quiet("No decision stands out. More samples or longer trainings would tell more.")),
  ];
}

function shapePanels(run, found, space) {
  const rows = thinned(found.samples.filter((one) => one.space === space), (one) => one.depth, (one) => Math.log(one.width));
  const sides = extent(column(rows, "resolution"));
  const { name, tickformat } = OUTCOMES[found.outcome];
  const marker = {
    size: rows.map((one) => 7 + (9 * (one.resolution - sides[0])) / (sides[1] - sides[0] || 1)),
    color: column(rows, "result"),
    colorscale: "Viridis",
    reversescale: found.outcome !== "score",
    colorbar: { thickness: 10, outlinewidth: 0, tickformat, title: { text: name.split(" (")[0], side: "right" } },
    line: { color: themed("quiet"), width: 0.5 },
  };
  const hovertext = rows.map((one) => `#${one.id}: ${one.resolution} px, ${OUTCOMES[found.outcome].shown(one.result)}`);
  const trace = { x: column(rows, "depth"), y: column(rows, "width"), ...sampleKeys(run, rows), hovertext, hoverinfo: "text", mode: "markers", marker };
  const layout = { xaxis: axis("Depth (convolutions)"), yaxis: costAxis("params", trace.y, { title: { text: "Width (channels)" } }) };
  const exponents = found.scaling.filter((one) => one.space === space)
    .map((one) => [one.dimension, one.exponent.toFixed(2), `${one.low.toFixed(2)} to ${one.high.toFixed(2)}`, one.settled ? `×${one.per_doubling.toFixed(2)}` : "too uncertain"]);
  return [
    panel("Depth, width and resolution", chart([trace], layout, "Depth against width, coloured by result."), quiet(`Yellow is better.${sides[1] > sides[0] ? ` Larger dots have larger inputs, from ${sides[0]} to ${sides[1]} px.` : ""}`)),
    panel("How the best shape grows with cost", exponents.length
      ? [plainTable(["Dimension", "Exponent", "95% interval", "For twice the cost"], exponents), quiet("For twice the MACs, EfficientNet takes ×1.2 in depth, ×1.1 in width and ×1.15 in resolution.")]
      : quiet("This needs a space with a global width, and 24 networks over a range of costs.")),
  ];
}

function blockPanel(run, found) {
  if (!found.blocks.length) return null;
  const rows = found.blocks.filter((_, at) => at < SLOWEST || at >= found.blocks.length - QUICKEST);
  const between = found.blocks.length - rows.length;
  const ends = [1, ...rows.flatMap((one) => [one.low, one.high])];
  const xaxis = costAxis("latency_ms", ends, { title: { text: "Time for each MAC, over the average" } });
  const shapes = [upright(1, { color: themed("quiet"), dash: "dot", width: 1 })];
  return panel("Which blocks are slower than their MACs suggest",
    intervalChart(rows, "block", "slowness", (one) => one.low > 1, xaxis, { shapes }, "Each kind of block's time for one MAC."),
    quiet(`${found.predicted.includes("blocks") ? "Predicted for" : "On"} ${run.hardware}.`, between > 0 && ` ${between} kinds between the slowest and the quickest are left out.`));
}

function explorationSection(run) {
  const found = run.exploration;
  const title = el("h2", {}, state.runs.length > 1 ? run.title : "What the exploration found");
  if (!found.samples.length) return el("section", {}, title, el("p", { class: "empty" }, "No network has been judged yet."));
  const spaces = column(found.spaces, "space");
  const space = spaces.includes(view.spaces[run.number]) ? view.spaces[run.number] : spaces[0];
  const choose = (one, at) => {
    const onclick = () => {
      view.spaces[run.number] = one;
      drawExplorations();
    };
    return el("button", { type: "button", "data-key": `space ${run.number} ${at}`, "aria-pressed": one === space, onclick }, one);
  };
  return [
    el("section", {}, title, el("ul", {}, run.findings.map((line) => el("li", {}, line))),
      el("div", { class: "grid" }, distributionPanel(found), samplePanel(run, found)), standings(found), blockPanel(run, found)),
    el("section", {},
      el("div", { class: "bar" }, el("h2", {}, `Inside ${space}`), spaces.length > 1 && el("div", { class: "controls" }, spaces.map(choose))),
      el("div", { class: "grid" }, decisionPanels(found, space), shapePanels(run, found, space)),
      panel("The narrowed space", code("A study file for nas search", found.studies[space]))),
  ];
}

function drawExplorations() {
  refill(byId("explorations"), state.runs.filter((run) => run.exploration).map(explorationSection));
}
