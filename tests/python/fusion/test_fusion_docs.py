"""Runs the examples of docs/fusion.md, and checks what the page says of them."""

import re
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[3]
CODE = re.compile(r"```python\n(.*?)```", re.S)
# The kinds in order or "at most N", for all devices unless it starts with "CPU: ".
CLAIM = re.compile(r"^show(?:_onnx)?\(.*  # (CPU: )?(?:at most (\d+)|([a-z, ]+))\n\Z", re.M)


class Example(NamedTuple):
    heading: str
    code: str
    is_miss: bool


def examples_in(text, is_miss):
    sections = (section.partition("\n") for section in text.split("\n### ")[1:])
    return [Example(heading, CODE.search(body)[1], is_miss) for heading, _, body in sections]


FUSIONS, MISSES = (ROOT / "docs" / "fusion.md").read_text().split("\n## Why a fusion is missed\n")
PRELUDE = CODE.search(FUSIONS)[1]
EXAMPLES = examples_in(FUSIONS, False) + examples_in(MISSES, True)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.heading)
def test_example(device, example):
    is_for_cpu, most, kinds = CLAIM.search(example.code).groups()
    if device == "cpu" and 'device="cuda"' in example.code:
        pytest.skip("the example shows a limit of GPUs")
    if device != "cpu" and is_for_cpu:
        pytest.skip("a GPU refuses this fusion for another reason")

    reports = []
    names = {"print": reports.append}
    exec(PRELUDE.replace('device="cpu"', f'device="{device}"'), names)
    exec(example.code.replace('device="cuda"', f'device="{device}"'), names)
    (report,) = reports
    if most:
        assert 0 < len(report.kernels) <= int(most), str(report)
    else:
        assert ", ".join(kernel.kind for kernel in report.kernels) == kinds, str(report)
    if example.is_miss:
        assert example.heading.lower() in [miss.reason.lower() for miss in report.missed], str(report)


def test_every_reason_has_an_example():
    sources = "".join((ROOT / "src" / path).read_text() for path in ["nest/refusal.cpp", "flow/obstacle.cpp"])
    reasons = re.findall(r'return \{\s*"(.*?)",', sources)
    assert len(reasons) == sources.count("case ")
    assert {reason.lower() for reason in reasons} == {one.heading.lower() for one in EXAMPLES if one.is_miss}
