import pytest

import fusile


@pytest.fixture(scope="session", autouse=True)
def private_kernel_cache(tmp_path_factory):
    """Keeps the tests from reading or filling the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FUSILE_CACHE_DIR", str(tmp_path_factory.mktemp("kernel_cache")))
        yield


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    """Each device that compiles kernels."""
    found = [info for info in fusile.devices() if info.name.partition(":")[0] == request.param]
    if request.param != "cpu" and not any(info.available for info in found):
        pytest.skip(f"{request.param}: {found[0].description if found else 'no such device'}")
    return request.param
