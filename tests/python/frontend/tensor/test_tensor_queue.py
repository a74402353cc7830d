"""When queued operations run, and what they compile and allocate."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fusile
from onnx_models import normal


def variants():
    return fusile.tensor_stats().variants


def address_of(x):
    return x._address


def test_nothing_runs_before_a_read_and_then_it_is_fused(device):
    x = fusile.tensor(normal(300, 64), device=device)
    before = variants()
    y = fusile.softmax(fusile.tanh(x * 3 + 1) - x)
    assert variants() == before
    assert len(fusile.explain(y).kernels) == 1
    np.testing.assert_allclose(y.numpy().sum(1), 1, rtol=1e-5)


def test_new_sizes_and_new_numbers_reuse_a_plan(device):
    def check(rows, columns, factor):
        x = normal(rows, columns)
        actual = fusile.cos(fusile.tensor(x, device=device) * factor)[:, None].sum(-1) + factor
        np.testing.assert_allclose(actual, np.cos(x * factor).sum(-1, keepdims=True) + factor, rtol=1e-4, atol=1e-4)

    check(50, 70, 0.5)
    before = variants()
    for step in range(1, 8):
        check(50 + step, 70 + 3 * step, step / 3)
    assert variants() == before


@pytest.mark.parametrize(
    "expression",
    [
        "f.tril(x, k - 6) + f.triu(x, 5 - k) + f.eye(20, k=k)",
        "f.roll(x, k - 6, 1) + x[:, k, None] + x[-k]",
        "x[k:, 1 : k + 1] * 2",
        "x.diagonal(k - 6) * x.var(ddof=k)",
        "f.pad(x, (k, 1), constant_values=k) + f.arange(k, 30 * k, k)[0]",
        "f.clip(x, -k / 9, k / 9) + abs(x) ** (k / 11)",
    ],
)
def test_a_changed_number_compiles_nothing(expression, device):
    x, counts = normal(20, 20), set()
    for k in range(5, 10):
        actual = eval(expression, {"f": fusile, "x": fusile.tensor(x, device=device), "k": k})
        np.testing.assert_allclose(actual, eval(expression, {"f": np, "x": x, "k": k}), rtol=1e-4, atol=1e-5)
        counts.add(variants())
    assert len(counts) == 1


def test_a_changed_number_of_a_layer_compiles_nothing(device):
    def layers(x, number):
        x = fusile.group_norm(fusile.rms_norm(fusile.layer_norm(x, epsilon=number), epsilon=number), 2, number)
        y = fusile.attention(x, x, x, scale=number, dropout=number, key=1)
        return fusile.huber_loss(fusile.dropout(fusile.batch_norm(y, number), number, 2), x, number)

    x = fusile.tensor(normal(2, 6, 8), device=device)
    layers(x, 0.1).numpy()
    before = variants()
    actual = layers(x, 0.3).numpy()
    assert variants() == before
    np.testing.assert_allclose(actual, fusile.jit(layers, static_argnums=1)(x, 0.3), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("wrap", ["", "fusile.jit"])
def test_idle_programs_hold_no_memory(wrap, device):
    if device.startswith("cuda"):
        pytest.skip("it measures the memory of the host")
    program = f"""
import numpy as np, fusile
def expression(x, length):
    for _ in range(length):
        x = x.cumsum(1)
    return x
def run(lengths):
    for length in lengths:
        function = {wrap}(lambda x: expression(x, length))
        for _ in range(2):
            fusile.evaluate(function(fusile.tensor(np.zeros((4096, 1024), np.float32), device="{device}")))
    return int(open("/proc/self/status").read().partition("VmRSS:")[2].split()[0]) >> 10
print(run(range(1, 4)), run(range(4, 10)))
"""
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    first_megabytes, last_megabytes = map(int, output.split())
    assert last_megabytes < first_megabytes + 100  # An arena and a result for each would be 288.


def test_a_training_loop_compiles_nothing_after_its_first_iteration(device):
    inputs, truth = normal(640, 8), normal(8)
    x, y = fusile.tensor(inputs, device=device), fusile.tensor(inputs @ truth, device=device)
    w, counts = fusile.zeros(8, "float32", device=device), []
    for step in range(40):
        batch = slice(step % 10 * 64, step % 10 * 64 + 64)
        loss, slope = fusile.value_and_grad(lambda w, x, y: ((x @ w - y) ** 2).mean())(w, x[batch], y[batch])
        w = w - 0.2 * 0.99**step * slope
        assert loss.item() >= 0
        counts.append((variants(), fusile.tensor_stats().kernels_compiled))
    assert set(counts) == {counts[0]}
    np.testing.assert_allclose(w, truth, atol=1e-3)


def test_a_dead_input_is_updated_in_place_and_a_living_one_is_not():
    x = fusile.tensor(np.zeros(1 << 23, np.float32))
    address = address_of(x)
    x = x * 2 + 1
    assert address_of(x) == address
    x[5] = 7
    assert address_of(x) == address
    y = x * 2 + 1
    assert address_of(y) != address
    assert (x[4:7].tolist(), y[4:7].tolist()) == ([1, 7, 1], [3, 15, 3])


def test_an_update_in_place_is_right_when_other_elements_are_read(device):
    expected = normal(512, 512)
    x = fusile.tensor(expected, device=device)
    for _ in range(2):
        x, expected = x + x.T * x[::-1], expected + expected.T * expected[::-1]
        np.testing.assert_allclose(x, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("step", "trips"),
    [
        ("x = x * 0.5 + 1", 200_000),
        ("x = x * 0.5 + fusile.tensor(np.ones((1 << 20, 2), np.float32)).max(0)", 200),
        ("x = halve(x)", 20_000),
    ],
)
def test_a_loop_that_never_reads_stays_bounded(step, trips):
    program = f"""
import resource, numpy as np, fusile
halve = fusile.jit(lambda x: x * 0.5 + 1)
def run(trips):
    x = fusile.zeros(2, "float32")
    for _ in range(trips):
        {step}
    assert x.tolist() == [2, 2]
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, fusile.tensor_stats().variants
print(*run({trips} // 2), *run({trips} * 2))
"""
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    short_kilobytes, _, long_kilobytes, plans = map(int, output.split())
    assert long_kilobytes < short_kilobytes + 40_000
    assert plans < 10


def test_threads_share_tensors(device):
    shared = fusile.tensor(normal(100), device=device) * 2

    def work(number):
        x = shared
        for _ in range(30):
            x = x + number
            x.numpy()
        return x.numpy()

    with ThreadPoolExecutor(4) as pool:
        for number, result in enumerate(pool.map(work, range(8))):
            np.testing.assert_allclose(result, normal(100) * 2 + 30 * number, rtol=1e-5, atol=1e-5)


def test_operands_on_two_devices_are_refused(gpu):
    with pytest.raises(fusile.Error, match="to_device"):
        fusile.ones(2, device="cpu") + fusile.ones(2, device=gpu)
