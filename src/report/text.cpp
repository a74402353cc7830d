// A Report as a table.
#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "fusile/report.h"
#include "report/columns.h"
#include "report/folds.h"
#include "support/text.h"

namespace fusile {
namespace {

constexpr int kNodesIndent = 10;
constexpr std::size_t kMostHotKernels = 8;

std::string with_prefix(double amount, std::string_view unit) {
  constexpr double kStep = 1000;
  std::string_view prefixes = " kMGT";
  for (; amount >= kStep && prefixes.size() > 1; prefixes.remove_prefix(1)) amount /= kStep;
  if (prefixes.front() == ' ') return fmt::format("{:.0f} {:>{}}", amount, unit, std::max<std::size_t>(unit.size(), 1));
  return fmt::format("{:.1f} {}{}", amount, prefixes.front(), unit);
}

std::string time_text(double us) {
  return us < 1000 ? fmt::format("{:.1f} µs", us) : fmt::format("{:.2f} ms", us / 1000);
}

/// All the nodes, or the first and the last, and then what is special about the launch.
std::string nodes_text(const KernelReport& kernel) {
  std::string remarks = kernel.library.empty() ? "" : " [product by " + kernel.library + "]";
  if (kernel.launches > 1) remarks += fmt::format(" [{} times]", kernel.launches);
  const int room = kLineWidth - kNodesIndent - width_of(remarks);
  const std::string all = join(kernel.nodes, ", ", printable);
  if (width_of(all) <= room || kernel.nodes.size() == 1) return shortened(all, room) + remarks;
  const std::string count = fmt::format(" ({} nodes)", kernel.nodes.size());
  const auto name = [&](const std::string& node) {
    return shortened(printable(node), (room - width_of(count) - 3) / 2);
  };
  return name(kernel.nodes.front()) + " … " + name(kernel.nodes.back()) + count + remarks;
}

/// The shape of the last tensor that it writes, and how many others there are.
std::string result_text(const KernelReport& kernel) {
  if (kernel.writes.empty()) return "";
  const std::vector<std::int64_t>& shape = kernel.writes.back().shape;
  const std::string text = shape.empty() ? "scalar" : join(shape, "x");
  return kernel.writes.size() == 1 ? text : fmt::format("{} +{}", text, kernel.writes.size() - 1);
}

std::string summary_text(const Report& report) {
  double bytes = 0;
  double estimated_us = 0;
  double floor_us = 0;
  for (const KernelReport& kernel : report.kernels) {
    bytes += static_cast<double>(kernel.bytes);
    estimated_us += kernel.estimated_us * static_cast<double>(kernel.launches);
    floor_us += kernel.floor_us * static_cast<double>(kernel.launches);
  }
  std::string text =
      fmt::format("{} launch{}, from {} without fusion; {} moved, from {}; an estimated {}.\n", report.kernels.size(),
                  report.kernels.size() == 1 ? "" : "es", report.unfused_launches, with_prefix(bytes, "B"),
                  with_prefix(static_cast<double>(report.unfused_bytes), "B"), time_text(estimated_us));
  if (const std::optional<Profile>& profile = report.profile) {
    text += fmt::format("Measured on {}: {} in kernels, whose floor is {}; {} for a whole run.\n", report.device,
                        time_text(profile->kernels_us), time_text(floor_us), time_text(profile->run_us));
    text += fmt::format("The estimate is within a factor of 2 for {:.1f}% of the measured time.\n",
                        100 * profile->well_estimated);
  }
  return text;
}

/// Kernel `position` of the first layer of `fold`, which stands for its twins too.
std::vector<std::string> cells_of(const Report& report, const Repeat& fold, int position) {
  const KernelReport& kernel = report.kernels[position];
  double measured_us = 0;
  for (int twin = position; twin < fold.end(); twin += fold.period) {
    measured_us += report.kernels[twin].measured_us.value_or(0) / fold.count;
  }
  std::vector<std::string> cells = {fold.count > 1 ? "│" : "",
                                    std::to_string(position),
                                    kernel.description,
                                    result_text(kernel),
                                    with_prefix(static_cast<double>(kernel.bytes), "B"),
                                    with_prefix(static_cast<double>(kernel.flops), ""),
                                    fmt::format("{:.1f}×", kernel.estimated_speedup),
                                    fmt::format("{:.1f}", kernel.estimated_us)};
  if (report.profile) {
    cells.push_back(kernel.measured_us ? fmt::format("{:.1f}", measured_us) : "not run");
    cells.push_back(fmt::format("{:.1f}", kernel.floor_us));
  }
  return cells;
}

/// The lines above a kernel that opens a scope or a fold.
std::string headings_of(const std::vector<KernelReport>& kernels, const Repeat& fold, int position) {
  const std::vector<std::string>& scope = kernels[position].scope;
  std::string text;
  if (position == 0 ? !scope.empty() : scope != kernels[position - 1].scope) {
    text = fmt::format("      {}:\n", scope.empty() ? "then" : "in " + join(scope, " › ", printable));
  }
  if (fold.count == 1 || position != fold.start) return text;
  return text + fmt::format("┌ {} times, as kernels {} to {}:\n", fold.count, fold.start, fold.end() - 1);
}

std::string table_text(const Report& report) {
  std::vector<std::vector<std::string>> rows = {{"", "#", "kernel", "result", "bytes", "flops", "gain", "est. µs"}};
  if (report.profile) rows.front().insert(rows.front().end(), {"measured µs", "floor µs"});
  std::vector<std::string> headings = {"\n"};
  std::vector<std::string> nodes = {"nodes"};
  const std::vector<Repeat> folds = find_repeats(report.kernels);
  auto next = folds.begin();
  for (int start = 0; start < std::ssize(report.kernels);) {
    const Repeat fold = next != folds.end() && next->start == start ? *next++ : Repeat{.start = start};
    for (int position = start; position < start + fold.period; ++position) {
      rows.push_back(cells_of(report, fold, position));
      headings.push_back(headings_of(report.kernels, fold, position));
      nodes.push_back(nodes_text(report.kernels[position]));
    }
    start = fold.end();
  }

  const std::vector<std::string> lines = aligned(rows, /*text_columns=*/{2, 3});
  const int room = kLineWidth - width_of(lines.front()) - 2;
  const bool nodes_fit = std::ranges::all_of(nodes, [&](const std::string& text) { return width_of(text) <= room; });
  std::string table;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    table += headings[i] + lines[i];
    table += nodes_fit ? "  " : fmt::format("\n{:<{}}", rows[i].front(), kNodesIndent);
    table += nodes[i] + "\n";
  }
  return table;
}

/// The launches that share their code.
struct Family {
  std::vector<std::size_t> members;
  double launches = 0;
  double measured_us = 0;
  double estimated_us = 0;
  double floor_us = 0;
};

std::vector<Family> families_of(const std::vector<KernelReport>& kernels) {
  std::vector<Family> families;
  std::map<int, std::size_t> by_code;
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    const auto [entry, is_new] = by_code.try_emplace(kernels[i].code, families.size());
    Family& family = is_new ? families.emplace_back() : families[entry->second];
    const auto launches = static_cast<double>(kernels[i].launches);
    family.members.push_back(i);
    family.launches += launches;
    family.measured_us += launches * kernels[i].measured_us.value_or(0);
    family.estimated_us += launches * kernels[i].estimated_us;
    family.floor_us += launches * kernels[i].floor_us;
  }
  return families;
}

std::string hot_kernels_text(const Report& report) {
  if (!report.profile || report.kernels.size() < 2) return "";
  std::vector<Family> families = families_of(report.kernels);
  std::string text;
  for (std::size_t shown = 0; shown < kMostHotKernels; ++shown) {
    Family& family = *std::ranges::max_element(families, {}, &Family::measured_us);
    const double us = std::exchange(family.measured_us, 0);
    if (us == 0) break;
    text += fmt::format("  {:>5.1f}%  {:>4} × {:>9}  {:>5.2f} × estimate  {:>4.0f}% of floor speed  kernel {}, {}\n",
                        100 * us / report.profile->kernels_us, family.launches, time_text(us / family.launches),
                        us / family.estimated_us, 100 * family.floor_us / us, family.members.front(),
                        report.kernels[family.members.front()].description);
  }
  return "\nWhere the time goes, with equal kernels together:\n" + text;
}

std::string missed_text(const std::vector<MissedFusion>& missed) {
  std::map<std::string, std::vector<const MissedFusion*>> by_reason;
  for (const MissedFusion& miss : missed) by_reason[miss.reason].push_back(&miss);
  std::string text;
  for (const auto& [reason, misses] : by_reason) {
    const MissedFusion& first = *misses.front();
    text += fmt::format("  {} × {}\n      hint: {}\n      first: {}{}\n", misses.size(), reason, first.hint,
                        join(first.nodes, " → ", printable),
                        first.kernels.empty() ? "" : " (kernels " + join(first.kernels, " and ") + ")");
  }
  return text.empty() ? text : "\nNot fused:\n" + text;
}

/// Equal kernels were tuned once.
std::string trials_text(const std::vector<KernelReport>& kernels) {
  std::set<std::string> shown;
  std::string text;
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    std::string lines;
    for (const Trial& trial : kernels[i].trials) {
      lines += fmt::format("    {} {:>9.2f} µs  {}{}\n", trial.chosen ? '*' : ' ', trial.us, trial.description,
                           trial.agrees ? "" : " [its results differ]");
    }
    if (!lines.empty() && shown.insert(lines).second) text += fmt::format("  kernel {}\n{}", i, lines);
  }
  return text.empty() ? text : "\nTuned:\n" + text;
}

std::string sources_text(const std::vector<KernelReport>& kernels) {
  std::string text;
  for (const Family& family : families_of(kernels)) {
    const std::string& source = kernels[family.members.front()].source;
    if (source.empty()) continue;
    text +=
        wrapped(fmt::format("\nKernel{} {}:\n", family.members.size() == 1 ? "" : "s", join(family.members))) + source;
  }
  return text;
}

}  // namespace

std::string to_string(const Report& report) {
  std::string text = summary_text(report) + table_text(report) + hot_kernels_text(report) +
                     trials_text(report.kernels) + missed_text(report.missed);
  for (const std::string& note : report.notes) text += "\nNote: " + note + ".\n";
  return wrapped(text) + sources_text(report.kernels);
}

}  // namespace fusile
