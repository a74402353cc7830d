"""Arithmetic, comparisons, activations and casts, with PyTorch's type promotion.

One operation on 16-bit floats stays in their type: Fusile computes it in float32 anyway, and rounds only what it
stores. A function of several steps is widened and rounded once, as in PyTorch.
"""

import math
import operator
import struct
from collections.abc import Callable
from typing import Any

import torch

from fusile import Value, ops
from fusile.torch_backend.operators.call import (
    DTYPE_NAMES,
    Call,
    Operand,
    Unsupported,
    aten,
    cast,
    prims,
    rule,
    widened,
)


def _is_exact(number: Any, dtype: torch.dtype) -> bool:
    """Whether a 16-bit float holds the number."""
    if not isinstance(number, int | float):
        return False
    if math.isinf(number):
        return True
    if dtype == torch.float16:
        return abs(number) <= 65504 and struct.unpack("e", struct.pack("e", number))[0] == number
    mantissa, exponent = math.frexp(number)
    return (mantissa * 256).is_integer() and abs(exponent) < 126


def _arithmetic_type(call: Call, *operands: Any) -> torch.dtype:
    """The result's type, unless a scalar would be rounded to it: PyTorch takes scalars in float32."""

    def fits(x: Any) -> bool:
        if isinstance(x, Operand):
            return x.rank > 0 or x.dtype == call.dtype
        return _is_exact(x, call.dtype)

    return call.dtype if widened(call.dtype) == call.dtype or all(map(fits, operands)) else torch.float32


def _values(call: Call, dtype: torch.dtype, *operands: Any) -> list[Value]:
    return [call.fit(call.value(x, dtype), call.shape) for x in operands]


def _arithmetic(call: Call, *operands: Any) -> list[Value]:
    return _values(call, _arithmetic_type(call, *operands), *operands)


def _is_one(number: Any) -> bool:
    return isinstance(number, int | float) and number == 1


@rule(aten.add.Tensor, aten.add.Scalar)
def _add(call: Call, a: Any, b: Any, alpha: Any = 1) -> Value:
    x, y, factor = _arithmetic(call, a, b, alpha)
    if call.dtype == torch.bool:
        return x | (y & factor)
    return x + (y if _is_one(alpha) else y * factor)


@rule(aten.sub.Tensor, aten.sub.Scalar)
def _subtract(call: Call, a: Any, b: Any, alpha: Any = 1) -> Value:
    x, y, factor = _arithmetic(call, a, b, alpha)
    return x - (y if _is_one(alpha) else y * factor)


@rule(aten.rsub.Tensor, aten.rsub.Scalar)
def _subtract_from(call: Call, a: Any, b: Any, alpha: Any = 1) -> Value:
    return _subtract(call, b, a, alpha)


@rule(aten.mul.Tensor, aten.mul.Scalar)
def _multiply(call: Call, a: Any, b: Any) -> Value:
    x, y = _arithmetic(call, a, b)
    return x & y if call.dtype == torch.bool else x * y


@rule(aten.floor_divide.default, aten.floor_divide.Scalar)
def _floor_divide(call: Call, a: Any, b: Any) -> Value:
    x, y = _values(call, widened(call.dtype), a, b)
    return x // y


@rule(aten.true_divide.Tensor, aten.true_divide.Scalar)
@rule(aten.div.Tensor, aten.div.Scalar, aten.div.Tensor_mode, aten.div.Scalar_mode)
def _divide(call: Call, a: Any, b: Any, *, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        return _floor_divide(call, a, b)
    x, y = _arithmetic(call, a, b)
    if rounding_mode is None or not call.dtype.is_floating_point:
        return x / y
    # PyTorch rounds a 16-bit quotient first, which may make it a whole number.
    wide = widened(call.dtype)
    return ops.trunc(cast(cast(x, wide) / cast(y, wide), call.dtype))


@rule(aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor)
def _remainder(call: Call, a: Any, b: Any) -> Value:
    x, y = _values(call, call.dtype, a, b)
    rest = ops.fmod(x, y)
    # PyTorch gives a zero the dividend's sign.
    return ops.where(rest == 0, rest, x % y) if call.dtype.is_floating_point else x % y


@rule(aten.pow.Tensor_Tensor, aten.pow.Tensor_Scalar, aten.pow.Scalar)
def _power(call: Call, base: Any, exponent: Any) -> Value:
    x, y = _arithmetic(call, base, exponent)
    if call.dtype.is_complex and not (isinstance(exponent, int) and exponent >= 0):
        return x**y
    if call.dtype.is_floating_point:
        # PyTorch takes roots for these two, which differ from powers at -∞.
        is_root = isinstance(exponent, float) and abs(exponent) == 0.5
        return x**y if not is_root else ops.sqrt(x) if exponent > 0 else 1 / ops.sqrt(x)
    if not isinstance(exponent, int) or exponent < 0:
        raise Unsupported("Fusile raises integers only to constant powers that are not negative")
    result = call.value(1, call.dtype)
    for bit in f"{exponent:b}":
        result = result * result * x if bit == "1" else result * result
    return result


def _sign_bit(x: Value, dtype: torch.dtype) -> Value:
    return ops.bitcast(x, f"int{8 * dtype.itemsize}") < 0 if dtype.is_floating_point else x < 0


@rule(aten.signbit.default)
def _signbit(call: Call, x: Operand) -> Value:
    return _sign_bit(x.value, x.dtype)


@rule(aten.copysign.Tensor, aten.copysign.Scalar)
def _copysign(call: Call, a: Any, b: Any) -> Value:
    x, y = _values(call, call.dtype, a, b)
    return ops.where(_sign_bit(y, call.dtype), -abs(x), abs(x))


def _in_result_type(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda call, *operands: function(*_values(call, call.dtype, *operands))


def _comparison(function: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    def compare(call: Call, a: Operand, b: Any) -> Value:
        if isinstance(b, Operand):
            dtype = torch.result_type(a.example, b.example)
        else:
            kind = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}.get(type(b), b)
            dtype = torch.result_type(a.example, kind)
        return function(*_values(call, torch.uint8 if dtype == torch.bool else dtype, a, b))

    return compare


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    rule(getattr(aten, _name).Tensor, getattr(aten, _name).Scalar)(_comparison(getattr(operator, _name)))

for _name in (
    *("sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "erf", "sigmoid", "relu", "silu"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh"),
    *("floor", "ceil", "round", "trunc", "minimum", "maximum"),
):
    rule(getattr(aten, _name).default)(_in_result_type(getattr(ops, _name)))

for _packet, _function in (
    (aten.bitwise_and, operator.and_),
    (aten.bitwise_or, operator.or_),
    (aten.bitwise_xor, operator.xor),
):
    rule(_packet.Tensor, _packet.Scalar, _packet.Scalar_Tensor)(_in_result_type(_function))

for _packet, _method, _function in (
    (aten.bitwise_left_shift, aten.__lshift__, operator.lshift),
    (aten.bitwise_right_shift, aten.__rshift__, operator.rshift),
):
    _overloads = (_packet.Tensor, _packet.Tensor_Scalar, _packet.Scalar_Tensor, _method.Tensor, _method.Scalar)
    rule(*_overloads)(_in_result_type(_function))

rule(aten.neg.default)(_in_result_type(operator.neg))
rule(aten.abs.default)(lambda call, x: abs(x.value))
rule(aten.reciprocal.default)(_in_result_type(lambda x: 1 / x))
rule(aten.rsqrt.default)(_in_result_type(lambda x: 1 / ops.sqrt(x)))
rule(aten.fmod.Tensor, aten.fmod.Scalar)(_in_result_type(ops.fmod))
rule(aten.fmin.default)(_in_result_type(lambda x, y: ops.where((y != y) | (x < y), x, y)))
rule(aten.fmax.default)(_in_result_type(lambda x, y: ops.where((y != y) | (x > y), x, y)))
rule(aten.bitwise_not.default, aten.logical_not.default)(_in_result_type(operator.invert))
rule(aten.logical_and.default)(_in_result_type(operator.and_))
rule(aten.logical_or.default)(_in_result_type(operator.or_))
rule(aten.logical_xor.default)(_in_result_type(operator.xor))

rule(aten.isnan.default)(lambda call, x: ops.isnan(x.value))
rule(aten.isinf.default)(lambda call, x: ops.isinf(x.value))
rule(aten.gelu.default)(lambda call, x, approximate="none": ops.gelu(x.value, approximate == "tanh"))


@rule(aten.round.decimals)
def _round_to_decimals(call: Call, x: Operand, *, decimals: int) -> Value:
    scale = 10.0 ** abs(decimals)
    return ops.rint(x.wide() * scale) / scale if decimals >= 0 else ops.rint(x.wide() / scale) * scale


def _rounded_once(function: Callable[..., Value]) -> Callable[..., Value]:
    """`function` takes the widened operand, and the operator's other arguments as they are."""

    def translate(call: Call, x: Operand, *parameters: Any) -> Value:
        return function(x.to(widened(call.dtype)), *parameters)

    return translate


def _elu(x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    return ops.where(x > 0, x * scale, ops.expm1(x * input_scale) * (alpha * scale))


rule(aten.exp2.default)(_rounded_once(lambda x: 2**x))
rule(aten.elu.default)(_rounded_once(_elu))
rule(aten.leaky_relu.default)(_rounded_once(lambda x, slope=0.01: ops.where(x > 0, x, x * slope)))


@rule(aten.sign.default)
def _sign(call: Call, x: Operand) -> Value:
    if x.dtype == torch.bool:
        return x.value
    return ops.cast(x.value > 0, "int8") - ops.cast(x.value < 0, "int8")


@rule(aten.clamp.default, aten.clamp.Tensor)
def _clamp(call: Call, x: Operand, min: Any = None, max: Any = None) -> Value:
    (result,) = _values(call, call.dtype, x)
    if min is not None:
        result = ops.maximum(result, *_values(call, call.dtype, min))
    if max is not None:
        result = ops.minimum(result, *_values(call, call.dtype, max))
    return result


@rule(aten.hardtanh.default)
def _hardtanh(call: Call, x: Operand, min_val: Any = -1, max_val: Any = 1) -> Value:
    return _clamp(call, x, min_val, max_val)


@rule(aten.where.self)
def _where(call: Call, condition: Operand, a: Operand, b: Operand) -> Value:
    return ops.where(*_values(call, torch.bool, condition), *_values(call, call.dtype, a, b))


@rule(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def _masked_fill(call: Call, x: Operand, mask: Operand, fill: Any) -> Value:
    return _where(call, mask, fill, x)


@rule(aten._to_copy.default, aten.clone.default, aten.lift_fresh_copy.default, prims.convert_element_type.default)
def _convert(call: Call, x: Operand, *_: Any, **__: Any) -> Value:
    return converted(x, call.dtype)


@rule(aten.copy.default)
def _copy(call: Call, destination: Operand, source: Operand, non_blocking: bool = False) -> Value:
    return converted(source, call.dtype)


def converted(x: Operand, dtype: torch.dtype) -> Value:
    # PyTorch wraps a float into a narrow integer type by way of int64, and Fusile would saturate it.
    is_inexact = x.dtype.is_floating_point or x.dtype.is_complex
    wraps = is_inexact and not dtype.is_floating_point and dtype != torch.bool and dtype.itemsize < 4
    return ops.cast(cast(x.value, torch.int64) if wraps else x.value, DTYPE_NAMES[dtype])
