// The page of one job.

import { chart } from "./chart.js";
import { badge, bytes, count, duration, h, hitRate, isLive, rate, table, timestamp } from "./dom.js";
import { graph } from "./graph.js";

const SHOWN_CHECKPOINTS = 5;

const section = (id, title, ...content) => h("section", { id }, h("h2", {}, title), ...content);

/** A section that has nothing to say keeps its place, so that those after it are not drawn anew. */
const optional = (isShown, id, title, content) => (isShown ? section(id, title, content) : h("section", { hidden: "" }));

export function jobPage(job) {
  const { summary, advice, failures, rejects } = job;
  return [
    h("header", {}, h("h1", {}, summary.name), badge(summary.state), isLive(summary) && h("button", { id: "cancel" }, "Cancel job")),
    facts(job),
    optional(failures.length, "failures", summary.state === "FAILED" ? "Failure" : "Failures", failures.map(failure)),
    optional(advice.length, "advice", "Why is there no output?", advice.map(reason)),
    section("operators", "Operators", graph(job.nodes, advice.map(({ node }) => node))),
    optional(rejects.length, "rejects", "Late and rejected rows", h("ul", {}, rejects.map((text) => h("li", {}, prose(text))))),
    h(
      "div",
      { class: "pair" },
      section("read", "Rows read a second", chart(job.chart, "read")),
      section("written", "Rows written a second", chart(job.chart, "written")),
    ),
    h("div", { class: "pair" }, section("sql", "SQL", h("pre", {}, job.sql)), section("checkpoints", "Checkpoints", checkpoints(job))),
  ];
}

function facts({ summary, nodes, restarts }) {
  const pace = (perSecond) => (isLive(summary) ? rate(perSecond) : `${rate(perSecond)} on average`);
  const total = (field) => nodes.reduce((sum, node) => sum + node[field], 0);
  const entries = [
    ["Duration", duration(summary.duration), `since ${timestamp(summary.startTime)} UTC`],
    ["Rows read", count(summary.read), pace(summary.readRate)],
    ["Rows written", count(summary.written), pace(summary.writtenRate)],
    ["State in memory", bytes(total("stateBytes")), `${count(total("stateKeys"))} keys in all`],
    total("stateDiskBytes") > 0 && ["State on disk", bytes(total("stateDiskBytes")), hitRate(total("stateHits"), total("stateMisses"))],
    summary.progress !== null && isLive(summary) && ["Input read", `${Math.floor(summary.progress * 100)}%`, ""],
    restarts > 0 && ["Restarts", count(restarts), ""],
    ["Id", summary.id.slice(0, 8), summary.id],
  ];
  const entry = ([name, value, note]) => h("div", {}, h("dt", {}, name), h("dd", {}, value), h("dd", { class: "quiet" }, note));
  return h("dl", { class: "facts" }, entries.filter(Boolean).map(entry));
}

/** A message, with what it has in backticks, and any SET statement, as code. */
function prose(text) {
  const parts = (text[0].toUpperCase() + text.slice(1)).split(/(`[^`]*`|SET '[^']*' = '[^']*')/);
  return parts.map((part, index) => (index % 2 ? h("code", {}, part.replaceAll("`", "")) : part));
}

const reason = ({ text, remedy }) => h("div", {}, h("p", {}, prose(`${text}.`)), h("p", {}, prose(`${remedy}.`)));

const failure = ({ time, text }) => h("div", {}, h("p", { class: "quiet" }, `${timestamp(time)} UTC`), h("pre", {}, text));

function checkpoints({ checkpoints, checkpointCount, takesCheckpoints, summary }) {
  if (!checkpoints.length) {
    const none = isLive(summary) ? "None so far." : "None was completed.";
    const advice = "This job takes none. A streaming INSERT does under SET 'execution.checkpointing.interval' = '10 s'.";
    return h("p", { class: "quiet" }, prose(takesCheckpoints ? none : advice));
  }
  const columns = [
    ["Number", ({ id }) => id],
    ["Completed (UTC)", ({ time }) => timestamp(time)],
    ["Took", (checkpoint) => duration(checkpoint.duration), "number"],
    ["Wrote", (checkpoint) => bytes(checkpoint.bytes), "number"],
  ];
  return [
    table(columns, checkpoints.slice(0, SHOWN_CHECKPOINTS)),
    h("p", { class: "quiet" }, `${checkpointCount} in this run. The latest is `, h("code", {}, checkpoints[0].path)),
  ];
}
