"""The ATen ops beyond batch norm, padding, complex numbers and FFT, several to a model."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import transom
from support import check, export

SPECIAL = torch.tensor([0.0, -0.5, 0.5, 1.5, 2.5, -2.5, 1e-6, -1e-6, 0.03, 0.9, 7.0, -30.0, 30.0])


class Each(nn.ModuleList):
    def forward(self, x):
        return [layer(x) for layer in self]


def test_pointwise_functions():
    names = "neg abs sign floor ceil round trunc frac sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p sin cos"
    names += " tan asin acos atan sinh cosh tanh asinh acosh atanh erf sigmoid isnan isinf isfinite square deg2rad"
    check(lambda x: [getattr(torch, name)(x) for name in names.split()], SPECIAL)


def test_small_arguments_keep_their_digits():
    check(lambda x: (x.expm1() * 1e6, x.log1p() * 1e6, x.asinh() * 1e6), randn(9) * 1e-6)


def test_activations():
    names = "relu relu6 leaky_relu elu celu selu hardtanh hardsigmoid hardswish silu gelu softplus mish logsigmoid"

    def model(x):
        with_options = F.gelu(x, approximate="tanh"), F.softplus(x, 2, 5), F.celu(x, 0.5), F.threshold(x, 0.5, 9)
        return *(getattr(F, name)(x) for name in names.split()), *with_options, x.softmax(0), x.log_softmax(0)

    check(model, SPECIAL)


def test_binary_ops_promote_as_pytorch_does():
    def model(x, n):
        return (
            torch.add(x, n, alpha=0.25),
            torch.rsub(x, n, alpha=2),
            n * 0.5,
            n + torch.tensor(2.0, dtype=torch.float64),
            x * torch.tensor(2.0, dtype=torch.float64),
            2**x,
            x.abs() ** n,
            n**2,
            x % 0.75,
            x // 0.3,
            torch.fmod(x, -0.75),
            torch.atan2(x, n),
            torch.where(n > 1, x, 0),
            x.clamp(-0.5, 0.5),
            x.clamp(min=n),
            torch.lerp(x, x * x, 0.3),
            torch.maximum(x, n),
        )

    check(model, randn(2, 4), torch.tensor([-1, 0, 2, 3], dtype=torch.int32))


def test_reductions():
    def model(x):
        return (
            x.sum(),
            x.mean((0, 2), keepdim=True),
            x.prod(1),
            x.amax(2),
            *x.min(1),
            x.argmax(),
            x.var(2),
            x.std((1, 2), correction=0),
            x.logsumexp(2),
            x.norm(dim=2),
            x.norm(p=1),
            (x > -2).all(2),
            x.cumsum(2),
            *x.topk(2, dim=2),
            *x.sort(2, descending=True),
        )

    check(model, randn(2, 3, 5), ranges=[{2: (3, 16)}], others=[(randn(2, 3, 9),)])


def test_indexing():
    def model(x, i):
        return (
            x[i],
            x[:, i[0], i[1]],
            x[i[:, :1], :, i[:1] - 3],
            x.index_select(2, i[0]),
            x.gather(1, i[None].expand(2, -1, -1)),
            x.scatter_add(2, i[None], x),
            x.index_add(0, i[0], x * 2, alpha=3),
            F.embedding(i, x[0]),
            F.one_hot(i, 4),
            x.unfold(2, 3, 2),
            x.tril(1),
        )

    check(model, randn(3, 4, 5), torch.tensor([[0, 2, 1], [1, 1, 0]]))


def test_factories_at_any_size():
    def model(x):
        n = x.shape[0]
        made = torch.arange(1, 2 * n, 2), torch.linspace(-1, 1, 5), torch.eye(n), x.new_full((n, 2), 3.5)
        return *made, x.repeat(2, 3), x.repeat_interleave(2), x / n**0.5, x[: n // 2], torch.hann_window(6)

    check(model, randn(6), ranges=[{0: (4, 32)}], others=[(randn(9),)], dialects=("default",))


@pytest.mark.parametrize("ios", [transom.target.iOS15, transom.target.iOS17, transom.target.iOS26])
def test_convolutions_and_poolings(ios):
    layers = [
        nn.Conv2d(4, 6, (3, 2), stride=2, padding=(1, 0), dilation=(1, 2), groups=2),
        nn.Conv2d(4, 4, 4, padding="same", groups=4),
        nn.ConvTranspose2d(4, 2, 3, stride=2, padding=1, output_padding=1),
        nn.ConvTranspose2d(4, 6, 2, stride=3, output_padding=2, groups=2),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        nn.MaxPool2d(2, dilation=2, return_indices=True),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True),
        nn.AvgPool2d(3, 1, 1, count_include_pad=False),
        nn.AdaptiveAvgPool2d(1),
        nn.AdaptiveAvgPool2d((3, 2)),
        nn.PixelShuffle(2),
    ]
    others = [(randn(1, 4, 13, 16),)]
    check(Each(layers), randn(1, 4, 10, 11), ranges=[{2: (9, 32), 3: (9, 32)}], others=others, ios=ios)


def test_convolutions_of_other_ranks_and_computed_weights():
    def model(x, w):
        return (
            F.conv3d(x, w, w[:, 0, 0, 0, 0], padding=1),
            F.conv1d(x[0, :, 0, 0], w[:, :, 0, 0], dilation=2),
            F.conv_transpose1d(x[:, :, 0, 0], w[:, :, 0, 0], stride=2),
            F.max_pool3d(x, 2),
            F.avg_pool1d(x[0, 0], 2),
        )

    check(model, randn(1, 2, 4, 5, 6), randn(2, 2, 2, 3, 2))


def test_interpolation():
    def model(x):
        scaled = [F.interpolate(x, scale_factor=2, mode=mode) for mode in ("nearest", "bilinear")]
        sized = [F.interpolate(x, (7, 12), mode=mode) for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")]
        corners = F.interpolate(x, scale_factor=3, mode="bilinear", align_corners=True)
        return *scaled, *sized, corners, F.interpolate(x[0], scale_factor=1.5, mode="linear")

    others = [(randn(1, 2, 9, 4),)]
    check(model, randn(1, 2, 5, 6), ranges=[{2: (3, 16), 3: (3, 16)}], others=others, dialects=("default",))


def test_a_transformer_layer():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    check(layer, randn(2, 5, 8), ranges=[{0: (1, 4), 1: (2, 16)}], others=[(randn(3, 7, 8),)])


def test_attention_with_a_row_that_sees_nothing():
    mask = torch.ones(4, 4, dtype=torch.bool).tril(-1)

    def model(q, mask):
        return F.scaled_dot_product_attention(q, q, q, mask), F.scaled_dot_product_attention(q, q, q, is_causal=True)

    check(model, randn(1, 2, 4, 3), mask)


def test_sizes_that_depend_on_data():
    def model(x, n):
        count = n.item()
        torch._check(count >= 1)
        torch._check(count <= 4)
        return x[x[:, 0] > 0] * 2, (x > 0).nonzero(), x[:count].sum(0)

    check(model, randn(6, 2), torch.tensor([2]), others=[(randn(6, 2), torch.tensor([4]))], dialects=("default",))


def test_branches():
    def model(x):
        return torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y * 2, (x,)) + 1

    others = [(torch.ones(5),), (-torch.ones(4),)]
    check(model, randn(3), ranges=[{0: (2, 8)}], others=others, dialects=("default",))


def test_loops():
    def model(x, n):
        return torch.while_loop(lambda i, y: i < n.sum(), lambda i, y: (i + 1, y.cos() + y), (n.sum() * 0, x))[1]

    check(model, randn(3), torch.tensor([3]), others=[(randn(3), torch.tensor([0]))], dialects=("default",))


def test_no_grad_blocks_are_inlined():
    def model(x):
        with torch.no_grad():
            y = x * 2
        return y + x

    check(model, randn(3), dialects=("default",))


def test_all_unsupported_ops_are_listed_with_their_place():
    class Head(nn.Module):
        def forward(self, x):
            return torch.special.zeta(x, 2) + torch.special.zeta(x, 3) + torch.special.airy_ai(x)

    with pytest.raises(transom.Error) as refusal:
        transom.convert(export(nn.Sequential(nn.ReLU(), Head()), randn(3)))
    message = str(refusal.value)
    assert 'aten.special_zeta "special_zeta" in 1 at ' in message
    assert "test_aten.py:" in message
    assert "(2 times in all)" in message
    assert "aten.special_airy_ai" in message


def test_dropout_in_training_mode_gets_a_warning():
    with pytest.warns(transom.ConversionWarning, match=r"Dropout is on in aten.dropout.*model\.eval"):
        transom.convert(export(nn.Dropout().train(), randn(3)))
