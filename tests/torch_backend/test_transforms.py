"""Forward-mode tangents and the transforms of torch.func pass the back end's own operators."""

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel

from fusile.torch_backend import FallbackWarning
from torch_checks import assert_same, compiled


def layers(x, w):
    products = F.linear(x, w, w[0]) + x @ w + w.matmul(w)[0]
    mixed = F.scaled_dot_product_attention(products, x, x, is_causal=True)
    return F.interpolate(mixed, scale_factor=(2, 1.5)) + F.interpolate(x, scale_factor=(2, 1.5), mode="nearest-exact")


def dual_input(x, w):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(layers(forward_ad.make_dual(x, x.cos()), w)))


def dual_weight(x, w):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(layers(x, forward_ad.make_dual(w, w.cos()))))


TRANSFORMS = {
    "dual input": dual_input,
    "dual weight": dual_weight,
    "jvp": lambda x, w: torch.func.jvp(lambda x: layers(x, w), (x,), (x.cos(),)),
    "vmap": lambda x, w: torch.func.vmap(layers, (0, None))(torch.stack([x, -x]), w),
    "grad": lambda x, w: torch.func.grad(lambda w: layers(x, w).square().sum())(w),
}


def operands(device):
    return torch.randn(1, 2, 5, 4, device=device), torch.randn(4, 4, device=device) / 2


@pytest.mark.parametrize("name", TRANSFORMS)
def test_within_the_compiled_function(name, device):
    x, w = operands(device)
    with sdpa_kernel(SDPBackend.MATH):
        assert_same(compiled(TRANSFORMS[name])(x, w), TRANSFORMS[name](x, w))


def test_the_gradient_of_a_tangent(device):
    def slope(x, w):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(F.linear(forward_ad.make_dual(x, x.cos()), w).sin() @ w).tangent.sum()

    x, w = operands(device)
    with torch.enable_grad():
        w.requires_grad_()
        assert_same(*(torch.autograd.grad(function(x, w), w) for function in (compiled(slope), slope)))


@pytest.mark.parametrize("needs_gradients", [False, True])
def test_a_dual_tensor_from_outside(needs_gradients, device):
    (x, w), fast = operands(device), compiled(layers)
    with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):
        fast(x, w.requires_grad_(needs_gradients))
        with forward_ad.dual_level(), pytest.warns(FallbackWarning, match="tangent"):
            got = tuple(forward_ad.unpack_dual(fast(forward_ad.make_dual(x, x.cos()), w)))
        assert_same(got, dual_input(x, w))


def test_cotangents_that_are_not_plain(device):
    def gradients(function):
        z = torch.tensor([1 + 2j, 3j], device=device, requires_grad=True)
        y, given = function(z), torch.tensor([1j, 2 + 1j], device=device)

        def pull(cotangent, **how):
            return torch.autograd.grad(y, z, cotangent, retain_graph=True, **how)[0]

        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(pull(forward_ad.make_dual(given, given * 2))).tangent
        batch = pull(torch.stack([given, -given]), is_grads_batched=True)
        return pull(given.conj()), pull(given._neg_view()), tangent, batch

    with torch.enable_grad(), pytest.warns(FallbackWarning, match="cotangent"):
        assert_same(gradients(compiled(lambda z: z * z)), gradients(lambda z: z * z))


def test_dropout_masks_a_tangent_as_it_does_the_value(device):
    def function(x):
        with forward_ad.dual_level():
            return tuple(forward_ad.unpack_dual(F.dropout(forward_ad.make_dual(x, x.clone()), 0.5)))

    value, tangent = compiled(function)(torch.ones(200, device=device))
    assert value.unique().tolist() == [0, 2]
    assert_same(tangent, value)
