#include "nest/rewrites/quantized_packing.h"

#include <algorithm>
#include <map>

#include "nest/nest_builder.h"
#include "nest/quantized_weights.h"
#include "nest/rewrites/axis_order.h"

namespace fusile {
namespace {

constexpr DType kWord = DType::Int32;
constexpr int kWordBits = 32;
// Each column of words starts at a multiple of this many, as vector loads need.
constexpr i64 kWordsOfColumnAlignment = 4;

/// A value for each point of the batch, each column and each step of a depth.
struct Matrix {
  Matrix(const Nest& nest, const Term& product, IndexSet axes, int weight_bits, const Target& target)
      : column_axes(axes & ~(nest.batch | product.bound)),
        depth_axes(axes & product.bound),
        batches(nest.extent(nest.batch)),
        columns(nest.extent(column_axes)),
        depth(nest.extent(depth_axes)),
        bits(weight_bits),
        per_element(bits > 0 ? kWordBits / bits : 1),
        panel_width(target.packing == Packing::Panels ? target.panel_width(kWord) : 1),
        panels(ceil_div(columns, panel_width)),
        pitch(ceil_div(depth, per_element)) {
    if (bits > 0 && panel_width == 1) pitch = ceil_div(pitch, kWordsOfColumnAlignment) * kWordsOfColumnAlignment;
  }

  [[nodiscard]] Expr offset(const Expr& batch, const Expr& column, const Expr& element) const {
    const Expr panel = (batch * panels) + floor_div(column, panel_width);
    return (((panel * pitch) + element) * panel_width) + mod(column, panel_width);
  }

  IndexSet column_axes;
  IndexSet depth_axes;
  Expr batches;
  Expr columns;
  Expr depth;
  /// Of a quantized weight; 0 where each value is an element of its own.
  int bits;
  int per_element;
  int panel_width;
  Expr panels;
  /// The elements of one column.
  Expr pitch;
};

void bind(VariableMap& map, const Nest& nest, IndexSet axes, const Expr& position) {
  const std::vector<int> ids = ids_in(axes);
  std::vector<Expr> extents(ids.size());
  std::ranges::transform(ids, extents.begin(), [&](int id) { return nest.variables[id].extent; });
  const std::vector<Expr> point = unflatten(min(position, nest.extent(axes) - 1), extents);
  for (std::size_t i = 0; i < ids.size(); ++i) map.values[ids[i]] = point[i];
}

TermId word_of(NestBuilder& terms, const Expr& value) {
  return value.is_constant() ? terms.literal(kWord, value.constant_part()) : terms.cast(terms.index(value), kWord);
}

/// Stores the term `value` or, for a quantized matrix, `value - least`.
int pack(const Nest& nest, TermId value, i64 least, const Matrix& matrix, const AddPacker& add_packer) {
  VariableMap map = VariableMap::identity(nest);
  const auto new_axis = [&](const Expr& extent) {
    map.variables.push_back({.extent = extent});
    return Expr::index(static_cast<int>(map.variables.size()) - 1, extent);
  };
  const Expr panel = new_axis(matrix.panels);
  const Expr element = new_axis(matrix.pitch);
  const Expr column = (panel * matrix.panel_width) + new_axis(matrix.panel_width);
  const Expr place = new_axis(matrix.per_element);
  const Expr step = (element * matrix.per_element) + place;
  bind(map, nest, matrix.column_axes, column);
  bind(map, nest, matrix.depth_axes, step);

  Nest source = nest;
  source.stores = {{.value = value}};
  NestBuilder terms;
  terms.nest() = remap(source, map);
  Nest& packer = terms.nest();
  packer.batch = 0;
  packer.rows = nest.batch | column.indices() | element.indices();
  Store& store = packer.stores.front();
  store.offset = matrix.offset(nest.flat_index(nest.batch), column, element);
  store.axes = packer.rows;
  if (matrix.bits > 0) {
    TermId integer = terms.apply(Op::Sub, kWord, {terms.cast(store.value, kWord), word_of(terms, least)});
    integer = terms.apply(Op::And, kWord, {integer, word_of(terms, (1 << matrix.bits) - 1)});
    integer = terms.select(terms.nonnegative(matrix.depth - 1 - step), integer, word_of(terms, 0));
    integer = terms.apply(Op::ShiftLeft, kWord, {integer, word_of(terms, place * matrix.bits)});
    store.value =
        terms.add({.kind = TermKind::Reduce, .dtype = kWord, .operands = {integer}, .bound = place.indices()});
  }
  return add_packer(remap(packer, VariableMap::identity(packer)),
                    matrix.batches * matrix.panels * matrix.panel_width * matrix.pitch);
}

/// Rewrites in two steps. The first reads each packed tensor as if it were a plain matrix, so that the axes which the
/// model's own format had split can be joined again. The second puts in the real offsets, and dequantizes.
class QuantizedPacker {
 public:
  QuantizedPacker(const Nest& nest, const Setting& setting, const AddPacker& add_packer)
      : nest_(nest), setting_(setting), add_packer_(add_packer) {}

  void take(TermId id, const QuantizedWeights& found) {
    const Term& product = nest_.terms[id];
    products_.push_back(id);
    stand_in(found.term, found.least, {nest_, product, nest_.terms[found.term].free, found.bits, setting_.target});
    for (const TermId parameter : found.parameters) {
      stand_in(parameter, 0, {nest_, product, nest_.terms[parameter].free, 0, setting_.target});
    }
  }

  [[nodiscard]] Nest finish() const {
    if (products_.empty()) return nest_;
    const std::vector<std::optional<Interval>> ranges = whole_number_ranges(nest_);
    const Nest plain = remap(nest_, VariableMap::identity(nest_), [&](TermId id, Term& term, NestBuilder&) {
      if (stand_ins_.contains(id)) term = stand_ins_.at(id);
      term.quantized = std::ranges::count(products_, id) > 0;
    });
    std::map<int, bool> has_whole_zero_points;
    for (const Term& term : nest_.terms) {
      if (!subtracts(term) || !stand_ins_.contains(term.operands[0])) continue;
      bool& is_whole = has_whole_zero_points.try_emplace(stand_ins_.at(term.operands[0]).tensor, true).first->second;
      is_whole = is_whole && ranges[term.operands[1]].has_value();
    }
    const Nest joined = order_and_join_axes(remap(plain, VariableMap::identity(plain)), setting_);
    const Nest dequantized =
        remap(joined, VariableMap::identity(joined), [&](TermId id, Term& term, NestBuilder& terms) {
          if (is_stand_in(term)) {
            const TermId value = read(term, terms);
            term = {.kind = TermKind::Apply, .dtype = term.dtype, .operands = {value}, .op = Op::Cast};
          } else if (subtracts(term)) {
            const Term& minuend = joined.terms[joined.terms[id].operands[0]];
            if (is_stand_in(minuend) && packed_.at(minuend.tensor).matrix.bits > 0 &&
                has_whole_zero_points[minuend.tensor]) {
              // The zero point joins the bias that the weight sheds anyway, which is exact for a whole number.
              const std::vector<TermId> biased = terms[term.operands[0]].operands;
              term.operands = {biased[0], terms.apply(Op::Add, term.dtype, {biased[1], term.operands[1]})};
            }
          }
        });
    return remap(dequantized, VariableMap::identity(dequantized));
  }

 private:
  struct Packed {
    Matrix matrix;
    i64 least;
  };

  static bool subtracts(const Term& term) {
    return term.kind == TermKind::Apply && term.op == Op::Sub && term.dtype == DType::Float32;
  }

  [[nodiscard]] bool is_stand_in(const Term& term) const {
    return term.kind == TermKind::Load && packed_.contains(term.tensor);
  }

  void stand_in(TermId id, i64 least, const Matrix& matrix) {
    if (stand_ins_.contains(id)) return;
    const int tensor = pack(nest_, id, least, matrix, add_packer_);
    const Expr column = (nest_.flat_index(nest_.batch) * matrix.columns) + nest_.flat_index(matrix.column_axes);
    stand_ins_[id] = {.kind = TermKind::Load,
                      .dtype = nest_.terms[id].dtype,
                      .index = (column * matrix.depth) + nest_.flat_index(matrix.depth_axes),
                      .tensor = tensor};
    packed_.emplace(tensor, Packed{matrix, least});
  }

  TermId read(Term load, NestBuilder& terms) const {
    const auto& [matrix, least] = packed_.at(load.tensor);
    const std::vector<Expr> at = unflatten(load.index, std::vector{matrix.batches, matrix.columns, matrix.depth});
    load.index = matrix.offset(at[0], at[1], floor_div(at[2], matrix.per_element));
    if (matrix.bits == 0) return terms.add(std::move(load));

    const bool as_float = is_float(std::exchange(load.dtype, kWord));
    const TermId word = terms.add(std::move(load));
    const Expr place = mod(at[2], matrix.per_element);
    const TermId mask = word_of(terms, (1 << matrix.bits) - 1);
    const auto apply = [&](Op op, TermId a, TermId b) { return terms.apply(op, terms[a].dtype, {a, b}); };
    if (!as_float) {
      const TermId integer = apply(Op::And, apply(Op::ShiftRight, word, word_of(terms, place * matrix.bits)), mask);
      return apply(Op::Add, integer, word_of(terms, least));
    }
    // A weight is neither shifted nor converted. It becomes some bits of a float's fraction where it lies in its half
    // of the word, under an exponent that gives its lowest bit the value 1; the float without those bits is subtracted.
    constexpr int kFractionBits = 23;
    constexpr i64 kExponentOfWholeFraction = 127 + kFractionBits;
    const int per_half = matrix.per_element / 2;
    const Expr shift = mod(place, per_half) * matrix.bits;
    const TermId half = apply(Op::ShiftRight, word, word_of(terms, floor_div(place, per_half) * (kWordBits / 2)));
    const TermId fraction = apply(Op::And, half, apply(Op::ShiftLeft, mask, word_of(terms, shift)));
    const TermId exponent = word_of(terms, (kExponentOfWholeFraction - shift) * (i64{1} << kFractionBits));
    const auto as_real = [&](TermId bits) { return terms.apply(Op::Bitcast, DType::Float32, {bits}); };
    const TermId bias = apply(Op::Sub, as_real(exponent), terms.literal(DType::Float32, static_cast<double>(least)));
    return apply(Op::Sub, as_real(apply(Op::Or, fraction, exponent)), bias);
  }

  const Nest& nest_;
  const Setting& setting_;
  const AddPacker& add_packer_;
  std::vector<TermId> products_;
  std::map<TermId, Term> stand_ins_;
  /// By tensor.
  std::map<int, Packed> packed_;
};

}  // namespace

Nest pack_quantized_weights(const Nest& nest, const Setting& setting,
                            const std::function<bool(const Term&)>& is_constant, const AddPacker& add_packer) {
  if (nest.variables.size() + kAxesOfPacker > kMaxVariables) return nest;
  QuantizedPacker packer(nest, setting, add_packer);
  for (TermId id = 0; id < std::ssize(nest.terms); ++id) {
    const Term& term = nest.terms[id];
    if (term.kind != TermKind::Contract || !is_constant(term)) continue;
    if (const std::optional<QuantizedWeights> found = find_quantized_weights(nest, term)) packer.take(id, *found);
  }
  return packer.finish();
}

Term pack_byte_panels(const Nest& nest, const Term& product, const Target& target, const AddPacker& add_packer) {
  const Matrix matrix(nest, product, nest.terms[product.operands[1]].free | product.bound, 8, target);
  const Expr word = floor_div(nest.flat_index(product.bound), matrix.per_element);
  return {.kind = TermKind::Load,
          .dtype = kWord,
          .index = matrix.offset(nest.flat_index(nest.batch), nest.flat_index(matrix.column_axes), word),
          .tensor = pack(nest, product.operands[1], 0, matrix, add_packer)};
}

}  // namespace fusile
