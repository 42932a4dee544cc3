import numpy as np
import pytest
import torch
from torch import nn

import transom
from support import check, export


def crandn(*shape):
    return torch.randn(*shape, dtype=torch.complex64)


def check_complex(model, **options):
    inputs = (crandn(3, 5), crandn(3, 5), torch.randn(5))
    ranges = [{1: (4, 16)}, {1: (4, 16)}, {0: (4, 16)}]
    check(model, *inputs, ranges=ranges, others=[(crandn(3, 7), crandn(3, 7), torch.randn(7))], **options)


def test_arithmetic():
    check_complex(
        lambda z, w, r: (z + w, z - r, r - z, z * w, z * r, z / w, r / z, z / r, -z, z * (2 - 1j), 1j + r, 2 / z),
    )


def test_powers_and_functions():
    def model(z, w, r):
        functions = (torch.exp, torch.log, torch.sqrt, torch.rsqrt, torch.sin, torch.cos, torch.tan, torch.tanh)
        functions += (torch.sinh, torch.cosh, torch.sigmoid, torch.sgn, torch.reciprocal, torch.abs, torch.angle)
        return z**2, z**0.7, z**w, torch.polar(r.abs(), r), *(function(z) for function in functions)

    check_complex(model, tolerance=1e-4)


def test_conjugates_comparisons_and_casts():
    def model(z, w, r):
        return z.conj() * w, z.mH @ w, z == w, z != z, torch.where(r > 0, z, w), r.to(z.dtype) * z, z.conj().imag + 0

    check_complex(model)


def test_reductions():
    check_complex(lambda z, w, r: (z.sum(), z.cumsum(1), z.prod(0), z.var(0), torch.linalg.vector_norm(z)))
    # PyTorch fixes the size of an axis that a complex mean is taken over.
    check(lambda z: z.mean(1), crandn(3, 5))


def test_products():
    def model(z, w, r):
        return (
            z @ w.T,
            z @ r.to(z.dtype),
            torch.einsum("ik,jk->ij", z, w.conj()),
            torch.einsum("ik,ik,k->i", z, w, z[0]),
            torch.einsum("ii->i", z[:, :3]) + 0,
            torch.vdot(z[0], w[1]),
            torch.outer(z[0], w[0]),
        )

    check_complex(model)


def test_views_and_indexing():
    def model(z, w, r):
        return (
            torch.cat([z, w, r[None]]),
            torch.stack([z, w], -1).permute(2, 0, 1).reshape(-1, 3)[1:],
            z[torch.tensor([2, 0, -1])][:, ::2].flip(1),
            z[:, None].expand(-1, 2, -1) + 0,
            torch.view_as_complex(torch.view_as_real(z).flip(-1)),
        )

    check_complex(model)


def test_writes_to_parts():
    def model(z, w, r):
        out = torch.zeros_like(z)
        out[1:, :2] = z[:2, :2] * w[1:, :2]
        out.real.add_(r)
        out.imag[0] = 3
        torch.view_as_real(out)[2, :, 0] *= 2
        return out

    check_complex(model, dialects=("default",))


def test_complex_weights():
    layers = nn.Sequential(nn.Conv1d(2, 4, 3, dtype=torch.complex64), nn.Linear(6, 3, dtype=torch.complex64))
    check(layers, crandn(2, 2, 8), ranges=[{0: (1, 8)}], others=[(crandn(5, 2, 8),)])


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_magnitudes_whose_squares_do_not_fit(scale):
    check(lambda z, w: (z.abs() / scale, z / w), crandn(8) * scale, crandn(8) * scale)


def test_angle_on_the_axes_and_at_zero():
    re, im = torch.tensor([0.0, 2, -2, 0, 0, -1, -1]), torch.tensor([0.0, 0, 0, 3, -3, -0.0, 1])
    check(lambda a, b: (torch.complex(a, b).angle(), torch.complex(a, b).abs()), re, im)


def test_a_complex_interface_becomes_pairs():
    z = crandn(4)
    model = transom.convert(export(lambda z: z * 1j, z), convert_to="onnx")
    (result,) = model.predict({model.input_names[0]: z}).values()
    np.testing.assert_allclose(result, torch.view_as_real(z * 1j))
    assert any("view_as_real" in warning for warning in model.report.warnings)
