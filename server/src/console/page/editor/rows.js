// What the page holds of a result: its latest changes, and the table that all its changes add up to.

/** The most rows that each of the two holds, and the most characters in their values. Beyond either, the oldest rows are dropped. */
const [MAX_ROWS, MAX_CHARACTERS] = [10_000, 10_000_000];

const sizeOf = (fields) => fields.reduce((sum, value) => sum + (value?.length ?? 0), 0);

/** A single row is kept whatever its size. */
const isTooMuch = (rows, characters) => rows > MAX_ROWS || (rows > 1 && characters > MAX_CHARACTERS);

/** Changes, each with its `kind` and its `fields`. It holds the latest, or else the first if it `keepsFirst`. */
export class Changelog {
  #changes = [];
  #characters = 0;
  #keepsFirst;
  hasDropped = false;

  constructor(keepsFirst) {
    this.#keepsFirst = keepsFirst;
  }

  apply(changes) {
    const all = this.#changes.concat(changes);
    this.#characters += changes.reduce((sum, { fields }) => sum + sizeOf(fields), 0);
    let start = 0;
    let end = all.length;
    while (isTooMuch(end - start, this.#characters)) {
      this.#characters -= sizeOf(all[this.#keepsFirst ? --end : start++].fields);
      this.hasDropped = true;
    }
    this.#changes = all.slice(start, end);
  }

  rows() {
    return this.#changes;
  }
}

/** The rows that changes leave. An updated row keeps its place. Retracting a row that has been dropped does nothing. */
export class UpdatingTable {
  /** Each row by its place, in order. The place of a row whose update has yet to come holds null. */
  #rows = new Map();
  /** The places of the rows with the same values, by the JSON of those. */
  #places = new Map();
  #nextPlace = 0;
  /** The place that the last change has emptied, if that was the first half of an update. */
  #vacancy = null;
  #characters = 0;
  hasDropped = false;

  apply(changes) {
    for (const { kind, fields } of changes) {
      const key = JSON.stringify(fields);
      const vacancy = this.#vacancy;
      this.#vacancy = null;
      if (kind === "UPDATE_AFTER") {
        this.#add(vacancy ?? this.#nextPlace++, key, fields);
        continue;
      }
      this.#rows.delete(vacancy);
      if (kind === "INSERT") this.#add(this.#nextPlace++, key, fields);
      else this.#retract(key, kind === "UPDATE_BEFORE");
    }
    for (const [place, row] of this.#rows) {
      if (!isTooMuch(this.#rows.size, this.#characters)) break;
      if (!row) continue;
      this.#empty(place);
      this.#rows.delete(place);
      this.hasDropped = true;
    }
  }

  rows() {
    return [...this.#rows.values()].filter(Boolean);
  }

  #add(place, key, fields) {
    this.#rows.set(place, { key, fields });
    this.#places.set(key, (this.#places.get(key) ?? new Set()).add(place));
    this.#characters += sizeOf(fields);
  }

  #retract(key, isUpdate) {
    const [place] = this.#places.get(key) ?? [];
    if (place === undefined) return;
    this.#empty(place);
    if (isUpdate) this.#vacancy = place;
    else this.#rows.delete(place);
  }

  #empty(place) {
    const { key, fields } = this.#rows.get(place);
    const places = this.#places.get(key);
    places.delete(place);
    if (!places.size) this.#places.delete(key);
    this.#characters -= sizeOf(fields);
    this.#rows.set(place, null);
  }
}
