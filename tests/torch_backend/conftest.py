import warnings

import pytest
import torch

from fusile.torch_backend import FallbackWarning


@pytest.fixture(autouse=True)
def inference():
    """A fresh Dynamo, no gradients, true float32, and an error for any fallback that a test does not expect."""
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False), warnings.catch_warnings():
        warnings.simplefilter("error", FallbackWarning)
        yield


@pytest.fixture
def with_fallbacks(inference):
    warnings.simplefilter("ignore", FallbackWarning)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Those on which PyTorch has tensors."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("cuda: this PyTorch cannot use the GPU")
    return request.param
