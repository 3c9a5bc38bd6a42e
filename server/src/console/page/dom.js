// Making elements. Text only ever becomes a text node or an attribute, never markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** An element. Children that are `null`, `false` or empty are left out. */
export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * Makes the children of `target` like `fresh`, and touches only what differs, so that a refresh costs the reader
 * neither a selection nor a click. What is in an element with `data-managed` is left to the code that has put it there.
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
    } else if (!(present.hasAttribute("data-managed") && wanted.hasAttribute("data-managed"))) {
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
  const line = (row) => h("tr", {}, columns.map(([name, cell, kind = ""]) => h("td", { class: kind, "data-label": name }, cell(row))));
  return h("table", {}, h("thead", {}, h("tr", {}, columns.map(heading))), h("tbody", {}, rows.map(line)));
}

/** A job's state. */
export const badge = (state) => h("span", { class: `badge ${state.toLowerCase()}` }, state);

/** A short remark. Its `tone` may be `warn` or `bad`. */
export const tag = (text, tone = "") => h("span", { class: `tag ${tone}` }, text);

/** A message, with what it has in backticks, and any SET statement, as code. */
export function prose(text) {
  const parts = (text.charAt(0).toUpperCase() + text.slice(1)).split(/(`[^`]*`|SET '[^']*' = '[^']*')/);
  return parts.map((part, index) => (index % 2 ? h("code", {}, part.replaceAll("`", "")) : part));
}
