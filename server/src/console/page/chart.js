// A chart of one rate over the last few minutes. Only its lines stretch with the page; its labels are ordinary text.

import { h, svg } from "./dom.js";
import { count, timestamp } from "./format.js";

/** The width and the height of the plot, in its own units. */
const SIZE = 1000;

/** The least of 2, 4, 6, 8 or 10 times a power of ten that `value` fits under, so that its half is round too. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [2, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= value);
}

export function chart(points, key) {
  if (points.length < 2) return h("p", { class: "quiet" }, "A chart needs a job that runs for a few seconds.");
  const [start, end] = [points[0].time, points.at(-1).time];
  const top = ceiling(Math.max(...points.map((point) => point[key])));
  const x = (time) => Math.round(((time - start) / Math.max(end - start, 1)) * SIZE);
  const y = (value) => Math.round((1 - value / top) * SIZE);
  const line = points.map((point) => `${x(point.time)} ${y(point[key])}`).join("L");
  const levels = [top, top / 2, 0];
  const plot = svg(
    "svg",
    { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", role: "img", "aria-label": `rows ${key} a second` },
    levels.map((value) => svg("path", { class: "rule", d: `M0 ${y(value)}H${SIZE}` })),
    svg("path", { class: "area", d: `M0 ${SIZE}L${line}V${SIZE}z` }),
    svg("path", { class: "line", d: `M${line}` }),
  );
  return h(
    "div",
    { class: `chart ${key}` },
    h("div", { class: "levels" }, levels.map((value) => h("span", {}, count(value)))),
    plot,
    h("div", { class: "times" }, [start, end].map((time) => h("span", {}, `${timestamp(time).slice(11)} UTC`))),
  );
}
