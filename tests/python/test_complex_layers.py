"""The complex layers of the builder, judged by the cplxmodule package."""

import numpy as np
import pytest
import torch
from cplxmodule import Cplx, cplx
from cplxmodule.nn.modules.batchnorm import cplx_batch_norm
from onnx_support import agree, floats, parse, saved
from popart_support import assert_same, compare, declare, prepared, step, weight, weighted_sum

import transom
import transom.popart as popart
from support import assert_close, coreml_runners, onnxruntime_runner

EPSILON, KEPT = 1e-3, 0.75


def on_pairs(function, count):
    """A function of cplxmodule, whose first `count` arguments and whose result have their parts on the last axis."""

    def run(*tensors, **options):
        z = function(*(Cplx(*tensor.unbind(-1)) for tensor in tensors[:count]), *tensors[count:], **options)
        return torch.stack([z.real, z.imag], -1)

    return run


def batch_norm(x, scale, shift, mean, covariance, training):
    """Updates the statistics in place."""
    return on_pairs(cplx_batch_norm, 1)(x, mean, covariance, scale, shift, training, 1 - KEPT, EPSILON)


def norm_parameters(channels):
    roots = floats(channels, 2, 2)
    covariance = (roots @ roots.transpose(0, 2, 1) + np.eye(2, dtype=np.float32)).transpose(1, 2, 0).copy()
    return floats(2, 2, channels), floats(2, channels), floats(2, channels), covariance


def test_linear():
    def build(builder, x, w, b):
        return [builder.aiTransom.complexlinear([x, w, b]), builder.aiTransom.complexlinear([x, w])]

    def reference(x, w, b):
        return [on_pairs(cplx.linear, 3)(x, w, b), on_pairs(cplx.linear, 2)(x, w)]

    compare(build, reference, floats(2, 5, 3, 2), floats(4, 3, 2), floats(4, 2), differentiated=3, atol=1e-5)


@pytest.mark.parametrize(("rank", "groups"), [(1, 1), (2, 2), (3, 1)])
def test_convolution(rank, groups):
    def build(builder, *names):
        return [builder.aiTransom.complexconv(names, [2] * rank, groups, pads=[1] * 2 * rank, strides=[2] * rank)]

    def reference(*tensors):
        return [on_pairs(getattr(cplx, f"conv{rank}d"), 3)(*tensors, stride=2, padding=1, dilation=2, groups=groups)]

    arrays = floats(2, 4, *[5] * rank, 2), floats(6, 4 // groups, *[2] * rank, 2), floats(6, 2)
    compare(build, reference, *arrays, differentiated=3, atol=2e-5)


def test_mod_relu_also_at_zero():
    x = floats(5, 4, 2)
    x[0] = 0
    build = lambda builder, *names: [builder.aiTransom.modrelu(names)]  # noqa: E731
    reference = lambda *tensors: [on_pairs(cplx.modrelu, 1)(*tensors)]  # noqa: E731
    compare(build, reference, x, np.float32([0.5, 1, 2, -0.25]), differentiated=2, atol=1e-5)


@pytest.mark.parametrize("shape", [(9, 3), (4, 3, 5), (2, 3, 4, 2)])
@pytest.mark.parametrize("training", [False, True])
def test_batch_norm(shape, training):
    def build(builder, *names):
        return builder.aiTransom.complexbatchnormalization(names, 3 if training else 1, EPSILON, KEPT)

    def reference(*tensors):
        return [batch_norm(*tensors, training), *(tensors[3:] if training else ())]

    correlated = floats(*shape, 2) @ np.float32([[2, 1], [0, 1]]) + 1
    compare(build, reference, correlated, *norm_parameters(3), differentiated=3, atol=1e-5)


def test_complex_arrays_serve_as_well_as_pairs():
    x, w = (floats(*shape, 2).view(np.complex64)[..., 0] for shape in ((5, 3), (4, 3)))
    builder = popart.Builder()
    inputs = declare(builder, x)
    y = builder.aiTransom.complexlinear([*inputs, builder.addInitializedInputTensor(w)])
    assert_same(step(prepared(builder, [y]), inputs), [x @ w.T])


def test_a_network_is_trained_and_exported(tmp_path):
    start = [floats(3, 2, 3, 2), *norm_parameters(3), np.float32([0.3]), floats(2, 6, 2)]
    builder = popart.Builder()
    x, ops = builder.addInputTensor("FLOAT", [4, 2, 8, 2]), builder.aiTransom
    names = [builder.addInitializedInputTensor(array) for array in start]
    y = ops.complexbatchnormalization([ops.complexconv([x, names[0]]), *names[1:5]], 3, EPSILON, KEPT)[0]
    y = ops.complexlinear([ops.modrelu([y, names[5]]), names[6]])
    builder.addOutputTensor(y)
    batches, weights = floats(4, 4, 2, 8, 2), floats(4, 3, 2, 2)
    session = prepared(builder, [y], weighted_sum(builder, [y], [weights]), popart.ConstSGD(0.01, 0.1), batches=4)
    step(session, {x: batches})

    twins = [torch.tensor(array, requires_grad=index not in (3, 4)) for index, array in enumerate(start)]

    def twin(batch, training):
        z = batch_norm(on_pairs(cplx.conv1d, 2)(torch.tensor(batch), twins[0]), *twins[1:5], training)
        return on_pairs(cplx.linear, 2)(on_pairs(cplx.modrelu, 1)(z, twins[5]), twins[6])

    optimizer = torch.optim.SGD([tensor for tensor in twins if tensor.requires_grad], 0.01, weight_decay=0.1)
    for batch in batches:
        optimizer.zero_grad()
        twin(batch, True).backward(torch.tensor(weights))
        optimizer.step()
    assert_same([weight(session, name) for name in names], twins, atol=1e-5)

    session.modelToHost(tmp_path / "trained.onnx")
    trained = transom.TrainingSession(tmp_path / "trained.onnx", None, None)
    transom.convert(trained, convert_to="onnx").save(tmp_path / "m.onnx")
    transom.convert(trained, compute_precision=transom.precision.FLOAT32).save(tmp_path / "m.mlpackage")
    for run in [onnxruntime_runner(tmp_path / "m.onnx"), *coreml_runners(tmp_path / "m.mlpackage")]:
        assert_close(run([batches[0]]), [twin(batches[0], False).detach().numpy()], 2e-5)


def stored(version):
    model = parse(
        "(float[n, 3, t, 2] x) => (float[n, 3, t, 2] y) {"
        " y = ai.transom.ComplexBatchNormalization<epsilon = 0.001>(x, scale, shift, mean, covariance) }",
        **dict(zip(["scale", "shift", "mean", "covariance"], given := norm_parameters(3), strict=True)),
    )
    model.opset_import.add(domain="ai.transom", version=version)
    return model, [torch.tensor(array) for array in given]


def test_the_first_version_of_the_domain_converts_at_flexible_sizes(tmp_path):
    model, given = stored(1)
    expected = lambda x: [batch_norm(torch.tensor(x), *given, False).numpy()]  # noqa: E731
    agree(model, (floats(2, 3, 7, 2),), (floats(1, 3, 20, 2),), expected=expected)
    with pytest.raises(transom.Error, match="needs a newer Transom"):
        transom.load(saved(stored(2)[0], tmp_path))
