"""Less common operators, in forms that ONNX's own cases leave out."""

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from onnx_models import agrees_with_onnxruntime, around, assert_same, floats, ints, load, normal

IMAGE = {"x": normal(2, 4, 9, 8)}
LIKE_ONNXRUNTIME = [
    (
        "y0, y1 = MaxPool<kernel_shape = [3, 2], pads = [2, 1, 1, 0], dilations = [2, 1], strides = [1, 2]>(x)",
        IMAGE,
        {},
    ),
    ("y0, y1 = MaxPool<kernel_shape = [2, 3], strides = [2, 2], ceil_mode = 1, storage_order = 1>(x)", IMAGE, {}),
    (
        "y = Col2Im<strides = [2, 1], pads = [1, 0, 0, 1], dilations = [1, 2]>(x, image, block)",
        {"x": normal(2, 12, 15)},
        {"image": ints(7, 6), "block": ints(3, 2)},
    ),
    ('y = Resize<mode = "linear", antialias = 1>(x, , , sizes)', IMAGE, {"sizes": ints(2, 4, 2, 11)}),
    (
        'y = Resize<mode = "cubic", antialias = 1, exclude_outside = 1>(x, , scales)',
        IMAGE,
        {"scales": floats(1, 1, 0.4, 0.7)},
    ),
    ('y = GridSample<mode = "cubic", padding_mode = "reflection">(x, grid)', IMAGE | {"grid": normal(2, 5, 3, 2)}, {}),
    ('y = GridSample<mode = "cubic", align_corners = 1>(x, grid)', IMAGE | {"grid": normal(2, 5, 3, 2)}, {}),
    ('y = GridSample<mode = "cubic", padding_mode = "border">(x, grid)', IMAGE | {"grid": normal(2, 5, 3, 2)}, {}),
    ("y = Det(x)", {"x": normal(3, 5, 5)}, {}),
    ("y = Det(x)", {"x": normal(2, 20, 20) / 3}, {}),
    ("y = Det(x)", {"x": floats([0, 1, 2], [0, 3, 4], [0, 5, 7])}, {}),
]


@pytest.mark.parametrize("open_sizes", [False, True])
@pytest.mark.parametrize(
    ("nodes", "feeds", "constants"), LIKE_ONNXRUNTIME, ids=lambda x: x if isinstance(x, str) else ""
)
def test_like_onnxruntime(device, nodes, feeds, constants, open_sizes):
    agrees_with_onnxruntime(nodes, feeds, constants, device, open_sizes=open_sizes)


def agrees_with_onnx(model, feeds, device):
    expected = ReferenceEvaluator(model).run(None, feeds)
    assert_same(
        load(model, device).run(feeds), {info.name: x for info, x in zip(model.graph.output, expected, strict=True)}
    )


def test_deformable_convolution_in_groups(device):
    feeds = {"x": normal(2, 4, 5, 6), "offsets": normal(2, 24, 2, 6), "mask": normal(2, 12, 2, 6)}
    nodes = """y = DeformConv<group = 2, offset_group = 2, strides = [2, 1],
                              pads = [0, 1, 0, 1], dilations = [1, 2]>(x, w, offsets, b, mask)"""
    agrees_with_onnx(around(nodes, feeds, {"w": normal(6, 2, 3, 2), "b": normal(6)}), feeds, device)


@pytest.mark.parametrize(
    ("name", "block_bytes"),
    [("q4_0", 18), ("q4_1", 20), ("q5_0", 22), ("q5_1", 24), ("q8_0", 34), ("q8_1", 36), ("iq4_nl", 18), ("mxfp4", 17)],
)
def test_gguf_formats(device, name, block_bytes):
    blocks = np.random.default_rng(0).integers(0, 256, (6, block_bytes), np.uint8)
    blocks[:, :4] = blocks[:, :4] % 16 + (120 if name == "mxfp4" else 48)
    feeds = {"x": blocks.ravel()}
    agrees_with_onnx(
        around(f'y = DequantizePacked<format = "gguf:{name}", shape = [3, 64]>(x)', feeds, {}, 29), feeds, device
    )


def test_linear_attention_over_many_tokens(device):
    feeds = {
        "q": normal(2, 40, 12),
        "k": normal(2, 40, 6) / 2,
        "v": normal(2, 40, 10),
        "decay": -abs(normal(2, 40, 2)),
        "beta": abs(normal(2, 40, 1)) / 4,
    }
    model = around("y0, y1 = Placeholder(q, k, v, , decay, beta)", feeds, {}, 29)
    node = model.graph.node[0]
    node.CopyFrom(helper.make_node("LinearAttention", node.input, node.output, q_num_heads=4, kv_num_heads=2))
    agrees_with_onnx(model, feeds, device)


def test_interpolated_integers_are_rounded(device):
    feeds = {"x": np.array([[0, 255, 3]], np.uint8)}
    model = around('y = Resize<mode = "linear">(x, , scales)', feeds, {"scales": floats(1, 2)})
    assert load(model, device).run(feeds)["y"].tolist() == [[0, 64, 191, 192, 66, 3]]
