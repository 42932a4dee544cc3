"""A live module's conditions on sizes and values become branches, errors or refusals."""

import copy
import math
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import transom
from support import Function, as_module, assert_close, load_in_coremltools, onnxruntime_runner, run_torch, to_numpy


def ranged(*shape, **ranges):
    sizes = [transom.RangeDim(*ranges[size], symbol=size) if isinstance(size, str) else size for size in shape]
    return [transom.TensorType(shape=sizes)]


def run(model, *inputs):
    return list(model.predict(dict(zip(model.input_names, to_numpy(inputs), strict=True))).values())


def ops_in(graph):
    """The types of the nodes, with a list for each side of a branch in place of it."""
    return [
        [ops_in(side.g) for side in node.attribute] if node.op_type == "If" else node.op_type
        for node in graph.node
        if node.op_type != "Identity"
    ]


def count_branches(ops):
    return sum(1 + sum(map(count_branches, op)) for op in ops if isinstance(op, list))


@pytest.fixture
def check(tmp_path):
    """Converts to ONNX and Core ML, compares both with the module on each sample, and returns the ONNX file's ops."""

    def check(model, inputs, example, *samples):
        model, path = as_module(model).eval(), tmp_path / "model.onnx"
        options = {"inputs": inputs, "example_inputs": example}
        transom.convert(model, convert_to="onnx", **options).save(path)
        package = transom.convert(model, compute_precision=transom.precision.FLOAT32, **options)
        package.save(tmp_path / "model.mlpackage")
        load_in_coremltools(tmp_path / "model.mlpackage")
        for sample in (example, *samples):
            expected = run_torch(model, [sample])
            assert_close(onnxruntime_runner(path)(to_numpy([sample])), expected)
            assert_close(run(package, sample), expected)
        return ops_in(onnx.load(path).graph)

    return check


def rows(*lengths):
    return [randn(2, length) for length in lengths]


def three_ways(x):
    if x.shape[1] < 4:
        return x.cos()
    return x.flip(1) if x.shape[1] % 3 == 1 else x.cumsum(1)


@pytest.mark.parametrize(
    ("function", "branches"),
    [
        (lambda x: x - x.mean(1, keepdim=True) if x.shape[1] > 1 else x + 1, 1),
        (lambda x: -x if x.shape[1] == 20 else x, 1),
        (lambda x: F.pad(x, (0, 4 - x.shape[1] % 4), value=1.0) if x.shape[1] % 4 else x * 2, 1),
        (lambda x: x.sin() if x.shape[1] / 3 > 4.2 else x, 1),
        (lambda x: x.sin() if int(x.shape[1] * 0.3) > 2 else x, 1),
        (three_ways, 2),
        (lambda x: torch.cat([x[:, i : i + 8].softmax(1) for i in range(0, x.shape[1], 8)], 1), 2),
        (lambda x: torch.cat([part.softmax(1) for part in x.split(12, 1)], 1), 1),
        (lambda x: F.pad(x, (0, math.ceil(x.shape[1] / 8) * 8 - x.shape[1])) / math.sqrt(x.shape[1]), 0),
        (lambda x: x[:, : int((x[0] > 0).sum()) + 1].sum(1) / float(x.abs().max()), 0),
        (lambda x: x[:, :1].squeeze(1) + x.sum(1).squeeze(), 0),
    ],
    ids=["one", "equal", "modulo", "ratio", "float", "several", "range", "split", "math", "data", "squeeze"],
)
def test_each_path_is_captured(check, function, branches):
    ops = check(function, ranged(2, "T", T=(1, 24)), *rows(6, *range(1, 25)))
    assert count_branches(ops) == branches


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.tanh() if x.shape[1] > 8 else torch.tanh(x),
        lambda x: (x[:, -1:] if x.shape[1] > 1 else x).exp(),
        lambda x: (F.pad(x, (0, -x.shape[1] % 8)) if x.shape[1] % 8 else x).exp(),
        lambda x: (x[:, :10] if x.shape[1] > 10 else x).exp(),
        lambda x: x / len(x.T) * int(x.shape[1]) / float(x.shape[1]),
    ],
    ids=["same", "last", "padded", "cut", "builtins"],
)
@pytest.mark.parametrize("example", [8, 13])
def test_a_path_that_computes_the_same_is_no_branch(check, function, example):
    assert count_branches(check(function, ranged(2, "T", T=(1, 24)), *rows(example, 1, 8, 9, 10, 11, 24))) == 0


def test_a_range_from_zero_and_a_loop_over_rows(tmp_path):
    def function(x):
        return torch.stack([row.softmax(0) for row in x]).sum(0) if x.shape[0] > 0 else x.new_ones(3)

    options = {"inputs": ranged("N", 3, N=(0, 4)), "example_inputs": randn(2, 3), "convert_to": "onnx"}
    transom.convert(Function(function).eval(), **options).save(path := tmp_path / "m.onnx")
    for x in (randn(count, 3) for count in range(5)):
        assert_close(onnxruntime_runner(path)([x.numpy()]), [function(x).numpy()])


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.shared, self.last = nn.Linear(64, 256), nn.Linear(256, 256), nn.Linear(256, 64)

    def forward(self, x):
        h = self.first(x).relu()
        h = self.shared(h.sin()).cos() if x.shape[0] > 4 else self.shared(h).tanh()
        return self.last(h).abs()


def test_only_what_differs_is_inside_the_branch(check):
    ops = check(Gated(), ranged("N", 64, N=(1, 9)), randn(3, 64), randn(1, 64), randn(9, 64))
    (position,) = (i for i, op in enumerate(ops) if isinstance(op, list))
    assert "Relu" in ops[:position]
    assert ops[position + 1 :] == ["Gemm", "Abs"]
    assert sorted(map(sorted, ops[position])) == [["Cos", "Gemm", "Sin"], ["Gemm", "Tanh"]]


@pytest.mark.parametrize(
    ("target", "half"), [("onnx", False), ("onnx", True), ("mlprogram", False), ("mlprogram", True)]
)
def test_weights_are_stored_once(tmp_path, target, half):
    model, precision = Gated().eval(), transom.precision.FLOAT16 if half else transom.precision.FLOAT32
    converted = transom.convert(model, inputs=ranged("N", 64, N=(1, 9)), convert_to=target, compute_precision=precision)
    converted.save(tmp_path / ("model.onnx" if target == "onnx" else "model.mlpackage"))
    stored = sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file())
    assert stored < 1.1 * (2 if half else 4) * sum(weight.numel() for weight in model.parameters())


def test_two_sizes_and_enumerated_shapes(check):
    def function(x):
        x = x.T.contiguous() if x.shape[0] > x.shape[1] else x
        return x.mean(1) * math.sqrt(x.shape[1])

    shapes = [(3, 5), (7, 2), (1, 1), (4, 4)]
    check(function, [transom.TensorType(shape=transom.EnumeratedShapes(shapes))], *map(randn, shapes))


def test_sizes_at_which_the_module_raises_stay_a_guard(tmp_path):
    def function(x):
        if x.shape[1] > 8:
            assert x.shape[1] % 2 == 0
            return x * 2
        return x + 1

    transom.onnx.export(Function(function), (randn(2, 4),), path := tmp_path / "m.onnx", dynamic_axes={"input_0": [1]})
    for x in rows(1, 7, 10, 1000):
        assert_close(onnxruntime_runner(path)([x.numpy()]), [function(x).numpy()])
    with pytest.raises(Exception, match="Reshape"):
        onnxruntime_runner(path)([np.ones((2, 9), np.float32)])


def test_outputs_of_another_rank_make_the_model_fail_there():
    model = transom.convert(Function(torch.squeeze).eval(), inputs=ranged("N", 3, N=(1, 5)), convert_to="onnx")
    assert any("another rank" in warning for warning in model.report.warnings)
    with pytest.raises(transom.Error, match="N must not be 1"):
        run(model, randn(1, 3))


def test_too_many_paths_are_refused_with_a_range_that_works():
    model = Function(lambda x: sum(x[:, i : i + 16].sum(1) ** 2 for i in range(0, x.shape[1], 16))).eval()
    with pytest.raises(transom.Error, match=r"test_branches.py:\d+ takes another path .* T in 17\.\.32"):
        transom.convert(model, inputs=ranged(2, "T", T=(1, 4096)), example_inputs=randn(2, 20))
    assert transom.convert(model, inputs=ranged(2, "T", T=(17, 32)), example_inputs=randn(2, 20)).report.verified


def by_value(x):
    if x.max() > 5:
        x = x / x.max()
    if x.sum().item() < 0:
        return x.sin() if x.shape[1] > 4 else x.cos()
    return x.tanh()


def test_conditions_on_values_become_branches(check):
    samples = [sign * (gain + x.abs()) for x in rows(2, 7) for sign in (1, -1) for gain in (0, 9)]
    ops = check(by_value, ranged(2, "T", T=(1, 8)), torch.rand(2, 3), *samples, torch.tensor([[6.0], [-20]]))
    assert count_branches(ops) > 2


def test_a_condition_on_weights_is_no_branch(check):
    module = Function(lambda x: x * 2 if module.flag.any() else x[torch.randperm(2)])
    module.register_buffer("flag", torch.ones(3))
    assert check(module, None, randn(2, 3)) == ["Mul"]


def raises_on_large(x):
    if x.max() > 50:
        raise ValueError("too large")
    return x + 1


def clamps_often(x):
    for _ in range(6):
        x = x.clamp(max=50) if x.max() > 50 else x + 1
    return x


@pytest.mark.parametrize("function", [raises_on_large, clamps_often])
def test_the_side_of_a_condition_on_values_that_is_not_captured_fails(tmp_path, function):
    model = transom.convert(Function(function).eval(), example_inputs=randn(2, 3), convert_to="onnx", verify=False)
    model.save(path := tmp_path / "m.onnx")
    x = randn(2, 3)
    assert_close(onnxruntime_runner(path)([x.numpy()]), [function(x).numpy()])
    with pytest.raises(Exception, match="Reshape"):
        onnxruntime_runner(path)([x.numpy() + 99])
    with pytest.raises(transom.Error):
        run(model, x + 99)


def halves_until_small(x):
    while x.abs().max() > 1:
        x = x / 2
    return x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (halves_until_small, "runs as often as the data says"),
        (lambda x: sum(x * k for k in x.argmax(1).unique().tolist()), "into Python numbers"),
        (lambda x: torch.from_numpy(np.sort(x.numpy())) + x, "into Python numbers"),
    ],
)
def test_python_that_works_on_values_is_refused(function, message):
    with pytest.raises(transom.Error, match=rf"test_branches.py:\d+ .*{message}"):
        transom.convert(Function(function).eval(), example_inputs=3 * randn(2, 3))


class Rotary(nn.Module):
    """Registers a longer table when it needs one."""

    def __init__(self):
        super().__init__()
        self.longest = 8
        self.register_buffer("angles", torch.arange(8.0) / 8, persistent=False)

    def forward(self, x):
        if x.shape[1] > self.longest:
            self.longest = x.shape[1]
            self.register_buffer("angles", torch.arange(x.shape[1]) / x.shape[1], persistent=False)
        return x * self.angles[: x.shape[1]].cos()


def test_a_table_that_grows_is_that_of_a_first_call():
    module = Rotary().eval()
    model = transom.convert(module, inputs=ranged(2, "T", T=(1, 32)), convert_to="onnx")
    assert (module.longest, len(module.angles)) == (8, 8)
    for x in rows(32, 9, 8):
        assert_close(run(model, x), run_torch(Rotary(), [x]))


def test_a_buffer_that_one_path_writes_and_another_reads_is_state():
    def function(x):
        if x.shape[1] > 1:
            module.kept.copy_(x[:, :1])
            return x * 2
        return x + module.kept

    module = Function(function).eval()
    module.register_buffer("kept", torch.zeros(2, 1))
    with pytest.raises(transom.Error, match="keeps state between calls"):
        transom.convert(module, inputs=ranged(2, "T", T=(1, 4)))


class Normalized(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Linear(5, 2)

    def forward(self, x):
        h = self.first(x)
        return self.last(self.norm(h) if len(x) > 2 else h.tanh())


def test_training_takes_each_path():
    module = Normalized()
    session = transom.TrainingSession(module, "mse", transom.SGD(0.1), example_inputs=randn(6, 4))
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    for count in (6, 1, 2, 3):
        x, target = randn(count, 4), randn(count, 2)
        optimizer.zero_grad()
        (loss := F.mse_loss(module(x), target)).backward()
        optimizer.step()
        assert session.step(x, target).loss == pytest.approx(loss.item(), 1e-4)
    trained = transom.convert(session, convert_to="onnx")
    for x in (randn(1, 4), randn(5, 4)):
        assert_close(run(trained, x), run_torch(module.eval(), [x]), 1e-4)


def test_training_takes_the_tensors_of_an_object():
    module = Function(lambda batch: module.dense(batch.x * batch.gain))
    module.dense, x, gain, target = nn.Linear(4, 2), randn(1, 4), randn(1, 4), randn(1, 2)
    example = SimpleNamespace(x=randn(8, 4), gain=randn(8, 4))
    session = transom.TrainingSession(module, "mse", transom.SGD(0.1), example_inputs=(example,))
    assert list(session.weights) == ["dense.weight", "dense.bias"]
    expected = F.mse_loss(module(SimpleNamespace(x=x, gain=gain)), target).item()
    assert session.step({"input_0_x": x, "input_0_gain": gain}, target).loss == pytest.approx(expected, 1e-4)


def test_pooling_in_one_dimension_leaves_the_length_flexible():
    model = Function(lambda x: F.max_pool1d(x * 2 if x.shape[2] > 20 else x, 3, 2, ceil_mode=True)).eval()
    converted = transom.convert(model, example_inputs=randn(1, 2, 9), inputs=ranged(1, 2, "n", n=(4, 99)))
    assert converted.report.capture == "export"
    for x in (randn(1, 2, 4), randn(1, 2, 99)):
        np.testing.assert_allclose(*converted.predict({converted.input_names[0]: x}).values(), model(x), atol=0.01)


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared, self.first, self.second, self.third = (nn.Linear(4, 4) for _ in range(4))
        nn.init.zeros_(self.shared.weight)  # So the first steps give the experts gradients of zero.

    def forward(self, x):
        if bool(x[0, 0] > 0):
            x = self.first(x)
        elif bool(x[0, 1] > 0):
            x = self.second(x) + self.first(x)
        else:
            x = self.third(x)
        return self.shared(x)


@pytest.mark.parametrize("accumulation", [1, 2])
@pytest.mark.parametrize(
    ("kind", "settings"), [("AdamW", {"weight_decay": 0.1}), ("SGD", {"momentum": 0.9, "dampening": 0.3})]
)
def test_the_weights_of_a_branch_that_is_not_taken_are_left_alone(kind, settings, accumulation, tmp_path):
    def new_session():
        optimizer = getattr(transom, kind)(0.05, **settings)
        return transom.TrainingSession(script, "mse", optimizer, example_inputs=randn(3, 4), accumulation=accumulation)

    module = Experts()
    script = torch.jit.script(copy.deepcopy(module))
    session, optimizer = new_session(), getattr(torch.optim, kind)(module.parameters(), 0.05, **settings)
    for step, signs in enumerate([(1, 1), (1, 1), (-1, 1), (1, 1), (-1, -1), (-1, -1), (-1, 1), (-1, -1)], 1):
        x, target = randn(3, 4), randn(3, 4)
        x[0, :2] = torch.tensor(signs)
        (F.mse_loss(module(x), target) / accumulation).backward()
        if step % accumulation == 0:
            optimizer.step()
            optimizer.zero_grad()
        session.step(x, target)
        if step == 3:
            session.save_checkpoint(tmp_path / "checkpoint.onnx")
            (session := new_session()).load_checkpoint(tmp_path / "checkpoint.onnx")
    for name, weight in module.named_parameters():
        assert_close([session.weights[name]], [weight.detach().numpy()], 1e-4)
