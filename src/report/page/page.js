// The header, the selection and the search.
let selected = null;
let query = "";

function drawHeader() {
  document.title = `${title} · Fusile`;
  replaceContent("title", html("span", {}, title), html("span", { class: "faint" }, ` on ${report.device}`));
  const { profile } = report;
  const total = (name, value, remark) =>
    html("div", {}, html("dt", {}, name), html("dd", {}, html("b", {}, value), remark && ` ${remark}`));
  replaceContent("totals",
    total("Launches", `${kernels.length}`, `from ${report.unfused_launches}`),
    total("Bytes moved", bytesText(sum(kernels, (kernel) => kernel.bytes)), `from ${bytesText(report.unfused_bytes)}`),
    total("Estimate", timeText(sum(kernels, (kernel) => kernel.estimated_us * (kernel.launches ?? 1)))),
    total("Floor", timeText(sum(kernels, (kernel) => kernel.floor_us * (kernel.launches ?? 1)))),
    profile && total("Measured", timeText(profile.kernels_us), `in a run of ${timeText(profile.run_us)}`),
    profile && total("Estimated within 2×", percentText(profile.well_estimated), "of the time"),
    total("Missed fusions", `${report.missed.length}`));
  replaceContent("timeline", kernels.map((kernel) => html("div", {
    id: `slice${kernel.number}`,
    "data-kind": kernel.kind,
    style: `flex-grow: ${(100 * timeOf(kernel)) / totalTime}`,
    title: `${kernel.number} ${kernel.description}: ${timeText(timeOf(kernel))}`,
    click: () => reveal(kernel.number),
  })));
}

function markSelection() {
  for (const element of document.querySelectorAll(".selected")) element.classList.remove("selected");
  for (const id of [`card${selected}`, `slice${selected}`]) byId(id)?.classList.add("selected");
}

function select(number) {
  selected = number;
  markSelection();
  replaceContent("details", number === null ? overview() : kernelDetails(kernels[number]));
  byId("details").scrollTop = 0;
}

/** Selects a kernel and scrolls to it, unfolding what hides it. */
function reveal(number) {
  if (shownFor(number) !== number) {
    foldAt[number].isOpen = true;
    drawGraph();
  }
  select(number);
  byId(`card${number}`).scrollIntoView({ block: "center" });
}

function matchesSearch(kernel, node) {
  const texts = [kernel.nodes[node], kernel.operators[node]];
  return query !== "" && texts.some((text) => text.toLowerCase().includes(query));
}

const searchResults = () => kernels.filter((kernel) => kernel.nodes.some((_, node) => matchesSearch(kernel, node)));

byId("search").addEventListener("input", (event) => {
  query = event.target.value.toLowerCase();
  byId("matches").textContent = query && countText(searchResults().length, "kernel");
  drawGraph();
});

byId("search").addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  const found = searchResults();
  const next = found.find((kernel) => kernel.number > (selected ?? -1)) ?? found[0];
  if (next) reveal(next.number);
});

/** page.html#12 opens at kernel 12. */
function followAddress() {
  const number = Number.parseInt(location.hash.slice(1), 10);
  if (kernels[number]) reveal(number);
  else select(null);
}

drawHeader();
drawGraph();
followAddress();
addEventListener("hashchange", followAddress);
addEventListener("resize", drawWires);
