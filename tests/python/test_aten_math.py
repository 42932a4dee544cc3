"""Special functions, bit operations and linear algebra, which no target has and which are built from simpler ops."""

import math

import numpy as np
import pytest
import torch
from torch import linalg, randn, special, tensor

import transom
from support import check, export, run_torch

DEFAULT = ("default",)
EDGES = tensor([0.0, -0.0, 1, -1, 2, 0.5, -2.5, 1e-5, -1e-5, 0.999, 3.7, -6.3, 12, math.inf, -math.inf, math.nan])
SPECIAL_FUNCTIONS = "erfc erfcx erfinv ndtri log_ndtr gammaln digamma i0 i0e i1 i1e"


def test_special_functions_at_their_edges():
    names = f"{SPECIAL_FUNCTIONS} sinc entr logit".split()
    check(lambda x: [getattr(special, name)(x).atan() for name in names], EDGES, dialects=DEFAULT)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float64, 1e-12)])
def test_special_functions_keep_their_relative_accuracy(tmp_path, dtype, tolerance):
    def model(x, p):
        wide = [getattr(special, name)(x * 1e3) for name in ("erfcx", "gammaln", "i0e", "i1e")]
        tails = special.erfc(x), special.log_ndtr(-9 * x), special.log_ndtr(x), special.ndtri(p**4), special.erfinv(p)
        return *wide, *tails, special.digamma(x + 2), special.gammaln(x), special.i1(-x)

    inputs = torch.logspace(-6, 0.9, 200, dtype=dtype), torch.logspace(-8, -0.001, 200, dtype=dtype)
    torch.export.save(export(model, *inputs), tmp_path / "model.pt2")
    loaded = transom.load(tmp_path / "model.pt2")
    results = loaded.predict(dict(zip(loaded.input_names, (x.numpy() for x in inputs), strict=True)))
    for index, (got, want) in enumerate(zip(results.values(), run_torch(model, inputs), strict=True)):
        np.testing.assert_allclose(got, want, rtol=tolerance, err_msg=f"output {index}")


def test_pairs_of_unusual_numbers():
    def model(x, y):
        names = "fmax fmin logaddexp logaddexp2 xlogy isclose heaviside"
        pairs = [getattr(torch, name)(x[:, None], y) for name in names.split()]
        parts = *x.frexp(), x.signbit(), x.isposinf(), x.logit(0.1), torch.copysign(x[:, None], y[:-1])
        return *pairs, *parts, torch.ldexp(x, torch.arange(16) - 8), torch.isclose(x, y, equal_nan=True)

    check(model, EDGES, EDGES.clone(), dialects=DEFAULT)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32])
def test_bits(dtype):
    limits = torch.iinfo(dtype)
    x = tensor([0, 1, 6, 77, 90, limits.max, limits.min, limits.min + 1, limits.min // 3], dtype=dtype)
    counts = tensor([0, 1, 3, limits.bits - 2, limits.bits - 1, limits.bits, 100], dtype=dtype)

    def model(x, counts):
        y = x[:, None]
        masks = x & 0x5A, x | 12, x ^ 1, x & limits.max, x & (limits.min + 16)
        return x & y, x | y, x ^ y, ~x, *masks, y << counts, y >> counts, x << 2, x >> 4

    check(model, x, counts, dialects=DEFAULT)


def test_int64_bits_and_divisors():
    def model(x, y):
        return x & y, x | -4, x ^ y, x >> 3, x << 2, 1 << y.abs(), torch.gcd(x, y), torch.lcm(x, y)

    check(model, tensor([0, -18, 35, 1071, -7, 0]), tensor([0, 12, -14, 21, -7, 5]), dialects=DEFAULT)


def well_conditioned(*shape, dtype=torch.float32):
    """Its large entries lie on the antidiagonal, so it cannot be eliminated without exchanging rows."""
    return randn(*shape, dtype=dtype) * 0.2 + 2 * torch.eye(shape[-1]).flip(0)


def systems(a, b):
    positive = a @ a.mH
    factor = linalg.cholesky(positive, upper=True)
    solutions = linalg.solve(a, b), linalg.solve(a, b[:, 0]), linalg.solve(a, b.mT[None], left=False)
    triangular = linalg.solve_triangular(positive, b, upper=False), torch.cholesky_solve(b, factor, upper=True)
    return linalg.inv(a), a.det(), *linalg.slogdet(a), *solutions, factor, *triangular, *linalg.lu_factor(a)


def test_linear_systems_of_a_fixed_size():
    check(systems, well_conditioned(2, 3, 3), randn(3, 2))


@pytest.mark.parametrize("dtype", [torch.float32, torch.cfloat])
def test_systems_from_their_factors(dtype):
    def model(a, b):
        factors = linalg.lu_factor(a)
        ways = [{"left": left, "adjoint": adjoint} for left in (False, True) for adjoint in (False, True)]
        solutions = [linalg.lu_solve(*factors, b if way["left"] else b.mT, **way) for way in ways]
        return *solutions, *linalg.lu(a), *torch.lu_unpack(factors[0][:, :, :3], factors[1][:, :3])

    check(model, randn(2, 4, 4, dtype=dtype), randn(4, 2, dtype=dtype), dialects=DEFAULT, tolerance=1e-4)


def test_linear_systems_of_any_size():
    ranges = [{0: (2, 4), 1: (3, 32), 2: (3, 32)}, {0: (3, 32)}]
    others = [(well_conditioned(3, 9, 9), randn(9, 2))]

    def model(a, b):
        return linalg.inv(a), a.det(), linalg.solve(a, b[None]), linalg.cholesky(a @ a.mT), linalg.matrix_power(a, -3)

    check(model, well_conditioned(2, 4, 4), randn(4, 2), ranges=ranges, others=others, dialects=DEFAULT)


def test_complex_linear_algebra():
    def model(a, b):
        return *systems(a, b), linalg.svdvals(b), a.matrix_exp()

    check(model, well_conditioned(2, 2, dtype=torch.cfloat), randn(2, 3, dtype=torch.cfloat), dialects=DEFAULT)


def test_singular_matrices_are_reported():
    def model(a):
        return a.det(), *linalg.slogdet(a), a.logdet(), linalg.inv_ex(a).info, linalg.cholesky_ex(a).info

    matrices = tensor([[[1.0, 2], [2, 4]], [[0, 0], [0, 1]], [[0, 1], [1, 0]], [[2, 1], [1, 2]]])
    check(model, matrices, dialects=DEFAULT)


def test_norms_and_functions_of_matrices():
    def model(x):
        norms = [linalg.matrix_norm(x, order, dim=(2, 1)) for order in ("fro", "nuc", 1, -1, 2, -2, math.inf)]
        square = x[:, :3, :3]
        distances = torch.cdist(x, x[0] + 1), torch.cdist(x, x[0], p=1), x.dist(x[0], 3), x.renorm(2, 1, 2.5)
        return *norms, *distances, (square * 3).matrix_exp(), linalg.vander(x[0], N=4), linalg.norm(x[0], 1)

    check(model, randn(2, 5, 3), dialects=DEFAULT)


def test_products_and_diagonals():
    def model(x, v):
        products = (
            torch.kron(x, x[:2]),
            linalg.cross(x, v[None]),
            x.addr(x[:, 0], v, beta=2),
            linalg.multi_dot([x.T, x, v]),
        )
        diagonals = x.diag(-1), x[:, 0].diag(2), x.diag_embed(-1, 2, 0), x.trace(), x.clone().fill_diagonal_(7)
        return (
            *products,
            *diagonals,
            torch.block_diag(x, v),
            torch.cartesian_prod(x[:, 0], v),
            torch.tril_indices(3, 4, 1),
        )

    check(model, randn(5, 3), randn(3), dialects=DEFAULT)


def test_rounding_to_an_integer_grid():
    def model(x, scales, zeros):
        whole = torch.fake_quantize_per_tensor_affine(x, 0.25, 3, 0, 7)
        return whole, torch.fake_quantize_per_channel_affine(x, scales, zeros, 0, -4, 3)

    check(model, torch.arange(-12, 12).reshape(2, 12) / 8, tensor([0.25, 0.3]), tensor([1, -2]).int(), dialects=DEFAULT)


def test_a_product_by_groups_of_rows():
    def model(x, matrices, ends):
        return torch._grouped_mm(x.bfloat16(), matrices.bfloat16(), ends).float()

    x, matrices = (torch.randint(-3, 4, shape).float() for shape in ((7, 8), (4, 8, 8)))
    check(model, x, matrices, tensor([2, 2, 6, 7]).int(), dialects=DEFAULT)


def test_remainders_of_large_numbers_keep_their_digits():
    x, y = 50_000 * torch.randn(40, 8), torch.rand(40, 8) + 0.05
    check(lambda x, y: (x % y, x.fmod(-y), x % 6.2831855, x % 360, (x * 1e32).fmod(y * 1e35) / 1e35), x, y)
