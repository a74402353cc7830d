#include "backend/cuda/host/strided_copy.h"

#include <algorithm>
#include <numeric>

#include "support/arithmetic.h"
#include "support/dtype.h"

namespace fusile::cuda {
namespace {

// As in device/strided_copy.cuh.
constexpr int kMaxAxes = 16;
constexpr i64 kWidestWord = 16;

struct CopyAxis {
  i64 words;
  i64 to_stride;
  i64 from_stride;
};

struct CopyPlan {
  std::byte* to;
  const std::byte* from;
  i64 words;
  int word_bytes;
  int rank;
  std::array<CopyAxis, kMaxAxes> axes;
};

constexpr unsigned kThreads = 256;
// Enough to fill any GPU several times; each thread then takes several words.
constexpr i64 kMostBlocks = 1 << 16;

/// Innermost first and counted in bytes, with those joined that both arrays hold as one. The first is contiguous.
std::vector<CopyAxis> joined_axes(const Array& to, const Array& from) {
  const auto element_bytes = static_cast<i64>(bytes_of(from.dtype()));
  std::vector<CopyAxis> axes{{element_bytes, 1, 1}};
  i64 dense_stride = 1;
  for (std::size_t axis = from.shape().size(); axis-- > 0;) {
    const auto stride_of = [&](const Array& array) {
      return (array.strides().empty() ? dense_stride : array.strides()[axis]) * element_bytes;
    };
    const CopyAxis outer{from.shape()[axis], stride_of(to), stride_of(from)};
    CopyAxis& inner = axes.back();
    if (outer.to_stride == inner.words * inner.to_stride && outer.from_stride == inner.words * inner.from_stride) {
      inner.words *= outer.words;
    } else if (outer.words != 1) {
      axes.push_back(outer);
    }
    dense_stride *= outer.words;
  }
  return axes;
}

/// Takes the widest word to which every contiguous run is aligned.
CopyPlan plan_copy(const Array& to, const Array& from) {
  std::vector<CopyAxis> axes = joined_axes(to, from);
  if (axes.size() > kMaxAxes) fail("an array with strides may have at most {} axes", kMaxAxes - 1);
  i64 word = std::gcd(kWidestWord, axes.front().words);
  for (const void* address : {to.data(), from.data()}) word = std::gcd(word, reinterpret_cast<i64>(address));
  for (const CopyAxis& axis : std::span(axes).subspan(1)) {
    word = std::gcd(word, std::gcd(axis.to_stride, axis.from_stride));
  }
  axes.front() = {axes.front().words / word, word, word};
  if (axes.front().words == 1 && axes.size() > 1) axes.erase(axes.begin());

  CopyPlan plan{.to = static_cast<std::byte*>(to.data()),
                .from = static_cast<const std::byte*>(from.data()),
                .words = static_cast<i64>(from.bytes()) / word,
                .word_bytes = static_cast<int>(word),
                .rank = static_cast<int>(axes.size())};
  std::ranges::copy(axes, plan.axes.begin());
  return plan;
}

}  // namespace

FunctionHandle StridedCopy::function() const {
  const std::scoped_lock lock(loading_);
  if (!function_) function_.emplace(compiler_("#include \"strided_copy.cuh\"\n"), "fusile_strided_copy", context_);
  return function_->handle();
}

void StridedCopy::launch(const Array& to, const Array& from, StreamHandle stream) const {
  CopyPlan plan = plan_copy(to, from);
  const auto blocks = static_cast<unsigned>(std::min(ceil_divide(plan.words, kThreads), kMostBlocks));
  const LaunchConfig config{.grid = {blocks}, .block = {kThreads}, .stream = stream};
  void* const argument = &plan;
  driver().check(driver().launch(&config, function(), &argument, nullptr), "copy an array");
}

}  // namespace fusile::cuda
