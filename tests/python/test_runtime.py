"""When kernels are compiled, the disk cache, threads and fork."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import fusile
from small_models import DENSE, assert_close, dense, floats


def run_dense(model, batch):
    x = floats(batch, 8, seed=batch)
    assert_close(model.run({"x": x})["y"], dense(x))


def python(script, cache=None):
    """Starts a fresh process, in which this file's names are defined."""
    environment = os.environ | ({"FUSILE_CACHE_DIR": str(cache)} if cache else {})
    preamble = f"import sys; sys.path.append({str(Path(__file__).parent)!r}); from {Path(__file__).stem} import *\n"
    return subprocess.Popen(
        [sys.executable, "-c", preamble + script], env=environment, stdout=subprocess.PIPE, text=True
    )


def output_of(process):
    try:
        output, _ = process.communicate(timeout=60)
    finally:
        process.kill()
    assert process.returncode == 0
    return output.strip()


def test_compiles_at_the_first_run_only(device):
    model = fusile.load(DENSE, device=device)
    assert (model.stats.variants, model.stats.kernels_compiled) == (0, 0)
    run_dense(model, 20)
    first = model.stats
    assert first.variants == 1
    assert first.weight_bytes >= 8 * 5 * 4
    run_dense(model, 20)
    assert repr(model.stats) == repr(first)


def test_many_sizes_share_few_variants(device):
    model = fusile.load(DENSE, device=device)
    for batch in range(1, 101):
        run_dense(model, batch)
    assert model.stats.variants <= 4


def test_prepare_compiles_pinned_sizes(device):
    model = fusile.load(DENSE, device=device, shapes={"x": (12, 8)})
    model.prepare()
    assert model.stats.variants == 1
    run_dense(model, 12)
    assert model.stats.variants == 1
    with pytest.raises(fusile.Error, match='"x".*13'):
        run_dense(model, 13)


@pytest.mark.parametrize("sizes", [range(1, 301), (1, 300)], ids=str)
def test_prepare_compiles_a_whole_range(device, sizes):
    model = fusile.load(DENSE, device=device, shapes={"x": (sizes, 8)})
    model.prepare()
    prepared = model.stats
    assert prepared.variants >= 1
    for batch in range(1, 301):
        run_dense(model, batch)
    assert (model.stats.variants, model.stats.kernels_compiled) == (prepared.variants, prepared.kernels_compiled)


COUNT_COMPILED = "model = fusile.load(DENSE, fuse=False); run_dense(model, 20); print(model.stats.kernels_compiled)"


def kernels_compiled_in_a_new_process(cache):
    return int(output_of(python(COUNT_COMPILED, cache)))


def test_the_disk_cache_serves_later_processes_and_survives_damage(tmp_path):
    cold = kernels_compiled_in_a_new_process(tmp_path)
    assert cold > 0
    assert kernels_compiled_in_a_new_process(tmp_path) == 0

    def flip_a_bit(data):
        middle = len(data) // 2
        return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]

    for damage in (flip_a_bit, lambda data: data[: len(data) // 2], lambda data: b""):
        for entry in filter(Path.is_file, tmp_path.rglob("*")):
            entry.write_bytes(damage(entry.read_bytes()))
        assert kernels_compiled_in_a_new_process(tmp_path) == cold
    assert kernels_compiled_in_a_new_process(tmp_path) == 0


def test_processes_can_fill_one_cache_at_once(tmp_path):
    processes = [python(COUNT_COMPILED, tmp_path) for _ in range(3)]
    assert sum(int(output_of(process)) for process in processes) > 0
    assert kernels_compiled_in_a_new_process(tmp_path) == 0


def test_runs_without_a_usable_cache(tmp_path):
    (tmp_path / "file").touch()
    assert kernels_compiled_in_a_new_process(tmp_path / "file" / "cache") > 0


@pytest.mark.parametrize("fuse", [True, False])
def test_threads_share_a_model(device, fuse):
    model = fusile.load(DENSE, device=device, fuse=fuse)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda batch: run_dense(model, batch), [1, 20000, 2, 33, 5000, 7] * 20))
    assert model.stats.variants <= 4


def test_other_threads_run_during_a_call():
    model = fusile.load(DENSE)
    inputs = {"x": floats(200_000, 8)}
    may_go, has_gone = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: may_go.wait() and has_gone.set())
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Now this thread keeps the GIL until it gives it up.
    try:
        may_go.set()
        assert any(model.run(inputs) and has_gone.is_set() for _ in range(200))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_the_process_may_end_while_a_daemon_thread_is_in_a_call():
    script = """
model, inputs = fusile.load(DENSE), {"x": floats(30_000, 8)}
class Lingering:
    def __del__(self, sleep=__import__("time").sleep):
        sleep(0.2)
model.run(inputs)
def keep_running(run, inputs):
    while True:
        run(inputs)
threading.Thread(target=keep_running, args=(model.run, inputs), daemon=True).start()
sys.lingering = Lingering()
print("done")
"""
    assert output_of(python(script)) == "done"


FORK = """
import signal
model = fusile.load(DENSE)
run_dense(model, 30_000)

def keep_running():
    while True:
        run_dense(model, 30_000)

if {busy}:
    threading.Thread(target=keep_running, daemon=True).start()
statuses = set()
for _ in range(5):
    child = os.fork()
    if child == 0:
        signal.alarm(10)
        run_dense(model, 30_000)
        run_dense(fusile.load(DENSE, fuse=False), 30_000)
        os._exit(0)
    statuses.add(os.waitpid(child, 0)[1])
run_dense(model, 30_000)
print(statuses)
"""


@pytest.mark.parametrize("busy", [False, True], ids=["idle", "while another thread runs"])
def test_a_forked_child_runs_and_compiles(busy):
    assert output_of(python(FORK.format(busy=busy))) == "{0}"
