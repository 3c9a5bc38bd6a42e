// A statement's rows, a page at a time: as a table, and for an updating query also as a changelog.

import { h, patch, tag } from "../dom.js";
import { counted, exact } from "../format.js";
import { Changelog, UpdatingTable } from "./rows.js";

const PAGE_ROWS = 100;

/** The characters of a value that a query's cell shows. */
const CELL_LENGTH = 2000;

/** The least milliseconds between two drawings, however fast the rows come. */
const REDRAW = 200;

const SIGNS = { INSERT: "+I", UPDATE_BEFORE: "-U", UPDATE_AFTER: "+U", DELETE: "-D" };

const NUMERIC_TYPE = /^(TINYINT|SMALLINT|INT|BIGINT|DECIMAL|FLOAT|DOUBLE)\b/;

export class ResultView {
  element = h("section", { class: "result" });
  #title;
  #columns;
  #isQuery;
  #keepsFirst;
  #changelog;
  /** Only an updating query has one. Any other result's changelog is its table. */
  #table;
  #received = 0;
  #state = "running";
  #showsChanges = false;
  /** The first row that is shown. If it is `Infinity`, the view follows the last rows. */
  #first;
  #timer = null;

  /** `page` is the first of the result. */
  constructor(title, { results, isQueryResult, tamias: { types, isInsertOnly, isBounded } }) {
    this.#title = title;
    this.#columns = results.columns.map(({ name }, index) => ({ name, type: types[index], style: NUMERIC_TYPE.test(types[index]) ? "number" : "" }));
    this.#isQuery = isQueryResult;
    this.#keepsFirst = isInsertOnly && isBounded;
    this.#changelog = new Changelog(this.#keepsFirst);
    this.#table = isInsertOnly ? null : new UpdatingTable();
    this.#first = isInsertOnly && !isBounded ? Infinity : 0;
    this.element.addEventListener("click", ({ target }) => this.#act(target.closest("[data-move]")?.dataset.move));
    this.#draw();
  }

  /** Whether it has all the rows that it will show. Of a result that ends and only grows, those are the first. */
  get isFull() {
    return this.#keepsFirst && this.#changelog.hasDropped;
  }

  add(changes) {
    if (!changes.length) return;
    this.#received += changes.length;
    this.#changelog.apply(changes);
    this.#table?.apply(changes);
    this.#timer ??= setTimeout(() => this.#draw(), REDRAW);
  }

  /** `state` is `finished`, `cancelled` or `failed`. */
  end(state) {
    this.#state = state;
    this.#draw();
  }

  #rows() {
    return (this.#showsChanges ? this.#changelog : (this.#table ?? this.#changelog)).rows();
  }

  #start(length) {
    return this.#first < length ? this.#first : Math.max(0, length - PAGE_ROWS);
  }

  #act(move) {
    if (!move) return;
    const { length } = this.#rows();
    const start = this.#start(length);
    const next = start + PAGE_ROWS;
    this.#first = { table: 0, changes: Infinity, first: 0, previous: Math.max(0, start - PAGE_ROWS), next, last: Infinity }[move];
    if (move === "table" || move === "changes") this.#showsChanges = move === "changes";
    this.#draw();
    if (this.#first !== Infinity) this.element.querySelector(".grid").scrollTop = 0;
    else this.#scrollToEnd();
  }

  #draw() {
    clearTimeout(this.#timer);
    this.#timer = null;
    const rows = this.#rows();
    const start = this.#start(rows.length);
    const grid = this.element.querySelector(".grid");
    const isAtEnd = !grid || grid.scrollTop + grid.clientHeight >= grid.scrollHeight - 4;
    patch(this.element, [this.#header(), this.#grid(rows.slice(start, start + PAGE_ROWS)), this.#footer(rows.length, start)]);
    if (this.#first === Infinity && isAtEnd) this.#scrollToEnd();
  }

  #scrollToEnd() {
    const grid = this.element.querySelector(".grid");
    grid.scrollTop = grid.scrollHeight;
  }

  #header() {
    const view = (move, text, isShown) => h("button", { "data-move": move, "aria-pressed": isShown }, text);
    const views = this.#table && [view("table", "Table", !this.#showsChanges), view("changes", "Changelog", this.#showsChanges)];
    const state = this.#isQuery && h("span", { class: `badge ${this.#state}` }, this.#state.toUpperCase());
    return h("header", {}, h("span", { class: "details" }, this.#title), h("span", { class: "buttons" }, state, views));
  }

  #grid(rows) {
    const heading = ({ name, type, style }) => h("th", { class: style }, name, this.#isQuery && h("div", { class: "details" }, type));
    const cell = (value, index) => h("td", { class: this.#columns[index].style }, value === null ? tag("NULL") : this.#shortened(value));
    const line = ({ kind, fields }) =>
      h("tr", { class: this.#showsChanges ? kind.toLowerCase() : "" }, this.#showsChanges && h("td", {}, SIGNS[kind]), fields.map(cell));
    const head = h("thead", {}, h("tr", {}, this.#showsChanges && h("th", {}, "op"), this.#columns.map(heading)));
    return h("div", { class: "grid", tabindex: 0, role: "region", "aria-label": "Rows" }, h("table", {}, head, h("tbody", {}, rows.map(line))));
  }

  /** A plan, or the SQL of a table, is shown whole. */
  #shortened(value) {
    if (!this.#isQuery || value.length <= CELL_LENGTH) return value;
    return [value.slice(0, CELL_LENGTH), tag(`and ${counted(value.length - CELL_LENGTH, "more character", exact)}`)];
  }

  #footer(length, start) {
    const end = Math.min(length, start + PAGE_ROWS);
    const move = (name, text, isPossible) =>
      h("button", { "data-move": name, "aria-label": `${name} rows`, "aria-disabled": !isPossible }, text);
    const pager = length > PAGE_ROWS && [
      h("span", { class: "quiet" }, `${exact(start + 1)}–${exact(end)}`),
      move("first", "«", start > 0),
      move("previous", "‹", start > 0),
      move("next", "›", end < length),
      move("last", "»", end < length),
    ];
    return h("footer", {}, h("span", { class: "quiet" }, this.#summary(length)), h("span", { class: "buttons" }, pager));
  }

  #summary(length) {
    const changes = counted(this.#received, "change", exact);
    const rows = counted(length, "row", exact);
    if (this.isFull) return `The first ${rows}. The page holds no more, so the rest were not read.`;
    if (this.#table && !this.#showsChanges) {
      return `${rows} after ${changes}.${this.#table.hasDropped ? " The table is incomplete: the page has dropped its oldest rows." : ""}`;
    }
    const all = this.#table ? changes : counted(this.#received, "row", exact);
    return this.#changelog.hasDropped ? `The last ${exact(length)} of ${all}. The page holds no more.` : `${all}.`;
  }
}
