"""Small ONNX models, with NumPy's answers, for the tests of the Python package and of the command."""

import numpy as np
from onnx import numpy_helper, parser

from closeness import assert_each_close

_rng = np.random.default_rng(0)
WEIGHT = _rng.standard_normal((8, 5), np.float32)
BIAS = _rng.standard_normal(5, np.float32)
TABLE = _rng.standard_normal((10, 4), np.float32)

ONNX_TYPE_NAMES = {"float32": "float", "float64": "double"}


def model_bytes(graph, **weights):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21, "custom" : 1]> model {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return model.SerializeToString()


def floats(*shape, seed=1):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


DENSE = model_bytes(
    """(float[batch, 8] x) => (float[batch, 5] y) {
        [product] p = MatMul(x, w)
        [shift] s = Add(p, b)
        [clamp] y = Relu(s)
    }""",
    w=WEIGHT,
    b=BIAS,
)


def dense(x):
    # Not `@`: OpenBLAS can deadlock if another thread forks.
    return np.maximum(np.einsum("ik,kj->ij", x.astype(np.float64), WEIGHT) + BIAS, 0)


SUM_AND_DIFFERENCE = model_bytes(
    """(float[rows, columns] left, float[rows, columns] right) => (float[rows, columns] sum, float[?, ?] difference) {
        sum = Add(left, right)
        difference = Sub(left, right)
    }"""
)

LOOKUP = model_bytes("(int64[n] ids) => (float[n, 4] rows) { [lookup] rows = Gather(table, ids) }", table=TABLE)

UNSUPPORTED = model_bytes("(float[2] x) => (float[2] y) { t = custom.Frobnicate(x) y = custom.Twiddle(t) }")


def identity(dtype, rank):
    name = ONNX_TYPE_NAMES.get(np.dtype(dtype).name, np.dtype(dtype).name)
    declared = f"{name}[{', '.join(f'd{axis}' for axis in range(rank))}]" if rank else name
    return model_bytes(f"({declared} x) => ({declared} y) {{ y = Identity(x) }}")


def assert_close(actual, expected):
    assert_each_close(actual, expected, 1e-5)


def run_dense(model, batch):
    x = floats(batch, 8, seed=batch)
    assert_close(model.run({"x": x})["y"], dense(x))


def long_chain(nodes):
    """A model that takes some seconds to compile for each thousand nodes."""
    steps = " ".join(f"t{n + 1} = {('Softmax', 'Tanh', 'Neg')[n % 3]}(t{n})" for n in range(nodes))
    return model_bytes(f"(float[batch, 8] t0) => (float[batch, 8] t{nodes}) {{ {steps} }}")
