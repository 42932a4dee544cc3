"""Runs what is built with `transom.popart`, and has PyTorch judge it."""

import numpy as np
import torch
from onnx_support import floats

import transom.popart as popart

GRADIENT = popart.reservedGradientPrefix()
CPU = popart.DeviceManager().createCpuDevice()


def declare(builder, *arrays):
    """Adds an input for each array. Returns the arrays by the inputs' names."""
    return {builder.addInputTensor(popart.TensorInfo(array)): array for array in arrays}


def prepared(builder, anchors, loss=None, optimizer=None, batches=1, **options):
    """A session that trains if it is given a loss."""
    settings = popart.SessionOptions()
    for name, value in options.items():
        setattr(settings, name, value)
    start = builder.getModelProto(), popart.DataFlow(batches, anchors)
    if loss is None:
        session = popart.InferenceSession(*start, CPU, userOptions=settings)
    else:
        session = popart.TrainingSession(*start, loss, optimizer or popart.ConstSGD(0.1), CPU, userOptions=settings)
    session.prepareDevice()
    session.weightsFromHost()
    return session


def step(session, inputs):
    """The anchors, in their order."""
    anchors = session.initAnchorArrays()
    session.run(popart.PyStepIO(inputs, anchors))
    return list(anchors.values())


def weight(session, name):
    info = session.getInfo(name)
    array = np.empty(info.shape(), info.data_type_lcase())
    session.weightsToHost()
    session.readWeights(popart.PyWeightsIO({name: array}))
    return array


def assert_same(found, wanted, rtol=1e-5, atol=1e-6):
    """Shapes and types must be equal too."""
    for index, (ours, theirs) in enumerate(zip(found, wanted, strict=True)):
        theirs = theirs.detach().numpy() if isinstance(theirs, torch.Tensor) else theirs
        np.testing.assert_allclose(ours, theirs, rtol, atol, err_msg=f"tensor {index}", strict=True)


def weighted_sum(builder, outputs, weights):
    products = [builder.aiOnnx.mul([y, builder.aiOnnx.constant(w)]) for y, w in zip(outputs, weights, strict=True)]
    return builder.aiOnnx.sum([builder.aiGraphcore.identityloss([y], popart.ReductionType.Sum) for y in products])


def compare(build, reference, *arrays, opset=10, differentiated=0, **tolerance):
    """`build(builder, *names)` must give what `reference(*tensors)` does, and so must the gradients of the first
    `differentiated` arrays. The loss weighs each element differently, so that no gradient cancels.
    """
    builder = popart.Builder(opsets={"ai.onnx": opset, "ai.graphcore": 1})
    inputs = declare(builder, *arrays)
    outputs = build(builder, *inputs)
    tensors = [torch.tensor(array, requires_grad=index < differentiated) for index, array in enumerate(arrays)]
    wanted = list(reference(*tensors))
    assert [builder.getTensorShape(name) for name in outputs] == [list(tensor.shape) for tensor in wanted]
    if not differentiated:
        assert_same(step(prepared(builder, outputs), inputs), wanted, **tolerance)
        return

    smooth = {name: tensor for name, tensor in zip(outputs, wanted, strict=True) if tensor.requires_grad}
    weights = [np.asarray(floats(*y.shape, dtype=y.detach().numpy().dtype)) for y in smooth.values()]
    torch.autograd.backward(list(smooth.values()), [torch.tensor(w) for w in weights])
    gradients = [GRADIENT + name for name in list(inputs)[:differentiated]]
    session = prepared(builder, [*outputs, *gradients], weighted_sum(builder, smooth, weights))
    assert_same(step(session, inputs), wanted + [tensor.grad for tensor in tensors[:differentiated]], **tolerance)
