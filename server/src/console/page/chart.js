// A chart of one rate over the last few minutes.

import { count, h, svg, timestamp } from "./dom.js";

const [WIDTH, HEIGHT] = [600, 130];
const [LEFT, TOP, BOTTOM] = [44, 8, HEIGHT - 20];

/** The least of 2, 4, 6, 8 or 10 times a power of ten that `value` fits under, so that its half is round too. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [2, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= value);
}

export function chart(points, key) {
  if (points.length < 2) return h("p", { class: "quiet" }, "A chart needs a job that runs for a few seconds.");
  const [start, end] = [points[0].time, points.at(-1).time];
  const top = ceiling(Math.max(...points.map((point) => point[key])));
  const x = (time) => (LEFT + ((time - start) / Math.max(end - start, 1)) * (WIDTH - LEFT)).toFixed(1);
  const y = (value) => (BOTTOM - (value / top) * (BOTTOM - TOP)).toFixed(1);
  const line = points.map((point) => `${x(point.time)} ${y(point[key])}`).join("L");
  const rule = (value) => [
    svg("path", { class: "rule", d: `M${LEFT} ${y(value)}H${WIDTH}` }),
    svg("text", { x: LEFT - 6, y: y(value), dy: 4, "text-anchor": "end" }, count(value)),
  ];
  const clock = (time, anchor) => svg("text", { x: x(time), y: HEIGHT - 3, "text-anchor": anchor }, `${timestamp(time).slice(11)} UTC`);
  return svg(
    "svg",
    { class: `chart ${key}`, viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `rows ${key} a second` },
    [0, top / 2, top].flatMap(rule),
    svg("path", { class: "area", d: `M${LEFT} ${BOTTOM}L${line}V${BOTTOM}z` }),
    svg("path", { class: "line", d: `M${line}` }),
    clock(start, "start"),
    clock(end, "end"),
  );
}
