"""What a live model can do and a saved one cannot, and the decompositions of small matrices."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import transom
from support import Function, assert_close, check, export, onnxruntime_runner, run_torch, to_numpy


def expect_same(source, model, sample, folder, tolerance=1e-4, **options):
    transom.convert(source, convert_to="onnx", **options).save(file := folder / "m.onnx")
    assert_close(onnxruntime_runner(file)(to_numpy(sample)), run_torch(model, sample), tolerance)


class Slope(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x):
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            total = self.layers(x).square().sum()
            return total, torch.autograd.grad(total, x)[0]


def test_a_gradient_inside_forward_for_any_batch(tmp_path):
    model = Slope(nn.Linear(3, 8), nn.SiLU(), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 4), nn.Softmax(1)).eval()
    options = {"inputs": [transom.TensorType(shape=(transom.RangeDim(2, 9), 3))], "example_inputs": torch.randn(5, 3)}
    expect_same(model, model, (torch.randn(7, 3),), tmp_path, **options)


def test_the_saliency_of_a_convolutional_network(tmp_path):
    layers = nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1)
    model, x = Slope(*layers).eval(), torch.randn(1, 3, 12, 12)
    expect_same(model, model, (torch.randn_like(x),), tmp_path, example_inputs=x)


@pytest.mark.parametrize(
    ("shape", "layers"),
    [
        ((9,), [nn.AvgPool1d(3, 2), nn.ReplicationPad1d((2, 1)), nn.Upsample(scale_factor=1.5, mode="linear")]),
        ((9, 8), [nn.AvgPool2d((3, 2), 2, 1, ceil_mode=True, count_include_pad=False), nn.Upsample(scale_factor=2)]),
        ((9, 8), [nn.AvgPool2d(2, divisor_override=3), nn.ReplicationPad2d((1, 0, 2, 3)), nn.Softshrink(0.1)]),
        ((5, 6), [nn.Upsample((7, 11), mode="bilinear", align_corners=True), nn.AdaptiveAvgPool2d((3, 4))]),
        ((5, 6), [nn.Upsample(scale_factor=(1.7, 2.3), mode="bicubic"), nn.AdaptiveMaxPool2d(3)]),
        ((9, 12), [Function(lambda x: F.interpolate(x, (4, 5), mode="bilinear", antialias=True))]),
        ((4, 5, 6), [nn.Upsample((5, 7, 6), mode="trilinear"), nn.AvgPool3d(2, 1), nn.MaxPool3d(2)]),
        ((5, 8), [Function(lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True))]),
    ],
)
def test_gradients_through_pooling_resizing_and_attention(shape, layers, tmp_path):
    model, x = Slope(*layers).eval(), torch.randn(2, 3, *shape)
    expect_same(model, model, (torch.randn_like(x),), tmp_path, example_inputs=x)


def test_a_derivative_in_one_direction(tmp_path):
    network = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 2))
    model = Function(lambda x: torch.func.jvp(network, (x,), (torch.ones_like(x),))).eval()
    expect_same(model, model, (torch.randn(4, 2),), tmp_path, example_inputs=torch.randn(4, 2))


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_a_recurrent_layer_on_a_packed_sequence(kind, tmp_path):
    class Tagger(nn.ModuleList):
        def forward(self, x, lengths):
            packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
            return pad_packed_sequence(self[1](packed._replace(data=self[0](packed.data)))[0])

    model, x = Tagger([nn.BatchNorm1d(4), kind(4, 3)]).eval(), torch.randn(3, 6, 4)
    expect_same(model, model, (x, torch.tensor([1, 4, 4])), tmp_path, example_inputs=(x, torch.tensor([6, 2, 3])))


@pytest.mark.parametrize(("rows", "rest"), [(5, (2,)), (5, ()), (2, (4,))])
def test_least_squares(rows, rest, tmp_path):
    model = Function(lambda a, b: torch.linalg.lstsq(a, b)[::2]).eval()
    example, other = [(torch.randn(2, rows, 3), torch.randn(2, rows, *rest)) for _ in range(2)]
    expect_same(model, model, other, tmp_path, example_inputs=example)


def test_torch_func_transforms(tmp_path):
    model = Function(torch.vmap(torch.func.grad(lambda row: row.sin().square().sum()))).eval()
    expect_same(model, model, (torch.randn(4, 3),), tmp_path, example_inputs=torch.randn(4, 3))


def test_a_layer_that_a_call_moves_to_where_it_is(tmp_path):
    class Router(nn.Sequential):
        def forward(self, x):
            return self[1].to(x.device)(self[0].to(x.dtype)(x))

    model = Router(nn.Linear(3, 4), nn.BatchNorm1d(4)).eval()
    expect_same(model, model, (torch.randn(2, 3),), tmp_path, example_inputs=torch.randn(2, 3))


class TwoGates(torch.autograd.Function):
    @staticmethod
    def forward(context, x, gain, y):
        return x * y.sigmoid() * gain, y - x


class Gate(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * x.sigmoid()


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, x):
        first, second = TwoGates.apply(self.linear(x), 2.0, x)
        return Gate.apply(first) * second


@pytest.mark.parametrize("make", [lambda: nn.Sequential(Gated()), lambda: lambda x: Gate.apply(x) + 1])
def test_a_trace_with_autograd_functions(make, tmp_path):
    model = make()
    traced = torch.jit.trace(model, torch.randn(2, 3))
    before = str(traced.inlined_graph)
    expect_same(traced, model, (torch.randn(2, 3),), tmp_path, inputs=[transom.TensorType(shape=(2, 3))])
    assert str(traced.inlined_graph) == before


class Flex(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("slopes", torch.rand(4))

    def forward(self, query, key):
        mask = create_block_mask(lambda b, h, i, j: i >= j, None, None, 8, 8, device="cpu")
        return flex_attention(
            query, key, key, lambda x, b, h, i, j: x + self.slopes[h] * (j - i), mask, enable_gqa=True
        )


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("is_exported", [False, True])
def test_flex_attention(is_exported, tmp_path):
    model, sample = Flex().eval(), (torch.randn(1, 4, 8, 16), torch.randn(1, 2, 8, 16))
    expect_same(export(model, *sample) if is_exported else model, model, sample, tmp_path, example_inputs=sample)


class Graph(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("edges", (torch.rand(6, 6) * (torch.rand(6, 6) < 0.4)).to_sparse())
        self.rows = torch.eye(6).roll(1, 0).to_sparse_csr()
        self.register_buffer("pairs", torch.tensor([[0, 2, 2, 5], [1, 3, 3, 0]]))

    def forward(self, x):
        learned = torch.sparse_coo_tensor(self.pairs, x[:4, 0], (6, 6)).coalesce()
        return torch.sparse.mm(learned, self.rows @ torch.spmm(self.edges, x))


@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_products(tmp_path):
    model = Graph().eval()
    expect_same(model, model, (torch.randn(6, 2),), tmp_path, example_inputs=torch.randn(6, 2))
    assert model.edges.is_sparse


@pytest.mark.parametrize("shape", [(5, 3, 3), (4, 2), (2, 2, 5)])
def test_decompositions_rebuild_their_matrix(shape):
    def rebuilt(x):
        u, s, vh = torch.linalg.svd(x, full_matrices=False)
        values, vectors = torch.linalg.eigh(x @ x.mT + torch.eye(x.shape[-2]))
        root = vectors * values.sqrt()[..., None, :] @ vectors.mT
        return s, u @ vh, values, root, *torch.linalg.qr(x), torch.linalg.pinv(x)

    check(rebuilt, torch.randn(shape), dialects=["default"], tolerance=5e-4)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64])
def test_integers_are_pooled_and_resized(dtype):
    def shrunk(x):
        other = F.interpolate(x, scale_factor=1.5) if dtype == torch.uint8 else F.avg_pool2d(x, 3, 2, 1)
        return F.max_pool2d(x, 2), other

    check(shrunk, torch.randint(0, 200, (1, 2, 6, 6), dtype=dtype), dialects=["default"])


def test_a_program_that_keeps_a_buffer_gets_that_state():
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            return self.total.add_(x) * 1

    model = transom.convert(export(Total().eval(), torch.ones(2)))
    state = model.make_state()
    totals = [next(iter(model.predict({"x": [1, 2]}, state).values())).tolist() for _ in range(2)]
    assert totals == [[1, 2], [2, 4]]
