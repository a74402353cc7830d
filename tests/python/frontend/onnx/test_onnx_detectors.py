"""What detectors are made of: suppression, regions, and sizes that depend on data."""

import numpy as np
import pytest

from onnx_models import agrees_with_onnxruntime, around, assert_same, floats, ints, load, normal, run_onnxruntime


def boxes_and_scores(batch, classes, count, seed=0):
    rng = np.random.default_rng(seed)
    corner = rng.uniform(0, 10, (batch, count, 2))
    boxes = np.concatenate([corner, corner + rng.uniform(-1, 3, (batch, count, 2))], 2)
    # With ties.
    return {
        "boxes": boxes.astype(np.float32),
        "scores": rng.integers(0, 500, (batch, classes, count)).astype(np.float32),
    }


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize(("most", "threshold"), [(2**63 - 1, ""), (30, ", low"), (0, "")])
def test_suppression(device, centred, most, threshold):
    nodes = f"y = NonMaxSuppression<center_point_box = {centred}>(boxes, scores, most, overlap{threshold})"
    model = around(
        nodes,
        boxes_and_scores(1, 1, 1),
        {"most": ints(most), "overlap": floats(0.3), "low": floats(250)},
        open_sizes=True,
    )
    loaded = load(model, device)
    for size in [(2, 3, 900), (1, 1, 256), (1, 2, 1), (1, 1, 0)]:
        feeds = boxes_and_scores(*size)
        assert_same(loaded.run(feeds), run_onnxruntime(model, feeds))


def test_a_chain_of_boxes_that_each_suppress_the_next(device):
    left = np.arange(600, dtype=np.float32) / 4
    feeds = {"boxes": np.stack([left * 0, left, left * 0 + 1, left + 1], 1)[None], "scores": -left[None, None]}
    agrees_with_onnxruntime(
        "y = NonMaxSuppression(boxes, scores, most, overlap)",
        feeds,
        {"most": ints(999), "overlap": floats(0.5)},
        device,
    )


def test_a_new_count_compiles_nothing(device):
    nodes = """found = NonMaxSuppression(boxes, scores, most, overlap, low)
               rows = Gather<axis = 1>(found, two) y = Gather<axis = 1>(boxes, rows)"""
    constants = {"most": ints(999), "overlap": floats(0.5), "low": floats(100), "two": np.int64(2)}
    model = load(around(nodes, boxes_and_scores(1, 1, 1), constants, open_sizes=True), device)
    counts, variants = set(), []
    for count in range(400, 1400, 50):
        counts.add(model.run(boxes_and_scores(1, 1, count))["y"].shape[1])
        variants.append(model.stats.variants)
    assert len(counts) > 15
    assert variants[2] == variants[-1]


def test_independent_sizes_are_read_at_once_and_their_variants_add_up(device):
    classes = 12
    nodes = " ".join(
        f"is{c} = Equal(x, c{c}) at{c} = NonZero(is{c}) part{c} = Mul(at{c}, c{c})" for c in range(classes)
    )
    nodes += f" y = Concat<axis = 1>({', '.join(f'part{c}' for c in range(classes))})"
    model = around(nodes, {"x": np.arange(30)}, {f"c{c}": np.int64(c) for c in range(classes)})
    loaded = load(model, device)
    rng = np.random.default_rng(0)
    for _ in range(150):
        feeds = {"x": rng.integers(0, classes, 30)}
        assert_same(loaded.run(feeds), run_onnxruntime(model, feeds))
    assert loaded.stats.variants <= 3 * classes + 5
    assert sum("the host must read" in miss.reason for miss in loaded.explain(feeds).missed) == 1


@pytest.mark.parametrize("attributes", ["sorted = 0", "sorted = 1", "sorted = 0, axis = 0", "axis = -1"])
@pytest.mark.parametrize("shape", [(40, 2), (2, 50), (1, 1)])
def test_unique(device, attributes, shape):
    x = np.random.default_rng(0).integers(-2, 2, shape).astype(np.float32)
    agrees_with_onnxruntime(f"y0, y1, y2, y3 = Unique<{attributes}>(x)", {"x": x}, {}, device)


@pytest.mark.parametrize("boxes", [0, 6])
@pytest.mark.parametrize(
    "attributes", ["sampling_ratio = 2", 'mode = "max"', 'coordinate_transformation_mode = "output_half_pixel"']
)
def test_roi_align(device, attributes, boxes):
    corner = normal(boxes, 2) * 10 + 8
    feeds = {
        "x": normal(2, 9, 11, 13),
        "rois": np.hstack([corner, corner + abs(normal(2, boxes).T) * 12]),
        "images": np.arange(boxes) % 2,
    }
    nodes = f"y = RoiAlign<output_height = 3, output_width = 2, spatial_scale = 0.5, {attributes}>(x, rois, images)"
    agrees_with_onnxruntime(nodes, feeds, {}, device)


def test_max_roi_pool(device):
    feeds = {
        "x": normal(2, 3, 11, 13),
        "rois": floats([0, 1, 2, 17, 9], [1, 5, 5, 5, 5], [1, -9, 14, 40, 30], [0, 50, 50, 60, 60]),
    }
    agrees_with_onnxruntime("y = MaxRoiPool<pooled_shape = [3, 2], spatial_scale = 0.5>(x, rois)", feeds, {}, device)
