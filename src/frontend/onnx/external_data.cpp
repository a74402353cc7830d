#include "frontend/onnx/external_data.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <vector>

#include "support/input_file.h"
#include "support/memory.h"

namespace fusile::onnx {
namespace {

// Exporters align tensors to at most this much, so their files keep their layout, and can be mapped.
constexpr std::size_t kMostPadding = std::size_t{64} << 10U;

using References = std::vector<const ExternalReference*>;

template <typename Action>
auto for_tensor(const ExternalReference& reference, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail("tensor \"{}\": {}", reference.tensor, error.what());
  }
}

/// One spelling for each file.
std::string normal_location(const std::string& location) {
  const std::filesystem::path path = std::filesystem::path(location).lexically_normal();
  if (location.find('\0') != std::string::npos) fail("a path cannot contain a null character");
  if (path.empty() || path.is_absolute() || *path.begin() == "..") {
    fail("its external data \"{}\" must lie inside the model's folder", location);
  }
  return path;
}

/// Gives the graph new offsets. None is greater than the old one, so with zeros in front it takes the same digits.
class GraphEditor {
 public:
  explicit GraphEditor(const SharedBytes& graph) : graph_(graph) {}

  void move(const ExternalReference& reference, std::size_t offset) {
    if (offset == reference.offset) return;
    if (!copy_) {
      copy_ = allocate_host(graph_.bytes.size());
      std::memcpy(copy_.get(), graph_.bytes.data(), graph_.bytes.size());
    }
    char* text = static_cast<char*>(copy_.get()) + (reference.offset_text.data() - graph_.bytes.data());
    std::ranges::copy(fmt::format("{:0{}}", offset, reference.offset_text.size()), text);
  }

  [[nodiscard]] SharedBytes result() const {
    if (!copy_) return graph_;
    return {{static_cast<const std::byte*>(copy_.get()), graph_.bytes.size()}, copy_, graph_.file};
  }

 private:
  const SharedBytes& graph_;
  std::shared_ptr<void> copy_;
};

/// Each tensor keeps its alignment.
std::vector<FilePart> lay_out(References references, GraphEditor& graph) {
  std::ranges::sort(references, {}, &ExternalReference::offset);
  std::vector<FilePart> parts(1);
  for (const ExternalReference* reference : references) {
    const FilePart last = parts.back();
    if (reference->offset > last.from + last.bytes) {
      const std::size_t gap = reference->offset - (last.from + last.bytes);
      parts.push_back({reference->offset, last.to + last.bytes + (gap <= kMostPadding ? gap : gap % kAlignment)});
    }
    FilePart& part = parts.back();
    part.bytes = std::max(part.bytes, reference->offset + reference->bytes - part.from);
    graph.move(*reference, part.to + (reference->offset - part.from));
  }
  return parts;
}

}  // namespace

void ExternalReference::require_inside(std::size_t file_bytes) const {
  if (offset > file_bytes || bytes > file_bytes - offset) {
    fail("its external data, {} bytes at offset {}, lies outside \"{}\", which has {} bytes", bytes, offset, location,
         file_bytes);
  }
}

std::map<std::string, SharedBytes> gather_files(const SharedBytes& graph, std::span<const ExternalReference> references,
                                                const ExternalData& external) {
  std::map<std::string, References> by_file;
  for (const ExternalReference& reference : references) {
    by_file[for_tensor(reference, [&] { return normal_location(reference.location); })].push_back(&reference);
  }
  GraphEditor editor(graph);
  std::map<std::string, SharedBytes> files;
  for (const auto& [location, users] : by_file) {
    const ExternalReference& first = *users.front();
    const InputFile file = for_tensor(first, [&] { return external(first.location); });
    for (const ExternalReference* user : users) for_tensor(*user, [&] { user->require_inside(file.size()); });
    const SharedBytes named = file.keep(lay_out(users, editor));
    for (const ExternalReference* user : users) files.try_emplace(user->location, named);
  }
  files.emplace("", editor.result());
  return files;
}

}  // namespace fusile::onnx
