"""TorchScript files: traced, scripted and frozen."""

import enum
import math
import pickle
import zipfile
from typing import NamedTuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn, randn

import transom
from support import assert_close, cli, run_torch, runners_for, to_numpy


def flexible(*shape, dtype=None):
    """Each string is a size from 2 to 32."""
    sizes = [transom.RangeDim(2, 32, default=6, symbol=size) if isinstance(size, str) else size for size in shape]
    return transom.TensorType(shape=sizes, dtype=dtype)


@pytest.fixture
def save(tmp_path):
    def save(script):
        torch.jit.save(script, str(tmp_path / "model.pt"))
        return tmp_path / "model.pt"

    return save


@pytest.fixture
def check(save):
    def check(script, inputs, *samples):
        runners = runners_for(save(script), inputs)
        for sample in samples:
            expected = run_torch(script, sample)
            for run in runners:
                assert_close(run(to_numpy(sample)), expected)

    return check


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(True), nn.Dropout())
        self.head = nn.Linear(4, 5)
        self.norm = nn.LayerNorm(5)
        self.features[1].running_mean.normal_()

    def forward(self, x):
        y = F.interpolate(F.max_pool2d(self.features(x), 2), scale_factor=2.0)
        n, c, h, w = y.shape
        y = y.permute(0, 2, 3, 1).reshape(n, h * w, c) / math.sqrt(4)
        y[:, 1:] += 1
        first, second = y.chunk(2, dim=2)
        return self.norm(self.head(y)).softmax(1), first * second * (h // 2) / w


@pytest.mark.parametrize("kind", ["trace", "script", "frozen"])
def test_a_network_at_any_size(check, kind):
    net = Net().eval()
    script = torch.jit.trace(net, randn(2, 3, 6, 6)) if kind == "trace" else torch.jit.script(net)
    script = torch.jit.freeze(script) if kind == "frozen" else script
    check(script, [flexible("N", 3, "H", "W")], (randn(2, 3, 6, 6),), (randn(3, 3, 9, 4),))


def test_sizes_stay_symbolic_through_a_trace(save):
    def model(x):
        h, w = x.shape
        return x[: (h + 1) // 2].reshape(-1, 1).expand(-1, (w * 1.5).floor().long()) + torch.arange(h).sum()

    graph = cli(
        "inspect", save(torch.jit.trace(model, randn(4, 4), check_trace=False)), "--input", "x:HxW", "--graph"
    ).stdout
    assert "item(" not in graph
    assert "(3*W)//2]" in graph


def test_traced_numbers_do_not_widen(save):
    script = torch.jit.trace(
        lambda x, i: (x * 0.1, i + 1, i * 0.5, x.sum() * 0.1), (randn(3).half(), torch.ones(3).int())
    )
    outputs = transom.load(save(script)).predict({"x": np.ones(3, np.float16), "i": np.ones(3, np.int32)})
    assert [output.dtype for output in outputs.values()] == [np.float16, np.int32, np.float32, np.float16]


class Mode(enum.Enum):
    ADD = 1
    MUL = 2


class Pair(NamedTuple):
    low: Tensor
    high: Tensor


class Box:
    def __init__(self, value: Tensor):
        self.value = value

    def doubled(self):
        return self.value * 2


class Language(nn.Module):
    scale: torch.jit.Final[float] = 1.5

    def __init__(self):
        super().__init__()
        self.mode, self.names, self.table = Mode.MUL, ["a\n", "b"], {"a\n": 2, "b": 3}
        self.layers = nn.ModuleDict({"first": nn.Linear(4, 4), "second": nn.Tanh()})

    def forward(self, x: Tensor, bias: Tensor | None = None, power: int = 2):
        found: dict[str, Tensor] = {}
        for name, layer in self.layers.items():
            x = found[name] = layer(x)
        parts = [x * self.table[name] + int(name in self.table) for name in self.names]
        for i in range(7, 0, -3):
            if i == 4:
                continue
            found["step%d" % i] = x + i**0.5 + max(i, 3) % 2  # noqa: UP031
            parts.append(found[f"step{i}"])
        with torch.no_grad():
            y = torch.stack(parts[1:]).sum(0) if self.mode == Mode.MUL else x
        if bias is not None:
            y = y + bias
        y.unsqueeze_(0)
        return Pair(
            Box(y).doubled() ** power, found["first"] * self.scale / len(x) + torch.tensor([1, 2, 3, x.size(0)])
        )


def test_the_language(check, save):
    script = torch.jit.script(Language().eval())
    check(script, [flexible("N", 4)], (randn(2, 4),), (randn(5, 4),))
    converted = transom.convert(save(script), inputs=[flexible(3, 4), flexible(4)], convert_to="onnx")
    assert (converted.input_names, converted.output_names) == (["x", "bias"], ["low", "high"])


def branches(x: Tensor):
    y, scale, count = x.clone(), 1.0, 1
    if x.sum() > 0:
        y[0] = 5
        scale, count = 2.5, 2
    elif x.size(0) % 2 == 1:
        return x.cos(), x[:1]
    if x.size(0) > 40:
        raise ValueError("too long")
    return y * scale, x[:count]


def counted_loop(x: Tensor):
    total, state = torch.zeros(1), (x[0], x[0] * 0)
    rows: list[Tensor] = []
    seen = torch.zeros_like(x)
    for i, row in enumerate(x.unbind(0)):
        state = (torch.tanh(state[0] + row), state[0] * i)
        total = total + state[1]
        seen[i] += state[0]
        rows.append(state[1])
    return total, torch.stack(rows, 1), seen


def loop_with_exits(x: Tensor):
    rounds = 0
    while rounds < 50:
        rounds += 1
        x = x * 1.5
        if x.abs().max() > 20:
            break
        if x.min() < -10:
            return x - 1
    return x + rounds


@pytest.mark.parametrize("function", [branches, counted_loop, loop_with_exits])
def test_control_flow(check, function):
    samples = [(sign * torch.rand(length, 3),) for sign in (1, -1) for length in (4, 7)]
    check(torch.jit.script(function), [flexible("N", 3)], *samples)


def changes_rank(x: Tensor):
    return x[0] if x.sum() > 0 else x


def writes_to_either(x: Tensor):
    y = x.exp()
    either = y if x.sum() > 0 else -y
    either.add_(1)
    return y


def writes_to_a_possible_copy(x: Tensor):
    y = x.flip(0)
    y.reshape(-1).zero_()
    return y


def never_ends(x: Tensor):
    n = 1
    while n > 0:
        n = 1
    return x


def asserts(x: Tensor):
    assert x.dim() == 3, "needs a batch"
    return x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (changes_rank, "one rank on both sides"),
        (writes_to_either, "earlier in-place op"),
        (writes_to_a_possible_copy, "earlier in-place op"),
        (never_ends, "does not end"),
        (asserts, r"test_script.py:\d+.*needs a batch"),
    ],
)
def test_refusals(save, function, message):
    with pytest.raises(transom.Error, match=message):
        transom.convert(save(torch.jit.script(function)), inputs=[flexible(4, 3)])


class Unsupported(nn.Module):
    def forward(self, x):
        return torch.linalg.eigvals(x).real + torch.special.airy_ai(x)


@pytest.mark.parametrize("traced", [True, False])
def test_all_unsupported_ops_are_listed(save, traced):
    model = nn.Sequential(Unsupported(), nn.Unflatten(0, (1, 1)), Unsupported()).eval()
    script = torch.jit.trace(model, randn(1, 1)) if traced else torch.jit.script(model)
    errors = cli("convert", save(script), "-o", save(script).with_suffix(".onnx"), "--input", "x:1x1", status=1).stderr
    line = Unsupported.forward.__code__.co_firstlineno + 1
    for op in ("linalg_eigvals", "special_airy_ai"):
        assert f"aten.{op} in 0 at {__file__}:{line} (2 times in all)" in errors


def test_where_shapes_come_from(save):
    path = save(torch.jit.script(nn.Tanh().eval()))
    output = path.with_suffix(".onnx")
    assert "--input input:1x3x224x224" in cli("convert", path, "-o", output, status=1).stderr
    np.save(path.with_name("x.npy"), np.ones((2, 5), np.float32))
    cli("convert", path, "-o", output, "--sample", path.with_name("x.npy"))
    assert "float32[2, 5]" in cli("inspect", output).stdout
    cli("verify", path, output)

    class Nested(nn.Module):
        def forward(self, pair, extra):
            return {"sum": pair[0] + pair[1] * extra["w"]}

    traced = torch.jit.trace(Nested(), ((randn(2), randn(2)), {"w": randn(1)}), strict=False)
    model = transom.convert(save(traced), convert_to="onnx")
    assert (model.input_names, model.output_names) == (["pair_0", "pair_1", "extra_w"], ["sum"])


def test_a_size_that_the_trace_holds_fixed_is_refused(save):
    script = torch.jit.trace(lambda x: x.reshape(int(x.shape[0]), 1), randn(6))
    with pytest.raises(transom.Error, match="only runs where N == 6"):
        transom.convert(save(script), inputs=[flexible("N")])


def test_training_mode_is_converted_with_a_warning(save):
    norm, x = nn.BatchNorm1d(3, momentum=None), randn(5, 3)
    model = transom.convert(save(torch.jit.script(norm)), inputs=[flexible(5, 3)], convert_to="onnx")
    assert "each batch's own statistics" in model.report.warnings[0]
    assert_close(list(model.predict({"input": x}).values()), run_torch(norm, [x]))


def test_state_between_calls_is_refused(save):
    class Delay(nn.Module):
        def __init__(self):
            super().__init__()
            self.last = torch.zeros(3)

        def forward(self, x):
            last, self.last = self.last, x
            return last + x

    with pytest.raises(transom.Error, match="keeps state between calls, in last"):
        transom.convert(save(torch.jit.script(Delay().eval())), inputs=[flexible(3)])


def test_the_hooks_of_the_root_run(check):
    def before(self, inputs: tuple[Tensor]) -> tuple[Tensor]:
        return (inputs[0] + 1,)

    def after(self, inputs: tuple[Tensor], output: Tensor):
        return output * inputs[0]

    model = nn.Tanh().eval()
    model.register_forward_pre_hook(before)
    model.register_forward_hook(after)
    check(torch.jit.script(model), [flexible(3)], (randn(3),))


def rewritten(path, change):
    """A copy of an archive, with `change` applied to the name and contents of each entry."""
    copy = path.with_name("changed.pt")
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(copy, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return copy


def test_unknown_globals_are_refused_by_name(save):
    path = save(torch.jit.trace(nn.Linear(2, 2), randn(2)))
    changed = rewritten(path, lambda name, data: pickle.dumps(math.sqrt, 2) if name.endswith("/data.pkl") else data)
    with pytest.raises(transom.Error, match=r"data\.pkl: .*math\.sqrt"):
        transom.load(changed)


def test_damaged_code_and_data_give_errors(save):
    path = save(torch.jit.script(Language().eval()))
    random, refused = np.random.default_rng(0), 0

    def damage(name, data):
        if not name.endswith((".py", "pkl")) or random.random() < 0.7:
            return data
        at, source = random.integers(len(data), size=2)
        return data[:at] + data[source : source + random.integers(8)] + data[at + random.integers(8) :]

    for _ in range(150):
        try:
            transom.load(rewritten(path, damage)).predict({"x": np.ones((2, 4), np.float32)})
        except transom.Error:
            refused += 1
    assert refused > 50
