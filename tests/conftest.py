import os

import pytest

import fusile
from emulated_cards import emulate

# ONNX Runtime, which many tests compare with, would report to its maker.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Mesa would look for a display, and complain of none.
os.environ["NODEVICE_SELECT"] = "1"
if card := os.environ.get("FUSILE_TEST_CARD"):
    emulate(int(card))


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Keeps the tests from reading or filling the user's cache, and from the user's key."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FUSILE_CACHE_DIR", str(tmp_path_factory.mktemp("kernel_cache")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


def available(kind):
    found = [info for info in fusile.devices() if info.name.partition(":")[0] == kind]
    if kind != "cpu" and not any(info.available for info in found):
        pytest.skip(f"{kind}: {found[0].description if found else 'no such device'}")
    return kind


@pytest.fixture(scope="session", params=["cpu", "cuda", "webgpu"])
def device(request):
    """Each device that compiles kernels."""
    return available(request.param)


@pytest.fixture(scope="session", params=["cuda"])
def gpu(request):
    return available(request.param)


@pytest.fixture(scope="session", params=["webgpu"])
def webgpu(request):
    return available(request.param)
