"""Weights in files beside the model: where they may lie, and what of those files the model takes."""

import os
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import fusile
from onnx_models import assert_same, floats, normal, parse
from processes import output_of, python

WEIGHTS = b"odd" + floats(10, 20).tobytes()
REPOSITORY = "hub/models--maker--name"
SNAPSHOT = f"{REPOSITORY}/snapshots/rev/onnx"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def point(tensor, **entries):
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.extend(onnx.StringStringEntryProto(key=k, value=str(v)) for k, v in entries.items())


def graph(**entries):
    proto = parse("(float[2] x) => (float[2] y) { y = Add(x, w) }", w=floats(10, 20))
    point(proto.graph.initializer[0], **entries)
    return proto.SerializeToString()


GRAPH = graph(location="data/w", offset=3)


def lay_out(files):
    """Bytes are a file's content, and text is the target of a symbolic link. Returns the first path."""
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).symlink_to(content) if isinstance(content, str) else Path(name).write_bytes(content)
    return next(iter(files))


def assert_adds_weights(model):
    assert_same(model.run({"x": floats(1, -2)}), {"y": floats(11, 18)})


IN_THE_CACHE = {
    f"{SNAPSHOT}/model.onnx": "../../../blobs/1",
    f"{SNAPSHOT}/data/w": "../../../../blobs/2",
}
STORE = {f"{REPOSITORY}/blobs/2": "../../blobs/ab/ab2", "hub/blobs/ab/ab2": WEIGHTS}
MARKER = {"hub/blobs/.huggingface-shared-blobs": b"1\n"}
BLOBS = {f"{REPOSITORY}/blobs/1": GRAPH, f"{REPOSITORY}/blobs/2": WEIGHTS}
ALLOWED = {
    "plain files": {"m/model.onnx": GRAPH, "m/data/w": WEIGHTS},
    "the working directory": {"model.onnx": GRAPH, "data/w": WEIGHTS},
    "a link within the folder": {"m/model.onnx": GRAPH, "m/data/w": "../real", "m/real": WEIGHTS},
    "a link to the folder": {"link/model.onnx": GRAPH, "link/data/w": WEIGHTS},
    "links to both files": {"m/a.onnx": "../s/b.onnx", "m/data": "../s/data", "s/b.onnx": GRAPH, "s/data/w": WEIGHTS},
    "the Hugging Face cache": IN_THE_CACHE | BLOBS,
    "its store of shared blobs": IN_THE_CACHE | BLOBS | STORE | MARKER,
    "both files in that store": IN_THE_CACHE
    | STORE
    | MARKER
    | {f"{REPOSITORY}/blobs/1": "../../blobs/cd/cd1", "hub/blobs/cd/cd1": GRAPH},
    "an edited graph in a snapshot": IN_THE_CACHE | BLOBS | {f"{SNAPSHOT}/model.onnx": GRAPH},
    "links to a snapshot": {"m/a.onnx": f"../{SNAPSHOT}/model.onnx", "m/data": f"../{SNAPSHOT}/data"}
    | IN_THE_CACHE
    | BLOBS,
}
REFUSED = {
    "a file": {"m/model.onnx": GRAPH, "m/data/w": "../../private/w"},
    "a folder": {"m/model.onnx": GRAPH, "m/data": "../private"},
    "two links": {"m/model.onnx": GRAPH, "m/data/w": "../hop", "m/hop": "../private/w"},
    "a folder whose name begins alike": {"priv/model.onnx": GRAPH, "priv/data": "../private"},
    "a linked graph": {"m/model.onnx": "../graph", "graph": GRAPH, "m/data/w": "../../private/w"},
    "a blob that is a link": IN_THE_CACHE | BLOBS | MARKER | {f"{REPOSITORY}/blobs/2": "../../../private/w"},
    "blobs that are a link": IN_THE_CACHE
    | {f"{SNAPSHOT}/model.onnx": GRAPH, f"{REPOSITORY}/blobs": "../../private", "private/2": WEIGHTS},
    "a store that is a link": IN_THE_CACHE
    | BLOBS
    | {f"{REPOSITORY}/blobs/2": "../../blobs/private/w", "hub/blobs": "..", ".huggingface-shared-blobs": b"1\n"},
    "a store without its marker": IN_THE_CACHE | BLOBS | STORE,
    "the blobs of another": {"m/model.onnx": GRAPH, "m/data/w": f"../../{REPOSITORY}/blobs/2"} | BLOBS,
}


@pytest.mark.parametrize("layout", ALLOWED)
@pytest.mark.parametrize("map_files", [False, True])
def test_data_that_lies_with_the_model(layout, map_files):
    Path("elsewhere").mkdir()
    Path("link").symlink_to("elsewhere")
    assert_adds_weights(fusile.load(lay_out(ALLOWED[layout]), map_files=map_files))


@pytest.mark.parametrize("layout", REFUSED)
@pytest.mark.parametrize("map_files", [False, True])
def test_no_link_leads_out_of_the_folder(layout, map_files):
    with pytest.raises(fusile.Error, match="must lie inside the model's folder, but is a link to"):
        fusile.load(lay_out(REFUSED[layout] | {"private/w": WEIGHTS}), map_files=map_files)


def test_a_hard_link_serves_only_where_the_whole_model_is_linked():
    lay_out({"m/model.onnx": GRAPH, "store/w": WEIGHTS})
    Path("m/data").mkdir()
    os.link("store/w", "m/data/w")
    with pytest.raises(fusile.Error, match="is a hard link"):
        fusile.load("m/model.onnx")
    os.link("m/model.onnx", "store/model.onnx")
    assert_adds_weights(fusile.load("m/model.onnx"))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "missing"}, 'tensor "w": cannot read .*missing.*No such file'),
        ({"location": "../m/weights"}, "must lie inside the model's folder"),
        ({"location": "inner/../../m/weights"}, "must lie inside the model's folder"),
        ({"location": "{folder}/m/weights"}, "must lie inside the model's folder"),
        ({"location": "weights\0"}, "null character"),
        ({"location": "."}, "a directory"),
        ({"location": "pipe"}, "not a regular file"),
        ({"location": "loop"}, "symbolic links"),
        ({"offset": 3}, "no location"),
        ({"location": "weights", "offset": 4}, "8 bytes at offset 4, lies outside .* 11 bytes"),
        ({"location": "weights", "offset": 2**64 - 1}, "lies outside"),
        ({"location": "weights", "offset": -1}, "no number of bytes"),
        ({"location": "weights", "length": 4}, r"float32\[2\] needs 8 bytes, but it has 4"),
    ],
)
def test_bad_external_data(entries, message):
    content = graph(**{key: str(value).format(folder=Path.cwd()) for key, value in entries.items()})
    path = lay_out({"m/model.onnx": content, "m/weights": WEIGHTS, "m/loop": "loop"})
    os.mkfifo("m/pipe")
    with pytest.raises(fusile.Error, match=message):
        fusile.load(path)


def test_external_data_needs_a_path():
    with pytest.raises(fusile.Error, match="load the model by its path"):
        fusile.load(GRAPH)


@pytest.mark.parametrize("map_files", [False, True])
@pytest.mark.parametrize("gap", [100, 3_000_001])
def test_only_the_bytes_of_tensors_are_saved_and_pickled(map_files, gap):
    up, down, x = normal(96, 160), normal(160, 72), normal(3, 96)
    text = "(float[3, 96] x) => (float[3, 72] y) { h = MatMul(x, up) p = MatMul(h, down) y = Add(p, row) }"
    proto = parse(text, up=up, down=down, row=down[1])
    filler = (b"secret" * gap)[:gap]
    # In another order than the graph's, with a second spelling of the file, and with one tensor inside another.
    places = [("w", 2 * gap + down.nbytes), ("./w", gap), ("w", gap + down[0].nbytes)]
    for tensor, (location, offset) in zip(proto.graph.initializer, places, strict=True):
        point(tensor, location=location, offset=offset)
    lay_out({"model.onnx": proto.SerializeToString(), "w": filler.join([b"", down.tobytes(), up.tobytes(), b""])})
    model = fusile.load("model.onnx", map_files=map_files)
    model.save("model.fusile")
    saved, pickled = Path("model.fusile").read_bytes(), pickle.dumps(model)
    for content in (saved, pickled):
        assert b"secret" not in content and len(content) < 1_000_000
    for copy in (model, fusile.load(saved), pickle.loads(pickled)):
        np.testing.assert_allclose(copy.run({"x": x})["y"], x @ up @ down + down[1], atol=1e-3)
    script = 'model = fusile.load("model.fusile"); model.prepare(); print(model.stats.kernels_compiled)'
    assert output_of(python(script, "empty")) == "0"


def test_constants_of_branches_and_sparse_ones_may_be_external():
    proto = parse(
        """(float[2] x) => (float[2] y) {
            yes = Constant<value = bool {1}>()
            a = If(yes) <then_branch = p () => (t) { t = Constant<value = float[2] {0, 0}>() },
                         else_branch = q () => (e) { e = Neg(x) }>
            y = Sum(x, a, sparse)
        }"""
    )
    inner = proto.graph.node[1].attribute[0].g.node[0].attribute[0].t
    values = TensorProto(name="sparse", data_type=TensorProto.FLOAT, dims=[1])
    point(inner, location="w", offset=100_000)
    point(values, location="w", offset=300_000)
    indices = helper.make_tensor("", TensorProto.INT64, [1], [1])
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2]))
    content = bytes(100_000) + floats(10, 15).tobytes().ljust(200_000, b"\1") + floats(5).tobytes()
    model = fusile.load(lay_out({"model.onnx": proto.SerializeToString(), "w": content}))
    assert_adds_weights(model)
    assert_adds_weights(pickle.loads(pickle.dumps(model)))
