// The page of one job. It follows a script's job by its name, as a script that is run again gives its jobs new ids.

import { poll } from "./api.js";
import { chart } from "./chart.js";
import { badge, h, prose, table } from "./dom.js";
import { EndingDialog } from "./ending.js";
import { bytes, count, counted, duration, hitRate, rate, shortNames, timestamp } from "./format.js";
import { Graph } from "./graph.js";
import { asUnknown, diagnosis, isLive } from "./health.js";
import { KeptJobControls } from "./kept.js";
import { correctAddress } from "./router.js";

const SHOWN_CHECKPOINTS = 5;

/** The milliseconds that a script is given to start a job with the same SQL, before one with only the same name will do. */
const SCRIPT_START = 2000;

export const jobAddress = ({ id, name, sqlHash }) => `#/jobs/${id}?${new URLSearchParams({ name, sql: sqlHash })}`;

/** What tells a job from others of its name: the start of its id, and the tables that it reads. */
export const origin = ({ id, sources }) => id.slice(0, 8) + (sources.length ? ` · reads ${shortNames(sources.join(", "))}` : "");

export function jobPage(query, id) {
  let wanted = { id, name: query.get("name"), sqlHash: query.get("sql") };
  let shownJob = null;
  let graph = null;
  const ending = new EndingDialog();
  const controls = new KeptJobControls();
  const drawGraph = () => {
    const host = document.querySelector("#graph");
    if (!host) return;
    if (graph?.host !== host) graph = new Graph(host);
    graph.show(shownJob);
  };
  addEventListener("resize", drawGraph);
  return {
    load: () => find(wanted),
    title: (job) => job.summary?.name ?? "No such job",
    unknown: (job) => (job.summary ? { ...job, summary: asUnknown(job.summary) } : job),
    render: (job) => (job.summary ? render(job, controls) : renderMissing(wanted, job.process)),
    drawn(job) {
      controls.update(job);
      if (!job.summary) return ending.close();
      wanted = job.summary;
      shownJob = job;
      correctAddress(jobAddress(wanted));
      drawGraph();
      ending.update(job);
    },
    actions: { ...controls.actions, end: () => ending.open(shownJob) },
    close() {
      removeEventListener("resize", drawGraph);
      ending.close();
      controls.close();
    },
  };
}

/** Loads the job with the wanted id, or else the newest with its name. If there is none, the data has no `summary`. */
async function find({ id, name, sqlHash }) {
  try {
    return await poll(`console/jobs/${id}`);
  } catch (error) {
    if (error.status !== 404) throw error;
  }
  const { jobs, process } = await poll("console/jobs");
  // A server's jobs keep their ids, so one of the same name is another job.
  if (process.isServer) return { process };
  const namesakes = jobs.filter((job) => job.name === name);
  const found = namesakes.find((job) => job.sqlHash === sqlHash) ?? namesakes.find((job) => !isLive(job) || job.duration >= SCRIPT_START);
  return found ? poll(`console/jobs/${found.id}`) : { process };
}

function renderMissing({ id, name }, { isServer }) {
  let text = ["This process has no job named ", h("code", {}, name), ". The page will show it once it starts."];
  if (isServer) {
    text = ["This server has no job with the id ", h("code", {}, id), ". It may have been deleted, or have been a query of an earlier server."];
  } else if (name === null) {
    text = ["This process has no job with the id ", h("code", {}, id), "."];
  }
  return [h("header", {}, h("h1", {}, "No such job")), h("p", {}, text, " ", h("a", { href: "#/" }, "See all jobs."))];
}

const section = (id, title, ...content) => h("section", { id }, h("h2", {}, title), ...content);

/** A section that has nothing to say keeps its place, so that those after it are not drawn anew. */
const optional = (isShown, id, title, content) => (isShown ? section(id, title, content) : h("section", { hidden: "" }));

function render(job, controls) {
  const { summary, advice, failures, rejects } = job;
  const limits = diagnosis(job);
  const charts = ["read", "written"].map((key) => section(key, `Rows ${key} a second`, chart(job.chart, key)));
  const operators = summary.isLoaded
    ? h("div", { id: "graph", "data-managed": "" })
    : absent(job, "operators");
  return [
    h(
      "header",
      {},
      h("div", {}, h("h1", {}, summary.name), badge(summary.state), h("p", { class: "quiet", title: summary.id }, origin(summary))),
      h("span", { class: "buttons" }, controls.buttons(job), isLive(summary) && h("button", { id: "end", "data-action": "end" }, "Stop or cancel…")),
    ),
    h("div", { id: "outcome", role: "status", "data-managed": "" }),
    facts(job),
    optional(failures.length, "failures", failures.length === 1 ? "Failure" : "Failures", failures.map(failure)),
    optional(limits.length, summary.isBounded ? "pace" : "limits", "What limits this job?", limits),
    optional(advice.length, "advice", "Why is there no output?", advice.map(reason)),
    section("operators", "Operators", operators),
    optional(rejects.length, "rejects", "Late and rejected rows", h("ul", {}, rejects.map((text) => h("li", {}, prose(text))))),
    h("div", { class: "pair" }, (summary.isLoaded || job.chart.length > 1) && charts),
    h(
      "div",
      { class: "pair" },
      section("sql", "SQL", h("pre", {}, job.sql), h("p", { class: "quiet" }, "The job's id is ", h("code", {}, summary.id))),
      section("checkpoints", "Checkpoints", checkpoints(job)),
    ),
  ];
}

function facts({ summary, nodes, scannedRows, restarts }) {
  const pace = (perSecond) => summary.state !== "UNKNOWN" && (isLive(summary) ? rate(perSecond) : `${rate(perSecond)} on average`);
  const total = (field) => nodes.reduce((sum, node) => sum + node[field], 0);
  const tables = Object.entries(scannedRows).map(([table, rows]) => `${count(rows)} of ${shortNames(table)}`);
  const unpublished = summary.unpublished > 0 && `${count(summary.unpublished)} not yet published`;
  const entries = [
    ["Duration", duration(summary.duration), `since ${timestamp(summary.startTime)} UTC`],
    summary.isLoaded && ["Rows read", count(summary.read), pace(summary.readRate), tables.length > 1 && tables.join(", ")],
    summary.isLoaded && ["Rows written", count(summary.written), pace(summary.writtenRate), unpublished],
    summary.discarded > 0 && ["Rows discarded", count(summary.discarded), "never published"],
    total("stateBytes") > 0 && ["State in memory", bytes(total("stateBytes")), `${counted(total("stateKeys"), "key")} in all`],
    total("stateDiskBytes") > 0 && ["State on disk", bytes(total("stateDiskBytes")), hitRate(total("stateHits"), total("stateMisses"))],
    summary.progress !== null && isLive(summary) && ["Input read", `${Math.floor(summary.progress * 100)}%`],
    restarts > 0 && ["Restarts", count(restarts)],
  ];
  const entry = ([name, value, ...notes]) =>
    h("div", {}, h("dt", {}, name), h("dd", {}, value), h("dd", { class: "quiet" }, notes.filter(Boolean).join(" · ")));
  return h("dl", { class: "facts" }, entries.filter(Boolean).map(entry));
}

const reason = ({ text, remedy }) => h("div", {}, h("p", {}, prose(`${text}.`)), h("p", {}, prose(`${remedy}.`)));

const failure = ({ time, text }) => h("div", {}, h("p", { class: "quiet" }, `${timestamp(time)} UTC`), h("pre", {}, text));

/** Says why a job that is not loaded has no `things` to show. */
function absent({ isKept }, things) {
  const text = isKept ? `The job has not run since the server started, so its ${things} are not shown.` : `The job's ${things} show here while it runs.`;
  return h("p", { class: "quiet" }, text);
}

function checkpoints(job) {
  const { checkpoints, checkpointCount, takesCheckpoints, summary } = job;
  if (!checkpoints.length) {
    if (!summary.isLoaded) return absent(job, "checkpoints");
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
