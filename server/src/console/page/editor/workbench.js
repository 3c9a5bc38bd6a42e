// The SQL editor as a whole: the text, its buttons, the catalog, and the output of the last run.

import { Dialog, choice } from "../dialog.js";
import { h } from "../dom.js";
import { CatalogTree } from "./catalog.js";
import { SqlInput } from "./input.js";
import { Run } from "./run.js";
import { Session } from "./session.js";

const REPLACE = { "tamias.job.replace": "true", "tamias.catalog.redeclare": "always" };
const REBUILD = { ...REPLACE, "tamias.checkpointing.rebuild": "true" };

const RUN_KEYS = /Mac|iPhone|iPad/.test(navigator.platform) ? "⌘-Enter" : "Ctrl-Enter";

const LOST_SESSION =
  "The session has ended, as the server has started again or has not heard from this page. In the new one, the temporary tables, " +
  "views and functions are gone, and so is what SET and USE had chosen.";

const command = (name, text, attributes = {}) => h("button", { "data-command": name, ...attributes }, text);

export class Workbench {
  #session = new Session(() => this.#onNewSession(LOST_SESSION));
  #catalog = new CatalogTree(this.#session, (name) => this.#input.insert(name));
  #input;
  #element;
  #notice = h("div", { id: "session", role: "status" });
  #status = h("p", { id: "progress", class: "quiet", role: "status" }, `${RUN_KEYS} runs the selection, or else all. Tab or Ctrl-Space completes.`);
  #output = h("div", { id: "output" });
  #buttons = {
    runAll: command("runAll", "Run all", { class: "primary" }),
    runSelection: command("runSelection", "Run selection"),
    replace: command("replace", "Run and replace…"),
    cancel: command("cancel", "Cancel", { class: "danger" }),
  };
  #hasSelection = false;
  /** The run that is under way, if any. */
  #run = null;
  #lastScript = null;
  #dialog = null;

  #commands = {
    runAll: () => this.#start(this.#input.all()),
    runSelection: () => this.#start(this.#input.selection()),
    replace: () => this.#askToReplace(this.#chosenScript()),
    // After an edit, it is the edited text that the user means.
    replaceLast: () => this.#askToReplace(this.#input.stillHas(this.#lastScript) ? this.#lastScript : this.#chosenScript()),
    cancel: () => this.#run?.cancel(),
    complete: () => this.#input.complete(),
    goToError: () => this.#input.goToError(),
    refresh: () => this.#catalog.refresh(),
    newSession: () => this.#resetSession(),
    dismiss: () => this.#notice.replaceChildren(),
  };

  constructor() {
    const text = h("div", { class: "text" });
    const toolbar = h("div", { class: "buttons" }, Object.values(this.#buttons), command("complete", "Complete"));
    const catalogTools = h("span", { class: "buttons" }, command("refresh", "Refresh"), command("newSession", "New session"));
    this.#element = h(
      "div",
      { class: "workbench" },
      h("div", { class: "work" }, this.#notice, h("section", { "aria-label": "SQL" }, toolbar, text, this.#status), this.#output),
      h("section", { id: "catalog" }, h("header", {}, h("h2", {}, "Catalog"), catalogTools), this.#catalog.element),
    );
    this.#input = new SqlInput(text, this.#session, {
      onRun: () => this.#start(this.#chosenScript()),
      onSelect: (hasSelection) => {
        this.#hasSelection = hasSelection;
        this.#enableButtons();
      },
    });
    this.#element.addEventListener("click", ({ target }) => this.#commands[target.closest("[data-command]")?.dataset.command]?.());
    addEventListener("pagehide", () => this.leave());
    this.#enableButtons();
  }

  showIn(host) {
    if (this.#element.parentNode === host) return;
    host.append(this.#element);
    this.#input.activate();
    this.#catalog.refresh();
  }

  /** Ends its query. The session stays. */
  leave() {
    this.#run?.cancel();
    this.#dialog?.close();
    this.#input.closeCompletions();
  }

  #chosenScript() {
    return this.#input.selection() ?? this.#input.all();
  }

  /** A run that is under way is cancelled first, so that a query which never ends can be edited and run again. */
  async #start(script, executionConfig) {
    this.#run?.cancel();
    this.#input.clearError();
    this.#input.closeCompletions();
    this.#output.replaceChildren();
    const run = new Run(this.#session, this.#input, script, {
      show: (element) => run === this.#run && this.#output.append(element),
      // Below the results of earlier statements, an error could be out of sight.
      showError: (element) => run === this.#run && this.#output.prepend(element),
      tell: (text) => run === this.#run && this.#status.replaceChildren(text),
      onChange: () => this.#catalog.refresh(),
    });
    this.#run = run;
    this.#lastScript = script;
    this.#status.replaceChildren("Running…");
    this.#enableButtons();
    await run.perform(executionConfig);
    if (run === this.#run) this.#run = null;
    this.#enableButtons();
  }

  #askToReplace(script) {
    // The dialog closes at once, and does not wait for the run.
    const start = (options) => () => void this.#start(script, options);
    this.#dialog = new Dialog({ replace: start(REPLACE), rebuild: start(REBUILD) }, "Change nothing");
    this.#dialog.show(
      `Run ${script.text === this.#input.all().text ? "the script" : "the selection"}, and replace what it declares?`,
      choice(
        h("button", { class: "primary", "data-action": "replace" }, "Replace"),
        "Each CREATE replaces the definition of that name, for all users of this server.",
        "A running job with the same `job.name` and sinks is stopped, and the new SQL goes on from its state. If that state does not fit, the job runs on as it was.",
        "An INSERT without a name replaces the job without one that reads and writes its tables, whoever has started that.",
      ),
      choice(
        h("button", { class: "danger", "data-action": "rebuild" }, "Rebuild"),
        "The same, except that an edited job reads its sources again from where it began, and corrects its tables.",
      ),
    );
  }

  #resetSession() {
    this.#run?.cancel();
    this.#session.reset();
    this.#onNewSession("This is a new session, without the temporary objects and the options of the last.");
  }

  #onNewSession(text) {
    this.#notice.replaceChildren(h("div", { class: "note warn" }, h("p", {}, text), command("dismiss", "Dismiss")));
    this.#catalog.refresh();
  }

  #enableButtons() {
    this.#buttons.runSelection.disabled = !this.#hasSelection;
    this.#buttons.cancel.disabled = !this.#run;
  }
}
