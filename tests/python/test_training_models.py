"""Models of each format follow PyTorch's training."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn
from training_support import assert_same_weights, follow, sgd

import transom
from support import DIALECTS, Function, assert_close, export, onnxruntime_runner, run_torch, save


def batches(count, shape, classes=3):
    return [(torch.randn(shape), torch.randint(classes, shape[:1])) for _ in range(count)]


def test_a_narrow_resnet18_follows_pytorch_for_ten_steps(tmp_path):
    model = torchvision.models.resnet18()
    model.conv1, model.bn1, model.inplanes = nn.Conv2d(3, 4, 7, 2, 3, bias=False), nn.BatchNorm2d(4), 4
    for stage, width in enumerate((4, 8, 8, 16), 1):
        block = torchvision.models.resnet.BasicBlock
        setattr(model, f"layer{stage}", model._make_layer(block, width, 2, stride=min(stage, 2)))
    model.fc = nn.Linear(16, 3)
    # In float32, a ReLU that rounding flips sends two runs apart, which would hide a small fault.
    model.double()
    data = [(x.double(), target) for x, target in batches(10, (4, 3, 64, 64))]
    path = save(tmp_path / "model.pt2", model, data[0][0])
    session, model = follow(model, path, data, *sgd(0.01, momentum=0.9, weight_decay=1e-4), tolerance=1e-8)
    assert_same_weights(session, model, 1e-8)
    assert session.weights["bn1.num_batches_tracked"] == 10
    assert_close(list(session.evaluate(data[0][0]).outputs.values()), run_torch(model.eval(), data[0][:1]))


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(11, 16, padding_idx=0)
        self.places = nn.Parameter(torch.randn(8, 16))
        layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, activation="gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)
        self.head = nn.Linear(16, 11, bias=False)
        self.head.weight = self.words.weight

    def forward(self, tokens):
        length = tokens.shape[1]
        mask = torch.full((length, length), -torch.inf).triu(1)
        return self.head(self.encoder(self.words(tokens) + self.places[:length], mask, is_causal=True)).transpose(1, 2)


def test_a_transformer_with_tied_weights_follows_pytorch_at_changing_lengths(tmp_path):
    model = LanguageModel()
    data = [(torch.randint(11, (3, 4 + step % 5)), torch.randint(11, (3, 4 + step % 5))) for step in range(10)]
    path = save(tmp_path / "model.pt2", model, data[0][0], ranges=[{1: (2, 8)}])
    session, model = follow(model, path, data, *sgd(0.05, momentum=0.9))
    assert_same_weights(session, model, 1e-4)
    assert "head.weight" not in session.weights


class Small(nn.Module):
    """Has what each format must carry: statistics, tied and frozen weights, and places where gradients stop."""

    def __init__(self, detaches):
        super().__init__()
        self.detaches = detaches
        self.features = nn.Sequential(nn.Conv2d(2, 4, 3, 2), nn.BatchNorm2d(4, momentum=0.3), nn.ReLU(inplace=True))
        self.first, self.second, self.head = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 3)
        self.second.weight = self.first.weight
        self.head.bias.requires_grad_(False)
        self.register_buffer("average", torch.zeros(4))

    def forward(self, x):
        x = self.features(x).mean((2, 3))
        y = self.first(x) * x.detach()
        with torch.no_grad():
            seen = y.detach() if self.detaches else y
            gain = seen.abs().mean() + 1
            if self.training:
                self.average.mul_(0.5).add_(seen.mean(0))
        return self.head(self.second(y) * gain - self.average)


@pytest.mark.parametrize("form", ["module", "default", "functional", "script"])
def test_each_form_of_a_pytorch_model_trains_evaluates_and_converts(form, tmp_path):
    model = Small(detaches=form == "functional")  # Decomposing a program drops no_grad.
    data = batches(3, (4, 2, 7, 7))
    data += batches(1, (3, 2, 7, 7)) if form in ("module", "script") else []
    options = {"example_inputs": data[0][0]} if form in ("module", "script") else {}
    source = model if form == "module" else torch.jit.script(model) if form == "script" else None
    source = source or DIALECTS[form](export(model, data[0][0]))
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    session, trained = follow(model, source, data, *sgd(0.1, momentum=0.5), **options)
    assert_same_weights(session, trained)
    assert all(torch.equal(tensor, before[name]) for name, tensor in model.state_dict().items())
    if not options:
        return  # An exported program has lost the `if`, and would move the average in evaluation too.
    expected = run_torch(trained.eval(), data[0][:1])
    assert_close(list(session.evaluate(data[0][0]).outputs.values()), expected)
    transom.convert(session, convert_to="onnx").save(tmp_path / "model.onnx")
    assert_close(onnxruntime_runner(tmp_path / "model.onnx")([data[0][0].numpy()]), expected)


@pytest.mark.parametrize("form", ["trace", "onnx", "mlprogram", "neuralnetwork"])
def test_other_formats_follow_pytorch(form):
    layers = [nn.Conv2d(2, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16, 8), nn.Tanh()]
    model = nn.Sequential(*layers, nn.Linear(8, 3))
    data = batches(4, (5, 2, 6, 6))
    source = torch.jit.trace(model, data[0][0])
    if form != "trace":
        precision = {"compute_precision": transom.precision.FLOAT32} if form == "mlprogram" else {}
        source = transom.convert(source, convert_to=form, **precision)
    session, model = follow(model, source, data, *sgd(0.1, momentum=0.5))
    assert len(session.weights) == 6
    converted = transom.convert(session, compute_precision=transom.precision.FLOAT32)
    assert_close(
        list(converted.predict({converted.input_names[0]: data[0][0]}).values()), run_torch(model, data[0][:1])
    )


def test_half_precision_weights_take_updates_that_are_too_small_for_them():
    model = nn.Linear(1, 1, bias=False).half()
    nn.init.ones_(model.weight)
    x = torch.ones(1, 1).half()
    session = transom.TrainingSession(export(model, x), "identity", transom.SGD(2**-13))
    for _ in range(8):
        session.step(x)
    assert session.weights["weight"].dtype == np.float16
    assert session.weights["weight"].item() == 1 - 2**-10


class Assorted(nn.Module):
    """Ops whose readers must take care over the gradient."""

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 3, 2, bidirectional=True)
        self.gru = nn.GRU(4, 3)
        self.table = nn.Embedding(5, 4, max_norm=1)
        self.spectrum = nn.Parameter(torch.randn(3, dtype=torch.complex64))
        self.gain = nn.Parameter(torch.randn(4))

    def forward(self, x):
        scaled = x * self.gain
        parts = [
            self.lstm(x)[0],
            self.gru(x)[0],
            self.table(x[..., 0].abs().long().clamp(max=4)),
            torch.fft.irfft(torch.fft.rfft(x) * self.spectrum),
            torch.fake_quantize_per_tensor_affine(scaled, 0.1, 0, -8, 7),
            (scaled - scaled[:1]).norm(dim=-1, keepdim=True),
            F.interpolate(scaled, size=7, mode="linear"),
            F.softplus(scaled * 100) / 100,
        ]
        return torch.cat(parts, -1)


def test_recurrent_complex_and_kinked_ops_follow_pytorch_under_adam():
    model = Assorted()
    data = [(torch.randn(22, 2, 4), torch.randn(22, 2, 33)) for _ in range(3)]
    source = torch.jit.trace(model, data[0][0], check_trace=False)
    session, model = follow(model, source, data, transom.Adam(0.01), lambda p: torch.optim.Adam(p, 0.01), "mse")
    assert_same_weights(session, model, 1e-4)


class Noisy(nn.Module):
    def forward(self, x):
        kept = [F.dropout(x, 0.25, self.training), F.dropout2d(x, 0.25, self.training)]
        kept.append(torchvision.ops.stochastic_depth(x, 0.25, "row", self.training))
        attended = F.scaled_dot_product_attention(x, x, x, dropout_p=0.25 * self.training)
        normal = torch.randn_like(x) if self.training else x
        return *kept, attended, F.alpha_dropout(normal, 0.25, self.training)


def test_random_layers_keep_their_means_and_are_off_in_evaluation(tmp_path):
    x = torch.ones(4000, 2, 2, 2)
    names = [f"output_{position}" for position in range(5)]
    session = transom.TrainingSession(Noisy(), "identity", None, example_inputs=x, outputs=names, gradients="x")
    result = session.step(x)
    elements, channels, rows, attended, alpha = result.outputs.values()
    for dropped, shared_axes in ((elements, ()), (channels, (2, 3)), (rows, (1, 2, 3))):
        np.testing.assert_allclose(np.unique(dropped), [0, 4 / 3], 1e-6)
        assert np.all(np.ptp(dropped, axis=shared_axes) == 0)
        assert abs(dropped.mean() - 1) < 0.04
    assert np.ptp(elements, axis=(2, 3)).any()
    assert abs(attended.mean() - 1) < 0.04 < attended.std()
    assert abs(alpha.mean()) < 0.04
    assert abs(alpha.std() - 1) < 0.04
    np.testing.assert_allclose(result.gradients["x"] * x.numel(), elements, 1e-6)
    assert all(np.all(output == 1) for output in session.evaluate(x).outputs.values())

    session = transom.TrainingSession(export(Noisy(), x), "identity", None)
    with pytest.raises(transom.Error, match="random"):
        session.evaluate(x)
    with pytest.warns(UserWarning, match="cannot run the model"):
        session.save_checkpoint(tmp_path / "checkpoint.onnx")
    first = session.step(x).loss
    session.load_checkpoint(tmp_path / "checkpoint.onnx")
    assert session.step(x).loss == first != session.step(x).loss


def test_inner_tensors_of_an_exported_program_have_values_and_gradients():
    model = nn.Sequential(nn.Linear(3, 4), nn.ReLU(inplace=True), nn.Linear(4, 2))
    x = torch.randn(5, 3)
    session = transom.TrainingSession(export(model, x), "identity", None, outputs="linear", gradients="linear")
    inner = model[0](x)
    (expected,) = torch.autograd.grad(model[2](inner.relu()).mean(), inner)
    result = session.step(x)
    assert_close([result.outputs["linear"], result.gradients["linear"]], [inner.detach().numpy(), expected.numpy()])


class Recurrence(nn.Module):
    """Scripted, its loop and its branch are left to run time."""

    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.GRUCell(2, 4), nn.Linear(4, 3)

    def forward(self, x):
        state = torch.zeros(x.shape[0], 4)
        for time in range(x.shape[1]):
            state = self.cell(x[:, time], state)
        return self.head(state if bool(x.sum() > 0) else state * state)


def test_gradients_pass_through_a_scripted_loop_of_any_length():
    model = Recurrence()
    data = [batch for length in (1, 5, 2, 9, 4, 3) for batch in batches(1, (3, length, 2))]
    inputs = [transom.TensorType(shape=(3, transom.RangeDim(1, 50), 2))]
    assert_same_weights(*follow(model, torch.jit.script(model), data, *sgd(0.5), inputs=inputs))


def test_spectral_and_instance_norms_update_their_buffers():
    convolution = nn.utils.parametrizations.spectral_norm(nn.Conv1d(2, 3, 2))
    model = nn.Sequential(convolution, nn.InstanceNorm1d(3, track_running_stats=True), nn.Flatten(), nn.Linear(12, 3))
    data = batches(3, (4, 2, 5))
    assert_same_weights(*follow(model, export(model, data[0][0]), data, *sgd(0.1)))


def test_smooth_functions_have_their_slopes_at_zero_and_a_target_may_have_a_size_that_depends_on_data():
    def model(x):
        logistic = F.binary_cross_entropy_with_logits(x, torch.ones(3), reduction="none")
        parts = [x.erfc(), x.erfinv(), torch.special.log_ndtr(x), F.logsigmoid(x), x.logaddexp(2 * x), logistic]
        return sum(parts)[x < 0.1][1:]

    x, target = torch.tensor([0.0, 0.0, 0.5], requires_grad=True), torch.tensor([7.0])
    (expected,) = torch.autograd.grad(F.mse_loss(model(x), target), x)
    session = transom.TrainingSession(export(model, x.detach()), "mse", None, gradients="inputs_0")
    assert_close([session.step(x, target).gradients["inputs_0"]], [expected.numpy()])
    with pytest.raises(transom.Error, match="target_size"):
        session.step(x, torch.zeros(2))


class Rounding(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, gradient):
        return gradient


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, gradient):
        return 3 * ctx.saved_tensors[0] ** 2 * gradient


def test_a_custom_backward_must_be_the_derivative():
    data = batches(3, (4, 5))
    model = nn.Sequential(nn.Linear(5, 3), Function(Cube.apply))
    follow(model, model, data, *sgd(0.01), example_inputs=data[0][0])
    model = nn.Sequential(nn.Linear(5, 3), Function(Rounding.apply))
    with pytest.raises(transom.Error, match="the backward of Rounding is not the derivative"):
        follow(model, model, data, *sgd(0.01), example_inputs=data[0][0])
