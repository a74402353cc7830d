"""torch.cond, torch.while_loop, scan and associative_scan, whose bodies are graphs of their own."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy
import torch
from torch import Tensor

from fusile import Value, ops
from fusile.torch_backend.layout import typical
from fusile.torch_backend.operators.call import Call, Operand, Unsupported
from fusile.torch_backend.sizes import expression_of

# Translates a graph for these arguments, and gives its results. A number may come as an int64 scalar.
Body = Callable[..., Sequence[Value]]

# With more steps and fewer rows than these, PyTorch's tree of whole-tensor operations beats a step at a time.
_LONG_SCANS = {"cpu": (8192, 64), "cuda": (32768, 1024)}

_RELATIONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def _truth_of_sizes(call: Call, expression: Any) -> Value:
    """Unlike a scalar that the caller passes, it can be decided when the graph is traced."""
    if isinstance(expression, sympy.And | sympy.Or):
        join = operator.and_ if isinstance(expression, sympy.And) else operator.or_
        return functools.reduce(join, [_truth_of_sizes(call, part) for part in expression.args])
    if isinstance(expression, sympy.Not):
        return ~_truth_of_sizes(call, expression.args[0])
    if expression in (sympy.true, sympy.false):
        return call.builder.constant(np.array(bool(expression)))
    if expression.is_Relational and all(side.is_integer for side in expression.args):
        left, right = (call.builder.constant(call.size(side)) for side in expression.args)
        truth: Value = _RELATIONS[expression.rel_op](left, right)
        return truth
    return call.pass_scalar(expression) != 0


def to_value(call: Call, x: Any) -> Value:
    if isinstance(x, Operand):
        return x.value
    if isinstance(x, bool | torch.SymBool):
        return _truth_of_sizes(call, expression_of(x))
    if isinstance(x, int | torch.SymInt):
        return call.value(x, torch.int64)
    raise Unsupported("a branch or a loop may pass only tensors and integers")


def _carried(call: Call, values: Sequence[Value]) -> list[Value]:
    """With their sizes spelled alike in each trip. PyTorch lets none of them change."""
    pairs = zip(values, call.example, strict=False)
    return [call.broadcast(x, example.shape) if isinstance(example, Tensor) else x for x, example in pairs]


def cond(call: Call, predicate: Any, if_true: Body, if_false: Body, operands: Sequence[Any]) -> Sequence[Value]:
    holds = ops.cast(to_value(call, predicate), "bool")
    return ops.cond(holds, lambda: if_true(*operands), lambda: if_false(*operands))


def while_loop(
    call: Call, goes_on: Body, body: Body, initial: Sequence[Any], captured: Sequence[Any]
) -> Sequence[Value]:
    return ops.while_loop(
        lambda *carried: goes_on(*carried, *captured)[0],
        lambda *carried: _carried(call, body(*carried, *captured)),
        _carried(call, [to_value(call, x) for x in initial]),
    )


def scan(
    call: Call, body: Body, initial: Sequence[Operand], scanned: Sequence[Operand], captured: Sequence[Any]
) -> Sequence[Value]:
    def step(*arguments: Value) -> list[Value]:
        results = body(*arguments, *captured)
        return [*_carried(call, results[: len(initial)]), *results[len(initial) :]]

    return ops.scan(step, _carried(call, [x.value for x in initial]), [x.value for x in scanned])


def associative_scan(call: Call, combine: Body, scanned: Sequence[Operand], captured: Sequence[Any]) -> Sequence[Value]:
    """One step after the other, in a fold whose rows are all the other axes."""
    first = scanned[0].example
    if any(x.dtype in (torch.float16, torch.bfloat16) for x in scanned):
        raise Unsupported("each step would round its 16-bit result")
    most_steps, fewest_rows = _LONG_SCANS[first.device.type]
    if typical(first.shape[0]) > most_steps and typical(math.prod(first.shape[1:])) < fewest_rows:
        raise Unsupported("so few, long rows are faster as a tree")
    count = len(scanned)

    def step(*arguments: Value) -> list[Value]:
        before, slices, position = arguments[:count], arguments[count:-1], arguments[-1]
        combined = combine(*before, *slices, *captured)
        results = [ops.where(position == 0, x, call.like(y, x)) for x, y in zip(slices, combined, strict=True)]
        return [*results, *results]

    zeros = [ops.broadcast_to(call.value(0, x.dtype), x.value.shape[1:]) for x in scanned]
    return ops.scan(step, zeros, [*(x.value for x in scanned), call.iota(first.shape[0])])[count:]


CONTROL_RULES: dict[str, Callable[..., Sequence[Value]]] = {
    rule.__name__: rule for rule in (cond, while_loop, scan, associative_scan)
}
