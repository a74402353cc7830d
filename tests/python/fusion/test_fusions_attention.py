"""Attention in the spellings that exporters use, and the transformer layers around it."""

import numpy as np
import pytest

from attention_forms import GUARDS, NEAR_MISSES, SCORE_FUNCTIONS
from graph_checks import build, check, normal
from layers import (
    attention,
    gelu,
    is_past,
    join_heads,
    layer_norm,
    repeat_heads,
    rms_norm,
    rotary,
    scores,
    silu,
    softmax,
    split_heads,
)

SYMBOLIC = {"q": ("batch", 4, "queries", 16), "k": ("batch", 4, "keys", 16), "v": ("batch", 4, "keys", 16)}
either_weights = pytest.mark.parametrize("frozen", [True, False], ids=["constant", "run_time"])
lengths = pytest.mark.parametrize(("queries", "keys"), [(1, 7), (70, 133)])


def qkv(queries, keys, size=16, dtype=np.float32):
    return normal(dtype, q=(2, 4, queries, size), k=(2, 4, keys, size), v=(2, 4, keys, size))


def check_attention(graph, tensors, device, **options):
    """A single query may be split over the keys, which takes a second launch to join the parts."""
    check(graph, tensors, device, launches=2 if tensors["q"].shape[2] == 1 else 1, **options)


@pytest.mark.parametrize(
    ("queries", "keys", "size"), [(1, 1, 1), (7, 7, 7), (7, 768, 64), (768, 7, 80), (1, 8193, 32), (65, 65, 256)]
)
def test_attention(device, queries, keys, size):
    check_attention(attention, qkv(queries, keys, size), device)


def test_a_residual_that_is_an_output_too(device):
    def graph(ops, q, k, v, a, b):
        return a * b, attention(ops, q, k, v) + a * b

    check(graph, qkv(70, 133) | normal(np.float32, a=(2, 4, 70, 16), b=(2, 4, 70, 16)), device)


@lengths
@pytest.mark.parametrize("causal", [False, True])
def test_attention_of_symbolic_size(device, queries, keys, causal):
    check_attention(lambda ops, q, k, v: attention(ops, q, k, v, causal), qkv(queries, keys), device, dims=SYMBOLIC)


def test_scores_are_never_stored(device):
    tensors = normal(q=(1, 1, 768, 16), k=(1, 1, 768, 16), v=(1, 1, 768, 16))
    model = build(attention, tensors).compile(device=device)
    model.run(tensors)
    if device == "cpu":
        assert model.stats.arena_bytes < 768 * 768 * 4


@lengths
@pytest.mark.parametrize("name", SCORE_FUNCTIONS)
def test_attention_with_a_score_function(device, queries, keys, name):
    def graph(ops, q, k, v):
        return softmax(ops, SCORE_FUNCTIONS[name](ops, scores(ops, q, k))) @ v

    check_attention(graph, qkv(queries, keys), device)


@lengths
def test_attention_with_the_scale_split_and_dropout(device, queries, keys):
    def graph(ops, q, k, v, kept):
        weights = softmax(ops, (q * 0.5) @ (ops.transpose(k, (0, 1, 3, 2)) * 0.5))
        return (ops.where(kept, weights, 0) / 0.9) @ v

    kept = np.random.default_rng(0).random((2, 4, queries, keys)) < 0.9
    check_attention(graph, qkv(queries, keys) | {"kept": kept}, device)


@lengths
def test_half_precision_attention_with_casts(device, queries, keys):
    def graph(ops, q, k, v):
        return ops.cast(softmax(ops, ops.cast(scores(ops, q, k), "float32")), "float16") @ v

    check_attention(graph, qkv(queries, keys, dtype=np.float16), device, tolerance=4e-3)


@lengths
def test_grouped_heads_on_a_concatenated_cache(device, queries, keys):
    def graph(ops, q, k, v, past_k, past_v):
        k, v = ops.concat([past_k, k], 2), ops.concat([past_v, v], 2)
        return attention(ops, q, repeat_heads(ops, k, 3), repeat_heads(ops, v, 3), causal=True)

    fresh, past = (2, 2, queries, 16), (2, 2, keys - queries, 16)
    check_attention(graph, normal(q=(2, 6, queries, 16), k=fresh, v=fresh, past_k=past, past_v=past), device)


def additive(ops, logits, valid):
    return logits + (1 - ops.cast(valid[:, None, None], "float32")) * float(np.finfo(np.float32).min)


def causal_and_data(ops, logits, valid):
    return ops.where(is_past(ops, *logits.shape[2:]) & (valid[:, None, None] != 0), logits, -np.inf)


@lengths
@pytest.mark.parametrize("mask", [additive, causal_and_data])
def test_attention_with_a_padding_mask(device, queries, keys, mask):
    def graph(ops, q, k, v, valid):
        return softmax(ops, mask(ops, scores(ops, q, k), valid)) @ v

    valid = (np.arange(keys) < np.array([[keys], [3]])).astype(np.int64)
    check_attention(graph, qkv(queries, keys) | {"valid": valid}, device, dims=SYMBOLIC | {"valid": ("batch", "keys")})


@lengths
def test_attention_bounded_by_a_length_in_a_tensor(device, queries, keys):
    def graph(ops, q, k, v, used):
        return softmax(ops, ops.where(ops.iota((keys,)) < used[:, None, None, None], scores(ops, q, k), -np.inf)) @ v

    check_attention(graph, qkv(queries, keys) | {"used": np.array([2, keys - 1])}, device)


def test_one_mask_serves_several_layers(device):
    def graph(ops, q, k, v, valid):
        mask = ops.where(valid[:, None, None], ops.cast(valid[:, None, None], "float32") * 0, -np.inf)
        for _ in range(3):
            q = softmax(ops, scores(ops, q, k) + mask) @ v
        return q

    valid = np.arange(40) < np.array([[40], [3]])
    # The mask may be computed once, in a launch of its own.
    check(graph, qkv(40, 40) | {"valid": valid}, device, launches=4)


@lengths
@pytest.mark.parametrize("guard", GUARDS)
def test_a_fully_masked_row_is_zero_with_a_guard_and_nan_without(device, queries, keys, guard):
    def graph(ops, q, k, v, mask):
        logits = scores(ops, q, k) + mask
        return GUARDS[guard](ops, logits, softmax(ops, logits)) @ v

    mask = np.zeros((2, 1, queries, keys), np.float32)
    mask[0, :, 0] = -np.inf
    mask[1, ..., :-2] = -np.inf
    check_attention(graph, qkv(queries, keys) | {"mask": mask}, device)


def test_scores_that_grow_along_the_keys(device):
    def graph(ops, q, k, v, ramp):
        return softmax(ops, scores(ops, q, k) + ramp) @ v

    check_attention(graph, qkv(7, 768) | {"ramp": np.linspace(-100, 100, 768, dtype=np.float32)}, device)


@pytest.mark.parametrize("length", [7, 150])
@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_miss_of_attention(device, length, name):
    check(lambda ops, q, k, v: NEAR_MISSES[name](ops, scores(ops, q, k), v), qkv(length, length), device)


def self_attention(ops, x, wq, wk, wv, wo, bias):
    q, k, v = (split_heads(ops, x @ w + bias, 4) for w in (wq, wk, wv))
    return join_heads(ops, attention(ops, q, k, v)) @ wo + bias + x


def encoder_layer(ops, x, w_up, w_down, gain, **weights):
    x = layer_norm(ops, self_attention(ops, x, **weights)) * gain
    return layer_norm(ops, gelu(ops, x @ w_up) @ w_down + x) * gain


def check_layer(graph, tensors, device, launches, frozen, dims=None):
    constants = [name for name in tensors if frozen and name.startswith(("w", "gain", "bias"))]
    check(graph, tensors, device, launches=launches, constants=constants, dims=dims)


def block_tensors(length, width):
    return normal(x=(2, length, width), bias=(width,), **dict.fromkeys(["wq", "wk", "wv", "wo"], (width, width)))


layer_sizes = pytest.mark.parametrize(("length", "width"), [(7, 28), (45, 768)])


@layer_sizes
@either_weights
def test_attention_block(device, length, width, frozen):
    check_layer(self_attention, block_tensors(length, width), device, 3, frozen)


@layer_sizes
@either_weights
def test_encoder_layer(device, length, width, frozen):
    tensors = block_tensors(length, width) | normal(w_up=(width, 2 * width), w_down=(2 * width, width), gain=(width,))
    check_layer(encoder_layer, tensors, device, 7, frozen, dims={"x": ("batch", "length", width)})


@either_weights
@pytest.mark.parametrize(("length", "launches"), [(1, 6), (7, 7), (70, 7)])
def test_decoder_layer(device, length, launches, frozen):
    def graph(ops, x, past_k, past_v, cos, sin, gain, wq, wk, wv, wo, w_gate, w_up, w_down):
        normed = rms_norm(ops, x) * gain
        q = rotary(ops, split_heads(ops, normed @ wq, 4), cos, sin)
        k = rotary(ops, split_heads(ops, normed @ wk, 2), cos, sin)
        v = split_heads(ops, normed @ wv, 2)
        keys, values = (repeat_heads(ops, ops.concat(parts, 2), 2) for parts in ([past_k, k], [past_v, v]))
        x = x + join_heads(ops, attention(ops, q, keys, values, causal=True)) @ wo
        normed = rms_norm(ops, x) * gain
        return x + (silu(ops, normed @ w_gate) * (normed @ w_up)) @ w_down

    past, angles, square, narrow, wide = (1, 2, 19, 64), (length, 64), (256, 256), (256, 128), (256, 520)
    tensors = normal(x=(1, length, 256), past_k=past, past_v=past, cos=angles, sin=angles, gain=(256,))
    tensors |= normal(wq=square, wk=narrow, wv=narrow, wo=square, w_gate=wide, w_up=wide, w_down=wide[::-1])
    check_layer(graph, tensors, device, launches, frozen)
