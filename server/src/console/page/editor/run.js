// One run of a script: its statements in order, up to the first that fails or is cancelled.

import { pause, request } from "../api.js";
import { counted, exact } from "../format.js";
import { errorNote, jobNote, warningNote } from "./output.js";
import { ResultView } from "./result.js";

/** The milliseconds between the pages of a query that does not end, which leave the browser time for the user. */
const PAGE_PAUSE = 50;

/** The characters of a statement that head its result. */
const TITLE_LENGTH = 120;

export class Run {
  #session;
  #input;
  #script;
  #listener;
  #cancellation = new AbortController();
  /** Whether the present statement has begun to give rows. */
  #hasResult = false;

  /**
   * `script` is a part of `input`. The `listener` has `show(element)` and `showError(element)` for the output, `tell(text)` for
   * the progress, and `onChange()` for a statement that may have changed the catalog.
   */
  constructor(session, input, script, listener) {
    this.#session = session;
    this.#input = input;
    this.#script = script;
    this.#listener = listener;
  }

  cancel() {
    this.#cancellation.abort();
  }

  /** Runs the script with `options` for its statements alone. It tells the listener of any failure, and never throws. */
  async perform(options) {
    const executionConfig = { ...options, "tamias.job.script-id": crypto.getRandomValues(new Uint32Array(4)).join("-") };
    const { signal } = this.#cancellation;
    let statements = [];
    let done = 0;
    try {
      ({ statements } = await request("console/statements", "POST", { signal, body: this.#script.text }));
      for (const statement of statements) {
        this.#listener.tell(statements.length > 1 ? `Running statement ${done + 1} of ${statements.length}…` : "Running…");
        await this.#executeAnew(statement, { executionConfig, signal });
        done += 1;
      }
      this.#listener.tell(done ? `${counted(done, "statement", exact)} ${done === 1 ? "has" : "have"} run.` : "There is no statement to run.");
    } catch (error) {
      if (!signal.aborted) this.#listener.showError(errorNote(error, this.#mark(error, statements[done])));
      this.#listener.tell(this.#interruption(done, statements.length));
    }
  }

  #interruption(done, total) {
    const { aborted } = this.#cancellation.signal;
    if (!total) return "Nothing has run.";
    return [
      `${total > 1 ? `Statement ${done + 1} of ${total}` : "The statement"} ${aborted ? "was cancelled" : "has failed"}.`,
      aborted && !this.#hasResult && "If it had begun, it may still take effect.",
      done + 1 < total && "The rest were not run.",
    ].filter(Boolean).join(" ");
  }

  /** A temporary object is this session's alone, so one that is declared again is replaced without asking. */
  async #executeAnew({ text, drop }, options) {
    try {
      await this.#execute(text, options);
    } catch (error) {
      if (!drop || !error.message.includes("already exists")) throw error;
      // The name may be that of another kind of object, which the first error says best.
      await this.#execute(drop, options).catch(() => Promise.reject(error));
      await this.#execute(text, options);
    }
  }

  async #execute(statement, options) {
    this.#hasResult = false;
    let view = null;
    let state = "failed";
    try {
      for await (const page of this.#session.execute(statement, options)) {
        if (!this.#hasResult) view = this.#present(statement, page);
        this.#hasResult = true;
        view?.add(page.results.data);
        if (!view || view.isFull) break;
        if (!page.tamias.isBounded) await pause(PAGE_PAUSE);
      }
      state = "finished";
    } finally {
      view?.end(options.signal.aborted ? "cancelled" : state);
    }
  }

  /** Shows what the first page of a result says, and gives the view for its rows if it needs one. */
  #present(statement, page) {
    for (const warning of page.tamias.warnings) this.#listener.show(warningNote(warning));
    const isInsert = page.jobID && !page.isQueryResult;
    if (isInsert) this.#listener.show(jobNote(page));
    if (isInsert || page.resultKind === "SUCCESS") {
      this.#listener.onChange();
      return null;
    }
    const view = new ResultView(titleOf(statement), page);
    this.#listener.show(view.element);
    return view;
  }

  /** Marks the place of an error, or else its statement's first line, unless the text has been edited meanwhile. */
  #mark({ message, details }, statement) {
    if (!statement || !details || !this.#input.stillHas(this.#script)) return null;
    const base = this.#script.offset + offsetOf(this.#script.text, statement.start);
    const [start, end] = (details.span ?? [[1, 1], [1, Infinity]]).map((place) => base + offsetOf(statement.text, place));
    return this.#input.markError(start, end, message);
  }
}

/** The offset in `text` of a line and a column. The server counts both from one, and columns in whole characters. */
function offsetOf(text, [line, column]) {
  const lines = text.split("\n");
  if (line > lines.length) return text.length;
  const before = lines.slice(0, line - 1).reduce((sum, { length }) => sum + length + 1, 0);
  return before + [...lines[line - 1]].slice(0, column - 1).join("").length;
}

function titleOf(statement) {
  const characters = [...statement.trim().replace(/\s+/g, " ")];
  return characters.slice(0, TITLE_LENGTH).join("") + (characters.length > TITLE_LENGTH ? "…" : "");
}
