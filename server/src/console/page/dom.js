// Making elements, and spelling values. Text only ever becomes a text node or an attribute, never markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

/** An element. Children that are `null`, `false` or empty are left out. */
export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * Makes the children of `target` like `fresh`, and touches only what differs, so that a refresh costs the reader
 * neither a selection nor a click.
 */
export function patch(target, fresh) {
  fresh.forEach((wanted, index) => {
    const present = target.childNodes[index];
    if (!present) {
      target.append(wanted);
    } else if (present.nodeName !== wanted.nodeName) {
      present.replaceWith(wanted);
    } else if (present.nodeType === Node.TEXT_NODE) {
      if (present.data !== wanted.data) present.data = wanted.data;
    } else {
      for (const name of present.getAttributeNames()) if (!wanted.hasAttribute(name)) present.removeAttribute(name);
      for (const { name, value } of wanted.attributes) {
        if (present.getAttribute(name) !== value) present.setAttribute(name, value);
      }
      patch(present, [...wanted.childNodes]);
    }
  });
  while (target.childNodes.length > fresh.length) target.lastChild.remove();
}

/** Each of `columns` is a heading, what makes a row's cell, and perhaps the class of both. */
export function table(columns, rows) {
  const heading = ([name, , kind = ""]) => h("th", { class: kind }, name);
  const line = (row) => h("tr", {}, columns.map(([, cell, kind = ""]) => h("td", { class: kind }, cell(row))));
  return h("div", { class: "scrolls" }, h("table", {}, h("thead", {}, h("tr", {}, columns.map(heading))), h("tbody", {}, rows.map(line))));
}

export const badge = (state) => h("span", { class: `badge ${state.toLowerCase()}` }, state);

export const isLive = ({ state }) => state === "RUNNING" || state === "RESTARTING";

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const count = (number) => COMPACT.format(number);

export const rate = (number) => `${count(number >= 10 ? Math.round(number) : number)}/s`;

export function bytes(number) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(number, 1)) / 10));
  return `${(number / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function duration(millis) {
  if (millis < 1000) return `${millis} ms`;
  const seconds = Math.floor(millis / 1000);
  const parts = [[seconds / 86400, "d"], [(seconds / 3600) % 24, "h"], [(seconds / 60) % 60, "min"], [seconds % 60, "s"]];
  const first = parts.findIndex(([amount]) => amount >= 1);
  return parts.slice(first, first + 2).map(([amount, unit]) => `${Math.floor(amount)} ${unit}`).join(" ");
}

/** In UTC. */
export function timestamp(millis) {
  const date = new Date(millis);
  return Number.isNaN(date.getTime()) ? String(millis) : date.toISOString().slice(0, -5).replace("T", " ");
}

/** The share of the lookups in some state that memory has answered. It is 100% only if none has gone to the disk. */
export const hitRate = (hits, misses) => `${misses ? Math.floor((1000 * hits) / (hits + misses)) / 10 : 100}% cache hits`;
