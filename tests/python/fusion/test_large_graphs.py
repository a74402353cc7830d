"""Graphs that are long, wide or repetitive still compile, into few distinct kernels."""

import numpy as np
import pytest

import fusile
import numpy_ops
from graph_checks import build, check, normal


def test_equal_layers_compile_once():
    def compiled_for(layers, width):
        def stack(ops, x, **weights):
            for weight in weights.values():
                x = x + ops.tanh(ops.rms_norm(x) @ weight)
            return x

        tensors = normal(x=(40, width), **{f"w{layer}": (width, width) for layer in range(layers)})
        model = build(stack, tensors, constants=tensors.keys() - {"x"}).compile(device="cpu")
        model.run({"x": tensors["x"]})
        return model.stats.kernels_compiled

    # The widths differ, and are unusual, so that neither model finds its kernels in a cache.
    assert 0 < compiled_for(24, 397) <= compiled_for(4, 401)


def test_layers_that_read_slices_of_one_tensor_compile_once(device):
    def stack(ops, x, cache):
        for layer in range(12):
            x = x @ cache[layer]
        return x

    tensors = normal(x=(300, 328), cache=(12, 328, 328))
    tensors["cache"] /= 18
    model = build(stack, tensors).compile(device=device)
    model.run(tensors)
    # On CUDA the first differs: it need not wait for its left operand, which no kernel writes.
    assert model.stats.kernels_compiled == (2 if device == "cuda" else 1)
    for constants in ((), ("cache",)):
        check(stack, tensors, device, constants=constants)


def test_a_long_chain_is_cut_into_full_kernels(device):
    def chain(ops, x):
        for _ in range(2500):
            x = abs(x - 1)
        return x

    check(chain, {"x": np.arange(4990, 5010, dtype=np.float32)}, device, launches=40)


@pytest.mark.parametrize(("shape", "steps"), [((6, 35), 300), ((1000, 1003), 12)])
def test_a_long_chain_of_views(device, shape, steps):
    def shuffle(ops, x):
        for _ in range(steps):
            x = ops.reshape(ops.transpose(x, (1, 0)), shape)
        return x

    check(shuffle, normal(x=shape), device)


def longest_source(report):
    return max(len(kernel.source) for kernel in report.kernels)


def cut_and_swap(x, step):
    return fusile.concatenate([x[step % 4 + 1 :], x[: step % 4 + 1]], 0).T


@pytest.mark.parametrize("shape", [(5, 7), (43, 29)], ids=str)
@pytest.mark.parametrize(
    ("step", "in_numpy"),
    [
        (lambda x, i: fusile.roll(x.T, i + 2), lambda x, i: np.roll(x.T, i + 2)),
        (cut_and_swap, lambda x, i: np.roll(x, -(i % 4 + 1), 0).T),
    ],
    ids=["roll", "slices"],
)
def test_code_does_not_grow_along_a_chain_of_rotations(shape, step, in_numpy):
    start = expected = normal(x=shape)["x"]
    one_step = longest_source(fusile.explain(step(fusile.tensor(start, device="cpu"), 0), source=True))
    x = fusile.tensor(start, device="cpu")
    for i in range(20):
        x, expected = step(x, i), in_numpy(expected, i)
    assert longest_source(fusile.explain(x, source=True)) < 12 * one_step
    np.testing.assert_array_equal(x.numpy(), expected)


def test_shuffles_of_many_axes_are_stored_before_their_index_is_too_long(device):
    shape = (2, 3, 5, 2, 7, 3, 2, 3, 2, 3)

    def shuffle(ops, x):
        for _ in range(5):
            x = ops.reshape(ops.transpose(x, (9, 0, 8, 1, 7, 2, 6, 3, 5, 4)), shape)
        return x

    check(shuffle, normal(x=shape), device)


@pytest.mark.parametrize(
    "parts",
    [(np.s_[3:], np.s_[:3]), (np.s_[::2], np.s_[1::2]), (np.s_[9:], np.s_[2:9], np.s_[:2])],
    ids=["halves", "interleaved", "thirds"],
)
def test_an_open_size_that_is_cut_and_joined_again_and_again(parts):
    def shuffle(ops, x):
        for _ in range(40):
            x = ops.concat([x[part] for part in parts], 0)
        return x

    # Written out, the last size would have 2⁴⁰ terms.
    model = build(shuffle, normal(x=(1, 4)), dims={"x": ("n", 4)}).compile(device="cpu", fuse=False)
    for rows in (37, 50, 6):
        tensors = normal(x=(rows, 4))
        np.testing.assert_array_equal(model.run(tensors)["0"], shuffle(numpy_ops, **tensors))


def test_two_slices_that_meet_have_the_size_of_the_whole():
    x = fusile.GraphBuilder().input("x", "float32", ["n"])
    assert str(fusile.ops.concat([x[5:], x[:5]], 0).shape[0]) == "n"


def source_on_cpu(function, tensors, dims):
    """Checks the values too."""
    check(function, tensors, "cpu", dims=dims)
    report = build(function, tensors, dims=dims).compile(device="cpu").explain(tensors, source=True)
    return "".join(kernel.source for kernel in report.kernels)


def test_the_parts_of_a_wide_split_share_their_code():
    def instructions_for(parts):
        def split(ops, x):
            return [ops.tanh(x[:, 3 * i : 3 * i + 3]) for i in range(parts)]

        return source_on_cpu(split, normal(x=(21, 3 * parts)), {"x": ("n", 3 * parts)}).count("\n  %")

    assert 0 < instructions_for(96) < 2 * instructions_for(16)


@pytest.mark.parametrize("axis", [0, 1])
def test_the_parts_of_a_wide_concatenation_share_their_code(axis):
    shapes = {f"x{i}": (5 + i, 6)[:: 1 - 2 * axis] for i in range(60)}
    dims = {name: (f"rows_of_{name}", 6)[:: 1 - 2 * axis] for name in shapes}
    source = source_on_cpu(lambda ops, **parts: ops.concat(list(parts.values()), axis), normal(**shapes), dims)
    assert source.count("\ndefine ") == 1


@pytest.mark.parametrize("count", [129, 300])
def test_a_stack_of_many_tensors(device, count):
    def stack(ops, **rows):
        return ops.concat(list(rows.values()), 0)

    check(stack, normal(**{f"x{i}": (1, 5) for i in range(count)}), device, launches=6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_chain_of_library_functions(device, dtype):
    if (device, dtype) == ("webgpu", "float64"):
        pytest.skip("WebGPU has no sine of float64")

    def chain(ops, x):
        for _ in range(7):
            x = ops.cos(ops.sin(x)) ** abs(x)
        return x

    check(chain, normal(dtype, x=(3, 37)), device, launches=1)


def test_many_producers_join_a_concatenation_in_little_work():
    def reverse(ops, x):
        return ops.concat([ops.exp(x[:, i : i + 2]) for i in range(198, -2, -2)], 1)

    tensors = normal(x=(9, 200))
    report = build(reverse, tensors).compile(device="cpu", limits={"work": 150_000}).explain(tensors)
    assert (len(report.kernels), report.notes) == (1, [])
    check(reverse, tensors, "cpu")


def test_a_long_gradient_is_fused_within_the_budget():
    def damped(x, rate):
        for _ in range(700):
            x = x - rate * x * x
        return x.sum()

    x, rate = np.linspace(0.1, 1, 16), np.full(16, 1e-3)
    gradients = fusile.jit(fusile.grad(damped, (0, 1)))(*(fusile.tensor(a, device="cpu") for a in (x, rate)))
    report = fusile.explain(gradients)
    assert report.notes == []
    assert len(report.kernels) < report.unfused_launches / 40

    by_x, by_rate = np.ones(16), np.zeros(16)
    for _ in range(700):
        by_x, by_rate, x = by_x * (1 - 2 * rate * x), by_rate * (1 - 2 * rate * x) - x * x, x - rate * x * x
    np.testing.assert_allclose([gradient.numpy() for gradient in gradients], [by_x, by_rate], rtol=1e-9)


@pytest.mark.parametrize(("width", "stride"), [(1, 1), (3, 1), (2, 5)], ids=["rows", "overlapping", "gaps"])
def test_the_gradient_of_many_slices_is_not_a_sum_of_padded_tensors(width, stride):
    # Programs that differed only in their positions would share one plan, in which those are open.
    count = 100 + width
    windows = [slice(i * stride + 1, i * stride + 1 + width) for i in range(count)]
    x = normal(x=(count * stride + 4, 512))["x"]
    gradient = fusile.jit(fusile.grad(lambda x: sum((x[window] ** 2).sum() for window in windows) + x.sum()))
    found = gradient(fusile.tensor(x, device="cpu"))
    assert sum(kernel.flops for kernel in fusile.explain(found).kernels) < 40 * x.size
    expected = np.ones_like(x)
    for window in windows:
        expected[window] += 2 * x[window]
    np.testing.assert_allclose(found.numpy(), expected, atol=1e-5)


def test_a_repeated_stencil_is_not_expanded(device):
    def smooth(ops, x):
        for _ in range(40):
            x = (x[:-2] + x[1:-1] + x[2:]) / 3
        return x

    check(smooth, normal(x=(300,)), device)


def test_a_value_with_many_readers(device):
    def fan_out(ops, x):
        shared = ops.exp(x)
        return ops.concat([shared * (reader + 2) for reader in range(300)], 0)

    check(fan_out, normal(x=(2, 9)), device)


def test_planning_stays_within_its_budget():
    graph = fusile.GraphBuilder()
    x = graph.input("x", "float32", [8, 64])
    for _ in range(400):
        x = x + fusile.ops.softmax(x)
    graph.output("y", x)
    assert graph.compile(device="cpu").explain().notes == []
