"""Machines on which WebGPU cannot be used. A shim plays those."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

RESOURCES = Path(importlib.util.find_spec("wgpu").origin).with_name("resources")

PRELUDE = """
import ctypes, os
import numpy as np
import fusile

graph = fusile.GraphBuilder()
graph.output("y", -graph.input("x", "float32", ["n"]))

def attempt(make_model, n=3):
    try:
        print(make_model().run({"x": np.ones(n, "float32")})["y"].sum())
    except fusile.Error as error:
        print(error)
"""
SURVEY = """
print(fusile.devices()[-1].available)
attempt(lambda: graph.compile(device="webgpu"))
print(fusile.zeros(1, device="auto").device)
"""


@pytest.fixture(scope="module")
def shim(tmp_path_factory, webgpu):
    path = tmp_path_factory.mktemp("shim") / "shim.so"
    (library,) = RESOURCES.glob("*.so")
    source = Path(__file__).with_name("wgpu_shim.c")
    subprocess.run(["cc", "-shared", "-fPIC", f"-I{RESOURCES}", source, library, "-o", path], check=True)
    return path


def lines_of(script, library, adapter=""):
    environment = os.environ | {"WGPU_LIB_PATH": str(library), "MOCK_ADAPTER": adapter, "CUDA_VISIBLE_DEVICES": ""}
    process = subprocess.run([sys.executable, "-c", PRELUDE + script], env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout.splitlines()


@pytest.mark.parametrize(
    ("adapter", "refusal"),
    [
        ("missing", "WebGPU has no adapter: install a Vulkan driver"),
        ("old", "is wgpu-native 27, but Fusile needs version 29"),
        ("featureless", "its shaders have no 64-bit integers"),
    ],
)
def test_an_adapter_that_cannot_be_used(shim, adapter, refusal):
    available, outcome, chosen = lines_of(SURVEY, shim, adapter)
    assert (available, chosen) == ("False", "cpu")
    assert refusal in outcome


def test_a_missing_library(tmp_path):
    assert lines_of(SURVEY, tmp_path / "none.so")[1].startswith("WGPU_LIB_PATH names no library")


@pytest.mark.parametrize(("adapter", "chosen"), [("hardware", "webgpu:0"), ("software", "cpu")])
def test_auto_prefers_hardware_to_the_cpu_and_the_cpu_to_software(shim, adapter, chosen):
    assert lines_of(SURVEY, shim, adapter) == ["True", "-3.0", chosen]


def test_a_run_waits_for_a_card_that_is_still_busy(shim):
    script = """
attempt(lambda: graph.compile(device="webgpu"))
print(ctypes.c_int.in_dll(ctypes.CDLL(os.environ["WGPU_LIB_PATH"]), "waits").value > 0)
"""
    assert lines_of(script, shim, "hardware") == ["-3.0", "True"]


def test_a_lost_device(shim):
    script = """
model = graph.compile(device="webgpu")
attempt(lambda: model)
ctypes.CDLL(os.environ["WGPU_LIB_PATH"]).lose_device()
attempt(lambda: model)
attempt(lambda: model, 100)
del model
attempt(lambda: graph.compile(device="cpu"))
"""
    before, warm, cold, elsewhere = lines_of(script, shim, "hardware")
    assert before == elsewhere == "-3.0"
    assert "the device is lost" in warm and "the device is lost" in cold
