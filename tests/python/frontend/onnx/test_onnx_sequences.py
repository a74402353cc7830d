"""Sequences and optionals: free where a trace can see them, and on the host elsewhere."""

import numpy as np
import pytest

import fusile
from onnx_models import agrees_with_onnxruntime, assert_same, ints, load, normal, parse, run_onnxruntime

COLLECT = """(float[N, 3] x, int64 n) => (float y) {{
    none = SequenceEmpty()
    all = Loop(n, "", none) <body = body(int64 i, bool c, seq(float) so_far) => (bool more, seq(float) longer) {{
        more = Identity(c)
        factor = Cast<to = 1>(i)
        item = Mul(x, factor)
        longer = SequenceInsert(so_far, item)
    }}>
    y = ConcatFromSequence<axis = {axis}, new_axis = {new_axis}>(all)
}}"""


def test_a_sequence_within_a_graph_costs_no_launch(device):
    nodes = """s = SplitToSequence<axis = 1>(x, two) a = SequenceAt(s, zero) b = SequenceAt(s, two) m = Mul(a, b)
               fewer = SequenceErase(s) more = SequenceInsert(fewer, m, zero) y = ConcatFromSequence<axis = 1>(more)"""
    feeds = {"x": normal(5, 6)}
    model = agrees_with_onnxruntime(nodes, feeds, {"zero": np.int64(0), "two": np.int64(2)}, device)
    assert len(model.explain(feeds).kernels) == 1


@pytest.mark.parametrize(("axis", "new_axis"), [(0, 0), (-1, 0), (0, 1), (1, 1), (-1, 1)])
def test_a_loop_collects_any_number_without_compiling(device, axis, new_axis):
    model = load(parse(COLLECT.format(axis=axis, new_axis=new_axis)), device)
    x, variants = normal(7, 3), []
    for n in (3, 1, 40, 41):
        expected = (np.stack if new_axis else np.concatenate)([x * np.float32(i) for i in range(n)], axis)
        assert_same(model.run({"x": x, "n": np.int64(n)}), {"y": expected})
        variants.append(model.stats.variants)
    assert variants[0] == variants[-1]
    with pytest.raises(fusile.Error, match="nothing to concatenate"):
        model.run({"x": x, "n": np.int64(0)})


def test_sequences_and_optionals_as_inputs_and_outputs(device):
    model = parse("""(seq(float[?]) s, optional(float[?]) extra, int64 at)
                     => (seq(float[?]) t, optional(float[?]) same) {
        has = OptionalHasElement(extra)
        t = If(has) <
            then_branch = yes() => (seq(float[?]) longer) {
                e = OptionalGetElement(extra) longer = SequenceInsert(s, e, at) },
            else_branch = no() => (seq(float[?]) shorter) { shorter = SequenceErase(s, at) }>
        same = Identity(extra)
    }""")
    loaded = load(model, device)
    assert [(i.name, i.is_sequence, i.is_optional) for i in loaded.inputs] == [
        ("s", True, False),
        ("extra", False, True),
        ("at", False, False),
    ]
    for items, extra, at in [
        ([normal(2), normal(0), normal(5)], normal(4), -1),
        ([normal(3)], None, 0),
        ([], normal(1), 0),
    ]:
        outputs = loaded.run({"s": items, "extra": extra, "at": np.int64(at)})
        expected = [*items[:at], extra, *items[at:]] if extra is not None else items[:at] + items[at + 1 :]
        assert [item.tolist() for item in outputs["t"]] == [item.tolist() for item in expected]
        assert outputs["same"] is None if extra is None else np.array_equal(outputs["same"], extra)
    for feeds, message in [
        ({"s": [normal(2)], "at": np.int64(1)}, "position 1 is out of range for a sequence of 1"),
        ({"s": [ints(1)], "at": np.int64(0)}, r'input "s\[0\]" must be float32'),
        ({"s": normal(2), "at": np.int64(0)}, "must be a sequence"),
    ]:
        with pytest.raises(fusile.Error, match=message):
            loaded.run(feeds)


def test_a_position_from_data(device):
    model = parse(
        """(float[4, 3] x, int64 at) => (float[3] y) {
        s = SplitToSequence<keepdims = 0>(x) r = SequenceAt(s, at) y = Neg(r)
    }"""
    )
    loaded = load(model, device)
    for at in (2, -4, 3):
        feeds = {"x": normal(4, 3), "at": np.array(at)}
        assert_same(loaded.run(feeds), run_onnxruntime(model, feeds))
    assert loaded.check(feeds).passed


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("s = SequenceConstruct(x) y = Neg(s)", "expected a tensor, got a sequence"),
        ("y = SequenceLength(x)", "expected a sequence, got a tensor"),
        ("y = SequenceConstruct(x)", "is declared as a tensor"),
        ("o = Optional() e = OptionalGetElement(o) y = Neg(e)", "an empty optional"),
    ],
)
def test_a_value_of_the_wrong_kind(nodes, message):
    with pytest.raises(fusile.Error, match=message):
        load(parse(f"(float[2] x) => (float[2] y) {{ {nodes} }}"))
