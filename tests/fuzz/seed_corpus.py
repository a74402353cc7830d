"""Fills a folder with small valid files for the fuzzer to start from."""

import sys
import warnings
from pathlib import Path

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

LARGEST = 2048

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
warnings.simplefilter("ignore")
for case in load_model_tests(kind="node"):
    graph = case.model.graph
    # With constant sizes and axes, an operator is traced to its end.
    for info, value in zip(graph.input[1:], case.data_sets[0][0][1:], strict=False):
        if isinstance(value, np.ndarray | np.generic) and value.size <= 8:
            graph.initializer.append(numpy_helper.from_array(np.asarray(value), info.name))
        elif isinstance(value, TensorProto):
            graph.initializer.append(value)
    if case.model.ByteSize() <= LARGEST:
        (folder / case.name).write_bytes(case.model.SerializeToString())
arrays = {"a": np.arange(6, dtype=">i4").reshape(2, 3), "b": np.ones((3, 2, 2), np.complex64, "F"), "c": np.True_}
for name, array in arrays.items():
    np.save(folder / name, array)
np.savez(folder / "stored", **arrays)
np.savez_compressed(folder / "deflated", **arrays)
