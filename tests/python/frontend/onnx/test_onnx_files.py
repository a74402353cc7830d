"""Files that bend the format are read, and files that break it are refused with the cause."""

import contextlib

import numpy as np
import pytest
from onnx import TensorProto, helper

import fusile
from onnx_models import assert_same, floats, ints, load, normal, parse

X = {"x": floats(1, -2)}
SIGNATURE = "(float[2] x) => (float[2] y)"


def add_weights():
    return parse(f"{SIGNATURE} {{ y = Add(x, w) }}", w=floats(10, 20))


def assert_adds_weights(model):
    assert_same(model.run(X), {"y": floats(11, 18)})


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "uint64", "float16", "float32", "float64"])
def test_tensors_stored_as_lists_of_numbers(dtype):
    values = np.array([0, -3, 100]).astype(dtype)
    proto = parse("() => (y) { y = Identity(w) }")
    proto.graph.initializer.append(helper.make_tensor("w", helper.np_dtype_to_tensor_dtype(values.dtype), [3], values))
    model = load(proto)
    assert model.outputs[0].dtype == values.dtype
    assert_same(model.run({}), {"y": values})


def test_an_initializer_listed_as_an_input_is_a_constant():
    model = load(parse("(float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }", w=floats(10, 20)))
    assert [info.name for info in model.inputs] == ["x"]
    assert_adds_weights(model)


def test_wrong_annotations_are_ignored():
    text = "(float[2] x) => (float[7, 7] y) <int8[3] t> { t = Identity(x) y = Add(t, w) }"
    assert_adds_weights(load(parse(text, w=floats(10, 20))))


def test_inputs_and_initializers_as_outputs():
    model = load(parse("(float[2] x) => (float[2] x, float[2] w, float[2] y) { y = Identity(x) }", w=floats(10, 20)))
    assert_same(model.run(X), {"x": X["x"], "w": floats(10, 20), "y": X["x"]})


def test_a_long_chain_in_reverse_order():
    nodes = " ".join(f"t{i} = Identity(t{i - 1})" for i in range(50_000, 0, -1))
    assert_adds_weights(load(parse(f"{SIGNATURE} {{ y = Add(t50000, w) {nodes} t0 = Identity(x) }}", w=floats(10, 20))))


def test_functions_are_inlined():
    header = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    functions = f"""
        {header} Leak <slope: float = 0.5> (v) => (r) {{ r = LeakyRelu<alpha: float = @slope>(v) }}
        {header} Twice <slope> (x) => (y) {{ t = local.Leak<slope: float = @slope>(x) y = local.Leak(t) }}"""
    proto = parse(f"{SIGNATURE} {{ t = local.Twice<slope = 4.0>(x) y = local.Twice(t) }}", functions=functions)
    assert_same(load(proto).run(X), {"y": floats(1, -1)})


def test_recursive_functions_are_refused():
    functions = '<domain: "local", opset_import: ["local" : 1]> Again (x) => (y) { y = local.Again(x) }'
    with pytest.raises(fusile.Error, match="functions call themselves"):
        load(parse(f"{SIGNATURE} {{ y = local.Again(x) }}", functions=functions))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"\x08\x07", "it has no graph"),
        (b"\x38\x01", "wrong wire type"),
        (b"\x3a\xff\xff\xff\xff\x07", "ends in the middle"),
    ],
)
def test_files_that_are_no_models(tmp_path, content, message):
    path = tmp_path / "model.onnx"
    path.write_bytes(content)
    with pytest.raises(fusile.Error, match=f"model.onnx: not an ONNX model.*{message}"):
        fusile.load(path)


def test_truncated_files():
    content = parse(f"{SIGNATURE} {{ y = Relu(x) }}").SerializeToString()
    for length in range(content.rindex(b"y") + 1):
        with pytest.raises(fusile.Error, match="not an ONNX model"):
            fusile.load(content[:length])


def test_corrupt_files_run_or_are_refused():
    text = """(float[1, 2, 4] x) => (float[1, 6] y) {
        c = Conv<pads = [1, 1], strides = [1]>(x, w)
        p = MaxPool<kernel_shape = [2]>(c)
        s = Softmax<axis = 1>(p)
        y = Reshape(s, shape)
    }"""
    content = np.frombuffer(parse(text, w=normal(2, 2, 3), shape=np.int32([1, -1])).SerializeToString(), np.uint8)
    random = np.random.default_rng(0)
    completed = 0
    for _ in range(3000):
        corrupt = content.copy()
        corrupt[random.integers(len(content))] = random.integers(256)
        with contextlib.suppress(fusile.Error):
            fusile.load(corrupt.tobytes(), device="reference").run({"x": normal(1, 2, 4)})
            completed += 1
    assert 0 < completed < 3000


def test_all_unsupported_operators_are_listed_at_once():
    nodes = """a = StringNormalizer(x) b = StringNormalizer(a) c = local.Custom(b) d = Gelu(c)
               y = If(d) <then_branch = p () => (t) { t = StringSplit(x) }, else_branch = q () => (e) { e = Neg(x) }>"""
    with pytest.raises(fusile.Error) as raised:
        load(parse(f"{SIGNATURE} {{ {nodes} }}", opset=17))
    assert str(raised.value) == (
        'unsupported operators: Gelu in opset 17 (1 node, "d"), StringNormalizer (2 nodes, first "a"), '
        'StringSplit (1 node, "t"), local.Custom (1 node, "c"); '
        "strings, image decoding, ai.onnx.ml and training are outside Fusile's scope"
    )


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("t = Neg(y) y = Neg(t)", 'cycle through Neg "[ty]"'),
        ("y = Add(x, nowhere)", 'Add "y" refers to "nowhere"'),
        ("t = Neg(x)", 'outputs refers to "y"'),
        ("y = Neg(x) y = Abs(x)", '"y" is defined twice'),
        ("y = Add(x)", 'Add "y": expected 2 inputs, got 1'),
        ("y = Where(x, , x)", 'Where "y": input 1 is required'),
        ("y = Concat(x, x)", 'the attribute "axis" is required'),
        ("y = Softmax<axis = 1.0>(x)", 'the attribute "axis" must be an integer'),
        ("y = Softmax<axis = 1>(x)", "axis 1 is out of range for a tensor of rank 1"),
        ("y = Relu<slope = 1>(x)", 'Relu "y": the attribute "slope" is not supported'),
        ('y = Gelu<approximate = "fast">(x)', 'approximate = "fast" is not supported; it may be none, tanh'),
        ("y = Cast<to = 8>(x)", "string .* not supported"),
        ("y = Add(x, three)", "element types differ: float32 and int64"),
        ("y = MatMul(x, image)", r'MatMul "y": inner dimensions differ: \[2\] × \[1, 1, 3\]'),
        ("y = Reshape(x, three)", r"cannot reshape \[2\] to \[3\]"),
        ("y = Gather(x, three)", "index 3 is out of range"),
        ("y = ConstantOfShape(absurd)", "too large"),
        ("y = Tile(x, absurd)", "too large|overflows"),
        ("y = Pad(x, three)", "expected 2 pads, got 1"),
        ("y = Conv<strides = [0]>(image, image)", '"strides" cannot hold 0'),
        ("y = MaxPool<kernel_shape = [4]>(image)", "does not fit"),
        ("t, y = AveragePool<kernel_shape = [2]>(image)", 'its output 1, "y", is not supported'),
    ],
)
def test_bad_nodes(nodes, message):
    proto = parse(f"{SIGNATURE} {{ {nodes} }}", three=ints(3), absurd=ints(2**62), image=normal(1, 1, 3))
    with pytest.raises(fusile.Error, match=message):
        load(proto).run(X)


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        ("(string[2] x) => (float[2] y)", 'the input "x" has the element type string'),
        ("(float[2] x) => (string[2] y)", 'the output "y" has the element type string'),
        ("(seq(seq(float[2])) x) => (float[2] y)", 'the input "x" is a map, a sparse tensor or a nested sequence'),
        ("(x) => (float[2] y)", 'the input "x" has no element type'),
        ("(float[2] x, float[2] x) => (float[2] y)", 'two inputs are named "x"'),
        (f"(float[{2**62}] x) => (float[2] y)", "too large"),
        ("(float[2] x) => ()", "no outputs"),
    ],
)
def test_bad_signatures(signature, message):
    with pytest.raises(fusile.Error, match=message):
        load(parse(f"{signature} {{ y = Identity(x) }}"))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [-2]}, "negative size"),
        ({"dims": [2**40, 2**40]}, "overflows"),
        ({"dims": [2**40], "float_data": [1]}, "needs 1099511627776 elements, but it has 1"),
        ({"dims": [2], "raw_data": b"123"}, "needs 8 bytes, but it has 3"),
        ({"dims": [2], "data_type": TensorProto.INT4, "raw_data": b"1"}, "element type int4"),
    ],
)
def test_bad_initializers(fields, message):
    proto = add_weights()
    proto.graph.initializer[0].CopyFrom(TensorProto(**{"name": "w", "data_type": TensorProto.FLOAT, **fields}))
    with pytest.raises(fusile.Error, match=f'"w".*{message}'):
        load(proto)


def test_an_opset_from_the_future():
    with pytest.raises(fusile.Error, match="needs opset 99"):
        load(parse(f"{SIGNATURE} {{ y = Relu(x) }}", opset=99))
