"""ONNX Runtime's own operators, against ONNX Runtime. The planner must fuse them again."""

from functools import partial

import numpy as np
import pytest

import fusile
from closeness import assert_each_close
from onnx_models import agrees_with_onnxruntime, around, load, normal, run_onnxruntime

int32 = partial(np.array, dtype=np.int32)
X = {"x": normal(2, 5, 16)}
SKIP = X | {"skip": normal(5, 16)}
VECTORS = {"gamma": normal(16), "beta": normal(16)[::-1], "bias": normal(1, 16)[0]}
PADDING = int32([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0]])
TABLES = {"cos": np.cos(normal(20, 4)), "sin": np.sin(normal(20, 4))}
WEIGHT = {
    "w": (normal(16, 6) * 40).clip(-63, 63).astype(np.int8),
    "scale": abs(normal(6)) / 50,
    "zero": np.arange(6, dtype=np.int8),
}


def check(node, feeds, constants, device):
    outputs, _, call = node.partition(" = ")
    return agrees_with_onnxruntime(f"{outputs} = com.microsoft.{call}", feeds, constants, device, open_sizes=True)


@pytest.mark.parametrize(
    ("node", "feeds", "constants"),
    [
        ("y = Gelu(x)", X, {}),
        ("y = FastGelu(x, bias)", X, VECTORS),
        ("y = BiasGelu(x, bias)", X, VECTORS),
        ("y = QuickGelu<alpha = 1.5>(x)", X, {}),
        ("y0, , , y1 = SkipLayerNormalization<epsilon = 0.1>(x, skip, gamma, beta, bias)", SKIP, VECTORS),
        ("y0, , , y1 = SkipSimplifiedLayerNormalization(x, skip, gamma, bias)", SKIP, VECTORS),
        ("y = FusedMatMul<alpha = 0.5, transB = 1>(x, w)", X, {"w": normal(7, 16)}),
        ("y = FusedMatMul<transA = 1, transBatchB = 1>(x, w)", X | {"w": normal(5, 2, 3)}, {}),
        (
            'y = FusedGemm<activation = "LeakyRelu", activation_alpha = 0.2, transB = 1>(x, w, bias)',
            {"x": normal(3, 4)},
            VECTORS | {"w": normal(16, 4)},
        ),
        (
            'y = FusedConv<activation = "Clip", activation_params = [-0.5, 1.0], pads = [1, 1, 1, 1]>(x, w, bias, z)',
            {"x": normal(1, 20, 6, 6), "z": normal(1, 16, 6, 6)},
            VECTORS | {"w": normal(16, 20, 3, 3) / 8},
        ),
        ("y = RotaryEmbedding(x, at, cos, sin)", X | {"at": np.array([3])}, TABLES),
        (
            "y = RotaryEmbedding<interleaved = 1, num_heads = 1, rotary_embedding_dim = 8>(x, at, cos, sin)",
            X | {"at": np.arange(10).reshape(2, 5)},
            TABLES,
        ),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_fused_again(device, node, feeds, constants):
    # These may take a launch more: to look up their angles, or to bring the channels forward.
    most = 2 if "Rotary" in node or "Conv" in node else 1
    assert len(check(node, feeds, constants, device).explain(feeds).kernels) <= most


def test_simplified_layer_norm(device):
    agrees_with_onnxruntime("y = SimplifiedLayerNormalization<epsilon = 0.1>(x, gamma)", X, VECTORS, device)


def test_quantized_products(device):
    check("y = DynamicQuantizeMatMul(x, w, scale, zero, bias)", X, WEIGHT | {"bias": normal(6)}, device)
    feeds = {"x": (X["x"] * 30 + 128).astype(np.uint8)}
    check(
        "y = MatMulIntegerToFloat(x, w, half, scale, middle, zero)",
        feeds,
        WEIGHT | {"half": np.float32(0.5), "middle": np.uint8(120)},
        device,
    )


def test_those_that_onnxruntime_has_on_gpus_only(device):
    feeds = {"x": normal(2, 3, 3, 16)}
    fused = """y0 = com.microsoft.BiasSplitGelu(x, bias) y1 = com.microsoft.BiasAdd(x, bias, x)
               y2 = com.microsoft.GroupNorm<groups = 4, activation = 1>(x, gamma, beta)"""
    plain = """s = Add(x, bias) a, b = Split<axis = -1, num_outputs = 2>(s) g = Gelu(b) y0 = Mul(a, g) y1 = Add(s, x)
               t = Transpose<perm = [0, 3, 1, 2]>(x) n = GroupNormalization<num_groups = 4>(t, gamma, beta)
               u = Transpose<perm = [0, 2, 3, 1]>(n) o = Sigmoid(u) y2 = Mul(u, o)"""
    actual, expected = (load(around(nodes, feeds, VECTORS), device).run(feeds) for nodes in (fused, plain))
    for name, array in expected.items():
        assert_each_close(actual[name], array, 1e-5)


def test_embedding(device):
    feeds = {"ids": int32([[3, 1, 4, 1, 5], [9, 2, 6, 0, 0]]), "segments": 1 - PADDING, "mask": PADDING}
    tables = {"words": normal(10, 16), "places": normal(8, 16), "kinds": normal(2, 16)}
    check(
        "y0, y1, y2 = EmbedLayerNormalization(ids, segments, words, places, kinds, gamma, beta, mask)",
        feeds,
        VECTORS | tables,
        device,
    )


@pytest.mark.parametrize(
    ("attributes", "rest", "feeds"),
    [
        ("", "", {}),
        (", scale = 0.2", ", mask", {"mask": PADDING}),
        (", qkv_hidden_sizes = [20, 20, 8]", ", mask", {"mask": int32([5, 2])}),
        (", mask_filter_value = -3.0", ", mask", {"mask": int32([5, 4, 1, 2])}),
        (
            ", unidirectional = 1",
            ", mask, , more",
            {"mask": np.tile(PADDING[:, None], (1, 5, 1)), "more": normal(1, 2, 5, 5)},
        ),
        (", unidirectional = 1", ", , past", {"past": normal(2, 2, 2, 3, 8)}),
    ],
)
def test_attention(device, attributes, rest, feeds):
    node = f"{'y0, y1' if 'past' in feeds else 'y'} = Attention<num_heads = 2{attributes}>(x, w, b{rest})"
    check(node, X | feeds, {"w": normal(16, 48) / 4, "b": normal(48)}, device)


@pytest.mark.parametrize(
    ("node", "feeds"),
    [
        (
            "y = MultiHeadAttention<num_heads = 2>(x, k, v, b, mask)",
            {"k": normal(2, 7, 16), "v": -normal(2, 7, 16), "mask": int32([7, 3])},
        ),
        (
            "y = MultiHeadAttention<num_heads = 2>(x, k, v, b, , more)",
            {"k": normal(2, 2, 7, 8), "v": -normal(2, 2, 7, 8), "more": normal(2, 1, 5, 7)},
        ),
        (
            "y0, y1, y2 = MultiHeadAttention<num_heads = 2, unidirectional = 1>(x, x, x, b, , , k, v)",
            {"k": normal(2, 2, 3, 8), "v": -normal(2, 2, 3, 8)},
        ),
    ],
)
def test_multi_head_attention(device, node, feeds):
    check(node, X | feeds, {"b": normal(48)}, device)


@pytest.mark.parametrize(("queries", "keys", "past"), [(3, 5, 0), (3, 5, 2), (5, 3, 0), (5, 3, 2), (1, 5, 0)])
def test_unidirectional_attention_to_other_keys(queries, keys, past):
    """ONNX Runtime masks all rows but the last, so for it one more query follows those of several."""
    node = "y0, y1, y2 = com.microsoft.MultiHeadAttention<num_heads = 1, unidirectional = 1>(q, k, v, , , , pk, pv)"
    feeds = {
        "k": normal(1, keys, 8),
        "v": -normal(1, keys, 8),
        "pk": normal(1, 1, past, 8),
        "pv": normal(1, 1, past, 8),
    }
    longer = feeds | {"q": normal(1, queries + (queries > 1), 8)}
    model = around(node, longer, {}, open_sizes=True)
    found = load(model).run(feeds | {"q": longer["q"][:, :queries]})["y0"]
    assert_each_close(found, run_onnxruntime(model, longer)["y0"][:, :queries], 1e-4)


def test_attention_is_one_chain(device):
    feeds = {"x": normal(2, 128, 128), "mask": int32([128, 70])}
    model = check("y = MultiHeadAttention<num_heads = 2>(x, x, x, , mask)", feeds, {}, device)
    assert [kernel.kind for kernel in model.explain(feeds).kernels] == ["chain"]


def check_grouped(device, attributes, length, room, ends, more=None, fresh=None):
    batch, fresh = len(ends), length if fresh is None else fresh
    filled = (np.arange(room) < np.array(ends)[:, None] - fresh)[:, None, :, None]
    feeds = {"q": normal(batch, length, 64), "k": normal(batch, fresh, 32), "v": normal(batch, fresh, 32) ** 2}
    feeds |= {"keys": normal(batch, 2, room, 16) * filled, "values": normal(batch, 2, room, 16) ** 3 * filled}
    feeds |= {"last": int32(ends) - 1, "total": int32(max(ends))}
    tables = {"cos": np.cos(normal(20, 8)), "sin": np.sin(normal(20, 8))}
    inputs = ", ".join(feeds | tables | (more or {}))
    node = f"y0, y1, y2 = GroupQueryAttention<num_heads = 4, kv_num_heads = 2{attributes}>({inputs})"
    check(node, feeds | (more or {}), tables, device)


grouped_steps = pytest.mark.parametrize(
    ("length", "room", "ends"), [(5, 0, [5, 5]), (1, 6, [7, 4]), (3, 4, [7])], ids=["prompt", "token", "later prompt"]
)


@pytest.mark.parametrize(
    "attributes", ["", ", do_rotary = 1, softcap = 2.0", ", local_window_size = 3, smooth_softmax = 1"]
)
@grouped_steps
def test_group_query_attention(device, attributes, length, room, ends):
    check_grouped(device, attributes, length, room, ends)


@grouped_steps
def test_group_query_attention_with_positions_a_bias_and_sinks(device, length, room, ends):
    """Of a first prompt's positions, only the first counts."""
    positions = np.random.default_rng(0).integers(1, 12, (len(ends), length))
    more = {"positions": positions, "bias": normal(len(ends), 1, length, max(ends)), "sinks": normal(4)}
    check_grouped(device, ', do_rotary = 1, softcap = 2.0, k_quant_type = "NONE"', length, room, ends, more)


@pytest.mark.parametrize("window", [-1, 0, 2])
def test_group_query_attention_on_a_padded_prompt(device, window):
    check_grouped(device, f", local_window_size = {window}", 7, 0, [7, 3])


def test_group_query_attention_on_the_keys_of_another_layer(device):
    check_grouped(device, ", do_rotary = 1", 1, 7, [7, 4], fresh=0)


def test_a_negative_position_is_refused():
    feeds = X | {"at": np.arange(-1, 9).reshape(2, 5)}
    with pytest.raises(fusile.Error, match="out of range"):
        load(around("y = com.microsoft.RotaryEmbedding(x, at, cos, sin)", feeds, TABLES)).run(feeds)


def test_what_is_not_implemented_is_refused():
    with pytest.raises(fusile.Error, match="do_rotary = 1 is not supported"):
        load(around("y = com.microsoft.Attention<num_heads = 2, do_rotary = 1>(x, w)", X, {"w": normal(16, 48)}))
