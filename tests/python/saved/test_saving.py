"""`model.save`, `fusile compile`, and loading what they write."""

import os
import pickle
import signal
import stat
import struct
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import fusile
from processes import output_of, python
from small_models import DENSE, assert_close, dense, floats, model_bytes

COMMAND = Path(fusile.__file__).with_name("fusile")
UP, DOWN = floats(96, 160) / 10, floats(160, 72) / 10
LAYERS = model_bytes(
    """(float[batch, 96] x) => (float[batch, 72] y) { h = MatMul(x, up) hidden = Tanh(h) y = MatMul(hidden, down) }""",
    up=UP,
    down=DOWN,
)
LOOP = model_bytes(
    """(float[4, 96] x, int64 n) => (float[4, 96] y) {
        y = Loop(n, , x) <body = step (int64 i, bool go, float[4, 96] a) => (bool on, float[4, 96] b) {
            on = Identity(go) p = MatMul(a, w) b = Tanh(p)
        }>
    }""",
    w=UP[:, :96].copy(),
)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_elsewhere(inputs, options="", **variables):
    """In a new process without a disk cache. Returns the output, and how many kernels that took."""
    np.savez("inputs.npz", **inputs)
    script = f"""
model = fusile.load("model.fusile", {options})
np.save("y.npy", *model.run(dict(np.load("inputs.npz"))).values())
print(model.stats.kernels_compiled)
"""
    compiled = int(output_of(python(script, "empty", **variables)))
    return np.load("y.npy"), compiled


@pytest.mark.parametrize("options", [{}, {"quantize": "int4"}, {"precision": "f16", "tune": True}], ids=str)
def test_every_prepared_variant_opens_without_compiling(device, options):
    model = fusile.load(LAYERS, device=device, shapes={"x": (range(1, 60), 96)}, **options)
    model.save("model.fusile")
    for batch in (2, 50):
        inputs = {"x": floats(batch, 96)}
        found, compiled = run_elsewhere(inputs, f"device={device!r}")
        np.testing.assert_array_equal(found, model.run(inputs)["y"])
        assert compiled == 0
    assert not Path("empty").exists()


def test_a_loop_opens_without_compiling(device):
    model, inputs = fusile.load(LOOP, device=device), {"x": floats(4, 96), "n": np.array(5)}
    expected = model.run(inputs)["y"]
    model.save(Path("model.fusile"))
    found, compiled = run_elsewhere(inputs, f"device={device!r}")
    np.testing.assert_array_equal(found, expected)
    assert compiled == 0


@pytest.mark.parametrize("batch", [3, 70_000])
def test_another_processor_or_size_compiles_from_the_graph(batch):
    fusile.load(DENSE, shapes={"x": (range(1, 5), 8)}).save("model.fusile")
    x = floats(batch, 8)
    found, compiled = run_elsewhere({"x": x}, FUSILE_CPU_WITHOUT="sse4a avx" if batch == 3 else "")
    assert_close(found, dense(x))
    assert compiled > 0


def test_a_file_of_one_device_opens_on_another(device):
    fusile.load(LAYERS, device=device, shapes={"x": (9, 96)}).save("model.fusile")
    x = floats(9, 96)
    for other in ("cpu", "reference"):
        assert_close(fusile.load("model.fusile", device=other).run({"x": x})["y"], np.tanh(x @ UP) @ DOWN)


def test_format_version_1_opens(device):
    """Every release must open this file. It was saved with a pinned size, an inner output and external data."""
    model = fusile.load(Path(__file__).parents[2] / "saved" / "version1.fusile", device=device)
    assert [(info.name, info.shape) for info in model.inputs] == [("x", (2, 3))]
    assert model.metadata == {"purpose": "format test"}
    (name, found), *others = model.run({"x": np.array([[1, 2, 3], [-1, 0, 2]], np.float32)}).items()
    assert (name, found.tolist(), others) == ("shifted", [[17, 23], [9, 10]], [])


def test_the_options_are_kept_through_saving_again_and_pickling():
    fusile.load(LAYERS, outputs=["hidden"], quantize="int8").save("model.fusile")
    inputs = {"x": floats(5, 96)}
    expected = fusile.load(LAYERS, outputs=["hidden"], quantize="int8").run(inputs)["hidden"]
    loaded = fusile.load("model.fusile")
    loaded.save("model.fusile")
    for model in (loaded, pickle.loads(pickle.dumps(loaded)), fusile.load(Path("model.fusile").read_bytes())):
        np.testing.assert_array_equal(model.run(inputs)["hidden"], expected)
    assert list(fusile.load("model.fusile", outputs=["y"], fuse=False).run(inputs)) == ["y"]


def test_external_data_goes_into_the_file():
    onnx.save(onnx.load_from_string(LAYERS), "model.onnx", save_as_external_data=True, location="weights")
    fusile.load("model.onnx").save("model.fusile")
    Path("weights").unlink()
    x = floats(3, 96)
    assert_close(fusile.load("model.fusile").run({"x": x})["y"], np.tanh(x @ UP) @ DOWN)


@pytest.mark.parametrize(
    ("extension", "refusal"),
    [({"composites": {"Relu": lambda graph, x: -x}}, 'composite "Relu"'), ({"passes": [lambda *_: None]}, "1 passes")],
)
def test_extensions_must_be_given_again(extension, refusal):
    model, inputs = fusile.load(DENSE, **extension), {"x": floats(2, 8)}
    model.save("model.fusile")
    with pytest.raises(fusile.Error, match=refusal):
        fusile.load("model.fusile")
    assert_close(fusile.load("model.fusile", **extension).run(inputs)["y"], model.run(inputs)["y"])


def test_any_damage_is_refused():
    fusile.load(LAYERS, shapes={"x": (9, 96)}).save("model.fusile")
    whole = Path("model.fusile").read_bytes()
    flipped = [
        whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in [*range(8, 80), *range(80, len(whole), 997)]
    ]
    for damaged in [*flipped, whole[:20], whole[:-1], whole + b"\0"]:
        with pytest.raises(
            fusile.Error, match="the saved model (is damaged|is cut short|has format version|has \\d+ bytes)"
        ):
            fusile.load(damaged)


def test_a_later_format_is_named():
    fusile.load(DENSE).save("model.fusile")
    whole = Path("model.fusile").read_bytes()
    with pytest.raises(fusile.Error, match="format version 2, but Fusile .* reads only up to 1"):
        fusile.load(whole[:8] + struct.pack("<Q", 2) + whole[16:])


@pytest.mark.parametrize(
    ("path", "cause"), [("missing/model.fusile", "No such file"), (".", "a directory"), (3, "path")]
)
def test_a_bad_path_is_refused(path, cause):
    with pytest.raises(fusile.Error, match=cause):
        fusile.load(DENSE).save(path)


WRITERS = {
    "save": 'fusile.load("dense.onnx").save("old")',
    "compile": 'os.execv(COMMAND, ["fusile", "compile", "dense.onnx", "-o", "old"])',
    "run": 'os.execv(COMMAND, ["fusile", "run", "dense.onnx", "--shape", "x=100x8", "-o", "old"])',
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("action", ["SIG_DFL", "SIG_IGN"], ids=["killed", "disk full"])
def test_a_write_that_ends_halfway_leaves_the_old_file_whole(name, action):
    Path("dense.onnx").write_bytes(DENSE)
    Path("old").write_text("old")
    limit = f"""
import resource, signal
COMMAND = {str(COMMAND)!r}
signal.signal(signal.SIGXFSZ, signal.{action})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
"""
    process = python(limit + WRITERS[name], stderr=subprocess.PIPE, FUSILE_CACHE_BYTES="0")
    complaint = process.communicate()[1]
    assert process.returncode == -signal.SIGXFSZ if action == "SIG_DFL" else "File too large" in complaint
    assert Path("old").read_text() == "old"
    assert sorted(path.name for path in Path().iterdir()) == ["dense.onnx", "old"]


@pytest.mark.parametrize(
    ("arguments", "variants", "batch"), [([], "1 variant,", 1), (["--shape", "x=1..200x96"], "2 variants", 100)]
)
def test_the_command_compiles_and_runs_its_file(arguments, variants, batch):
    Path("model.onnx").write_bytes(LAYERS)
    assert variants in subprocess.check_output(
        [COMMAND, "compile", "model.onnx", "-o", "model.fusile", *arguments], text=True
    )
    assert run_elsewhere({"x": floats(batch, 96)})[1] == 0
    subprocess.run([COMMAND, "check", "model.fusile"], check=True)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o440], ids=oct)
def test_a_new_file_gets_the_mode_and_the_owner_of_the_old_one(name, mode):
    Path("dense.onnx").write_bytes(DENSE)
    target = Path("target")
    target.touch()
    target.chmod(mode)
    owner = (1234, 4321) if os.getuid() == 0 else (os.getuid(), os.getgid())
    os.chown(target, *owner)
    Path("old").symlink_to(target)
    output_of(python(f"COMMAND = {str(COMMAND)!r}\n{WRITERS[name]}"))
    status = target.stat()
    assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (mode, *owner)
    assert status.st_size > 0 and Path("old").is_symlink()


def test_a_new_file_gets_the_access_list_of_the_old_one():
    """The list's mask shows as the group's bits, so the mode alone would open the file to the group."""
    owner, user, group, mask, others, nobody = 1, 2, 4, 16, 32, 2**32 - 1
    entries = [(owner, 6, nobody), (user, 4, 1234), (group, 0, nobody), (mask, 4, nobody), (others, 0, nobody)]
    access = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    Path("model.fusile").touch()
    try:
        os.setxattr("model.fusile", "system.posix_acl_access", access)
    except OSError as error:
        pytest.skip(f"this file system takes no access list: {error}")
    fusile.load(DENSE).save("model.fusile")
    assert os.getxattr("model.fusile", "system.posix_acl_access") == access


def test_a_link_to_nothing_is_followed_and_a_name_may_be_long():
    Path("link").symlink_to("m" * 255)
    fusile.load(DENSE).save("link")
    assert Path("link").is_symlink()
    assert_close(fusile.load("m" * 255).run({"x": floats(2, 8)})["y"], dense(floats(2, 8)))


@pytest.mark.parametrize("path", ["model.onnx", "weights", "./link", "second name"])
def test_save_spares_the_onnx_files(path):
    onnx.save(onnx.load_from_string(LAYERS), "model.onnx", save_as_external_data=True, location="weights")
    model = fusile.load("model.onnx")
    Path("link").symlink_to("weights")
    os.link("model.onnx", "second name")
    before = Path(path).read_bytes()
    with pytest.raises(fusile.Error, match="is one of the model's ONNX files"):
        model.save(path)
    assert Path(path).read_bytes() == before


def test_a_built_graph_is_refused():
    graph = fusile.GraphBuilder()
    graph.output("y", -graph.input("x", "float32", [1]))
    with pytest.raises(fusile.Error, match="only a model that was loaded"):
        graph.compile().save("model.fusile")
