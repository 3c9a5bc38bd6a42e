// The dialog that stops or cancels a job, and says what follows from each.

import { request } from "./api.js";
import { Dialog, choice } from "./dialog.js";
import { h, prose } from "./dom.js";
import { counted, exact, shortNames } from "./format.js";
import { isLive } from "./health.js";

export class EndingDialog {
  #dialog;
  /** The job as it was last loaded, from the moment that the dialog is asked for. */
  #job;

  constructor() {
    const actions = {
      stop: () => request(`console/jobs/${this.#job.summary.id}/stop`, "POST"),
      cancel: () => request(`jobs/${this.#job.summary.id}?mode=cancel`, "PATCH"),
    };
    this.#dialog = new Dialog(actions, "Keep it running");
  }

  async open(job) {
    this.#job = job;
    this.#show(await this.#choices());
  }

  /** Keeps an open dialog true to `job`. It closes once that has ended, or is another run than the one that it was opened for. */
  async update(job) {
    if (!this.#dialog.isOpen) return;
    if (!isLive(job.summary) || job.summary.id !== this.#job.summary.id) return this.close();
    this.#job = job;
    const choices = await this.#choices();
    if (this.#dialog.isOpen) this.#show(choices);
  }

  close() {
    this.#dialog.close();
  }

  #show(choices) {
    this.#dialog.show(["End the job ", h("code", {}, this.#job.summary.name), "?"], ...choices);
  }

  /** Nothing is offered unless the server has said what would follow. */
  async #choices() {
    try {
      const { stop, cancel } = await request(`console/jobs/${this.#job.summary.id}/ending`);
      return [stopChoice(this.#job, stop), cancelChoice(this.#job, cancel)];
    } catch (error) {
      return [h("p", { class: "problem" }, prose(error.message))];
    }
  }
}

function stopChoice({ summary, takesCheckpoints }, { obstacle, consequence }) {
  if (obstacle) return choice(h("button", { disabled: "" }, "Stop"), `${obstacle}.`);
  const checkpoint = takesCheckpoints ? ", takes a last checkpoint" : "";
  const effect = summary.isLoaded
    ? `Stopping it loses no row that it has written: it reads no more${checkpoint} and publishes. Open windows are not emitted.`
    : "The job is waiting to come back. Stopping it ends the attempts to start it.";
  return choice(h("button", { class: "primary", "data-action": "stop" }, "Stop"), effect, consequence);
}

function cancelChoice({ nodes }, { consequence }) {
  const losses = nodes.filter((node) => node.unpublished > 0).map(loss);
  const effect = "Cancelling ends it at once, and it publishes nothing more.";
  return choice(h("button", { class: "danger", "data-action": "cancel" }, "Cancel job"), effect, ...losses, consequence);
}

function loss({ table, rowsIn, discarded, unpublished }) {
  const written = `${counted(rowsIn - discarded, "row", exact)} written to \`${shortNames(table)}\``;
  const verb = unpublished === 1 ? "is" : "are";
  return `Of the ${written}, ${exact(unpublished)} ${verb} not yet published, and will be discarded.`;
}
