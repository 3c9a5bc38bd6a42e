// A frame in which a drawing can be zoomed and moved. It starts with the drawing fitted to its width.
//
// Moving is the browser's own scrolling, so it works by touch and by keys too.

import { h } from "./dom.js";
import { percent } from "./format.js";

const ZOOM_STEP = 1.25;
const MAX_SCALE = 2;

/** The part of the window's height to which the frame may grow by zooming. */
const MAX_HEIGHT = 0.75;

export class Viewport {
  /** The element to draw in. */
  canvas = h("div", { class: "canvas" });
  /** Takes the room of the canvas as it is scaled, which a transform alone would not. */
  #sheet = h("div", { class: "sheet" }, this.canvas);
  #frame = h("div", { class: "frame", tabindex: 0, role: "group", "aria-label": "The graph" }, this.#sheet);
  #level = h("span", { class: "quiet" });
  #size = { width: 1, height: 1 };
  /** The scale that the user has chosen, or `null` while the drawing is fitted. */
  #chosenScale = null;

  constructor(host) {
    const button = (id, text, label, act) => {
      const element = h("button", { id, "aria-label": label, title: label }, text);
      element.addEventListener("click", act);
      return element;
    };
    const tools = [
      button("zoom-out", "−", "Zoom out", () => this.#zoom(1 / ZOOM_STEP)),
      button("zoom-in", "+", "Zoom in", () => this.#zoom(ZOOM_STEP)),
      button("zoom-fit", "Fit", "Fit the graph to the page", () => this.#zoom(0)),
    ];
    host.replaceChildren(h("div", { class: "tools" }, this.#level, tools), this.#frame);
    this.#frame.addEventListener("wheel", (event) => this.#onWheel(event), { passive: false });
    this.#frame.addEventListener("pointerdown", (event) => this.#onPress(event));
    this.#frame.addEventListener("pointermove", (event) => this.#onMove(event));
  }

  /** The width that a drawing may have without being scaled down. */
  get width() {
    return this.#frame.offsetWidth;
  }

  /** Says how large the drawing is before any scaling. */
  setSize({ width, height }) {
    this.#size = { width, height };
    this.#apply();
  }

  get #fittedScale() {
    return Math.min(1, this.width / this.#size.width);
  }

  get #scale() {
    return Math.max(this.#chosenScale ?? 0, this.#fittedScale);
  }

  #apply() {
    const { width, height } = this.#size;
    const scale = this.#scale;
    const pixels = (length) => `${Math.floor(length)}px`;
    this.canvas.style.transform = `scale(${scale})`;
    Object.assign(this.#sheet.style, { width: pixels(width * scale), height: `${Math.ceil(height * scale)}px` });
    this.#frame.style.maxHeight = pixels(Math.max(height * this.#fittedScale + 1, innerHeight * MAX_HEIGHT));
    this.#frame.classList.toggle("zoomed", scale > this.#fittedScale);
    this.#level.textContent = percent(scale);
  }

  /** Scales the drawing by `factor`, but not below where it fits. The point under `pointer`, or else in the middle, stays put. */
  #zoom(factor, pointer) {
    const frame = this.#frame.getBoundingClientRect();
    const { clientX, clientY } = pointer ?? { clientX: frame.x + frame.width / 2, clientY: frame.y + frame.height / 2 };
    const before = this.#sheet.getBoundingClientRect();
    const scale = Math.min(this.#scale * factor, MAX_SCALE);
    this.#chosenScale = scale > this.#fittedScale ? scale : null;
    this.#apply();
    const after = this.#sheet.getBoundingClientRect();
    const growth = after.width / before.width;
    this.#frame.scrollBy(after.x + (clientX - before.x) * growth - clientX, after.y + (clientY - before.y) * growth - clientY);
  }

  /** A pinch on a touchpad comes as a wheel with Ctrl. The wheel alone scrolls the page. */
  #onWheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    this.#zoom(ZOOM_STEP ** Math.max(-1, Math.min(1, -event.deltaY / 50)), event);
  }

  /** The mouse drags the background. Within a box it selects text. */
  #onPress(event) {
    if (event.pointerType !== "mouse" || event.button !== 0 || event.target.closest(".chain")) return;
    const isOnScrollbar = event.target === this.#frame && (event.offsetX >= this.#frame.clientWidth || event.offsetY >= this.#frame.clientHeight);
    if (isOnScrollbar) return;
    event.preventDefault();
    this.#frame.setPointerCapture(event.pointerId);
  }

  #onMove(event) {
    if (event.pointerType === "mouse" && this.#frame.hasPointerCapture(event.pointerId)) this.#frame.scrollBy(-event.movementX, -event.movementY);
  }
}
