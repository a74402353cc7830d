#include "compile/variant.h"

#include <algorithm>
#include <map>

#include "flow/tracer.h"

namespace fusile {

Variant::Variant(const Source& source, const Signature& signature, const InputShapes& shapes)
    : example_(shapes), traced_(std::make_shared<SizeEnv>()) {
  // A name is only a hint: two dimensions become one symbol if they also have the same size, here and in `bind`.
  std::map<std::pair<std::string, i64>, Expr> named;
  bool has_symbols = false;
  for (std::size_t input = 0; input < shapes.size(); ++input) {
    const TensorInfo& info = signature.inputs()[input];
    Shape shape;
    for (std::size_t axis = 0; axis < shapes[input].size(); ++axis) {
      const i64 size = shapes[input][axis];
      const Dim dim = info.shape ? (*info.shape)[axis] : Dim{};
      has_symbols = has_symbols || !dim.size;
      if (dim.size || size == 0) {
        shape.emplace_back(size);
      } else if (const auto known = named.find({dim.name, size}); known != named.end() && !dim.name.empty()) {
        shape.push_back(known->second);
      } else {
        shape.push_back(named[{dim.name, size}] = traced_.sizes().add_size(dim.name, size));
        symbol_places_.emplace_back(input, axis);
      }
    }
    traced_.add_input(info.name, {info.dtype, std::move(shape)});
  }
  try {
    source.trace(traced_);
  } catch (const flow::Suspended&) {
    has_sections_ = true;
  } catch (const Error& error) {
    if (!has_symbols) throw;
    fail("{} (with the inputs {})", error.what(), signature.describe(shapes));
  }
}

std::optional<std::vector<i64>> Variant::bind(const InputShapes& shapes) const {
  const auto traced_shape = [&](const NamedNode& input) -> const Shape& { return traced_[input.node].type.shape; };
  const auto same_rank = [](const Shape& a, const std::vector<i64>& b) { return a.size() == b.size(); };
  if (!std::ranges::equal(traced_.inputs(), shapes, same_rank, traced_shape)) return std::nullopt;

  std::vector<i64> supplied;
  supplied.reserve(symbol_places_.size());
  for (const auto& [input, axis] : symbol_places_) supplied.push_back(shapes[input][axis]);
  const auto same_sizes = [&](const Shape& a, const std::vector<i64>& b) {
    return std::ranges::equal(a, b, {}, [&](const Expr& size) { return evaluate(size, supplied); });
  };
  if (!std::ranges::equal(traced_.inputs(), shapes, same_sizes, traced_shape)) return std::nullopt;
  return traced_.sizes().bind(std::move(supplied));
}

}  // namespace fusile
