// Every string reaches the page through `el`, as a text node. Nothing here parses HTML.

export const byId = (id) => document.getElementById(id);

export function el(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child != null));
  return element;
}

const shown = new Map();

// Redraw only what changed, so that a refresh keeps the reader's selection and scroll position.
export function show(id, data, build) {
  const key = JSON.stringify(data);
  if (shown.get(id) === key) return;
  shown.set(id, key);
  byId(id).replaceChildren(...[build(data)].flat());
}

// Show why a part is empty, or hide the explanation if `reason` is null.
export function explain(id, reason) {
  byId(id).hidden = !reason;
  byId(id).textContent = reason;
}

export const count = (value) => value.toLocaleString("en");
export const percent = (value) => `${(100 * value).toFixed(value > 0 && value < 0.1 ? 1 : 0)}%`;
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
