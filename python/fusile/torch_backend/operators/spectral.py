"""Complex numbers and Fourier transforms."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from fusile import Value, ops
from fusile.torch_backend.operators.call import Call, Operand, aten, cast, rule, widened

rule(aten.view_as_real.default)(lambda call, z: ops.as_real(z.value))
rule(aten.view_as_complex.default)(lambda call, pairs: ops.as_complex(pairs.value))
rule(aten._conj.default, aten._conj_physical.default, aten.conj_physical.default)(lambda call, z: ops.conj(z.value))


@rule(aten.complex.default)
def _complex(call: Call, real: Operand, imag: Operand) -> Value:
    return ops.complex(call.fit(real.value, call.shape), call.fit(imag.value, call.shape))


@rule(aten.polar.default)
def _polar(call: Call, magnitude: Operand, angle: Operand) -> Value:
    return ops.polar(call.fit(magnitude.value, call.shape), call.fit(angle.value, call.shape))


@rule(aten.angle.default)
def _angle(call: Call, z: Operand) -> Value:
    if z.dtype.is_complex:
        return ops.angle(z.value)
    # PyTorch gives a real -0 the angle 0.
    x = z.to(widened(call.dtype))
    return ops.where(x != x, x, ops.where(x < 0, call.value(math.pi, widened(call.dtype)), 0))


def _normalized(call: Call, x: Value, points: Sequence[Any], normalization: int, *, is_inverse: bool) -> Value:
    """PyTorch divides by the number of points to the power `normalization / 2`. Fusile's inverses divide by it once."""
    halves = (2 if is_inverse else 0) - normalization
    if halves == 0:
        return x
    count = call.value(math.prod(points), torch.float64)
    factor = ops.sqrt(count) if abs(halves) == 1 else count
    return x * cast(factor if halves > 0 else 1 / factor, call.dtype)


@rule(aten._fft_c2c.default)
def _fft_c2c(call: Call, z: Operand, dims: Sequence[int], normalization: int, forward: bool) -> Value:
    result = z.value
    for dim in reversed(dims):
        result = (ops.fft if forward else ops.ifft)(result, axis=dim)
    return _normalized(call, result, [z.shape[dim] for dim in dims], normalization, is_inverse=not forward)


@rule(aten._fft_r2c.default)
def _fft_r2c(call: Call, x: Operand, dims: Sequence[int], normalization: int, onesided: bool) -> Value:
    result = (ops.rfft if onesided else ops.fft)(x.value, axis=dims[-1])
    for dim in reversed(dims[:-1]):
        result = ops.fft(result, axis=dim)
    return _normalized(call, result, [x.shape[dim] for dim in dims], normalization, is_inverse=False)


@rule(aten._fft_c2r.default)
def _fft_c2r(call: Call, z: Operand, dims: Sequence[int], normalization: int, last_dim_size: Any) -> Value:
    result = z.value
    for dim in dims[:-1]:
        result = ops.ifft(result, axis=dim)
    result = ops.irfft(result, call.size(last_dim_size), dims[-1])
    return _normalized(call, result, [call.shape[dim] for dim in dims], normalization, is_inverse=True)
