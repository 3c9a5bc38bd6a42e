// The boxes of the graph. Each is a chain of operators, with their figures.

import { h, tag } from "./dom.js";
import { bytes, count, counted, duration, hitRate, percent, rate, shortNames, timestamp } from "./format.js";
import { BADLY_BLOCKED, BLOCKED } from "./health.js";

/** From this part of the time on, being busy is worth a mention. */
const BUSY = 0.01;

export const SIDES = ["left", "right"];

/** The box of the chain that starts at the operator `head`. */
export function chainBox(job, head) {
  const { nodes } = job;
  const members = [...nodes.keys()].filter((index) => nodes[index].chain === head);
  const operators = members.map((index, place) => operator(job, nodes[index], members[place - 1]));
  return h("div", { class: "chain", "data-chain": head }, h("div", { class: "quiet" }, `parallelism ${nodes[head].parallelism}`), operators);
}

/** Whether an operator has a side for each input. A union takes all its inputs alike. */
export const hasSides = (node) => node.inputs.length === 2 && !node.name.startsWith("Union");

/** `above` is the position of the operator before it in its box, if there is one. */
function operator({ nodes, summary, advice }, node, above) {
  const isRunning = summary.state === "RUNNING";
  const isBottleneck = isRunning && summary.health.bottleneck?.name === node.name;
  const isBlamed = advice.some((reason) => reason.node === node.name);
  return h(
    "div",
    { class: ["operator", isBottleneck && "bottleneck", isBlamed && "blamed"].filter(Boolean).join(" ") },
    h("div", { class: "title" }, h("b", {}, node.name), h("span", {}, flow(node, isRunning))),
    h("div", { class: "details" }, details(node)),
    h("div", { class: "tags" }, isBottleneck && tag("bottleneck", "bad"), inputTags(nodes, node, above), loadTags(node, isRunning), tags(node)),
  );
}

/** A join's details start with its kind, which its keys follow. */
function details({ details, joinKeys }) {
  if (!joinKeys) return shortNames(details);
  const [kind, ...rest] = details.split(" ");
  return [kind, "on", joinKeys, ...rest].join(" ");
}

function flow(node, isRunning) {
  const isEnd = node.isSink || !node.inputs.length;
  if (isRunning && node.rateIn > 0) return isEnd ? rate(node.rateIn) : `${rate(node.rateIn)} → ${rate(node.rateOut)}`;
  if (isEnd) return counted(node.rowsIn - node.discarded, "row");
  return `${counted(node.rowsIn, "row")} → ${isRunning && node.rateOut > 0 ? rate(node.rateOut) : count(node.rowsOut)}`;
}

/** Names each input that is not the operator right above, or the last one in the box that its edge comes from. */
function inputTags(nodes, node, above) {
  const isLastInBox = (from) => nodes.findLastIndex(({ chain }) => chain === nodes[from].chain) === from;
  const isEvident = (from) => (above === undefined ? isLastInBox(from) : from === above);
  return node.inputs.map(([from], side) => !isEvident(from) && tag(`${hasSides(node) ? `${SIDES[side]} ` : ""}from ${nodes[from].name}`));
}

function loadTags({ busy, busyMillis, blocked, isSink }, isRunning) {
  if (!isRunning) return busyMillis >= 100 && tag(`busy for ${duration(busyMillis)}`);
  return [
    busy >= BUSY && tag(`busy ${percent(busy)}`),
    !isSink && blocked >= BLOCKED && tag(`back-pressure ${percent(blocked)}`, blocked >= BADLY_BLOCKED ? "warn" : ""),
  ];
}

function snapshotProgress({ snapshotRowsRead: read, snapshotRowsLeft: left }) {
  return `snapshot ${Math.floor((100 * read) / (read + left))}%, ${count(read)} read`;
}

function tags(node) {
  const showsWatermark = node.watermark !== null && (node.stateBytes > 0 || !node.inputs.length);
  return [
    showsWatermark && tag(`watermark ${timestamp(node.watermark + node.watermarkOffset)}`),
    node.stateBytes > 0 && tag(`state ${bytes(node.stateBytes)}, ${counted(node.stateKeys, "key")}`),
    node.stateDiskBytes > 0 && tag(`disk ${bytes(node.stateDiskBytes)}, ${hitRate(node.stateHits, node.stateMisses)}`),
    node.lag > 0 && tag(`lag ${counted(node.lag, "record")}`),
    node.capture?.snapshotRowsLeft > 0 && tag(snapshotProgress(node.capture)),
    node.capture !== null && tag(`lag ${count(node.capture.delaySeconds)} s`),
    node.discarded > 0 && tag(`${count(node.discarded)} discarded`, "warn"),
    node.late > 0 && tag(`${count(node.late)} late`, "warn"),
    node.rejected > 0 && tag(`${count(node.rejected)} rejected`, "warn"),
  ];
}
