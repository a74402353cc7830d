"""Machines whose NVIDIA driver is mock_driver.c."""

import os
import re
import subprocess
from pathlib import Path

BACK_END = Path(__file__).parents[2] / "src" / "backend" / "cuda" / "host"

# By compute capability: an A100, an RTX 3060, an RTX 4090, an H100, a B200 and an RTX 5090.
CARDS = {
    80: {"shared_bytes": 163 << 10, "multiprocessors": 108},
    86: {"shared_bytes": 99 << 10, "multiprocessors": 28},
    89: {"shared_bytes": 99 << 10, "multiprocessors": 128},
    90: {"shared_bytes": 227 << 10, "multiprocessors": 132},
    100: {"shared_bytes": 227 << 10, "multiprocessors": 148},
    120: {"shared_bytes": 99 << 10, "multiprocessors": 170},
}


def build_mock(folder):
    """A library with every function that Fusile looks up. Those that mock_driver.c lacks succeed and do nothing."""
    sources = "".join((BACK_END / name).read_text() for name in ["driver.h", "nvrtc.h", "nvrtc.cpp"])
    names = re.findall(r'library_?\.find\("(\w+)"\)', sources)
    (folder / "rest.c").write_text("".join(f"__attribute__((weak)) int {name}() {{ return 0; }}\n" for name in names))
    own = Path(__file__).with_name("mock_driver.c")
    subprocess.run(["cc", "-shared", "-fPIC", own, "rest.c", "-o", "mock.so"], cwd=folder, check=True)
    return folder / "mock.so"


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def variables_of(folder, capability=80, **machine):
    """The environment of such a machine, with `folder` first on the loader's path."""
    usual = {"init": 0, "version": 12040, "full": 0, "newest_target": 120, "capability": capability}
    settings = usual | CARDS.get(capability, CARDS[80]) | machine
    return {f"MOCK_{name.upper()}": str(value) for name, value in settings.items()} | {
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")])),
        "FUSILE_CACHE_DIR": str(folder / "cache"),
        "FUSILE_CUDA_ARCH": "",
    }
