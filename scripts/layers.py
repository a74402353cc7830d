"""Checks that includes point one way, from a layer to those below it, and that no test imports another."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# From the lowest up. The folders of one layer know nothing of each other.
LAYERS = [
    ["support"],
    ["symbolic", "target"],
    ["graph"],
    ["reference"],
    ["ops"],
    ["autodiff", "passes", "nest"],
    ["flow", "fusion", "runtime"],
    ["backend/gpu"],
    ["backend/cpu", "backend/cuda", "backend/webgpu"],
    ["compile"],
    ["execute"],
    ["frontend"],
    ["frontend/onnx", "frontend/tensor"],
    ["frontend/builder", "report", "saved"],
    ["api"],
]
HEIGHTS = {folder: height for height, layer in enumerate(LAYERS) for folder in layer}
# The other public headers declare `Model`, or include one that does.
PLAIN_HEADERS = {
    f"fusile/{name}.h" for name in ("allocator", "array", "dtype", "error", "info", "library", "options", "report")
}


def layer_of(path: str) -> str | None:
    return max((folder for folder in HEIGHTS if path.startswith(f"{folder}/")), key=len, default=None)


def includes_of(file: Path) -> list[str]:
    return re.findall(r'^#include "([^"]+)"', file.read_text(), re.MULTILINE)


def faults_of(file: Path) -> Iterator[str]:
    own = layer_of(str(file.relative_to(ROOT / "src")))
    if own is None:
        yield "lies in no layer"
        return
    for header in includes_of(file):
        other = "execute" if header.startswith("fusile/") and header not in PLAIN_HEADERS else layer_of(header)
        if other is not None and other != own and HEIGHTS[other] >= HEIGHTS[own]:
            yield f"includes {header}, which is not below {own}/"


def faults() -> Iterator[tuple[Path, str]]:
    for file in sorted((ROOT / "src").rglob("*")):
        if file.suffix in (".cpp", ".h"):
            yield from ((file, fault) for fault in faults_of(file))
    for file in sorted((ROOT / "tests").rglob("*.py")):
        for module in re.findall(r"^\s*(?:from|import) ([\w.]*\btest_\w+)", file.read_text(), re.MULTILINE):
            yield file, f"imports {module}; move what they share into a module of its own"


def main() -> int:
    found = [f"{file.relative_to(ROOT)}: {fault}" for file, fault in faults()]
    print("\n".join(found) or "layers: includes point one way")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
