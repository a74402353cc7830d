"""Writes the rows of the table of operators into the type stubs. A function that a stub declares by hand stays."""

import re
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MARK = "# fmt: off\n# From include/fusile/operators.def, by scripts/stubs.py.\n"
WIDTH = 120

# For each kind of parameter, its type for values and, if that differs, for tensors.
TYPES = {
    "Input": ("Value", "_Like"),
    "Inputs": ("Sequence[Value]", "Sequence[_Like]"),
    "Term": ("_Operand", "_Like"),
    "AsIs": ("Value", "_Like"),
    "Number": ("float",),
    "Positive": ("float",),
    "Rate": ("float",),
    "Count": ("float",),
    "Offset": ("int",),
    "Extent": ("_Size", "int"),
    "Dimensions": ("_Size | Sequence[_Size]", "_Ints"),
    "Bool": ("bool",),
    "Int": ("int",),
    "Axis": ("int",),
    "Ints": ("_Ints",),
    "SomeAxes": ("_Ints | None",),
    "PairedAxes": ("tuple[Sequence[int], Sequence[int]] | None",),
    "Type": ("DTypeLike",),
    "Paddings": ("_Padding",),
    "CombiningKind": ('Literal["sum", "prod", "max", "min"] | None',),
    "ResamplingKind": ('Literal["nearest", "linear", "cubic"]',),
}
DEFAULTS = {
    "false": "False",
    "true": "True",
    "std::nullopt": "None",
    "AxisPairs()": "None",
    "Combining::Replace": "None",
}


def parameters(row: str, *, for_tensors: bool) -> Iterator[str]:
    for parameter in re.findall(r"\(((?:[^()]|\(\))+)\)", row):
        kind, name, *rest = re.split(r",\s*", parameter)
        annotation = TYPES[kind.removeprefix("Maybe")][-1 if for_tensors else 0] + " | None" * kind.startswith("Maybe")
        defaults = [DEFAULTS.get(text) or re.sub(r"\w+::(\w+)", r'"\1"', text).lower() for text in rest[:1]]
        yield "*, " * ("keyword" in rest) + " = ".join([f"{name}: {annotation}", *defaults])


def stub_text(path: Path, *, for_tensors: bool) -> str:
    by_hand = path.read_text().split(MARK)[0]
    table = (ROOT / "include/fusile/operators.def").read_text()
    lines = []
    for graph_only, name, row in re.findall(r"^FUSILE_(GRAPH_)?OPERATOR\((\w+),(.*?\))\)$", table, re.M | re.S):
        if not (for_tensors and graph_only) and f"\ndef {name}(" not in by_hand:
            listed = ", ".join(parameters(row, for_tensors=for_tensors))
            line = f"def {name}({listed}) -> {'Tensor' if for_tensors else 'Value'}: ..."
            lines.append(line + "  # noqa: E501" * (len(line) > WIDTH) + "\n")
    return by_hand + MARK + "".join(lines)


def stubs() -> dict[Path, str]:
    paths = {ROOT / "python/fusile/ops.pyi": False, ROOT / "python/fusile/_tensor.pyi": True}
    return {path: stub_text(path, for_tensors=for_tensors) for path, for_tensors in paths.items()}


if __name__ == "__main__":
    for stub, text in stubs().items():
        stub.write_text(text)
