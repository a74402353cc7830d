"""Draws the ratios in files that `python -m bench --json` wrote, side by side, as SVG on standard output."""

import argparse
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from pathlib import Path

LABEL_WIDTH = 150
PANEL_WIDTH = 330
ROW_HEIGHT = 20
HEADER_HEIGHT = 50
TICKS = (0.5, 1, 2, 4)
OCTAVE_WIDTH = 75
MEAN = "geometric mean"


def read_ratios(path: Path) -> dict[str, float]:
    results = json.loads(path.read_text())
    ratios = {row["workload"]: row["ratio"] for row in results["workloads"] if row["ratio"]}
    return ratios | {MEAN: results["geometric_mean"]}


def text(x: float, y: float, words: str, anchor: str = "start", bold: bool = False) -> str:
    weight = ' font-weight="bold"' if bold else ""
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"{weight}>{escape(words)}</text>'


def top_of(row: int) -> int:
    return HEADER_HEIGHT + row * ROW_HEIGHT


def panel(left: int, title: str, ratios: Mapping[str, float], rows: Sequence[str]) -> Iterator[str]:
    """The scale is logarithmic, so that a gain and a loss of the same factor are equally long."""

    def x_of(ratio: float) -> float:
        return left + 20 + OCTAVE_WIDTH * math.log2(ratio / TICKS[0])

    yield text(x_of(TICKS[0]), 18, title, bold=True)
    for tick in TICKS:
        colour = "#444" if tick == 1 else "#ddd"
        yield f'<path d="M{x_of(tick):.0f} {top_of(0) - 4}V{top_of(len(rows))}" stroke="{colour}"/>'
        yield text(x_of(tick), top_of(0) - 9, f"{tick:g}", "middle")
    for row, name in enumerate(rows):
        if ratio := ratios.get(name):
            start, end = sorted([x_of(1), x_of(ratio)])
            colour = "#c0392b" if ratio < 1 else "#333" if name == MEAN else "#2a7ab0"
            yield f'<rect x="{start:.0f}" y="{top_of(row) + 2}" width="{end - start:.1f}" height="14" fill="{colour}"/>'
            yield text(end + 5, top_of(row) + 13, f"{ratio:.2f}", bold=name == MEAN)


def chart(panels: Mapping[str, Mapping[str, float]]) -> Iterator[str]:
    rows = [*dict.fromkeys(name for ratios in panels.values() for name in ratios if name != MEAN), MEAN]
    size = f'width="{LABEL_WIDTH + PANEL_WIDTH * len(panels)}" height="{top_of(len(rows)) + 10}"'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    yield f'<rect {size} fill="white"/>'
    for row, name in enumerate(rows):
        yield text(LABEL_WIDTH - 10, top_of(row) + 13, name, "end", bold=name == MEAN)
    for number, (title, ratios) in enumerate(panels.items()):
        yield from panel(LABEL_WIDTH + number * PANEL_WIDTH, title, ratios, rows)
    yield "</svg>"


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.chart", description=__doc__)
    parser.add_argument("panels", nargs="+", metavar="TITLE=FILE")
    panels = [argument.rpartition("=") for argument in parser.parse_args().panels]
    print("\n".join(chart({title or path: read_ratios(Path(path)) for title, _, path in panels})))


if __name__ == "__main__":
    main()
