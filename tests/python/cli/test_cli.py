"""The fusile command."""

import io
import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import fusile
from small_models import (
    DENSE,
    LOOKUP,
    SUM_AND_DIFFERENCE,
    UNSUPPORTED,
    assert_close,
    dense,
    floats,
    identity,
    model_bytes,
)

COMMAND = Path(fusile.__file__).with_name("fusile")


@pytest.fixture(autouse=True)
def folder_with_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models = {"dense": DENSE, "two": SUM_AND_DIFFERENCE, "lookup": LOOKUP, "unsupported": UNSUPPORTED}
    for name, serialised in models.items():
        Path(f"{name}.onnx").write_bytes(serialised)
    np.save("x.npy", floats(3, 8))


def invoke(arguments):
    return subprocess.run([COMMAND, *arguments.split()], capture_output=True, errors="replace", timeout=120)


def succeeds(arguments):
    result = invoke(arguments)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def fails(arguments, cause, status=1):
    result = invoke(arguments)
    assert (result.returncode, result.stdout) == (status, "")
    assert result.stderr.startswith("fusile: ")
    assert re.search(cause, result.stderr), result.stderr


@pytest.mark.parametrize("given", ["x=x.npy", "x.npy", "a=b.npy"])
def test_run_reads_npy(device, given):
    Path("a=b.npy").symlink_to("x.npy")
    succeeds(f"run -i {given} dense.onnx -o y.npy --device {device} --threads 1")
    assert_close(np.load("y.npy"), dense(np.load("x.npy")))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("zip64_from", [2**31, 0], ids=["zip", "zip64"])
def test_run_reads_and_writes_npz(monkeypatch, save, zip64_from):
    left, right = floats(40, 50), np.ones((40, 50), np.float32)
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", zip64_from)
        save("in.npz", left=left, right=right)
    succeeds("run two.onnx -i in.npz -o out.npz --no-fuse")
    with np.load("out.npz") as outputs:
        assert set(outputs) == {"sum", "difference"}
        assert_close(outputs["sum"], left + right)
        assert_close(outputs["difference"], left - right)


def test_arrays_without_names_are_the_inputs_in_order():
    x, y = floats(3, 8), np.ones((3, 8), np.float32)
    np.savez("one.npz", x)
    succeeds("run dense.onnx -i one.npz -o y.npy")
    assert_close(np.load("y.npy"), dense(x))
    np.savez("both.npz", x, y)
    succeeds("run two.onnx -i both.npz -o out.npz")
    assert_close(np.load("out.npz")["difference"], x - y)
    fails("run dense.onnx -i both.npz", 'no input "arr_1"')
    np.savez("twice.npz", x, x=x)
    fails("run dense.onnx -i twice.npz", '"x" is given twice')


def test_run_writes_any_name_and_no_array():
    model = onnx.load("dense.onnx")
    model.graph.output[0].name = model.graph.node[-1].output[0] = "结果/é"
    onnx.save(model, "named.onnx")
    succeeds("run named.onnx -o named.npz")
    assert list(np.load("named.npz")) == ["结果/é"]
    Path("none.onnx").write_bytes(model_bytes("() => (seq(float[1]) y) { y = SequenceEmpty() }"))
    succeeds("run none.onnx -o none.npz")
    assert not np.load("none.npz")


def test_run_reads_what_it_wrote():
    Path("copy.onnx").write_bytes(model_bytes("(float[3, 5] y) => (float[3, 5] z) { z = Identity(y) }"))
    succeeds("run dense.onnx -i x.npy -o y.npz")
    succeeds("run copy.onnx -i y.npz -o z.npy")
    assert_close(np.load("z.npy"), dense(np.load("x.npy")))


@pytest.mark.parametrize(
    "x",
    [
        *(np.arange(6).astype(dtype) for dtype in "?bhilBHILefd"),
        np.asfortranarray(floats(2, 3, 4)),
        np.asfortranarray(floats(2, 3, 4).astype(">f8")),
        np.arange(6, dtype=">i2"),
        np.array(2.5, np.float32),
        floats(0, 3),
    ],
    ids=lambda x: f"{x.dtype}{list(x.shape)}",
)
def test_run_keeps_any_array(x):
    Path("copy.onnx").write_bytes(identity(x.dtype, x.ndim))
    np.save("x.npy", x)
    succeeds("run copy.onnx -i x.npy -o y.npy")
    y = np.load("y.npy")
    assert y.dtype.name == x.dtype.name
    assert np.array_equal(y, x)


@pytest.mark.parametrize("version", [(2, 0), (3, 0)])
def test_run_reads_later_npy_versions(version):
    x = floats(3, 8)
    with Path("x.npy").open("wb") as file:
        np.lib.format.write_array(file, x, version)
    succeeds("run dense.onnx -i x.npy -o y.npy")
    assert_close(np.load("y.npy"), dense(x))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_run_prints_a_summary(dtype):
    Path("copy.onnx").write_bytes(identity(dtype, 2))
    np.save("x.npy", np.array([[0, -1.5, 2**-20, np.inf, np.nan, 96, 7]], dtype))
    summary = f"y: {np.dtype(dtype).name}[1, 7]  0 -1.5 9.53674e-07 inf nan 96 ...\n"
    assert succeeds("run copy.onnx -i x.npy") == summary


def test_run_makes_seeded_inputs_of_the_pinned_shape():
    first, again, other = (succeeds(f"run lookup.onnx --shape ids=9 --seed {seed}") for seed in (1, 1, 2))
    assert first.startswith("rows: float32[9, 4]")
    assert first == again != other


def test_run_writes_through_a_link_and_into_a_pipe():
    Path("link.npz").symlink_to("target.npz")
    Path("target.npz").touch()
    succeeds("run dense.onnx -i x.npy -o link.npz")
    assert Path("link.npz").is_symlink()
    piped = subprocess.check_output([COMMAND, "run", "dense.onnx", "-i", "x.npy", "-o", "/dev/stdout"])
    assert piped == Path("target.npz").read_bytes()
    assert_close(np.load(io.BytesIO(piped))["y"], dense(np.load("x.npy")))


@pytest.mark.parametrize("has_name", [True, False])
def test_run_appends_to_a_file_behind_its_standard_output(has_name):
    succeeds("run dense.onnx -i x.npy -o y.npz")
    with Path("log").open("a+b", buffering=0) as log:
        log.write(b"before")
        if not has_name:
            Path("log").unlink()
        subprocess.run([COMMAND, "run", "dense.onnx", "-i", "x.npy", "-o", "/dev/stdout"], stdout=log, check=True)
        log.seek(0)
        assert log.read() == b"before" + Path("y.npz").read_bytes()


@pytest.mark.parametrize("command", ["run -o", "compile -o", "explain --html"])
def test_no_output_overwrites_what_the_command_reads(command):
    Path("folder").mkdir()
    onnx.save(onnx.load("dense.onnx"), "folder/m.onnx", save_as_external_data=True, location="data", size_threshold=0)
    Path("soft").symlink_to("folder/m.onnx")
    Path("hard").hardlink_to("folder/m.onnx")
    paths = dict.fromkeys(["folder/m.onnx", "folder/../folder/m.onnx", "soft", "hard"], "the model;")
    for path, cause in (paths | {"folder/data": "the model's external data", "./x.npy": "an input"}).items():
        before = Path(path).read_bytes()
        fails(f"{command} {path} folder/m.onnx -i x=x.npy", f"it is {cause}")
        assert Path(path).read_bytes() == before


def test_a_failed_run_leaves_the_old_output():
    np.save("ids.npy", np.array([99]))
    Path("out.npz").write_text("old")
    before = set(Path().iterdir())
    fails("run lookup.onnx -i ids.npy -o out.npz", "(?i)index")
    assert Path("out.npz").read_text() == "old"
    assert set(Path().iterdir()) == before


def test_explain_prints_a_table_or_json():
    assert re.match(r"(?s)Random input float32\[1, 8\]: x\n.*GEMM \+ bias \+ ReLU", succeeds("explain dense.onnx"))
    report = json.loads(succeeds("explain dense.onnx --json --shape x=64x8"))
    assert [kernel["kind"] for kernel in report["kernels"]] == ["contract"]
    assert report["missed"] == []
    assert len(json.loads(succeeds("explain dense.onnx --json --no-fuse"))["kernels"]) >= 3


def test_explain_prints_the_source():
    (kernel,) = json.loads(succeeds("explain dense.onnx --json --source"))["kernels"]
    longest_line = max(kernel["source"].splitlines(), key=len)
    assert longest_line in succeeds("explain dense.onnx --source")
    assert longest_line not in succeeds("explain dense.onnx")


def test_explain_profiles_and_writes_a_page(device):
    assert "measured µs" in succeeds(f"explain dense.onnx --profile --device {device}")
    assert succeeds(f"explain dense.onnx --profile --html plan.html --device {device}") == ""
    embedded = re.search(r'type="application/json">(.*?)</script>', Path("plan.html").read_text(encoding="utf-8"))
    page = json.loads(embedded[1])
    assert page["title"] == "dense.onnx"
    assert page["report"]["kernels"][0]["measured_us"] > 0
    fails("explain dense.onnx --html plan.html --json", "excludes", status=2)
    fails("explain dense.onnx --html missing/plan.html", "missing/plan.html")


def test_check_lists_every_output(device):
    assert re.findall(r"^ok +(\w+):", succeeds(f"check two.onnx --device {device}"), re.M) == ["sum", "difference"]


def test_check_fails_where_float32_loses_the_answer():
    Path("lossy.onnx").write_bytes(
        model_bytes(
            """(float[3, 8] x) => (float[3, 8] y) {
                big = Constant <value = float {100}> ()
                shifted = Add(x, big)
                overflowed = Exp(shifted)
                y = Log(overflowed)
            }"""
        )
    )
    result = invoke("check lossy.onnx -i x.npy")
    assert result.returncode == 1
    assert "DIFFERS y" in result.stdout
    assert "first at kernel 0" in result.stderr


def test_bench_compares_with_the_unfused_program():
    table = succeeds("bench dense.onnx --seconds 0.01")
    fused, unfused = map(int, re.search(r"^launches +(\d+) +(\d+)$", table, re.M).groups())
    assert fused == 1 < unfused
    for label in (
        "load to first result",
        "latency p50",
        "latency p99",
        "peak resident memory",
        "Speed-up from fusion:",
    ):
        assert re.search(rf"^{label} +\d", table, re.M)
    assert "Speed-up" not in succeeds("bench dense.onnx --seconds 0 --no-fuse")
    fails("bench dense.onnx --seconds 0 --device reference", "no kernels")


def test_bench_gives_its_shapes_and_the_ratio_of_its_latencies():
    table = succeeds("bench two.onnx --seconds 0.01 --shape left=300x500 --shape right=300x500")
    assert table.startswith("Random input float32[300, 500]: left, right\n")
    for name in ("p50", "p90"):
        times = re.findall(r"([\d.]+) ([um])s", re.search(f"latency {name}.*", table)[0])
        fused, unfused = (float(time) * {"u": 1, "m": 1000}[unit] for time, unit in times)
        assert float(re.search(rf"([\d.]+)x at {name}", table)[1]) == pytest.approx(unfused / fused, rel=0.02, abs=0.01)


@pytest.mark.parametrize("command", ["run", "explain", "check", "bench", "compile -o out"])
def test_an_error_says_whether_the_inputs_were_random(command):
    graph = "(float[n] x) => (float[3] y) { to = Constant <value = int64[1] {3}> () y = Reshape(x, to) }"
    Path("three.onnx").write_bytes(model_bytes(graph))
    np.save("x.npy", floats(4))
    fails(f"{command} three.onnx", "Reshape.*\nThe inputs were random")
    fails(f"{command} three.onnx -i x.npy", "Reshape.*\n$")


def test_devices_prints_no_complaint_without_a_display(monkeypatch):
    for variable in ("NODEVICE_SELECT", "XDG_RUNTIME_DIR"):
        monkeypatch.delenv(variable, raising=False)
    assert "webgpu" in succeeds("devices")


def test_devices_help_and_version():
    assert re.search(r"^cpu +(?!unavailable)\w", succeeds("devices"), re.M)
    assert "explain" in succeeds("--help")
    assert "--shape" in succeeds("run --help")
    assert subprocess.check_output([sys.executable, "-m", "fusile", "--version"], text=True).split() == [
        "fusile",
        fusile.__version__,
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "command"),
        ("frobnicate", "frobnicate"),
        ("run", "model"),
        ("run dense.onnx --frobnicate", "frobnicate"),
        ("run dense.onnx --threads -1", "threads"),
        ("bench dense.onnx --seconds soon", "seconds"),
    ],
)
def test_refuses_bad_usage(arguments, cause):
    fails(arguments, cause, status=2)


@pytest.mark.parametrize("command", ["run", "explain", "check", "bench"])
def test_refuses_a_bad_model(command):
    fails(f"{command} missing.onnx", "missing.onnx")
    fails(f"{command} x.npy", "ONNX")
    fails(f"{command} unsupported.onnx", "(?s)Frobnicate.*Twiddle")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("dense.onnx --device abacus", "abacus"),
        ("dense.onnx --shape x", "NAME=SIZES"),
        ("dense.onnx --shape x=1x", "NAME=SIZES"),
        ("dense.onnx --shape x=-1x8", "NAME=SIZES"),
        ("dense.onnx --shape x=1,8", "NAME=SIZES"),
        ("dense.onnx --shape x=1x8 --shape x=2x8", "twice"),
        ("dense.onnx --shape z=1x8", '"z"'),
        ("dense.onnx --shape x=2x8 -i x.npy", '"x"'),
        ("dense.onnx -i missing.npz", "cannot read missing.npz"),
        ("dense.onnx -i .", "cannot read"),
        ("dense.onnx -i dense.onnx", "not a .npy or .npz file"),
        ("dense.onnx -i x=x.npy -i z=x.npy", '"z"'),
        ("dense.onnx -i x=x.npy -i x=x.npy", '"x" is given twice'),
        ("dense.onnx -o missing/y.npz", 'cannot write "missing/y.npz'),
        ("two.onnx -i left=x.npy", '"right"'),
        ("two.onnx -i x.npy", "NAME=x.npy"),
        ("two.onnx -o y.npy", "needs a .npz"),
        ("lookup.onnx -i x.npy", '"ids"'),
    ],
)
def test_refuses_bad_arguments(arguments, cause):
    fails(f"run {arguments}", cause)


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("{'descr': '<f4', 'fortran_order': False, 'shape': (1000000000000, 8)}", "cut short"),
        ("{'descr': '<f4', 'fortran_order': False, 'shape': (4611686018427387904, 8)}", "x.npy"),
        ("{'descr': '<f4', 'fortran_order': False, 'shape': (-1, 8)}", "header is damaged"),
        ("{'descr': '<f4', 'shape': (1, 8)}", "header is damaged"),
        ("{'descr': '<f4', 'fortran_order': False, 'shape': (1, 8", "header is damaged"),
        ("{'descr': '|O', 'fortran_order': False, 'shape': (1, 8)}", "not supported"),
        ("{'descr': [('a', '<f4')], 'fortran_order': False, 'shape': (1, 8)}", "not supported"),
    ],
)
def test_refuses_a_bad_npy_header(header, cause):
    Path("x.npy").write_bytes(b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode() + bytes(32))
    fails("run dense.onnx -i x.npy", cause)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_npz_is_refused_or_read_right(save):
    save("good.npz", x=floats(1, 8))
    good = Path("good.npz").read_bytes()
    expected = succeeds("run dense.onnx --device reference -i good.npz")
    for position in range(0, len(good), 3):
        Path("bad.npz").write_bytes(good[:position] + bytes([good[position] ^ 0xFF]) + good[position + 1 :])
        result = invoke("run dense.onnx --device reference -i bad.npz")
        assert (result.returncode, result.stdout) in [(0, expected), (1, "")]
    for length in range(0, len(good), 40):
        Path("bad.npz").write_bytes(good[:length])
        fails("run dense.onnx -i bad.npz", "cut short")


@pytest.mark.parametrize(("claim", "cause"), [(2**50, "impossible size"), (128, "longer than it claims")])
def test_a_member_must_have_the_size_that_it_claims(claim, cause):
    with zipfile.ZipFile("bomb.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", bytes(10**6))
        archive.getinfo("x.npy").file_size = claim
    fails("run dense.onnx -i bomb.npz", cause)


def test_run_shows_each_item_of_a_sequence():
    Path("split.onnx").write_bytes(model_bytes("(float[3, 8] x) => (seq(float[1, 8]) y) { y = SplitToSequence(x) }"))
    lines = succeeds("run split.onnx -i x=x.npy").splitlines()
    assert [line.split(":")[0] for line in lines] == ["y[0]", "y[1]", "y[2]"]
    fails("run split.onnx -i x=x.npy -o y.npy", "holds 3 tensors")
