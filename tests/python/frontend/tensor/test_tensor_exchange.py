"""Values on their way between tensors and Python, NumPy or PyTorch."""

import copy
import math
import pickle

import numpy as np
import pytest

import fusile
from fusile import grad, jit, jvp, tensor, vmap
from onnx_models import load, parse

NEGATE = parse("(float[n] x) => (float[n] y) { y = Neg(x) }")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_lists_of_tensors_keep_their_derivatives(device):
    def loss(x):
        return (
            fusile.sum([[x[0] * 2, 1], (x[1] ** 2, x[0])]) + (x * [x[1], 0.0]).sum() + tensor([x], device=device)[0, 1]
        )

    x = tensor([3.0, 5], device=device)
    assert grad(loss)(x).tolist() == jit(grad(loss))(x).tolist() == [8, 14]
    assert jvp(loss, [x], [np.ones(2)])[1].item() == 22
    assert vmap(lambda i: x[[i, 0]])(np.array([1, 0])).tolist() == [[5, 3], [3, 3]]


def test_a_traced_tensor_without_a_device_can_be_given_one(device):
    slope = grad(lambda x: tensor([x, x * x], device=device).sum())(3.0)
    assert (slope.item(), slope.device.partition(":")[0]) == (7, device)


def test_a_list_has_one_type_whether_it_is_traced_or_not():
    def listed(x, n):
        return tensor([x, n])

    assert jit(listed)(tensor(1, "uint8"), 300).dtype == listed(tensor(1, "uint8"), 300).dtype == np.int64


@pytest.mark.parametrize(
    "read",
    [
        *(float, complex, math.sin, np.asarray, np.sin, np.from_dlpack, pickle.dumps),
        *(fusile.Tensor.item, fusile.Tensor.tolist, fusile.Tensor.numpy),
        lambda x: np.array([x, x]),
        lambda x: load(NEGATE).run({"x": x.astype("float32")[None]}),
        lambda x: grad(lambda y: y * float(x))(1.0),
    ],
)
def test_a_read_that_would_lose_a_derivative_is_refused(read):
    def function(x):
        read(x * 2)
        return x

    for call in (lambda: grad(function)(1.0), lambda: jvp(function, [1.0], [1.0])):
        with pytest.raises(fusile.Error, match="stop_gradient"):
            call()


def test_a_read_that_loses_nothing_is_allowed():
    seen, other = [], tensor(5.0)

    def function(x):
        seen.extend([repr(x), f"{x:.1f}", bool(x), int(x), (x > 1).item(), float(other + 1), x])
        return copy.copy(x) * copy.deepcopy({"x": x})["x"] * float(fusile.stop_gradient(x))

    assert grad(function)(3.0).item() == 18
    assert [*seen[:-1], float(seen[-1])] == ["Tensor(3., dtype=float64)", "3.0", True, 3, True, 6, 3]


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@pytest.mark.parametrize(
    "export",
    ["torch.from_dlpack(x)", "torch.as_tensor(x)", "torch.from_numpy(x.numpy())", "torch.from_numpy(np.asarray(x))"],
)
def test_no_export_changes_a_tensor(export, torch):
    x = tensor([1.0, 2])
    waiting = x * 2
    assert eval(export).mul_(10).tolist() == [10, 20]
    assert (x.tolist(), waiting.tolist()) == ([1, 2], [2, 4])


def test_an_export_on_a_gpu_is_a_copy(gpu, torch):
    x = tensor([1.0, 2], device=gpu)
    assert torch.from_dlpack(x).mul_(10).tolist() == [10, 20]
    assert x.tolist() == [1, 2]


def test_a_model_reads_a_tensor_and_cannot_write_one():
    model, x = load(NEGATE), tensor([1, 2], "float32")
    assert model.run({"x": x})["y"].tolist() == [-1, -2]
    with pytest.raises(fusile.Error, match="must be writable"):
        model.run({"x": np.ones(2, np.float32)}, out={"y": x})


def test_a_lazy_sign_is_applied(torch):
    z = torch.tensor([1 + 2j, 3 - 1j]).conj()
    assert tensor(z).tolist() == (fusile.zeros(2) + z).tolist() == jit(lambda z: z)(z).tolist() == [1 - 2j, 3 + 1j]
    assert tensor(z.imag).tolist() == [-2, 1]
    assert load(NEGATE).run({"x": z.imag})["y"].tolist() == [2, -1]
    with pytest.raises(fusile.Error, match="resolve_neg"):
        load(NEGATE).run({"x": torch.ones(1)}, out={"y": z[:1].imag})


def test_autograd_sees_a_write_into_out(torch):
    weight, saved = torch.ones(2, requires_grad=True), torch.ones(2)
    loss = (weight * saved).sum()
    load(NEGATE).run({"x": torch.ones(2)}, out={"y": saved})
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
