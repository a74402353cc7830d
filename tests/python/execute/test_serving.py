"""Threads, memory over many runs, fork, Ctrl-C and progress."""

import os
import pty
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fusile
from graph_checks import is_software
from processes import output_of, python
from small_models import DENSE, floats, run_dense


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

def keep_compiling():
    for n in range(5, 10**6):
        run_dense(fusile.load(DENSE, shapes=dict(x=(n, 8))), n)
        assert fusile.ones(n).sum().item() == n

if {work}:
    threading.Thread(target={work}, daemon=True).start()
statuses = set()
for _ in range(20):
    child = os.fork()
    if child == 0:
        signal.alarm(30)
        run_dense(model, 30_000)
        run_dense(fusile.load(DENSE, fuse=False), 30_000)
        os._exit(int(fusile.ones(3).sum().item()) - 3)
    statuses.add(os.waitpid(child, 0)[1])
run_dense(model, 30_000)
print(statuses)
"""


@pytest.mark.parametrize("work", [None, "keep_running", "keep_compiling"])
def test_a_forked_child_runs_and_compiles_whatever_another_thread_was_doing(work):
    assert output_of(python(FORK.format(work=work))) == "{0}"


RESIDENT_BYTES = """
def resident_bytes():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
"""


def test_memory_stays_flat_over_100000_runs_of_changing_shapes():
    script = """
model, x = fusile.load(DENSE), floats(3000, 8)
def run(count):
    for n in range(count):
        model.run({"x": x[: n * 7919 % 3000]})
run(5000)
before = resident_bytes()
run(100_000)
print(resident_bytes() - before)
"""
    assert int(output_of(python(RESIDENT_BYTES + script))) < 1 << 20


def test_prepare_refuses_more_variants_than_are_kept():
    graph = fusile.GraphBuilder()
    graph.output("y", fusile.ops.concat([graph.input(str(n), "int32", [f"n{n}"]) for n in range(5)], 0))
    with pytest.raises(fusile.Error, match="more than the 64 variants"):
        graph.compile(shapes={str(n): [(0, 5)] for n in range(5)}).prepare()


def test_variants_are_bounded(device):
    """Each choice of empty inputs is a variant of its own."""
    graph = fusile.GraphBuilder()
    graph.output("y", fusile.ops.concat([graph.input(str(n), "int32", [f"n{n}"]) for n in range(7)], 0))
    model = graph.compile(device=device)

    def run(bits):
        found = model.run({str(n): np.full(bits >> n & 1, 1 << n, np.int32) for n in range(7)})["y"]
        assert found.sum() == bits

    for bits in range(2, 72):
        run(bits)
        run(1)
    assert model.stats.variants == 71
    run(71)
    assert model.stats.variants == 71
    run(2)
    assert model.stats.variants == 72


def test_freeing_a_model_frees_its_memory(device):
    """Each holds 64 MiB of weights, and as much again in its arena."""
    script = f"""
def used_bytes():
    if {device != "cpu" and not is_software(device)}:
        import subprocess
        query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--id=0"]
        return int(subprocess.check_output(query)) << 20
    return resident_bytes()
def serve():
    graph = fusile.GraphBuilder()
    x = graph.input("x", "float32", [4096, 1])
    graph.output("y", fusile.ops.max(x * graph.constant(np.full((4096, 4096), 2, np.float32)), 1))
    assert graph.compile(device="{device}", fuse=False).run(dict(x=np.ones((4096, 1), np.float32)))["y"][0] == 2
serve()
before = used_bytes()
for _ in range(8):
    serve()
print(used_bytes() - before)
"""
    assert int(output_of(python(RESIDENT_BYTES + script))) < 200 << 20


INTERRUPTED = {
    "compile": "model = fusile.load(long_chain(60_000)); work = lambda: model.run(dict(t0=floats(2, 8)))",
    "loop": """
graph = fusile.GraphBuilder()
x = graph.input("x", "float32", [])
graph.output("y", fusile.ops.while_loop(lambda y: y > 0, lambda y: y - 1, x))
model = graph.compile()
work = lambda: model.run(dict(x=np.float32(1e30)))
""",
    "tensors": "work = lambda: fusile.while_loop(lambda y: y > 0, lambda y: y - 1, fusile.ones(()) * 1e30).item()",
}


@pytest.mark.parametrize("name", INTERRUPTED)
def test_ctrl_c_stops_long_work_and_leaves_fusile_usable(name):
    ending = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
print("started", flush=True)
try:
    work()
except KeyboardInterrupt:
    run_dense(fusile.load(DENSE), 3)
    print(fusile.ones(3).sum().item())
"""
    process = python(INTERRUPTED[name] + ending)
    assert process.stdout.readline() == "started\n"
    time.sleep(0.5)
    process.send_signal(signal.SIGINT)
    assert output_of(process) == "3.0"


# The pass makes the compile long, however fast the machine is.
SLOW_COMPILE = """
import time
fusile.load(DENSE, shapes=dict(x=(2, 8)), passes=[lambda graph, value: time.sleep(0.3)]).prepare()
"""


def test_progress_shows_on_a_terminal_and_is_erased():
    terminal, line = pty.openpty()
    output_of(python(SLOW_COMPILE, stderr=line, TERM="xterm"))
    shown = os.read(terminal, 1 << 16)
    os.close(terminal), os.close(line)
    assert b"fusile: planning" in shown and shown.endswith(b"\r\x1b[K")


def test_progress_is_silent_elsewhere():
    assert python(SLOW_COMPILE, stderr=subprocess.PIPE).communicate() == ("", "")
