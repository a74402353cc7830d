"""What the plan of a training step saves, repeats and overwrites."""

import math

import numpy as np

import fusile
from examples.train_gpt import Gpt, State, train_step

ROWS, WIDTH = 2048, 256


def kernels_of(*tensors):
    return fusile.explain(*tensors).kernels


def test_an_activation_is_repeated_where_saving_its_parts_costs_more(device):
    def loss(x, up, down):
        return fusile.square(fusile.gelu(x @ up, approximate=True) @ down).sum()

    shapes = [(ROWS, WIDTH), (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]
    operands = [fusile.normal(i, shape, deviation=0.1, device=device) for i, shape in enumerate(shapes)]
    gradients = fusile.grad(loss, (1, 2))(*operands)
    writes = [tensor for kernel in kernels_of(gradients) for tensor in kernel.writes]
    # The activation's input, its result for the product, and its gradient.
    assert sum(math.prod(tensor.shape) == ROWS * 4 * WIDTH for tensor in writes) == 3
    exact = fusile.grad(loss, (1, 2))(*(x.astype("float64") for x in operands))
    for actual, expected in zip(gradients, exact, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_adamw_is_the_epilogue_of_each_weights_gradient_and_holds_little():
    gpt = Gpt(layers=3, width=WIDTH, context=512)
    tokens = fusile.tensor(np.arange(2 * gpt.context).reshape(2, -1) % gpt.vocabulary)
    state = State.at_start(gpt.initial_weights(0, "cpu"))
    state, loss = fusile.jit(train_step, static_argnums=0)(gpt, state, tokens, tokens, 1e-3)
    kernels = kernels_of(state, loss)

    def writers_of(shape):
        return [i for i, kernel in enumerate(kernels) for tensor in kernel.writes if tensor.shape == shape]

    # A weight and its two moments are written once, by one product.
    updates = writers_of([WIDTH, 4 * WIDTH])
    assert [kernels[i].kind for i in updates] == ["contract"] * 3 * gpt.layers
    assert len(set(updates)) == gpt.layers
    # The last layer's update does not wait for the first layer's attention.
    assert updates[0] < max(i for i, kernel in enumerate(kernels) if kernel.kind == "chain")


def test_a_large_intermediate_is_written_over_its_dead_input():
    graph = fusile.GraphBuilder()
    x, w = graph.input("x", "float32", [4096, 8]), graph.input("w", "float32", [8, 4096])
    product = x @ w
    graph.output("y", product - fusile.ops.max(w @ product))
    model = graph.compile()
    inputs = model.random_inputs()
    expected = inputs["x"] @ inputs["w"]
    np.testing.assert_allclose(model.run(inputs)["y"], expected - (inputs["w"] @ expected).max(), atol=1e-2)
    assert model.stats.arena_bytes < expected.nbytes / 100


def test_the_gradient_of_a_shared_table_is_made_in_the_tables_order(device):
    table, ids = fusile.normal(0, (800, 64), deviation=0.1, device=device), np.arange(384) % 100
    gradient = fusile.grad(lambda table: fusile.sin(table[ids] @ table.T).sum())(table)
    assert [64, 800] not in [tensor.shape for kernel in kernels_of(gradient) for tensor in kernel.writes]
    w = table.numpy().astype("float64")
    slopes = np.cos(w[ids] @ w.T)
    expected = slopes.T @ w[ids]
    np.add.at(expected, ids, slopes @ w)
    np.testing.assert_allclose(gradient, expected, atol=1e-3)


def test_a_loss_of_16_bit_logits_stores_no_wider_copy(device):
    x, w = (fusile.normal(i, shape, dtype="bfloat16", device=device) for i, shape in enumerate([(512, 64), (64, 8192)]))
    labels = fusile.arange(512, device=device)
    results = fusile.value_and_grad(lambda w: fusile.cross_entropy(x @ w, labels).mean())(w)
    writes = [tensor for kernel in kernels_of(results) for tensor in kernel.writes]
    assert {str(tensor.dtype) for tensor in writes if tensor.shape == [512, 8192]} == {"bfloat16"}


def test_a_deep_model_updates_each_weight_in_a_kernel_of_its_own():
    gpt = Gpt(layers=12, width=128, context=256)
    tokens = fusile.tensor(np.arange(4 * gpt.context).reshape(4, -1) % gpt.vocabulary)
    state = State.at_start(gpt.initial_weights(0, "cpu"))
    results = fusile.jit(train_step, static_argnums=0)(gpt, state, tokens, tokens, 1e-3)
    writes = [sum(tensor.shape == [128, 512] for tensor in kernel.writes) for kernel in kernels_of(results)]
    assert [count for count in writes if count] == [3] * gpt.layers


def test_huge_logits_and_their_gradients_exist_an_eighth_at_a_time():
    rows, classes = 8192, 32768
    h, weights = fusile.normal(0, (2, rows // 2, 8)), fusile.normal(1, (8, classes), deviation=0.3)
    labels = fusile.tensor(np.random.default_rng(0).integers(classes, size=(2, rows // 2)))
    total = fusile.value_and_grad(lambda h, weights, labels: fusile.cross_entropy(h @ weights, labels).sum(), (0, 1))
    loss, (of_h, of_weights) = total(h, weights, labels)
    kernels = kernels_of(loss, of_h, of_weights)
    large = [sum(math.prod(x.shape) for x in kernel.writes) for kernel in kernels]
    assert rows * classes // 8 <= max(large) < rows * classes // 3
    halves = [total(h[n], weights, labels[n]) for n in range(2)]
    np.testing.assert_allclose(loss, sum(float(value) for value, _ in halves), rtol=1e-5)
    np.testing.assert_allclose(of_h, np.stack([gradients[0].numpy() for _, gradients in halves]), atol=1e-5)
    np.testing.assert_allclose(of_weights, sum(gradients[1].numpy() for _, gradients in halves), atol=1e-4)
