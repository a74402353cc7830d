// Model::prepare: compiles the variants, and their kernels' alternatives, that the caller's ranges of sizes need.
#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "execute/model_impl.h"
#include "support/progress.h"

namespace fusile {
namespace {

// Guards can cut a range anywhere, so its sizes are tried one by one: this many from the least. Beyond those,
// classes begin after a power of two.
constexpr i64 kMostSizesTried = 2048;
// Each further range doubles the corners that are tried.
constexpr std::size_t kMostIndependentRanges = 5;

/// Dimensions that move together.
struct FreeSize {
  std::string name;
  SizeRange range;
  std::vector<std::pair<std::size_t, std::size_t>> places;

  void set(InputShapes& shapes, i64 size) const {
    for (const auto& [input, axis] : places) shapes[input][axis] = size;
  }
};

/// The values that the symbols of each program have been seen to take.
class Hulls {
 public:
  void add(const std::shared_ptr<const Compiled>& compiled, std::span<const i64> sizes) {
    if (!compiled) return;
    std::vector<Interval>& ranges = hulls_[compiled];
    for (std::size_t id = 0; id < sizes.size(); ++id) {
      if (id == ranges.size()) ranges.push_back({sizes[id], sizes[id]});
      ranges[id] = {std::min(ranges[id].min, sizes[id]), std::max(ranges[id].max, sizes[id])};
    }
  }

  void compile_alternatives() const {
    for (const auto& [compiled, ranges] : hulls_) compiled->program.prepare(ranges);
  }

 private:
  std::map<std::shared_ptr<const Compiled>, std::vector<Interval>> hulls_;
};

i64 next_size_to_try(i64 size, const SizeRange& range) {
  const auto bits = static_cast<std::uint64_t>(size);
  if (size < range.min + kMostSizesTried || std::has_single_bit(bits)) return size + 1;
  return static_cast<i64>(std::bit_ceil(bits));
}

/// Sets `shapes` to the least sizes.
std::vector<FreeSize> free_sizes(const Signature& signature, InputShapes& shapes) {
  std::vector<FreeSize> sizes;
  for (std::size_t input = 0; input < signature.inputs().size(); ++input) {
    const std::vector<Dim>& dims = signature.shape_of(input);
    shapes.emplace_back();
    for (std::size_t axis = 0; axis < dims.size(); ++axis) {
      const std::string& name = dims[axis].name;
      const auto range = signature.range_of(input, axis);
      if (!range) {
        fail("prepare: axis {}{} of input \"{}\" may have any size; give a size or a range for it in `shapes`", axis,
             name.empty() ? "" : " (" + name + ")", signature.inputs()[input].name);
      }
      shapes.back().push_back(range->min);
      if (range->min == range->max) continue;
      auto same = std::ranges::find_if(sizes, [&](const FreeSize& size) {
        return size.name == name && size.range.min == range->min && size.range.max == range->max && !name.empty();
      });
      if (same == sizes.end()) same = sizes.insert(same, {name, *range, {}});
      same->places.emplace_back(input, axis);
    }
  }
  return sizes;
}

}  // namespace

void Model::prepare() const {
  const Progress progress;
  InputShapes least;
  const std::vector<FreeSize> sizes = free_sizes(impl_->signature(), least);

  // A model may refuse some sizes in a range (an odd width, two lengths that differ) and still serve the rest.
  std::optional<Error> first_refusal;
  std::set<std::shared_ptr<const Variant>> needed;
  Hulls hulls;
  const auto note_section = [&](const sections::Visit& visit) {
    hulls.add(visit.binding.variant.compiled, visit.binding.sizes);
  };
  const auto attempt = [&](const InputShapes& shapes) {
    allow_interrupt();
    try {
      const Binding binding = impl_->bind(shapes);
      if (binding.variant.has_sections()) impl_->sectioned().run_shapes_only(shapes, note_section);
      hulls.add(binding.variant.compiled, binding.sizes);
      needed.insert(binding.owner);
    } catch (const Error& error) {
      if (!first_refusal) first_refusal = error;
      return false;
    }
    if (needed.size() > kMostVariants)
      fail("prepare: the ranges in `shapes` need more than the {} variants that a model keeps", kMostVariants);
    return true;
  };
  const std::size_t independent = std::min(sizes.size(), kMostIndependentRanges);
  for (std::size_t corner = 0; corner < (std::size_t{1} << independent); ++corner) {
    InputShapes shapes = least;
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      if (((corner >> (i % independent)) & 1U) != 0) sizes[i].set(shapes, sizes[i].range.max);
    }
    if (!attempt(shapes)) continue;
    for (const FreeSize& size : sizes) {
      InputShapes along = shapes;
      for (i64 value = size.range.min; value < size.range.max; value = next_size_to_try(value, size.range)) {
        size.set(along, value);
        if (!attempt(along)) break;
      }
    }
  }
  if (needed.empty() && first_refusal) throw Error(*first_refusal);
  hulls.compile_alternatives();
}

}  // namespace fusile
