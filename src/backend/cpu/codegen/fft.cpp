// Stockham's algorithm: passes of radix 8 or less go back and forth between two rows, and need no reordering.
//
// Before a pass, the row is `stride` interleaved sequences, each still to be transformed. The pass makes `radix` times
// as many. It reads whole vectors whatever the stride; while that is short, it interleaves them before it writes.
#include "backend/cpu/codegen/fft.h"

#include <algorithm>
#include <bit>
#include <complex>
#include <numbers>
#include <span>
#include <tuple>

#include "backend/cpu/host.h"
#include "support/error.h"

namespace fusile::cpu {
namespace {

// The 16 vectors of a pass, and their roots, fit the registers of most processors.
constexpr int kLevelsPerPass = 3;

struct Pass {
  int radix;
  i64 stride;
};

/// The larger radices come first, to be done with short strides soon.
std::vector<Pass> passes_for(i64 length) {
  int levels = std::countr_zero(static_cast<std::uint64_t>(length));
  std::vector<Pass> passes;
  for (i64 left = ceil_divide(levels, kLevelsPerPass), stride = 1; left > 0; --left) {
    const auto own = static_cast<int>(ceil_divide(levels, left));
    passes.push_back({1 << own, stride});
    stride <<= own;
    levels -= own;
  }
  return passes;
}

std::complex<double> root_of_unity(i64 step, i64 period) {
  return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(step) / static_cast<double>(period));
}

struct Point {
  Value real;
  Value imag;
};

class PassEmitter {
 public:
  PassEmitter(Ir& ir, DType part, i64 length, Pass pass)
      : ir_(ir),
        part_(part),
        length_(length),
        radix_(pass.radix),
        stride_(pass.stride),
        butterflies_(length / pass.radix),
        lanes_(static_cast<int>(std::min<i64>(host().vector_lanes(part), butterflies_))) {}

  void emit(Value from, Value to) {
    // Where all lanes belong to one position in the sequences, they share their roots.
    const bool shares_roots = stride_ >= lanes_;
    const i64 positions = shares_roots ? butterflies_ / stride_ : butterflies_;
    Value table = roots_table(positions, shares_roots ? stride_ : 1);
    ir_.loop(ir_.int64(0), ir_.int64(positions), shares_roots ? 1 : lanes_, [&](Value position) {
      std::vector<Point> roots(radix_);
      for (int k = 1; k < radix_; ++k) {
        Value first = at(table, position);
        const auto root = [&](int row) {
          return ir_.splat(load(first, row * positions, shares_roots ? 1 : lanes_), lanes_);
        };
        roots[k] = {root(2 * k - 2), root(2 * k - 1)};
      }
      const auto step = [&](Value source, Value target) {
        std::vector<Point> bins = transform(read(source));
        for (int k = 1; k < radix_; ++k) bins[k] = multiply(bins[k], roots[k]);
        write(std::move(bins), target);
      };
      const i64 run = shares_roots ? stride_ : 1;
      Value source = at(from, LLVMBuildMul(ir_, position, ir_.int64(run), ""));
      Value target = at(to, LLVMBuildMul(ir_, position, ir_.int64(run * radix_), ""));
      if (run <= lanes_) {
        step(source, target);
      } else {
        ir_.loop(ir_.int64(0), ir_.int64(run), lanes_, [&](Value lane) { step(at(source, lane), at(target, lane)); });
      }
    });
  }

  /// The last pass has no roots, and leaves each bin's parts side by side.
  void emit_last(Value from, Value to, bool exchanges_parts) {
    ir_.loop(ir_.int64(0), ir_.int64(butterflies_), lanes_, [&](Value first) {
      const std::vector<Point> bins = transform(read(at(from, first)));
      Value target = at(to, LLVMBuildAdd(ir_, first, first, ""));
      for (int k = 0; k < radix_; ++k) {
        const auto& [real, imag] = bins[k];
        store(exchanges_parts ? ir_.interleave(imag, real) : ir_.interleave(real, imag), target, 2 * stride_ * k);
      }
    });
    store(load(to, 0, 2), to, 2 * length_);
  }

 private:
  [[nodiscard]] Value at(Value base, Value offset) const { return ir_.address(ir_.type_of(part_), base, offset); }
  [[nodiscard]] Value load(Value base, i64 offset, int lanes) const {
    return ir_.load(with_lanes(ir_.type_of(part_), lanes), at(base, ir_.int64(offset)));
  }
  void store(Value value, Value base, i64 offset) const { ir_.store(value, at(base, ir_.int64(offset))); }

  [[nodiscard]] Value add(Value a, Value b) const { return LLVMBuildFAdd(ir_, a, b, ""); }
  [[nodiscard]] Value subtract(Value a, Value b) const { return LLVMBuildFSub(ir_, a, b, ""); }
  [[nodiscard]] Value multiply_add(Value a, Value b, Value c) const {
    return ir_.intrinsic("llvm.fmuladd", {LLVMTypeOf(a)}, {a, b, c});
  }
  [[nodiscard]] Point multiply(Point a, Point b) const {
    Value cross = LLVMBuildFNeg(ir_, LLVMBuildFMul(ir_, a.imag, b.imag, ""), "");
    return {multiply_add(a.real, b.real, cross), multiply_add(a.real, b.imag, LLVMBuildFMul(ir_, a.imag, b.real, ""))};
  }

  /// For each result of a butterfly but the first: a row of real parts and one of imaginary parts, with an entry for
  /// every `spacing`-th butterfly.
  Value roots_table(i64 entries, i64 spacing) {
    const std::string name = fmt::format("roots.{}.{}.{}", name_of(part_), length_, stride_);
    if (Value known = LLVMGetNamedGlobal(ir_.module(), name.c_str())) return known;
    const Array table(part_, {radix_ - 1, 2, entries});
    for (i64 k = 1; k < radix_; ++k) {
      for (i64 entry = 0; entry < entries; ++entry) {
        const std::complex<double> root = root_of_unity(k * (entry * spacing / stride_ * stride_), length_);
        write_element(table, ((2 * k - 2) * entries) + entry, root.real());
        write_element(table, ((2 * k - 1) * entries) + entry, root.imag());
      }
    }
    return ir_.table(name, table);
  }

  [[nodiscard]] std::vector<Point> read(Value source) const {
    std::vector<Point> points(radix_);
    for (int n = 0; n < radix_; ++n) {
      points[n] = {load(source, n * butterflies_, lanes_), load(source, length_ + (n * butterflies_), lanes_)};
    }
    return points;
  }

  /// a ± b · exp(-2πi · step / period), for a step of less than half a turn.
  [[nodiscard]] std::pair<Point, Point> butterfly(Point a, Point b, i64 step, i64 period) const {
    if (4 * step >= period) {
      b = {b.imag, LLVMBuildFNeg(ir_, b.real, "")};
      step -= period / 4;
    }
    if (step == 0) {
      return {{add(a.real, b.real), add(a.imag, b.imag)}, {subtract(a.real, b.real), subtract(a.imag, b.imag)}};
    }
    // With the cosine factored out, all six operations are fused multiply-adds.
    const std::complex<double> root = root_of_unity(step, period);
    const auto scaled_sum = [&](double scale, Value x, Value y) { return multiply_add(real_like(x, scale), x, y); };
    const double tangent = root.imag() / root.real();
    const Point turned{scaled_sum(-tangent, b.imag, b.real), scaled_sum(tangent, b.real, b.imag)};
    const auto result = [&](double cosine) {
      return Point{scaled_sum(cosine, turned.real, a.real), scaled_sum(cosine, turned.imag, a.imag)};
    };
    return {result(root.real()), result(-root.real())};
  }

  /// Of a few points in registers, lane by lane.
  [[nodiscard]] std::vector<Point> transform(std::vector<Point> points) const {
    const std::size_t half = points.size() / 2;
    if (half == 0) return points;
    std::vector<Point> even;
    std::vector<Point> odd;
    for (std::size_t n = 0; n < points.size(); ++n) (n % 2 == 0 ? even : odd).push_back(points[n]);
    even = transform(std::move(even));
    odd = transform(std::move(odd));
    for (std::size_t k = 0; k < half; ++k) {
      std::tie(points[k], points[k + half]) = butterfly(even[k], odd[k], static_cast<i64>(k), std::ssize(points));
    }
    return points;
  }

  /// Transposes vectors whose units are runs of `stride_` lanes: the first run of each, then the second, and so on.
  void transpose(std::span<Point> group) const {
    const std::size_t half = group.size() / 2;
    for (std::size_t round = 1; round < group.size(); round *= 2) {
      const std::vector<Point> before(group.begin(), group.end());
      for (std::size_t n = 0; n < half; ++n) {
        for (Value Point::* part : {&Point::real, &Point::imag}) {
          Value both = ir_.interleave(before[n].*part, before[n + half].*part, static_cast<int>(stride_));
          group[2 * n].*part = ir_.shuffle(both, 0, lanes_);
          group[(2 * n) + 1].*part = ir_.shuffle(both, lanes_, lanes_);
        }
      }
    }
  }

  /// Result k of each butterfly goes `k * stride_` past its first one.
  void write(std::vector<Point> bins, Value target) const {
    const i64 group = std::clamp<i64>(lanes_ / stride_, 1, radix_);
    for (i64 first = 0; first < radix_; first += group) {
      transpose(std::span(bins).subspan(first, group));
      for (i64 n = 0; n < group; ++n) {
        const i64 offset = (n * radix_ * lanes_ / group) + (first * stride_);
        store(bins[first + n].real, target, offset);
        store(bins[first + n].imag, target, length_ + offset);
      }
    }
  }

  Ir& ir_;
  DType part_;
  i64 length_;
  int radix_;
  i64 stride_;
  i64 butterflies_;
  int lanes_;
};

}  // namespace

Value RowTransform::points() const { return passes_for(length).size() % 2 == 0 ? bins : spare; }

void RowTransform::emit(Ir& ir, bool inverse) const {
  const std::vector<Pass> passes = passes_for(length);
  Value from = points();
  for (const Pass& pass : std::span(passes).first(passes.size() - 1)) {
    Value to = from == bins ? spare : bins;
    PassEmitter(ir, part, length, pass).emit(from, to);
    from = to;
  }
  PassEmitter(ir, part, length, passes.back()).emit_last(from, bins, inverse);
}

}  // namespace fusile::cpu
