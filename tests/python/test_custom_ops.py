"""Ops that the user defines, and programs written with the MIL builder."""

import re
import textwrap
import traceback

import numpy as np
import pytest
import torch

import transom
from support import ROOT, Function, assert_close, check, onnxruntime_runner, run_torch, save, to_numpy
from transom.converters.mil import Builder as mb
from transom.converters.mil import register_torch_op
from transom.converters.mil.frontend.torch.ops import _get_inputs, _get_kwinputs
from transom.converters.mil.frontend.torch.torch_op_registry import _TORCH_OPS_REGISTRY
from transom.converters.mil.mil import get_new_symbol, types

X = torch.randn(4, 6, generator=torch.Generator().manual_seed(0))
FP32 = {"compute_precision": transom.precision.FLOAT32}

LIBRARY = torch.library.Library("mine", "DEF")
LIBRARY.define("mix(Tensor[] parts, Tensor? bias=None, int[] order=[1, 0], *, str mode='sum', float gain=2.) -> Tensor")
LIBRARY.define("bump(Tensor(a!) x) -> Tensor")


def mix_kernel(parts, bias=None, order=(1, 0), *, mode="sum", gain=2.0):
    total = parts[0] + parts[1] if mode == "sum" else parts[0] * parts[1]
    return (gain * (total if bias is None else total + bias)).permute(*order).contiguous()


LIBRARY.impl("mix", mix_kernel, "CompositeExplicitAutograd")
LIBRARY.impl("bump", lambda x: x.add_(1) * 2, "CompositeExplicitAutograd")


@pytest.fixture(autouse=True)
def clean_registry():
    yield
    _TORCH_OPS_REGISTRY.clear()


def mixing(x):
    return torch.ops.mine.mix([x, x.cos()], gain=0.5), torch.ops.mine.mix([x, x], x[0], [0, 1], mode="product")


def mix(context, node):
    parts, bias, order, mode, gain = _get_inputs(context, node, expected=5)
    assert node.kind == "mine::mix" and _get_kwinputs(context, node, "gain") == [gain]
    assert (parts[0].rank, parts[0].shape[1], parts[0].dtype, parts[0].val) == (2, 6, types.fp32, None)
    total = (mb.add if mode.val == "sum" else mb.mul)(x=parts[0], y=parts[1])
    total = total if bias is None else mb.add(x=total, y=bias)
    context.add(mb.transpose(x=mb.mul(x=total, y=gain), perm=order, name=node.name))


def trace(function):
    return torch.jit.trace(Function(function), X.clone(), check_trace=False)


def predict(model, *arrays):
    return list(model.predict(dict(zip(model.input_names, arrays, strict=True))).values())


def test_the_guide_runs(tmp_path):
    script = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "custom-ops.md").read_text(), re.S))
    assert script.count("assert") >= 4
    path = tmp_path / "guide.py"
    path.write_text(script)
    exec(compile(script, path, "exec"), {"__name__": __name__})


def test_one_definition_serves_every_target_at_flexible_sizes():
    register_torch_op(mix)
    check(mixing, X, ranges=[{0: (1, 16)}], others=[(X[:1],), (X.repeat(2, 1),)])


def test_a_trace_and_a_script_give_the_same_inputs():
    register_torch_op(torch_alias=["mine::mix"])(lambda context, node: mix(context, node))
    inputs = [transom.TensorType(shape=(transom.RangeDim(1, 16), 6))]
    for source in (trace(mixing), torch.jit.script(mixing)):
        model = transom.converters.convert(source, inputs=inputs, **FP32)
        assert_close(predict(model, X[:3].numpy()), run_torch(mixing, [X[:3]]))


def test_definitions_replace_built_in_ops_and_their_in_place_variants(tmp_path):
    kinds = []

    @register_torch_op
    def selu(context, node):
        kinds.append(node.kind)
        context.add(mb.mul(x=mb.elu(x=context[node.inputs[0]], alpha=1.6732632), y=1.050701, name=node.name))

    @register_torch_op
    def topk(context, node):
        x, k, dim, largest, _ = _get_inputs(context, node)
        context.add(tuple(mb.topk(x=x, k=k, axis=dim, ascending=not largest.val)), node.name)

    @register_torch_op
    def chunk(context, node):
        x, count, dim = _get_inputs(context, node)
        context.add(mb.split(x=x, num_splits=count, axis=dim), node.name)

    def model(x):
        y = x * 2
        torch.selu_(y[1])
        return torch.selu(x), y, *x.topk(2), *x.chunk(2)

    for source in (save(tmp_path / "model.pt2", model, X), trace(model)):
        results = predict(transom.convert(source, convert_to="onnx"), X.numpy())
        assert_close(results, run_torch(model, [X]))
        assert results[3].dtype == np.int64
    assert kinds == ["selu"] * 4

    def writes_through_a_view(x):
        y = x * 2
        y.chunk(2)[0].add_(1)
        return y

    with pytest.raises(transom.Error, match="in-place op changed this tensor"):
        transom.convert(trace(writes_through_a_view))


def test_registering():
    register_torch_op(mix)
    with pytest.raises(ValueError, match="override=True"):
        register_torch_op(torch_alias=["aten::Mix.default"])(lambda context, node: None)
    assert register_torch_op(override=True)(mix) is mix
    with pytest.raises(transom.Error, match="register mix, from which it follows"):
        register_torch_op(torch_alias=["mix_"], override=True)(mix)
    del _TORCH_OPS_REGISTRY["mix"], _TORCH_OPS_REGISTRY["relu"]
    assert not _TORCH_OPS_REGISTRY.name_to_func_mapping
    with pytest.raises(transom.Error, match=r"mine\.mix"):
        transom.convert(trace(mixing))


def test_the_skeleton_in_the_error_registers_the_op(tmp_path):
    for source in (save(tmp_path / "model.pt2", mixing, X), trace(mixing)):
        with pytest.raises(transom.Error) as refusal:
            transom.convert(source)
        exec(textwrap.dedent(str(refusal.value).split("explains:\n")[1]), {})
        with pytest.raises(transom.Error, match=r"mine_mix\(\).*takes what mb returns"):
            transom.convert(source)
        _TORCH_OPS_REGISTRY.clear()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda context, node, x: context.add(mb.relu(x=x)), r"no result named node.name \('\w+'\), only relu_0"),
        (lambda context, node, x: context.add(x, node.name), r"shape \[4, 6\], where PyTorch's has \[6, 4\]"),
        (lambda context, node, x: context.add([x], node.name), "where PyTorch returns a Tensor"),
        (lambda context, node, x: mb.relu(y=x), r"test_custom_ops.py:\d+: mb.relu: there is no parameter y"),
        (lambda context, node, x: mb.add(x=x, y=[1, 2]), "mb.add: "),
        (lambda context, node, x: mb.softmax(x=x, axis=x), "mb.softmax: the parameter axis is not a constant"),
        (lambda context, node, x: _get_inputs(context, node, expected=2), r"mine::mix\(parts=\[fp32\[4, 6\]"),
    ],
)
def test_mistakes_in_a_definition(body, message):
    _TORCH_OPS_REGISTRY["mine::mix"] = lambda context, node: body(context, node, context[node.inputs[0]][0])
    with pytest.raises(transom.Error, match=rf"mine\.mix.*{message}"):
        transom.convert(trace(mixing))


def test_verification_finds_a_definition_with_wrong_numbers():
    _TORCH_OPS_REGISTRY["selu"] = lambda context, node: context.add(mb.relu(x=context[node.inputs[0]]), node.name)
    with pytest.raises(transom.VerificationError, match="Check your definitions too: selu"):
        transom.convert(trace(torch.selu))


def test_an_exception_keeps_its_traceback_and_a_var_ends_with_its_call():
    kept = []

    @register_torch_op(torch_alias=["mine::mix"])
    def failing(context, node):
        kept.append(context[node.inputs[0]][0])
        return mb.relu(x=kept[0]) and 1 / 0

    with pytest.raises(ZeroDivisionError) as caught:
        transom.convert(trace(mixing))
    assert traceback.extract_tb(caught.tb)[-1].name == "failing"
    with pytest.raises(transom.Error, match="is used outside the function"):
        transom.convert(trace(mixing))
    with pytest.raises(transom.Error, match="mb can only be used inside"):
        mb.relu(x=kept[0])


def test_an_op_that_changes_its_argument_is_refused():
    _TORCH_OPS_REGISTRY["mine::bump"] = lambda context, node: context.add(context[node.inputs[0]], node.name)
    with pytest.raises(transom.Error, match="changes its argument x in place"):
        transom.convert(trace(lambda x: torch.ops.mine.bump(x * 2)))


def test_a_program_converts_at_the_sizes_that_are_asked_for(tmp_path):
    weight = np.arange(18.0).reshape(3, 6) / 9

    @mb.program(input_specs=[mb.TensorSpec((get_new_symbol(), 6)), mb.TensorSpec((1,), types.int32)])
    def program(x, count):
        rows = x.shape[0]
        assert types.symbolic.is_symbolic(rows) and 2 * rows - rows == rows and (2 * rows) % 2 == 0
        assert mb.gather(x=mb.shape(x=x), indices=1).val == 6 and mb.add(x=[1, 2], y=0.5).val.tolist() == [1.5, 2.5]
        assert mb.mul(x=mb.cast(x=x, dtype="fp16"), y=2).dtype == types.fp16
        with pytest.raises(transom.Error, match="is flexible"):
            range(rows)
        _, doubled = mb.while_loop(
            _cond=lambda i, y: mb.less(x=i, y=count),
            _body=lambda i, y: (mb.add(x=i, y=1), mb.mul(x=y, y=2)),
            loop_vars=([0], x),
        )
        return (
            mb.linear(x=x, weight=weight, name="projected"),
            mb.reshape(x=x, shape=[rows * 3, -1]),
            mb.squeeze(x=mb.expand_dims(x=x, axes=[1])),
            mb.mul(x=count, y=0.5),
            mb.fill(shape=[rows, 1], value=3),
            mb.matmul(x=x, y=x, transpose_y=True),
            mb.reduce_l2_norm(x=x, axes=[1]),
            mb.split(x=x, split_sizes=[2, 4], axis=1)[1],
            mb.cond(pred=mb.greater(x=count, y=2), _true_fn=lambda: mb.abs(x=x), _false_fn=lambda: x),
            doubled,
        )

    inputs = [transom.TensorType(name="rows", shape=(transom.RangeDim(1, 8), 6))]
    package = transom.convert(program, source="milinternal", inputs=inputs, **FP32)
    assert (package.input_names, package.output_names[0]) == (["rows", "count"], "projected")
    transom.convert(program, convert_to="onnx").save(tmp_path / "program.onnx")
    for x, n in zip(to_numpy([X, X[:1]]), (3, 0), strict=True):
        count = np.array([n], np.int32)
        expected = [x @ weight.T, x.reshape(-1, 2), x, count / 2, np.full((len(x), 1), 3), x @ x.T]
        expected += [np.linalg.norm(x, axis=1), x[:, 2:], abs(x) if n > 2 else x, x * 2**n]
        assert_close(predict(package, x, count), expected)
        assert_close(onnxruntime_runner(tmp_path / "program.onnx")([x, count]), expected)
    with pytest.raises(AttributeError, match=r"did you mean mb\.sigmoid"):
        mb.sigmod(x=1)
