// Draws a card for each kernel, with the graph of its nodes inside, and wires for the tensors between the cards.
const CHIP = { height: 20, padding: 5, letter: 6.65, longestLabel: 20, gapX: 14, gapY: 5 };
// A wider graph scrolls, since its labels would become too small to read.
const LEAST_SCALE = 0.75;
const LANE = { width: 9, most: 12, margin: 28 };

const slowest = kernels.reduce((most, kernel) => Math.max(most, timeOf(kernel)), 0) || 1;

/** Columns of node positions. Every edge points right, and a node stands as near to its users as it can. */
function columnsOf(kernel) {
  // Nodes of one name are one node, so an edge may point back.
  const edges = kernel.edges.filter(([from, to]) => from < to).sort((a, b) => a[0] - b[0]);
  const rank = kernel.nodes.map(() => 0);
  for (const [from, to] of edges) rank[to] = Math.max(rank[to], rank[from] + 1);
  for (const uses of groupBy(edges, ([from]) => from).reverse()) {
    rank[uses[0][0]] = Math.min(...uses.map(([, to]) => rank[to])) - 1;
  }
  const columns = [];
  rank.forEach((column, node) => (columns[column] ??= []).push(node));
  return columns.filter(Boolean);
}

function placeChips(kernel) {
  const chips = kernel.operators.map((operator) => {
    const label = operator.length > CHIP.longestLabel ? `${operator.slice(0, CHIP.longestLabel - 1)}…` : operator;
    return { label, width: label.length * CHIP.letter + 2 * CHIP.padding };
  });
  const sources = chips.map(() => []);
  for (const [from, to] of kernel.edges) sources[to].push(chips[from]);
  let x = 1;
  let rows = 1;
  columnsOf(kernel).forEach((nodes, column) => {
    // A node keeps to the row of its topmost source where it can, so that chains run straight.
    const wanted = (node) => Math.min(...sources[node].map((source) => source.row ?? Infinity), rows);
    const order = nodes.map((node) => [node, wanted(node)]).sort((a, b) => a[1] - b[1]);
    let row = -1;
    for (const [node, near] of order) {
      row = near < rows ? Math.max(row + 1, near) : row + 1;
      Object.assign(chips[node], { column, row, x, y: 1 + row * (CHIP.height + CHIP.gapY) });
    }
    rows = Math.max(rows, row + 1);
    x += Math.max(...nodes.map((node) => chips[node].width)) + CHIP.gapX;
  });
  return { chips, width: x - CHIP.gapX + 1, height: rows * (CHIP.height + CHIP.gapY) };
}

function edgePath(from, to) {
  const [x0, y0, x1, y1] = [from.x + from.width, from.y + CHIP.height / 2, to.x, to.y + CHIP.height / 2];
  const bend = CHIP.gapX / 2;
  const curve = (x, y, toY) => `C${x + bend},${y} ${x + bend},${toY} ${x + 2 * bend},${toY}`;
  if (to.column === from.column + 1) return `M${x0},${y0} H${x1 - 2 * bend} ${curve(x1 - 2 * bend, y0, y1)}`;
  // Past other columns it runs between the rows.
  const between = from.y + CHIP.height + CHIP.gapY / 2;
  return `M${x0},${y0} ${curve(x0, y0, between)} H${x1 - 2 * bend} ${curve(x1 - 2 * bend, between, y1)}`;
}

function nodeGraph(kernel) {
  const { chips, width, height } = placeChips(kernel);
  const edges = kernel.edges.map(([from, to]) => svg("path", { d: edgePath(chips[from], chips[to]) }));
  const nodes = chips.map(({ x, y, width, label }, node) =>
    svg("g", { class: matchesSearch(kernel, node) ? "node found" : "node" },
      svg("title", {}, kernel.nodes[node]),
      svg("rect", { x, y, width, height: CHIP.height, rx: 4 }),
      svg("text", { x: x + width / 2, y: y + 14 }, label)));
  const style = `width: clamp(${width * LEAST_SCALE}px, 100%, ${width}px)`;
  return html("div", { class: "nodes" }, svg("svg", { viewBox: `0 0 ${width} ${height}`, style }, edges, nodes));
}

function ports(kernel) {
  const port = (verb, { role, name, ...type }) =>
    html("span", {}, `${verb} `, role !== "temporary" && html("b", {}, name), ` ${typeText(type)}`);
  return html("div", { class: "ports" },
    kernel.reads.filter((tensor) => tensor.role === "input").map((tensor) => port("reads", tensor)),
    kernel.writes.map((tensor) => port("writes", tensor)));
}

const kindBadge = (kernel) => html("span", { class: "kind", "data-kind": kernel.kind }, kernel.description);

function card(kernel) {
  const { number, nodes } = kernel;
  const choose = (event) => (event.type === "click" || event.key === "Enter") && select(number);
  const attributes = { id: `card${number}`, class: "kernel", "data-kind": kernel.kind, tabindex: 0 };
  return html("article", { ...attributes, click: choose, keydown: choose },
    html("div", { class: "caption" },
      html("b", {}, `${number}`),
      kindBadge(kernel),
      html("span", { class: "names" }, nodes.length > 3 ? `${nodes[0]} … ${nodes.at(-1)}` : nodes.join(", ")),
      html("div", { class: "meter" }, html("div", { style: `width: ${(100 * timeOf(kernel)) / slowest}%` })),
      html("span", { class: "time" }, kernel.launches === 0 ? "not run" : timeText(timeOf(kernel)))),
    nodeGraph(kernel),
    ports(kernel));
}

/** The card, below the scope that it opens and the fusions that it has missed. */
function entry(kernel) {
  const scope = scopeText(kernel);
  const misses = kernel.misses.map((miss) =>
    html("span", { class: "miss", title: miss.hint }, `✕ not fused with ${miss.kernels[0]}: ${miss.reason}`));
  return [
    scope !== scopeText(kernels[kernel.number - 1]) && html("div", { class: "scope" }, scope ? `in ${scope}` : "then"),
    kernel.number > 0 && html("div", { class: "gap" }, misses),
    card(kernel),
  ];
}

function foldFrame(fold) {
  const all = kernels.slice(fold.start, fold.end);
  const time = sum(all, timeOf);
  const toggle = () => {
    fold.isOpen = !fold.isOpen;
    drawGraph();
  };
  return html("section", { class: fold.isOpen ? "fold" : "fold closed" },
    html("div", { class: "caption" },
      html("b", {}, `× ${fold.count}`),
      html("span", { class: "names" },
        `a layer of ${countText(fold.period, "kernel")}, in launches ${fold.start} to ${fold.end - 1}: ` +
        `${timeText(time)} in all, ${percentText(time / totalTime)} of the time`),
      html("button", { click: toggle, "aria-expanded": fold.isOpen }, fold.isOpen ? "Fold" : "Unfold")),
    all.slice(0, fold.isOpen ? all.length : fold.period).map(entry));
}

/** The tensors between drawn cards. One that skips a card runs in a lane, which it shares with those of its writer. */
function routeWires() {
  const shown = kernels.filter((kernel) => shownFor(kernel.number) === kernel.number);
  const place = new Map(shown.map((kernel, position) => [kernel.number, position]));
  const writersOf = (kernel) => [...new Set(kernel.reads.flatMap((tensor) => tensor.writer ?? []))];
  const wires = shown.flatMap((kernel) =>
    writersOf(kernel).map((writer) => ({
      from: shownFor(writer),
      to: kernel.number,
      isMissed: kernel.misses.some((miss) => miss.kernels[0] === writer),
    })));
  const skipping = wires.filter(({ from, to }) => place.get(to) > place.get(from) + 1);
  const busyUntil = [];
  for (const bundle of groupBy(skipping, (wire) => wire.from).sort((a, b) => a[0].from - b[0].from)) {
    const free = busyUntil.findIndex((end) => end <= bundle[0].from);
    const lane = free < 0 ? busyUntil.length : free;
    busyUntil[lane] = bundle.at(-1).to;
    for (const wire of bundle) wire.lane = lane % LANE.most;
  }
  return { wires, lanes: Math.min(busyUntil.length, LANE.most) };
}

function drawWires() {
  const { wires, lanes } = routeWires();
  byId("kernels").style.setProperty("--gutter", `${LANE.margin + lanes * LANE.width}px`);
  const origin = byId("kernels").getBoundingClientRect();
  const box = (number) => {
    const { left, top, bottom } = byId(`card${number}`).getBoundingClientRect();
    return { left: left - origin.left, top: top - origin.top, bottom: bottom - origin.top };
  };
  replaceContent("wires", wires.map(({ from, to, lane, isMissed }) => {
    const [a, b] = [box(from), box(to)];
    const x = lane === undefined ? a.left + 26 : a.left - 18 - lane * LANE.width;
    const [line, head] = lane === undefined
      ? [`M${x},${a.bottom} V${b.top}`, `M${x - 4},${b.top - 6} l4,5 l4,-5`]
      : [`M${a.left},${a.bottom - 14} H${x + 6} q-6,0 -6,6 V${b.top + 10} q0,6 6,6 H${b.left}`,
         `M${b.left - 6},${b.top + 12} l5,4 l-5,4`];
    const style = isMissed ? "wire missed" : "wire";
    return [svg("path", { class: style, d: line }), svg("path", { class: `${style} head`, d: head })];
  }));
}

function drawGraph() {
  replaceContent("kernels", kernels.map((kernel) => {
    const fold = foldAt[kernel.number];
    return fold ? fold.start === kernel.number && foldFrame(fold) : entry(kernel);
  }), kernels.length === 0 && "This model launches no kernel.");
  drawWires();
  markSelection();
}
