"""ONNX's own test suite, at its own tolerances. Each case passes, or is named here and in docs/onnx.md."""

import re
import warnings
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import DATA_DIR, load_model_tests
from onnx.backend.test.runner import Runner

import fusile
from fusile import onnx_backend

MANUAL = (Path(__file__).parents[4] / "docs" / "onnx.md").read_text()
SHARDS = 12

# Each is refused, with a message that has the word, and the manual has it too.
REFUSED = {
    "ai_onnx_ml_": "ai.onnx.ml",
    "adagrad|adam|(nesterov_)?momentum|gradient_": "training",
    "image_decoder_": "ImageDecoder",
    "regex_full_match_": "RegexFullMatch",
    "string_concat": "StringConcat",
    "string_split": "StringSplit",
    "strnorm": "StringNormalizer",
    "tfidfvectorizer_": "TfIdfVectorizer",
    "equal_string": "string",
    "dequantizepacked_empty": "gguf:q2_k",
}
# Their expected values are one generator's. test_onnx_random.py checks the distributions of these operators.
RANDOM = "bernoulli|training_dropout(_default)?(_mask)?$"
# They ask of values near zero more digits than the terms that cancel there have, so they do not count as passed.
WITHIN_A_ROUNDING = "dft|logsoftmax_small_log_probability.*expanded(_ver18)?$|attention_.*fp16|geglu.*float16"
# The case shifts the windows to share the overhang between both ends. ONNX Runtime and PyTorch do not.
DISPUTED = "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
# -2.5 / (5 / 255) is an exact tie in the interpreter's float64, and no tie in float32, which kernels use.
TIED_IN_FLOAT64 = "dynamicquantizelinear(_expanded)?$"


@pytest.fixture(scope="module")
def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


def is_among(pattern, case):
    return re.match(pattern, case.name.removeprefix("test_"))


def tensors_of(values):
    """With the items of sequences in their place."""
    for value in values:
        if isinstance(value, list):
            yield np.array(len(value))
            yield from tensors_of(value)
        else:
            yield numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def verdict_of(case, device):
    (inputs, outputs), *_ = case.data_sets
    try:
        actual = list(tensors_of(onnx_backend.prepare(case.model, device).run(list(inputs))))
    except fusile.Error as error:
        words = [word for pattern, word in REFUSED.items() if is_among(pattern, case)]
        return "refused" if words and words[0] in str(error) else f"{case.name}: {error}"
    expected = list(tensors_of(outputs))
    if [(x.dtype, x.shape) for x in actual] != [(x.dtype, x.shape) for x in expected]:
        return f"{case.name}: wrong types or shapes"
    if is_among(RANDOM, case):
        return "passed"
    try:
        Runner.assert_similar_outputs(expected, actual, case.rtol, case.atol)
    except AssertionError as error:
        if is_among(WITHIN_A_ROUNDING, case):
            largest = max(float(abs(x).max()) for x in [*tensors_of(inputs), *expected] if "float" in x.dtype.name)
            bound = float(ml_dtypes.finfo(expected[0].dtype).eps) * largest
            pairs = zip(actual, expected, strict=True)
            if all(np.allclose(a.astype(float), b.astype(float), case.rtol, bound) for a, b in pairs):
                return "within a rounding"
        return "disputed" if is_among(DISPUTED, case) else f"{case.name}: {error}"
    return "passed"


def judge(cases, device):
    verdicts = [verdict_of(case, device) for case in cases]
    counts = {verdict: verdicts.count(verdict) for verdict in ("passed", "refused", "within a rounding", "disputed")}
    print(device, counts)
    assert [verdict for verdict in verdicts if verdict not in counts] == []
    return counts["passed"]


def test_node_cases_in_the_interpreter(node_cases):
    assert judge([case for case in node_cases if not is_among(TIED_IN_FLOAT64, case)], "reference") > 0


@pytest.mark.parametrize("shard", range(SHARDS))
def test_node_cases(node_cases, device, shard):
    cases = node_cases[shard::SHARDS]
    assert judge(cases, device) >= 0.92 * len(cases)


def test_the_manual_names_each_case_that_does_not_pass():
    for word in [*REFUSED.values(), DISPUTED, *(name.partition(".")[0] for name in WITHIN_A_ROUNDING.split("|"))]:
        assert word in MANUAL


def read_values(folder, role, infos):
    for path, info in zip(sorted(folder.glob(f"{role}_*.pb")), infos, strict=False):
        if info.type.HasField("sequence_type"):
            yield numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
        else:
            yield onnx.load_tensor(path)


@pytest.mark.parametrize("case", sorted(load_model_tests(kind="simple"), key=str), ids=lambda case: case.name)
def test_simple_models(case, device):
    case.model = onnx.load(Path(case.model_dir, "model.onnx"))
    folder, graph = Path(case.model_dir, "test_data_set_0"), case.model.graph
    case.data_sets = [
        (list(read_values(folder, "input", graph.input)), list(read_values(folder, "output", graph.output)))
    ]
    assert verdict_of(case, device) == ("refused" if is_among("gradient|strnorm", case) else "passed")


@pytest.mark.parametrize("name", ["densenet121", "inception_v2", "resnet50", "shufflenet", "squeezenet"])
def test_light_models(name, device):
    model = fusile.load(Path(DATA_DIR, "light", f"light_{name}.onnx"), device=device)
    (info,) = model.inputs
    count = np.prod(info.shape)
    (actual,) = model.run({info.name: (np.arange(count) / count).reshape(info.shape).astype(np.float32)}).values()
    expected = numpy_helper.to_array(onnx.load_tensor(Path(DATA_DIR, "light", f"light_{name}_output_0.pb")))
    np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=1e-7)


def test_a_single_node():
    (y,) = onnx_backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [np.array([1, -2])])
    assert y.tolist() == [-1, 2]
    assert onnx_backend.supports_device("CPU")
