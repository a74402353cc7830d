"""Once `load` has returned, the model has its own copy of its files, which costs little memory."""

import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import fusile
from processes import output_of, python
from small_models import assert_close, floats, model_bytes

# The table is read where it lies, and the weights are packed for each variant.
TEXT = "(int64[n] i) => (float[n, 64] y) { rows = Gather(table, i) y = MatMul(rows, w) }"
W, IDS = floats(64, 64, seed=2), np.array([0, 99])
KINDS = ["model.onnx", "external.onnx", "model.fusile"]


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("folder").mkdir()


def write(name, content):
    path = Path("folder", name)
    if name == "model.fusile":
        fusile.load(content).save(path)
    else:
        onnx.save(onnx.load_from_string(content), path, save_as_external_data=name == "external.onnx", location="data")
    return path


def overwrite(path):
    with path.open("r+b") as file:
        file.write(b"\x7f" * path.stat().st_size)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("rows", [100, 5000], ids=["in memory", "on disk"])
def test_nothing_done_to_the_files_reaches_the_model(name, rows, device):
    table = floats(rows, 64)
    model = fusile.load(write(name, model_bytes(TEXT, table=table, w=W)), device=device)
    traced = fusile.jit(lambda ids: model(ids)["y"])
    Path("folder").rename("moved")
    for change in (os.utime, overwrite, lambda path: os.truncate(path, 0), Path.unlink):
        for path in Path("moved").iterdir():
            change(path)
        assert_close(model.run({"i": IDS})["y"], table[IDS] @ W)
        assert_close(traced(fusile.tensor(IDS, device=device)).numpy(), table[IDS] @ W)
    model.save("again.fusile")
    for later in (model, fusile.load("again.fusile"), pickle.loads(pickle.dumps(model))):
        assert_close(later.run({"i": np.arange(100)})["y"], table[:100] @ W)


@pytest.mark.parametrize("name", KINDS)
def test_a_mapped_file_may_be_deleted_but_not_written(name):
    table = floats(100, 64)
    path = write(name, model_bytes(TEXT, table=table, w=W))
    model = fusile.load(path, map_files=True)
    shutil.rmtree("folder")
    assert_close(model.run({"i": IDS})["y"], table[IDS] @ W)
    Path("folder").mkdir()
    model = fusile.load(write(name, model_bytes(TEXT, table=table, w=W)), map_files=True)
    changed = Path("folder/data") if name == "external.onnx" else path
    assert str(changed.absolute()) in Path("/proc/self/maps").read_text()
    changed.write_bytes(b"")
    for call in (lambda: model.run({"i": IDS}), model.random_inputs, lambda: pickle.dumps(model)):
        with pytest.raises(fusile.Error, match=f'{changed.name}" has changed since the model was loaded'):
            call()


MEASURE = """
def status(field):
    return next(int(line.split()[1]) << 10 for line in open("/proc/self/status") if line.startswith(field))
before = status("RssAnon")
model = fusile.load({path!r})
open({path!r}, "w").close()
print(model.run({{"i": np.arange(-200_000, 0, 1000)}})["y"].sum(), status("RssAnon") - before)
"""


@pytest.mark.parametrize("name", KINDS)
def test_a_large_copy_takes_no_memory_and_leaves_no_file(name):
    table = np.zeros((300_000, 64), np.float32)
    table[-150_000:-50_000] = 1  # Of the copy's three parts, one is all zeros and two are in part.
    table[-1000] = 1
    path = write(name, model_bytes(TEXT, table=table, w=np.ones_like(W)))
    Path("scratch").mkdir()
    total, private = output_of(python(MEASURE.format(path=str(path)), TMPDIR="scratch")).split()
    assert float(total) == 101 * 64 * 64
    assert int(private) < table.nbytes / 2
    assert not list(Path("scratch").iterdir())


@pytest.mark.parametrize(
    "obstacle",
    [
        "os.environ['TMPDIR'] = 'missing'",
        "import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
        "os.environ['FUSILE_CACHE_BYTES'] = '0'; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))",
    ],
    ids=["no folder", "a limit on files"],
)
def test_without_room_on_disk_the_copy_is_in_memory(obstacle):
    table = np.ones((200_000, 64), np.float32)
    path = write("model.onnx", model_bytes(TEXT, table=table, w=np.ones_like(W)))
    total, private = output_of(python(obstacle + MEASURE.format(path=str(path)))).split()
    assert float(total) == 200 * 64 * 64
    assert int(private) > table.nbytes


def test_saved_weights_are_not_packed_again():
    weights = floats(2048, 4096)
    text = "(float[16, 2048] x) => (float[16, 4096] y) { y = MatMul(x, w) }"
    path = write("model.fusile", model_bytes(text, w=weights))
    script = MEASURE.replace("""{{"i": np.arange(-200_000, 0, 1000)}}""", "model.random_inputs()")
    assert int(output_of(python(script.format(path=str(path)))).split()[1]) < weights.nbytes / 2
