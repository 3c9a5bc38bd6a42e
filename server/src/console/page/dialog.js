// A modal dialog. The browser keeps the focus within it, and closes it on Escape.

import { h, patch, prose } from "./dom.js";

export class Dialog {
  #element = h("dialog", { "aria-labelledby": "dialog-title" });
  #content = h("div");
  #problem = h("p", { class: "problem", role: "alert" });
  #actions;

  /**
   * `actions` has a function for each `data-action` of the buttons in the content. The dialog closes once such a function has
   * succeeded, and shows its error otherwise. It adds a button that only closes it, with the text `dismissal`.
   */
  constructor(actions, dismissal) {
    this.#actions = { ...actions, dismiss: () => {} };
    const dismiss = h("button", { "data-action": "dismiss", autofocus: "" }, dismissal);
    this.#element.append(this.#content, this.#problem, h("footer", {}, dismiss));
    this.#element.addEventListener("click", ({ target }) => this.#act(target.closest("[data-action]")));
    this.#element.addEventListener("close", () => this.#element.remove());
  }

  get isOpen() {
    return this.#element.open;
  }

  /** Opens the dialog, or brings it up to date. */
  show(title, ...content) {
    patch(this.#content, [h("h2", { id: "dialog-title" }, title), ...content]);
    if (this.isOpen) return;
    this.#problem.replaceChildren();
    document.body.append(this.#element);
    this.#element.showModal();
  }

  close() {
    this.#element.close();
  }

  async #act(button) {
    if (!button) return;
    button.disabled = true;
    try {
      await this.#actions[button.dataset.action]();
      this.close();
    } catch (error) {
      this.#problem.replaceChildren(...prose(error.message));
    } finally {
      button.disabled = false;
    }
  }
}

/** One of the things that a dialog offers: its button, and the paragraphs that say what would follow. */
export function choice(button, ...paragraphs) {
  const text = paragraphs.filter(Boolean).map((paragraph) => h("p", {}, prose(paragraph)));
  return h("div", { class: "choice" }, h("div", {}, text), button);
}
