"""Decoding with model.state."""

import signal

import numpy as np
import pytest

import fusile
from examples.generate import greedy_tokens
from onnx_models import assert_same, ints, load, normal, parse, run_onnxruntime

DECODER = parse(
    """(int64[B, N] input_ids, float[B, P, 16] past_k, float[B, P, 16] past_v)
       => (float[B, N, 30] logits, float[B, T, 16] present_k, float[B, T, 16] present_v) {
    x = Gather(table, input_ids)
    k = MatMul(x, wk)
    present_k = Concat<axis = 1>(past_k, k)
    present_v = Concat<axis = 1>(past_v, x)
    keys = Transpose<perm = [0, 2, 1]>(present_k)
    scores = MatMul(x, keys)
    weights = Softmax(scores)
    mixed = MatMul(weights, present_v)
    logits = MatMul(mixed, head)
}""",
    table=np.vstack([normal(30, 16), np.full((1, 16), np.nan, np.float32)]),
    wk=normal(16, 16) / 8,
    head=normal(16, 30),
)
FEEDBACK = {"present_k": "past_k", "present_v": "past_v"}


def follow(model, state, feedback, past, steps):
    """Runs the state beside ONNX Runtime, which is fed by hand."""
    for feeds in steps:
        expected = run_onnxruntime(model, feeds | past)
        past = {fed: expected.pop(name) for name, fed in feedback.items()}
        assert_same(state.run(feeds), expected)


def decode(state, batch, lengths):
    rng = np.random.default_rng(0)
    past = dict.fromkeys(FEEDBACK.values(), np.zeros((batch, 0, 16), np.float32))
    follow(DECODER, state, FEEDBACK, past, [{"input_ids": rng.integers(30, size=(batch, n))} for n in lengths])


def test_appends_and_compiles_nothing_after_the_first_tokens(device):
    model = load(DECODER, device)
    state = model.state(FEEDBACK, capacity=300)
    decode(state, 1, [3, 1, 1, 1, 1])
    before = model.stats
    # What a run leaves in the buffers must not reach the next text.
    state.run({"input_ids": np.full((1, 290), 30)})
    warm = model.stats
    state.reset()
    decode(state, 1, [3] + [1] * 200)
    assert state.length == 203
    assert before.variants > 0
    assert (model.stats.variants, model.stats.kernels_compiled) == (warm.variants, warm.kernels_compiled)


def test_the_cache_is_not_copied(device):
    model = load(DECODER, device)
    state = model.state(FEEDBACK, capacity=3000)
    for _ in range(2000):
        state.run({"input_ids": ints([4])})
    assert model.stats.arena_bytes < 2000 * 16 * 4


def test_states_are_separate_and_a_refusal_loses_nothing(device):
    model = load(DECODER, device)
    first, second = (model.state(FEEDBACK, capacity=6) for _ in range(2))
    for state in (first, second):
        decode(state, 2, [2, 3])
    for feeds, message in [
        ({"input_ids": ints([1, 2], [3, 4])}, "it would grow to 7, but the capacity is 6"),
        ({"input_ids": ints([1])}, "reset the state first"),
        ({"input_ids": ints([1], [99])}, "out of range"),
        ({"input_ids": ints([1], [2]), "past_k": normal(2, 5, 16)}, "is kept by the state"),
    ]:
        with pytest.raises(fusile.Error, match=message):
            first.run(feeds)
    assert_same(first.run({"input_ids": ints([1], [2])}), second.run({"input_ids": ints([1], [2])}))
    first.reset()
    decode(first, 3, [6])


# Each makes `next` of `past` and of `x`, which is a row of the table.
UPDATES = {
    "sum": ("[2]", "next = Add(past, x)"),
    "static cache": ("[6]", "places = Add(i, pair) next = ScatterElements(past, places, x)"),
    "large static cache": (
        "[40]",
        """places = Sub(i, pair)
        written = ScatterElements(past, places, x)
        ahead = Add(late, pair)
        next = ScatterElements(written, ahead, x)""",
    ),
    "append": ("[P]", "next = Concat<axis = 0>(past, x)"),
    "prepend": ("[P]", "next = Concat<axis = 0>(x, past)"),
    "window": ("[P]", "longer = Concat<axis = 0>(past, x) next = Slice(longer, start, end)"),
    "decay": ("[P]", "older = Add(past, past) next = Concat<axis = 0>(older, x)"),
    "append and overwrite": ("[P]", "longer = Concat<axis = 0>(past, x) next = ScatterElements(longer, pair, x)"),
    "loop": (
        "[2]",
        """next = Loop(i, "", past) <body = body(int64 n, bool c, float[2] h) => (bool more, float[2] later) {
            more = Identity(c)
            later = Add(h, x)
        }>""",
    ),
    "branch": (
        "[P]",
        """is_odd = Cast<to = 9>(i)
        next = If(is_odd) <then_branch = a() => (float[T] front) { front = Concat<axis = 0>(x, past) },
                           else_branch = b() => (float[T] back) { back = Concat<axis = 0>(past, x, x) }>""",
    ),
}


@pytest.mark.parametrize("name", UPDATES)
def test_a_run_that_fails_after_its_update_changes_nothing(device, name):
    shape, update = UPDATES[name]
    model = parse(
        f"""(int64 i, int64 late, float{shape} past) => (float[?] seen, float picked, float[?] next) {{
        x = Gather(table, i)
        {update}
        seen = Neg(next)
        picked = Gather(seen, late)
    }}""",
        table=normal(5, 2),
        pair=ints(0, 1),
        start=ints(-5),
        end=ints(99),
    )
    state = load(model, device).state({"next": "past"}, capacity=20)
    past = np.zeros(0 if shape == "[P]" else int(shape[1:-1]), np.float32)
    for step in (1, 0, 2, 1):
        for i, late in [(4, 99), (3, -99), (7, 0)]:
            with pytest.raises(fusile.Error, match="out of range"):
                state.run({"i": np.array(i), "late": np.array(late)})
        feeds = {"i": np.array(step), "late": np.array(0)}
        expected = run_onnxruntime(model, feeds | {"past": past})
        past = expected.pop("next")
        assert_same(state.run(feeds), expected)
        assert state.length == (len(past) if shape == "[P]" else 0)


def test_a_cache_of_a_fixed_size_is_written_in_place_and_taken_back(device):
    model = parse(
        """(float[B, N, 16] x, int32[B] last, float[B, T] mask, float[B, 2, 300, 8] k, float[B, 2, 300, 8] v)
           => (float[B, N, 16] y, float[B, 2, 300, 8] keys, float[B, 2, 300, 8] values) {
        size = Shape<start = 1>(mask)
        total = Cast<to = 6>(size)
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 2>(x, x, x, k, v, last, total)
    }"""
    )
    loaded = load(model, device)
    state, undisturbed = (loaded.state({"keys": "k", "values": "v"}) for _ in range(2))
    for end, length in [(200, 200), (201, 1), (202, 1)]:
        feeds = {"x": normal(2, length, 16) * np.cos(np.float32(end)), "mask": normal(2, end)}
        for last in [(5, 999), (-999, 150)] if length == 1 else []:
            with pytest.raises(fusile.Error, match="GroupQueryAttention.*out of range"):
                state.run(feeds | {"last": np.int32(last)})
        feeds["last"] = np.int32([end - 1] * 2)
        np.testing.assert_array_equal(state.run(feeds)["y"], undisturbed.run(feeds)["y"])


def test_a_run_that_is_interrupted_changes_nothing(device):
    graph = fusile.GraphBuilder()
    counts, step = graph.input("counts", "float32", [2]), graph.input("step", "float32", [])
    more = fusile.ops.put_slice(counts, counts[:1] + 1, 0, 0)
    more, _ = fusile.ops.while_loop(
        lambda _, left: left > 0, lambda c, left: (c + 1, left - step), (more, step * 0 + 2)
    )
    graph.output("more", more)
    graph.output("seen", -more)
    state = graph.compile(device=device).state({"more": "counts"})
    state.run({"step": np.float32(1)})
    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    with pytest.raises(KeyboardInterrupt):
        state.run({"step": np.float32(0)})
    signal.signal(signal.SIGALRM, earlier)
    assert state.run({"step": np.float32(1)})["seen"].tolist() == [-6, -4]


def test_a_captured_run_updates_the_state_in_each_replay(gpu):
    torch = pytest.importorskip("torch", reason="PyTorch captures the graph")
    model = parse(
        "(float[2] x, float[2] past) => (float[2] seen, float[2] next) { next = Add(past, x) seen = Neg(next) }"
    )
    state, x, seen = load(model, gpu).state({"next": "past"}), torch.ones(2).cuda(), torch.empty(2).cuda()
    state.run({"x": x})
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        state.run({"x": x}, out={"seen": seen}, stream=torch.cuda.current_stream().cuda_stream)
    graph.replay()
    graph.replay()
    state.run({"x": x})
    graph.replay()
    assert seen.tolist() == [-5, -5]


def test_a_fixed_state_a_window_and_a_branch(device):
    model = parse(
        """(float[B, 2] x, bool flip, float[B, 2] h, float[B, P] seen)
           => (float[B, 1] y, float[B, 2] next, float[B, T] kept) {
        next = Add(h, x)
        longer = If(flip) <then_branch = a() => (float[B, T] front) { front = Concat<axis = 1>(next, seen) },
                           else_branch = b() => (float[B, T] back) { back = Concat<axis = 1>(seen, h, x) }>
        kept = Slice(longer, start, end, axis)
        y = ReduceSum(kept, axis)
    }""",
        start=ints(-7),
        end=ints(99),
        axis=ints(1),
    )
    feedback = {"next": "h", "kept": "seen"}
    state = load(model, device).state(feedback, capacity=7)
    steps = [{"x": normal(3, 2) * step, "flip": np.array(step % 3 == 0)} for step in range(1, 7)]
    for _ in range(2):
        follow(model, state, feedback, {"h": np.zeros((3, 2), np.float32), "seen": np.zeros((3, 0), np.float32)}, steps)
        state.reset()


def test_group_query_attention_writes_in_place(device):
    model = parse(
        """(float[1, N, 16] x, int32[1] last, float[1, T] mask, float[1, 2, P, 8] k, float[1, 2, P, 8] v)
           => (float[1, N, 16] y, float[1, 2, L, 8] keys, float[1, 2, L, 8] values) {
        size = Size(mask)
        total = Cast<to = 6>(size)
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 2>(x, x, x, k, v, last, total)
    }"""
    )
    feedback, loaded = {"keys": "k", "values": "v"}, load(model, device)
    steps = [
        {
            "x": normal(1, 1 if end > 3 else 3, 16) * np.cos(np.float32(end)),
            "last": np.array([end - 1], np.int32),
            "mask": normal(1, end),
        }
        for end in range(3, 300)
    ]
    follow(
        model,
        loaded.state(feedback, capacity=300),
        feedback,
        dict.fromkeys("kv", np.zeros((1, 2, 0, 8), np.float32)),
        steps,
    )
    assert loaded.stats.arena_bytes < 299 * 16 * 4


def test_a_built_graph(device):
    graph = fusile.GraphBuilder()
    present = fusile.ops.concat([graph.input("past", "int64", ["p"]), graph.input("x", "int64", ["n"])], 0)
    graph.output("present", present)
    graph.output("total", fusile.ops.sum(present, 0))
    state = graph.compile(device=device).state({"present": "past"}, capacity=10)
    assert [state.run({"x": ints(n, n)})["total"].item() for n in (1, 2, 3)] == [2, 6, 12]


def test_the_example_is_greedy():
    ids, past = [5, 7], dict.fromkeys(FEEDBACK.values(), np.zeros((1, 0, 16), np.float32))
    for token in greedy_tokens(load(DECODER), ids, 12):
        outputs = run_onnxruntime(DECODER, {"input_ids": ints(ids)} | past)
        assert token == outputs["logits"][0, -1].argmax()
        ids, past = [token], {fed: outputs[name] for name, fed in FEEDBACK.items()}


@pytest.mark.parametrize(
    ("feedback", "message"),
    [
        ({}, "no output is fed back"),
        ({"present_k": "k"}, 'no input "k"'),
        ({"present_k": "past_k", "present_v": "past_k"}, "two outputs"),
    ],
)
def test_bad_feedback(feedback, message):
    with pytest.raises(fusile.Error, match=message):
        load(DECODER).state(feedback)
