"""Nearest-neighbour resizing picks the pixels that eager PyTorch picks, and bytes are interpolated to its bits."""

import math

import pytest
import torch
import torch.nn.functional as F

from torch_checks import check, compiled, strides_of

MODES = ["nearest", "nearest-exact"]
# At each of these, some position is a tie that float32 and exact arithmetic, or two of eager's kernels, break apart.
SIZES = [(2, 82), (14, 46), (26, 22), (2, 41), (4, 82), (6, 37), (10, 47), (6, 18)]
SCALES = [(10, 1.05), (9, 2.1), (30, 1.1), (30, 0.7), (2, 41), (5, 3)]


def ramp(*shape, **how):
    return torch.arange(math.prod(shape), **how).view(shape)


def check_exactly(fast, function, *images):
    with torch.enable_grad():
        images = [x.requires_grad_() for x in images]
        got, expected = fast(*images), function(*images)
        torch.testing.assert_close(got, expected, rtol=0, atol=0)
        assert strides_of(got) == strides_of(expected)
        # CUDA's backward kernel has a rule of its own, and does not always return to the pixel that was picked.
        if not images[0].is_cuda:
            weights = [ramp(*y.shape, dtype=y.dtype) % 7 for y in got]
            gradients = [torch.autograd.grad(results, images, weights) for results in (got, expected)]
            torch.testing.assert_close(*gradients, rtol=0, atol=0)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_rows(mode, dtype, device):
    def function(*rows):
        hows = [{"size": new} for _, new in SIZES] + [{"scale_factor": scale} for _, scale in SCALES]
        return [F.interpolate(x, mode=mode, **how) for x, how in zip(rows, hows, strict=True)]

    rows = [ramp(1, 1, old, dtype=dtype, device=device) for old, _ in SIZES + SCALES]
    check_exactly(compiled(function), function, *rows)


@pytest.mark.parametrize("mode", MODES)
def test_images_and_volumes(mode, device):
    def function(planar, interleaved, volume):
        hows = {"size": (41, 47)}, {"size": (82, 47)}, {"scale_factor": (2.1, 1.05)}, {"scale_factor": (65, 1.05)}
        images = [F.interpolate(x, mode=mode, **how) for x in (planar, interleaved) for how in hows]
        return [*images, F.interpolate(volume, (41, 3, 47), mode=mode)]

    image = ramp(1, 4, 2, 10, dtype=torch.float32, device=device)
    images = image, image.contiguous(memory_format=torch.channels_last), image.view(1, 2, 2, 2, 10).clone()
    check_exactly(compiled(function), function, *images)


@pytest.mark.parametrize("mode", MODES)
def test_symbolic_sizes(mode, device):
    def function(x, like):
        return [F.interpolate(x, like.shape, mode=mode), F.interpolate(x, scale_factor=1.1, mode=mode)]

    fast = compiled(function, dynamic=True)
    for old, new in SIZES:
        x, like = ramp(1, 1, old, dtype=torch.float32, device=device), torch.empty(new)
        check_exactly(lambda x, like=like: fast(x, like), lambda x, like=like: function(x, like), x)


def test_the_operator_called_by_name(device):
    x = ramp(1, 1, 2, 14, dtype=torch.float32, device=device)
    check(lambda x: torch.ops.aten.upsample_nearest2d.vec(x, [82, 46], None), x)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_interpolated_bytes(mode):
    def function(x):
        hows = {"size": (5, 41)}, {"size": (9, 7), "align_corners": True}, {"scale_factor": (2.1, 1.05)}
        direct = getattr(torch.ops.aten, f"upsample_{mode}2d").default(x, [20, 17], False)
        return [direct, *(F.interpolate(x, mode=mode, **how) for how in hows)]

    check(function, torch.randint(256, (2, 3, 9, 13), dtype=torch.uint8))


def test_interpolated_bytes_of_symbolic_sizes():
    def function(x):
        return F.interpolate(x, (11, 17), mode="bilinear")

    fast = compiled(function, dynamic=True)
    for shape in (2, 5, 7, 30), (2, 5, 11, 6):
        check(function, torch.randint(256, shape, dtype=torch.uint8), fast=fast)
