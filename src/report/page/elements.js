// The report, and the making of elements. Strings only ever become text nodes, so no name can be taken for markup.
const { title, report, folds } = JSON.parse(document.getElementById("report").textContent);
const kernels = report.kernels.map((kernel, number) => ({ ...kernel, number, misses: [] }));
for (const miss of report.missed) kernels[miss.kernels[1]]?.misses.push(miss);
for (const kernel of kernels) kernel.misses.sort((a, b) => a.kernels[0] - b.kernels[0]);

const byId = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function replaceContent(id, ...children) {
  byId(id).replaceChildren();
  fill(byId(id), {}, children);
}

function scaled(amount, units) {
  let step = 0;
  for (; amount >= 999.5 && step < units.length - 1; ++step) amount /= 1000;
  return `${Number(amount.toPrecision(3))} ${units[step]}`;
}

const timeText = (us) => scaled(us, ["µs", "ms", "s"]);
const bytesText = (bytes) => scaled(bytes, ["B", "kB", "MB", "GB", "TB"]);
const flopsText = (flops) => scaled(flops, ["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"]);
const typeText = (tensor) => `${tensor.dtype}[${tensor.shape.join(", ")}]`;
const percentText = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
const countText = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

const sum = (items, valueOf) => items.reduce((total, item) => total + valueOf(item), 0);

/** What a kernel takes of one run: as measured, if there is a profile. */
const timeOf = (kernel) => (report.profile ? (kernel.measured_us ?? 0) * (kernel.launches ?? 0) : kernel.estimated_us);
const totalTime = sum(kernels, timeOf) || 1;

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return [...groups.values()];
}
