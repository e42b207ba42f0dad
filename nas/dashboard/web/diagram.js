// A network as a row of blocks: as tall as their maps, and as wide as their channels.
"use strict";

const TALLEST = 110;
const GAP = 7;

/** Runs of blocks that share a top-level scope. */
function stagesOf(blocks) {
  const stages = [];
  for (const block of blocks) {
    if (stages.at(-1)?.name !== block.stage) stages.push({ name: block.stage, blocks: [] });
    stages.at(-1).blocks.push(block);
  }
  return stages.filter((stage) => stage.blocks.some((block) => block.macs || block.params));
}

function diagram(detail) {
  const stages = stagesOf(detail.blocks).map((stage) => ({ ...stage, shown: stage.blocks.filter((one) => one.macs || one.params) }));
  const kinds = [...new Set(stages.flatMap((stage) => stage.shown.map((one) => one.label)))];
  const letter = (kind) => String.fromCharCode(65 + (kinds.indexOf(kind) % 26));
  const colour = (kind) => seriesColour(kinds.indexOf(kind));
  const [middle, side] = [24 + TALLEST / 2, Math.max(...detail.input.slice(1))];
  const parts = [];
  let x = 0;

  function box(shape, text, stroke, title) {
    const height = 18 + (TALLEST - 18) * Math.min(1, Math.max(0, ...shape.slice(1)) / side) ** 0.75;
    const width = 12 + 2.2 * Math.sqrt(Math.min(shape[0], 600));
    const attributes = { x, y: middle - height / 2, width, height, rx: 3, stroke, "stroke-width": 1.5 };
    parts.push(svg("g", {}, svg("title", {}, title),
      svg("rect", { ...attributes, fill: themed("card") }),
      svg("rect", { ...attributes, fill: faded(stroke, 0.25) }),
      svg("text", { x: x + width / 2, y: middle + 4, class: "name" }, text)));
    x += width + GAP;
  }

  function stage(name, shape, drawBoxes) {
    const [first, start] = [parts.length, x];
    drawBoxes();
    const used = x - GAP - start;
    const width = Math.max(used, 7 * Math.max(name.length, shape.join("×").length));
    parts.push(svg("g", { transform: `translate(${(width - used) / 2})` }, parts.splice(first)));
    const centre = start + width / 2;
    parts.push(
      svg("text", { x: centre, y: 12, class: "name" }, name),
      svg("path", { d: `M${start} ${TALLEST + 30}v4h${width}v-4` }),
      svg("text", { x: centre, y: TALLEST + 49 }, shape.join("×")));
    x = start + width + 2 * GAP;
  }

  stage("image", detail.input, () => box(detail.input, "", themed("quiet"), "The input"));
  for (const { name, shown, blocks } of stages) {
    stage(name, blocks.at(-1).output, () => shown.forEach((one) => box(
      one.output, letter(one.label), colour(one.label),
      `${one.name}: ${one.label}\n${one.output.join("×")}, ${withUnit("macs", one.macs)}`)));
  }
  const description = stages.map(({ name, shown }) => `${name}: ${shown.map((one) => one.label).join(", ")}`);
  const drawing = svg("svg",
    { class: "diagram", viewBox: `-2 0 ${x} ${TALLEST + 54}`, style: `min-width: ${0.7 * x}px`, role: "img", "aria-label": description.join("; ") },
    svg("line", { x1: 28, x2: x - 2 * GAP - 14, y1: middle, y2: middle }), parts);
  const key = (kind) => el("span", {}, el("b", { style: `border-color: ${colour(kind)}` }, letter(kind)), kind);
  return [el("div", { class: "scroll", tabindex: 0 }, drawing), el("p", { class: "legend quiet" }, kinds.map(key))];
}
