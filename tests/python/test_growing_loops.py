"""Loops whose tensors and lists change their size, scans, and branches whose sides differ."""

import numpy as np
import pytest
import torch
from onnx_support import agree, floats, model_of, parse, run_onnxruntime, saved
from torch._higher_order_ops.scan import scan

import transom
from support import assert_close, check, coreml_runners, onnxruntime_runner, run_torch, to_numpy


def expect_same(model, *samples, folder, inputs=None):
    options = {"example_inputs": samples[0], "inputs": inputs}
    transom.convert(model, convert_to="onnx", **options).save(file := folder / "m.onnx")
    package = folder / "m.mlpackage"
    transom.convert(model, compute_precision=transom.precision.FLOAT32, **options).save(package)
    for sample in samples:
        wanted = run_torch(model, sample)
        assert_close(onnxruntime_runner(file)(to_numpy(sample)), wanted)
        assert_close(coreml_runners(package)[0](to_numpy(sample)), wanted)


def test_a_tensor_grows_until_a_value_stops_it(tmp_path):
    @torch.jit.script
    def doubling(x: torch.Tensor) -> torch.Tensor:
        while bool(x[-1].abs() < 50) and x.size(0) < 20:
            x = torch.cat([x, 2 * x[-1:] + 1])
        return x

    expect_same(doubling, *((torch.tensor([1.0, last]),) for last in (1, 9, 70, -1)), folder=tmp_path)


def test_a_tensor_shrinks_while_a_list_grows(tmp_path):
    @torch.jit.script
    def peaks(x: torch.Tensor) -> torch.Tensor:
        found: list[torch.Tensor] = []
        while x.numel() > 0:
            found.append(x[0])
            x = x[x > x[0]]
        return torch.stack(found)

    expect_same(peaks, *((torch.randn(9),) for _ in range(4)), folder=tmp_path)


def test_rows_are_collected_for_a_flexible_length(tmp_path):
    @torch.jit.script
    def smoothed(x: torch.Tensor) -> torch.Tensor:
        rows, state = [x[:1]], x[0]
        for i in range(1, x.size(0)):
            state = 0.5 * state + x[i]
            rows.append(state[None])
        return torch.cat(rows)

    inputs = [transom.TensorType(shape=(transom.RangeDim(1, 12), 3))]
    expect_same(smoothed, *((torch.randn(n, 3),) for n in (4, 1, 12)), folder=tmp_path, inputs=inputs)


def test_scan_over_a_flexible_length():
    def running(x):
        return scan(lambda total, row: (total * 0.5 + row, (total + row).tanh()), torch.zeros(3), x)

    others = [(torch.randn(2, 3),), (torch.randn(9, 3),)]
    check(running, torch.randn(5, 3), ranges=[{0: (2, 9)}], others=others, dialects=["default"])


def test_an_onnx_loop_carries_a_growing_tensor():
    body = """body (int64 i, bool go, float[?] so_far) => (bool on, float[?] longer) {
        on = Identity(go)  last = ReduceSum<keepdims = 1>(so_far)  longer = Concat<axis = 0>(so_far, last) }"""
    model = model_of("float[2] x, int64 count", f"y = Loop(count, , x) <body = {body}>", 18)
    agree(model, [floats(2), np.array(3)], [floats(2), np.array(0)])


def test_an_onnx_branch_keeps_the_rank_that_fits_what_follows(tmp_path):
    model = parse(
        """(float[1, 4, frames] x) => (float[1, 1, 3] h) <int64[1] one = {1}, int64[1] two = {2}, int64[1] zero = {0}> {
            shape = Shape(x)  count = Gather(shape, two)  single = Equal(count, one)
            row = If(single) <then_branch = a () => (float[1, 4] flat) { flat = Squeeze(x, two) },
                              else_branch = b () => (float[1, 4, ?] same) { same = Identity(x) }>
            steps = Unsqueeze(row, zero)
            all, h = RNN<hidden_size = 3>(steps, w, r) }""",
        w=floats(1, 3, 4),
        r=floats(1, 3, 3),
    )
    loaded, x = transom.load(saved(model, tmp_path)), floats(1, 4, 1)
    assert_close(list(loaded.predict({"x": x}).values()), run_onnxruntime(model, [x]))
    with pytest.raises(transom.Error):
        loaded.predict({"x": floats(1, 4, 2)})


def test_scripted_sides_of_two_dtypes(tmp_path):
    @torch.jit.script
    def rounded(x: torch.Tensor) -> torch.Tensor:
        y = x.long() if bool(x.sum() > 0) else x * 2
        return y.float() + 1

    expect_same(rounded, (torch.tensor([1.5, 2.5]),), (torch.tensor([-1.25, 0.5]),), folder=tmp_path)


class Scaled(torch.nn.Module):
    def forward(self, x: torch.Tensor, mask: torch.Tensor | None, times: int, shift: float = 1.0) -> torch.Tensor:
        return (x if mask is None else x * mask) * times + shift


def test_none_before_a_given_argument():
    model = transom.convert(torch.jit.script(Scaled()), example_inputs=(torch.ones(2), None, 3), convert_to="onnx")
    assert model.input_names == ["x", "times"]
    assert model.predict({"x": [1, 2], "times": 5})[model.output_names[0]].tolist() == [6, 11]


def test_arguments_are_fixed_by_name(tmp_path):
    scripted, fixed = torch.jit.script(Scaled()), {"mask": None, "times": 4, "shift": 0.5}
    scripted.save(path := tmp_path / "m.pt")
    for source in (scripted, path):
        model = transom.convert(source, example_inputs=(torch.ones(2),), fixed_inputs=fixed)
        assert [y.tolist() for y in model.predict({"x": [1, 2]}).values()] == [[4.5, 8.5]]
    with pytest.raises(transom.Error, match="timez"):
        transom.convert(path, example_inputs=(torch.ones(2),), fixed_inputs={"timez": 1, "mask": None, "times": 1})


def test_an_input_of_any_file_is_fixed(tmp_path):
    source = saved(model_of("float[2] x, float rate", "y = Mul(x, rate)", 18), tmp_path)
    model = transom.convert(source, fixed_inputs={"rate": 3})
    assert model.predict({"x": [1, 2]})["y"].tolist() == [3, 6]
