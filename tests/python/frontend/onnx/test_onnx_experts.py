"""ONNX Runtime's MoE and QMoE, against ONNX Runtime or, where its CPU kernels refuse them, against an equal node."""

import numpy as np
import pytest

import fusile
from onnx_models import agrees_with_onnxruntime, around, assert_same, load, normal, run_onnxruntime

EXPERTS, WIDTH, HIDDEN = 5, 32, 16
FEEDS = {"x": normal(2, 7, WIDTH), "logits": normal(14, EXPERTS)}
WEIGHTS = {
    "up": normal(EXPERTS, HIDDEN, WIDTH) / 5,
    "up_bias": normal(EXPERTS, HIDDEN),
    "both": normal(EXPERTS, 2 * HIDDEN, WIDTH) / 5,
    "both_bias": normal(EXPERTS, 2 * HIDDEN),
    "down": normal(EXPERTS, WIDTH, HIDDEN) / 4,
    "down_bias": normal(EXPERTS, WIDTH),
}
SWIGLU = 'k = 3, activation_type = "swiglu", activation_alpha = 1.702, activation_beta = 1.0, swiglu_limit = 1.5'


def moe(attributes, inputs, op="MoE"):
    return f"y = com.microsoft.{op}<{attributes}>(x, logits, {inputs})"


@pytest.mark.parametrize(
    "node",
    [
        moe("k = 1", "up, , down"),
        moe('k = 2, activation_type = "gelu", normalize_routing_weights = 1', "up, up_bias, down, down_bias"),
        moe(f"{SWIGLU}, swiglu_fusion = 1", "both, both_bias, down"),
    ],
    ids=["relu", "gelu", "swiglu"],
)
def test_moe(device, node):
    agrees_with_onnxruntime(node, FEEDS, WEIGHTS, device)
    assert len(load(around(node, FEEDS, WEIGHTS), device).explain(FEEDS).kernels) <= 5


def test_concatenated_and_separate_halves():
    wanted = run_onnxruntime(around(moe(f"{SWIGLU}, swiglu_fusion = 1", "both, , down"), FEEDS, WEIGHTS), FEEDS)
    halves = {"gate": WEIGHTS["both"][:, ::2].copy(), "linear": WEIGHTS["both"][:, 1::2].copy()}
    weights = WEIGHTS | halves | {"both": np.concatenate(list(halves.values()), 1)}
    for node in moe(f"{SWIGLU}, swiglu_fusion = 2", "both, , down"), moe(SWIGLU, "gate, , down, , linear"):
        assert_same(load(around(node, FEEDS, weights)).run(FEEDS), wanted)


def quantized(name, columns, depth, bits, block_size):
    random = np.random.default_rng(columns + depth)
    scales = (EXPERTS, columns, depth // block_size) if block_size else (EXPERTS, columns)
    return {
        name: random.integers(0, 256, (EXPERTS, columns, depth * bits // 8), np.uint8),
        f"{name}_scales": random.uniform(0.2, 1, scales).astype(np.float32) / 2**bits,
        f"{name}_zeros": random.integers(0, 256, (*scales[:-1], -(-scales[-1] * bits // 8)), np.uint8),
    }


@pytest.mark.parametrize(
    ("bits", "block_size", "more"),
    [(4, 16, ", , , , , both_zeros, down_zeros"), (8, 0, ", , , , , , , , shares"), (2, 0, "")],
    ids=["zero points", "router weights", "two bits"],
)
def test_quantized_moe(device, bits, block_size, more):
    weights = quantized("both", 64, 32, bits, block_size) | quantized("down", 32, 32, bits, block_size)
    attributes = f"{SWIGLU}, swiglu_fusion = 1, normalize_routing_weights = 1, expert_weight_bits = {bits}"
    attributes += f", block_size = {block_size}" if block_size else ""
    node = moe(attributes, f"both, both_scales, , down, down_scales{more}", "QMoE")
    agrees_with_onnxruntime(node, FEEDS, weights | {"shares": abs(normal(14, EXPERTS))}, device, open_sizes=True)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (moe("k = 6", "up, , down"), "cannot choose 6 of 5 experts"),
        (moe("use_sparse_mixer = 1", "up, , down"), "use_sparse_mixer"),
        (moe(SWIGLU, "both, , down"), "needs either swiglu_fusion or the third weights"),
        (moe("k = 1", "up, down_bias, down"), "the biases must have the shape"),
        (moe('quant_type = "fp4"', "up, , , down, , down_bias", "QMoE"), "quant_type"),
    ],
)
def test_refusals(node, message):
    with pytest.raises(fusile.Error, match=message):
        load(around(node, FEEDS, WEIGHTS)).run(FEEDS)
