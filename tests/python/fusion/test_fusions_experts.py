"""A mixture of experts, from the router to the weighted sum, and the sorting and counting around its products."""

import numpy as np
import pytest

import fusile
from graph_checks import build, check, normal
from layers import silu, softmax


def route(ops, x, w_router, k):
    odds = softmax(ops, x @ w_router)
    chosen = ops.argsort(odds, descending=True)[:, :k]
    shares = ops.take_along_axis(odds, chosen, 1)
    return chosen, shares / ops.sum(shares, 1, keepdims=True)


def gated(ops, both):
    half = both.shape[-1] // 2
    return silu(ops, both[..., :half]) * both[..., half:]


def sorted_by_hand(ops, x, chosen, w_up, w_down):
    tokens, k = chosen.shape
    experts = ops.reshape(chosen, (-1,))
    order = ops.argsort(experts)
    ends = ops.cumsum(ops.histogram(ops.take(experts, order, 0), w_up.shape[0], 0, w_up.shape[0] - 1), 0)
    hidden = gated(ops, ops.grouped_matmul(ops.take(x, order // k, 0), w_up, ends))
    rows = ops.grouped_matmul(hidden, w_down, ends)
    return ops.reshape(ops.put(rows * 0, order, rows, 0), (tokens, k, -1))


def gathered_by_einsum(ops, x, chosen, w_up, w_down):
    hidden = gated(ops, ops.einsum("td,tkdh->tkh", x, ops.take(w_up, chosen, 0)))
    return ops.einsum("tkh,tkhd->tkd", hidden, ops.take(w_down, chosen, 0))


def gathered_on_the_left(ops, x, chosen, w_up, w_down):
    tokens, k = chosen.shape
    experts = ops.reshape(chosen, (-1,))
    rows = ops.reshape(ops.broadcast_to(x[:, None], (tokens, k, x.shape[1])), (-1, x.shape[1], 1))
    hidden = gated(ops, (ops.transpose(ops.take(w_up, experts, 0), (0, 2, 1)) @ rows)[..., 0])
    return ops.reshape(ops.transpose(ops.take(w_down, experts, 0), (0, 2, 1)) @ hidden[..., None], (tokens, k, -1))


def mixture(experts, k):
    def graph(ops, x, w_router, w_up, w_down):
        chosen, shares = route(ops, x, w_router, k)
        return ops.sum(experts(ops, x, chosen, w_up, w_down) * shares[..., None], 1)

    return graph


def layer(tokens, width, hidden, experts):
    tensors = normal(x=(tokens, width), w_router=(width, experts))
    stacks = normal(w_up=(experts, width, 2 * hidden), w_down=(experts, hidden, width))
    return tensors | {name: stack * np.float32(np.sqrt(stack.shape[2])) for name, stack in stacks.items()}


WEIGHTS = ["w_router", "w_up", "w_down"]


@pytest.mark.parametrize("experts", [sorted_by_hand, gathered_by_einsum, gathered_on_the_left])
@pytest.mark.parametrize(("tokens", "count", "k", "constants"), [(1, 16, 4, WEIGHTS), (67, 7, 2, [])])
def test_mixture_of_experts(device, experts, tokens, count, k, constants):
    check(mixture(experts, k), layer(tokens, 33, 19, count), device, launches=6, constants=constants)


@pytest.mark.parametrize("experts", [sorted_by_hand, gathered_by_einsum])
def test_an_open_number_of_tokens(device, experts):
    check(mixture(experts, 3), layer(9, 32, 16, 5), device, constants=WEIGHTS, dims={"x": ("tokens", 32)})


GATHERED_NEAR_MISSES = {
    "several rows for each matrix": lambda ops, x, w, chosen: x @ ops.take(w, chosen, 0),
    "choices that are summed": lambda ops, x, w, chosen: ops.einsum("td,tdh->h", x[:, 0], ops.take(w, chosen, 0)),
    "negative choices": lambda ops, x, w, chosen: x[:, :1] @ ops.take(w, chosen - 3, 0),
    "rows that mix between": lambda ops, x, w, chosen: (
        (x[:, :1] @ ops.take(w, chosen, 0))[::-1] @ ops.take(w, chosen, 0)
    ),
    "other choices after": lambda ops, x, w, chosen: x[:, :1] @ ops.take(w, chosen, 0) @ ops.take(w, chosen[::-1], 0),
}


@pytest.mark.parametrize("name", GATHERED_NEAR_MISSES)
def test_gathered_weights_near_misses(device, name):
    check(GATHERED_NEAR_MISSES[name], normal(x=(11, 2, 24), w=(3, 24, 24)) | {"chosen": np.arange(11) ** 2 % 3}, device)


def test_a_choice_out_of_range_fails(device):
    tensors = normal(x=(11, 1, 24), w=(3, 24, 24)) | {"chosen": np.arange(11) % 4}
    model = build(GATHERED_NEAR_MISSES["several rows for each matrix"], tensors).compile(device=device)
    with pytest.raises(fusile.Error, match="the index 3 is out of range"):
        model.run(tensors)


def test_a_long_row_of_small_keys_is_sorted_by_counting(device):
    def graph(ops, keys):
        return ops.argsort(ops.minimum(ops.maximum(keys, 0), 6))

    check(graph, {"keys": np.random.default_rng(0).integers(-1, 6, 8193 + 4096)}, device, launches=3)


def test_many_keys_are_counted_in_blocks(device):
    keys = np.random.default_rng(0).integers(-1, 9, 8193)
    check(lambda ops, keys: ops.cumsum(ops.histogram(keys, 7, 0, 6), 0), {"keys": keys}, device, launches=2)


@pytest.mark.parametrize(("length", "k"), [(7, 1), (64, 8), (64, 9), (1024, 3)])
def test_top_k_keeps_equal_keys_in_order(device, length, k):
    x = np.round(normal(x=(7, length))["x"])
    x[0], x[1, 1:] = -np.inf, np.inf
    check(lambda ops, x: ops.argsort(x, descending=True)[:, :k], {"x": x}, device, launches=1 if k <= 8 else 2)


ORDERS = {
    "inverse": lambda ops, keys, x: ops.argsort(ops.argsort(keys)),
    "of wide keys": lambda ops, keys, x: ops.argsort(ops.argsort(ops.cast(keys, np.int64) * 2**40)),
    "scatter along columns": lambda ops, keys, x: ops.put(x * 2, ops.argsort(keys), x, 1),
    "scatter of some rows": lambda ops, keys, x: ops.put(x * 2, ops.argsort(keys)[:5], x[:5], 0),
    "comparisons at the ends of a range": lambda ops, keys, x: [
        compared
        for order in [ops.argsort(keys)]
        for compared in (order < 18, order < 19, order <= 17, order <= 18, order > 0, order >= 0, order >= 19)
    ],
    "counts": lambda ops, keys, x: ops.cumsum(ops.histogram(keys, 5, -3, 9), 0),
    "counts of floats": lambda ops, keys, x: ops.histogram(x, 7, -1.0, 1.5),
    "many counts": lambda ops, keys, x: ops.cumsum(ops.histogram(keys, 1000, -500, 499), 0),
    "counts of two orders": lambda ops, keys, x: ops.histogram(
        ops.take(keys, ops.argsort(keys), 0) + ops.take(keys, ops.argsort(-keys), 0), 9, -4, 4
    ),
}


@pytest.mark.parametrize("name", ORDERS)
def test_orders_and_counts(device, name):
    check(ORDERS[name], normal(x=(19, 19)) | {"keys": np.int32(np.arange(19) ** 2 % 17 - 6)}, device)
