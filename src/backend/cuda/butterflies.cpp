// Calls Stockham's algorithm, in device/fft.cuh.
#include "backend/cuda/butterflies.h"

#include <algorithm>
#include <array>

#include "nest/transforms.h"

namespace fusile::cuda {
namespace {

// As in device/fft.cuh. They take 64 registers in float32.
constexpr int kMostPoints = 32;
// A row shorter than that is still shared by several threads, so that they read neighbouring memory.
constexpr int kPointsOfShortRow = 4;
// By `Kernel::schedule`: the threads for which a multiprocessor's registers must suffice. Fewer have more registers
// for loads in flight: on an H100, a convolution takes 10% less time with 384 than with 512.
constexpr std::array kResidentThreads{384, 512, 256};

int passes_for(i64 length, int points) {
  int passes = 1;
  for (; length > points; length /= points) ++passes;
  return passes;
}

class Stockham final : public Butterflies {
 public:
  /// The fewest that need no further pass.
  [[nodiscard]] int points_per_thread(i64 length, DType dtype) const override {
    if (length < kMostPoints) return static_cast<int>(std::min<i64>(length, kPointsOfShortRow));
    int points = dtype == DType::Float64 ? kMostPoints / 2 : kMostPoints;
    const int passes = std::max(passes_for(length, points), 2);
    while (passes_for(length, points / 2) <= passes) points /= 2;
    return points;
  }

  [[nodiscard]] i64 room_for(i64 length, int points) const override { return length + (length / points) + 1; }
  [[nodiscard]] bool reads_before_writing() const override { return true; }

  void prepare(const Task& task, Part& part) const override {
    const int resident_threads = kResidentThreads.at(task.kernel.schedule % kResidentThreads.size());
    part.resident_blocks = task.kernel.nests.size() == 1 ? std::max(resident_threads / part.threads, 1) : 0;
    part.schedules = kResidentThreads.size();
    part.headers.emplace_back("fft.cuh");
  }

  std::string write(const Scope& scope, Part& part, const Site& site) const override {
    const Term& term = scope.nest().terms[site.transform];
    const i64 length = length_of(scope.nest(), term);
    const std::string_view type = scope.dialect().type(term.dtype);
    Code& code = part.code;
    const std::string read = code.fresh("point");
    code.open("const auto {} = [&](i32 position) -> Complex<{}>", read, type);
    Scope inside = scope;
    inside.bind(axes_in_row_order(term), inside.adopt_index(Column, length, {"position"}));
    const std::string real = inside.value(term.operands[0]);
    code.line("return {{{}, {}}};", real, inside.value(term.operands[1]));
    code.close(";");

    Scope after = scope;
    std::string bins = code.fresh("bins");
    code.line("{0}* const {1} = reinterpret_cast<{0}*>(shared_memory + {2});", type, bins,
              after.index(site.first_byte));
    code.line("Transform<{}, {}, {}, {}>::run<{}>({}, {}, {});", type, length, site.points, site.team, term.inverse,
              bins, after.index(site.member), read);
    return bins;
  }
};

}  // namespace

const Butterflies& butterflies() {
  static const Stockham kStockham;
  return kStockham;
}

}  // namespace fusile::cuda
