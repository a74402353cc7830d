"""Small ONNX models from text, and their results in ONNX Runtime."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import helper, numpy_helper

import fusile
from closeness import assert_each_close

TOLERANCES = {"float16": 4e-3, "float32": 1e-4, "float64": 1e-10}


def floats(*values):
    return np.array(values, np.float32)


def ints(*values):
    return np.array(values, np.int64)


def normal(*shape, dtype=np.float32):
    return np.asarray(np.random.default_rng([7, *shape]).standard_normal(shape), dtype)


def parse(text, opset=21, functions="", **initializers):
    """`text` is `(inputs) => (outputs) { nodes }` in ONNX's text syntax."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1, "com.microsoft" : 1]>'
    model = onnx.parser.parse_model(f"{header} main {text} {functions}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in initializers.items())
    return model


def around(nodes, feeds, constants, opset=21, open_sizes=False):
    """A model of `nodes`, whose outputs are the values named y or y0, y1 and so on. They declare no type."""
    model = parse(f"() => () {{ {nodes} }}", opset, **constants)
    for name, array in feeds.items():
        shape = [f"{name}{axis}" for axis in range(array.ndim)] if open_sizes else array.shape
        element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, element_type, shape))
    names = [name for node in model.graph.node for name in node.output if name.rstrip("0123456789") == "y"]
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in names)
    return model


def load(model, device="cpu", **options):
    return fusile.load(model.SerializeToString(), device=device, **options)


def run_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feeds), strict=True))


def agrees_with_onnxruntime(nodes, feeds, constants, device, opset=21, open_sizes=False):
    model = around(nodes, feeds, constants, opset, open_sizes)
    loaded = load(model, device)
    assert_same(loaded.run(feeds), run_onnxruntime(model, feeds))
    return loaded


def assert_same(actual, expected):
    assert sorted(actual) == sorted(expected)
    for name, want in expected.items():
        if tolerance := TOLERANCES.get(want.dtype.name):
            assert actual[name].dtype == want.dtype, name
            assert_each_close(actual[name], want, tolerance, name)
        else:
            np.testing.assert_array_equal(actual[name], want, err_msg=name, strict=True)
