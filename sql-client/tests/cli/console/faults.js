// The body of a function that lists the faults in the layout of the page.

const all = (selector) => [...document.querySelectorAll(selector)];
const boundsOf = (element) => element.getBoundingClientRect();
const isInside = ({ x, y }, box, margin) => x > box.left + margin && x < box.right - margin && y > box.top + margin && y < box.bottom - margin;
const isOnBorder = (point, box) => isInside(point, box, -2) && !isInside(point, box, 2);
const faults = [];

for (const element of all("main :is(.chain, .title > *, .details, .tag, .chart span, .edges text, td, dd, button, h1)")) {
  // A result scrolls sideways.
  if (element.closest(".grid, .result header .details")) continue;
  const { left, right } = boundsOf(element);
  const holder = element.parentElement.closest(".chain, .frame, section, main");
  const limit = Math.min(boundsOf(holder).right, document.documentElement.clientWidth);
  const overflows = element instanceof HTMLElement && element.scrollWidth > element.clientWidth + 1;
  if (overflows || left < boundsOf(holder).left - 1 || right > limit + 1) faults.push(`cut off: ${element.textContent}`);
}

for (const label of all(".chart span")) {
  if (boundsOf(label).height < 10) faults.push(`too small: ${label.textContent}`);
}

const boxes = new Map(all(".chain").map((box) => [box.dataset.chain, boundsOf(box)]));
const ends = new Map();
for (const edge of all(".edges g")) {
  const { from, to } = edge.dataset;
  const path = edge.querySelector(".edge");
  const pointAt = (length) => {
    const { x, y } = path.getPointAtLength(length);
    return new DOMPoint(x, y).matrixTransform(path.getScreenCTM());
  };
  const length = path.getTotalLength();
  const points = Array.from({ length: 201 }, (_, step) => pointAt((length * step) / 200));
  for (const [id, box] of boxes) {
    if (points.some((point) => isInside(point, box, 2))) faults.push(`the edge from ${from} to ${to} passes behind ${id}`);
  }
  const end = points.at(-1);
  if (!isOnBorder(points[0], boxes.get(from)) || !isOnBorder(end, boxes.get(to))) faults.push(`the edge from ${from} to ${to} is loose`);
  const left = ends.get(to);
  if (edge.textContent === "right" && end.x + end.y <= left.x + left.y) faults.push(`the sides of ${to} are swapped`);
  ends.set(to, end);
}
return faults;
