"""What people give in place of a model is named, with what to do."""

import bz2
import gzip
import io
import lzma
import pickle
import struct
import tarfile
import zipfile

import numpy as np
import onnx
import pytest

import fusile
from small_models import DENSE


def written(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def archive(*names):
    def write(file):
        with zipfile.ZipFile(file, "w") as entries:
            for name in names:
                entries.writestr(name, bytes(10_000))

    return written(write)


def write_tar(file):
    with tarfile.open(fileobj=file, mode="w") as entries:
        entries.addfile(tarfile.TarInfo("model.onnx"))


FORMATS = {
    "Git LFS pointer.*git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "safetensors.*export": struct.pack("<Q", 8) + b"{}      ",
    "GGUF.*export": b"GGUF" + struct.pack("<IQQ", 3, 0, 0),
    "PyTorch checkpoint;.*torch.onnx.export": archive("m/data.pkl", "m/data/0"),
    "TorchScript": archive("m/data/0", "m/data.pkl", "m/constants.pkl"),
    r"\.pt2.*torch.compile": archive("m/data/weights/0", "m/archive_format"),
    "old pickle format": pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2),
    "Python pickle": pickle.dumps({}),
    "Keras archive.*export": archive("metadata.json", "config.json", "model.weights.h5"),
    "HDF5.*Keras": b"\x89HDF\r\n\x1a\n" + bytes(100),
    "TFLite.*tf2onnx": b"\x1c\0\0\0TFL3" + bytes(100),
    "ORT format": b"\x14\0\0\0ORTM" + bytes(100),
    r"\.npy file.*inputs": written(lambda file: np.save(file, np.ones(2))),
    r"\.npz file.*inputs": written(lambda file: np.savez(file, x=np.ones(2))),
    "zip archive; unpack": archive("model.onnx"),
    "gzip.*unpack": gzip.compress(DENSE),
    "bzip2.*unpack": bz2.compress(DENSE),
    "xz.*unpack": lzma.compress(DENSE),
    "tar archive.*unpack": written(write_tar),
    "OpenVINO": b'<?xml version="1.0"?>\n<net name="m" version="11">',
    "web page.*download": b"\xef\xbb\xbf\n<!DOCTYPE html><html><body>Not found</body></html>",
    "JSON": b'{\n  "architectures": []\n}',
    "text syntax": onnx.printer.to_text(onnx.load_from_string(DENSE)).encode(),
    "protobuf's text format": str(onnx.load_from_string(DENSE)).encode(),
}


@pytest.mark.parametrize("message", FORMATS)
def test_a_format_is_named_whatever_the_file_is_called(tmp_path, message):
    path = tmp_path / "model.onnx"
    path.write_bytes(FORMATS[message])
    for given in (path, FORMATS[message]):
        with pytest.raises(fusile.Error, match=f"not an ONNX model but .*{message}"):
            fusile.load(given)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "model").open("wb") as file:
        file.write(b"GGUF")
        file.truncate(2**40)
    with pytest.raises(fusile.Error, match="GGUF"):
        fusile.load(tmp_path / "model")


@pytest.mark.parametrize(("name", "message"), [("frozen.pb", "TensorFlow"), ("m.onnx_data", "external data")])
def test_the_name_is_a_hint_only_where_the_content_is_no_model(tmp_path, name, message):
    (tmp_path / name).write_bytes(b"\n\x03\n\x01x")
    with pytest.raises(fusile.Error, match=f"not an ONNX model.*if it is .*{message}"):
        fusile.load(tmp_path / name)
    (tmp_path / name).write_bytes(DENSE)
    assert fusile.load(tmp_path / name).inputs[0].name == "x"


@pytest.mark.parametrize(
    ("content", "message"),
    [("onnx/m.onnx", "such as onnx/m.onnx"), ("config.json", "optimum-cli"), ("saved_model.pb", "tf2onnx")],
)
def test_a_folder_is_refused_by_what_it_holds(tmp_path, content, message):
    (tmp_path / "onnx").mkdir()
    (tmp_path / content).touch()
    with pytest.raises(fusile.Error, match=f"not an ONNX model but a directory.*{message}"):
        fusile.load(tmp_path)
