"""PopART's own meaning of ONNX's ops, its ops on sequences, and its random ops."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from onnx_support import floats
from popart_support import assert_same, compare, declare, prepared, step, weight

import transom.popart as popart


def run(build, *arrays, opset=10):
    builder = popart.Builder(opsets={"ai.onnx": opset})
    inputs = declare(builder, *arrays)
    return step(prepared(builder, build(builder, *inputs)), inputs)


def test_scan_keeps_the_scanned_axis():
    def doubled(builder, x):
        body = builder.createSubgraphBuilder()
        row = body.addUntypedInputTensor()
        body.addOutputTensor(body.aiOnnx.concat([row, row], 0))
        return builder.aiOnnx.scan([x], num_outputs=1, body=body, num_scan_inputs=1)

    compare(doubled, lambda x: [x.repeat_interleave(2, 0)], floats(3, 2))


@pytest.mark.parametrize("opset", [10, 11])
def test_resize_rounds_as_pytorch_does(opset):
    def shrunk(builder, x):
        scales = builder.aiOnnx.constant(np.float32([1, 1, 0.6]))
        if opset == 10:
            return [builder.aiOnnx.resize([x, scales])]
        return [builder.aiOnnx.resize([x, builder.aiOnnx.constant(np.float32([])), scales], nearest_mode="pytorch")]

    compare(shrunk, lambda x: [F.interpolate(x, scale_factor=0.6)], floats(1, 2, 5), opset=opset, differentiated=1)


@pytest.mark.parametrize("reduction", ["Mean", "Sum"])
def test_ctc_loss(reduction):
    def loss(builder, x, *rest):
        logs = builder.aiOnnx.logsoftmax([x], axis=2)
        return [builder.aiGraphcore.ctcloss([logs, *rest], popart.ReductionType[reduction], 1)]

    def reference(x, targets, steps, counts):
        return [F.ctc_loss(x.log_softmax(2), targets.long(), steps, counts, 1, reduction.lower())]

    arrays = floats(6, 2, 4), np.int32([[2, 2, 3], [0, 3, 0]]), np.int32([6, 4]), np.int32([3, 2])
    compare(loss, reference, *arrays, opset=11, differentiated=1, rtol=1e-3, atol=1e-5)


def test_a_wide_beam_finds_the_likeliest_labelling():
    logs = torch.tensor(floats(4, 1, 3)).log_softmax(2).numpy()
    chances = {}
    for path in itertools.product(range(3), repeat=4):
        labels = tuple(label for label, _ in itertools.groupby(path) if label)
        chances[labels] = chances.get(labels, 0) + np.exp(logs[range(4), 0, path].sum())
    best = max(chances, key=chances.get)
    scores, lengths, labels = run(
        lambda builder, *names: builder.aiGraphcore.ctcbeamsearchdecoder(names, beam_width=40), logs, np.uint32([4])
    )
    assert tuple(labels[0, 0, : lengths[0, 0]]) == best
    assert np.exp(scores[0, 0]) == pytest.approx(chances[best], rel=1e-4)


def test_multiconv():
    def both(builder, x, w, b, z, v):
        return builder.aiGraphcore.multiconv([[x, w, b], [z, v]], pads=[[1, 1], [0, 0]], strides=[[2], [1]])

    def reference(x, w, b, z, v):
        return F.conv1d(x, w, b, 2, 1), F.conv1d(z, v, groups=2)

    arrays = floats(1, 2, 7), floats(3, 2, 3), floats(3), floats(2, 4, 5), floats(2, 2, 2)
    compare(both, reference, *arrays, differentiated=5, rtol=1e-4, atol=1e-5)


def test_sequenceslice():
    rows, into = floats(5, 2), floats(4, 2)
    stretches = np.uint32([2, 1]), np.uint32([3, 0]), np.uint32([0, 3])
    found = run(lambda builder, *names: [builder.aiGraphcore.sequenceslice(names, 0)], rows, into, *stretches)
    assert_same(found, [np.stack([rows[3], rows[4], into[2], rows[0]])])


def test_packed_data_block():
    def sums(builder, rows, offsets, lengths):
        body = builder.createSubgraphBuilder()
        axis = body.aiOnnx.constant(np.int32(1))
        body.addOutputTensor(body.aiOnnx.cumsum([body.addUntypedInputTensor(), axis]))
        return [builder.aiGraphcore.packedDataBlock([rows, offsets, lengths, offsets, lengths], [3], 5, 1, body)]

    rows = floats(5, 2)
    found = run(sums, rows, np.uint32([0, 2]), np.uint32([2, 3]), opset=11)
    assert_same(found, [np.concatenate([rows[:2].cumsum(0), rows[2:].cumsum(0)])])


def test_lstm():
    def reference(x, weights, biases):
        hidden = cell = torch.zeros(2, 3)
        rows = []
        for row in x:
            forget, admit, candidate, emit = torch.cat([row, hidden], 1) @ weights + biases[:, None]
            cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
            rows.append(hidden := emit.sigmoid() * cell.tanh())
        return torch.stack(rows), cell

    arrays = floats(4, 2, 5), floats(4, 8, 3), floats(4, 3)
    compare(lambda builder, *names: builder.aiGraphcore.lstm(names), reference, *arrays, differentiated=3, atol=1e-5)


def test_normalize_image():
    def reference(x, offsets, scales):
        return [F.pad((x * 0.5 - offsets) * scales, (0, 1))]

    arrays = floats(1, 2, 2, 3), floats(3), floats(3)
    compare(lambda builder, *names: [builder.aiGraphcore.normalize_image(names, 0.5)], reference, *arrays)


def test_copyvarupdate_needs_no_anchor():
    builder = popart.Builder()
    inputs = declare(builder, floats(2))
    trained, copied = (builder.addInitializedInputTensor(np.ones(2, np.float32)) for _ in range(2))
    builder.aiGraphcore.copyvarupdate([copied, *inputs])
    session = prepared(builder, [trained], builder.aiGraphcore.l1loss([trained], 1.0))
    step(session, inputs)
    assert_same([weight(session, copied)], inputs.values())


@pytest.mark.parametrize("trains", [False, True])
def test_random_ops_follow_the_seed_and_the_state(trains):
    builder = popart.Builder()
    gain = builder.addInitializedInputTensor(np.float32(1))
    draws = [builder.aiOnnx.randomnormal([4000], mean=1.0, scale=2.0), builder.aiOnnx.randomuniform([4000], high=3.0)]
    loss = builder.aiGraphcore.l1loss([builder.aiOnnx.mul([draws[0], gain])], 1.0) if trains else None
    session = prepared(builder, draws, loss)
    session.setRandomSeed(7)
    normal, uniform = step(session, {})
    assert [normal.mean(), normal.std(), uniform.mean()] == pytest.approx([1, 2, 1.5], abs=0.12)
    state = session.getRNGState()
    later = step(session, {})
    assert not np.array_equal(later[0], normal)
    session.setRNGState(state)
    assert_same(step(session, {}), later)
    session.setRandomSeed(7)
    assert_same(step(session, {}), [normal, uniform])


def test_attributes_are_read_back():
    builder = popart.Builder()
    node = {builder.aiOnnx.relu(list(declare(builder, floats(2))))}
    for name, value in {"count": 3, "rates": [0.5, 2.0], "names": ["a", "b"], "flag": True}.items():
        builder.addNodeAttribute(name, value, node)
    assert builder.getInt64NodeAttribute("count", node) == 3
    assert builder.getFloatVectorNodeAttribute("rates", node) == [0.5, 2]
    assert builder.getStringVectorNodeAttribute("names", node) == ["a", "b"]
    assert builder.getBoolNodeAttribute("flag", node) is True
    with pytest.raises(popart.popart_exception, match="does not hold"):
        builder.getFloatNodeAttribute("count", node)
    builder.removeNodeAttribute("count", node)
    assert not builder.nodeHasAttribute("count", node)
    assert builder.getAllNodeAttributeNames(node) == ["rates", "names", "flag"]
