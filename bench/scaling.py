"""The time and memory that compiling takes, for ONNX graphs of growing size. Each runs in a process of its own."""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

import fusile

# Each line takes the result of the one before, and perhaps a further operand. "first" is the layer's input.
LAYERS = {
    "elementwise": "Mul w | Tanh | Add first | Relu | Sub w",
    "dense": "LayerNormalization w | MatMul m | Add w | Softmax | MatMul m | Add first",
    "shapes": "Shape | Reshape< first | Transpose | Neg | Transpose | Add first",
}


def graph_of(kind: str, nodes: int) -> bytes:
    steps = [step.split() for step in LAYERS[kind].split("|")]
    rng = np.random.default_rng(0)
    listed: list[NodeProto] = []
    weights, value = [], "x"
    for layer in range(nodes // len(steps)):
        names = {"first": value, "w": f"w{layer}", "m": f"m{layer}"}
        for name, shape in (("w", (16,)), ("m", (16, 16))):
            weights.append(numpy_helper.from_array(rng.standard_normal(shape, np.float32) / 16, names[name]))
        for operator, *others in steps:
            inputs = [value, *(names[name] for name in others)]
            value = f"v{len(listed)}"
            listed.append(helper.make_node(operator.rstrip("<"), inputs[:: -1 if "<" in operator else 1], [value]))
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", 16]) for name in ("x", value))
    model = helper.make_model(
        helper.make_graph(listed, kind, [x], [y], weights), opset_imports=[helper.make_opsetid("", 21)]
    )
    return bytes(model.SerializeToString())


def cost_of(model: bytes) -> tuple[float, float]:
    """From the bytes to the first result, with an empty cache: the seconds, and the growth of the peak in megabytes."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FUSILE_CACHE_DIR"] = cache
        before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
        fusile.load(model).run({"x": np.ones((32, 16), np.float32)})
        return time.perf_counter() - start, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.scaling", description=__doc__)
    parser.add_argument("nodes", type=int, nargs="*", default=[2_000, 20_000, 200_000])
    counts = parser.parse_args().nodes
    with multiprocessing.get_context("forkserver").Pool(1, maxtasksperchild=1) as pool:
        for kind in LAYERS:
            for nodes in counts:
                seconds, megabytes = pool.apply(cost_of, (graph_of(kind, nodes),))
                print(f"{kind:12} {nodes:7} nodes {seconds:7.2f} s {megabytes:7.0f} MB", flush=True)


if __name__ == "__main__":
    main()
