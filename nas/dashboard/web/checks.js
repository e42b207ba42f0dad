// How the search went: its progress, how good its estimates were, and what failed.
"use strict";

const MOST_FAILED_IDS = 12;

function progressPanel() {
  const [low, high] = extent(state.runs.flatMap(frontOf).map(cost));
  const isAlone = state.runs.length === 1;
  const ceilings = [high, ...(isAlone ? [digits(high / 3), digits(high / 10)] : [])].filter((one) => one >= low);
  const traces = state.runs.flatMap((run) => ceilings.map((ceiling, at) => {
    const [x, y] = [[], []];
    for (const [seconds, id, accuracy] of run.results.toSorted(([a], [b]) => a - b)) {
      const price = cost(run.byId.get(id));
      if (price && price <= ceiling && accuracy > (y.at(-1) ?? -1)) {
        x.push(seconds / 60);
        y.push(accuracy);
      }
    }
    const number = isAlone ? at : run.number;
    return {
      x: [...x, run.seconds / 60], y: [...y, y.at(-1)], mode: "lines",
      name: isAlone ? `≤ ${withUnit(view.metric, ceiling)}` : label(run.name),
      line: { shape: "hv", color: seriesColour(number), dash: DASHES[number % DASHES.length] },
      hovertemplate: "%{y:.1%} at %{x:.1f} min<extra></extra>",
    };
  }));
  const layout = { showlegend: true, xaxis: axis("Minutes", { rangemode: "tozero" }), yaxis: axis(objective(), { tickformat: ".1~%" }) };
  return traces.length > 0 && panel("The front over time", chart(traces, layout, "The best accuracy so far, under several costs."));
}

function pairTraces(x, y) {
  const traces = state.runs.map((run) => {
    const shown = thinned(run.candidates.filter((one) => x(one) != null && y(one) != null), x, y);
    const color = seriesColour(run.number);
    const fills = shown.map((one) => (one.training === "finished" ? color : themed("card")));
    const marker = { size: 7, symbol: SYMBOLS[run.number % SYMBOLS.length], color: fills, line: { color, width: 1.5 } };
    const hovertext = shown.map((one) => label(nameOf(one)));
    return { x: shown.map(x), y: shown.map(y), customdata: shown.map((one) => one.key), hovertext, hoverinfo: "text", mode: "markers", marker };
  });
  return traces.some((one) => one.x.length > 1) ? traces : null;
}

function latencyPanel() {
  const traces = pairTraces((one) => one.predicted_latency_ms, (one) => one.latency_ms);
  if (!traces) return null;
  const both = state.candidates.filter((one) => one.latency_ms && one.predicted_latency_ms);
  const close = both.filter((one) => Math.abs(one.predicted_latency_ms / one.latency_ms - 1) <= 0.1);
  const ends = extent(both.flatMap((one) => [one.latency_ms, one.predicted_latency_ms]));
  const equal = { x: ends, y: ends, mode: "lines", line: { color: themed("quiet"), dash: "dot", width: 1 }, hoverinfo: "skip" };
  const along = (text) => costAxis("latency_ms", ends, { title: { text, standoff: 8 } });
  const layout = { showlegend: false, xaxis: along("Predicted (ms)"), yaxis: along("Measured (ms)") };
  return panel("Predicted against measured latency", chart([equal, ...traces], layout, "Predicted against measured latency."),
    quiet(`${close.length} of ${both.length} were predicted within 10%.`));
}

function estimatePanel(title, name, key, tickformat, note) {
  const traces = pairTraces((one) => one[key], (one) => one.merit);
  const layout = { showlegend: false, xaxis: axis(name, { tickformat }), yaxis: axis(objective(), { tickformat: ".1~%" }) };
  return traces && panel(title, chart(traces, layout, title), quiet(note));
}

function failures() {
  const reasons = Map.groupBy(state.candidates.filter((one) => one.failure), (one) => one.failure);
  const links = (failed) => failed.slice(0, MOST_FAILED_IDS).map((one) => [candidateLink(one), " "]);
  const rows = [...reasons].map(([reason, failed]) =>
    [el("td", { class: "prose" }, reason), String(failed.length), el("td", { class: "prose" }, links(failed))]);
  return rows.length ? panel("Failures", plainTable(["Reason", "Count", wordsHeading("Candidates")], rows)) : quiet("No candidate has failed.");
}

function drawChecks() {
  const note = "Filled points trained for longer than hollow ones.";
  const panels = [
    progressPanel(),
    latencyPanel(),
    estimatePanel("The training-free score against training", "Score", "score", "", note),
    estimatePanel("Trials against longer training", "Accuracy in the trial", "trial_accuracy", ".1~%", note),
  ].filter(Boolean);
  byId("checks-section").hidden = !panels.length && !state.candidates.some((one) => one.failure);
  refill(byId("checks"), panels);
  fill(byId("failures"), failures());
}
