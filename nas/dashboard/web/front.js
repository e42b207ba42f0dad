// The front, the picks, and the question of what is best within a limit.
"use strict";

const currentCost = () => state.costs[view.cost] ?? state.costs[state.first_cost];

/** Returns the answers of the runs that are not hidden in the legend, best first. */
function shownAnswers() {
  const hidden = (byId("front").data ?? []).filter((trace) => trace.visible === "legendonly");
  const answers = currentCost()?.answers ?? [];
  return answers.filter((answer) => !hidden.some((trace) => trace.legendgroup === String(answer.run)));
}

const currentLimit = () => (view.within ? parseAmount(view.within) : Infinity);

const bestWithin = () => shownAnswers().find((answer) => answer.cost <= currentLimit());

const sliderStops = () => shownAnswers().toSorted((a, b) => a.cost - b.cost);

function drawFront() {
  const cost = currentCost();
  byId("front-section").hidden = !cost;
  if (!cost) return;
  fill(byId("front-title"), cost.title);
  fill(byId("cost"), Object.entries(state.costs).map(([value, { name }]) => el("option", { value }, name)));
  byId("cost").value = view.cost in state.costs ? view.cost : state.first_cost;
  byId("front").hidden = !cost.figure;
  if (cost.figure) draw(byId("front"), cost.figure);
  fill(byId("front-note"), cost.note);
  fill(byId("picks"), cost.cards.map(({ key, title, result, lines }) =>
    button("choose", key, { "aria-pressed": key === chosenKey() },
      el("span", { class: "quiet" }, title), el("strong", {}, result), lines.map((line) => el("span", {}, line)))));
  fill(byId("changes"), panels(state.changes));
  drawAnswer();
  markFront();
}

function drawAnswer() {
  const [stops, best, slider, field] = [sliderStops(), bestWithin(), byId("slider"), byId("limit")];
  byId("asking").hidden = stops.length === 0;
  if (!stops.length) return;
  const limit = view.within || stops.at(-1).limit;
  slider.max = stops.length - 1;
  if (document.activeElement !== slider) slider.value = stops.findLastIndex((stop) => stop.cost <= currentLimit());
  slider.setAttribute("aria-valuetext", limit);
  if (document.activeElement !== field) field.value = limit;
  const refusal = Number.isNaN(currentLimit()) ? `Write a cost such as ${stops[0].limit}.` : "No trained network is that cheap.";
  fill(byId("answer"), best ? [button("reveal", best.key, { class: "link" }, best.name), best.text] : refusal);
}

/** The limit and the chosen networks are marked over the chart, as redrawing it would be slow. */
function markFront() {
  const node = byId("front");
  node.querySelector(".marks")?.remove();
  if (node.hidden || !node._fullLayout?.yaxis2) return;
  const { xaxis, yaxis, yaxis2 } = node._fullLayout;
  const place = (axis, value) => {
    const pixel = axis.d2p(value);
    return pixel >= 0 && pixel <= axis._length ? axis._offset + pixel : null;
  };
  const marks = el("div", { class: "marks" });
  const left = view.within && place(xaxis, currentLimit());
  if (left) {
    const size = `width: ${xaxis._offset + xaxis._length - left}px; height: ${yaxis._length}px`;
    marks.append(el("div", { class: "beyond", style: `left: ${left}px; top: ${yaxis._offset}px; ${size}` }));
  }
  for (const trace of node.data.filter(({ visible }) => visible !== "legendonly")) {
    trace.customdata?.forEach((key, index) => {
      if (!shownKeys().includes(key)) return;
      const [x, y] = [place(xaxis, trace.x[index]), place(trace.yaxis ? yaxis2 : yaxis, trace.y[index])];
      if (x && y) marks.append(el("div", { class: "ring", style: `left: ${x}px; top: ${y}px` }));
    });
  }
  node.append(marks);
}
