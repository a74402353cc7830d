"""Device arrays, the caller's streams and graphs. PyTorch is the other library. Whole numbers make the sums exact."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fusile
from cuda_checks import assert_same, needs_real_gpu, whole_numbers
from cuda_streams import compile_one, current_stream, keep_busy, on_gpu, torch
from fusile import ops
from graph_checks import build

pytestmark = needs_real_gpu


def polynomial(x):
    """Four launches without fusion, which is enough for a graph."""
    return (x + 1) * x - x * 2


class OnlyDLPack:
    """A tensor of a library that offers no more than the protocol."""

    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


class TestArrays:
    @pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "int64", "int8"])
    @pytest.mark.parametrize("wrap", [lambda tensor: tensor, OnlyDLPack], ids=["torch", "protocol"])
    def test_they_pass_in_and_out_without_copies(self, dtype, wrap):
        model = compile_one(lambda x: x + x, [300, 7], dtype)
        x = on_gpu((300, 7), getattr(torch, dtype))
        y = model.run({"x": wrap(x)})["y"]
        assert isinstance(y, fusile.DeviceArray)
        assert (y.shape, y.dtype.name, y.device) == ((300, 7), dtype, "cuda:0")
        assert model.stats.arena_bytes == 0
        first, second = torch.from_dlpack(y), torch.from_dlpack(y)
        assert torch.equal(first, x + x)
        assert first.data_ptr() == second.data_ptr()
        assert_same(model.run({"x": y})["y"].numpy(), 4 * whole_numbers((300, 7)))

    def test_an_output_outlives_later_runs_and_its_model(self):
        model = compile_one(lambda x: -x, [1000])
        inputs = [on_gpu(1000, seed=seed) for seed in range(12)]
        outputs = [torch.from_dlpack(model.run({"x": x}, stream=current_stream())["y"]) for x in inputs]
        del model
        gc.collect()
        assert torch.equal(torch.stack(outputs), -torch.stack(inputs))

    def test_the_memory_of_a_dropped_output_serves_again(self):
        model = compile_one(lambda x: -x, [1000])
        x, addresses = on_gpu(1000), set()
        for _ in range(10):
            y = torch.from_dlpack(model.run({"x": x}, stream=current_stream())["y"])
            addresses.add(y.data_ptr())
        assert len(addresses) == 2

    @pytest.mark.parametrize("dtype", ["float32", "bfloat16", "uint8"])
    @pytest.mark.parametrize(
        "view",
        [
            lambda base: base[:32, :48],
            lambda base: base[:48, :32].T,
            lambda base: base[1:65:2, 3:99:2],
            lambda base: base.flatten()[1 : 1 + 32 * 48].view(32, 48),
        ],
        ids=["rows", "transposed", "steps", "unaligned"],
    )
    def test_any_strides_and_alignment(self, dtype, view):
        model = compile_one(lambda x: x + x, [32, 48], dtype)
        x = view(on_gpu((100, 100)).abs().to(getattr(torch, dtype)))
        around, expected = torch.ones((2, 100, 100), dtype=x.dtype, device="cuda")
        view(expected).copy_(x + x)
        model.run({"x": x}, out={"y": view(around)}, stream=current_stream())
        assert torch.equal(around, expected)

    def test_a_broadcast_input_is_read_but_is_no_output(self):
        model = compile_one(lambda x: -x, [32, 48])
        x = on_gpu(48).expand(32, 48)
        assert torch.equal(torch.from_dlpack(model.run({"x": x})["y"]), -x)
        with pytest.raises(fusile.Error, match="overlap each other"):
            model.run({"x": on_gpu((32, 48))}, out={"y": x})

    def test_host_and_device_arrays_mix_without_a_stream(self):
        model = compile_one(lambda x: -x, [50])
        on_host, on_device = np.empty(50, "float32"), torch.empty(50, device="cuda")
        assert model.run({"x": on_gpu(50)}, out={"y": on_host})["y"] is on_host
        assert model.run({"x": on_host}, out={"y": on_device})["y"] is on_device
        assert torch.equal(on_device, on_gpu(50))

    def test_misplaced_arrays_are_refused(self):
        with pytest.raises(fusile.Error, match='input "x" is on cpu, but a run on a stream needs it on cuda:0'):
            compile_one(lambda x: -x, [5]).run({"x": whole_numbers(5)}, stream=0)
        with pytest.raises(fusile.Error, match='input "x" is on cuda:0, but the model is on cpu'):
            build(lambda _, x: -x, {"x": whole_numbers(5)}).compile().run({"x": on_gpu(5)})

    def test_an_output_beyond_the_memory_is_an_error_and_the_model_goes_on(self):
        model = compile_one(lambda x: x[:, None] + x, ["n"])
        for _ in range(2):
            with pytest.raises(fusile.Error, match="cuda:0 is out of memory"):
                model.run({"x": on_gpu(2**20)}, stream=0)
            x = on_gpu(300)
            assert torch.equal(torch.from_dlpack(model.run({"x": x}, stream=0)["y"])[-1], x[-1] + x)

    def test_empty_arrays(self):
        y = compile_one(lambda x: -x, ["n", 3]).run({"x": on_gpu((0, 3))}, stream=0)["y"]
        assert torch.from_dlpack(y).shape == y.numpy().shape == (0, 3)


class TestConstants:
    @staticmethod
    def projection(weight, rows):
        graph = fusile.GraphBuilder()
        graph.output("y", graph.input("x", "float32", [rows, weight.shape[0]]) @ graph.constant(weight))
        return graph.compile(device="cuda")

    def test_a_constant_from_the_device_is_a_copy(self):
        x, weight = on_gpu((40, 200)), on_gpu((96, 200), seed=1).T
        model, expected = self.projection(weight, 40), x @ weight
        weight.zero_()
        assert torch.equal(torch.from_dlpack(model.run({"x": x})["y"]), expected)

    def test_graphs_share_packed_weights(self):
        weight = on_gpu((4096, 4096))
        first, second = self.projection(weight, 64), self.projection(weight, 96)
        first.prepare()
        second.prepare()
        # Other processes may be using the GPU, so the sharing shows in what is not compiled: no packing kernel.
        assert (first.stats.kernels_compiled, second.stats.kernels_compiled) == (2, 1)
        del first
        x = on_gpu((96, 4096), seed=1)
        assert torch.equal(torch.from_dlpack(second.run({"x": x})["y"]), x @ weight)


class TestStreams:
    @pytest.mark.parametrize("wrap", [lambda tensor: tensor, OnlyDLPack], ids=["torch", "protocol"])
    def test_a_run_takes_its_place_on_the_stream_and_returns_at_once(self, wrap):
        model = compile_one(polynomial, [5000], fuse=False)
        sources = [on_gpu(5000, seed=seed) for seed in range(4)]
        x, y = torch.zeros((2, 5000), device="cuda")
        torch.cuda.synchronize()
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            for turn, source in enumerate(sources):
                keep_busy()
                x.copy_(source)
                model.run({"x": wrap(x)}, out={"y": wrap(y)}, stream=stream.cuda_stream)
                assert turn < 2 or not stream.query()
                assert torch.equal(y, polynomial(source))

    def test_a_run_waits_for_the_stream_that_makes_its_input(self):
        model = compile_one(lambda x: -x, [5000])
        x, source = torch.zeros(5000, device="cuda"), on_gpu(5000)
        model.run({"x": x})
        with torch.cuda.stream(torch.cuda.Stream()):
            keep_busy()
            x.copy_(source)
            assert_same(model.run({"x": x})["y"].numpy(), -whole_numbers(5000))

    def test_a_consumer_on_another_stream_waits_for_the_run(self):
        model = compile_one(lambda x: -x, [5000])
        x = on_gpu(5000)
        model.run({"x": x + 1})
        with torch.cuda.stream(torch.cuda.Stream()):
            keep_busy()
            y = model.run({"x": x}, stream=current_stream())["y"]
        assert torch.equal(torch.from_dlpack(y), -x)

    def test_new_pointers_and_sizes_of_known_buckets_compile_nothing(self):
        def layer(x):
            return ops.softmax(ops.relu(x @ ops.transpose(x, [1, 0])) / 64) @ x + 1

        model = compile_one(layer, ["rows", 64], "float16", fuse=False)
        for rows in (53, 650, 10, 380):
            model.run({"x": on_gpu((rows, 64), torch.float16)})
        compiled = model.stats.kernels_compiled
        inputs = [on_gpu((rows, 64), torch.float16, seed) for seed, rows in enumerate([50, 50, 700, 9, 9, 333, 50])]
        outputs = [model.run({"x": x}, stream=current_stream())["y"] for x in inputs]
        for x, y in zip(inputs, outputs, strict=True):
            expected = torch.softmax((x.float() @ x.float().T).relu() / 64, -1) @ x.float() + 1
            torch.testing.assert_close(torch.from_dlpack(y).float(), expected, rtol=0, atol=2e-2)
        assert (model.stats.variants, model.stats.kernels_compiled) == (1, compiled)

    def test_threads_on_streams_of_their_own_share_a_model(self):
        model = compile_one(polynomial, ["n"], fuse=False)

        def work(seed):
            with torch.cuda.stream(torch.cuda.Stream()):
                inputs = [on_gpu(200_000 + 1000 * turn, seed=seed + turn) for turn in range(20)]
                outputs = [torch.empty_like(x) for x in inputs]
                keep_busy()
                for x, y in zip(inputs, outputs, strict=True):
                    model.run({"x": x}, out={"y": y}, stream=current_stream())
                return all(map(torch.equal, outputs, map(polynomial, inputs)))

        with ThreadPoolExecutor(6) as threads:
            assert all(threads.map(work, range(0, 1200, 100)))

    def test_an_index_out_of_range_is_raised_later_and_once(self):
        table, good, bad = on_gpu((10, 64)), torch.tensor([3, -1]).cuda(), torch.tensor([0, 77]).cuda()
        tensors = {"x": whole_numbers((10, 64)), "i": np.array([0, 0])}
        model = build(lambda ops, x, i: ops.take(x, i, 0), tensors).compile(device="cuda")
        model.run({"x": table, "i": bad}, stream=0)
        with pytest.raises(fusile.Error, match="the index 77 is out of range"):
            model.synchronize()
        model.run({"x": table, "i": bad}, stream=0)
        torch.cuda.synchronize()
        with pytest.raises(fusile.Error, match="the index 77 is out of range"):
            model.run({"x": table, "i": good}, stream=0)
        assert torch.equal(torch.from_dlpack(model.run({"x": table, "i": good}, stream=0)["0"]), table[good])
        model.synchronize()


class TestCapture:
    @pytest.mark.parametrize("is_warm", [False, True])
    def test_runs_join_the_callers_graph(self, is_warm):
        weight = on_gpu((64, 64), seed=1)
        graph = fusile.GraphBuilder()
        graph.output("y", polynomial(graph.input("x", "float32", [32, 64])) @ graph.constant(weight))
        model = graph.compile(device="cuda", fuse=False)
        x, y = torch.zeros((2, 32, 64), device="cuda")
        if is_warm:
            model.run({"x": x})
        with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
            new = torch.from_dlpack(model.run({"x": (x + 1).T.contiguous().T}, stream=current_stream())["y"])
            model.run({"x": new.clamp(-3, 3)}, out={"y": y}, stream=current_stream())
            result = y + 5
        for seed in range(4):
            x.copy_(on_gpu((32, 64), seed=seed))
            captured.replay()
            assert torch.equal(result, polynomial((polynomial(x + 1) @ weight).clamp(-3, 3)) @ weight + 5)
            if seed == 0:
                model.run({"x": x * 7}, stream=current_stream())
            elif seed == 1:  # The graph holds all that it needs.
                del model, graph, new
                gc.collect()
                compile_one(polynomial, [32, 64], fuse=False).run({"x": x})

    def test_a_replay_reports_an_index_out_of_range(self):
        tensors = {"x": whole_numbers((10, 64)), "i": np.array([0, 0])}
        model = build(lambda ops, x, i: ops.take(x, i, 0), tensors).compile(device="cuda")
        inputs = {name: torch.from_numpy(array).cuda() for name, array in tensors.items()}
        with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
            model.run(inputs, stream=current_stream())
        inputs["i"].fill_(10)
        captured.replay()
        with pytest.raises(fusile.Error, match="the index 10 is out of range"):
            model.synchronize()


def tangle(library, x, seed):
    """Long and short launches, each of which reads some earlier results. Their memory is reused all the time."""
    random = np.random.default_rng(seed)
    values = [x]
    for _ in range(60):
        a, b = (values[max(-len(values), -int(random.geometric(0.3)))] for _ in range(2))
        choice = random.integers(4)
        if choice == 0:
            values.append(a + library.sum(b, 0)[None, :])
        elif choice == 1:
            values.append(a[:1, :] * 3 + b[-1:, :])
        else:
            values.append(a * 5 - b)
    return library.sum(values[-1] + values[-7] + values[30] + x, 1)


@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize("rows", [8, 3000])
@pytest.mark.parametrize("seed", range(3))
def test_launches_that_overlap_wait_for_all_that_they_need(seed, rows, fuse):
    model = compile_one(lambda x: tangle(ops, x, seed), [rows, 512], "int64", fuse=fuse)
    inputs = [on_gpu((rows, 512), torch.int64, turn) for turn in range(3)]
    x, y = torch.empty_like(inputs[0]), torch.empty(rows, dtype=torch.int64, device="cuda")
    expected, found = [tangle(torch, source, seed) for source in inputs], []
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        model.run({"x": x}, out={"y": y}, stream=current_stream())
    for turn in range(60):
        x.copy_(inputs[turn % 3])
        if turn < 40:
            model.run({"x": x}, out={"y": y}, stream=current_stream())
        else:
            captured.replay()
        found.append(y.clone())
    assert torch.equal(torch.stack(found), torch.stack(expected * 20))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("rows", [1, 128, 2048])
def test_products_that_fetch_their_weights_early_wait_for_their_inputs(dtype, rows):
    """Each weight permutes the columns, so a stale or an early read changes the result."""
    orders = [torch.randperm(512, generator=torch.Generator().manual_seed(seed)).cuda() for seed in range(12)]
    graph = fusile.GraphBuilder()
    value = graph.input("x", dtype, [rows, 512])
    for order in orders:
        value = value @ graph.constant(torch.eye(512, dtype=getattr(torch, dtype), device="cuda")[:, order]) + 1
    graph.output("y", value)
    model = graph.compile(device="cuda")
    inputs = [on_gpu((rows, 512), getattr(torch, dtype), seed) for seed in range(20)]
    outputs = [torch.empty_like(x) for x in inputs]
    for x, y in zip(inputs, outputs, strict=True):
        model.run({"x": x}, out={"y": y}, stream=current_stream())
    expected = torch.stack(inputs)
    for order in orders:
        expected = expected[:, :, order] + 1
    assert torch.equal(torch.stack(outputs), expected)


@pytest.mark.parametrize("layout", [lambda x: x, lambda x: x.T.contiguous().T], ids=["dense", "strided"])
def test_queued_runs_update_their_donors_in_order(layout):
    def step(ops, table, at):
        row = ops.fmod(ops.take(table, at, 0) + ops.sum(table, 0), 7)
        table = ops.put(table, at + 1, row, 0)
        return table, at + 1, ops.sum(table, 1)

    expected = whole_numbers((2000, 512))
    model = build(step, {"table": expected, "at": np.array([0])}, donors=["table", "at"]).compile(device="cuda")
    table, at = layout(on_gpu(expected.shape)), torch.zeros(1, dtype=torch.int64, device="cuda")
    keep_busy()
    for n in range(20):
        sums = model.run({"table": table, "at": at}, out={"0": table, "1": at}, stream=current_stream())["2"]
        expected[n + 1] = np.fmod(expected[n] + expected.sum(0), 7)
    assert at.item() == 20
    assert_same(table.cpu().numpy(), expected)
    assert_same(sums.numpy(), expected.sum(1))
