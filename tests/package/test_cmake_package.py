"""`cmake --install`, and a project that finds the result."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.usefixtures("with_models")
def test_the_example_project_classifies_images(prefix):
    shutil.copytree(ROOT / "examples" / "classify", "project")
    subprocess.run(
        ["cmake", "-S", "project", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}"], check=True
    )
    subprocess.run(["cmake", "--build", "build"], check=True)
    for name, colour in {"blue": b"\0\0\xff", "red": b"\xff\0\0"}.items():
        Path(f"{name}.ppm").write_bytes(b"P6\n# a comment\n30 20\n255\n" + colour * 600)
    subprocess.run([prefix / "bin" / "fusile", "compile", "resnet.onnx", "-o", "resnet.fusile"], check=True)
    for model in ("resnet.onnx", "resnet.fusile"):
        output = subprocess.check_output(["build/classify", model, "blue.ppm", "red.ppm"], text=True)
        assert re.findall(r"(\w+).ppm: class (\d+)", output) == [("blue", "2"), ("red", "0")]


def test_only_the_public_api_is_exported(prefix):
    (library,) = prefix.glob("lib*/libfusile.so")
    symbols = subprocess.check_output(["nm", "-DC", "--defined-only", "-j", library], text=True).splitlines()
    declared = set(re.findall(r"\w+", "".join(path.read_text() for path in (prefix / "include" / "fusile").iterdir())))

    def is_public(symbol):
        name = re.match(r"(?:(?:typeinfo|typeinfo name|vtable) for )?fusile::([\w:~]+)", symbol)
        return name and "Impl::" not in name[1] and set(re.findall(r"\w+", name[1])) <= declared

    assert symbols and [symbol for symbol in symbols if not is_public(symbol)] == []
