"""The builder of `transom.popart`, and the ops that it writes."""

import numpy as np
import onnx
import pytest
import torch
from onnx_support import floats, run_onnxruntime
from popart_support import GRADIENT, assert_same, compare, declare, prepared, step
from torch.nn import functional as F

import transom.popart as popart
from support import cli
from transom.popart._signatures import signatures

REDUCTIONS = {"mean": popart.ReductionType.Mean, "sum": popart.ReductionType.Sum}
REDUCTIONS["none"] = popart.ReductionType.NoReduction
KINDS = {"text": "string", "texts": "strings", "type": "int"}
# As in PopART, auto_pad has no position. The others hold what the builder makes itself, or cannot make.
# The last two were added to a published opset, so that not every release of onnx has them.
UNLISTED = {"auto_pad", "num_outputs", "type", "left_window_size", "right_window_size"}


def test_there_is_a_method_for_each_op_that_is_read():
    builder = popart.Builder()
    offered = {"Constant"}
    for opset in (builder.aiOnnx, builder.aiGraphcore, builder.aiTransom):
        offered |= {f"{opset._domain}.{each.op}".lstrip(".") for each in signatures(opset._domain, 1).values()}
    read = cli("ops", "--format", "onnx").stdout.split()
    offered |= {f"ai.graphcore.{op}" for op in ("MultiConv", "Resize", "Scan")}
    retired = {"Affine", "Crop", "ImageScaler", "ParametricSoftplus", "Scale", "ScaledTanh"}
    assert offered == {name for name in read if not name.startswith(("com.microsoft", "ai.onnx.ml"))} - retired


@pytest.mark.parametrize("opset", range(6, 28))
def test_signatures_follow_the_schemas(opset):
    for signature in signatures("", opset).values():
        if not onnx.defs.has(signature.op, opset):
            continue
        schema = onnx.defs.get_schema(signature.op, opset)
        listed = sorted((not each.required, name, each.type.name.lower()) for name, each in schema.attributes.items())
        ours = [(not each.is_required, each.name, KINDS.get(each.kind, each.kind)) for each in signature.attributes]
        assert ours == [entry for entry in listed if entry[1] not in UNLISTED], signature.op
        assert signature.output_count == (schema.min_output if schema.min_output == schema.max_output else None)


@pytest.mark.parametrize("opset", [7, 8, 9, 10, 11, 13, 18])
def test_positional_attributes_make_a_valid_model(opset):
    builder = popart.Builder()
    ops = getattr(builder, f"aiOnnxOpset{opset}")
    (x,) = inputs = declare(builder, floats(2, 4, 6, 6))
    y = ops.conv([x, builder.addInitializedInputTensor(floats(6, 2, 3, 3))], [1, 1], 2, [], [1, 0, 1, 0], [1, 1], "c")
    y = ops.maxpool([y], [2, 2]) if opset < 8 else ops.maxpool([y], 1, [2, 2])[0]
    y = ops.lrn([ops.selu([y], 1.5, 0.5)], 3, 0.1)
    y = ops.clip([y], 0.5, -0.25) if opset < 11 else ops.clip([y, "", ops.constant(np.float32(0.5), False, "top")])
    first, second = ops.split([ops.transpose([y], (0, 2, 3, 1))], 2, 3)
    y = ops.gemm([ops.flatten([first], 2), ops.flatten([second], axis=2), ops.constant(floats(1))], 2, 0.5, 0, 1)
    outputs = [ops.cast([y], "DOUBLE"), ops.logical_not([ops.less([first, second])]), ops.argmax([y], 1, False)]
    for name in outputs:
        builder.addOutputTensor(name)
    model = onnx.load_from_string(builder.getModelProto())
    onnx.checker.check_model(model, full_check=True)
    assert builder.aiOnnx.version == model.opset_import[0].version == opset
    assert_same(step(prepared(builder, outputs), inputs), run_onnxruntime(model, inputs.values()), atol=1e-5)


def test_opset_6():
    def build(builder, x, channels, matrix):
        ops = builder.aiOnnxOpset6
        return [
            ops.sub([x, channels], 1, 1),
            ops.greater([x, channels], axis=1, broadcast=1),
            ops.prelu([x, channels]),
            ops.gemm([matrix, matrix, channels], 1, 1, 1, 0, 1),
            ops.upsample([x], 2, 3),
            *ops.dropout([x], 1, 1, 0.5),
            *ops.batchnormalization([x, channels, channels, channels, ops.exp([channels])], 1, is_test=1),
        ]

    def reference(x, c, matrix):
        linear = [x - c[:, None, None], x > c[:, None, None], F.prelu(x, c), matrix @ matrix.T + c]
        return [*linear, F.interpolate(x, scale_factor=(2, 3)), x, F.batch_norm(x, c, c.exp(), c, c)]

    compare(build, reference, floats(2, 3, 3, 3), floats(3), floats(3, 2), opset=6)


def test_positions_are_int32_and_no_axes_are_none():
    def build(builder, x):
        ops = builder.aiOnnx
        best = ops.topk([x, ops.constant(np.int64([2]))])
        return [*best, ops.argmin([x]), ops.reducesum([x], []), ops.reducel1([x], []), ops.reducesum([x])]

    def reference(x):
        values, places = x.topk(2)
        return [values, places.int(), x.argmin(0, True).int(), x, x.abs(), x.sum().reshape(1, 1)]

    compare(build, reference, floats(3, 5))


def test_graphcores_arithmetic():
    def build(builder, x, y):
        ops = builder.aiGraphcore
        single = [getattr(ops, name)([x]) for name in ("gelu", "geluerf", "swish", "expm1", "nop")]
        paired = [getattr(ops, name)([x, y]) for name in ("atan2", "fmod", "remainder")]
        scaled = [ops.scale([x], 1.5), ops.scaledadd([x, y], 2, -0.5), ops.scaledadd([x, y, y, x])]
        return [*single, *paired, *scaled, ops.log1p([builder.aiOnnx.abs([x])]), ops.detach([y])]

    def reference(x, y):
        single = [F.gelu(x, approximate="tanh"), F.gelu(x), F.silu(x), x.expm1(), x * 1]
        scaled = [x * 1.5, 2 * x - y / 2, 2 * x * y]
        return [*single, x.atan2(y), x.fmod(y), x.remainder(y), *scaled, x.abs().log1p(), y.detach()]

    compare(build, reference, floats(3, 4), floats(3, 4), differentiated=2, atol=1e-5)


def test_graphcores_rounding_bits_and_order():
    def build(builder, ties, i, j, x):
        ops = builder.aiGraphcore
        bits = [getattr(ops, f"bitwise{name}")([i, j]) for name in ("and", "or", "xor", "xnor")]
        ordered = [*ops.sort([x], 1, True), *ops.reducemedian([x], [0, 2], 0), ops.bucketize([x, ties], True)]
        rounded = [ops.round([ties]), ops.nearbyint([ties]), ops.incrementmod([i], 3, 5)]
        return [*rounded, *bits, ops.bitwisenot([i]), *ordered, ops.init([2], popart.DataType.FLOAT, 1, "zeros")]

    def reference(ties, i, j, x):
        rounded = [torch.tensor([-3.0, -1, 0, 1, 2, 3]), ties.round(), (i + 3) % 5]
        (values, order), (median, place) = x.sort(1, True), x.transpose(0, 1).flatten(1).median(1)
        ordered = [values, order.int(), median, place.int(), torch.bucketize(x, ties, right=True).int()]
        return [*rounded, i & j, i | j, i ^ j, ~(i ^ j), ~i, *ordered, torch.zeros(2)]

    ties = np.float32([-2.5, -0.5, 0.49999997, 0.5, 1.5, 2.5])
    compare(build, reference, ties, np.int32([5, 0, 12]), np.int32([-3, 7, 10]), floats(2, 3, 4))


def test_graphcores_layout():
    def build(builder, x, patch, start):
        ops, window = builder.aiGraphcore, ([1, 3], [2, 3])
        moved = [ops.reverse([x], [1, 2]), ops.reshape(x, [8, -1]), ops.subsample([x], [1, 3, 1, 2])]
        cut = [ops.slice([x], [3], [1], [3]), ops.depthtospace([x], 2, "CRD"), ops.dynamicslice([x, start], *window)]
        written = [ops.dynamicupdate([x, start, patch], *window), ops.dynamicadd([x, start, patch], *window)]
        return [*moved, *cut, *written, ops.dynamiczero([x, start], *window)]

    def reference(x, patch, start):
        placed, outside = F.pad(patch, (2, 0, 0, 0, 1, 1)), F.pad(patch.detach() * 0, (2, 0, 0, 0, 1, 1), value=1)
        moved = [x.flip(1, 2), x.reshape(8, -1), x[:, ::3, :, ::2], x[..., 1:3], F.pixel_shuffle(x, 2)]
        return [*moved, x[:, 1:3, :, 2:], x * outside + placed, x + placed, x * outside]

    compare(build, reference, floats(2, 4, 3, 5), floats(2, 2, 3, 3), np.int32([1, 2]), differentiated=2, atol=1e-5)


def test_grouped_gather():
    build = lambda builder, *names: [builder.aiGraphcore.groupedgather(names, 2, 2)]  # noqa: E731
    reference = lambda x, places: [torch.stack([x[i][:, places[i]] for i in range(2)])]  # noqa: E731
    compare(build, reference, floats(2, 3, 4, 2), np.int32([[[0, 3, 3]], [[2, 1, 0]]]), differentiated=1)


def test_group_norm_gives_its_statistics():
    def build(builder, *names):
        return builder.aiGraphcore.groupnormalization(names, 2, 0.01)

    def reference(x, scale, shift):
        variance, mean = torch.var_mean(x.reshape(6, -1), 1, correction=0)
        return F.group_norm(x, 2, scale, shift, 0.01), mean, (variance + 0.01).rsqrt()

    compare(build, reference, floats(3, 4, 2, 5), floats(4), floats(4), differentiated=3, atol=1e-5)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_losses(reduction):
    def build(builder, x, labels):
        ops, how = builder.aiGraphcore, REDUCTIONS[reduction]
        logs = builder.aiOnnx.logsoftmax([x], 2)
        picked = [
            ops.nllloss([builder.aiOnnx.softmax([x], 2), labels], how),
            ops.nllloss([builder.aiOnnx.exp([logs]), labels], how, 1),
            ops.nllloss([logs, labels], how, ignoreIndex=0, inputIsLogProbability=True),
        ]
        return [ops.identityloss([x], how), ops.l1loss([x], 0.3, how), *picked]

    def reference(x, labels):
        picked = [F.cross_entropy(x.mT, labels.long(), ignore_index=i, reduction=reduction) for i in (-1, 1, 0)]
        plain = x * 1 if reduction == "none" else getattr(x, reduction)()
        return [plain, 0.3 * F.l1_loss(x, torch.zeros_like(x), reduction=reduction), *picked]

    compare(build, reference, floats(2, 3, 4), np.int32([[0, 1, 3], [2, 1, 0]]), differentiated=1)


def test_the_likelihood_stays_finite():
    builder = popart.Builder()
    x, labels = inputs = declare(builder, np.float32([[200, 0, 0]]), np.uint32([1]))
    loss = builder.aiGraphcore.nllloss([builder.aiOnnx.softmax([x]), labels])
    ignored = builder.aiGraphcore.nllloss([builder.aiOnnx.softmax([x]), labels], ignoreIndex=1)
    found = step(prepared(builder, [loss, ignored, GRADIENT + x], loss), inputs)
    assert_same(found, [np.float32(200), np.float32(0), np.float32([[1, -1, 0]])])


def test_subgraphs():
    def build(builder, x, w, condition):
        layer = builder.createSubgraphBuilder()
        layer.addInputTensorFromParentGraph(x)
        product = layer.aiOnnx.matmul([x, layer.addInputTensor("FLOAT", [3, 3])])
        layer.addOutputTensor(layer.aiOnnx.tanh([product]))
        assert layer.getTensorShape(product) == [2, 3]
        (called,) = builder.aiGraphcore.call([builder.aiOnnx.neg([x]), w], 1, layer)

        branches = [builder.createSubgraphBuilder() for _ in range(2)]
        for branch, op in zip(branches, ("sin", "exp"), strict=True):
            branch.addInputTensorFromParentGraph(x)
            branch.addOutputTensor(getattr(branch.aiOnnx, op)([x]))

        body = builder.createSubgraphBuilder()
        body.addInputTensor("INT64", [])
        body.addOutputTensor(body.addInputTensor("BOOL", []))
        body.addOutputTensor(body.aiOnnx.matmul([body.addUntypedInputTensor(x), w]))
        start = [builder.aiOnnx.constant(np.int64(3)), builder.aiOnnx.constant(np.bool_(True)), x]
        return [called, *builder.aiOnnx.loop(start, 1, body), *builder.aiOnnx.logical_if([condition], 1, *branches)]

    def reference(x, w, condition):
        return [(-x @ w).tanh(), x @ w @ w @ w, x.exp()]

    compare(build, reference, floats(2, 3), floats(3, 3), np.array(True), atol=1e-5)


def test_names_queries_and_hints(tmp_path):
    builder = popart.Builder()
    x = builder.addInputTensor(popart.TensorInfo("FLOAT16", [1, 20, 9]), "x")
    with builder.nameScope("layer"), builder.virtualGraph(0), builder.pipelineStage(1):
        w, again = (builder.addInitializedInputTensor(floats(20, 20, 3, dtype=np.float16), "w") for _ in range(2))
        y = builder.aiOnnx.conv([x, w], debugPrefix="conv")
    assert (x, w, again, y) == ("x", "layer/w", "layer/w/1", "layer/conv:0")
    assert (builder.getTensorShape(y), builder.getTensorDtypeString(y)) == ([1, 20, 7], "float16")
    builder.addNodeAttribute("auto_pad", "SAME_UPPER", {y})
    builder.addNodeAttribute("__ipu_number", 1, {y})
    builder.addOutputTensor(y)
    builder.saveModelProto(tmp_path / "m.onnx")

    continued = popart.Builder(str(tmp_path / "m.onnx"))
    assert continued.getModelProto() == builder.getModelProto()
    assert (continued.getInputTensorIds(), continued.getOutputTensorIds()) == ([x, w, again], [y])
    assert continued.getTensorShape(continued.aiOnnx.flatten([y])) == [1, 180]


def test_mistakes_in_building_are_named():
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT", [2, 3])
    for kind, message, mistake in [
        (TypeError, r"concat\(args, axis, debugContext\) needs axis", lambda: builder.aiOnnx.concat([x])),
        (TypeError, "has no argument: axes", lambda: builder.aiOnnx.softmax([x], axes=1)),
        (TypeError, "was given twice: axis", lambda: builder.aiOnnx.softmax([x], 1, axis=1)),
        (TypeError, "given 1 as its debugContext", lambda: builder.aiOnnx.relu([x], 1)),
        (TypeError, "axis takes int", lambda: builder.aiOnnx.softmax([x], 0.5)),
        (AttributeError, "no op 'stringsplit'", lambda: builder.aiOnnx.stringsplit([x])),
        (RuntimeError, "the model has opset 10", lambda: builder.aiOnnxOpset9),
        (popart.popart_exception, "'y' is not a tensor", lambda: builder.aiOnnx.relu(["y"])),
        (popart.popart_exception, "HALF is not among the data types", lambda: popart.TensorInfo("HALF", [1])),
        (popart.popart_exception, "MatMul", lambda: builder.getTensorShape(builder.aiOnnx.matmul([x, x]))),
        (popart.popart_exception, "not an ONNX model", lambda: popart.Builder(builder.getModelProto()[:40])),
    ]:
        with pytest.raises(kind, match=message):
            mistake()
