#include "passes/legalize/lower_transforms.h"

#include <bit>
#include <numbers>

#include "graph/rewriter.h"
#include "ops/elementwise.h"
#include "ops/fft.h"
#include "ops/folding.h"
#include "ops/indexing.h"
#include "target/transform_limits.h"

namespace fusile::passes {
namespace {

using namespace ops;

Parts cut(Parts z, const Expr& start, const Expr& length, i64 step = 1) {
  return each_part(z, [&](Value part) { return narrow(part, -1, start, length, step); });
}

Parts followed_by(Parts a, Parts b) { return {concat({a.real, b.real}, -1), concat({a.imag, b.imag}, -1)}; }

Parts swap_last_axes(Parts z) {
  return each_part(z, [](Value part) { return move_axis(part, -1, -2); });
}

/// Replaces the last `count` axes.
Parts reshape_end(Parts z, int count, const Shape& end) {
  Shape shape = z.real.shape();
  shape.resize(shape.size() - count);
  shape.insert(shape.end(), end.begin(), end.end());
  return each_part(z, [&](Value part) { return reshape(part, shape); });
}

FftKind opposite(FftKind kind) { return kind == FftKind::Forward ? FftKind::Inverse : FftKind::Forward; }

/// All transforms are along the last axis, and unscaled.
class Lowering {
 public:
  Lowering(Graph& graph, DType dtype, const Target& target)
      : graph_(graph), sizes_(graph.sizes()), dtype_(dtype), longest_(longest_transform(dtype, target)) {}

  Value lower(const Node& node) {
    const FftKind kind = node.get<FftKind>();
    const Parts z{{&graph_, node.operands.front()}, {&graph_, node.operands.back()}};
    if (kind == FftKind::ToReal) return to_real(z, settled(node.type.shape.back()));
    const Expr n = settled(z.real.size(-1));
    const Expr bins = sizes_.simplify(node.type.shape[node.type.rank() - 2]);
    return interleave(kind == FftKind::FromReal ? from_real(z.real, n) : transform(kind, z, bins));
  }

 private:
  i64 power_of_two_from(const Expr& n) {
    i64 power = 1;
    while (!sizes_.is_at_most(n, power)) power *= 2;
    return power;
  }

  /// A power of two gets a variant of its own.
  Expr settled(const Expr& n) {
    const i64 power = power_of_two_from(n);
    return sizes_.is_equal(n, power) ? power : sizes_.simplify(n);
  }

  /// exp(-2πi · steps / period), or its conjugate for an inverse. `steps` lies in [0, period).
  Parts roots_of_unity(FftKind kind, Value steps, const Expr& period) {
    const Value turns = cast(steps, DType::Float64) / from_size(graph_, period, DType::Float64);
    const Value angle = turns * ((kind == FftKind::Inverse ? 2 : -2) * std::numbers::pi);
    // The exact zero keeps the last bin of a real signal real.
    const Parts roots{unary(Op::Cos, angle), where(equal(turns, 0.5), 0, unary(Op::Sin, angle))};
    return each_part(roots, [&](Value part) {
      const Value table = cast(part, dtype_);
      // Folding would leave a large table to be computed in every run, since it is made from nothing.
      const bool is_fixed = period.is_constant() && fixed_shape(table.shape());
      return is_fixed ? constant(graph_, evaluate_on_host(graph_, table.id)) : table;
    });
  }

  /// `bins` is the length, or one more.
  Parts transform(FftKind kind, Parts z, const Expr& bins) {
    const bool repeats_first = !sizes_.is_equal(bins, z.real.size(-1));
    const Expr n = settled(z.real.size(-1));
    const i64 power = power_of_two_from(n);
    if (n != power) return by_convolution(kind, z, bins, 2 * power);
    Parts result = cut(z, 0, n);
    if (power > 1 && power <= longest_) {
      result = deinterleave(emit_fft(kind, {result.real, result.imag}, repeats_first ? n + 1 : n));
    } else {
      if (power > 1) result = in_two_steps(kind, result, power);
      if (repeats_first) result = followed_by(result, cut(result, 0, 1));
    }
    return cut(result, 0, bins);
  }

  /// Cooley and Tukey's four-step FFT: as a matrix, the row is transformed along its columns and then along its rows.
  Parts in_two_steps(FftKind kind, Parts z, i64 n) {
    const i64 height = i64{1} << (std::countr_zero(static_cast<std::uint64_t>(n)) / 2);
    const i64 width = n / height;
    const Parts columns = transform(kind, swap_last_axes(reshape_end(z, 1, {height, width})), height);
    const Value steps = iota(graph_, {width, height}, 0) * iota(graph_, {width, height}, 1);
    const Parts rows = transform(kind, swap_last_axes(columns * roots_of_unity(kind, steps, n)), width);
    return reshape_end(swap_last_axes(rows), 2, {n});
  }

  /// Bluestein's: jk = (j² + k² - (k - j)²) / 2 makes the transform a convolution with a chirp, which two transforms
  /// of the length `padded` compute.
  Parts by_convolution(FftKind kind, Parts z, const Expr& bins, i64 padded) {
    const Expr n = z.real.size(-1);
    const auto chirp = [&](FftKind sign, Value position) {
      return roots_of_unity(sign, binary(Op::Rem, square(position), from_size(graph_, 2 * n)), 2 * n);
    };
    const Value around = iota(graph_, {padded});
    const Parts filter = chirp(opposite(kind), minimum(around, static_cast<double>(padded) - around));
    const Parts response = each_part(transform(FftKind::Forward, filter, padded),
                                     [&](Value part) { return part / static_cast<double>(padded); });
    const Parts weights = chirp(kind, iota(graph_, {bins}));
    const Parts signal = each_part(z * cut(weights, 0, n),
                                   [&](Value part) { return pad(part, {{0, padded - n}}, scalar_like(part, 0)); });
    const Parts convolved = transform(FftKind::Inverse, transform(FftKind::Forward, signal, padded) * response, padded);
    return cut(convolved, 0, bins) * weights;
  }

  /// `x`, but zero for the first element of each row and, if `ends` is 2, for the last.
  Value cleared(Value x, i64 ends = 1) {
    const Value others = broadcast_to(scalar(graph_, DType::Bool, i64{1}), {x.size(-1) - ends});
    return where(pad(others, {{1, ends - 1}}, scalar_like(others, 0)), x, 0);
  }

  /// The even and the odd elements are the two parts of a complex signal of half the length. Its bins k and half - k
  /// together give the spectra of both, and those the whole one.
  Parts from_real(Value x, const Expr& n) {
    const Expr half = floor_div(n, 2);
    if (!sizes_.is_equal(mod(n, 2), 0)) {
      const Parts z = cut(transform(FftKind::Forward, parts_of(x), n), 0, half + 1);
      return {z.real, cleared(z.imag)};
    }
    const Parts z = transform(FftKind::Forward, {narrow(x, -1, 0, half, 2), narrow(x, -1, 1, half, 2)}, half + 1);
    const Parts mirror = cut(z, half, half + 1, -1);
    const Parts even{(z.real + mirror.real) * 0.5, (z.imag - mirror.imag) * 0.5};
    const Parts difference{z.real - mirror.real, z.imag + mirror.imag};
    const Parts roots = roots_of_unity(FftKind::Forward, iota(graph_, {half + 1}), n);
    const Parts spectrum = even + (difference * Parts{roots.imag * 0.5, roots.real * -0.5});
    // Both ends are real, but a convolution leaves its rounding in them.
    return half == power_of_two_from(half) ? spectrum : Parts{spectrum.real, cleared(spectrum.imag, 2)};
  }

  /// The same steps backwards. The imaginary parts of the first and the last bin have no meaning.
  Value to_real(Parts spectrum, const Expr& n) {
    const Expr half = floor_div(n, 2);
    if (sizes_.is_equal(half, 0)) return spectrum.real;
    const Parts mirror = cut(spectrum, half, half, -1);
    if (!sizes_.is_equal(mod(n, 2), 0)) {
      const Parts whole = followed_by({spectrum.real, cleared(spectrum.imag)}, conjugate(mirror));
      return transform(FftKind::Inverse, cut(whole, 0, n), n).real;
    }
    const Parts z = cut(spectrum, 0, half);
    const Parts even{z.real + mirror.real, cleared(z.imag - mirror.imag)};
    const Parts difference{z.real - mirror.real, cleared(z.imag + mirror.imag)};
    const Parts odd = difference * roots_of_unity(FftKind::Inverse, iota(graph_, {half}), n);
    const Parts signal = transform(FftKind::Inverse, {even.real - odd.imag, even.imag + odd.real}, half);
    Shape shape = signal.real.shape();
    shape.back() = 2 * half;
    return narrow(reshape(interleave(signal), shape), -1, 0, n);
  }

  Graph& graph_;
  SizeEnv& sizes_;
  DType dtype_;
  i64 longest_;
};

}  // namespace

Graph lower_transforms(const Graph& graph, const Target& target) {
  return rewrite(graph, [&](Graph& lowered, Node node, NodeId /*original*/) {
    if (node.op != Op::Fft) return lowered.add(std::move(node));
    return Lowering(lowered, node.type.dtype, target).lower(node).id;
  });
}

}  // namespace fusile::passes
