"""A saved file's machine code runs only for the user who wrote it, or for a caller who vouches for it."""

import ctypes
import os
import pickle
import shutil
import stat
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

import fusile
from processes import output_of, python
from small_models import assert_close, floats, model_bytes

W, X = floats(96, 160, seed=2), floats(9, 96)
MODEL = model_bytes("(float[9, 96] x) => (float[9, 160] y) { p = MatMul(x, w) y = Tanh(p) }", w=W)
KEY = Path("state/fusile/key")


@pytest.fixture(autouse=True)
def own_folder_and_key(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    Path("source.onnx").write_bytes(MODEL)


@pytest.fixture
def foreign(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(Path("another user").absolute()))
        fusile.load(MODEL).save("foreign.fusile")
    fusile.load(MODEL).save("own.fusile")


def compiles(expression, **variables):
    """Whether the model does, in a new process without a disk cache. Its result must be right either way."""
    script = f"""
import pickle
model = {expression}
np.save("y.npy", model.run({{"x": floats(9, 96)}})["y"])
print(model.stats.kernels_compiled)
"""
    count = int(output_of(python(script, "no cache", FUSILE_CACHE_BYTES="0", **variables)))
    assert_close(np.load("y.npy"), np.tanh(X.astype(np.float64) @ W))
    return count > 0


class Checksum(ctypes.Structure):
    _fields_ = (("low", ctypes.c_uint64), ("high", ctypes.c_uint64))


def checksum(data):
    function = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
    function.restype, function.argtypes = Checksum, [ctypes.c_char_p, ctypes.c_size_t]
    result = function(data, len(data))
    return struct.pack("<QQ", result.high, result.low)


def split(path):
    """Into the pieces and the manifest."""
    whole = Path(path).read_bytes()
    (start,) = struct.unpack_from("<Q", whole, 24)
    return whole[64:start], whole[start:]


def container(pieces, manifest, start=None):
    """With right checksums, as docs/saving.md gives them for up to 4 MiB."""
    body = pieces + manifest
    header = b"\x89FUSILE\n" + struct.pack("<QQQ", 1, 64 + len(body), 64 + len(pieces) if start is None else start)
    header += checksum(checksum(body))
    return header + checksum(header) + body


@pytest.mark.parametrize(
    "opening",
    [
        'fusile.load("{}.fusile")',
        'fusile.load("{}.fusile", map_files=True)',
        'fusile.load(open("{}.fusile", "rb").read())',
        'fusile.InferenceSession("{}.fusile").model',
        'pickle.load(open("{}.pickle", "rb"))',
    ],
)
def test_only_the_code_of_an_own_file_runs(foreign, opening):
    for name in ("own", "foreign"):
        Path(f"{name}.pickle").write_bytes(pickle.dumps(fusile.load(f"{name}.fusile", trusted=True)))
        assert compiles(opening.format(name)) == (name == "foreign")


def test_a_caller_may_vouch_for_a_file_and_then_make_it_their_own(foreign):
    assert not compiles('fusile.load("foreign.fusile", trusted=True); model.save("adopted.fusile")')
    assert not compiles('fusile.load("adopted.fusile")')


@pytest.mark.parametrize("flags", [[], ["--trusted"]], ids=str)
def test_the_command_compiles_unless_told_to_trust(foreign, flags, monkeypatch):
    monkeypatch.setenv("FUSILE_CACHE_DIR", "cache")
    command = [Path(fusile.__file__).with_name("fusile"), "run", "foreign.fusile", "--map-files", *flags]
    subprocess.run(command, check=True, capture_output=True)
    assert Path("cache").exists() == (not flags)


@pytest.mark.parametrize("path", ["model.onnx", "MODEL.ONNX", "link.onnx", "link.fusile"])
def test_no_code_runs_from_a_file_named_onnx(path):
    fusile.load(MODEL).save("own.fusile")
    shutil.copy("own.fusile", "model.onnx")
    shutil.copy("own.fusile", "MODEL.ONNX")
    Path("link.onnx").symlink_to("own.fusile")
    Path("link.fusile").symlink_to("model.onnx")
    assert compiles(f"fusile.load({path!r}, trusted=True)")
    if path == "model.onnx":
        assert compiles(f"fusile.load({path!r})")


def test_what_was_changed_in_an_own_file_is_neither_used_nor_passed_on():
    fusile.load(MODEL).save("own.fusile")
    pieces, manifest = split("own.fusile")
    assert container(pieces, manifest) == Path("own.fusile").read_bytes()
    # All but the graph and the signature: the code and the packed weights.
    planted = (b"planted" * len(pieces))[: len(pieces) - len(MODEL) - 64]
    Path("changed.fusile").write_bytes(container(MODEL + planted + pieces[-64:], manifest))
    script = 'fusile.load("changed.fusile").save("again.fusile")'
    output_of(python(script, "cache"))
    assert not any(b"planted" in path.read_bytes() for path in [Path("again.fusile"), *Path("cache").iterdir()])
    assert compiles('fusile.load("changed.fusile")')
    assert not compiles('fusile.load("again.fusile")')


def test_the_signature_covers_the_manifest():
    fusile.load(MODEL).save("own.fusile")
    pieces, manifest = split("own.fusile")
    Path("changed.fusile").write_bytes(container(pieces, manifest.replace(b"tune\xf4", b"tune\xf5")))
    assert compiles('fusile.load("changed.fusile")')


@pytest.mark.parametrize("head", [b"\x81", b"\x9f", b"\xa1\x60", b"\x7f", b"\xc1"])
def test_a_manifest_of_any_depth_is_refused(head):
    with pytest.raises(fusile.Error, match="manifest cannot be read"):
        fusile.load(container(b"", head * 1_000_000))


def test_a_changed_manifest_opens_or_is_refused():
    fusile.load(MODEL).save("own.fusile")
    pieces, manifest = split("own.fusile")
    files = [container(pieces, manifest, start) for start in (0, 100, 2**63, 2**64 - 1)]
    files += [
        container(pieces, manifest[:at] + byte + manifest[at + 1 :])
        for at in range(len(manifest))
        for byte in (b"\x1b", b"\x3b", b"\x05")
    ]
    opened = 0
    for file in files:
        try:
            opened += bool(fusile.load(file, device="reference").inputs)
        except fusile.Error as error:
            assert "internal error" not in str(error)
    assert 0 < opened < len(files)


def test_first_saves_at_once_agree_on_one_private_key():
    script = "os.umask(0); fusile.load('source.onnx').save('{}.fusile')"
    for process in [python(script.format(number)) for number in range(3)]:
        output_of(process)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (KEY.parent, KEY)] == [0o700, 0o600]
    assert not any(compiles(f"fusile.load('{number}.fusile')") for number in range(3))


@pytest.mark.parametrize("spoil", [lambda: KEY.chmod(0o644), lambda: os.truncate(KEY, 0)], ids=["readable", "empty"])
def test_a_spoilt_key_vouches_for_nothing_and_is_replaced(spoil):
    fusile.load(MODEL).save("old.fusile")
    spoil()
    assert compiles('fusile.load("old.fusile"); model.save("new.fusile")')
    assert compiles('fusile.load("old.fusile")')
    assert not compiles('fusile.load("new.fusile")')


@pytest.mark.parametrize("home", ["", "source.onnx/home"], ids=["none", "unwritable"])
def test_without_a_home_a_file_is_saved_unsigned(home, monkeypatch):
    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.setenv("HOME", home)
    fusile.load(MODEL).save("model.fusile")
    assert compiles('fusile.load("model.fusile")')
    assert not compiles('fusile.load("model.fusile", trusted=True)')
