// jit, grad, jvp and vmap: they trace a function, and queue what becomes of it.
#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "autodiff/derivatives.h"
#include "frontend/tensor/derivatives.h"
#include "frontend/tensor/promotion.h"
#include "support/fork.h"

namespace fusile {
namespace {

using lazy::Sight;

/// What a function did for each set of types.
class Recordings {
 public:
  struct Recording {
    std::shared_ptr<const lazy::Operation> call;
    Tensors captured;
    std::vector<bool> are_weak;
  };

  Recording of(const TensorFunction& function, const Tensors& arguments) {
    lazy::Fingerprint print;
    for (const Tensor& argument : arguments) {
      print.add(argument.impl()->type);
      print.add(argument.impl()->is_weak);
      print.add(static_cast<int>(argument.device().kind));
      print.add(argument.device().ordinal);
    }
    const Digest key = print.digest();
    {
      const std::scoped_lock lock(mutex_);
      if (const auto known = recordings_.find(key); known != recordings_.end()) return known->second;
    }
    const lazy::Traced traced = lazy::trace(function, arguments, Sight::TypesOnce);
    const lazy::Operation call{
        .name = "jit", .role = lazy::Role::Call, .bodies = {traced.function}, .results = traced.results};
    const Recording recording{std::make_shared<const lazy::Operation>(call), traced.captured, traced.are_weak};
    decltype(recordings_) dropped;  // Freed after the lock.
    const std::scoped_lock lock(mutex_);
    if (recordings_.size() == kMostRecordings) dropped.swap(recordings_);
    return recordings_.try_emplace(key, recording).first->second;
  }

 private:
  static constexpr std::size_t kMostRecordings = 1024;

  Mutex mutex_;
  std::unordered_map<Digest, Recording, lazy::DigestHash> recordings_;
};

std::vector<std::size_t> positions_among(const Tensors& arguments, const Positions& given) {
  std::vector<std::size_t> positions = given.value_or(std::vector<std::size_t>());
  for (std::size_t i = 0; i < arguments.size() && !given; ++i) {
    if (autodiff::is_differentiable(arguments[i].dtype())) positions.push_back(i);
  }
  for (const std::size_t position : positions) {
    if (position >= arguments.size()) fail("grad: there is no argument {} among {}", position, arguments.size());
    if (std::ranges::count(positions, position) > 1) fail("grad: argument {} is given twice", position);
    const DType dtype = arguments[position].dtype();
    if (!autodiff::is_differentiable(dtype)) fail("grad: there is no gradient for a tensor of {}", name_of(dtype));
  }
  return positions;
}

}  // namespace

TensorFunction jit(TensorFunction function) {
  return [function = std::move(function), recordings = std::make_shared<Recordings>()](const Tensors& arguments) {
    if (lazy::current_trace() || std::ranges::any_of(arguments, is_traced)) return function(arguments);
    const auto [call, captured, are_weak] = recordings->of(function, arguments);
    // They belong to a function that another thread is tracing.
    if (std::ranges::any_of(captured, is_traced))
      return lazy::replay(*call->bodies.front(), lazy::joined(arguments, captured));
    Tensors operands = lazy::joined(arguments, captured);
    // The call itself waits. By the time that it runs, a loop has let go of its old arguments, and it works in place.
    evaluate(operands);
    Tensors results = lazy::enqueue(call, std::move(operands));
    for (std::size_t i = 0; i < results.size(); ++i) results[i].impl()->is_weak = are_weak[i];
    return results;
  };
}

TensorFunction value_and_grad(TensorFunction function, Positions by) {
  return [function = std::move(function), by = std::move(by)](const Tensors& arguments) {
    const std::vector<std::size_t> positions = positions_among(arguments, by);
    const lazy::Traced traced = lazy::trace_varying(function, arguments, positions);
    const std::vector<lazy::TensorType>& results = traced.results;
    if (results.empty() || !results.front().shape.empty() || !is_float(results.front().dtype)) {
      fail("grad: the function must give a real scalar, got {}", results.empty() ? "nothing" : results.front().text());
    }
    const Tensor one = lazy::as_constant(1, results.front().dtype);
    return lazy::pull_back(traced.function, lazy::joined(arguments, traced.captured), positions, {one});
  };
}

TensorFunction grad(TensorFunction function, Positions by) {
  TensorFunction both = value_and_grad(std::move(function), by);
  return [both = std::move(both), by = std::move(by)](const Tensors& arguments) {
    const Tensors all = both(arguments);
    return lazy::part_of(all, all.size() - positions_among(arguments, by).size());
  };
}

std::pair<Tensors, Tensors> jvp(const TensorFunction& function, const Tensors& arguments, const Tensors& tangents) {
  if (tangents.size() != arguments.size()) fail("jvp: expected {} tangents, got {}", arguments.size(), tangents.size());
  lazy::Changes changes;
  for (const Tensor& argument : arguments) {
    Tensor tangent = tangents[changes.size()];
    if (!autodiff::is_differentiable(argument.dtype()))
      fail("jvp: a tensor of {} has no tangent", name_of(argument.dtype()));
    if (tangent.impl()->is_weak) tangent = lazy::convert(tangent, argument.dtype());
    if (tangent.impl()->type != argument.impl()->type) {
      fail("jvp: tangent {} is {}, but its argument is {}", changes.size(), tangent.impl()->type.text(),
           argument.impl()->type.text());
    }
    changes.emplace_back(tangent);
  }
  const lazy::Traced traced = lazy::trace_varying(function, arguments, positions_among(arguments, {}));
  const Tensors all = lazy::push_forward(traced.function, lazy::joined(arguments, traced.captured), changes);
  return {lazy::part_of(all, 0, traced.results.size()), lazy::part_of(all, traced.results.size())};
}

Tensors hvp(const TensorFunction& function, const Tensors& arguments, const Tensors& vectors) {
  return jvp(grad(function), arguments, vectors).second;
}

TensorFunction vmap(TensorFunction function, std::vector<std::optional<i64>> axes) {
  return [function = std::move(function), axes = std::move(axes)](const Tensors& arguments) {
    if (!axes.empty() && axes.size() != arguments.size())
      fail("vmap: expected {} axes, got {}", arguments.size(), axes.size());
    std::optional<i64> count;
    Tensors batches = arguments;
    Tensors members = arguments;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      const std::optional<i64> axis = axes.empty() ? 0 : axes[i];
      if (!axis) continue;
      const lazy::Node& given = *arguments[i].impl();
      if (*axis < -arguments[i].ndim() || *axis >= arguments[i].ndim())
        fail("vmap: {} has no axis {}", given.type.text(), *axis);
      if (*axis != 0) batches[i] = moveaxis(arguments[i], *axis, 0);
      const Extents& shape = batches[i].shape();
      if (count.value_or(shape.front()) != shape.front())
        fail("vmap: the mapped axes have {} and {} elements", *count, shape.front());
      count = shape.front();
      members[i] = lazy::stand_in({given.type.dtype, lazy::part_of(shape, 1)}, given.device);
    }
    if (!count) fail("vmap: no argument has an axis to map");
    const lazy::Traced traced = lazy::trace(function, members, Sight::Types);
    return lazy::vectorize(traced.function, lazy::joined(batches, traced.captured), *count);
  };
}

Tensor stop_gradient(const Tensor& x) {
  return lazy::enqueue(
      {.name = "stop_gradient", .role = lazy::Role::Detached}, {x},
      [](const lazy::RuleCall& in) { return autodiff::stop_gradient(in[0]); }, x.impl()->is_weak);
}

}  // namespace fusile
