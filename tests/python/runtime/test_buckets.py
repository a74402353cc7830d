"""On a GPU, a kernel with open sizes picks its schedule at launch."""

import numpy as np
import pytest

import numpy_ops
from closeness import assert_close
from graph_checks import build, normal
from layers import layer_norm, softmax
from onnx_models import load, parse
from processes import output_of, python


@pytest.fixture
def any_gpu(device):
    if device == "cpu":
        pytest.skip("the CPU's kernels block their loops at launch, and have no buckets")
    return device


def attention(ops, q, k, v, bias):
    return softmax(ops, q @ ops.transpose(k, [0, 2, 1]) / 4 + bias) @ v


# Each has the shapes of its inputs, with "n" open.
FUNCTIONS = {
    "attention": (attention, {"q": (2, "n", 16), "k": (2, "n", 16), "v": (2, "n", 16), "bias": (2, 1, "n")}),
    "softmax": (softmax, {"x": (900, "n")}),
    "depth": (lambda ops, x, y: x @ y / 8, {"x": (40, "n"), "y": ("n", 24)}),
    "transposed": (lambda ops, x, y: ops.transpose(x, [1, 0]) + y, {"x": ("n", 900), "y": ("n",)}),
}


def inputs_of(dims, n):
    return normal(**{name: tuple(n if size == "n" else size for size in shape) for name, shape in dims.items()})


def compiled(name, device, **options):
    function, dims = FUNCTIONS[name]
    return build(function, inputs_of(dims, 1), dims=dims).compile(device=device, **options), dims


def source_at(model, dims, n):
    return "".join(kernel.source for kernel in model.explain(inputs_of(dims, n), source=True).kernels)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_bucket_is_right_for_all_its_sizes(any_gpu, name):
    model, dims = compiled(name, any_gpu)
    # Odd sizes, whole vectors and whole tiles, with a larger size after a smaller one of the same bucket.
    for n in (136, 160, 131, 159, 128, 7):
        inputs = inputs_of(dims, n)
        assert_close(model.run(inputs)["0"], FUNCTIONS[name][0](numpy_ops, **inputs), 2e-5)
    assert model.stats.variants == 1
    assert source_at(model, dims, 136) == source_at(model, dims, 160) != source_at(model, dims, 131)


def test_a_call_does_not_depend_on_those_before_it(any_gpu):
    (fresh, dims), (used, _) = compiled("softmax", any_gpu), compiled("softmax", any_gpu)
    for n in (128, 160):
        used.run(inputs_of(dims, n))
    inputs = inputs_of(dims, 131)
    np.testing.assert_array_equal(used.run(inputs)["0"], fresh.run(inputs)["0"])
    assert source_at(used, dims, 131) == source_at(fresh, dims, 131)


def test_buckets_with_the_same_code_compile_it_once(any_gpu):
    dims = {"x": ("n", 64)}
    model = build(lambda ops, x: x * 1.37, inputs_of(dims, 1), dims=dims).compile(device=any_gpu)
    for n in (1100, 1400, 1700, 2000):
        model.run(inputs_of(dims, n))
    assert model.stats.kernels_compiled == 1


ROWS = parse("(float[2, A, B] x) => (float[2, A, B] y) { s = Softmax(x) y = Sin(s) }")


def test_prepare_compiles_every_bucket_and_save_keeps_them(any_gpu, tmp_path):
    model = load(ROWS, any_gpu, shapes={"x": (2, (380, 400), (120, 140))})
    model.save(tmp_path / "model.fusile")
    prepared = model.stats.kernels_compiled
    assert prepared >= 4  # Rows of up to 128 and of more, in vectors and not.
    shapes = [(2, a, b) for a in (381, 399) for b in (120, 125, 136, 139)]
    for shape in shapes:
        model.run({"x": np.zeros(shape, np.float32)})
    assert model.stats.kernels_compiled == prepared

    script = f"""
model = fusile.load({str(tmp_path / "model.fusile")!r}, device={any_gpu!r})
for shape in {shapes}: model.run({{"x": np.zeros(shape, np.float32)}})
print(model.stats.kernels_compiled)
"""
    assert int(output_of(python(script, str(tmp_path / "empty")))) == 0


STEP = parse(
    """(float[1, N, 32] x, float[1, P, 32] past) => (float[1, N, 32] y, float[1, T, 32] present) {
    present = Concat<axis = 1>(past, x)
    keys = Transpose<perm = [0, 2, 1]>(present)
    scores = MatMul(x, keys)
    weights = Softmax(scores)
    y = MatMul(weights, present)
}"""
)


@pytest.mark.parametrize("has_state", [False, True])
def test_a_growing_cache_has_no_buckets(any_gpu, has_state):
    model = load(STEP, any_gpu)
    state = model.state({"present": "past"}, capacity=256)
    x, counts = np.zeros((1, 40, 32), np.float32), []
    for step in range(6):
        if has_state:
            state.run({"x": x})
        else:
            model.run({"x": x, "past": np.zeros((1, 61 * step, 32), np.float32)})
        counts.append(model.stats.kernels_compiled)
    assert counts[-1] == counts[1]


def test_the_plan_for_open_sizes_suits_small_calls(gpu):
    def block(ops, x, w, residual):
        return layer_norm(ops, x @ w + residual)

    tensors = normal(x=(8, 16, 768), w=(768, 768), residual=(8, 16, 768))
    inputs = {name: tensors[name] for name in ("x", "residual")}
    models = [
        build(block, tensors, ["w"], dims).compile(device=gpu, precision="bf16")
        for dims in (dict.fromkeys(inputs, ("batch", "length", 768)), None)
    ]
    found, pinned = ([kernel.kind for kernel in model.explain(inputs).kernels] for model in models)
    # Many rows are rounded ahead of the product. As one kernel with the norm, a few would leave the GPU idle.
    assert found[-2:] == pinned == ["contract", "reduce"]
