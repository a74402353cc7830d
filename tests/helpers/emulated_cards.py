"""Machines whose NVIDIA driver and NVRTC are the stand-ins in tests/emulator.

As a program, it runs a command on one: `python tests/helpers/emulated_cards.py 90 python model.py`.
"""

import ctypes
import fcntl
import functools
import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ROOT / "tests" / "emulator"
BUILDS = ROOT / "build" / "emulator"
DRIVER, NVRTC = "libcuda.so.1", "libnvrtc.so.12"

# By compute capability: an A100, an RTX 3060, an RTX 4090, an H100, a B200 and an RTX 5090.
CARDS = {
    80: {"shared_bytes": 163 << 10, "multiprocessors": 108},
    86: {"shared_bytes": 99 << 10, "multiprocessors": 28},
    89: {"shared_bytes": 99 << 10, "multiprocessors": 128},
    90: {"shared_bytes": 227 << 10, "multiprocessors": 132},
    100: {"shared_bytes": 227 << 10, "multiprocessors": 148},
    120: {"shared_bytes": 99 << 10, "multiprocessors": 170},
}

# A fortified longjmp refuses to go to another stack.
COMPILER = "g++ -std=c++20 -O2 -march=native -fno-strict-aliasing -U_FORTIFY_SOURCE -fno-semantic-interposition -fPIC"


@functools.cache
def libraries():
    """The folder of the two, which are built once for each state of their sources."""
    sources = sorted([*SOURCES.glob("*.cpp"), *SOURCES.glob("*.h")])
    folder = BUILDS / hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    (BUILDS / "kernels").mkdir(exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for library in [name for name in (DRIVER, NVRTC) if not (folder / name).exists()]:
            own = [path for path in SOURCES.glob("*.cpp") if (path.stem == "nvrtc") == (library == NVRTC)]
            whole = "".join(f'#include "{path}"\n' for path in sorted(own))
            options = ["-shared", f"-Wl,-soname,{library}", f"-I{ROOT / 'src'}", f"-I{ROOT / 'include'}"]
            command = [*COMPILER.split(), *options, "-x", "c++", "-", "-o", folder / "unfinished"]
            subprocess.run(command, input=whole, text=True, check=True)
            (folder / "unfinished").rename(folder / library)
    return folder


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def install(folder, *names):
    for name in names:
        link(folder / name, libraries() / name)


def variables_of(folder, capability, **machine):
    """The environment of such a machine, with `folder` first on the loader's path."""
    usual = {"init": 0, "version": 12040, "memory_kib": 16 << 20, "newest_target": 120, "runs": 1}
    places = {"sources": SOURCES, "cache": BUILDS / "kernels"}
    settings = usual | places | {"capability": capability} | CARDS.get(capability, CARDS[80]) | machine
    others = [
        path for path in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep) if BUILDS not in Path(path).parents
    ]
    return {f"EMULATOR_{name.upper()}": str(value) for name, value in settings.items()} | {
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(folder), *others]))
    }


def idle_machine(folder, capability=80, **machine):
    """The same for one that takes or refuses each launch, but runs none."""
    return variables_of(folder, capability, runs=0, **machine) | {
        "FUSILE_CACHE_DIR": str(folder / "cache"),
        "FUSILE_CUDA_ARCH": "",
    }


def emulate(capability):
    """Makes that card the device `cuda` of this process and its children, if it has not yet looked for one."""
    os.environ.update(variables_of(libraries(), capability))
    for library in (DRIVER, NVRTC):
        ctypes.CDLL(str(libraries() / library))


if __name__ == "__main__":
    emulate(int(sys.argv[1]))
    os.execvp(sys.argv[2], sys.argv[2:])
