"""Bilinear and bicubic resizing of bytes, to the bit as in eager PyTorch, whose decompositions round otherwise.

Eager resizes the rows and then the columns, with weights in 16-bit fixed point, and rounds to bytes after each.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._decomp import decompositions
from torch._prims_common import suggest_memory_format
from torch.fx.experimental.symbolic_shapes import guard_or_false

_CUBIC_SHARPNESS = -0.75
_MOST_FRACTION_BITS = 22


def _cubic_weights(fraction: Tensor) -> list[Tensor]:
    a = _CUBIC_SHARPNESS
    near = [((a + 2) * x - (a + 3)) * x * x + 1 for x in (fraction, 1 - fraction)]
    far = [((a * x - 5 * a) * x + 8 * a) * x - 4 * a for x in (1 + fraction, 2 - fraction)]
    return [far[0], *near, far[1]]


def _taps(
    x: Tensor, old: Any, new: Any, scale: Any, align_corners: bool, is_cubic: bool
) -> list[tuple[Tensor, Tensor]]:
    """The pixel that each tap reads for each new one, and its weight."""
    real = functools.partial(x.new_full, (), dtype=torch.float64)
    targets = torch.arange(new, device=x.device).double()
    if align_corners:
        positions = real(old - 1) / real(new - 1).clamp(min=1) * targets
    else:
        positions = (real(1 / scale) if scale and scale > 0 else real(old) / real(new)) * (targets + 0.5) - 0.5
    if not is_cubic:
        positions = positions.clamp(min=0)
    before = positions.float().floor().long().clamp(max=old - 1)
    fraction = (positions - before).clamp(0, 1)
    weights = _cubic_weights(fraction) if is_cubic else [1 - fraction, fraction]
    return [((before + n).clamp(0, old - 1), weight) for n, weight in enumerate(weights, 1 - len(weights) // 2)]


def _resize_axis(x: Tensor, axis: int, taps: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    pixels, weights = map(list, zip(*taps, strict=True))
    # At the edges several taps read one pixel, and are added up before they are rounded.
    largest = weights[0]
    for n in range(1, len(taps)):
        repeats = pixels[n] == pixels[n - 1]
        weights[n], weights[n - 1] = weights[n] + weights[n - 1] * repeats, weights[n - 1] * ~repeats
        largest = largest.maximum(weights[n])
    # As many bits as leave the largest weight within an int16.
    units = 2 << torch.arange(_MOST_FRACTION_BITS, device=x.device)
    bits = (largest.amax() * units + 0.5 < 1 << 15).sum().int()
    total = 1 << (bits - 1)
    for sources, weight in zip(pixels, weights, strict=True):
        whole = (weight * (1 << bits) + weight.sign() * 0.5).int()
        total = total + torch.ops.aten._unsafe_index(x, [*[None] * axis, sources]).int() * whole.view(
            -1, *[1] * (x.dim() - 1 - axis)
        )
    return (total >> bits).clamp(0, 255).to(torch.uint8)


def _resize(x: Tensor, sizes: Sequence[Any], align_corners: bool, scales: Sequence[Any], is_cubic: bool) -> Tensor:
    result = x
    for axis in 3, 2:
        old, new = x.shape[axis], sizes[axis - 2]
        if not guard_or_false(old == new):
            result = _resize_axis(result, axis, _taps(x, old, new, scales[axis - 2], align_corners, is_cubic))
    return result.clone(memory_format=suggest_memory_format(x))


def _linear(x: Tensor, sizes: Sequence[Any], align_corners: bool, scales: Sequence[Any]) -> Tensor:
    return _resize(x, sizes, align_corners, scales, is_cubic=False)


def _cubic(x: Tensor, sizes: Sequence[Any], align_corners: bool, scale_h: Any = None, scale_w: Any = None) -> Tensor:
    return _resize(x, sizes, align_corners, (scale_h, scale_w), is_cubic=True)


@contextlib.contextmanager
def resizing_bytes_like_eager() -> Iterator[None]:
    """PyTorch takes resizing apart before any table of decompositions is asked."""

    def replace(name: str, for_bytes: Callable[..., Tensor]) -> Any:
        usual = getattr(decompositions, name)

        def resize(x: Tensor, *arguments: Any) -> Tensor:
            return (for_bytes if x.dtype == torch.uint8 and x.dim() == 4 else usual)(x, *arguments)

        return mock.patch.object(decompositions, name, resize)

    bicubic = torch.ops.aten.upsample_bicubic2d.default
    with (
        replace("_upsample_linear", _linear),
        replace("upsample_bicubic2d_default", _cubic) as cubic,
        # The dispatcher holds that function itself.
        mock.patch.dict(bicubic.py_kernels, {torch._C.DispatchKey.Autograd: cubic}),
        mock.patch.dict(bicubic._dispatch_cache, clear=True),
    ):
        yield
