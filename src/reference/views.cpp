#include "reference/views.h"

#include "reference/arithmetic.h"

namespace fusile::reference {
namespace {

/// Where the positions of `smaller` lie in a row-major tensor of the shape `larger`.
Addressing placement(const Extents& smaller, const Extents& larger, const Extents& starts, const Extents& steps) {
  Addressing addressing = row_major(larger);
  if (count_of(smaller) == 0) return addressing;
  for (std::size_t axis = 0; axis < larger.size(); ++axis) {
    addressing.offset += starts[axis] * addressing.strides[axis];
    // A step that is never taken may be large enough to overflow.
    addressing.strides[axis] *= smaller[axis] > 1 ? steps[axis] : 0;
  }
  return addressing;
}

/// For each selected element, in row-major order, its offset in `data`.
std::vector<i64> selected_offsets(const Node& node, const Tensor& data, Operands indices) {
  const std::vector<int>& result_axes = node.get<GatherAxes>().result_axes;
  const Extents& shape = indices.front()->shape;
  const Extents strides = row_major(data.shape).strides;

  std::vector<i64> offsets(count_of(shape), 0);
  Addressing followed{.strides = Extents(shape.size(), 0)};
  std::size_t next_index = 0;
  for (std::size_t axis = 0; axis < result_axes.size(); ++axis) {
    if (result_axes[axis] != GatherAxes::kIndexed) {
      followed.strides[result_axes[axis]] += strides[axis];
      continue;
    }
    const Tensor& tensor = *indices[next_index++];
    const i64 size = data.shape[axis];
    const bool is_uint64 = tensor.dtype == DType::UInt64;
    const std::vector<i64>& values = tensor.as<i64>();
    for (std::size_t i = 0; i < values.size(); ++i) {
      const i64 index = values[i];
      if (index >= size || index < (is_uint64 ? 0 : -size)) {
        fail("\"{}\": the index {} is out of range for an axis of size {}", display_name(node),
             is_uint64 ? std::to_string(static_cast<std::uint64_t>(index)) : std::to_string(index), size);
      }
      offsets[i] += (index < 0 ? index + size : index) * strides[axis];
    }
  }
  walk(shape, row_major(shape), followed, [&](i64 i, i64 base) { offsets[i] += base; });
  return offsets;
}

}  // namespace

Tensor iota(const Extents& shape, int axis) {
  Tensor result(DType::Int64, shape);
  Addressing along{.strides = Extents(shape.size(), 0)};
  along.strides[axis] = 1;
  std::vector<i64>& values = result.as<i64>();
  walk(shape, row_major(shape), along, [&](i64 element, i64 position) { values[element] = position; });
  return result;
}

Tensor transpose(const Tensor& source, std::span<const int> axes) {
  const Addressing dense = row_major(source.shape);
  Addressing from;
  Extents shape;
  for (const int axis : axes) {
    from.strides.push_back(dense.strides[axis]);
    shape.push_back(source.shape[axis]);
  }
  return read_strided(source, from, shape);
}

Tensor broadcast(const Tensor& source, const Extents& shape) {
  Addressing from = row_major(source.shape);
  for (std::size_t axis = 0; axis < source.shape.size(); ++axis) {
    if (source.shape[axis] == 1) from.strides[axis] = 0;
  }
  from.strides.insert(from.strides.begin(), shape.size() - source.shape.size(), 0);
  return read_strided(source, from, shape);
}

Tensor slice(const Tensor& source, const Extents& starts, const Extents& steps, const Extents& shape) {
  return read_strided(source, placement(shape, source.shape, starts, steps), shape);
}

Tensor pad(const Tensor& source, const Tensor& fill, const Extents& starts, const Extents& steps,
           const Extents& shape) {
  Tensor result = broadcast(fill, shape);
  write_strided(result, placement(source.shape, shape, starts, steps), source);
  return result;
}

Tensor concat(Operands parts, int axis, const Extents& shape) {
  Tensor result(parts.front()->dtype, shape);
  Addressing to = row_major(shape);
  for (const Tensor* part : parts) {
    write_strided(result, to, *part);
    to.offset += part->shape[axis] * to.strides[axis];
  }
  return result;
}

Tensor set_slice(Tensor data, const Tensor& updates, const Extents& starts, const Extents& steps) {
  write_strided(data, placement(updates.shape, data.shape, starts, steps), updates);
  return data;
}

Tensor gather(const Node& node, const Tensor& data, Operands indices) {
  const std::vector<i64> offsets = selected_offsets(node, data, indices);
  Tensor result(data.dtype, indices.front()->shape);
  std::visit(
      [&]<typename T>(std::vector<T>& written) {
        const std::vector<T>& read = data.as<T>();
        for (std::size_t i = 0; i < offsets.size(); ++i) written[i] = read[offsets[i]];
      },
      result.elements);
  return result;
}

Tensor scatter(const Node& node, Tensor data, const Tensor& updates, Operands indices) {
  const std::vector<i64> offsets = selected_offsets(node, data, indices);
  std::visit(
      [&]<typename T>(std::vector<T>& written) {
        const std::vector<T>& read = updates.as<T>();
        const std::optional<Reducer> reducer = node.get<GatherAxes>().reducer;
        for (std::size_t i = 0; i < offsets.size(); ++i) {
          T& element = written[offsets[i]];
          element = reducer ? apply(combiner_of(*reducer), data.dtype, element, read[i]) : read[i];
        }
      },
      data.elements);
  return data;
}

}  // namespace fusile::reference
