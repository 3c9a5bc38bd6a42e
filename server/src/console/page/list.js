// The list of jobs.

import { poll } from "./api.js";
import { badge, h, table } from "./dom.js";
import { count, duration, rate, timestamp } from "./format.js";
import { asUnknown, healthTags, isLive } from "./health.js";
import { jobAddress, origin } from "./job.js";

const COLUMNS = [
  ["Name", name, "name"],
  ["State", (job) => h("div", { class: "tags" }, badge(job.state), healthTags(job)), "state"],
  ["Duration", (job) => figure(duration(job.duration), `since ${timestamp(job.startTime)} UTC`), "number"],
  ["Rows read", (job) => rows(job, job.read, job.readRate), "number"],
  ["Rows written", (job) => rows(job, job.written, job.writtenRate), "number"],
];

export function listPage() {
  return {
    load: () => poll("console/jobs"),
    title: () => "Jobs",
    unknown: (data) => ({ ...data, jobs: data.jobs.map(asUnknown) }),
    render({ jobs }) {
      const empty = h("p", { class: "quiet" }, "No job has started yet. Each query and each INSERT is one.");
      return [h("header", {}, h("h1", {}, "Jobs")), h("section", { id: "jobs" }, jobs.length ? table(COLUMNS, jobs) : empty)];
    },
  };
}

/** A job whose name another has too comes with the start of its SQL. */
function name(job) {
  return [h("a", { href: jobAddress(job) }, job.name), h("div", { class: "quiet" }, origin(job)), job.excerpt && h("div", { class: "details" }, job.excerpt)];
}

function rows(job, total, perSecond) {
  return job.isLoaded && figure(count(total), isLive(job) && rate(perSecond));
}

function figure(value, note) {
  return [value, h("div", { class: "quiet" }, note)];
}
