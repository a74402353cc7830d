// A Report as a table.
#include <algorithm>
#include <map>
#include <set>

#include "fusile/report.h"
#include "support/text.h"

namespace fusile {
namespace {

constexpr std::size_t kMostNamesShown = 3;

std::string with_prefix(double amount, std::string_view unit) {
  constexpr double kStep = 1000;
  std::string_view prefixes = " kMGT";
  for (; amount >= kStep && prefixes.size() > 1; prefixes.remove_prefix(1)) amount /= kStep;
  if (prefixes.front() == ' ') return fmt::format("{:.0f} {}", amount, unit);
  return fmt::format("{:.1f} {}{}", amount, prefixes.front(), unit);
}

std::string names_text(const std::vector<std::string>& names) {
  if (names.size() <= kMostNamesShown) return join(names, ", ", printable);
  return fmt::format("{} … {} ({} nodes)", printable(names.front()), printable(names.back()), names.size());
}

std::string missed_text(const std::vector<MissedFusion>& missed) {
  std::map<std::string, std::vector<const MissedFusion*>> by_reason;
  for (const MissedFusion& miss : missed) by_reason[miss.reason].push_back(&miss);
  std::string text;
  for (const auto& [reason, misses] : by_reason) {
    text += fmt::format("  {} × {}\n      hint: {}\n      first: {}\n", misses.size(), reason, misses.front()->hint,
                        join(misses.front()->nodes, " → ", printable));
  }
  return text.empty() ? text : "\nNot fused:\n" + text;
}

/// Equal kernels have had one race.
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

}  // namespace

std::string to_string(const Report& report) {
  std::string table = fmt::format("{:>4}  {:<8} {:>9} {:>11} {:>10} {:>6}  {}\n", "#", "kind", "bytes", "flops",
                                  "est. µs", "gain", "nodes");
  std::string sources;
  double bytes = 0;
  double us = 0;
  for (std::size_t i = 0; i < report.kernels.size(); ++i) {
    const KernelReport& kernel = report.kernels[i];
    if (i == 0 ? !kernel.scope.empty() : kernel.scope != report.kernels[i - 1].scope) {
      table += fmt::format("      {}:\n", kernel.scope.empty() ? "then" : "in " + join(kernel.scope, " › ", printable));
    }
    table += fmt::format("{:>4}  {:<8} {:>9} {:>11} {:>10.1f} {:>5.1f}×  {}{}\n", i, kernel.kind,
                         with_prefix(static_cast<double>(kernel.bytes), "B"),
                         with_prefix(static_cast<double>(kernel.flops), "FLOP"), kernel.estimated_us,
                         kernel.estimated_speedup, names_text(kernel.nodes),
                         kernel.library.empty() ? "" : " [product by " + kernel.library + "]");
    if (!kernel.source.empty()) sources += fmt::format("\nKernel {}:\n{}", i, kernel.source);
    bytes += static_cast<double>(kernel.bytes);
    us += kernel.estimated_us;
  }
  std::string text = fmt::format("{} launches, from {} without fusion; {} moved, from {}; about {:.3g} ms.\n\n",
                                 report.kernels.size(), report.unfused_launches, with_prefix(bytes, "B"),
                                 with_prefix(static_cast<double>(report.unfused_bytes), "B"), us / 1000);
  text += table + trials_text(report.kernels) + missed_text(report.missed);
  for (const std::string& note : report.notes) text += "\nNote: " + note + ".\n";
  return text + sources;
}

}  // namespace fusile
