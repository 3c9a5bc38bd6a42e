// The operator graph. The browser gives each chain's box its size, and the layout then gives it its place.

import { h, patch, svg } from "./dom.js";
import { layOut } from "./layout.js";
import { SIDES, chainBox, hasSides } from "./operator.js";
import { Viewport } from "./viewport.js";

/** The widths that a box may have. A narrower one is taller, and lets a wide graph fit with larger text. */
const BOX_WIDTHS = [320, 250, 200, 160];

/** The arrangements in the order of preference. The first that fits without scaling is taken, or else the narrowest. */
const ARRANGEMENTS = [
  ...BOX_WIDTHS.slice(0, 2).map((boxWidth) => ({ boxWidth, isDownward: false })),
  ...BOX_WIDTHS.map((boxWidth) => ({ boxWidth, isDownward: true })),
  ...["UL", "DL"].map((align) => ({ boxWidth: BOX_WIDTHS.at(-1), isDownward: true, align })),
];

export class Graph {
  #viewport;
  #edges = svg("svg", { class: "edges" });
  #boxes = h("div");
  /** Chosen once for each shape and width, so that the graph keeps its look while its figures change. */
  #arrangement = null;
  #chosenFor = "";
  /** The sizes of the boxes when they were last laid out. */
  #laidOutFor = "";

  /** `host` is an element with `data-managed`. */
  constructor(host) {
    this.host = host;
    this.#viewport = new Viewport(host);
    this.#viewport.canvas.append(this.#edges, this.#boxes);
  }

  show(job) {
    const heads = [...new Set(job.nodes.map(({ chain }) => chain))];
    const edges = heads.flatMap((head) => edgesInto(job.nodes, head));
    // Each box has a holder of its own, whose position a refresh of the box does not touch.
    patch(this.#boxes, heads.map(() => h("div", { class: "holder", "data-managed": "" })));
    heads.forEach((head, index) => patch(this.#boxes.children[index], [chainBox(job, head)]));

    const shape = JSON.stringify([heads, edges, this.#viewport.width]);
    if (shape !== this.#chosenFor) {
      this.#arrangement = this.#choose(heads, edges);
      this.#chosenFor = shape;
      this.#laidOutFor = "";
    }
    const boxes = this.#measure(heads, this.#arrangement);
    if (JSON.stringify(boxes) === this.#laidOutFor) return;
    this.#laidOutFor = JSON.stringify(boxes);
    this.#place(boxes, edges, layOut(boxes, edges, this.#arrangement));
  }

  #choose(heads, edges) {
    let narrowest = { width: Infinity };
    for (const arrangement of ARRANGEMENTS) {
      const { width } = layOut(this.#measure(heads, arrangement), edges, arrangement);
      if (width <= this.#viewport.width) return arrangement;
      if (width < narrowest.width) narrowest = { width, arrangement };
    }
    return narrowest.arrangement;
  }

  /** A box never shrinks, so that a tag that comes and goes does not keep moving the others. */
  #measure(heads, { boxWidth }) {
    const holders = [...this.#boxes.children];
    for (const { style } of holders) {
      if (style.width !== `${boxWidth}px` || !this.#laidOutFor) Object.assign(style, { width: `${boxWidth}px`, minHeight: "" });
    }
    return holders.map((holder, index) => ({ id: `${heads[index]}`, width: boxWidth, height: holder.offsetHeight }));
  }

  #place(boxes, edges, layout) {
    boxes.forEach(({ id, height }, index) => {
      const { x, y } = layout.corners.get(id);
      Object.assign(this.#boxes.children[index].style, { left: `${x}px`, top: `${y}px`, minHeight: `${height}px` });
    });
    this.#edges.replaceChildren(...edges.map((edge, index) => drawEdge(edge, layout.routes[index], layout.isDownward)));
    this.#viewport.setSize(layout);
  }
}

function edgesInto(nodes, head) {
  const hasSide = hasSides(nodes[head]);
  return nodes[head].inputs.map(([from, strategy], side) => ({
    from: `${nodes[from].chain}`,
    to: `${head}`,
    hasSide,
    label: hasSide ? SIDES[side] : strategy.toLowerCase(),
  }));
}

function drawEdge({ from, to, label }, { path, end: { x, y }, freeSide }, isDownward) {
  const arrow = isDownward ? "l-4.5 -8h9z" : "l-8 -4.5v9z";
  const place = isDownward
    ? { x: x + 8 * freeSide, y: y - 5, "text-anchor": freeSide > 0 ? "start" : "end" }
    : { x: x - 4, y: y + 4 + 12 * freeSide, "text-anchor": "end" };
  return svg(
    "g",
    { "data-from": from, "data-to": to },
    svg("path", { class: "edge", d: path }),
    svg("path", { class: "arrow", d: `M${x} ${y}${arrow}` }),
    svg("text", place, label),
  );
}
