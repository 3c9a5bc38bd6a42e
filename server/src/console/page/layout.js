// Places the boxes of a graph in layers, and finds a way for each edge. It knows nothing of the document.
//
// dagre chooses the layers, the order within each, and a lane through each layer that an edge has to pass. An edge runs straight
// for as long as it is level with any box, and bends only in the gaps between layers, so it never passes behind a box.
//
// In here, `along` is the direction in which the rows flow, and `across` the other one.

import dagre from "./vendor/dagre-3.1.5/dagre.esm.js";

/** The gaps between two layers, between two boxes of a layer, and between two lanes. */
const [LAYER_GAP, BOX_GAP, LANE_GAP] = [64, 16, 20];

/** The length of the straight end of an edge, which has its arrow. */
const TIP = 14;

/**
 * Lays out `boxes`, each with an `id`, a `width` and a `height`, from the top down or else from left to right. Each of `edges` has
 * the ids `from` and `to`, and `hasSide` if the edges into that box are to enter it in their order. A box is centred after its
 * inputs, unless `align` names one of dagre's corners.
 *
 * Gives the size of the whole, the corner of each box by its id, and for each edge an SVG path, the point where that ends,
 * and the side of that point that the edge does not come from, as -1 or 1.
 */
export function layOut(boxes, edges, { isDownward, align }) {
  const graph = new dagre.graphlib.Graph({ multigraph: true });
  // dagre is given the edges backwards. It then starts from the sinks, and first tries the inputs of each box in their own order.
  graph.setGraph({ rankdir: "BT", align, ranksep: LAYER_GAP, nodesep: BOX_GAP, edgesep: LANE_GAP });
  for (const { id, width, height } of boxes) graph.setNode(id, isDownward ? { width, height } : { width: height, height: width });
  edges.forEach(({ from, to }, index) => graph.setEdge(to, from, {}, `${index}`));
  // In a tree, no edges cross in that order.
  const isTree = new Set(edges.map(({ from }) => from)).size === edges.length;
  dagre.layout(graph, { useDynamic: false, disableOptimalOrderHeuristic: isTree });

  const layers = layersOf(graph);
  const ways = edges.map((edge, index) => wayOf(graph, layers, edge, graph.edge(edge.to, edge.from, `${index}`).points));
  const nodes = boxes.map(({ id }) => graph.node(id));
  if (hasMostSidesSwapped(ways)) {
    for (const node of nodes) node.x = -node.x;
    for (const lane of ways.flatMap(({ lanes }) => lanes)) lane.across = -lane.across;
  }
  choosePorts(ways);

  const extent = [...nodes.flatMap(({ x, width }) => [x - width / 2, x + width / 2]), ...ways.flatMap(({ lanes }) => lanes.map(({ across }) => across))];
  const margin = 1;
  const least = Math.min(...extent) - margin;
  const point = (along, across) => (isDownward ? { x: across - least, y: along } : { x: along, y: across - least });
  const size = point(layers.at(-1).end, Math.max(...extent) + margin);
  const corner = ({ x, y, width, height }) => point(y - height / 2, x - width / 2);
  return {
    isDownward,
    width: size.x,
    height: size.y,
    corners: new Map(boxes.map(({ id }) => [id, corner(graph.node(id))])),
    routes: ways.map((way) => ({
      path: pathOf(way, point),
      end: point(way.target.y - way.target.height / 2, way.entry),
      freeSide: (way.lanes.at(-1)?.across ?? way.exit) > way.entry ? -1 : 1,
    })),
  };
}

/** Where each layer starts and ends, and its middle, on which its boxes are centred. */
function layersOf(graph) {
  const depths = new Map();
  for (const { y, height } of graph.nodes().map((id) => graph.node(id))) depths.set(y, Math.max(depths.get(y) ?? 0, height));
  const layers = [...depths].map(([middle, depth]) => ({ middle, start: middle - depth / 2, end: middle + depth / 2 }));
  return layers.sort((a, b) => a.middle - b.middle);
}

/** An edge's boxes with their layers, and its lane in each layer between those. dagre's `points` lie on those lanes. */
function wayOf(graph, layers, { from, to, hasSide }, points) {
  const [source, target] = [graph.node(from), graph.node(to)];
  const [first, last] = [source, target].map(({ y }) => layers.findIndex(({ middle }) => middle === y));
  const nearest = (along) => points.reduce((a, b) => (Math.abs(b.y - along) < Math.abs(a.y - along) ? b : a));
  const lanes = layers.slice(first + 1, last).map((layer) => ({ layer, across: nearest(layer.middle).x }));
  return { source, target, hasSide, sourceLayer: layers[first], targetLayer: layers[last], lanes };
}

/** Where an edge comes from as it nears its target, and where it goes as it leaves its source. */
const approach = ({ lanes, source }) => lanes.at(-1)?.across ?? source.x;
const departure = ({ lanes, target }) => lanes[0]?.across ?? target.x;

/** The edges at each box. `end` is `source` or `target`. */
const groupedBy = (ways, end) => [...Map.groupBy(ways, (way) => way[end]).values()];

/** Whether fewer edges would cross in front of joins in the mirror image. To dagre, both are as good. */
function hasMostSidesSwapped(ways) {
  const pairs = groupedBy(ways, "target").filter(([first]) => first.hasSide);
  return pairs.reduce((sum, [left, right]) => sum + Math.sign(approach(left) - approach(right)), 0) > 0;
}

/** Spreads the edges of each box evenly over its border, as their `exit` and `entry`. */
function choosePorts(ways) {
  const port = (box, index, count) => box.x + box.width * ((index + 0.5) / count - 0.5);
  for (const group of groupedBy(ways, "target")) {
    if (!group[0].hasSide) group.sort((a, b) => approach(a) - approach(b));
    group.forEach((way, index) => (way.entry = port(way.target, index, group.length)));
  }
  for (const group of groupedBy(ways, "source")) {
    group.sort((a, b) => departure(a) - departure(b) || a.entry - b.entry);
    group.forEach((way, index) => (way.exit = port(way.source, index, group.length)));
  }
}

function pathOf({ source, target, sourceLayer, targetLayer, lanes, exit, entry }, point) {
  const at = (along, across) => Object.values(point(along, across)).map((value) => value.toFixed(1)).join(" ");
  const stretches = [
    { start: source.y + source.height / 2, end: sourceLayer.end, across: exit },
    ...lanes.map(({ layer, across }) => ({ start: layer.start, end: layer.end, across })),
    { start: targetLayer.start - TIP, end: target.y - target.height / 2, across: entry },
  ];
  const piece = ({ start, end, across }, index) => {
    const before = stretches[index - 1];
    if (!before) return `M${at(start, across)}L${at(end, across)}`;
    const middle = (before.end + start) / 2;
    return `C${at(middle, before.across)} ${at(middle, across)} ${at(start, across)}L${at(end, across)}`;
  };
  return stretches.map(piece).join("");
}
