// Repeated layers, which are drawn once until they are opened.
const foldAt = new Array(kernels.length).fill(null);
for (const fold of folds) foldAt.fill(Object.assign(fold, { isOpen: false }), fold.start, fold.end);

const scopeText = (kernel) => (kernel?.scope ?? []).join(" › ");

/** The kernel that is drawn for number `number`: itself or, in a closed fold, its twin in the first layer. */
function shownFor(number) {
  const fold = foldAt[number];
  return fold && !fold.isOpen ? fold.start + ((number - fold.start) % fold.period) : number;
}
