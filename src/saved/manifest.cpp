#include "saved/manifest.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "support/build_id.h"
#include "support/error.h"

namespace fusile::saved {
namespace {

using Json = nlohmann::json;

// By the enums' values.
constexpr std::array<std::string_view, 4> kPrecisions{"full", "tf32", "bf16", "f16"};
constexpr std::array<std::string_view, 3> kQuantizations{"none", "int8", "int4"};

template <typename Enum>
Enum named(std::span<const std::string_view> names, const Json& name) {
  const auto found = std::ranges::find(names, name.get<std::string>());
  if (found == names.end()) fail("the saved model has the unknown option \"{}\"", name.get<std::string>());
  return static_cast<Enum>(found - names.begin());
}

Json json_of(const Options& options) {
  Json shapes = Json::object();
  for (const auto& [input, ranges] : options.shapes) {
    shapes[input] = Json::array();
    for (const SizeRange& range : ranges) shapes[input].push_back({range.min, range.max});
  }
  return {{"threads", options.threads},
          {"shapes", shapes},
          {"outputs", options.outputs},
          {"fuse", options.fuse},
          {"tune", options.tune},
          {"libraries", options.libraries},
          {"precision", std::string(kPrecisions.at(static_cast<std::size_t>(options.precision)))},
          {"quantize", std::string(kQuantizations.at(static_cast<std::size_t>(options.quantize)))},
          {"most_operations", options.limits.operations},
          {"most_inputs", options.limits.inputs},
          {"most_bindings", options.limits.bindings},
          {"most_work", options.limits.work},
          {"memory_limit", options.memory_limit ? Json(*options.memory_limit) : Json()}};
}

/// It leaves the device and the extensions as they are.
void read_options(const Json& json, Options& options) {
  options.shapes.clear();
  for (const auto& entry : json.at("shapes").items()) {
    std::vector<SizeRange>& ranges = options.shapes[entry.key()];
    for (const Json& range : entry.value()) ranges.emplace_back(range.at(0), range.at(1));
  }
  json.at("threads").get_to(options.threads);
  json.at("outputs").get_to(options.outputs);
  json.at("fuse").get_to(options.fuse);
  json.at("tune").get_to(options.tune);
  json.at("libraries").get_to(options.libraries);
  options.precision = named<Precision>(kPrecisions, json.at("precision"));
  options.quantize = named<Quantize>(kQuantizations, json.at("quantize"));
  options.limits = {json.at("most_operations"), json.at("most_inputs"), json.at("most_bindings"), json.at("most_work")};
  const Json& limit = json.at("memory_limit");
  options.memory_limit = limit.is_null() ? std::nullopt : std::optional(limit.get<std::int64_t>());
}

Json json_of(const std::map<Digest, Piece>& pieces) {
  Json list = Json::array();
  for (const auto& [key, piece] : pieces) list.push_back({key.high, key.low, piece.offset, piece.bytes});
  return list;
}

std::map<Digest, Piece> pieces_in(const Json& list) {
  std::map<Digest, Piece> pieces;
  for (const Json& entry : list) pieces[{entry.at(0), entry.at(1)}] = {entry.at(2), entry.at(3)};
  return pieces;
}

/// The CBOR reader recurses as deep as its input is nested, also for strings of no definite length, which no writer
/// of manifests uses. So this walks the heads of the items first (RFC 8949, section 3).
void require_shallow(std::span<const std::byte> bytes) {
  enum Major : std::uint8_t { Bytes = 2, Text = 3, List = 4, Map = 5, Tag = 6 };
  constexpr unsigned kOneByteFollows = 24;
  constexpr unsigned kEightBytesFollow = 27;
  constexpr std::size_t kMostDepth = 16;
  // The items that each open list still holds.
  std::vector<std::uint64_t> left{1};
  for (std::size_t at = 0; at < bytes.size() && !left.empty();) {
    const auto head = std::to_integer<unsigned>(bytes[at++]);
    const unsigned major = head >> 5U;
    const unsigned low = head & 0x1fU;
    if (low > kEightBytesFollow || major == Tag || left.size() > kMostDepth) {
      fail("the saved model's manifest cannot be read: it is nested too deeply, or is no plain CBOR");
    }
    std::uint64_t count = low < kOneByteFollows ? low : 0;
    for (unsigned more = low < kOneByteFollows ? 0 : 1U << (low - kOneByteFollows); more > 0 && at < bytes.size();
         --more)
      count = (count << 8U) | std::to_integer<unsigned>(bytes[at++]);
    count = std::min<std::uint64_t>(count, bytes.size() - at);
    --left.back();
    if (major == Bytes || major == Text) at += count;
    if (major == List || major == Map) left.push_back(major == Map ? 2 * count : count);
    while (!left.empty() && left.back() == 0) left.pop_back();
  }
}

Manifest manifest_in(const Json& json, bool is_trusted) {
  Manifest manifest;
  for (const auto& file : json.at("onnx").items())
    manifest.graph[file.key()] = {file.value().at(0), file.value().at(1)};
  read_options(json.at("options"), manifest.options);
  json.at("composites").get_to(manifest.composites);
  json.at("passes").get_to(manifest.passes);
  if (!is_trusted || json.at("build") != build_id()) return manifest;
  const Json& compiled = json.at("compiled");
  compiled.at("target").get_to(manifest.target);
  compiled.at("variants").get_to(manifest.variants);
  manifest.cache_entries = pieces_in(compiled.at("code"));
  manifest.constants = pieces_in(compiled.at("constants"));
  return manifest;
}

}  // namespace

std::vector<std::byte> encode(const Manifest& manifest) {
  Json graph = Json::object();
  for (const auto& [location, piece] : manifest.graph) graph[location] = {piece.offset, piece.bytes};
  const std::vector<std::uint8_t> encoded = Json::to_cbor({{"onnx", graph},
                                                           {"options", json_of(manifest.options)},
                                                           {"composites", manifest.composites},
                                                           {"passes", manifest.passes},
                                                           {"build", manifest.build},
                                                           {"compiled",
                                                            {{"target", manifest.target},
                                                             {"variants", manifest.variants},
                                                             {"code", json_of(manifest.cache_entries)},
                                                             {"constants", json_of(manifest.constants)}}}});
  const auto bytes = std::as_bytes(std::span(encoded));
  return {bytes.begin(), bytes.end()};
}

Manifest decode(const Contents& contents) {
  const std::span<const std::byte> bytes = contents.manifest;
  require_shallow(bytes);
  const auto* first = reinterpret_cast<const char*>(bytes.data());
  try {
    return manifest_in(Json::from_cbor(first, first + bytes.size()), contents.is_trusted);
  } catch (const Json::exception& error) {
    fail("the saved model's manifest cannot be read: {}", error.what());
  }
}

bool adopt(const Options& saved, Options& options) {
  const Json stored = json_of(saved);
  Json merged = stored;
  const Json defaults = json_of(Options());
  const Json given = json_of(options);
  for (const auto& option : given.items()) {
    if (option.key() == "shapes") {
      merged["shapes"].update(option.value());
    } else if (option.value() != defaults.at(option.key())) {
      merged[option.key()] = option.value();
    }
  }
  read_options(merged, options);
  merged["threads"] = saved.threads;
  return merged == stored;
}

}  // namespace fusile::saved
