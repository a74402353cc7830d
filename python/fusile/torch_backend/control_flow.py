"""torch.cond, torch.while_loop and scan, whose bodies are graphs of their own."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy
import torch
from torch import Tensor

from fusile import Value, ops
from fusile.torch_backend.operators.call import Call, Operand, Unsupported
from fusile.torch_backend.sizes import expression_of

# Translates a graph for these arguments, and gives its results. A number may come as an int64 scalar.
Body = Callable[..., Sequence[Value]]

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


CONTROL_RULES: dict[str, Callable[..., Sequence[Value]]] = {"cond": cond, "while_loop": while_loop, "scan": scan}
