"""The memory-bound CUDA schedules, at the sizes that select each of them."""

import ml_dtypes
import numpy as np
import pytest

from cuda_checks import check_on_gpu, needs_gpu
from graph_checks import normal

pytestmark = needs_gpu

BFLOAT16 = ml_dtypes.bfloat16


@pytest.mark.parametrize("dtype", [BFLOAT16, "float32"])
@pytest.mark.parametrize("shape", [(128, 768), (301, 4096), (7, 385), (140, 16384), (3, 32768)])
def test_residual_and_norm(dtype, shape):
    def function(ops, x, y, gain, bias):
        total = x + y
        return ops.layer_norm(total, -1) * gain + bias, total

    tensors = normal(dtype, x=shape, y=shape, gain=shape[1:], bias=shape[1:])
    check_on_gpu(function, tensors, launches=1, constants=["gain", "bias"])


def test_embeddings_and_norm():
    tensors = normal(BFLOAT16, table=(1000, 384), places=(37, 384)) | {"ids": np.arange(37) * 53 % 2000 - 1000}
    check_on_gpu(
        lambda ops, table, places, ids: ops.layer_norm(ops.take(table, ids, 0) + places, -1), tensors, launches=1
    )


def log_sum_exp(ops, x):
    peak = ops.max(x, -1, keepdims=True)
    shift = ops.where(abs(peak) < np.inf, peak, 0)
    return ops.log(ops.sum(ops.exp(x - shift), -1, keepdims=True)) + shift


@pytest.mark.parametrize(
    "length, dims", [(20_001, None), (30_000, {"x": ("rows", "length")}), (32_768, None), (131_072, None)]
)
def test_one_pass_over_long_rows_keeps_infinities_and_nans(length, dims):
    x = normal(x=(8, length))["x"] * 5
    x[1] = -np.inf
    x[2, : length - 3] = -np.inf
    x[3, 777] = np.inf
    x[4, 5] = np.nan
    x[5] = np.linspace(-300, 300, length)
    x[6] = np.finfo("float32").min
    check_on_gpu(lambda ops, x: ops.softmax(x, -1), {"x": x}, dims=dims)
    check_on_gpu(log_sum_exp, {"x": np.delete(x, 6, 0)}, dims=dims)


def test_cross_entropy():
    def function(ops, logits, labels):
        return -ops.take_along_axis(ops.log_softmax(ops.cast(logits, "float32"), -1), labels, 1)

    tensors = normal(BFLOAT16, logits=(270, 32768)) | {"labels": np.arange(270)[:, None] * 121}
    check_on_gpu(function, tensors, launches=1)


def channels_first(ops, x):
    return ops.transpose(x, (0, 3, 1, 2))


def channels_last(ops, x):
    return ops.transpose(x, (0, 2, 3, 1))


@pytest.mark.parametrize("dtype", [BFLOAT16, "float32"])
@pytest.mark.parametrize("channels", [64, 12, 7])
class TestChannelsLast:
    def test_max_pooling(self, dtype, channels):
        def function(ops, x):
            return channels_last(ops, ops.pool(channels_first(ops, x), "max", [3, 3], strides=[2, 2], padding=[1, 1]))

        check_on_gpu(function, normal(dtype, x=(2, 23, 18, channels)), launches=1)

    def test_global_pooling(self, dtype, channels):
        def function(ops, x):
            return ops.mean(x, (1, 2)), ops.max(x, (1, 2))

        check_on_gpu(function, normal(dtype, x=(5, 7, 7, channels * 8)), launches=1)

    def test_depthwise_convolution(self, dtype, channels):
        def function(ops, x, w):
            return channels_last(ops, ops.relu(ops.conv(channels_first(ops, x), w, padding=[1, 1], groups=channels)))

        check_on_gpu(function, normal(dtype, x=(2, 9, 11, channels), w=(channels, 1, 3, 3)), constants=["w"])

    def test_instance_norm(self, dtype, channels):
        check_on_gpu(lambda ops, x: ops.layer_norm(x, (1, 2)), normal(dtype, x=(3, 13, 10, channels)), launches=1)


def test_more_reductions_than_have_shared_memory_of_their_own():
    def function(ops, x):
        return tuple(ops.sum(ops.maximum(x, n / 20), 0) for n in range(24))

    check_on_gpu(function, normal(x=(300, 64)))


class TestFewLongRows:
    @pytest.mark.parametrize("dtype", [BFLOAT16, "float32"])
    @pytest.mark.parametrize(
        "shape, axes", [((3, 128_256), 1), ((1_000_003,), 0), ((50_001, 24), 0), ((40, 6, 33, 64), (0, 2, 3))]
    )
    def test_sum_and_peak(self, dtype, shape, axes):
        def function(ops, x):
            return ops.sum(abs(x), axes), ops.max(x - 9, axes)

        check_on_gpu(function, normal(dtype, x=shape), launches=4)

    def test_chunks_of_chunks(self):
        def function(ops, x):
            return ops.sum(x[:, None] * x)

        check_on_gpu(function, {"x": np.arange(8300, dtype="int32")}, launches=3)

    @pytest.mark.parametrize("dims", [None, {"x": (6, "length")}])
    def test_the_first_extreme_wins(self, dims):
        x = normal(x=(6, 100_003))["x"]
        x[1, [70_000, 5000, 5001]] = 9
        x[2, [90_000, 40_000]] = np.nan
        x[3] = -np.inf
        x[4, -1] = 9
        check_on_gpu(lambda ops, x: (ops.argmax(x, 1), ops.argmin(x, 1)), {"x": x}, dims=dims)

    @pytest.mark.parametrize("shape", [(2, 64, 64, 256), (1, 100, 75, 64)])
    def test_group_norm_far_from_zero(self, shape):
        def function(ops, x):
            grouped = ops.reshape(channels_first(ops, x), (shape[0], 8, -1, *shape[1:3]))
            return channels_last(ops, ops.reshape(ops.layer_norm(grouped, (2, 3, 4)), (shape[0], -1, *shape[1:3])))

        # The rows of the image differ in their means, and E[x²] - mean² would be off by 1e-4.
        x = normal(x=shape)["x"] + 50 + np.linspace(0, 3, shape[1], dtype="float32")[:, None, None]
        check_on_gpu(function, {"x": x}, launches=3)


@pytest.mark.parametrize("dtype", [BFLOAT16, "float32", "int8"])
@pytest.mark.parametrize("shape", [(2, 64, 40, 24), (3, 24, 7, 7), (1, 17, 16, 9), (2, 33, 5, 7)])
def test_transposing_maps(dtype, shape):
    def function(ops, x, y, bias):
        return channels_last(ops, x) + y + bias, channels_first(ops, y)

    tensors = normal(x=shape, y=(shape[0], *shape[2:], shape[1]), bias=shape[1:2])
    check_on_gpu(function, {name: (array * 9).astype(dtype) for name, array in tensors.items()})


@pytest.mark.parametrize(
    "shape, dims", [((1001, 1027), None), ((37, 301), {"x": ("rows", "length"), "bias": ("length",)})]
)
def test_maps_that_have_no_vectors(shape, dims):
    check_on_gpu(lambda ops, x, bias: ops.relu(x + bias), normal(BFLOAT16, x=shape, bias=shape[1:]), dims=dims)


def test_transposing_while_upsampling():
    def function(ops, x):
        return channels_last(ops, ops.reshape(ops.broadcast_to(x[..., None], (2, 40, 5, 32, 2)), (2, 40, 5, 64)))

    check_on_gpu(function, normal(BFLOAT16, x=(2, 40, 5, 32)), launches=1)
