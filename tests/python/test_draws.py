"""Random ops: their distributions in each target, their verification, and noise as an input."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from onnx_support import model_of, saved

import transom
from support import Function, assert_close, cli, load_in_coremltools, onnxruntime_runner, transom_runner

COUNT = 20_000
WEIGHTS = torch.tensor([0.1, 0.0, 0.6, 0.3])

# Each has its mean and its deviation.
DRAWS = {
    "randn_like": (lambda x: torch.randn_like(x), 0, 1),
    "rand": (lambda x: torch.rand(x.shape) + x, 0.5, 12**-0.5),
    "uniform_": (lambda x: x.clone().uniform_(-3, 1), -1, 4 * 12**-0.5),
    "normal": (lambda x: torch.normal(x + 2, 0.5), 2, 0.5),
    "normal_": (lambda x: torch.empty_like(x).normal_(1, 3), 1, 3),
    "exponential_": (lambda x: torch.empty_like(x).exponential_(2), 0.5, 0.5),
    "geometric_": (lambda x: torch.empty_like(x).geometric_(0.25), 4, 12**0.5),
    "cauchy_": (lambda x: torch.empty_like(x).cauchy_().atan(), 0, np.pi / 12**0.5),
    "gamma": (lambda x: torch._standard_gamma(x + 0.7), 0.7, 0.7**0.5),
    "beta": (lambda x: torch.distributions.Beta(x + 2, x + 3, validate_args=False).sample(), 0.4, 0.2),
    "randint": (lambda x: torch.randint(-2, 4, x.shape) + x, 0.5, (35 / 12) ** 0.5),
    "bernoulli": (lambda x: torch.bernoulli(x + 0.2), 0.2, 0.4),
    "dropout": (lambda x: F.dropout(x + 1, 0.2, training=True), 1, 0.5),
    "multinomial": (lambda x: torch.multinomial(WEIGHTS + x[:, None], 1)[:, 0].float(), 2.1, 0.69**0.5),
    "without_replacement": (lambda x: torch.multinomial(WEIGHTS + x[:, None], 2)[:, 0].float(), 2.1, 0.69**0.5),
}


@pytest.mark.parametrize("name", DRAWS)
@pytest.mark.parametrize("capture", ["export", "trace"])
def test_each_target_draws_from_the_distribution(name, capture, tmp_path):
    function, mean, deviation = DRAWS[name]
    x = torch.zeros(COUNT)
    model = Function(function).eval()
    model = torch.jit.trace(model, x, check_trace=False) if capture == "trace" else model
    transom.convert(model, example_inputs=(x,), convert_to="onnx").save(file := tmp_path / "m.onnx")
    transom.convert(model, example_inputs=(x,)).save(package := tmp_path / "m.mlpackage")
    load_in_coremltools(package)
    for run in (onnxruntime_runner(file), transom_runner(package)):
        (first,), (second,) = run([x.numpy()]), run([x.numpy()])
        assert first.astype(float).mean() == pytest.approx(mean, abs=0.04 * deviation)
        assert first.astype(float).std() == pytest.approx(deviation, rel=0.05)
        assert abs(np.corrcoef(first, second)[0, 1]) < 0.05


@pytest.mark.parametrize("target", ["onnx", "mlprogram", "neuralnetwork"])
def test_two_draws_of_one_shape_stay_independent(target, tmp_path):
    model, x = Function(lambda x: (x + torch.randn_like(x), x + torch.randn_like(x))), torch.zeros(1, COUNT)
    converted = transom.convert(model.eval(), example_inputs=(x,), convert_to=target)
    results = [converted.predict({converted.input_names[0]: x}).values()]
    if target == "onnx":
        converted.save(tmp_path / "m.onnx")
        results.append(onnxruntime_runner(tmp_path / "m.onnx")([x.numpy()]))
    for first, second in results:
        assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.05


def test_a_permutation_and_a_gumbel_softmax_are_verified():
    model = Function(lambda x: (x[torch.randperm(x.shape[0])], F.gumbel_softmax(x, hard=False))).eval()
    x = torch.randn(7, 3)
    shuffled, shares = transom.convert(model, example_inputs=(x,), convert_to="onnx").predict({"input_0": x}).values()
    assert sorted(shuffled[:, 0]) == sorted(x[:, 0].numpy())
    assert_close([shares.sum(1)], [np.ones(7, np.float32)])


def test_a_scripted_loop_draws_anew_in_each_round():
    @torch.jit.script
    def walk(x: torch.Tensor, steps: int) -> torch.Tensor:
        for _ in range(steps):
            x = x + torch.randn_like(x)
        return x

    model = transom.convert(walk, example_inputs=(torch.zeros(COUNT), 3), convert_to="onnx")
    (end,) = model.predict({"x": np.zeros(COUNT), "steps": 9}).values()
    assert end.std() == pytest.approx(3, rel=0.05)


def test_verification_sees_a_wrong_deviation(tmp_path):
    for name, scale in (("a", 1.0), ("b", 1.1)):
        (tmp_path / name).mkdir()
        saved(model_of("float[9] x", f"n = RandomNormalLike<scale = {scale}>(x)  y = Add(x, n)", 18), tmp_path / name)
    cli("verify", tmp_path / "a/source.onnx", tmp_path / "a/source.onnx")
    failed = cli("verify", tmp_path / "a/source.onnx", tmp_path / "b/source.onnx", status=3)
    assert "the first op that diverges is RandomNormalLike" in failed.stderr


@pytest.mark.parametrize("target", ["onnx", "mlprogram", "coreai"])
def test_noise_becomes_an_input(target):
    model, x = Function(lambda x: x + 2 * torch.randn_like(x) + torch.rand(3)).eval(), torch.randn(4, 3)
    shape = transom.TensorType("x", (transom.RangeDim(1, 9), 3))
    converted = transom.convert(model, inputs=[shape], example_inputs=(x,), convert_to=target, noise_as_input=True)
    assert converted.input_names == ["x", "noise", "noise_1"]
    normal, uniform = torch.randn(4, 3), torch.rand(3)
    found = converted.predict({"x": x, "noise": normal, "noise_1": uniform})
    assert_close(list(found.values()), [(x + 2 * normal + uniform).numpy()], 3e-3)


def test_core_ai_names_the_cure():
    with pytest.raises(transom.Error, match="noise_as_input"):
        transom.convert(Function(torch.rand_like).eval(), example_inputs=(torch.ones(2),), convert_to="coreai")


def test_a_model_that_seeds_itself_is_refused():
    def fixed_noise(x):
        torch.manual_seed(3)
        return x + torch.randn_like(x)

    with pytest.raises(transom.Error, match="sets the seed"):
        transom.convert(Function(fixed_noise).eval(), example_inputs=(torch.ones(2),))


def test_conversion_leaves_the_generator_alone():
    before = torch.get_rng_state()
    transom.convert(Function(torch.randn_like).eval(), example_inputs=(torch.ones(2),))
    assert torch.equal(before, torch.get_rng_state())
