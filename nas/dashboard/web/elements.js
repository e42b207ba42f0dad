// Everything is built as nodes, and never from markup, so users' names stay text.
"use strict";

const byId = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value != null) node.setAttribute(name, value);
  }
  return fill(node, children);
}

/** Replaces a node's children. Those that are false or missing are left out, and focus is kept. */
function fill(node, ...children) {
  const focused = node.contains(document.activeElement) && document.activeElement.dataset.key;
  const kept = children.flat(Infinity).filter((one) => one != null && one !== false && one !== "");
  node.replaceChildren(...kept);
  if (focused) node.querySelector(`[data-key="${CSS.escape(focused)}"]`)?.focus();
  return node;
}

const el = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const quiet = (...children) => el("p", { class: "quiet" }, children);

const panel = (title, ...children) => el("div", {}, el("h4", {}, title), children);

/** A cell is text, or an element that is already a `td`. */
function plainTable(header, rows, className) {
  const cell = (one, at) =>
    one?.tagName === "TD" ? one : el(at ? "td" : "th", { scope: at ? null : "row" }, one);
  const heading = (one) => (one?.tagName === "TH" ? one : el("th", { scope: "col" }, one));
  const head = el("thead", {}, el("tr", {}, header.map(heading)));
  const body = el("tbody", {}, rows.map((row) => el("tr", {}, row.map(cell))));
  return el("div", { class: "scroll", tabindex: 0 }, el("table", { class: className }, head, body));
}

const wordsHeading = (text) => el("th", { scope: "col", class: "words" }, text);

function code(purpose, text) {
  const block = el("pre", {}, text);
  const copy = (event) => {
    getSelection().selectAllChildren(block);
    navigator.clipboard?.writeText(text).then(() => (event.target.textContent = "Copied"), () => {});
  };
  const button = el("button", { type: "button", onclick: copy, "aria-label": `Copy: ${purpose}` }, "Copy");
  return [quiet(purpose), el("div", { class: "code" }, block, button)];
}
