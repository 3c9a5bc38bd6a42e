// The list of jobs.

import { poll } from "./api.js";
import { badge, h, table } from "./dom.js";
import { count, duration, exact, rate, timestamp } from "./format.js";
import { asUnknown, healthTags, isLive } from "./health.js";
import { jobAddress, origin } from "./job.js";

const COLUMNS = [
  ["Name", name, "name"],
  ["State", (job) => h("div", { class: "tags" }, badge(job.state), healthTags(job)), "state"],
  ["Duration", (job) => figure(duration(job.duration), `since ${timestamp(job.startTime)} UTC`), "number"],
  ["Rows read", (job) => rows(job, job.read, job.readRate), "number"],
  ["Rows written", (job) => rows(job, job.written, job.writtenRate), "number"],
];

/** A server's sessions leave many queries behind, so those that have ended are listed only if the address asks for them. */
export function listPage(query) {
  const hidesEndedQueries = query.get("queries") !== "all";
  return {
    load: () => poll("console/jobs", { hidesEndedQueries }),
    title: () => "Jobs",
    unknown: (data) => ({ ...data, jobs: data.jobs.map(asUnknown) }),
    render({ jobs, endedQueries, process }) {
      const toggle = hidesEndedQueries
        ? h("a", { id: "queries", href: "#/?queries=all" }, `Show ${endedQueries === 1 ? "1 ended query" : `${exact(endedQueries)} ended queries`}`)
        : h("a", { id: "queries", href: "#/" }, "Hide ended queries");
      return [
        h("header", {}, h("div", {}, h("h1", {}, "Jobs"), h("p", { class: "quiet" }, process.isServer && tally(jobs))), endedQueries > 0 && toggle),
        h("section", { id: "jobs" }, jobs.length ? table(COLUMNS, process.isServer ? troubledFirst(jobs) : jobs) : renderEmpty(process)),
      ];
    },
  };
}

function renderEmpty({ isServer }) {
  const ofServer = ["This server has no job. An INSERT in the ", h("a", { href: "#/sql" }, "SQL editor"), " starts one."];
  return h("p", { class: "quiet" }, isServer ? ofServer : "No job has started yet. Each query and each INSERT is one.");
}

/** Among a server's many jobs, one that has failed would otherwise be out of sight. */
function troubledFirst(jobs) {
  const isTroubled = ({ state, isQuery }) => !isQuery && (state === "FAILED" || state === "RESTARTING");
  return [...jobs.filter(isTroubled), ...jobs.filter((job) => !isTroubled(job))];
}

/** How many jobs are in each state, without the queries. */
function tally(jobs) {
  const states = jobs.filter((job) => !job.isQuery).map((job) => job.state.toLowerCase());
  return [...new Set(states)].sort().map((state) => `${exact(states.filter((other) => other === state).length)} ${state}`).join(" · ");
}

/** A query, and a job whose name another has too, come with the start of their SQL. */
function name(job) {
  return [h("a", { href: jobAddress(job) }, job.name), h("div", { class: "quiet" }, origin(job)), job.excerpt && h("div", { class: "details" }, job.excerpt)];
}

function rows(job, total, perSecond) {
  return job.isLoaded && figure(count(total), isLive(job) && rate(perSecond));
}

function figure(value, note) {
  return [value, h("div", { class: "quiet" }, note)];
}
