#include "report/json.h"

#include <nlohmann/json.hpp>

#include "report/folds.h"

namespace fusile {
namespace {

using Json = nlohmann::ordered_json;

Json json_of(const std::vector<TensorReport>& tensors) {
  Json list = Json::array();
  for (const TensorReport& tensor : tensors) {
    list.push_back({{"name", tensor.name},
                    {"role", tensor.role},
                    {"dtype", std::string(name_of(tensor.dtype))},
                    {"shape", tensor.shape}});
    if (tensor.writer) list.back()["writer"] = *tensor.writer;
  }
  return list;
}

Json json_of(const KernelReport& kernel, bool is_profiled) {
  Json json{{"kind", kernel.kind},
            {"description", kernel.description},
            {"nodes", kernel.nodes},
            {"bytes", kernel.bytes},
            {"flops", kernel.flops},
            {"estimated_us", kernel.estimated_us},
            {"estimated_speedup", kernel.estimated_speedup},
            {"floor_us", kernel.floor_us}};
  if (kernel.measured_us) json["measured_us"] = *kernel.measured_us;
  if (is_profiled) json["launches"] = kernel.launches;
  json["code"] = kernel.code;
  json["operators"] = kernel.operators;
  json["edges"] = kernel.edges;
  json["reads"] = json_of(kernel.reads);
  json["writes"] = json_of(kernel.writes);
  if (!kernel.scope.empty()) json["scope"] = kernel.scope;
  if (!kernel.library.empty()) json["library"] = kernel.library;
  for (const Trial& trial : kernel.trials) {
    json["trials"].push_back(
        {{"description", trial.description}, {"us", trial.us}, {"agrees", trial.agrees}, {"chosen", trial.chosen}});
  }
  if (!kernel.source.empty()) json["source"] = kernel.source;
  return json;
}

Json json_of(const Report& report) {
  Json kernels = Json::array();
  for (const KernelReport& kernel : report.kernels) kernels.push_back(json_of(kernel, report.profile.has_value()));
  Json missed = Json::array();
  for (const MissedFusion& miss : report.missed) {
    missed.push_back({{"nodes", miss.nodes}, {"reason", miss.reason}, {"hint", miss.hint}, {"kernels", miss.kernels}});
  }
  Json json{{"device", report.device},
            {"kernels", kernels},
            {"missed", missed},
            {"unfused_launches", report.unfused_launches},
            {"unfused_bytes", report.unfused_bytes},
            {"notes", report.notes}};
  if (const std::optional<Profile>& profile = report.profile) {
    json["profile"] = {
        {"run_us", profile->run_us}, {"kernels_us", profile->kernels_us}, {"well_estimated", profile->well_estimated}};
  }
  return json;
}

/// A model's names need not be valid UTF-8.
std::string text_of(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

std::string to_json(const Report& report) { return text_of(json_of(report), 2); }

std::string titled_json(const Report& report, std::string_view title) {
  Json folds = Json::array();
  for (const Repeat& fold : find_repeats(report.kernels)) {
    folds.push_back({{"start", fold.start}, {"end", fold.end()}, {"period", fold.period}, {"count", fold.count}});
  }
  return text_of({{"title", std::string(title)}, {"report", json_of(report)}, {"folds", folds}}, -1);
}

}  // namespace fusile
