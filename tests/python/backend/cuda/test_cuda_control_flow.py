"""Branches and loops with device arrays, on the caller's streams and in the caller's graphs."""

import pytest

import fusile
from cuda_checks import needs_real_gpu
from cuda_streams import compile_one, current_stream, keep_busy, on_gpu, torch
from fusile import ops

pytestmark = needs_real_gpu


def running_sums(x):
    return ops.scan(lambda total, row: (total + row, total + row), x[0] * 0, x)[1]


def halved(x):
    return ops.while_loop(lambda y: ops.max(y, None) > 1, lambda y: y * 0.5, x)


@pytest.mark.parametrize("width", [7, 64], ids=["unaligned", "aligned"])
def test_a_scan_of_a_strided_array_does_not_wait(width):
    model = compile_one(running_sums, [40, width])
    x = on_gpu((width, 40)).T
    model.run({"x": x}, stream=current_stream())
    keep_busy()
    y = torch.from_dlpack(model.run({"x": x}, stream=current_stream())["y"])
    assert not torch.cuda.current_stream().query()
    assert torch.equal(y, x.cumsum(0))


def test_a_condition_waits_for_the_work_before_it():
    model, x = compile_one(halved, [100]), torch.zeros(100, device="cuda")
    model.run({"x": x}, stream=current_stream())
    with torch.cuda.stream(torch.cuda.Stream()):
        keep_busy()
        y = torch.from_dlpack(model.run({"x": x.fill_(48)}, stream=current_stream())["y"])
        assert torch.equal(y, x / 64)


def test_a_counted_loop_is_captured_and_outlives_its_model():
    model, x = compile_one(running_sums, [40, 7]), on_gpu((40, 7))
    y, graph = torch.empty_like(x), torch.cuda.CUDAGraph()
    model.run({"x": x})
    with torch.cuda.graph(graph):
        model.run({"x": x}, out={"y": y}, stream=current_stream())
    del model
    for seed in (1, 2):
        x.copy_(on_gpu((40, 7), seed=seed))
        graph.replay()
        assert torch.equal(y, x.cumsum(0))


def test_a_condition_on_data_refuses_capture():
    model, x = compile_one(halved, [100]), torch.full((100,), 48.0, device="cuda")
    model.run({"x": x})
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(fusile.Error, match="cannot be captured"):
        model.run({"x": x}, stream=current_stream())
    assert torch.equal(torch.from_dlpack(model.run({"x": x})["y"]), x / 64)


def test_a_bad_index_in_a_loop_on_a_stream_is_raised_late():
    model = compile_one(lambda x: ops.for_loop(30, lambda i, y: y + ops.take(x, i, 0), x[0]), [29, 8])
    model.run({"x": on_gpu((29, 8))}, stream=current_stream())
    with pytest.raises(fusile.Error, match="index 29 is out of range"):
        model.synchronize()
