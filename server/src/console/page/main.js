// Asks the server once a second for the data of the page that the address names, and draws that.

import { NoAnswer, pause } from "./api.js";
import { h, patch } from "./dom.js";
import { editorPage } from "./editor/page.js";
import { timestamp } from "./format.js";
import { jobPage } from "./job.js";
import { listPage } from "./list.js";
import { startRouter } from "./router.js";

const REFRESH = 1000;

const ROUTES = [
  [/^\/jobs\/([0-9a-f]{32})$/, jobPage],
  [/^\/sql$/, editorPage],
  [/^/, listPage],
];

const main = document.querySelector("main");
const notice = document.querySelector("#notice");

/** The page that is shown, with the data that it last had and the time of that. */
let shown = null;

/** What the process last said of itself. */
let process = { isExiting: false, failures: [] };

/** Refreshes a page until another is shown. */
async function keepFresh(view) {
  while (view === shown) {
    const outcome = await view.page.load().then(
      (data) => ({ data }),
      (error) => ({ error }),
    );
    if (view !== shown) return;
    if (outcome.data) {
      Object.assign(view, { data: outcome.data, time: Date.now() });
      process = outcome.data.process;
      document.querySelector("#to-editor").hidden = !process.isServer;
    }
    if (view.data) draw(view.page, outcome.error ? view.page.unknown(view.data) : view.data);
    tell(outcome.error, view.page.hasNoFigures ? null : view.time);
    await pause(REFRESH);
  }
}

function draw(page, data) {
  patch(main, page.render(data));
  page.drawn?.(data);
  document.title = `${page.title(data)} · Tamias`;
}

/** Says why the page is not up to date, or that the script has failed. `time` is that of the page's data, if it has any. */
function tell(error, time) {
  const { isExiting, failures } = process;
  let text = "";
  if (isExiting && (!error || error instanceof NoAnswer)) {
    text = `Tamias has exited${failures.length ? " with a failure" : ""}.${time ? " This is its last state." : ""}`;
  } else if (error) {
    text = `${error.message}${time ? ` The figures below are from ${timestamp(time)} UTC.` : ""}`;
  } else if (failures.length) {
    text = "The script has failed.";
  }
  patch(notice, [h("p", {}, text), ...failures.map((failure) => h("pre", {}, failure))]);
  notice.hidden = !text;
  notice.className = isExiting && !failures.length ? "finished" : "failed";
}

main.addEventListener("click", ({ target }) => {
  const action = target.closest("[data-action]")?.dataset.action;
  shown.page.actions?.[action]?.();
});

startRouter(ROUTES, (page) => {
  shown?.page.close?.();
  main.replaceChildren();
  shown = { page, data: null, time: null };
  keepFresh(shown);
});
