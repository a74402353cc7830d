"""The page of `explain --html`, in headless Chromium."""

import html
import json
import re
import shutil
import subprocess

import pytest

import fusile
from explained_models import AWKWARD_NAMES, awkward_model, residual_layers
from fusile import ops

BROWSER = shutil.which("chromium-headless-shell") or shutil.which("chromium")
pytestmark = pytest.mark.skipif(BROWSER is None, reason="needs Chromium: apt-get install chromium-headless-shell")

WATCH = "<script>const errors = []; addEventListener('error', (event) => errors.push(event.message));</script>"
PROBE = """<script>
const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((element) => element.textContent);
const cards = () => texts(".kernel .caption b").map(Number);
const seen = {};
try { STEPS } catch (error) { errors.push(String(error)); }
document.body.replaceChildren(Object.assign(document.createElement("samp"), {
  textContent: JSON.stringify({ errors, seen }),
}));
</script>"""


@pytest.fixture
def browse(tmp_path):
    """Opens a page, takes the steps in JavaScript, and returns what they have put into `seen`."""

    def browse(page, steps, fragment=""):
        path = tmp_path / "page.html"
        path.write_text(page.replace("<body>", "<body>" + WATCH, 1) + PROBE.replace("STEPS", steps), encoding="utf-8")
        # Chromium's own sandbox does not start as root, nor in most containers.
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--dump-dom"]
        command = [BROWSER, *flags, f"--user-data-dir={tmp_path / 'profile'}", path.as_uri() + fragment]
        dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
        result = json.loads(html.unescape(re.search(r"<samp>(.*)</samp>", dom, re.S)[1]))
        assert result["errors"] == []
        return result["seen"]

    return browse


def test_layers_fold_and_misses_are_marked(browse):
    report = residual_layers(5).explain(source=True, profile=True)
    seen = browse(
        report.to_html(),
        """
        seen.totals = texts("#totals dt");
        seen.folded = [cards(), texts(".fold > .caption b"), texts(".gap .miss")];
        all(".fold button")[0].click();
        seen.unfolded = [cards(), all(".gap .miss").length, all(".wire.missed:not(.head)").length];
        all(".kernel")[3].click();
        seen.details = [texts("#details h2"), texts("#details pre")];
        all(".fold button")[0].click();
        const search = document.getElementById("search");
        search.value = "LAYER4/scan";
        search.dispatchEvent(new Event("input"));
        search.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter" }));
        seen.found = [texts(".kernel.selected .caption b"), texts(".node.found title")];
        """,
    )
    assert "Measured" in seen["totals"]
    assert seen["folded"] == [[0, 1], ["× 5"], [f"✕ not fused with 0: {report.missed[0].reason}"]]
    assert seen["unfolded"] == [list(range(10)), len(report.missed), len(report.missed)]
    assert seen["details"] == [["Kernel 3 GEMM + residual"], [report.kernels[1].source]]
    assert seen["found"] == [["8"], ["layer4/scan"]]


def test_names_stay_text_and_nothing_is_fetched(browse):
    page = awkward_model().explain(source=True).to_html(AWKWARD_NAMES[0])
    seen = browse(
        page,
        """
        seen.title = document.title;
        seen.chips = texts(".node title");
        seen.ports = texts(".ports b");
        seen.cells = texts("#details td");
        seen.scripts = all("script").length;
        seen.outside = all("img, link, [src], [href]").length + performance.getEntriesByType("resource").length;
        """,
        fragment="#0",
    )
    assert seen["title"] == f"{AWKWARD_NAMES[0]} · Fusile"
    assert seen["chips"] == AWKWARD_NAMES
    assert seen["ports"] == AWKWARD_NAMES[:2]
    assert set(AWKWARD_NAMES) <= set(seen["cells"])
    assert (seen["scripts"], seen["outside"]) == (4, 0)  # The report, the page's script, and the two of this test.


def test_a_loop_is_drawn_in_its_scope(browse):
    g = fusile.GraphBuilder()
    g.output("y", ops.for_loop(20, lambda _, x: ops.cumsum(x, 0), g.input("x", "float32", [8])))
    report = g.compile().explain()
    seen = browse(report.to_html(), 'seen.scopes = texts(".scope"); seen.reasons = texts("#details .miss");')
    assert seen == {"scopes": [f"in {report.kernels[0].scope[0]}"], "reasons": ["1 × a loop is too long to unroll"]}
