// Makes and updates elements. Every string becomes a text node, so nothing that a rank says can be markup.

import { harmless } from "./words.js";

export const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter(Boolean).map((child) => (child instanceof Node ? child : harmless(child))));
  return node;
}

/** Children are nodes or strings. Those that are empty or false are left out. */
export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const note = (text) => html("p", { class: "faint" }, text);
export const cell = (...children) => html("td", {}, ...children);
export const proseCell = (...children) => html("td", { class: "prose" }, ...children);

export function table(headings, rows) {
  const head = html("tr", {}, ...headings.map((heading) => html("th", {}, heading)));
  return html("table", {}, head, ...rows.map((cells) => html("tr", {}, ...cells)));
}

/** Gives a parent these children. It keeps what has not changed, so a refresh spares the focus and selected text. */
export function show(parent, ...children) {
  patch(parent, html("div", {}, ...children));
}

function patch(parent, wanted) {
  const children = [...wanted.childNodes];
  children.forEach((child, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(child);
    else if (old.cloneNode().isEqualNode(child.cloneNode())) patch(old, child);
    else old.replaceWith(child);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

/** Shows a tip while the pointer is on an element, or after a tap. `linesAt` gets a point within the element. */
export function addTip(element, linesAt) {
  const tip = byId("tip");
  const hide = () => {
    tip.hidden = true;
  };
  const follow = ({ clientX, clientY }) => {
    const box = element.getBoundingClientRect();
    const lines = linesAt(clientX - box.left, clientY - box.top);
    tip.hidden = !lines;
    if (!lines) return;
    show(tip, html("b", {}, lines[0]), ...lines.slice(1).map((line) => html("p", {}, line)));
    const above = clientY - tip.offsetHeight - 14;
    tip.style.top = `${above < 0 ? clientY + 20 : above}px`;
    const furthest = document.documentElement.clientWidth - tip.offsetWidth - 4;
    tip.style.left = `${Math.max(Math.min(clientX + 10, furthest), 4)}px`;
  };
  element.addEventListener("mousemove", follow);
  element.addEventListener("mouseleave", hide);
  addEventListener("scroll", hide);
}
