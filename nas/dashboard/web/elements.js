// Everything is built as nodes, and never from markup, so users' names stay text.
"use strict";

const byId = (id) => document.getElementById(id);

/** Children that are false, empty or missing are left out. */
function nodesOf(children) {
  const kept = children.flat(Infinity).filter(Boolean);
  return kept.map((child) => (child instanceof Node ? child : new Text(child)));
}

/** A button's `data-action` names one of the `actions`, which is called with its `data-value`. */
function el(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null) node.setAttribute(name, value);
  }
  node.append(...nodesOf(children));
  return node;
}

/** Gives a node these children. Whatever is unchanged stays, with its focus, selection and zoom. */
function fill(node, ...children) {
  const [old, fresh] = [[...node.childNodes], nodesOf(children)];
  fresh.forEach((child, index) => (old[index] ? update(old[index], child) : node.append(child)));
  old.slice(fresh.length).forEach((child) => child.remove());
}

function update(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.dataset?.chart !== fresh.dataset?.chart) {
    old.replaceWith(fresh);
  } else if (fresh.figure) {
    old.style.height = fresh.style.height;
    old.figure = fresh.figure;
  } else if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
  } else {
    for (const name of old.getAttributeNames()) {
      if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
    fill(old, [...fresh.childNodes]);
  }
}

const quiet = (...children) => el("p", { class: "quiet" }, children);

const list = (lines) => el("ul", {}, lines.map((line) => el("li", {}, line)));

const button = (action, value, attributes, ...children) =>
  el("button", { type: "button", "data-action": action, "data-value": value, ...attributes }, children);

/** `cellStyle` gives the attributes of the cell in a row and a column. */
function table({ header, rows }, cellStyle = () => ({}), attributes = {}) {
  const cell = (text, row, column) =>
    column ? el("td", cellStyle(row, column), text) : el("th", { scope: "row" }, text);
  const head = el("tr", {}, header.map((name) => el("th", { scope: "col" }, name)));
  const body = rows.map((texts, row) => el("tr", {}, texts.map((text, column) => cell(text, row, column))));
  return el("div", { class: "scroll", tabindex: 0 },
    el("table", attributes, el("thead", {}, head), el("tbody", {}, body)));
}

function code([purpose, text]) {
  const copy = button("copy", null, { "aria-label": `Copy: ${purpose}` }, "Copy");
  return [quiet(purpose), el("div", { class: "code" }, el("pre", {}, relocated(text)), copy)];
}

/** A report lies in its run's folder. If that has moved, the commands name its new place. */
function relocated(command) {
  const [home, url] = [state.home, new URL(".", location)];
  if (!home || url.protocol !== "file:" || unescape(url.href) === unescape(home.url)) return command;
  const folder = decodeURIComponent(url.pathname).replace(/^\/(?=\w:)|\/$/g, "");
  const forShell = /^\w:/.test(folder) ? `"${folder}"` : `'${folder.replaceAll("'", "'\\''")}'`;
  return command.includes(`(${home.python})`)
    ? command.replace(home.python, () => JSON.stringify(folder))
    : command.replace(` ${home.shell}`, () => ` ${forShell}`);
}

const photo = ({ image, path, caption }) =>
  el("figure", {}, el("img", { src: image, alt: path }), el("figcaption", {}, caption, quiet(path)));

function panel(content, cellStyle) {
  return el("div", { class: "panel" },
    el("h4", {}, content.title),
    content.figure && chart(content.figure, content.title),
    content.table && table(content.table, cellStyle),
    content.confusion && confusionTable(content.confusion),
    content.photos && el("div", { class: "photos" }, content.photos.map(photo)),
    content.code?.map(code),
    content.note && quiet(content.note));
}

const panels = (contents) => contents.filter(Boolean).map((content) => panel(content));

/** Reads a number as it is typed in a filter or a limit, such as 5M, 0.5ms or 256KB RAM. */
function parseAmount(text) {
  const [, number, prefix] = text.trim().toLowerCase().match(/^(\d*\.?\d+)[\s-]*((?!ms|mj|mac)[kmgt]|)[a-z%\s-]*$/) ?? [];
  return Number(`${number}e${3 * ["", "k", "m", "g", "t"].indexOf(prefix)}`);
}
