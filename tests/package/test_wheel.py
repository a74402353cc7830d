"""The wheel that `make wheel` leaves in dist/, as a new user gets it."""

import itertools
import os
import re
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
RUN = """
import fusile
model = fusile.load("model.onnx")
assert model.check().passed and model.stats.kernels_compiled > 0
"""

pytestmark = pytest.mark.usefixtures("with_models")


@pytest.fixture(scope="module")
def wheel():
    (path,) = (ROOT / "dist").glob("*.whl")
    return path


@pytest.fixture(scope="module")
def bare_python(wheel, tmp_path_factory):
    """Of an environment with nothing but the wheel and NumPy."""
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder)
    python = folder / "bin" / "python"
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "install", "--no-index", "--no-deps", wheel], check=True
    )
    (packages,) = folder.glob("lib/*/site-packages")
    for part in Path(np.__file__).parents[1].glob("numpy*"):
        (packages / part.name).symlink_to(part)
    return python


def test_it_is_small_repaired_and_typed(wheel):
    assert wheel.stat().st_size < 40e6
    assert "manylinux" in wheel.name
    names = zipfile.ZipFile(wheel).namelist()
    assert {"fusile/py.typed", "fusile/_core.pyi", "fusile/ops.pyi", "fusile/licenses/llvm-19-dev.txt"} <= set(names)
    assert all(name.startswith(("fusile/", "fusile-", "fusile.libs/")) for name in names)


def test_it_needs_no_compiler_llvm_or_cuda(bare_python):
    script = RUN + 'print(open("/proc/self/maps").read())'
    nothing = {"PATH": "", "FUSILE_CACHE_DIR": "cache"}
    mapped = subprocess.check_output([bare_python, "-I", "-c", script], env=nothing, text=True)
    assert str(bare_python.parents[1]) in mapped
    assert not re.search(rf"LLVM|libcuda|nvrtc|{re.escape(str(ROOT / 'build'))}", mapped)
    command = [bare_python.with_name("fusile"), "run", "model.onnx"]
    assert subprocess.check_output(command, env=nothing, text=True).startswith("last_hidden_state: float32")


@pytest.mark.parametrize(
    "order", list(itertools.permutations(["fusile", "torch", "onnxruntime", "triton"]))[::5], ids="-".join
)
def test_it_imports_beside_the_others_in_any_order(bare_python, order):
    script = f"import sys; sys.path += {sys.path!r}\nimport {', '.join(order)}\n{RUN}"
    script += f"""
assert fusile.__file__.startswith({str(bare_python.parents[1])!r})
inputs = model.random_inputs()
(theirs,) = onnxruntime.InferenceSession("model.onnx").run(None, inputs)
torch.testing.assert_close(torch.tensor(*model.run(inputs).values()), torch.tensor(theirs), rtol=0, atol=1e-4)
triton._C.libtriton.llvm.init_targets()
"""
    subprocess.run(
        [bare_python, "-I", "-c", script],
        env=os.environ | {"FUSILE_CACHE_BYTES": "0", "FUSILE_CACHE_DIR": "none"},
        check=True,
    )


def test_a_build_names_all_the_packages_that_it_lacks():
    command = ["cmake", "-S", ROOT, "-B", "build", "-G", "Ninja", "-DCMAKE_FIND_ROOT_PATH=/nowhere"]
    command += [f"-DCMAKE_FIND_ROOT_PATH_MODE_{kind}=ONLY" for kind in ("INCLUDE", "LIBRARY")]
    complaint = subprocess.run(command, capture_output=True, text=True).stderr
    assert re.search("apt-get install libcli11-dev libfmt-dev .* libzstd-dev", complaint)
