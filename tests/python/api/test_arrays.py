"""Arrays of every layout, type and origin, as inputs and as `out`."""

import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import fusile
from small_models import DENSE, SUM_AND_DIFFERENCE, WEIGHT, assert_close, dense, floats, identity, model_bytes


class Foreign:
    """Another library's tensor: all that it offers is DLPack."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def misaligned(x):
    moved = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


LAYOUTS = {
    "dense": lambda x: x,
    "column-major": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "offset": lambda x: x[3:],
    "empty": lambda x: x[:0],
    "read-only": read_only,
    "misaligned": misaligned,
}


@pytest.mark.parametrize("wrap", [np.asarray, Foreign], ids=["NumPy", "DLPack"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_takes_any_layout(device, layout, wrap):
    x = LAYOUTS[layout](floats(19, 8))
    assert_close(fusile.load(DENSE, device=device).run({"x": wrap(x)})["y"], dense(x))


def test_refuses_a_tensor_whose_sign_dlpack_would_drop():
    negated = Foreign(floats(3, 8))
    negated.is_neg = lambda: True
    with pytest.raises(fusile.Error, match='"x".*resolve_neg'):
        fusile.load(DENSE).run({"x": negated})


def test_takes_the_other_byte_order():
    x = floats(19, 8)
    assert_close(fusile.load(DENSE).run({"x": x.astype(x.dtype.newbyteorder())})["y"], dense(x))


@pytest.mark.parametrize("x", [np.array(2.5, np.float32), np.float32(2.5), Foreign(np.array(2.5, np.float32))])
def test_takes_a_scalar(x):
    y = fusile.load(identity(np.float32, 0)).run({"x": x})["y"]
    assert (y.shape, y.item()) == ((), 2.5)


@pytest.mark.parametrize("dtype", [*"?bhiqlBHILefd", ml_dtypes.bfloat16], ids=lambda dtype: np.dtype(dtype).name)
def test_keeps_every_element_type(device, dtype):
    x = np.arange(24).reshape(4, 6).astype(dtype).T
    y = fusile.load(identity(dtype, 2), device=device).run({"x": x})["y"]
    assert y.dtype == x.dtype
    assert np.array_equal(y, x)


def test_says_that_bfloat16_outputs_need_ml_dtypes(monkeypatch):
    model = fusile.load(model_bytes("(float[2] x) => (bfloat16[2] y) { y = Cast <to = 16> (x) }"))
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(fusile.Error, match="install the ml_dtypes package"):
        model.run({"x": floats(2)})


@pytest.mark.parametrize("wrap", [np.asarray, Foreign], ids=["NumPy", "DLPack"])
def test_borrows_a_dense_input_and_gives_it_back(wrap):
    model = fusile.load(DENSE)
    x = floats(1 << 15, 8)
    inputs = {"x": wrap(x)}
    references = sys.getrefcount(x)
    tracemalloc.start()
    model.run(inputs)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 10
    assert sys.getrefcount(x) == references


def test_an_output_shares_no_memory_with_an_input():
    x = floats(5)
    assert not np.shares_memory(fusile.load(identity(np.float32, 1)).run({"x": x})["y"], x)


def test_a_large_output_is_reused_only_once_no_view_holds_it():
    x = np.zeros((1024, 512), np.float32)
    model = fusile.load(identity(np.float32, 2), device="cpu")
    rows = [model.run({"x": x + call})["y"][-1] for call in range(6)]
    assert [row[0] for row in rows] == [0, 1, 2, 3, 4, 5]
    addresses = {row.ctypes.data for row in rows}
    del rows
    assert model.run({"x": x})["y"][-1].ctypes.data in addresses


def test_writing_to_an_output_does_not_change_the_model():
    model = fusile.load(model_bytes("() => (float[8, 5] y) { y = Identity(w) }", w=WEIGHT))
    model.run({})["y"][...] = 0
    assert np.array_equal(model.run({})["y"], WEIGHT)


@pytest.mark.parametrize("wrap", [np.asarray, Foreign], ids=["NumPy", "DLPack"])
@pytest.mark.parametrize("place", [np.copy, misaligned])
def test_writes_into_out_and_returns_it(device, wrap, place):
    left, right = floats(5, 13), floats(5, 13, seed=2)
    buffer = place(np.full((5, 13), np.nan, np.float32))
    given = wrap(buffer)
    outputs = fusile.load(SUM_AND_DIFFERENCE, device=device).run({"left": left, "right": right}, out={"sum": given})
    assert outputs["sum"] is given
    assert_close(buffer, left + right)
    assert_close(outputs["difference"], left - right)


def test_writes_nothing_around_out(device):
    x = floats(7, 8)
    whole = np.full((9, 5), -1, np.float32)
    fusile.load(DENSE, device=device).run({"x": x}, out={"y": whole[1:-1]})
    assert_close(whole[1:-1], dense(x))
    assert (whole[[0, -1]] == -1).all()


@pytest.mark.parametrize(
    ("out", "cause"),
    [
        pytest.param({"y": read_only(floats(3, 5))}, '"y" must be writable', id="read-only"),
        pytest.param({"y": Foreign(read_only(floats(3, 5)))}, '"y" must be writable', id="read-only DLPack"),
        pytest.param({"y": floats(5, 3).T}, '"y" must be C-contiguous', id="column-major"),
        pytest.param({"y": floats(3, 5).astype(">f4")}, '"y" must be .* byte order', id="big-endian"),
        pytest.param({"y": np.zeros((3, 5))}, '"y".*float64', id="float64"),
        pytest.param({"y": floats(2, 5)}, '"y"', id="too small"),
        pytest.param({"y": floats(5, 3)}, '"y"', id="misshapen"),
        pytest.param({"y": [0.0] * 15}, '"y".*not list', id="list"),
        pytest.param({"z": floats(3, 5)}, '"z"', id="unknown"),
        pytest.param(floats(3, 5), "out must be a dict", id="bare array"),
    ],
)
def test_refuses_a_bad_out(out, cause):
    with pytest.raises(fusile.Error, match=cause):
        fusile.load(DENSE).run({"x": floats(3, 8)}, out=out)


def test_refuses_an_out_that_overlaps_another_array():
    model = fusile.load(SUM_AND_DIFFERENCE)
    memory = floats(4, 4)
    inputs = {"left": memory[:3], "right": floats(3, 4)}
    with pytest.raises(fusile.Error, match='"sum"'):
        model.run(inputs, out={"sum": memory[1:]})
    shared = floats(3, 4)
    with pytest.raises(fusile.Error, match='"sum"'):
        model.run(inputs, out={"sum": shared, "difference": shared})
