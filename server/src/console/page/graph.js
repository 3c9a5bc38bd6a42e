// The operator graph. Each chain is a box of operators, to the right of the chains that feed it. The browser lays the
// boxes out, and the edges are drawn afterwards, between the places that they got.

import { bytes, count, h, hitRate, rate, svg, timestamp } from "./dom.js";

/** From this part of the time on, being blocked is worth a mention, and from that an alarm. */
const [BLOCKED, BADLY_BLOCKED] = [0.1, 0.5];

/** `blamed` are the names of the operators that keep the job from having output. */
export function graph(nodes, blamed) {
  const depths = [];
  const columns = [];
  nodes.forEach((node, index) => {
    const isHead = node.chain === index;
    depths[index] = isHead ? Math.max(-1, ...node.inputs.map(([from]) => depths[from])) + 1 : depths[node.chain];
    if (isHead) (columns[depths[index]] ??= []).push(chain(nodes, index, blamed));
  });
  const boxes = columns.map((chains) => h("div", { class: "column" }, chains));
  return h("div", { class: "scrolls" }, h("div", { class: "graph" }, svg("svg", { class: "edges" }), boxes));
}

function chain(nodes, head, blamed) {
  const members = [...nodes.keys()].filter((index) => nodes[index].chain === head);
  const operators = members.map((index, place) => {
    const node = nodes[index];
    const input = index === head ? undefined : node.inputs[0][0];
    return h(
      "div",
      {
        class: blamed.includes(node.name) ? "operator blamed" : "operator",
        "data-node": index,
        "data-edges": JSON.stringify(index === head ? node.inputs : []),
      },
      h("div", { class: "title" }, h("b", {}, node.name), h("span", {}, flow(node))),
      h("div", { class: "details", title: node.details }, details(node)),
      h("div", { class: "tags" }, input !== members[place - 1] && tag(`from ${nodes[input].name}`), tags(node)),
    );
  });
  return h("div", { class: "chain" }, h("div", { class: "quiet" }, `parallelism ${nodes[head].parallelism}`), operators);
}

const details = (node) => node.details.replace("default_catalog.default_database.", "");

function flow(node) {
  const spell = (rows, perSecond) => (perSecond > 0 ? rate(perSecond) : count(rows));
  const isEnd = node.isSink || !node.inputs.length;
  if (node.rateIn > 0) return isEnd ? rate(node.rateIn) : `${rate(node.rateIn)} → ${rate(node.rateOut)}`;
  return isEnd ? `${count(node.rowsIn)} rows` : `${count(node.rowsIn)} rows → ${spell(node.rowsOut, node.rateOut)}`;
}

const tag = (text, kind = "") => h("span", { class: `tag ${kind}` }, text);

function snapshotProgress({ snapshotRowsRead: read, snapshotRowsLeft: left }) {
  return `snapshot ${Math.floor((100 * read) / (read + left))}%, ${count(read)} read`;
}

function tags(node) {
  const blocked = `${node.isSink ? "writing" : "back-pressure"} ${Math.round(node.blocked * 100)}%`;
  const showsWatermark = node.watermark !== null && (node.stateBytes > 0 || !node.inputs.length);
  return [
    node.blocked >= BLOCKED && tag(blocked, node.blocked >= BADLY_BLOCKED ? "bad" : "warn"),
    showsWatermark && tag(`watermark ${timestamp(node.watermark + node.watermarkOffset)}`),
    node.stateBytes > 0 && tag(`state ${bytes(node.stateBytes)}, ${count(node.stateKeys)} keys`),
    node.stateDiskBytes > 0 && tag(`disk ${bytes(node.stateDiskBytes)}, ${hitRate(node.stateHits, node.stateMisses)}`),
    node.lag !== null && tag(`lag ${count(node.lag)}`),
    node.capture?.snapshotRowsLeft > 0 && tag(snapshotProgress(node.capture)),
    node.capture !== null && tag(`lag ${count(node.capture.delaySeconds)} s`),
    node.late > 0 && tag(`${count(node.late)} late`, "warn"),
    node.rejected > 0 && tag(`${count(node.rejected)} rejected`, "warn"),
  ];
}

export function drawEdges() {
  const canvas = document.querySelector(".edges");
  if (!canvas) return;
  const origin = canvas.getBoundingClientRect();
  const anchor = (element, side) => {
    const box = element.getBoundingClientRect();
    return [box[side] - origin.left, box.top + box.height / 2 - origin.top];
  };
  const edges = [...document.querySelectorAll("[data-edges]")].flatMap((consumer) =>
    JSON.parse(consumer.dataset.edges).flatMap(([from, strategy]) => {
      const [x1, y1] = anchor(document.querySelector(`[data-node="${from}"]`), "right");
      const [x2, y2] = anchor(consumer, "left");
      const middle = (x1 + x2) / 2;
      return [
        svg("path", { class: "edge", d: `M${x1} ${y1}C${middle} ${y1} ${middle} ${y2} ${x2 - 7} ${y2}` }),
        svg("path", { class: "arrow", d: `M${x2} ${y2}l-8 -4.5v9z` }),
        svg("text", { x: middle, y: (y1 + y2) / 2 - 6 }, strategy.toLowerCase()),
      ];
    }),
  );
  canvas.replaceChildren(...edges);
}
