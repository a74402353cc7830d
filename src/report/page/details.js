// The side panel: all that is known of one kernel or, with none selected, of the model.
const MOST_LINKS = 12;
const MOST_HOT_KERNELS = 8;

const table = (rows) =>
  html("table", {}, rows.filter(Boolean).map((cells) => html("tr", {}, cells.map((cell) => html("td", {}, cell)))));
const section = (heading, items, content = items) => items.length > 0 && [html("h3", {}, heading), content];
const link = (number, text = `${number}`) => html("button", { click: () => reveal(number) }, text);

function links(items, linkOf) {
  const more = items.length - MOST_LINKS;
  return html("span", { class: "links" }, items.slice(0, MOST_LINKS).map(linkOf), more > 0 && `and ${more} more`);
}

const reason = (miss, prefix, places) =>
  html("div", { class: "reason" },
    html("p", { class: "miss" }, prefix, miss.reason), html("p", { class: "faint" }, `Hint: ${miss.hint}.`), places);

const missLink = ({ kernels: [from, to], nodes }) =>
  to === undefined ? html("span", {}, nodes.join(" → ")) : link(to, `${from}→${to}`);

function overview() {
  const hottest = groupBy(kernels, (kernel) => kernel.code)
    .sort((a, b) => sum(b, timeOf) - sum(a, timeOf))
    .slice(0, MOST_HOT_KERNELS)
    .map((same) => [
      percentText(sum(same, timeOf) / totalTime),
      kindBadge(same[0]),
      link(same[0].number, `kernel ${same[0].number}`),
      `${same.length} × ${timeText(sum(same, timeOf) / same.length)}`,
    ]);
  const reasons = groupBy(report.missed, (miss) => miss.reason)
    .sort((a, b) => b.length - a.length)
    .map((same) => reason(same[0], `${same.length} × `, links(same, missLink)));
  return [
    html("h2", {}, "Overview"),
    html("p", { class: "faint" },
      "Each card is one launch, with the nodes that it fuses. Select one for its details. " +
      "A dashed wire is a fusion that was considered and refused."),
    section("Notes", report.notes.map((note) => html("p", {}, note))),
    section(report.profile ? "Where the time goes" : "Where the time goes, by estimate", hottest, table(hottest)),
    section("Not fused", reasons),
  ];
}

function figures(kernel, same) {
  const us = kernel.measured_us;
  const rate = (amount, text) => (us ? `, ${text((1e6 * amount) / us)}/s` : "");
  return table([
    kernel.scope && ["in", scopeText(kernel)],
    us !== undefined && ["measured", timeText(us) + (kernel.launches > 1 ? `, ${kernel.launches} times` : "")],
    ["estimate", timeText(kernel.estimated_us)],
    ["floor", timeText(kernel.floor_us)],
    ["gain", `${kernel.estimated_speedup.toFixed(1)}× by estimate, against no fusion`],
    ["moves", bytesText(kernel.bytes) + rate(kernel.bytes, bytesText)],
    ["computes", flopsText(kernel.flops) + rate(kernel.flops, flopsText)],
    kernel.library && ["product by", kernel.library],
    same.length > 1 && ["same code", links(same, (twin) => link(twin.number))],
  ]);
}

function kernelDetails(kernel) {
  const same = kernels.filter((other) => other.code === kernel.code);
  const tensors = (heading, list) => section(heading, list, table(list.map((tensor) => [
    tensor.writer < kernel.number ? link(tensor.writer, `from ${tensor.writer}`) : tensor.role,
    [html("span", {}, tensor.name), " ", html("span", { class: "faint" }, typeText(tensor))],
  ])));
  const misses = report.missed
    .filter((miss) => miss.kernels.includes(kernel.number))
    .map((miss) => reason(miss, "", [missLink(miss), " ", html("span", {}, miss.nodes.join(" → "))]));
  const trials = (kernel.trials ?? []).map((trial) => [
    timeText(trial.us),
    html(trial.chosen ? "b" : "span", {}, trial.description, !trial.agrees && " (its results differ)"),
  ]);
  return [
    html("p", {}, html("button", { click: () => select(null) }, "← Overview")),
    html("h2", {}, `Kernel ${kernel.number} `, kindBadge(kernel)),
    figures(kernel, same),
    section("Not fused", misses),
    section("Nodes", kernel.nodes, table(kernel.nodes.map((name, node) => [kernel.operators[node], name]))),
    tensors("Reads", kernel.reads),
    tensors("Writes", kernel.writes),
    section("Tuning", trials, table(trials)),
    section("Source", same[0].source ?? "", html("pre", {}, same[0].source)),
  ];
}
