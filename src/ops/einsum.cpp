#include "ops/einsum.h"

#include <algorithm>
#include <map>
#include <string>

#include "ops/contraction_order.h"
#include "ops/contractions.h"
#include "ops/indexing.h"
#include "ops/reductions.h"

namespace fusile::ops {
namespace {

/// A character for each axis: a letter or, for the axes under an ellipsis, a code below any letter.
using Labels = std::string;

struct Term {
  Value value;
  Labels labels;

  [[nodiscard]] int axis_of(char label) const { return static_cast<int>(labels.find(label)); }
};

constexpr std::string_view kEllipsis = "...";

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

/// The axes under an ellipsis are numbered from the right, as they broadcast.
Labels expand(std::string_view subscripts, i64 ellipsis_rank) {
  Labels labels;
  const std::size_t ellipsis = subscripts.find(kEllipsis);
  for (std::size_t at = 0; at < subscripts.size(); ++at) {
    if (at == ellipsis) {
      for (i64 axis = ellipsis_rank; axis > 0; --axis) labels += static_cast<char>(axis);
      at += kEllipsis.size() - 1;
    } else if (is_letter(subscripts[at])) {
      labels += subscripts[at];
    } else {
      fail("\"{}\" is not a valid term of an einsum equation", subscripts);
    }
  }
  return labels;
}

std::vector<Term> parse_terms(std::string_view text, const std::vector<Value>& operands) {
  if (std::ranges::count(text, ',') + 1 != std::ssize(operands)) {
    fail("\"{}\" does not have a term for each of the {} operands", text, operands.size());
  }
  std::vector<Term> terms;
  for (const Value operand : operands) {
    const std::string_view subscripts = text.substr(0, text.find(','));
    text.remove_prefix(std::min(text.size(), subscripts.size() + 1));
    terms.push_back({operand, expand(subscripts, operand.rank() - std::ranges::count_if(subscripts, is_letter))});
    if (std::ssize(terms.back().labels) != operand.rank()) {
      fail("the term \"{}\" does not fit the shape {}", subscripts, operand.sizes().describe(operand.shape()));
    }
  }
  return terms;
}

Labels result_labels(const std::string& equation, const std::vector<Term>& terms) {
  Labels all;
  for (const Term& term : terms) all += term.labels;
  std::ranges::sort(all);
  i64 ellipsis_rank = 0;
  std::string subscripts(kEllipsis);
  for (const char label : all) {
    if (!is_letter(label)) ellipsis_rank = static_cast<unsigned char>(label);
    if (is_letter(label) && std::ranges::count(all, label) == 1) subscripts += label;
  }
  if (const std::size_t arrow = equation.find("->"); arrow != std::string::npos)
    subscripts = equation.substr(arrow + 2);
  Labels result = expand(subscripts, ellipsis_rank);
  for (const char label : result) {
    if (!has(all, label) || std::ranges::count(result, label) > 1) {
      fail("the result of \"{}\" has a subscript that is unknown or repeated", equation);
    }
  }
  return result;
}

/// Returns the size of each label. An axis that would only be repeated is dropped.
std::map<char, Shape> broadcast_terms(std::vector<Term>& terms) {
  std::map<char, Shape> sizes;
  for (const auto& [value, labels] : terms) {
    for (int axis = 0; axis < value.rank(); ++axis) {
      sizes[labels[axis]] = broadcast_shapes(value.sizes(), sizes[labels[axis]], {value.size(axis)});
    }
  }
  for (auto& [value, labels] : terms) {
    for (int axis = value.rank(); axis-- > 0;) {
      if (value.sizes().is_equal(value.size(axis), sizes[labels[axis]].front())) continue;
      value = squeeze(value, {axis});
      labels.erase(axis, 1);
    }
  }
  return sizes;
}

std::vector<Pairing> order_of(const std::vector<Term>& terms, const std::map<char, Shape>& sizes,
                              const Labels& wanted) {
  Shape extents;
  for (const auto& [label, size] : sizes) extents.push_back(size.front());
  const auto axes_of = [&](const Labels& labels) {
    AxisSet axes = 0;
    for (const char label : labels) axes |= AxisSet{1} << std::distance(sizes.begin(), sizes.find(label));
    return axes;
  };
  std::vector<AxisSet> operands(terms.size());
  std::ranges::transform(terms, operands.begin(), axes_of, &Term::labels);
  return contraction_order(terms.front().value.sizes(), extents, operands, axes_of(wanted));
}

/// Takes the diagonal of repeated labels, and sums over those that are not `needed`.
Term tidy(Term term, const Labels& needed) {
  for (int axis = term.value.rank() - 1; axis >= 0; --axis) {
    const char label = term.labels[axis];
    if (term.axis_of(label) != axis) {
      Shape shape = term.value.shape();
      shape[axis] = 1;
      term.value = take_along_axis(term.value, iota(*term.value.graph, shape, term.axis_of(label)), axis);
    } else if (!has(needed, label)) {
      term.value = sum(term.value, {axis});
    } else {
      continue;
    }
    term.value = squeeze(term.value, {axis});
    term.labels.erase(axis, 1);
  }
  return term;
}

Term contract(Term left, Term right, const Labels& needed) {
  left = tidy(left, needed + right.labels);
  right = tidy(right, needed + left.labels);
  DotAxes axes;
  Labels batch;
  Labels free;
  for (const char label : left.labels) {
    if (!has(right.labels, label)) {
      free += label;
      continue;
    }
    const bool kept = has(needed, label);
    if (kept) batch += label;
    (kept ? axes.left_batch : axes.left_contracted).push_back(left.axis_of(label));
    (kept ? axes.right_batch : axes.right_contracted).push_back(right.axis_of(label));
  }
  for (const char label : right.labels) {
    if (!has(left.labels, label)) free += label;
  }
  return {dot_general(left.value, right.value, axes), batch + free};
}

}  // namespace

Value einsum(std::string_view equation, const std::vector<Value>& operands) {
  std::string text(equation);
  std::erase(text, ' ');
  std::vector<Term> terms = parse_terms(std::string_view(text).substr(0, text.find("->")), operands);
  const Labels wanted = result_labels(text, terms);
  const std::map<char, Shape> sizes = broadcast_terms(terms);
  for (const auto& [first, second] : order_of(terms, sizes, wanted)) {
    const Term right = terms[second];
    terms.erase(terms.begin() + static_cast<std::ptrdiff_t>(second));
    Labels needed = wanted;
    for (std::size_t other = 0; other < terms.size(); ++other) needed += other != first ? terms[other].labels : "";
    terms[first] = contract(terms[first], right, needed);
  }
  const Term result = tidy(terms.front(), wanted);
  Axes order;
  for (const char label : wanted) order.push_back(result.axis_of(label));
  return transpose(result.value, order);
}

}  // namespace fusile::ops
