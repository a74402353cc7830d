// A Report as JSON.
#include <nlohmann/json.hpp>

#include "fusile/report.h"

namespace fusile {

std::string to_json(const Report& report) {
  using Json = nlohmann::ordered_json;
  Json kernels = Json::array();
  for (const KernelReport& kernel : report.kernels) {
    kernels.push_back({{"kind", kernel.kind},
                       {"nodes", kernel.nodes},
                       {"bytes", kernel.bytes},
                       {"flops", kernel.flops},
                       {"estimated_us", kernel.estimated_us},
                       {"estimated_speedup", kernel.estimated_speedup}});
    if (!kernel.scope.empty()) kernels.back()["scope"] = kernel.scope;
    if (!kernel.library.empty()) kernels.back()["library"] = kernel.library;
    for (const Trial& trial : kernel.trials) {
      kernels.back()["trials"].push_back(
          {{"description", trial.description}, {"us", trial.us}, {"agrees", trial.agrees}, {"chosen", trial.chosen}});
    }
    if (!kernel.source.empty()) kernels.back()["source"] = kernel.source;
  }
  Json missed = Json::array();
  for (const MissedFusion& miss : report.missed) {
    missed.push_back({{"nodes", miss.nodes}, {"reason", miss.reason}, {"hint", miss.hint}});
  }
  const Json json{{"kernels", kernels},
                  {"missed", missed},
                  {"unfused_launches", report.unfused_launches},
                  {"unfused_bytes", report.unfused_bytes},
                  {"notes", report.notes}};
  // A model's names need not be valid UTF-8.
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

}  // namespace fusile
