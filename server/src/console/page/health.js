// How a job is doing: its state, and the signs that it does not keep up.

import { h, prose, tag } from "./dom.js";
import { counted, duration, percent, shortNames } from "./format.js";

/** From this part of the time on, being blocked is worth a mention, and from that an alarm. */
export const [BLOCKED, BADLY_BLOCKED] = [0.1, 0.5];

export const isLive = ({ state }) => state === "RUNNING" || state === "RESTARTING";

/** The summary of a job whose process no longer answers. Only a state that is final still holds. */
export const asUnknown = (summary) => (isLive(summary) ? { ...summary, state: "UNKNOWN" } : summary);

/** The tags of a running job. A bounded one goes as fast as it can, so its bottleneck is no fault. */
export function healthTags({ state, health, isBounded }) {
  if (state !== "RUNNING") return [];
  const { bottleneck, backPressure, lag, delayMillis, isBehind, checkpointOverdueMillis, isStalled } = health;
  const limitTone = isBounded ? "" : "warn";
  const lags = [lag > 0 && counted(lag, "record"), delayMillis >= 1000 && duration(delayMillis)].filter(Boolean).join(", ");
  return [
    lags && (isBehind ? tag(`behind by ${lags}`, "bad") : tag(`lag ${lags}`)),
    bottleneck && tag(`bottleneck ${bottleneck.name}`, limitTone),
    backPressure >= BADLY_BLOCKED && tag(`back-pressure ${percent(backPressure)}`, limitTone),
    checkpointOverdueMillis !== null && tag(`no checkpoint for ${duration(checkpointOverdueMillis)}`, "bad"),
    isStalled && tag("watermark stopped", "warn"),
  ];
}

/** The paragraphs that say what limits a running job. There are none if nothing does. */
export function diagnosis({ summary, nodes }) {
  if (summary.state !== "RUNNING") return [];
  const { bottleneck, isBehind, checkpointOverdueMillis } = summary.health;
  const node = nodes.find(({ name }) => name === bottleneck?.name);
  const sentences = [
    node && `\`${node.name}\` is the bottleneck: it is busy ${percent(node.busy)} of the time. ${remedy(node, nodes)}`,
    ...(isBehind ? nodes.map(backlog) : []),
    checkpointOverdueMillis !== null &&
      `No checkpoint has been completed for ${duration(checkpointOverdueMillis)}. One waits behind the rows in flight, and then for its storage.`,
  ];
  return sentences.filter(Boolean).map((text) => h("p", {}, prose(text)));
}

function backlog({ table, lag, capture }) {
  if (lag > 0) return `Table \`${shortNames(table)}\` has ${counted(lag, "record")} waiting to be read.`;
  return capture?.delaySeconds > 0 && `Table \`${shortNames(table)}\` is ${duration(1000 * capture.delaySeconds)} behind its database.`;
}

function remedy(node, nodes) {
  const chainBusy = nodes.filter(({ chain }) => chain === node.chain).reduce((sum, { busy }) => sum + busy, 0);
  if (node.parallelism > 1 && chainBusy < 0.6) {
    return `That is the mean of ${node.parallelism} instances, of which some have far more work than others, as when one key has most rows.`;
  }
  if (node.isSink) return "Whatever it writes to takes the rows no faster.";
  if (node.name.startsWith("LookupJoin")) return "An index on the table's key, a `lookup.cache` or a higher `parallelism.default` may help.";
  if (!node.inputs.length) return "More readers, or a format that is cheaper to decode, may help.";
  return "Cheaper expressions, fewer rows before it or a higher `parallelism.default` may help.";
}
