"""Scans, order statistics, searching, counting, scattering and splitting, at sizes that vary."""

import math
import tempfile
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import randint, randn, tensor

import transom
from support import as_module, assert_close, check, export, mil_ops, run_torch, runners_for

DEFAULT = ("default",)


def check_lines(model, make, longest=40):
    """`make(n)` gives a tensor with n columns. It is traced, since torch.export fixes n for many of these ops."""
    samples = make(6), make(4), make(19)
    with tempfile.TemporaryDirectory() as name:
        source = Path(name, "model.pt")
        torch.jit.trace(as_module(model).eval(), samples[0], check_trace=False).save(str(source))
        runners = runners_for(source, [transom.TensorType(shape=[3, transom.RangeDim(4, longest, default=6)])])
        for sample in samples:
            for run in runners:
                assert_close(run([sample.numpy()]), run_torch(model, [sample]))


def with_ties(n):
    return randint(-2, 3, (3, n)).float()


def with_nan(n):
    x = randn(3, n)
    x[0, 1], x[0, 3], x[1, 2] = math.nan, math.nan, math.nan
    return x


def test_scans_and_differences():
    def model(x):
        coordinates = (x[0].abs() + 1).cumsum(0)
        slopes = *torch.gradient(x), *torch.gradient(x, spacing=(coordinates,), dim=(1,), edge_order=2)
        areas = torch.trapezoid(x, coordinates), torch.cumulative_trapezoid(x, dx=2)
        return x.cumprod(1), *x.cummax(1), *x.cummin(0), (40 * x).logcumsumexp(1), x.diff(2, append=x), *slopes, *areas

    check_lines(model, with_ties)


def test_a_scan_over_a_very_long_axis_is_a_loop():
    check_lines(lambda x: (x.cumprod(1), *x.cummax(1)), with_nan, longest=1 << 24)


def test_order_statistics():
    def model(x):
        methods = "linear", "lower", "higher", "midpoint", "nearest"
        quantiles = [x.quantile(tensor([0, 0.3, 0.5, 1]), 1, interpolation=method) for method in methods]
        return *x.median(1), x.median(), x.kthvalue(2, 1).values, x.mode(1).values, *x.mode(0), *quantiles, x.msort()

    check_lines(model, with_ties)


def test_statistics_that_meet_nan():
    def model(x):
        skipping = *x.nanmedian(1), x.nanquantile(0.4, 1, keepdim=True), x.nansum(1), x.nanmean(0), x.nanmedian()
        return *skipping, *x.median(1), x.quantile(0.4, 1), x.kthvalue(4, 1).values, x.count_nonzero(1)

    check_lines(model, with_nan)


def test_nan_is_the_greatest_value():
    def model(x):
        y = torch.cat([x[:, :1] * 0 + math.inf, x], 1)
        extremes = *y.max(1), *y.min(0), y.amin(1), y.argmax(), *x[1:].topk(2), *x[:2].topk(2, largest=False)
        return *extremes, *y.sort(dim=1, stable=True), *y.sort(dim=1, descending=True, stable=True)

    check_lines(model, with_nan)


def test_searching():
    def model(x):
        edges, order = x.sort(1)
        found = torch.searchsorted(edges, x), torch.searchsorted(x, x + 1, side="right", sorter=order)
        members = torch.isin(x, x[0, :2], invert=True), torch.isin(x, torch.arange(100.0).flip(0))
        return *found, torch.bucketize(x, edges[0], right=True, out_int32=True), *members

    check_lines(model, with_ties)


def test_groups_and_histograms():
    def model(x):
        options = {"return_inverse": True, "return_counts": True}
        groups = *x.unique(**options), *x.sign().unique(dim=1, **options), *x[0].unique_consecutive(**options)
        counts = (x[0] + 2).long().bincount(), (x[0] + 2).long().bincount(x[1], minlength=7), x.histc(3, -1, 2)
        return *groups, *counts, x.histc(4), *x.histogram(4, range=(-2.0, 1.0), weight=x.abs() + 1, density=True)

    check_lines(model, with_ties)


def test_repeating_by_counts():
    def model(x, counts):
        return x.repeat_interleave(counts, 0), torch.repeat_interleave(counts), x.repeat_interleave(counts[1], 1)

    others = [(randn(5, 2), tensor([0, 3, 0, 1, 0]))]
    check(model, randn(3, 2), tensor([2, 1, 3]), ranges=[{0: (2, 8)}] * 2, others=others, dialects=DEFAULT)


def test_scattering_with_reductions():
    def model(x):
        index = (x.abs() * 1.9).long() % 3
        results = [
            x.put(tensor([-1, 2, 2]), x[:, 0], accumulate=True),
            x.take(index - 2),
            x.take_along_dim(index[:1], 1),
        ]
        for own in (True, False):
            for name in ("prod", "mean", "amax", "amin"):
                results.append(x.scatter_reduce(1, index[:2], x + 1, name, include_self=own))
                results.append(x.long().index_reduce(0, tensor([2, 0, 2]), x.long() - 3, name, include_self=own))
        return *results, x.masked_scatter(x[0] > 0, x * 2), (x > 0).nonzero_static(size=9, fill_value=-5)

    check_lines(model, with_ties)


def test_updates_under_a_mask_need_no_size_that_depends_on_data(tmp_path):
    def model(x):
        y, rows, columns = x.clone(), x[:, 0] > 0, x[0] < 1
        y[rows] += x[0]
        y[:, columns] = y[:, columns].sin() * x[:, columns] + x[:, :1]
        y[x > 9] *= 2
        return y

    check(model, with_ties(6), ranges=[{1: (4, 40)}], others=[(with_ties(9),)], dialects=DEFAULT)
    transom.convert(export(model, with_ties(5))).save(tmp_path / "model.mlpackage")
    assert "non_zero" not in {op.op_type for op in mil_ops(tmp_path / "model.mlpackage")}


def test_updates_under_a_mask_that_depend_on_the_order():
    def model(x):
        y, mask = x.clone(), x > 0
        y[mask] = x[mask].cumsum(0)
        z = x.long()
        positive = z > 0
        z[positive] = 12 // z[positive]
        return y, z

    check(model, with_ties(6), ranges=[{1: (4, 40)}], others=[(with_ties(9),)], dialects=DEFAULT)


def test_sums_and_products_of_bools_are_logical():
    def model(x):
        added = x.index_add(0, tensor([1, 1, 0]), x), x.index_put((x[:, 0],), x[1], accumulate=True)
        return *added, x.addr(x[:, 0], x[0]), x.kron(x), x.clamp_max(x[0]), x.square(), x.diff()

    check(model, with_ties(4) > 0, dialects=DEFAULT)


def test_stacks_and_splits():
    def model(x):
        stacks = [stack([x, x[:, :] * 2]) for stack in (torch.hstack, torch.vstack, torch.dstack)]
        splits = *x.tensor_split(3, 1), *x.tensor_split([1, -1], 1), *x.vsplit(3), *x[0].hsplit([2])
        return *stacks, *splits, torch.column_stack([x, x[:, 0]]), *torch.atleast_3d(x[0], x), *torch.where(x > -9)

    check_lines(model, partial(randn, 3))


def test_slices_whose_bounds_depend_on_data():
    def model(x, cuts):
        return *x.tensor_split(cuts, 1), x[cuts[0].item()]

    check(model, randn(3, 6), tensor([1, 4]), others=[(randn(3, 6), tensor([2, 3]))], dialects=DEFAULT)


def test_windows_and_ranges():
    def model(x):
        windows = [
            make(7, periodic)
            for make in (torch.bartlett_window, torch.blackman_window, torch.kaiser_window)
            for periodic in (True, False)
        ]
        return *(x[0, 0] * w for w in windows), torch.logspace(-1, 2, 4, base=3), torch.arange(0, x.shape[1], 0.75)

    check_lines(model, partial(randn, 3))


def test_squeezing_a_size_that_may_be_one_is_guarded(tmp_path):
    program = export(lambda x: x[x > 0].squeeze(0) * 2, tensor([1.0, 2, -3]))
    torch.export.save(program, tmp_path / "model.pt2")
    model = transom.load(tmp_path / "model.pt2")
    with pytest.raises(transom.Error, match="must not be 1"):
        model.predict({model.input_names[0]: tensor([1.0, -2, -3]).numpy()})
