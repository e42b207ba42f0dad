// The front, the picks, and the slider that asks what is best within a budget.
"use strict";

const MOST_LABELS = 9;
const NARROW = 640; // pixels

const frontOf = (run) => run.fronts[view.metric].map((id) => run.byId.get(id));
const objective = () => `Validation ${[...new Set(state.runs.map((run) => run.objective))].join(" or ")}`;
const cost = (candidate) => costOf(candidate, view.metric);
const nameOf = (candidate) => `${state.runs.length > 1 ? `${candidate.run.name} ` : ""}#${candidate.id}`;

function hover(candidate) {
  const result = candidate.merit == null
    ? `${TRAINING[candidate.training]}, so its accuracy is unknown`
    : `${percent(candidate.merit)} after ${epochsInWords(candidate.epochs)}`;
  return [`<b>${label(nameOf(candidate))}</b>`, result, costInWords(candidate, view.metric)].join("<br>");
}

function points(candidates, y, more) {
  return {
    x: candidates.map(cost),
    y: candidates.map(y),
    customdata: candidates.map((one) => one.key),
    hovertext: candidates.map(hover),
    hoverinfo: "text",
    mode: "markers",
    showlegend: false,
    ...more,
  };
}

function runTraces(run) {
  const [colour, symbol] = [seriesColour(run.number), SYMBOLS[run.number % SYMBOLS.length]];
  const [front, accuracy] = [frontOf(run), (one) => one.merit];
  const [onFront, logCost] = [new Set(front), (one) => Math.log(cost(one))];
  const priced = run.candidates.filter(cost);
  const others = thinned(priced.filter((one) => accuracy(one) != null && !onFront.has(one)), logCost, accuracy);
  const untrained = thinned(priced.filter((one) => accuracy(one) == null && one.training !== "failed"), logCost, () => 0);
  const marker = (candidates, size) => ({
    size,
    symbol: candidates.map((one) => (isPredicted(one, view.metric) ? "diamond" : symbol)),
    color: candidates.map((one) => (one.training === "finished" ? colour : themed("card"))),
    line: { color: colour, width: 1.5 },
  });
  const band = (end, more) => points(front, end, { mode: "lines", line: { shape: "hv", width: 0 }, hoverinfo: "skip", ...more });
  const group = { legendgroup: String(run.number) };
  const isLabelled = front.length * state.runs.length <= MOST_LABELS;
  return [
    band((one) => one.merit_low, group),
    band((one) => one.merit_high, { ...group, fill: "tonexty", fillcolor: faded(colour, 0.12) }),
    points(others, accuracy, { ...group, marker: marker(others, 7), opacity: 0.6 }),
    points(front, accuracy, {
      ...group,
      name: state.runs.length > 1 ? label(run.name) : "Front, with 95% interval",
      showlegend: front.length > 0,
      mode: "lines",
      hoverinfo: "skip",
      line: { color: colour, shape: "hv", width: 2, dash: DASHES[run.number % DASHES.length] },
    }),
    points(front, accuracy, {
      ...group,
      mode: "markers+text",
      marker: marker(front, 11),
      text: front.map((one) => (isLabelled || one.id === run.picks.best ? `#${one.id}` : "")),
      textposition: "top left",
      textfont: { color: themed("text") },
      cliponaxis: false,
    }),
    points(untrained, () => 0, { ...group, yaxis: "y2", marker: { symbol: "x-thin", size: 8, line: { color: colour, width: 1.5 } } }),
  ];
}

function references() {
  const all = state.runs.flatMap((run) => run.references).filter((one) => one[view.metric]);
  return [...new Map(all.map((one) => [`${one.name} ${one[view.metric]}`, one])).values()];
}

function referenceTraces() {
  const [trained, untrained] = [true, false].map((has) => references().filter((one) => (one.merit != null) === has));
  const trace = (list, more) => ({
    x: list.map((one) => one[view.metric]),
    y: list.map((one) => one.merit ?? 1),
    hovertext: list.map((one) => `<b>${label(one.name)}</b><br>${withUnit(view.metric, one[view.metric])}<br>${
      one.merit == null ? "Not trained on this data" : percent(one.merit)}`),
    hoverinfo: "text",
    text: list.map((one) => label(one.name)),
    mode: innerWidth < NARROW ? "markers" : "markers+text",
    marker: { symbol: "star", size: 10, color: themed("quiet") },
    showlegend: false,
    cliponaxis: false,
    ...more,
  });
  untrained.sort((a, b) => a[view.metric] - b[view.metric]);
  return [
    trace(trained, { textposition: "top left" }),
    trace(untrained, { yaxis: "y2", y: untrained.map((_, at) => 1 + (at % 3)), textposition: "middle left", textfont: { size: 11 } }),
  ];
}

function keyTraces(shown) {
  const [color, card] = [themed("quiet"), themed("card")];
  const key = (name, isThere, marker) => ({
    name, showlegend: isThere, x: [null], y: [null], mode: "markers", marker: { size: 9, line: { color, width: 1.5 }, ...marker },
  });
  const has = (training) => shown.some((one) => one.training === training);
  return [
    key("Finished", has("finished"), { color }),
    key("Briefly trained", has("brief"), { color: card }),
    key("Not trained", has("predicted") || has("running"), { symbol: "x-thin" }),
    key("Cost predicted", shown.some((one) => one.merit != null && isPredicted(one, view.metric)), { symbol: "diamond", color: card }),
  ];
}

const budgets = () => [...new Set(state.runs.map((run) => run.budget[view.metric]).filter(Boolean))];

const upright = (x, line) => ({ type: "line", x0: x, x1: x, y0: 0, y1: 1, yref: "paper", line, layer: "below" });

function drawFront() {
  const shown = state.candidates.filter(cost);
  const isEmpty = shown.length === 0;
  byId("front").hidden = isEmpty;
  byId("front-note").className = isEmpty ? "empty" : "quiet";
  fill(byId("front-note"), frontNote(shown));
  if (isEmpty) return;
  const costs = [...shown.map(cost), ...budgets(), ...references().map((one) => one[view.metric])];
  const hasAccuracy = shown.some((one) => one.merit != null);
  const hasStrip = shown.some((one) => one.merit == null) || references().some((one) => one.merit == null);
  const strip = hasAccuracy ? 0.15 * hasStrip : 1;
  byId("front").classList.toggle("tall", hasAccuracy);
  const limit = themed("limit");
  draw(byId("front"), [...state.runs.flatMap(runTraces), ...referenceTraces(), ...keyTraces(shown)], {
    uirevision: view.metric,
    xaxis: costAxis(view.metric, costs, { anchor: hasStrip ? "y2" : "y" }),
    yaxis: axis(objective(), { tickformat: ".1~%", visible: hasAccuracy, domain: hasAccuracy ? [strip + 0.03, 1] : [0.99, 1] }),
    yaxis2: axis("", { visible: hasStrip, domain: [0, strip || 0.01], range: [-0.7, 3.7], fixedrange: true, showgrid: false, tickvals: [1.5], ticktext: ["No<br>accuracy"] }),
    shapes: [
      { type: "rect", visible: hasStrip, xref: "paper", yref: "paper", x0: 0, x1: 1, y0: 0, y1: strip, layer: "below", fillcolor: themed("wash"), line: { width: 0 } },
      ...budgets().map((x) => ({ ...upright(x, { color: limit, dash: "dash", width: 1.5 }), layer: "above" })),
    ],
    annotations: budgets().map((x, at) => ({
      x: Math.log10(x), y: strip + 0.04 + 0.05 * at, yref: "paper", xanchor: "right", xshift: -4, yanchor: "bottom", showarrow: false,
      text: `Budget ${withUnit(view.metric, x)}`, font: { color: limit },
    })),
  }, "Validation accuracy against cost. The table of candidates has the same figures.");
  byId("front").removeAllListeners("plotly_afterplot");
  byId("front").on("plotly_afterplot", markFront);
}

function frontNote(shown) {
  const isLive = state.runs.some((run) => !run.finished);
  if (!state.candidates.length) return isLive ? "No candidates yet. They appear here as the search finds them." : "This run has no candidates.";
  const differ = (key) => new Set(state.runs.map((run) => run[key]).filter(Boolean)).size > 1;
  const missing = state.candidates.length - shown.length;
  return [
    !shown.some((one) => one.merit != null) && `Nothing has been trained${isLive ? " yet" : ""}.`,
    missing > 0 && `${missing.toLocaleString("en")} candidates were not measured in this cost.`,
    shown.length > MOST_POINTS && "Points that would hide each other are drawn once.",
    differ("data") && "These runs have different data or splits, so their accuracies are not comparable.",
    differ("objective") && "Some of these runs are ranked by balanced accuracy, and some by plain.",
    METRICS[view.metric].timed && differ("hardware") && "These runs have different targets.",
    "Click a point to see its network. Drag to zoom, and double-click to go back.",
  ].filter(Boolean).join(" ");
}

/** The slider's line and the selection go over the chart, as redrawing it would be slow. */
function markFront() {
  const node = byId("front");
  node.querySelector(".marks")?.remove();
  if (node.hidden || !node._fullLayout?.yaxis2) return;
  const { xaxis, yaxis, yaxis2 } = node._fullLayout;
  const place = (along, value) => {
    const pixel = along.d2p(value);
    return pixel >= 0 && pixel <= along._length ? along._offset + pixel : null;
  };
  const ring = (one) => {
    const cx = one && cost(one) ? place(xaxis, cost(one)) : null;
    const cy = cx && (one.merit == null ? place(yaxis2, 0) : place(yaxis, one.merit));
    return cy != null && svg("circle", { cx, cy, r: 11, fill: "none", stroke: themed("text"), "stroke-width": 1.5 });
  };
  const x = view.budget && place(xaxis, view.budget);
  const over = x && svg("rect", {
    x, y: yaxis._offset, width: xaxis._offset + xaxis._length - x, height: yaxis._length, fill: themed("quiet"), opacity: 0.14,
  });
  const rings = [view.pinned, view.selected].map((key) => ring(state.byKey.get(key)));
  node.querySelector(".main-svg").append(svg("g", { class: "marks", "pointer-events": "none" }, over, rings));
}

function sliderRange() {
  const [low, high] = extent(state.runs.flatMap(frontOf).map(cost));
  return [low, Math.max(high, ...budgets().filter((one) => one < 3 * high))];
}

function slide() {
  const [[low, high], { value, max }] = [sliderRange(), byId("budget")];
  // Rounded as it is shown, so that the answer is true of the figure that the reader sees.
  view.budget = value === max ? null : digits(low * (high / low) ** (value / max) * 1.005);
  const best = bestWithin();
  if (best) view.selected = best.key;
  drawAnswer();
  markFront();
  redrawSelectionSoon();
}

function bestWithin() {
  const within = state.runs.flatMap(frontOf).filter((one) => cost(one) <= (view.budget ?? Infinity));
  return within.sort((a, b) => b.merit - a.merit || cost(a) - cost(b))[0];
}

function drawAnswer() {
  const [[low, high], slider, best] = [sliderRange(), byId("budget"), bestWithin()];
  byId("asking").hidden = !(low <= high);
  if (!(low <= high)) return;
  const shown = withUnit(view.metric, view.budget ?? high);
  if (document.activeElement !== slider) {
    slider.value = view.budget ? (slider.max * Math.log(view.budget / low)) / Math.log(high / low) : slider.max;
  }
  slider.setAttribute("aria-valuetext", shown);
  fill(byId("budget-shown"), shown);
  fill(byId("answer"), !best ? "No trained network is that cheap." : [
    candidateLink(best),
    `: ${percent(best.merit)} ${best.run.objective} on validation (${percent(best.merit_low)} to ${percent(best.merit_high)}) at `,
    `${costInWords(best, view.metric)}, after ${epochsInWords(best.epochs)}.`,
  ]);
}

function candidateLink(candidate, text = nameOf(candidate)) {
  const onclick = () => {
    select(candidate.key);
    byId("detail-section").scrollIntoView({ block: "nearest" });
  };
  return el("button", { type: "button", class: "link", "data-key": candidate.key, onclick }, text);
}

function drawPicks() {
  const cards = state.runs.flatMap((run) => {
    const roles = Object.entries(run.picks).filter(([role, id]) => id && (state.runs.length === 1 || role === "best"));
    return [...new Set(roles.map(([, id]) => id))].map((id) => {
      const one = run.byId.get(id);
      const names = roles.filter(([role, other]) => other === id && !(role === "cheapest tie" && id === run.picks.best));
      const attributes = { type: "button", "data-key": one.key, "aria-pressed": one.key === view.selected, onclick: () => select(one.key) };
      const costs = [...new Set([view.metric, "macs", "latency_ms"])].filter((metric) => costOf(one, metric));
      const result = one.merit == null ? "Not trained" : `${percent(one.test_accuracy ?? one.val_accuracy)} ${one.test_accuracy == null ? "validation" : "test"}`;
      return el("button", attributes,
        el("span", { class: "quiet" }, `${nameOf(one)} · ${names.map(([role]) => role).join(", ")}`),
        el("strong", {}, result),
        el("span", {}, costs.map((metric) => costInWords(one, metric)).join(" · ")));
    });
  });
  fill(byId("picks"), cards);
}

function drawMetrics() {
  const known = Object.keys(METRICS).filter((metric) => metric === view.metric || state.candidates.some((one) => costOf(one, metric)));
  if (byId("metric").length !== known.length) {
    fill(byId("metric"), known.map((metric) => el("option", { value: metric }, METRICS[metric].name)));
  }
  byId("metric").value = view.metric;
}
