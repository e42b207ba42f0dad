// Drawing the charts that Python made, in the page's theme.
"use strict";

const drawnCharts = new Map(); // It holds what was last drawn in each node.

const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

function theme() {
  const axis = { gridcolor: themed("grid"), linecolor: themed("line"), zeroline: false, automargin: true };
  const layout = {
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: "system-ui, sans-serif", size: 12, color: themed("quiet") },
    hoverlabel: { bgcolor: themed("card"), bordercolor: themed("line"), font: { color: themed("text") } },
    margin: { l: 10, r: 10, t: 10, b: 10 },
    xaxis: axis,
    yaxis: axis,
  };
  return { layout };
}

/** Returns a place for a chart. `drawCharts` draws it once it is on the page, and so has a size. */
function chart(figure, title) {
  const style = figure.height && `height: ${figure.height}px`;
  const node = el("div", { class: "chart", "data-chart": title, role: "img", "aria-label": title, style });
  return Object.assign(node, { figure });
}

function drawCharts() {
  for (const node of drawnCharts.keys()) {
    if (node.isConnected) continue;
    Plotly.purge(node);
    drawnCharts.delete(node);
  }
  document.querySelectorAll("[data-chart]").forEach((node) => draw(node, node.figure));
}

function draw(node, { data, layout }) {
  const [wanted, isNew] = [JSON.stringify({ data, layout: { ...layout, template: theme() } }), !drawnCharts.has(node)];
  if (drawnCharts.get(node) === wanted) return;
  drawnCharts.set(node, wanted);
  // By default plotly offers a button that uploads the chart.
  const config = { showSendToCloud: false, displayModeBar: false, responsive: true };
  Plotly.react(node, { ...JSON.parse(wanted), config }); // It changes what it is given, so it gets a copy.
  if (!isNew) return;
  // The front is right above the network's panel. From any other chart, the page scrolls there.
  const action = node.id === "front" ? actions.choose : actions.reveal;
  node.on("plotly_click", ({ points: [{ customdata }] }) => customdata && action(customdata));
  if (node.id === "front") node.on("plotly_afterplot", markFront).on("plotly_restyle", () => change({}));
}
