// The page of the SQL editor. Its code is loaded when a server's console first shows it.

import { poll } from "../api.js";
import { h } from "../dom.js";

/** It outlasts the page, so that a visit to a job loses neither the results nor the history of edits. */
let workbench = null;

let styleSheet = null;

export function editorPage() {
  return {
    hasNoFigures: true,
    async load() {
      const data = await poll("console/process");
      if (data.process.isServer && !workbench) {
        const [{ Workbench }] = await Promise.all([import("./workbench.js"), loadStyleSheet()]);
        workbench ??= new Workbench();
      }
      return data;
    },
    title: () => "SQL",
    unknown: (data) => data,
    render({ process }) {
      if (process.isServer) return [h("div", { id: "editor", "data-managed": "" })];
      return [h("p", {}, "Only the console of ", h("code", {}, "tamias serve"), " runs SQL. ", h("a", { href: "#/" }, "See all jobs."))];
    },
    drawn({ process }) {
      if (process.isServer) workbench.showIn(document.querySelector("#editor"));
    },
    close: () => workbench?.leave(),
  };
}

/** The editor measures its text, so it must wait for its styles. */
function loadStyleSheet() {
  styleSheet ??= new Promise((resolve) => {
    const link = h("link", { rel: "stylesheet", href: "console/editor/style.css" });
    link.addEventListener("load", resolve);
    link.addEventListener("error", resolve);
    document.head.append(link);
  });
  return styleSheet;
}
