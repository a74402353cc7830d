"""torch.fft and complex tensors."""

import pytest
import torch
from torch import fft

from fusile.torch_backend import FallbackWarning
from torch_checks import check, compiled, kernels_of


def randn(*shape, device, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(len(shape))).to(device)


def test_gated_convolution_is_one_kernel(device):
    class Filter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.taps = torch.nn.Parameter(randn(6, 64, device=device) / 8, requires_grad=False)

        def forward(self, x, gate):
            return fft.irfft(fft.rfft(x, 128) * fft.rfft(self.taps, 128), 128)[..., :64] * gate

    x = randn(3, 6, 64, device=device)
    assert [kernel.kind for kernel in kernels_of(check(Filter(), x, x + 1, freeze=True))] == ["fft"]


def test_transforms_with_each_scale_and_several_axes(device):
    def transforms(x, z):
        scaled = fft.fft(z, norm="forward"), fft.ifft(z, norm="ortho"), fft.irfft(z, 7, norm="forward")
        return *scaled, fft.rfft2(x, norm="ortho"), fft.irfft2(z), fft.ifft(x, dim=0), fft.hfft(z)

    check(transforms, randn(4, 8, device=device), randn(2, 4, device=device, dtype=torch.complex64))


def test_spectrogram(device):
    def spectrogram(x, window):
        return torch.stft(x, 32, 8, window=window, return_complex=True).abs() ** 2

    check(spectrogram, randn(2, 200, device=device), torch.hann_window(32, device=device))


def test_rotary_embedding_as_llama_writes_it(device):
    def rotate(x, angles):
        turns = torch.polar(torch.ones_like(angles), angles)
        pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
        return torch.view_as_real(pairs * turns[:, None]).flatten(3).type_as(x)

    check(rotate, randn(2, 5, 3, 16, device=device, dtype=torch.bfloat16), randn(5, 8, device=device))


def test_arithmetic_and_lazy_conjugates(device):
    def arithmetic(a, b):
        mixed = torch.complex(a.imag, a.real.exp()) * b.conj() / (a + 2j) - a.real
        return mixed, a.conj(), a.angle(), a.real.angle(), a**2, a**-1, (a @ b.T).sum(0), a.isinf(), a.to(torch.bool)

    a = randn(3, 5, device=device, dtype=torch.complex128)
    check(arithmetic, a, a.flip(0))


def test_a_complex_range_keeps_its_fractions(device):
    try:
        torch.arange(1, dtype=torch.complex64)
    except NotImplementedError:
        pytest.skip("this PyTorch has no complex ranges, so the back end refuses them too")
    expected = torch.tensor([-0.75, 1.25], dtype=torch.complex64, device=device)
    assert compiled(lambda x: x + torch.arange(-0.75, 2, 2, dtype=x.dtype, device=x.device))(expected * 0).equal(
        expected
    )


def test_an_input_that_is_conjugated_lazily(device):
    z = randn(6, device=device, dtype=torch.complex64).conj()
    torch.testing.assert_close(compiled(lambda z: z * 2j)(z), z * 2j)


def test_a_rule_for_reals_does_not_drop_the_imaginary_part(device):
    with pytest.warns(FallbackWarning, match="takes no complex numbers"):
        check(lambda z: (z * 2).var(), randn(9, device=device, dtype=torch.complex64))


def test_dynamic_lengths(device):
    def round_trip(x):
        return fft.irfft(fft.rfft(x, 2 * x.shape[1]) * 0.5)[:, : x.shape[1]]

    fast = compiled(round_trip, dynamic=True)
    for length in (20, 27):
        check(round_trip, randn(6, length, device=device), fast=fast)
