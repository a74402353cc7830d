"""FlexAttention's two higher-order operators, as attention with other scores. Neither pass stores those.

The backward pass differentiates `score_mod` itself, with the weights that follow from the saved log-sum-exp.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from fusile import Value, ops
from fusile.torch_backend.nodes import HAS_OWN_GRADIENT
from fusile.torch_backend.operators.call import Call, Operand, Unsupported, cast, widened
from fusile.torch_backend.score_functions import ScoreFunctions

# The side of the one block that stands for no block mask.
_UNBLOCKED = 1 << 30


def _unit_of_statistics(options: Mapping[str, Any]) -> float:
    """The operators give logarithms to the base 2, which the public function converts unless it knows this back end."""
    from torch.nn.attention.flex_attention import flex_attention as public

    return 1 if options.get("BACKEND") == "FLASH" and "FLASH" in public.__code__.co_consts else math.log(2)


def _listed_blocks(call: Call, lists: Sequence[Operand | None], count: Any) -> Value:
    """[batch, heads, blocks of queries, blocks of keys], from the partial and the full blocks of each row."""
    block, found = call.builder.iota([count, 1]), []
    for lengths, indices in lists[:2], lists[2:]:
        if lengths is not None and indices is not None:
            is_entry = call.iota(indices.shape[-1]) < call.fit(lengths.to(torch.int64), indices.shape[:-1])[..., None]
            found.append(ops.any(is_entry[..., None, :] & (indices.to(torch.int64)[..., None, :] == block), -1))
    listed = found[0] if len(found) == 1 else found[0] | call.like(found[1], found[0])
    return ops.reshape(listed, [*[1] * (4 - len(listed.shape)), *listed.shape])


def _block_conditions(call: Call, block_mask: Sequence[Any], shape: Sequence[Any], axes: Sequence[int]) -> list[Value]:
    """Besides the blocks themselves, the first and the last along each of `axes`, between which kernels then stay."""
    sides, sizes = {2: int(block_mask[-3]), 3: int(block_mask[-2])}, call.sizes(shape)
    if sides[3] == _UNBLOCKED:
        return []
    listed = _listed_blocks(call, block_mask[2:6], (sizes[3] + sides[3] - 1) // sides[3])

    def for_each_score(blocks: Value, along: Sequence[int]) -> Value:
        b, h, rows, columns = blocks.shape
        height, width = (sides[axis] if axis in along else 1 for axis in (2, 3))
        repeated = ops.broadcast_to(
            ops.reshape(blocks, [b, h, rows, 1, columns, 1]), [b, h, rows, height, columns, width]
        )
        scores = ops.reshape(repeated, [b, h, rows * height, columns * width])
        for axis in along:
            scores = ops.narrow(scores, axis, 0, sizes[axis])
        return call.fit(scores, shape)

    conditions = [for_each_score(listed, (2, 3))]
    for axis in axes:
        start = call.builder.iota(listed.shape, axis) * sides[axis]
        first = ops.min(ops.where(listed, start, sizes[axis]), axis, keepdims=True)
        end = ops.max(ops.where(listed, start + sides[axis], 0), axis, keepdims=True)
        position, across = call.builder.iota(sizes, axis), [5 - axis]
        conditions += [for_each_score(first, across) <= position, position < for_each_score(end, across)]
    return conditions


def _for_query_heads(call: Call, x: Operand, q: Operand, length: Any) -> Value:
    shared = ops.repeat(x.value, int(q.shape[1]) // int(x.shape[1]), 1)
    return call.broadcast(shared, [*q.shape[:2], length, int(x.shape[3])])


def _logits(
    call: Call,
    q: Operand,
    k: Operand,
    score_mod: fx.GraphModule,
    block_mask: Sequence[Any],
    scale: Any,
    captured: tuple[Sequence[Any], Sequence[Any]],
    bounded_axes: Sequence[int],
) -> Value:
    if k.shape[2] == 0 or k.dtype != q.dtype:
        raise Unsupported("it has no keys, or keys of another type than its queries")
    shape, dtype = [*q.shape[:3], k.shape[2]], widened(q.dtype)
    products = call.matmul(call.fit(q.value, q.shape), ops.swapaxes(_for_query_heads(call, k, q, k.shape[2]), 2, 3))
    functions = ScoreFunctions(call, shape)
    scores = functions.apply(score_mod, [cast(products, dtype) * call.value(scale, dtype)], captured[0])
    is_visible = ops.cast(functions.apply(block_mask[-1], [], captured[1]), "bool")
    for condition in _block_conditions(call, block_mask, shape, bounded_axes):
        is_visible = is_visible & condition
    return call.broadcast(ops.where(is_visible, cast(scores, dtype), -math.inf), shape)


def _attend(call: Call, logits: Value, shift: Value, q: Operand, v: Operand, length: Any) -> tuple[Value, Value]:
    """P·V and the row sum."""
    exponentials = ops.exp(logits - shift)
    row_sum = ops.sum(exponentials, -1, keepdims=True)
    weights = exponentials / ops.where(row_sum == 0, 1, row_sum)
    return cast(weights, v.dtype) @ _for_query_heads(call, v, q, length), row_sum


def flex_attention(
    call: Call,
    q: Operand,
    k: Operand,
    v: Operand,
    score_mod: fx.GraphModule,
    block_mask: Sequence[Any],
    scale: Any,
    options: Mapping[str, Any],
    of_scores: Sequence[Any] = (),
    of_mask: Sequence[Any] = (),
) -> list[Any]:
    logits = _logits(call, q, k, score_mod, block_mask, scale, (of_scores, of_mask), [3])
    row_max = ops.max(logits, -1, keepdims=True)
    product, row_sum = _attend(call, logits, row_max, q, v, k.shape[2])
    is_blind = row_max == -math.inf
    statistics = ops.where(is_blind, row_max, row_max + ops.log(row_sum)), row_max
    return [ops.where(is_blind, 0, product), *(ops.squeeze(x / _unit_of_statistics(options), -1) for x in statistics)]


def flex_attention_backward(
    call: Call,
    q: Operand,
    k: Operand,
    v: Operand,
    output: Operand,
    log_sum_exp: Operand,
    of_output: Operand | None,
    of_log_sum_exp: Operand | None,
    score_mod: fx.GraphModule,
    _: fx.GraphModule,
    block_mask: Sequence[Any],
    scale: Any,
    options: Mapping[str, Any],
    of_scores: Sequence[Any] = (),
    of_mask: Sequence[Any] = (),
) -> list[Any]:
    if options.get(HAS_OWN_GRADIENT):
        raise Unsupported("its score_mod detaches a value, or defines a gradient of its own")
    q, k, v = (x.varied() for x in (q, k, v))
    learned = {i: of_scores[i].varied() for i, example in enumerate(call.example[3]) if isinstance(example, Tensor)}
    captured = [learned.get(i, x) for i, x in enumerate(of_scores)]
    logits = _logits(call, q, k, score_mod, block_mask, scale, (captured, of_mask), [2, 3])

    def per_row(x: Operand) -> Value:
        return call.fit(x.to(widened(q.dtype)), q.shape[:3])[..., None]

    unit = _unit_of_statistics(options)
    shift = ops.where(per_row(log_sum_exp) == -math.inf, 0, per_row(log_sum_exp) * unit)
    product, row_sum = _attend(call, logits, shift, q, v, k.shape[2])
    weighting = call.value(0 if of_output is None else of_output, v.dtype)
    outputs, cotangents = [product], [call.broadcast(weighting, output.shape)]
    # With that shift the row sum is one, so its cotangent is that of its logarithm.
    if of_log_sum_exp is not None:
        outputs.append(row_sum)
        cotangents.append(per_row(of_log_sum_exp) / unit)
    one = ops.broadcast_to(call.value(1, widened(q.dtype)), row_sum.shape)
    saved = [(product, call.like(output.value, product)), (row_sum, one)]
    gradients = ops.gradients(outputs, cotangents, [x.value for x in (q, k, v, *learned.values())], saved=saved)
    return [*gradients[:3], dict(zip(learned, gradients[3:], strict=True))]


FLEX_RULES: dict[str, Callable[..., list[Any]]] = {
    "flex_attention": flex_attention,
    "flex_attention_backward": flex_attention_backward,
}
