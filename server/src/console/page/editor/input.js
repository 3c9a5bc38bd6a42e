// The text that the user edits, in CodeMirror. Places in it are offsets in UTF-16 code units.

import "../vendor/codemirror-5.65.21/codemirror.js";
import "../vendor/codemirror-5.65.21/show-hint.js";
import "../vendor/codemirror-5.65.21/sql.js";

const { CodeMirror } = globalThis;

/** The draft may hold passwords, so it is kept only for as long as the tab. */
const STORAGE_KEY = "tamias.draft";

/** The most candidates that a list of completions shows. Typing narrows it. */
const MAX_CANDIDATES = 200;

const wordSet = (words) => Object.fromEntries(words.split(/\s+/).map((word) => [word, true]));

const MODE = {
  name: "sql",
  keywords: wordSet(`add all alter and as asc begin between by case cast catalog catalogs columns comment constraint create cross cube
    cumulate current database databases define desc describe descriptor distinct drop else end enforced except execute exists explain
    fetch filter for from full function functions group grouping having hop if in inner insert intersect interval into is job jobs
    join key language lateral left like limit match_recognize measures metadata not of offset on or order outer over overwrite
    partition partitioned pattern preceding primary qualify range rename replace reset right rollup rows savepoint select session set
    sets show statement stop system system_time table tables temporary then to try_cast tumble unbounded union unnest use using
    values view views virtual watermark when where window with within`),
  builtin: wordSet(`array bigint binary boolean bytes char date day decimal double float hour int integer map minute month multiset
    row second smallint string time timestamp timestamp_ltz tinyint varbinary varchar variant year`),
  dateSQL: {},
  backslashStringEscapes: false,
  support: { commentSlashSlash: true },
  hooks: { "`": (stream) => stream.match(/^[^`]*`?/) && "variable-2" },
};

export class SqlInput {
  #editor;
  #session;
  #mark = null;
  /** The version of the text, and the place in it, at which Tab was last pressed. */
  #lastTab = null;

  /** `onRun` is called for the keys that run SQL, and `onSelect` with whether some text is selected. */
  constructor(host, session, { onRun, onSelect }) {
    this.#session = session;
    this.#editor = CodeMirror(host, {
      value: sessionStorage.getItem(STORAGE_KEY) ?? "",
      mode: MODE,
      lineNumbers: true,
      lineWrapping: true,
      smartIndent: false,
      screenReaderLabel: "SQL",
      // Tab moves the focus on, unless it has a word to complete.
      keyMap: { Tab: false, "Shift-Tab": false, fallthrough: "default" },
      extraKeys: {
        "Ctrl-Enter": onRun,
        "Cmd-Enter": onRun,
        "Ctrl-Space": () => this.complete(),
        Tab: () => (this.#tabCompletes() ? this.complete() : CodeMirror.Pass),
      },
    });
    this.#editor.on("cursorActivity", () => onSelect(this.#editor.somethingSelected()));
    this.#editor.on("changes", () => this.#saveDraft());
  }

  /** Is called once it is in the document. */
  activate() {
    this.#editor.refresh();
    this.#editor.focus();
  }

  closeCompletions() {
    this.#editor.closeHint();
  }

  /** All the text, and the `offset` at which that starts. */
  all() {
    return { text: this.#editor.getValue(), offset: 0 };
  }

  /** The same of the selection, or null if there is none. */
  selection() {
    const [from, to] = ["from", "to"].map((end) => this.#editor.getCursor(end));
    const text = this.#editor.getRange(from, to);
    return text ? { text, offset: this.#editor.indexFromPos(from) } : null;
  }

  insert(text) {
    this.#editor.replaceSelection(text);
    this.#editor.focus();
  }

  /** Whether the part `script`, as `all` or `selection` gave it, is still where it was. */
  stillHas({ text, offset }) {
    return this.#editor.getValue().startsWith(text, offset);
  }

  /** Marks the place of an error, and gives its line and its column in characters, counting from one. */
  markError(start, end, message) {
    this.clearError();
    const text = this.#editor.getValue();
    // An error at the end of the text has no character of its own, so the last one before it is marked.
    const isBlank = !text.slice(start, end).trim();
    const before = text.slice(0, start).trimEnd();
    const range = isBlank ? [before.length - ([...before.slice(-2)].at(-1)?.length ?? 0), before.length] : [start, end];
    const [from, to] = range.map((offset) => this.#editor.posFromIndex(offset));
    this.#mark = this.#editor.markText(from, to, { className: "mistake", attributes: { title: message } });
    this.#editor.scrollIntoView(from, 40);
    return { line: from.line + 1, column: [...this.#editor.getLine(from.line).slice(0, from.ch)].length + 1 };
  }

  /** Puts the cursor at the marked error, wherever edits have moved that. */
  goToError() {
    const place = this.#mark?.find();
    if (place) this.#editor.setCursor(place.from);
    this.#editor.focus();
  }

  clearError() {
    this.#mark?.clear();
    this.#mark = null;
  }

  complete() {
    this.#editor.focus();
    this.#editor.showHint({ hint: () => this.#candidates() });
  }

  /** There are none if the server does not answer, which the page's notice says. */
  async #candidates() {
    const to = this.#editor.getCursor();
    const text = this.#editor.getValue();
    const answer = await this.#session.complete(text, this.#editor.indexFromPos(to)).catch(() => null);
    if (!answer || text !== this.#editor.getValue()) return null;
    const from = this.#editor.posFromIndex(answer.start);
    // A candidate in quotes brings its own closing one.
    const line = this.#editor.getLine(to.line);
    const isInQuotes = from.ch < to.ch && /['`]/.test(line[from.ch]) && line[to.ch] === line[from.ch];
    return { list: answer.candidates.slice(0, MAX_CANDIDATES), from, to: isInQuotes ? CodeMirror.Pos(to.line, to.ch + 1) : to };
  }

  /** A Tab without candidates would otherwise never leave the editor, so only the first one at a place completes. */
  #tabCompletes() {
    const { line, ch } = this.#editor.getCursor();
    const place = `${this.#editor.changeGeneration()}:${line}:${ch}`;
    const isFirst = place !== this.#lastTab;
    this.#lastTab = place;
    return isFirst && !this.#editor.somethingSelected() && /[\p{L}\p{N}_.]$/u.test(this.#editor.getLine(line).slice(0, ch));
  }

  #saveDraft() {
    try {
      sessionStorage.setItem(STORAGE_KEY, this.#editor.getValue());
    } catch {
      // The text is too long to be kept, and an older draft would be taken for it.
      sessionStorage.removeItem(STORAGE_KEY);
    }
  }
}
