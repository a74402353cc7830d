"""Fusile's declarations of wgpu-native, and machines on which WebGPU cannot be used. A shim plays those."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

SOURCES = Path(__file__).parents[4] / "src"
RESOURCES = Path(importlib.util.find_spec("wgpu").origin).with_name("resources")

# By Fusile's structure: the library's, and the fields that Fusile uses.
STRUCTURES = {
    "InstanceExtras": "InstanceExtras apis=backends",
    "InstanceDescriptor": "InstanceDescriptor",
    "AdapterInfo": "AdapterInfo device=device driver=description api=backendType smallest_subgroup=subgroupMinSize",
    "Limits": """Limits storage_buffers=maxStorageBuffersPerShaderStage buffer_bytes=maxBufferSize
        storage_binding_bytes=maxStorageBufferBindingSize workgroup_bytes=maxComputeWorkgroupStorageSize
        workgroups_along_axis=maxComputeWorkgroupsPerDimension immediate_bytes=maxImmediateSize""",
    "DeviceDescriptor": "DeviceDescriptor limits=requiredLimits on_error=uncapturedErrorCallbackInfo",
    "Callback<int>": "BufferMapCallbackInfo function=callback context=userdata1",
    "BufferDescriptor": "BufferDescriptor usage=usage bytes=size",
    "WgslSource": "ShaderSourceWGSL code=code",
    "LayoutEntry": "BindGroupLayoutEntry stages=visibility type=buffer.type",
    "GroupLayoutDescriptor": "BindGroupLayoutDescriptor entries=entries",
    "PipelineLayoutDescriptor": "PipelineLayoutDescriptor groups=bindGroupLayouts",
    "PipelineDescriptor": "ComputePipelineDescriptor module=compute.module entry_point=compute.entryPoint",
    "GroupEntry": "BindGroupEntry buffer=buffer bytes=size",
    "GroupDescriptor": "BindGroupDescriptor entries=entries",
}
CONSTANTS = {
    "StructType::InstanceExtras": "SType_InstanceExtras",
    "AdapterType::Software": "AdapterType_CPU",
    "Feature::Float16": "FeatureName_ShaderF16",
    "Feature::Float64": "NativeFeature_ShaderF64",
    "Feature::Int64": "NativeFeature_ShaderInt64",
    "Feature::Subgroups": "NativeFeature_Subgroup",
    "ErrorType::OutOfMemory": "ErrorType_OutOfMemory",
}


def test_the_declarations_match_the_header():
    facts = [f"long({ours}) == long(WGPU{theirs})" for ours, theirs in CONSTANTS.items()]
    for ours, (theirs, *fields) in ((name, text.split()) for name, text in STRUCTURES.items()):
        facts.append(f"sizeof({ours}) == sizeof(WGPU{theirs})")
        facts += [f"offsetof({ours}, {field.replace('=', f') == offsetof(WGPU{theirs}, ')})" for field in fields]
    code = '#include "backend/webgpu/host/api.h"\n#include "wgpu.h"\nusing namespace fusile::webgpu;\n'
    code += "".join(f"static_assert({fact});\n" for fact in facts)
    command = ["c++", "-std=c++20", "-fsyntax-only", f"-I{SOURCES}", f"-I{RESOURCES}", "-xc++", "-"]
    assert subprocess.run(command, input=code, text=True, capture_output=True).stderr == ""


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
