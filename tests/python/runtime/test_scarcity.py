"""A process that OpenMP has bound to a processor, or that is short of memory."""

import os

import pytest

from processes import output_of, python

PROCESSORS = sorted(os.sched_getaffinity(0))

# Prints the number of threads, and the processors of those that a run starts.
BOUND = """
import ctypes
os.sched_setaffinity(0, {allowed})
ctypes.CDLL("libgomp.so.1")
assert len(os.sched_getaffinity(0)) == 1
before = set(os.listdir("/proc/self/task"))
run_dense(fusile.load(DENSE), 100_000)
started = set(os.listdir("/proc/self/task")) - before
print(fusile.devices()[0].description.split()[-2], [sorted(os.sched_getaffinity(int(task))) for task in started][:1])
"""


@pytest.mark.skipif(len(PROCESSORS) < 2, reason="it needs two processors")
@pytest.mark.parametrize(
    "binding",
    [{"OMP_PROC_BIND": "true"}, {"OMP_PLACES": "threads"}, {"GOMP_CPU_AFFINITY": " ".join(map(str, PROCESSORS[:2]))}],
    ids=lambda binding: next(iter(binding)),
)
def test_threads_leave_the_place_to_which_openmp_binds_their_caller(binding):
    assert output_of(python(BOUND.format(allowed=PROCESSORS[:2]), **binding)) == f"2 [{PROCESSORS[:2]}]"


def test_the_mask_that_a_process_was_given_holds_under_openmp():
    assert output_of(python(BOUND.format(allowed=PROCESSORS[-1:]), OMP_PROC_BIND="true")) == "1 []"


# Each child prints whether it was refused, and then runs without a limit.
SHORT_OF_MEMORY = """
import resource
def try_with(spare):
    model = fusile.load(DENSE, device={device!r})
    size = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGESIZE")
    resource.setrlimit(resource.RLIMIT_AS, (size + (spare << 20), -1))
    try:
        model.run(inputs)
        outcome = "ran"
    except fusile.Error as error:
        outcome = "refused" if "out of memory" in str(error) else error
    resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
    run_dense(model, 300)
    print(outcome, flush=True)
inputs = dict(x=floats(300, 8))
for spare in (0, 2, 5, 9, 13, 18, 24, 32, 70, 1000):
    if os.fork() == 0:
        try_with(spare)
        os._exit(0)
    assert os.wait()[1] == 0, spare
"""


def test_a_compile_without_memory_is_an_error_and_leaves_the_model_usable(device):
    if device == "cuda":
        pytest.skip("the driver reserves address space by the gigabyte")
    outcomes = output_of(python(SHORT_OF_MEMORY.format(device=device), FUSILE_CACHE_BYTES="0", cache="/dev/null"))
    assert set(outcomes.splitlines()) == {"refused", "ran"}
