// What a job's page offers for a job that a server keeps: a savepoint while it runs, and resuming or deleting it once it has ended.

import { PATIENT, pause, request } from "./api.js";
import { Dialog, choice } from "./dialog.js";
import { h } from "./dom.js";
import { isLive } from "./health.js";

/** The milliseconds between the questions whether a savepoint is complete. */
const SAVEPOINT_POLL = 250;

export class KeptJobControls {
  /** The job as it was last drawn. */
  #job;
  #isBusy = false;
  /** How the last action has gone. */
  #note = null;
  #isClosed = false;
  #deletion = new Dialog({ delete: () => this.#delete() }, "Keep it");

  actions = {
    savepoint: () => this.#perform("Taking a savepoint…", "The savepoint has failed.", () => this.#takeSavepoint()),
    resume: () => this.#perform("Resuming the job…", "The job has not been resumed.", () => this.#resume()),
    delete: () => this.#askToDelete(),
  };

  buttons({ summary, isKept, isUnfinished }) {
    if (!isKept || summary.state === "UNKNOWN") return [];
    const button = (action, text, kind = "") => h("button", { id: action, class: kind, "data-action": action }, text);
    if (isLive(summary)) return [summary.state === "RUNNING" && button("savepoint", "Take a savepoint")];
    return [isUnfinished && button("resume", "Resume", "primary"), button("delete", "Delete…", "danger")];
  }

  /** Is called once `job` has been drawn. */
  update(job) {
    this.#job = job;
    if (!job.summary || isLive(job.summary)) this.#deletion.close();
    this.#tell(this.#note);
  }

  close() {
    this.#isClosed = true;
    this.#deletion.close();
  }

  /** Shows `progress` during `work`, and then the text that this gives, if any, or else `failure` with the reason. */
  async #perform(progress, failure, work) {
    if (this.#isBusy) return;
    this.#isBusy = true;
    this.#tell(h("p", { class: "note" }, progress));
    try {
      const text = await work();
      this.#tell(text && h("p", { class: "note" }, text));
    } catch (error) {
      this.#tell(h("div", { class: "note bad" }, h("p", {}, failure), h("pre", {}, error.message)));
    }
    this.#isBusy = false;
  }

  #tell(note) {
    this.#note = note;
    const host = document.querySelector("#outcome");
    if (!host || this.#isClosed) return;
    if (!note) host.replaceChildren();
    else if (note.parentNode !== host) host.replaceChildren(note);
  }

  async #takeSavepoint() {
    const savepoints = `jobs/${this.#job.summary.id}/savepoints`;
    const accepted = await request(savepoints, "POST", PATIENT);
    while (!this.#isClosed) {
      const { operation } = await request(`${savepoints}/${accepted["request-id"]}`, "GET", PATIENT);
      if (operation?.location) return ["The savepoint is at ", h("code", {}, operation.location)];
      if (operation) throw new Error(operation["failure-cause"]["stack-trace"]);
      await pause(SAVEPOINT_POLL);
    }
  }

  async #resume() {
    await request(`console/jobs/${this.#job.summary.id}/resume`, "POST", PATIENT);
  }

  #askToDelete() {
    const { summary, isUnfinished } = this.#job;
    const effect = isUnfinished
      ? "The server forgets the job and deletes its checkpoints, so it cannot be resumed. Its SQL, if it is run again, starts a new job without its state."
      : "The server forgets the job. It has finished, so its checkpoints are gone already.";
    const button = h("button", { class: "danger", "data-action": "delete" }, "Delete job");
    const title = ["Delete the job ", h("code", {}, summary.name), "?"];
    this.#deletion.show(title, choice(button, effect, "Its savepoints, its tables and the rows that it has written all stay."));
  }

  async #delete() {
    await request(`console/jobs/${this.#job.summary.id}`, "DELETE", PATIENT);
    if (!this.#isClosed) location.hash = "#/";
  }
}
