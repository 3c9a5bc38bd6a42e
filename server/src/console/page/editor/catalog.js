// The tree of what the session can name. Only the branches that are open are listed, each by SHOW statements.

import { h, patch, prose } from "../dom.js";

const quoted = (name) => `\`${name.replaceAll("`", "``")}\``;

/** `path` is the names of a catalog, and perhaps of a database, a table and a column. */
const qualified = (path) => path.map(quoted).join(".");

export class CatalogTree {
  element = h("div", { class: "tree" });
  #session;
  /** Whether each branch is open, by its qualified name, where the user has chosen. */
  #choices = new Map();
  #isLoading = false;
  #isStale = false;

  /** `onPick` is given the SQL for a name that the user has clicked. */
  constructor(session, onPick) {
    this.#session = session;
    this.element.addEventListener("click", ({ target }) => {
      const button = target.closest("button");
      if (button?.dataset.name) onPick(button.dataset.name);
      if (!button?.dataset.branch) return;
      this.#choices.set(button.dataset.branch, button.getAttribute("aria-expanded") !== "true");
      this.refresh();
    });
  }

  /** Lists the tree anew. Calls during a listing lead to one more. */
  async refresh() {
    this.#isStale = true;
    if (this.#isLoading) return;
    this.#isLoading = true;
    while (this.#isStale) {
      this.#isStale = false;
      patch(this.element, [await listOf(() => this.#catalogs())]);
    }
    this.#isLoading = false;
  }

  async #names(statement) {
    return (await this.#session.rows(statement)).map(([name]) => name);
  }

  async #catalogs() {
    const [catalog] = await this.#names("SHOW CURRENT CATALOG");
    const [database] = await this.#names("SHOW CURRENT DATABASE");
    const current = [catalog, database];
    const entry = (name) => this.#branch([name], current, "catalog", () => this.#databases([name], current));
    return inOrder(await this.#names("SHOW CATALOGS"), entry);
  }

  async #databases(catalog, current) {
    const entry = (name) => this.#branch([...catalog, name], current, "database", () => this.#objects([...catalog, name], current));
    return inOrder(await this.#names(`SHOW DATABASES IN ${qualified(catalog)}`), entry);
  }

  async #objects(database, current) {
    const tables = await this.#names(`SHOW TABLES IN ${qualified(database)}`);
    const views = new Set(await this.#names(`SHOW VIEWS IN ${qualified(database)}`));
    const functions = await this.#names(`SHOW USER FUNCTIONS IN ${qualified(database)}`);
    const table = (name) => this.#branch([...database, name], current, views.has(name) ? "view" : "table", () => this.#columns([...database, name]));
    const routine = (name) => leaf(name, spelling([...database, name], current), "function");
    return [...(await inOrder(tables, table)), ...functions.map(routine)];
  }

  async #columns(table) {
    const columns = await this.#session.rows(`SHOW COLUMNS FROM ${qualified(table)}`);
    return columns.map(([name, type]) => leaf(name, quoted(name), type));
  }

  /** The current catalog and database are open until the user closes them. `children` lists what is in the branch. */
  async #branch(path, current, kind, children) {
    const name = path.at(-1);
    const isCurrent = path.every((part, index) => part === current[index]);
    const isOpen = this.#choices.get(qualified(path)) ?? isCurrent;
    const toggle = h("button", { class: "toggle", "data-branch": qualified(path), "aria-expanded": isOpen, "aria-label": `Contents of ${name}` });
    const label = nameButton(name, spelling(path, current), isCurrent && kind === "database" ? "in use" : kind);
    return h("li", {}, h("div", {}, toggle, label), isOpen && (await listOf(children)));
  }
}

/** What is in the current database needs no more than its own name. */
function spelling(path, [catalog, database]) {
  return qualified(path.length === 3 && path[0] === catalog && path[1] === database ? path.slice(2) : path);
}

const nameButton = (name, sql, note) => h("button", { "data-name": sql, title: `${sql}: ${note}` }, h("span", {}, name), h("span", { class: "quiet" }, note));

const leaf = (name, sql, note) => h("li", { class: "leaf" }, nameButton(name, sql, note));

/** A branch that cannot be listed, as when its database is down, says why and leaves the others alone. */
async function listOf(entries) {
  try {
    const items = await entries();
    return h("ul", {}, items.length ? items : h("li", { class: "leaf quiet" }, "Nothing yet"));
  } catch (error) {
    return h("p", { class: "problem" }, prose(error.message));
  }
}

/** A session executes one statement at a time, and has room for few that wait. */
async function inOrder(names, entry) {
  const entries = [];
  for (const name of names) entries.push(await entry(name));
  return entries;
}
