"""Every family of kernel gives the right values on an emulated card, and the emulator catches what a card would."""

import pytest

from emulated_cards import libraries, variables_of
from kernel_families import CROWDED, FAMILIES
from processes import output_of, python


def on_card(capability, script, **machine):
    return output_of(python(script, FUSILE_CUDA_ARCH="", **variables_of(libraries(), capability, **machine)))


@pytest.mark.parametrize("capability", [80, 90])
def test_each_family_is_right(capability):
    script = "from kernel_families import *; check_families(FAMILIES)"
    assert on_card(capability, script).splitlines() == list(FAMILIES)


def test_more_tiles_than_multiprocessors():
    script = "from kernel_families import *; check_families(CROWDED)"
    assert on_card(90, script, multiprocessors=4).splitlines() == list(CROWDED)


# Launches each body in one block of 64 threads, with 256 bytes of `shared` memory and 64 `words` from 0 to 63. Prints
# the driver's error, or the first word after each of two launches.
LAUNCHER = r"""
from ctypes import CDLL, Structure, byref, c_char_p, c_size_t, c_uint, c_void_p, pointer

class Launch(Structure):
    _fields_ = [("shape", c_uint * 7), ("stream", c_void_p), ("attributes", c_void_p), ("count", c_uint)]

driver = CDLL("libcuda.so.1")
address, module, function, reason = c_void_p(), c_void_p(), c_void_p(), c_char_p()
driver.cuMemAlloc_v2(byref(address), c_size_t(256))
words = (c_uint * 64).from_address(address.value)
launch = Launch((1, 1, 1, 64, 1, 1, 256))
for body in BODIES:
    source = "cubin sm_90\nextern __shared__ unsigned shared[];\n__global__ void f(unsigned* words) { %s }" % body
    driver.cuModuleLoadData(byref(module), source.encode())
    driver.cuModuleGetFunction(byref(function), module, b"f")
    results = set()
    for _ in range(2):
        words[:] = range(64)
        status = driver.cuLaunchKernelEx(byref(launch), function, byref(pointer(address)), None)
        driver.cuGetErrorString(status, byref(reason))
        results.add(reason.value.decode().split(", by")[0].splitlines()[0] if status else hex(words[0]))
    print(*sorted(results)[: 1 if status else 2])
"""

START_COPY = """asm("cp.async.ca.shared.global [%0], [%1], 4;"
    :: "r"(unsigned(__cvta_generic_to_shared(shared + threadIdx.x))), "l"(words + 7));"""
READ_LAST = "if (threadIdx.x == 0) words[0] = shared[63];"

OUTCOMES = {
    f"shared[threadIdx.x] = 5; __syncthreads(); {READ_LAST}": "0x5",
    f"shared[threadIdx.x] = 5; {READ_LAST}": "0x5 0xffffffff",
    f'{START_COPY} asm("cp.async.wait_all;"); __syncthreads(); {READ_LAST}': "0x7",
    f"{START_COPY} __syncthreads(); {READ_LAST}": "0xffffffff",
    "words[64] = 0;": "f: an illegal access to byte 256 of an allocation of 256",
    "shared[64] = 0;": "f: an illegal access to byte 256 of the 256 of shared memory",
    "*reinterpret_cast<uint4*>(words + 2) = {};": "is not a multiple of 16",
    "if (threadIdx.x % 2) __syncthreads(); else __syncthreads();": "f: a warp has diverged to two barriers",
    "if (threadIdx.x == 3) __syncthreads(); else __syncwarp();": "f: a deadlock",
    'asm("brkpt;");': "f: the emulator does not know the instruction `brkpt`",
    "atomicAdd(words, __popc(__ballot_sync(~0u, threadIdx.x < 40)) + __shfl_up_sync(~0u, 1, 1));": "0x540",
}


def test_mistakes_in_kernels_show():
    lines = on_card(90, f"BODIES = {list(OUTCOMES)!r}" + LAUNCHER).splitlines()
    for (body, outcome), line in zip(OUTCOMES.items(), lines, strict=True):
        assert line == outcome or (outcome.startswith("is") and line.endswith(outcome)), body
