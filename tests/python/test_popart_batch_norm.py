"""Batch norm as PopART's programs expect it."""

import numpy as np
import onnx
import pytest
import torch
from onnx_support import floats
from popart_support import assert_same, compare, declare, prepared, step, weight, weighted_sum
from torch.nn import functional as F

import transom
import transom.popart as popart

EPSILON, KEPT = 1e-3, 0.75


def parameters(*shape, dtype=np.float32):
    """A scale, a shift, a mean and a variance."""
    return [floats(*shape, dtype=dtype) for _ in range(3)] + [np.abs(floats(*shape, dtype=dtype)) + dtype(0.5)]


def frozen(x, scale, shift, mean, variance):
    return [F.batch_norm(x, mean, variance, scale, shift, eps=EPSILON)]


def training(x, scale, shift, mean, variance):
    """The five outputs of ONNX, whose running variance is biased and whose momentum is the share that is kept."""
    y = F.batch_norm(x, None, None, scale, shift, training=True, eps=EPSILON)
    seen_variance, seen_mean = torch.var_mean(x.detach().transpose(0, 1).flatten(1), 1, correction=0)
    return y, mean.lerp(seen_mean, 1 - KEPT), variance.lerp(seen_variance, 1 - KEPT), seen_mean, seen_variance


def layer(count, **attributes):
    return lambda builder, *names: builder.aiOnnx.batchnormalization(names, count, EPSILON, KEPT, **attributes)


@pytest.mark.parametrize("shape", [(4, 3, 5), (4, 3, 2, 5), (2, 3, 2, 4, 3)])
def test_both_modes_at_each_rank(shape):
    x = floats(*shape) * 2 + 1
    compare(layer(1), frozen, x, *parameters(3))
    compare(layer(5), training, x, *parameters(3))
    compare(layer(5), training, x, *parameters(3), differentiated=3, atol=1e-5)


def test_a_constant_channel_has_no_deviation():
    x = np.stack([np.full((2, 4), 3.7, np.float32), floats(2, 4)], 1)
    builder = popart.Builder()
    inputs = declare(builder, x, *(given := parameters(2)))
    y, _, _, mean, variance = step(prepared(builder, layer(5)(builder, *inputs)), inputs)
    assert (mean[0], variance[0]) == (x[0, 0, 0], 0)
    np.testing.assert_allclose(y[:, 0], given[1][0], atol=2e-5)


@pytest.mark.parametrize(("count", "reference", "differentiated"), [(1, frozen, 0), (5, training, 3)])
def test_without_spatial_each_position_has_statistics(count, reference, differentiated):
    def flattened(x, *given):
        y, *statistics = reference(x.flatten(1), *(tensor.flatten() for tensor in given))
        return [y.reshape(x.shape), *(tensor.reshape(x.shape[1:]) for tensor in statistics)]

    arrays = floats(6, 3, 2), *parameters(3, 2)
    compare(layer(count, spatial=0), flattened, *arrays, opset=7, differentiated=differentiated, atol=1e-5)


def test_without_spatial_equals_a_reshaped_layer():
    builder = popart.Builder(opsets={"ai.onnx": 7})
    x, *given = inputs = declare(builder, floats(5, 3, 2), *parameters(3, 2))
    flat = [builder.reshape_const(builder.aiOnnx, [name], [6]) for name in given]
    reshaped = layer(5)(builder, builder.reshape_const(builder.aiOnnx, [x], [5, 6, 1]), *flat)
    results = step(prepared(builder, layer(5, spatial=0)(builder, *inputs) + reshaped), inputs)
    assert_same([array.ravel() for array in results[:5]], [array.ravel() for array in results[5:]])


def test_chained_layers_hand_their_statistics_on():
    def chained(once):
        def run(*context):
            *builder, y, scale, shift, mean, variance = context
            for _ in range(12):
                y, mean, variance, _, _ = once(*builder, y, scale, shift, mean, variance)
            return [y, mean, variance]

        return run

    compare(chained(layer(5)), chained(training), floats(2, 3, 2, 2, 3), *parameters(3), atol=1e-5)


def test_graphcores_own_keeps_an_unbiased_variance():
    def reference(x, scale, shift, mean, variance):
        return F.batch_norm(x, mean, variance, scale, shift, True, 1 - KEPT, EPSILON), mean, variance

    def build(builder, *names):
        return builder.aiGraphcore.batchnormalization(names, 5, EPSILON, KEPT)[:3]

    compare(build, reference, floats(1, 3, 2) * 50, *parameters(3), atol=1e-5)


@pytest.mark.parametrize("detaches", [False, True])
def test_running_statistics_are_updated_and_saved(detaches, tmp_path):
    builder = popart.Builder()
    batches, given = floats(3, 4, 2, 5), parameters(2)
    x = builder.addInputTensor("FLOAT", [4, 2, 5])
    names = [builder.addInitializedInputTensor(array) for array in given]
    held = [builder.aiGraphcore.detach([name]) if detaches else name for name in names[2:]]
    y = layer(5)(builder, x, *names[:2], *held)[0]
    weights = floats(4, 2, 5)
    session = prepared(builder, [y], weighted_sum(builder, [y], [weights]), popart.ConstSGD(0.1, 0.2), batches=3)
    step(session, {x: batches})

    scale, shift, mean, variance = (torch.tensor(array, requires_grad=i < 2) for i, array in enumerate(given))
    optimizer = torch.optim.SGD([scale, shift], 0.1, weight_decay=0.2)
    for batch in torch.tensor(batches):
        optimizer.zero_grad()
        result, mean, variance, _, _ = training(batch, scale, shift, mean, variance)
        result.backward(torch.tensor(weights))
        optimizer.step()
    session.modelToHost(tmp_path / "trained.onnx")
    saved = onnx.load(tmp_path / "trained.onnx").graph.initializer
    assert [tensor.name for tensor in saved] == names
    assert_same([np.float32(tensor.float_data) for tensor in saved], [scale, shift, mean, variance])


def test_inference_changes_nothing():
    builder = popart.Builder()
    inputs, given = declare(builder, floats(2, 3, 4)), parameters(3)
    names = [builder.addInitializedInputTensor(array) for array in given]
    session = prepared(builder, layer(5)(builder, *inputs, *names))
    assert_same(step(session, inputs), step(session, inputs), rtol=0, atol=0)
    assert_same([weight(session, name) for name in names], given, rtol=0, atol=0)


def test_a_frozen_layer_has_to_be_detached():
    builder = popart.Builder()
    inputs = declare(builder, floats(2, 3, 4), *parameters(3))
    (y,) = layer(1)(builder, *inputs)
    with pytest.raises(popart.popart_exception, match="in inference mode during training, it has to be detached first"):
        prepared(builder, [y], builder.aiGraphcore.identityloss([y]))
    loss = builder.aiGraphcore.identityloss([builder.aiGraphcore.detach([y])])
    assert_same(step(prepared(builder, [y], loss), inputs), frozen(*map(torch.tensor, inputs.values())))


def test_detached_statistics_serve_in_inference():
    def build(builder, x, scale, shift, *statistics):
        return layer(1)(builder, x, scale, shift, *(builder.aiGraphcore.detach([name]) for name in statistics))

    compare(build, frozen, floats(2, 3, 4), *parameters(3))


def test_empty_tensors():
    compare(layer(1), lambda x, *_: [x], floats(0, 0, 0, 0), *parameters(0))
    # An empty batch leaves the running statistics alone.
    kept = lambda x, scale, shift, mean, variance: [x, mean, variance]  # noqa: E731
    compare(lambda *given: layer(5)(*given)[:3], kept, floats(0, 3, 2), *parameters(3))


@pytest.mark.parametrize("count", [1, 5])
def test_half_data_with_a_single_precision_variance(count):
    x, given = floats(2, 3, 4, dtype=np.float16) * np.float16(300), parameters(3, dtype=np.float16)
    given[3] = given[3].astype(np.float32)
    builder = popart.Builder()
    inputs = declare(builder, x)
    outputs = layer(count)(builder, *inputs, *map(builder.addInitializedInputTensor, given))
    loss = builder.aiGraphcore.identityloss(outputs[:1]) if count == 5 else None
    wanted = (training if count == 5 else frozen)(*(torch.tensor(array).float() for array in (x, *given)))
    # The variance is beyond the range of float16.
    dtypes = [torch.half, torch.half, torch.float, torch.half, torch.float]
    found = step(prepared(builder, outputs, loss), inputs)
    assert_same(found, [tensor.to(dtype) for tensor, dtype in zip(wanted, dtypes, strict=False)], rtol=1e-3)


@pytest.mark.parametrize(("index", "name"), list(enumerate(["scale", "B", "mean", "var"])))
def test_a_parameter_of_the_wrong_shape_is_named(index, name):
    for shape, spatial, expected in (((3,), 1, "3"), ((3, 2), 0, "3 2")):
        builder, given = popart.Builder(opsets={"ai.onnx": 7}), parameters(*shape)
        given[index] = given[index][:1]
        (y,) = layer(1, spatial=spatial)(builder, *declare(builder, floats(4, 3, 2), *given))
        with pytest.raises(popart.popart_exception, match=rf"expected shape .* of {name} to be \[{expected}\]"):
            prepared(builder, [y], builder.aiGraphcore.identityloss([y]))


def test_only_poparts_spelling_refuses_rank_two(tmp_path):
    builder = popart.Builder()
    inputs = declare(builder, floats(4, 3), *parameters(3))
    (y,) = layer(1)(builder, *inputs)
    builder.addOutputTensor(y)
    with pytest.raises(popart.popart_exception, match="batch norm requires"):
        prepared(builder, [y])
    builder.saveModelProto(tmp_path / "m.onnx")
    assert_same(transom.load(tmp_path / "m.onnx").predict(inputs).values(), frozen(*map(torch.tensor, inputs.values())))
