"""What an ONNX file can hold beyond single ops: functions, control flow, sequences, sizes, and its own faults."""

import numpy as np
import onnx
import pytest
import torch
from onnx_support import agree, floats, parse, run_onnxruntime, saved

import transom
from support import Function, assert_close, cli, mil_ops, transom_runner

ROWS = [(floats(n, 3),) for n in (4, 1, 11)]


def graph_text(model, folder):
    return cli("inspect", saved(model, folder), "--graph").stdout


def test_functions_take_attributes_by_reference_and_by_default():
    model = parse(
        """(float[n, 3] x) => (float[n, 3] y, float[n, 3] z) {
            y = local.twice<slope = 0.5>(x)
            z = local.twice(x, y)
        }
        <domain: "local", opset_import: ["" : 18, "local" : 1]>
        twice<slope: float = 0.25>(a, unused) => (c) {
            b = local.leak<amount: float = @slope>(a)
            c = local.leak(b)
        }
        <domain: "local", opset_import: ["" : 18]>
        leak<amount>(a) => (b) { b = LeakyRelu<alpha: float = @amount>(a) }"""
    )
    agree(model, *ROWS, expected=lambda x: [np.where(x < 0, x * 0.01 * slope, x) for slope in (0.5, 0.25)])


def test_nodes_come_in_any_order_and_dead_ones_are_not_read(tmp_path):
    model = parse(
        """(float[n, 3] x, bool c) => (float[n, 3] y) {
            y = If(c) <then_branch = a() => (float[n, 3] t) { t = Neg(late) },
                       else_branch = b() => (float[n, 3] e) { e = Identity(x) }>
            dead = RandomUniformLike(x)
            late = Exp(early)
            early = Abs(x)
        }"""
    )
    x = floats(2, 3)
    assert_close(transom_runner(saved(model, tmp_path))([x, np.array(True)]), [-np.exp(abs(x))])


def test_loops_count_test_and_collect():
    model = parse(
        """(float[n, 3] x) => (float[3] sum, float[n, 3] sums, float[3] big, float[?, 3] steps, float[?] joined) {
            shape = Shape<end = 1>(x)
            count = Squeeze(shape)
            empty = SequenceEmpty()
            sum, list, sums = Loop(count, yes, zeros, empty) <body = a(int64 i, bool c, float[3] s, seq(float[3]) l)
                    => (bool c2, float[3] s2, seq(float[3]) l2, float[3] s3) {
                c2 = Identity(c)
                first = Unsqueeze(i, axes)
                end = Add(first, one)
                rows = Slice(x, first, end)
                row = Squeeze(rows, axes)
                s2 = Add(s, row)
                l2 = SequenceInsert(l, row)
                s3 = Neg(s2)
            }>
            joined = ConcatFromSequence<axis = 0>(list)
            start = Exp(sum)
            big, steps = Loop(forever, yes, start) <body = b(int64 i, bool c, float[3] v)
                    => (bool c2, float[3] v2, float[3] v3) {
                v2 = Add(v, v)
                v3 = Identity(v)
                least = ReduceMin<keepdims = 0>(v2)
                c2 = Less(least, hundred)
            }>
        }""",
        yes=True,
        zeros=np.zeros(3, np.float32),
        axes=[0],
        one=[1],
        forever=np.iinfo(np.int64).max,
        hundred=np.float32(100),
    )
    agree(model, *ROWS)


GROWING = """(float[n, 3] x) => (float[?, 3] y) {{
    shape = Shape<end = 1>(x)
    count = Squeeze(shape)
    y = Loop({limit}, yes, x) <body = a(int64 i, bool c, float[?, 3] v) => (bool c2, float[?, 3] v2) {{
        sums = ReduceSum(v, axes)
        row = Tanh(sums)
        v2 = Concat<axis = 0>(v, {more})
        top = ReduceMax<keepdims = 0>(sums)
        c2 = {condition}
    }}>
}}"""


@pytest.mark.parametrize(
    ("limit", "more", "condition"),
    [("count", "row", "Identity(c)"), ("nine", "x", "Less(top, five)"), ("nine", "v", "Identity(c)")],
)
def test_what_a_loop_carries_may_grow(limit, more, condition):
    text = GROWING.format(limit=limit, more=more, condition=condition)
    agree(parse(text, nine=9, five=np.float32(5), yes=True, axes=[0]), *ROWS)


def test_scan_takes_axes_and_directions():
    model = parse(
        """(float[n, 3] x) => (float[3] last, float[3, n] forward, float[n, 3] backward) {
            turned = Transpose(x)
            last, forward, backward = Scan(zeros, x, turned) <num_scan_inputs = 2,
                    scan_input_axes = [0, -1], scan_input_directions = [0, 1],
                    scan_output_axes = [1, 0], scan_output_directions = [0, 1],
                    body = a(float[3] s, float[3] p, float[3] q) => (float[3] s2, float[3] u, float[3] v) {
                u = Mul(s, q)
                s2 = Add(u, p)
                v = Tanh(s2)
            }>
        }""",
        zeros=np.zeros(3, np.float32),
    )
    agree(model, *ROWS)


def test_sequences_and_optionals_are_resolved():
    model = parse(
        """(float[n, 3] x) => (float[n, ?] a, float[3] b, int64 count, float[3, n] c, bool has, float[n, 3] d) {
            columns = SplitToSequence<axis = 1>(x, two)
            longer = SequenceInsert(columns, x, zero)
            shorter = SequenceErase(longer)
            a = ConcatFromSequence<axis = -1>(shorter)
            rows = SplitToSequence<keepdims = 0>(x)
            mapped = SequenceMap(rows) <body = f(float[3] v) => (float[3] w) { w = Exp(v) }>
            b = SequenceAt(mapped, last)
            count = SequenceLength(mapped)
            c = ConcatFromSequence<axis = 1, new_axis = 1>(mapped)
            maybe = Optional(x)
            has = OptionalHasElement(maybe)
            d = OptionalGetElement(maybe)
        }""",
        two=2,
        zero=0,
        last=-1,
    )
    agree(model, *ROWS, expected=lambda x: [np.c_[x, x[:, :2]], np.exp(x[-1]), len(x), np.exp(x).T, True, x])


def reshaping(x):
    n, c, h, w = x.shape
    padded = torch.nn.functional.pad(x, (0, w % 2, 1, h // 2))
    half = torch.nn.functional.interpolate(padded, size=(torch.ceil(h / 2).long(), w), mode="bilinear")
    ramp = torch.arange(w).expand(n, c, 1, -1)
    return (half + ramp).reshape(n, -1, w)[:, 1:].chunk(2, -1)[0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("opset", [11, 17])
def test_an_exporters_shape_arithmetic_collapses(opset, tmp_path):
    axes = {"x": {0: "n", 2: "h", 3: "w"}}
    options = {"input_names": ["x"], "dynamic_axes": axes, "opset_version": opset, "dynamo": False}
    torch.onnx.export(Function(reshaping), (torch.randn(2, 3, 5, 6),), tmp_path / "m.onnx", **options)
    model = onnx.load(tmp_path / "m.onnx")
    assert "item(" not in graph_text(model, tmp_path)
    agree(model, (floats(2, 3, 5, 6),), (floats(1, 3, 8, 3),), opset=12)


def test_sizes_that_depend_on_data():
    model = parse(
        """(float[n, 3] x, int64[2] target) => (float[?, ?] y, float[?] ramp) {
            y = Reshape(x, target)
            magnitudes = Abs(x)
            top = ReduceMax<keepdims = 0>(magnitudes)
            ramp = Range(zero, top, step)
        }""",
        zero=np.float32(0),
        step=np.float32(0.3),
    )
    agree(model, *((floats(n, 3), np.array(target)) for n, target in [(4, [0, -1]), (4, [-1, 2]), (2, [1, 6])]))


SQUEEZE = """(float[n, 3] x) => (float[] y) {
    shape = Shape<end = 1>(x)
    single = Equal(shape, one)
    y = If(single) <then_branch = a() => (float[3] t) { t = Squeeze(x, axes) },
                    else_branch = b() => (float[n, 3] e) { e = Identity(x) }>
}"""


def test_a_branch_between_ranks_becomes_a_guard(tmp_path):
    path = saved(parse(SQUEEZE, one=[1], axes=[0]), tmp_path)
    assert "n must not be 1" in str(transom.convert(path, convert_to="onnx").report)
    assert [transom_runner(path)(sample)[0].shape for sample in ROWS] == [(4, 3), (3,), (11, 3)]


def test_a_loaded_model_runs_at_all_sizes_that_onnx_allows(tmp_path):
    model = parse("(float[?, 3] x, float[?, ?] y) => (float[?, 3] z) { z = Add(x, y) }")
    run = transom_runner(saved(model, tmp_path))
    for x, y in [((4, 3), (4, 3)), ((4, 3), (1, 3)), ((1, 3), (5, 1)), ((0, 3), (0, 3)), ((4, 3), (1, 3))]:
        sample = floats(*x), floats(*y)
        assert_close(run(sample), run_onnxruntime(model, sample))
    with pytest.raises(transom.Error, match="sizes 4 and 2 are equal"):
        run([floats(4, 3), floats(2, 3)])
    with pytest.raises(transom.Error, match="must be 3, not 1"):
        run([floats(4, 1), floats(4, 3)])


def test_an_input_without_a_shape_needs_one(tmp_path):
    path = saved(parse("(float[] x) => (float[] y) { y = Relu(x) }"), tmp_path)
    with pytest.raises(transom.Error, match="--input"):
        transom.load(path)
    assert transom.convert(path, inputs=[transom.TensorType(shape=(2, 3))]).report.verified


def test_weights_may_be_external_or_sparse(tmp_path):
    weight, x = floats(3, 3), floats(2, 3)
    model = parse(
        "(float[n, 3] x) => (float[n, 3] y) { b = Constant() p = MatMul(x, w) q = Add(p, b) y = Add(q, s) }", w=weight
    )
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("value", onnx.numpy_helper.from_array(weight[0])))
    values, places = (
        onnx.numpy_helper.from_array(np.float32([5]), "s"),
        onnx.numpy_helper.from_array(np.array([[0, 2]])),
    )
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, places, [1, 3]))
    (tmp_path / "from").mkdir()
    options = {"all_tensors_to_one_file": False, "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, tmp_path / "from" / "m.onnx", save_as_external_data=True, **options)
    transom.load(tmp_path / "from" / "m.onnx").save(tmp_path / "copy.onnx")
    for path in (tmp_path / "from" / "m.onnx", tmp_path / "copy.onnx"):
        assert_close(transom_runner(path)([x]), [x @ weight + weight[0] + [0, 0, 5]])


@pytest.mark.filterwarnings("ignore")
def test_a_layer_norm_and_a_gelu_that_were_written_out_become_single_ops(tmp_path):
    layers, x = torch.nn.Sequential(torch.nn.LayerNorm(8), torch.nn.GELU()), 1000 * torch.randn(2, 8)
    torch.nn.init.normal_(layers[0].weight)
    torch.nn.init.normal_(layers[0].bias)
    torch.onnx.export(layers, (x,), tmp_path / "m.onnx", opset_version=11, dynamo=False)
    transom.convert(tmp_path / "m.onnx", example_inputs=x).save(tmp_path / "m.mlpackage")
    assert [op.op_type for op in mil_ops(tmp_path / "m.mlpackage")] == ["mul", "cast", "layer_norm", "gelu", "cast"]


RECURSIVE = """{ y = local.f(x) } <domain: "local", opset_import: ["local" : 1]> f(a) => (b) { b = local.f(a) }"""


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("{ y = Add(x, z) z = Neg(y) }", "depends on itself"),
        ("{ y = Add(x, z) }", '"z" is used but never defined'),
        ("{ y = Neg(x) y = Abs(x) }", '"y" is defined twice'),
        ("{ y = Neg(x, x) }", "input 1 is not supported"),
        ("{ y = Neg<fast = 1>(x) }", "the attribute fast is not supported"),
        ("{ z = StringSplit(x) y = local.missing(z) }", r"StringSplit\n.*local.missing"),
        ("{ y = SequenceConstruct(x) }", 'output "y": expected a tensor, got a sequence'),
        ("{ whole = Cast<to = 7>(x) y = Unsqueeze(x, whole) }", "Unsqueeze: input 1 must be a constant"),
        (RECURSIVE, "calls itself"),
    ],
)
def test_refusals(body, message, tmp_path):
    model = parse(f"(float[n, 3] x) => (float[] y) {body}", yes=True, axes=[0])
    with pytest.raises(transom.Error, match=message):
        transom.load(saved(model, tmp_path))


def test_old_opsets_are_refused(tmp_path):
    with pytest.raises(transom.Error, match="opset 5, and only those from 6 on"):
        transom.load(saved(parse("(float[3] x) => (float[3] y) { y = Relu(x) }", opset=5), tmp_path))
