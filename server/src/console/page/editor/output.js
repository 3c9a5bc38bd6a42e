// The notes that a run leaves beside its results: jobs, warnings and errors.

import { h, prose } from "../dom.js";
import { shortNames } from "../format.js";

/** The server's help names these where replacing a job or a definition would mend the error. */
const REPLACING = /tamias\.job\.replace|tamias\.catalog\.redeclare|with --rebuild/;

const jobLink = (id, text) => h("a", { href: `#/jobs/${id}` }, text);

export const jobNote = ({ jobID, tamias: { jobName } }) =>
  h("div", { class: "note job" }, h("p", {}, "The job ", jobLink(jobID, shortNames(jobName)), " has been submitted."));

export const warningNote = (text) => h("p", { class: "note warn" }, h("b", {}, "Warning: "), prose(text));

/** `place` is the line and the column at which the error is marked, if it is. The buttons' actions are the workbench's. */
export function errorNote({ message, details }, place) {
  const { context = [], help } = details ?? {};
  const runningJob = /is running already, with the id ([0-9a-f]{32})$/.exec(message)?.[1];
  const buttons = [
    place && h("button", { "data-command": "goToError" }, `Line ${place.line}, column ${place.column}`),
    REPLACING.test(help) && h("button", { class: "primary", "data-command": "replaceLast" }, runningJob ? "Replace the running job…" : "Run and replace…"),
    runningJob && jobLink(runningJob, "See the job"),
  ];
  return h(
    "div",
    { class: "note bad", role: "alert" },
    h("p", { class: "message" }, prose(details?.message ?? message)),
    context.map((line) => h("p", { class: "quiet" }, prose(line))),
    help && h("p", {}, h("b", {}, "Help: "), prose(help)),
    buttons.some(Boolean) && h("p", { class: "buttons" }, buttons),
  );
}
