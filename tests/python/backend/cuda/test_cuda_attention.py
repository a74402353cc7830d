"""Attention in 16-bit floats, which CUDA streams through one kernel: its tiles, splits, masks and guards."""

import ml_dtypes
import numpy as np
import pytest

from attention_forms import GUARDS, NEAR_MISSES, SCORE_FUNCTIONS
from graph_checks import build, check, normal
from layers import attention, is_past, join_heads, repeat_heads, rotary, scores, softmax, split_heads

LOWEST = float(np.finfo(np.float32).min)
TOLERANCES = {np.dtype(np.float16): 2e-3, np.dtype(ml_dtypes.bfloat16): 1.2e-2}
# Many tiles of rows, few of them, and decoding.
lengths = pytest.mark.parametrize(("queries", "keys"), [(1100, 1152), (70, 133), (1, 3001)])


def qkv(queries, keys, size=64, dtype=np.float16, heads=4, value_size=None):
    shapes = {"q": (queries, size), "k": (keys, size), "v": (keys, value_size or size)}
    return normal(dtype, **{name: (2, heads, *shape) for name, shape in shapes.items()})


def check_chain(graph, tensors, gpu, dims=None, launches=1):
    kinds = [kernel.kind for kernel in build(graph, tensors, dims=dims).compile(device=gpu).explain(tensors).kernels]
    assert kinds.count("chain") == 1
    assert len(kinds) <= launches
    check(graph, tensors, gpu, dims=dims, tolerance=TOLERANCES[next(iter(tensors.values())).dtype])


def wide_scores(ops, q, k):
    return ops.cast(scores(ops, q, k), "float32")


def mix(ops, weights, v):
    return ops.cast(weights, "float16") @ v


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize(
    ("queries", "keys", "size", "heads"),
    [
        (7, 7, 7, 4),
        (128, 128, 32, 6),
        (197, 197, 64, 6),
        (512, 512, 64, 40),
        (384, 700, 128, 30),
        (768, 7, 80, 4),
        (4, 513, 64, 4),
        (1, 8193, 32, 4),
        (65, 65, 256, 4),
        (300, 300, 256, 24),
    ],
)
def test_sizes(gpu, dtype, queries, keys, size, heads):
    check_chain(attention, qkv(queries, keys, size, dtype, heads), gpu)


@pytest.mark.parametrize("value_size", [8, 24, 192])
def test_values_of_another_size(gpu, value_size):
    check_chain(attention, qkv(600, 200, value_size=value_size, heads=16), gpu)


@lengths
@pytest.mark.parametrize("transposed", ["q", "k", "v"])
def test_transposed_operands(gpu, queries, keys, transposed):
    def graph(ops, **tensors):
        return attention(ops, **tensors | {transposed: ops.transpose(tensors[transposed], (0, 1, 3, 2))})

    tensors = qkv(queries, keys)
    tensors[transposed] = np.ascontiguousarray(tensors[transposed].swapaxes(2, 3))
    check_chain(graph, tensors, gpu)


@lengths
@pytest.mark.parametrize("symbolic", [False, True])
def test_causal(gpu, queries, keys, symbolic):
    dims = {"q": ("batch", 4, "queries", 64)} | dict.fromkeys("kv", ("batch", 4, "keys", 64))
    check_chain(lambda ops, q, k, v: attention(ops, q, k, v, True), qkv(queries, keys), gpu, dims if symbolic else None)


@lengths
@pytest.mark.parametrize("name", SCORE_FUNCTIONS)
def test_score_functions(gpu, queries, keys, name):
    def graph(ops, q, k, v):
        return mix(ops, softmax(ops, SCORE_FUNCTIONS[name](ops, wide_scores(ops, q, k))), v)

    check_chain(graph, qkv(queries, keys), gpu)


MASKINGS = {
    "select": lambda ops, s, visible, **_: ops.where(visible, s, -np.inf),
    "select_lowest": lambda ops, s, visible, **_: ops.where(visible, s, LOWEST),
    "fill": lambda ops, s, visible, **_: ops.where(~visible, -np.inf, s),
    "add": lambda ops, s, addend, **_: s + addend,
    "add_and_causal": lambda ops, s, addend, **_: ops.where(is_past(ops, *s.shape[2:]), s + addend, -np.inf),
}


@lengths
@pytest.mark.parametrize("for_each_row", [False, True])
@pytest.mark.parametrize("name", MASKINGS)
def test_masks_that_hide_whole_tiles_and_rows(gpu, queries, keys, name, for_each_row):
    def graph(ops, q, k, v, **masks):
        return mix(ops, softmax(ops, MASKINGS[name](ops, wide_scores(ops, q, k), **masks)), v)

    visible = np.zeros((2, 1, queries if for_each_row else 1, keys), bool)
    visible[0, ..., keys // 3 : keys // 2] = True
    visible[1, :, 1::200, -3] = True
    addend = np.where(visible, 0, LOWEST).astype(np.float32)
    check_chain(graph, qkv(queries, keys) | {"visible": visible, "addend": addend}, gpu)


def test_hidden_tiles_are_not_read(gpu):
    def graph(ops, q, k, v, used):
        return softmax(ops, ops.where(ops.iota((4096,)) < used, scores(ops, q, k), -np.inf)) @ v

    tensors = qkv(300, 4096, heads=32) | {"used": np.array([1000])}
    model = build(graph, tensors).compile(device=gpu)
    clean = model.run(tensors)["0"]
    tensors["v"][:, :, 2048:] = np.nan
    assert np.isfinite(clean).all()
    np.testing.assert_array_equal(model.run(tensors)["0"], clean)


@lengths
@pytest.mark.parametrize("guard", GUARDS)
def test_a_fully_masked_row_is_zero_with_a_guard_and_nan_without(gpu, queries, keys, guard):
    def graph(ops, q, k, v, mask):
        logits = wide_scores(ops, q, k) + mask
        return mix(ops, GUARDS[guard](ops, logits, softmax(ops, logits)), v)

    mask = np.zeros((2, 1, queries, keys), np.float32)
    mask[0, :, 0] = -np.inf
    mask[1, ..., :-2] = -np.inf
    check_chain(graph, qkv(queries, keys) | {"mask": mask}, gpu)


@lengths
def test_a_bias_that_grows_and_holds_infinity_and_nan(gpu, queries, keys):
    def graph(ops, q, k, v, bias):
        return softmax(ops, scores(ops, q, k) + bias) @ v

    bias = np.tile(np.linspace(-100, 100, keys, dtype=np.float16), (4, queries, 1))
    bias[1, 0, 5], bias[2, 0, -5] = np.inf, np.nan
    check_chain(graph, qkv(queries, keys) | {"bias": bias}, gpu)


@lengths
def test_split_scale_and_dropout(gpu, queries, keys):
    def graph(ops, q, k, v, kept):
        weights = softmax(ops, (q * 0.25) @ (ops.transpose(k, (0, 1, 3, 2)) * 0.5))
        return (ops.where(kept, weights, 0) / 0.9) @ v

    kept = np.random.default_rng(0).random((2, 4, queries, keys)) < 0.9
    check_chain(graph, qkv(queries, keys) | {"kept": kept}, gpu, launches=2)


@pytest.mark.parametrize(("length", "cached"), [(1, 512), (5, 77), (200, 1000)])
def test_grouped_rotated_heads_on_a_concatenated_cache(gpu, length, cached):
    def graph(ops, q, k, v, past_k, past_v, cos, sin, gate):
        keys, values = (repeat_heads(ops, ops.concat(parts, 2), 3) for parts in ([past_k, k], [past_v, v]))
        rotated = rotary(ops, split_heads(ops, q, 6), cos, sin)
        return join_heads(ops, attention(ops, rotated, keys, values, causal=True)) * gate

    fresh, past, flat, angles = (2, 2, length, 64), (2, 2, cached, 64), (2, length, 384), (length, 64)
    tensors = normal(np.float16, q=flat, k=fresh, v=fresh, past_k=past, past_v=past, cos=angles, sin=angles, gate=flat)
    tensors["q"] /= 4
    check_chain(graph, tensors, gpu, launches=3)


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(gpu, name):
    check(lambda ops, q, k, v: NEAR_MISSES[name](ops, scores(ops, q, k), v), qkv(150, 150, 16), gpu, tolerance=6e-3)


def test_a_mask_that_lies_along_the_queries(gpu):
    def graph(ops, q, k, v, visible):
        return mix(ops, softmax(ops, ops.where(ops.transpose(visible, (1, 0)), wide_scores(ops, q, k), -np.inf)), v)

    keys, queries = np.ogrid[:1100, :336]
    check_chain(graph, qkv(336, 1100, heads=12) | {"visible": abs(keys - 3 * queries) < 2}, gpu)


@pytest.mark.parametrize("size", [32, 64, 128])
@pytest.mark.parametrize("has_bias", [False, True])
def test_queries_that_stay_in_registers_last_through_all_keys(gpu, size, has_bias):
    def graph(ops, q, k, v, bias):
        wide = ops.cast(q, "float32")
        normed = ops.cast(wide / ops.sqrt(ops.mean(wide * wide, -1, keepdims=True)), "float16")
        logits = wide_scores(ops, normed, k)
        return mix(ops, softmax(ops, logits + bias if has_bias else logits), v)

    check_chain(graph, qkv(512, 512, size, heads=32) | normal(np.float32, bias=(512, 512)), gpu)
