// Finds repeated layers: runs of launches that go through the same compiled code again and again.
const LONGEST_LAYER = 256;

/** Each stretch of `keys` that has a period and holds it at least twice. */
function periodicStretches(keys) {
  const stretches = [];
  for (let period = 1; period <= Math.min(LONGEST_LAYER, keys.length / 2); ++period) {
    for (let start = 0, end = period; end <= keys.length; ++end) {
      if (end < keys.length && keys[end] === keys[end - period]) continue;
      if (end - start >= 2 * period) stretches.push({ start, end, period });
      start = end - period + 1;
    }
  }
  return stretches;
}

/** For each key, the fold that it lies in, if any. Those that hide the most are taken first. */
function findFolds(keys) {
  const repeats = ({ start, end, period }) => Math.floor((end - start) / period);
  const hidden = (stretch) => (repeats(stretch) - 1) * stretch.period;
  const foldAt = new Array(keys.length).fill(null);
  for (let { start, end, period } of periodicStretches(keys).sort((a, b) => hidden(b) - hidden(a))) {
    while (start < end && foldAt[start]) ++start;
    let free = start;
    while (free < end && !foldAt[free]) ++free;
    const count = repeats({ start, end: free, period });
    if (count < 2) continue;
    const fold = { start, end: start + count * period, period, count, isOpen: false };
    foldAt.fill(fold, fold.start, fold.end);
  }
  return foldAt;
}

const scopeText = (kernel) => (kernel?.scope ?? []).join(" › ");
const foldAt = findFolds(kernels.map((kernel) => `${kernel.code} ${scopeText(kernel)}`));

/** The kernel that is drawn for number `number`: itself or, in a closed fold, its twin in the first layer. */
function shownFor(number) {
  const fold = foldAt[number];
  return fold && !fold.isOpen ? fold.start + ((number - fold.start) % fold.period) : number;
}
