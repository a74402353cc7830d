"""jit, grad, jvp, hvp and vmap together, over containers, control flow and loaded models."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

import fusile
from closeness import assert_close
from fusile import cond, grad, hvp, jit, jvp, ops, tensor, value_and_grad, vmap, while_loop
from onnx_models import load, normal, parse


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)
    assert_close(actual, np.broadcast_to(expected, np.shape(actual)), 1e-4)


class TestJit:
    def test_two_waiting_calls_are_explained(self):
        double = jit(lambda x: x + x)
        results = [double(tensor([1.0, 2])), double(tensor([3.0]))]
        with pytest.raises(fusile.Error, match="computed already"):
            fusile.explain(results)
        assert [x.tolist() for x in results] == [[2, 4], [6]]

    def test_it_traces_once_for_each_shape_and_not_for_numbers(self, device):
        shapes = []

        @jit
        def scaled(x, factor):
            shapes.append(x.shape)
            return x * factor

        for size, factor in [(3, 2.0), (3, 5.0), (4, 2.0), (3, 1.5)]:
            result = scaled(fusile.ones(size, "float32", device=device), factor)
            assert (result.tolist(), result.dtype) == ([factor] * size, np.float32)
        assert shapes == [(3,), (4,)]

    def test_static_arguments_and_others_that_are_no_tensors(self):
        function = jit(lambda x, axis, *, how: getattr(x, how)(axis), static_argnums=1)
        x = np.arange(6).reshape(2, 3)
        assert function(x, 0, how="sum").tolist() == [3, 5, 7]
        assert function(x, 1, how="max").tolist() == [2, 5]
        with pytest.raises(fusile.Error, match="hashable"):
            function(x, [0], how="sum")

    def test_it_keeps_what_it_closes_over(self, device):
        offset = tensor([1.0, 2.0], device=device) * 2
        function = jit(lambda x: {"sum": x + offset, "same": x, "again": [x, offset], "none": None})
        for start in (0.0, 1.0):
            result = fusile.tree_map(fusile.Tensor.tolist, function(tensor([start] * 2, device=device)))
            own = [start] * 2
            assert result == {"sum": [start + 2, start + 4], "same": own, "again": [own, [2, 4]], "none": None}

    def test_an_argument_cannot_be_read(self):
        with pytest.raises(fusile.Error, match="cond"):
            jit(lambda x: x if x > 0 else -x)(1.0)

    def test_a_tensor_that_escapes_cannot_be_used(self):
        escaped = []
        jit(lambda x: escaped.append(x + 1) or x)(1.0)
        with pytest.raises(fusile.Error, match="jit"):
            (escaped[0] + 1).item()

    def test_an_exception_passes_through_and_leaves_no_trace(self):
        with pytest.raises(ZeroDivisionError):
            jit(grad(lambda x: x / (1 // 0)))(1.0)
        assert (tensor(1) + 1).item() == 2

    def test_a_call_in_place_keeps_its_failure(self):
        result = jit(lambda x, i: x + x[i])(fusile.zeros(3), 7)
        for _ in range(2):
            with pytest.raises(fusile.Error, match="out of range"):
                result.numpy()

    def test_state_is_updated_in_place(self):
        step = jit(lambda state: {name: x * 2 + 1 for name, x in state.items()})
        state = {name: fusile.zeros(1 << 22) for name in "ab"}
        addresses = [x._address for x in state.values()]
        for _ in range(3):
            state = step(state)
        assert [x._address for x in state.values()] == addresses
        assert state["b"][-1].item() == 7


class Pair(NamedTuple):
    weight: object
    bias: object


@dataclass
class Network:
    layers: list
    unused: object = None


def test_gradients_have_the_containers_of_their_arguments():
    def loss(network, scales):
        return (network.layers[0].weight * scales["a"]).sum() + 3 * network.layers[0].bias, {"note": scales["a"] + 1}

    network = Network([Pair(np.array([1.0, 2.0]), 0.5)])
    (value, aux), gradients = value_and_grad(loss, (0, 1), has_aux=True)(network, {"a": 2.0, "b": 1.0})
    assert (value.item(), aux["note"].item()) == (7.5, 3)
    assert fusile.tree_map(fusile.Tensor.tolist, gradients) == (Network([Pair([2, 2], 3)]), {"a": 3, "b": 0})


def test_an_argument_counts_only_its_own_uses():
    x = tensor(3.0)
    assert grad(lambda y: y * x)(x).item() == 3
    assert [g.item() for g in grad(lambda a, b: a * b * b, (0, 1))(x, x)] == [9, 18]
    assert grad(lambda a: a * grad(lambda b: a + b)(a))(x).item() == 1
    assert grad(lambda a: a * fusile.stop_gradient(a))(x).item() == 3


def test_a_function_under_grad_may_read_its_values():
    def halved_until_small(x):
        while x > 1:
            x = x / 2
        return x

    assert [grad(halved_until_small)(x).item() for x in (3.0, 9.0)] == [1 / 4, 1 / 16]


def test_transforms_compose(device):
    x = tensor([0.3, -1.2, 2.0], device=device)
    close(vmap(grad(grad(grad(fusile.sin))))(x), -np.cos(x.numpy()))
    close(jit(vmap(jit(grad(jit(fusile.tanh)))))(x), 1 / np.cosh(x.numpy()) ** 2)
    close(grad(lambda x: vmap(lambda a: vmap(lambda b: a * b)(x))(x).sum())(x), [2.2] * 3)
    close(grad(lambda x: jvp(lambda y: y**3, [x], [x])[1].sum())(x), 9 * x.numpy() ** 2)
    close(vmap(lambda row: jvp(fusile.cumsum, [x], [row])[1], out_axes=1)(fusile.eye(3)), np.tri(3))


def test_hessian_vector_products(device):
    def energy(x):
        return fusile.logsumexp(fusile.attention(x, x * 2, fusile.layer_norm(x), causal=True)) + x.prod()

    x, v = (tensor(normal(*shape, dtype=np.float64).reshape(4, 3), device=device) for shape in [(12,), (4, 3)])
    slope = jit(grad(energy))
    expected = (slope(x + 1e-6 * v) - slope(x - 1e-6 * v)) / 2e-6
    close(hvp(energy, [x], [v]), expected)
    close(grad(lambda x: (slope(x) * v).sum())(x), expected)


def test_gradients_for_each_example(device):
    w, x = tensor(normal(3, 2, 3), device=device), tensor(normal(5, 1, 2, 8), device=device)
    slope = grad(lambda w, x: fusile.pool(fusile.conv(x, w), "max", 2).sum())
    close(vmap(slope, (None, 0))(w, x), np.stack([slope(w, example) for example in x]))


def collatz_steps(n):
    def step(state):
        return cond(state[0] % 2 == 0, lambda n: n // 2, lambda n: 3 * n + 1, state[0]), state[1] + 1

    return while_loop(lambda state: state[0] > 1, step, (n, 0))[1]


def test_control_flow_eagerly_traced_and_mapped(device):
    starts = tensor([1, 6, 7], device=device)
    assert [collatz_steps(n).item() for n in starts] == [0, 8, 16]
    assert [jit(collatz_steps)(n).item() for n in starts] == [0, 8, 16]
    assert vmap(collatz_steps)(starts).tolist() == [0, 8, 16]


def test_the_gradient_of_a_loop_that_runs_until_it_converges(device):
    def root(a):
        return while_loop(lambda x: abs(x * x - a) > 1e-12, lambda x: (x + a / x) / 2, a)

    close(jit(vmap(grad(root)))(tensor([4.0, 9.0], device=device)), [1 / 4, 1 / 6])


def test_an_arm_that_is_not_taken_gives_no_nan(device):
    slope = jit(grad(lambda x: cond(x > 0, fusile.sqrt, fusile.square, x)))
    assert [slope(tensor(x, device=device)).item() for x in (4.0, -1.0)] == [0.25, -2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: grad(lambda x: x)(np.ones(2)), r"grad: .*scalar.*\[2\]"),
        (lambda: grad(lambda x: x * 1.0)(np.int32(1)), r"grad: .*int32"),
        (lambda: grad(lambda x: x, 1)(1.0), r"argnums"),
        (lambda: jvp(fusile.sin, [np.ones(2)], [np.ones(3)]), r"jvp: .*\[3\]"),
        (lambda: jvp(lambda x: x, [{"a": 1.0}], [{"b": 1.0}]), r"keys \['a'\]"),
        (lambda: vmap(fusile.add)(np.ones(2), np.ones(3)), r"vmap: .*2.*3"),
        (lambda: vmap(fusile.sin, None)(np.ones(2)), r"vmap: "),
        (lambda: jit(lambda c: cond(c, lambda: np.ones(2), lambda: np.ones(3)))(np.True_), r"cond: .*\[2\].*\[3\]"),
        (lambda: jit(lambda x: while_loop(lambda x: x.sum() > 0, lambda x: x[1:], x))(np.ones(2)), r"while_loop: "),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(fusile.Error, match=message):
        call()


class TestLoadedModels:
    W = normal(6, 4)

    def model(self, nodes, **options):
        return load(parse(f"(float[rows, 6] x) => (float[rows, 4] y) {{ {nodes} }}", w=self.W), **options)

    def test_transforms_apply_to_the_graph(self, device):
        model = self.model("h = MatMul(x, w) g = Gelu(h) y = Softmax(g)")
        x = tensor(normal(5, 6), device=device)

        def by_hand(x):
            return fusile.softmax(fusile.gelu(x @ self.W))

        close(model(x)["y"], model.run({"x": x.numpy()})["y"])
        close(grad(lambda x: model(x=x)["y"][:, 0].sum())(x), grad(lambda x: by_hand(x)[:, 0].sum())(x))
        close(vmap(model)({"x": x[:, None]})["y"][:, 0], by_hand(x))

    def test_the_side_of_elu_that_overflows_leaves_the_gradient_alone(self, device):
        model = load(parse("(float[2] x) => (float[2] y) { y = Elu(x) }"))
        close(grad(lambda x: model(x)["y"].sum())(tensor([200, -1], "float32", device)), [1, np.exp(-1)])

    def test_a_sample_on_a_pixel_takes_the_slope_to_the_next(self, device):
        text = "(float[1, 1, 1, 2] x) => (float[1, 1, 1, 1] y) { y = GridSample<align_corners = 1>(w, x) }"
        model = load(parse(text, w=np.float32([[[[1, 2, 4], [8, 16, 32], [64, 128, 256]]]])))
        close(
            grad(lambda x: model(x)["y"].sum())(fusile.zeros((1, 1, 1, 2), "float32", device=device)), [[[[16, 112]]]]
        )

    def test_a_registered_composite_differentiates(self, device):
        model = self.model(
            "h = MatMul(x, w) y = local.Snake(h)", composites={"local.Snake": lambda _, x: ops.sin(x) ** 2}
        )
        x = normal(5, 6)
        close(grad(lambda x: model(x)["y"].sum())(tensor(x, device=device)), np.sin(2 * x @ self.W) @ self.W.T)

    def test_a_wrong_input_is_named(self):
        with pytest.raises(fusile.Error, match=r'"x".*\[5, 7\]'):
            self.model("y = MatMul(x, w)")(normal(5, 7))


def test_a_graph_builder_has_gradients(device):
    graph = fusile.GraphBuilder()
    x = graph.input("x", "float32", ["n"])
    y = ops.tanh(x) * ops.stop_gradient(x)
    graph.output("slope", ops.gradients([y], [x], [x])[0])
    values = normal(9)
    close(graph.compile(device=device).run({"x": values})["slope"], values**2 / np.cosh(values) ** 2)
