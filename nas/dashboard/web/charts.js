// What every chart shares: the theme, the axes, and plotly's settings.
"use strict";

const SYMBOLS = ["circle", "square", "triangle-up", "pentagon", "triangle-down", "hexagon"];
const DASHES = ["solid", "dash", "dot", "dashdot"];
const MOST_POINTS = 400; // in one trace; more would only hide each other

const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

function seriesColour(number) {
  const colours = themed("series").split(" ");
  return colours[number % colours.length];
}

const faded = (colour, opacity) => colour + Math.round(255 * opacity).toString(16).padStart(2, "0");

/** Plotly reads some tags in its labels, links among them. */
const label = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

const extent = (values) => values.reduce(([a, b], one) => [Math.min(a, one), Math.max(b, one)], [Infinity, -Infinity]);

function axis(title, more = {}) {
  const [gridcolor, linecolor] = [themed("grid"), themed("line")];
  const heading = { text: title, standoff: 8 };
  return { title: heading, gridcolor, linecolor, zeroline: false, automargin: true, ...more };
}

function costAxis(metric, values, more = {}) {
  const usable = values.filter((one) => one > 0 && Number.isFinite(one));
  const [low, high] = extent(usable.length ? usable : [1]).map(Math.log10);
  const span = high - low;
  const steps = span > 3 ? [1] : span > 1.3 ? [1, 2, 5] : span > 0.45 ? [1, 1.5, 2, 3, 5, 7] : [1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8];
  const tickvals = [];
  for (let power = Math.floor(low) - 1; power <= high + 1; power++) {
    tickvals.push(...steps.map((step) => step * 10 ** power));
  }
  const { name, unit, timed } = METRICS[metric];
  const room = 0.05 * Math.max(span, 1);
  return axis(timed ? `${name} (${unit.trim()})` : name, {
    type: "log",
    range: [low - room, high + room],
    tickvals,
    ticktext: tickvals.map((one) => amount(metric, one)),
    ...more,
  });
}

/** Keeps the first of the points that would be drawn on one spot. */
function thinned(items, x, y) {
  if (items.length <= MOST_POINTS) return items;
  const places = [x, y].map((read) => {
    const values = items.map(read);
    const [low, high] = extent(values);
    return values.map((one) => (one - low) / (high - low || 1));
  });
  for (let cells = 120; ; cells *= 0.7) {
    const spots = new Map();
    items.forEach((item, at) => {
      const spot = 1000 * Math.round(cells * places[0][at]) + Math.round(0.6 * cells * places[1][at]);
      if (!spots.has(spot)) spots.set(spot, item);
    });
    if (spots.size <= MOST_POINTS) return [...spots.values()];
  }
}

/** A trace's `customdata` holds the keys of candidates, and a click selects one. */
function draw(node, traces, layout, description) {
  const isNew = !node.data;
  node.setAttribute("role", "img");
  node.setAttribute("aria-label", description);
  const shared = {
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: "system-ui, sans-serif", size: 12, color: themed("quiet") },
    hoverlabel: { bgcolor: themed("card"), bordercolor: themed("line"), font: { color: themed("text") } },
    hovermode: "closest",
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    margin: { l: 10, r: 10, t: 10, b: 10 },
  };
  // By default plotly offers a button that uploads the chart.
  const config = { showSendToCloud: false, displayModeBar: false, responsive: true };
  Plotly.react(node, traces, { ...shared, ...layout }, config);
  if (isNew) node.on("plotly_click", ({ points }) => select(points[0].customdata));
}

/** A chart that is drawn once it has a place on the page, and so a size. */
function chart(traces, layout, description, style) {
  const node = el("div", { class: "chart", style });
  queueMicrotask(() => node.isConnected && draw(node, traces, layout, description));
  return node;
}

/** Like `fill`, for a node that holds charts: plotly keeps those until it is told. */
function refill(node, ...children) {
  node.querySelectorAll(".js-plotly-plot").forEach((one) => Plotly.purge(one));
  return fill(node, children);
}
