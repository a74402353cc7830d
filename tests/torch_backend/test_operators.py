"""The rules of the torch.compile back end, against eager PyTorch. A case holds many operators: tracing is slow."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from fusile.torch_backend.decompositions import decompositions
from fusile.torch_backend.operators import RULES
from torch_checks import check, compiled, kernels_of

SPECIAL = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.5, 1e-3, 20.0]


def unary(x):
    names = "abs neg sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p erf sin cos tan sinh cosh tanh asin acos"
    names += " atan asinh acosh atanh sigmoid relu floor ceil round trunc sign signbit isnan isinf nan_to_num"
    return [getattr(torch, name)(x) for name in names.split()]


def binary(a, b):
    names = "add sub mul div atan2 copysign fmod remainder floor_divide maximum minimum fmax fmin eq ne lt le gt ge"
    names += " logical_and logical_or logical_xor"
    return [getattr(torch, name)(a, b) for name in names.split()]


def test_special_values(device):
    x = torch.tensor(SPECIAL, device=device)
    check(lambda x: (unary(x), binary(x[:, None], x), x**0.5, x**-0.5, x**3), x)


def test_zeros_have_eagers_signs(device):
    def function(a, b):
        return torch.stack([a // b, a % b, a.atan2(b), a.div(b, rounding_mode="trunc"), (a * b).trunc()])

    a = torch.tensor([0.0, -0.0, 0.25, -0.25, 3, -3], device=device)[:, None]
    b = torch.tensor([1.5, -1.5], device=device)
    assert compiled(function)(a, b).signbit().equal(function(a, b).signbit())


def test_a_fractional_correction(device):
    check(lambda x: torch.var_mean(x, 1, correction=0.5), torch.randn(3, 5, device=device))


@pytest.mark.parametrize("base", [2, 10])
def test_the_logarithm_of_a_power_of_its_base_is_whole(base, device):
    exponents = torch.arange(-30, 31, device=device)
    powers = (base ** exponents.double()).float()
    assert compiled(lambda x: getattr(torch, f"log{base}")(x).floor().long())(powers).equal(exponents)


def test_integers_and_truths(device):
    def function(n, m, small):
        divisions = n // m, n % m, n / m, n.fmod(m), n.div(m, rounding_mode="trunc")
        bits = n & m, n | 5, n ^ m, ~n, n << 2, n >> 1, (n > 0) + (m > 0), (n > 0) * (m > 0)
        promoted = small + 250, small * n, small * 1.5, n**3, (n * 40.5).to(torch.int8), small.sum(), (n > 0).sum(0)
        return divisions, bits, promoted, n.clamp(-2, 3), n.cumsum(0), n.float().view(torch.int32)

    n, m = torch.arange(-7, 8, device=device)[:, None], torch.tensor([-3, -1, 2, 5], device=device)
    check(function, n, m, torch.arange(4, dtype=torch.uint8, device=device))


def test_running_extremes_and_products(device):
    def function(x, n):
        return x.cummax(1), x.cummin(0), n.cummax(-1), (n > 2).cummin(1), x[0, 0].cummax(0), x.cumprod(1), n.cumprod(0)

    x = torch.tensor([[1, 3, 3, 2, math.nan, 5, math.nan], [-math.inf, -math.inf, 3, 2, 1, 1, math.inf]], device=device)
    check(function, x, torch.randint(5, (3, 9), dtype=torch.uint8, device=device))


def test_a_strided_view_sends_no_other_update_to_pytorch(device):
    def function(x):
        y = x * 2
        y[:, 1:3] = (x * 3).as_strided((4, 2), (1, 2))
        return y + 1

    check(function, torch.randn(4, 5, device=device))


def activations(x, y):
    plain = [f(x) for f in (F.gelu, F.silu, F.elu, F.selu, F.mish, F.softplus, F.hardswish, F.relu6, F.leaky_relu)]
    return plain, F.gelu(x, approximate="tanh"), x.add(y, alpha=0.3), x * 0.1, x.masked_fill(y > 0, -1), x.lerp(y, 0.25)


def reductions(x, y):
    plain = x.sum(), x.mean((0, 2)), x.prod(0), x.amax(1, keepdim=True), x.min(), (x > 2).any(1), (x > -2).all()
    positions = x.argmax(), x.argmin(1), x.max(2)
    return plain, positions, x.var(1), torch.std_mean(x, 2, correction=0), x.norm(dim=2), x.logsumexp(1), x.cumsum(1)


def norms(x, y):
    last, channels = y[0, 0], y[0, :, 0]
    softmaxes = x.softmax(-1), x.log_softmax(1), x.softmax(0, dtype=torch.float32)
    layer = F.layer_norm(x, x.shape[2:], last, last), F.rms_norm(x, x.shape[2:], last), F.normalize(x)
    return softmaxes, layer, F.group_norm(x, 2, channels, channels), F.batch_norm(x, channels, channels.abs() + 1)


def views(x, y):
    moved = x.transpose(0, 2).reshape(-1), x.flip(0, 2), x[None].expand(2, -1, -1, -1), x.repeat(1, 2, 1)
    moved += x.roll(2, 1), x.roll((1, -2), (0, 2)), x.roll(5)
    parts = x[1:, -1], x[:, 1::2, :-3], *x.split([1, x.shape[2] - 1], 2), x.diagonal(1, 1, 2), x.unfold(2, 3, 2)
    joined = torch.cat([x, y[:, :2]], 1), torch.stack([x, y], 2), F.pad(x, (1, -2, 0, 3), value=2), x.tril()
    return [part + 1 for part in (*moved, *parts, *joined, F.pad(x, (2, 1), "reflect"), x.repeat_interleave(2, 1))]


def indexing(x, y):
    rows, picks = torch.arange(2, device=x.device), y.argmax(2, keepdim=True)
    read = x[:, rows - 1], x[rows, :, rows[:, None]], x[:, rows, rows + 2], x.index_select(2, rows), x.gather(2, picks)
    return read, F.embedding(picks, x[0].T), F.one_hot(picks, 16), F.cross_entropy(x[0], picks[0, :, 0])


def updates(x, y):
    rows, picks = torch.arange(2, device=x.device), y.argmax(2, keepdim=True)
    z = x.clone()
    z[0] = y[1]
    z[:, 1:5:2] += 1
    z[:, :, rows - 1] = y[:, :, :2]
    z[rows, :, rows + 3] = y[0, :, 0]
    z[y > 1] = 0
    z[y[..., 0] > 0.5] = y[0, 0]
    z[:, y[0, :, 1] > 0.5] = y[:1, :1]
    scattered = x.scatter(2, picks, y), x.scatter(2, picks, 7), x.masked_scatter(y > 0, y), x.mT.index_fill(1, rows, 2)
    return z, scattered, x.index_copy(1, rows + 1, y[:, :2]), x.diagonal_scatter(y.diagonal(1, 1, 2), 1, 1, 2)


def accumulations(x, y):
    rows, picks = torch.arange(x.shape[1], device=x.device) // 3, y.argmax(2, keepdim=True).expand_as(y)
    added = x.scatter_add(2, picks, y), x.index_add(1, rows, y, alpha=2), x.scatter(2, picks, 2.0, reduce="multiply")
    put = x[0].index_put((rows - 1,), y[0], accumulate=True), x[0].index_put((rows, rows), y[0, :, 0], accumulate=True)
    spread = rows[None, :, None].expand_as(y)
    kinds = ("prod", True), ("mean", True), ("mean", False), ("amax", False), ("amin", True)
    reduced = [x.scatter_reduce(1, spread, y, kind, include_self=own) for kind, own in kinds]
    return added, put, reduced, (x * 9).long().scatter_reduce(1, spread, (y * 9).long(), "mean")


def sorting(x, y):
    ranked = x.sort(), x.round().sort(dim=1, descending=True, stable=True), x.argsort(0), x.topk(3), x.topk(2, 1, False)
    table = ranked[0].values[0, 0]
    buckets = torch.bucketize(y, table), torch.bucketize(table[1], table, out_int32=True, right=True)
    return ranked, buckets, torch.searchsorted(ranked[0].values, y), torch.searchsorted(table, x, right=True)


def products(x, y):
    w = y[0] / 4
    plain = x @ w.T, x @ y.mT / 4, w @ w[0], F.linear(x, w, w[:, 0]), torch.einsum("bij,kj->kbi", x, w)
    return plain, torch.addmm(w[:, 0], x[0], w.T, beta=0.5, alpha=2), torch.baddbmm(w[:, 0], x, y.mT / 4)


def creation(x, y):
    ramp = torch.arange(1, 2 * x.shape[2], 2, device=x.device)
    filled = torch.full_like(x, 2.5), x.new_zeros(3), torch.eye(x.shape[1], device=x.device), x.new_tensor([1, 2])
    return x + ramp, filled, torch.linspace(0, 1, 5, device=x.device), x / x.shape[1], x * math.sqrt(x.shape[1])


CASES = [activations, reductions, norms, views, indexing, updates, accumulations, sorting, products, creation]


@pytest.mark.parametrize("function", CASES)
def test_with_symbolic_sizes(function, device):
    """The second call has other sizes, which would show a size that a rule took for a constant."""
    fast = torch.compile(function, backend="fusile", dynamic=True, fullgraph=True)
    for shape in (3, 6, 9), (4, 10, 13):
        check(function, *(torch.randn(shape, device=device) for _ in range(2)), fast=fast)


@pytest.mark.parametrize("function", [activations, norms, updates, products])
def test_in_bfloat16(function, device):
    check(function, *(torch.randn(3, 6, 8, device=device, dtype=torch.bfloat16) for _ in range(2)))


def test_a_16_bit_quotient_is_rounded_before_it_is_truncated(device):
    a, b = (torch.tensor([x], dtype=torch.bfloat16, device=device) for x in (1, 0.2))
    assert compiled(lambda a, b: a.div(b, rounding_mode="trunc"))(a, b).item() == 5


def test_grouped_convolutions_of_symbolic_sizes(device):
    x, weights = torch.randn(2, 6, 9, device=device), torch.randn(6, 3, 4, device=device)
    check(lambda x, w: (F.conv1d(x, w, groups=2), F.conv_transpose1d(x, w, groups=3)), x, weights, dynamic=True)


def test_convolutions_pools_and_resizing(device):
    layers = nn.ModuleList(
        [
            nn.Conv2d(4, 6, 3, stride=2, padding=1),
            nn.Conv2d(4, 4, (3, 1), dilation=2, groups=2, padding="same", bias=False),
            nn.ConvTranspose2d(4, 2, 3, stride=2, padding=1, output_padding=1),
            nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 3, 5)),
            nn.MaxPool2d(3, 2, 1, ceil_mode=True),
            nn.AvgPool2d(3, 2, 1, count_include_pad=False),
            nn.AdaptiveAvgPool2d((3, 4)),
            nn.AdaptiveAvgPool3d((3, 11, 4)),
            nn.AdaptiveMaxPool2d(2),
            nn.AdaptiveMaxPool2d((3, 7), return_indices=True),
            nn.Upsample(scale_factor=2),
            nn.Upsample(size=(7, 15)),
            nn.Upsample(scale_factor=1.5, mode="bilinear"),
            nn.PixelShuffle(2),
            nn.InstanceNorm2d(4),
        ]
    ).to(device)
    check(lambda x: [layer(x) for layer in layers], torch.randn(2, 4, 8, 10, device=device))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_attention(dtype, device):
    def function(q, k, v, visible, bias):
        attend = F.scaled_dot_product_attention
        masked = attend(q, k, v, visible), attend(q, k, v, bias, scale=0.3), attend(q, k, v, is_causal=True)
        return attend(q, k, v), masked, attend(q, k[:, :2], v[:, :2], enable_gqa=True)

    q, k, v = (torch.randn(2, 4, length, 16, device=device, dtype=dtype) for length in (24, 40, 40))
    check(function, q, k, v, torch.rand(24, 40, device=device) > 0.3, torch.randn(2, 1, 1, 40).to(q))


def test_attention_of_symbolic_sizes_is_one_kernel(device):
    q, k = (torch.randn(2, 4, length, 64, device=device, dtype=torch.bfloat16) for length in (200, 256))
    assert [kernel.kind for kernel in kernels_of(check(F.scaled_dot_product_attention, q, k, -k, dynamic=True))] == [
        "chain"
    ]


def test_masked_attention_is_one_kernel(device):
    q = torch.randn(2, 4, 256, 64, device=device, dtype=torch.bfloat16)
    visible = torch.rand(2, 1, 1, 256, device=device) > 0.3
    explanation = check(F.scaled_dot_product_attention, q, q.flip(0), q.flip(1), visible)
    assert [kernel.kind for kernel in kernels_of(explanation)] == ["chain"]


def test_a_query_that_sees_no_key_gives_zeros(device):
    q = torch.randn(1, 2, 8, 16, device=device)
    visible = torch.ones(8, 8, dtype=torch.bool, device=device).tril(-1)
    mixed = torch.compile(lambda q: F.scaled_dot_product_attention(q, q, q, visible), backend="fusile")(q)
    assert mixed[:, :, 0].eq(0).all()
    torch.testing.assert_close(mixed[:, :, 1], q[:, :, 0])


def test_pytorchs_own_transformer_layer(device):
    layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).to(device).eval()
    padding = torch.arange(10, device=device) >= torch.tensor([[10], [7]], device=device)
    ahead = nn.Transformer.generate_square_subsequent_mask(10, device).isinf()
    first = (
        nn.TransformerEncoderLayer(32, 2, 48, activation="gelu", batch_first=True, norm_first=True).to(device).eval()
    )

    def function(x):
        layers = layer(x), layer(x, src_key_padding_mask=padding), first(x, ahead, padding)
        return layers, layer.self_attn(x, x, x, attn_mask=ahead), layer.self_attn(x, x, x, need_weights=False)[0]

    def unfused(x):
        """On CUDA, PyTorch's fused layer approximates GELU."""
        torch.backends.mha.set_fastpath_enabled(False)
        try:
            return function(x)
        finally:
            torch.backends.mha.set_fastpath_enabled(True)

    check(unfused, torch.randn(2, 10, 32, device=device), fast=compiled(function))


def test_the_manual_lists_the_rest_of_core_aten(pytestconfig):
    manual = (pytestconfig.rootpath / "docs" / "torch.md").read_text()
    names = [name[6:].partition(".") for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    operators = [getattr(getattr(torch.ops.aten, name), overload or "default") for name, _, overload in names]
    core = [op for op in operators if torch.Tag.core in op.tags and not op._schema.is_mutable]
    left = [op for op in core if op not in RULES and op not in decompositions(False) and not op._can_decompose()]
    assert len(core) > 150
    assert [op for op in left if "backward" not in op.name() and f"`{op._opname}`" not in manual] == []
