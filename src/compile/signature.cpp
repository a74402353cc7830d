#include "compile/signature.h"

#include <algorithm>
#include <map>

#include "flow/source.h"
#include "support/text.h"
#include "symbolic/size_env.h"

namespace fusile {
namespace {

// A decoder has two inputs for each layer.
constexpr std::size_t kMostListed = 8;

/// The first of `items`, which stand for `total`.
std::string short_list(std::span<const std::string> items, std::size_t total) {
  const std::size_t shown = std::min(items.size(), kMostListed);
  return join(items.first(shown)) + (shown < total ? fmt::format(" and {} more", total - shown) : "");
}

std::string dims_text(const std::vector<Dim>& dims) {
  const auto text_of = [](const Dim& dim) {
    if (dim.size) return std::to_string(*dim.size);
    return dim.name.empty() ? std::string("?") : dim.name;
  };
  return "[" + join(dims, ", ", text_of) + "]";
}

void narrow(TensorInfo& input, const std::vector<SizeRange>& ranges) {
  std::vector<Dim>& dims = input.shape ? *input.shape : input.shape.emplace(ranges.size());
  if (dims.size() != ranges.size()) {
    fail("shapes: input \"{}\" has the shape {}, but {} sizes were given", input.name, dims_text(dims), ranges.size());
  }
  for (std::size_t axis = 0; axis < ranges.size(); ++axis) {
    const auto [least, most] = ranges[axis];
    if (least < 0 || most < least || most > kMaxSize) {
      fail("shapes: {} to {} is no range of sizes, for axis {} of input \"{}\"", least, most, axis, input.name);
    }
    if (const auto fixed = dims[axis].size; fixed && (*fixed < least || *fixed > most)) {
      fail("shapes: input \"{}\" has the shape {}, so axis {} cannot be {}", input.name, dims_text(dims), axis, most);
    }
    if (least == most) dims[axis].size = least;
  }
}

}  // namespace

void check_input(const TensorInfo& input, DType dtype, const std::vector<i64>& shape) {
  if (dtype != input.dtype) {
    fail("input \"{}\" must be {}, but is {}", input.name, name_of(input.dtype), name_of(dtype));
  }
  const auto fits = [](const Dim& dim, i64 size) { return dim.size.value_or(size) == size; };
  if (input.shape && !std::ranges::equal(*input.shape, shape, fits)) {
    fail("input \"{}\" must have the shape {}, but has {}", input.name, dims_text(*input.shape), shape_text(shape));
  }
  if (std::ranges::any_of(shape, [](i64 size) { return size > kMaxSize; })) {
    fail("input \"{}\" has the shape {}, but no size may exceed {}", input.name, shape_text(shape), kMaxSize);
  }
}

Signature::Signature(std::vector<TensorInfo> declared, const Options& options)
    : inputs_(std::move(declared)), ranges_(inputs_.size()) {
  for (const auto& [name, ranges] : options.shapes) {
    const auto input = std::ranges::find(inputs_, name, &TensorInfo::name);
    if (input == inputs_.end()) fail("shapes: the model has no input \"{}\"; it takes {}", name, quoted_names(inputs_));
    narrow(*input, ranges);
    ranges_[input - inputs_.begin()] = ranges;
  }
}

const std::vector<Dim>& Signature::shape_of(std::size_t input) const {
  const std::optional<std::vector<Dim>>& shape = inputs_[input].shape;
  if (!shape) fail("the model does not declare the rank of input \"{}\"; give its shape", inputs_[input].name);
  return *shape;
}

std::optional<SizeRange> Signature::range_of(std::size_t input, std::size_t axis) const {
  const Dim& dim = shape_of(input)[axis];
  if (dim.size) return *dim.size;
  if (!ranges_[input].empty()) return ranges_[input][axis];
  for (std::size_t other = 0; other < inputs_.size() && !dim.name.empty(); ++other) {
    for (std::size_t at = 0; at < ranges_[other].size(); ++at) {
      if (shape_of(other)[at].name == dim.name) return ranges_[other][at];
    }
  }
  return std::nullopt;
}

std::vector<Array> Signature::arrange(const NamedArrays& given) const {
  std::vector<Array> arrays;
  std::vector<TensorInfo> missing;
  arrays.reserve(inputs_.size());
  for (const TensorInfo& input : inputs_) {
    if (const auto found = given.find(input.name); found != given.end()) {
      arrays.push_back(found->second);
    } else {
      missing.push_back(input);
    }
  }
  for (const auto& [name, array] : given) {
    if (arrays.size() == given.size()) break;
    if (std::ranges::find(inputs_, name, &TensorInfo::name) == inputs_.end()) {
      fail("the model has no input \"{}\"; it takes {}", name, quoted_names(inputs_));
    }
  }
  if (!missing.empty()) fail("missing input{} {}", missing.size() > 1 ? "s" : "", quoted_names(missing));
  for (std::size_t i = 0; i < inputs_.size(); ++i) check_input(inputs_[i], arrays[i].dtype(), arrays[i].shape());
  return arrays;
}

std::string Signature::describe(const InputShapes& shapes) const {
  std::vector<std::string> items;
  std::map<std::vector<i64>, int> uses;
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    // Of many inputs, those with a shape of their own say the most.
    if (++uses[shapes[i]] <= 2 || inputs_.size() <= kMostListed)
      items.push_back(inputs_[i].name + " " + shape_text(shapes[i]));
  }
  return short_list(items, inputs_.size());
}

InputShapes shapes_of(std::span<const Array> arrays) {
  InputShapes shapes;
  shapes.reserve(arrays.size());
  for (const Array& array : arrays) shapes.push_back(array.shape());
  return shapes;
}

std::string quoted_names(std::span<const TensorInfo> tensors) {
  std::vector<std::string> names;
  for (const TensorInfo& tensor : tensors) {
    if (tensor.name != Interface::kEntropy) names.push_back("\"" + tensor.name + "\"");
  }
  return names.empty() ? "none" : short_list(names, names.size());
}

}  // namespace fusile
