"""PagedAttention and the packed operators, against attention in NumPy on each sequence alone."""

import itertools
import math

import numpy as np
import pytest

import fusile
from closeness import assert_close
from onnx_models import around, load, normal

HEADS, KEY_HEADS, WIDTH, PAGE, PAGES = 4, 2, 16, 16, 40
PAGED_INPUTS = "q k v keys values offsets past table cos sin slots sinks q_norm k_norm"
# For each sequence, the tokens in the cache and the new ones.
PREFILL, DECODE, MIXED = [(0, 70), (0, 7)], [(33, 1), (0, 1), (16, 1)], [(20, 1), (5, 0), (17, 66), (3, 2)]


def attend(q, k, v, visible=True, cap=0, sinks=-np.inf, bias=0):
    """Of [tokens, heads, width]."""
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1).astype(float) for x in (k, v))
    scores = np.einsum("qhd,khd->hqk", q, k) / math.sqrt(q.shape[2]) + bias
    weights = np.exp(cap * np.tanh(scores / cap) if cap else scores) * visible
    weights /= weights.sum(-1, keepdims=True) + np.exp(np.reshape(sinks, (-1, 1, 1)))
    return np.einsum("hqk,khd->qhd", weights, v).reshape(len(q), q.shape[1] * v.shape[2])


def offsets_of(lengths):
    return np.cumsum([0, *lengths], dtype=np.int32)


def paged_feeds(sequences, key_heads=KEY_HEADS, dtype=np.float32, most_pages=7):
    """Every slot that holds no token is NaN, and every page that no sequence needs is -1."""
    past, lengths = np.int32(sequences).T
    free = iter(np.random.default_rng(0).permutation(PAGES))
    table = np.full((len(sequences), most_pages), -1, np.int32)
    keys, values = (np.full((PAGES, PAGE, key_heads, WIDTH), np.nan, dtype) for _ in range(2))
    for row, old, new in zip(table, past, lengths, strict=True):
        row[: -(-(old + new) // PAGE)] = [next(free) for _ in range(0, old + new, PAGE)]
        at = row[np.arange(old) // PAGE], np.arange(old) % PAGE
        keys[at], values[at] = normal(2, old, key_heads, WIDTH)
    k, v = normal(2, lengths.sum(), key_heads * WIDTH, dtype=dtype)
    tokens = {"q": normal(lengths.sum(), HEADS * WIDTH, dtype=dtype), "k": k, "v": v}
    return tokens | {"keys": keys, "values": values, "offsets": offsets_of(lengths), "past": past, "table": table}


def paged_model(feeds, open_sizes=False, **attributes):
    attributes = {"num_heads": HEADS, "kv_num_heads": feeds["keys"].shape[2]} | attributes
    spelled = ", ".join(f"{name} = {value}" for name, value in attributes.items())
    inputs = ", ".join(name * (name in feeds) for name in PAGED_INPUTS.split()).rstrip(", ")
    outputs = "y0, y1, y2" if "values" in feeds else "y0, y1"
    return around(f"{outputs} = com.microsoft.PagedAttention<{spelled}>({inputs})", feeds, {}, open_sizes=open_sizes)


def rotated(x, cos, sin, offset):
    x, pairs = x.copy(), cos.shape[1]
    first, second = x[..., offset : offset + pairs], x[..., offset + pairs : offset + 2 * pairs]
    first[:], second[:] = first * cos[:, None] - second * sin[:, None], first * sin[:, None] + second * cos[:, None]
    return x


def paged_results(feeds, softcap=0, local_window_size=1000, is_causal=1, rotary_offset=0, v_head_size=WIDTH, **_):
    caches = [feeds[name].copy() for name in ("keys", "values") if name in feeds]
    rows = []
    for start, end, old, pages in zip(
        feeds["offsets"], feeds["offsets"][1:], feeds["past"], feeds["table"], strict=False
    ):
        q, *fresh = (feeds[x].reshape(len(feeds[x]), -1, WIDTH)[start:end].astype(float) for x in "qkv" if x in feeds)
        key, query = np.arange(old + end - start), old + np.arange(end - start)
        if "q_norm" in feeds:
            q, fresh[0] = (x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) for x in (q, fresh[0]))
            q, fresh[0] = q * feeds["q_norm"], fresh[0] * feeds["k_norm"]
        if "cos" in feeds:
            q, fresh[0] = (rotated(x, feeds["cos"][query], feeds["sin"][query], rotary_offset) for x in (q, fresh[0]))
        slots = feeds["slots"][start:end] if "slots" in feeds else pages[query // PAGE] * PAGE + query % PAGE
        for cache, x in zip(caches, fresh, strict=True):
            cache[slots[slots >= 0] // PAGE, slots[slots >= 0] % PAGE] = x[slots >= 0]
        k, v = (np.nan_to_num(cache[pages[key // PAGE], key % PAGE]) for cache in (caches[0], caches[-1]))
        visible = ((key <= query[:, None]) | (not is_causal)) & (key > query[:, None] - local_window_size)
        rows.append(attend(q, k, v[..., :v_head_size], visible, softcap, feeds.get("sinks", -np.inf)))
    return np.concatenate(rows), *caches


def check_paged(feeds, device, open_sizes=False, tolerance=2e-5, **attributes):
    model = load(paged_model(feeds, open_sizes, **attributes), device)
    for found, expected in zip(model.run(feeds).values(), paged_results(feeds, **attributes), strict=True):
        assert_close(found, expected, tolerance)
    return model


@pytest.mark.parametrize(
    ("sequences", "open_sizes"), [(PREFILL, False), (DECODE, False), (MIXED, True)], ids=["prefill", "decode", "mixed"]
)
def test_keys_are_read_through_the_table_in_one_launch(device, sequences, open_sizes):
    feeds = paged_feeds(sequences)
    model = check_paged(feeds, device, open_sizes)
    report = model.explain(feeds)
    assert [kernel.kind for kernel in report.kernels if kernel.kind in ("chain", "contract")] == ["chain"], str(report)
    (chain,) = (kernel for kernel in report.kernels if kernel.kind == "chain")
    assert [tensor.shape for tensor in chain.reads].count(list(feeds["keys"].shape)) == 2, str(report)


ANGLES = normal(100, 4)
ROTARY = {"cos": np.cos(ANGLES), "sin": np.sin(ANGLES)}
OPTIONS = {
    "window": ({}, {"local_window_size": 9}),
    "both ways": ({}, {"is_causal": 0, "local_window_size": 9}),
    "cap and sinks": ({"sinks": normal(HEADS)}, {"softcap": 1.5}),
    "norms and rotary": (ROTARY | {"q_norm": normal(WIDTH), "k_norm": normal(WIDTH) / 2}, {"do_rotary": 1}),
}


@pytest.mark.parametrize("name", OPTIONS)
def test_options(name):
    more, attributes = OPTIONS[name]
    check_paged(paged_feeds(MIXED) | more, "cpu", **attributes)


def test_float16_with_one_head_of_keys(device):
    check_paged(paged_feeds(MIXED, 1, np.float16), device, tolerance=4e-3)


@pytest.mark.parametrize("sequences", [DECODE, [(150, 70), (0, 3)]], ids=["decode", "prefill"])
def test_a_wide_table_with_sinks_and_a_window(device, sequences):
    check_paged(paged_feeds(sequences, most_pages=130) | {"sinks": normal(HEADS)}, device, local_window_size=40)


def test_a_latent_cache(device):
    feeds = {name: x for name, x in paged_feeds(MIXED, 1).items() if name not in ("v", "values")} | ROTARY
    check_paged(feeds, device, kv_cache_layout='"LATENT"', v_head_size=8, scale=0.25, do_rotary=1, rotary_offset=8)


def test_pages_before_the_window_may_be_freed():
    feeds = paged_feeds([(50, 3), (40, 1)])
    feeds["table"][:, :2] = -1
    check_paged(feeds, "cpu", local_window_size=8)


@pytest.mark.parametrize("skipped", [[], [1], [0, 1, 2]], ids=str)
def test_given_slots(skipped):
    feeds = paged_feeds(DECODE)
    feeds["keys"], feeds["values"] = np.nan_to_num(feeds["keys"], nan=1), np.nan_to_num(feeds["values"], nan=2)
    feeds["slots"] = feeds["table"][range(3), feeds["past"] // PAGE] * PAGE + feeds["past"] % PAGE
    feeds["slots"][skipped] = -1
    check_paged(feeds, "cpu")


def test_packed_operands_and_caches_that_are_written_in_place():
    feeds = paged_feeds(MIXED)
    expected = paged_results(feeds)
    feeds["q"] = np.concatenate([feeds["q"], feeds.pop("k"), feeds.pop("v")], 1)
    result = load(paged_model(feeds)).run(feeds, out={"y1": feeds["keys"], "y2": feeds["values"]})["y0"]
    for found, wanted in zip([result, feeds["keys"], feeds["values"]], expected, strict=True):
        assert_close(found, wanted, 2e-5)


@pytest.mark.parametrize(
    ("name", "at", "value"),
    [("table", (0, 0), -1), ("table", (0, 2), PAGES), ("past", 0, 7 * PAGE), ("past", 1, -1), ("offsets", 3, 2)],
)
def test_a_token_without_a_slot_fails_the_run(name, at, value):
    feeds = paged_feeds(DECODE)
    feeds[name][at] = value
    with pytest.raises(fusile.Error, match=r"PagedAttention.*out of range"):
        load(paged_model(feeds)).run(feeds)


def test_a_cache_of_another_shape_is_refused():
    feeds = paged_feeds(DECODE)
    with pytest.raises(fusile.Error, match=r"expected a cache of float32\[pages, page size, 2, 16\]"):
        load(paged_model(feeds | {"values": feeds["values"][..., :8]})).run(feeds)


def packed_results(q, k, v, offsets, bias=None):
    rows = []
    for number, (start, end) in enumerate(itertools.pairwise(offsets)):
        parts = (x.reshape(len(x), HEADS, -1)[start:end] for x in (q, k, v))
        rows.append(attend(*parts, bias=0 if bias is None else bias[number, :, : end - start, : end - start]))
    return np.concatenate(rows)


@pytest.mark.parametrize(("lengths", "open_sizes"), [([1], False), ([70, 0, 1, 133, 7], True)], ids=str)
def test_packed_multi_head_attention(device, lengths, open_sizes):
    feeds = dict(zip("qkv", normal(3, sum(lengths), HEADS * WIDTH), strict=True)) | {"offsets": offsets_of(lengths)}
    nodes = f"y = com.microsoft.PackedMultiHeadAttention<num_heads = {HEADS}>(q, k, v, , places, offsets)"
    model = load(around(nodes, feeds, {"places": np.zeros((1, 1), np.int32)}, open_sizes=open_sizes), device)
    assert_close(model.run(feeds)["y"], packed_results(**feeds), 2e-5)
    if len(lengths) > 1:
        assert [kernel.kind for kernel in model.explain(feeds).kernels] == ["map", "chain"]


def test_packed_attention_with_weights_and_a_bias():
    feeds = {"x": normal(12, 8), "offsets": offsets_of([3, 9]), "bias": normal(2, HEADS, 9, 9)}
    constants = {"w": normal(8, 3 * HEADS * 2) / 3, "b": normal(3 * HEADS * 2), "places": np.zeros((2, 9), np.int32)}
    nodes = f"y = com.microsoft.PackedAttention<num_heads = {HEADS}>(x, w, b, places, offsets, bias)"
    parts = np.split(feeds["x"] @ constants["w"] + constants["b"], 3, 1)
    expected = packed_results(*parts, feeds["offsets"], feeds["bias"])
    assert_close(load(around(nodes, feeds, constants)).run(feeds)["y"], expected, 2e-5)


def test_many_short_sequences_never_meet_the_keys_of_a_far_one(device):
    lengths = [300, 400, *[1, 37, 150] * 2, 200]
    feeds = dict(zip("qkv", normal(3, sum(lengths), HEADS * 2), strict=True)) | {"offsets": offsets_of(lengths)}
    feeds["v"][:100] = np.nan
    nodes = f"y = com.microsoft.PackedMultiHeadAttention<num_heads = {HEADS}>(q, k, v, , places, offsets)"
    found = load(around(nodes, feeds, {"places": np.zeros((1, 1), np.int32)}), device).run(feeds)["y"]
    assert np.isnan(found[:300]).all()
    assert_close(found[700:], packed_results(**feeds)[700:], 2e-5)
