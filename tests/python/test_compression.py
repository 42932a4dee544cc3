"""Compressed files are judged by coremltools' own compression and decompression, and by ONNX Runtime."""

import json
import re
from collections import Counter

import coremltools as ct
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import types
from onnx import helper, numpy_helper
from torch import nn

import transom
import transom.optimize.coreml as cto
from support import ROOT, assert_close, cli, load_in_coremltools, onnxruntime_runner, save, transom_runner

IMAGE = np.random.default_rng(0).normal(size=(1, 16, 4, 4)).astype(np.float32)
CALLS = {
    "OpLinearQuantizerConfig": "linear_quantize_weights",
    "OpPalettizerConfig": "palettize_weights",
    "OpThresholdPrunerConfig": "prune_weights",
    "OpMagnitudePrunerConfig": "prune_weights",
}
QUANTIZE, PALETTIZE, THRESHOLD, MAGNITUDE = CALLS


class Layers(nn.Module):
    """A weight for each way of placing the channels."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(16, 32, 3, padding=1)
        self.transposed = nn.ConvTranspose2d(32, 16, 3, padding=1)
        self.linear = nn.Linear(256, 48)
        self.matrix = nn.Parameter(torch.randn(48, 64) / 8)

    def forward(self, image):
        return self.linear(self.transposed(self.conv(image).tanh()).flatten(1)).tanh() @ self.matrix


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    torch.manual_seed(0)
    return save(tmp_path_factory.mktemp("compression") / "model.pt2", Layers(), torch.from_numpy(IMAGE))


@pytest.fixture(scope="module")
def packages(source):
    paths = {ios: source.with_name(f"ios{ios}.mlpackage") for ios in (15, 18)}
    for ios, path in paths.items():
        target = transom.target[f"iOS{ios}"]
        transom.convert(source, minimum_deployment_target=target, compute_precision=transom.precision.FLOAT32).save(
            path
        )
    return paths


def compress(library, model, kind, arguments, **options):
    config = library.OptimizationConfig(getattr(library, kind)(**arguments))
    return getattr(library, CALLS[kind])(model, config, **options)


def saved(model, path):
    model.save(str(path))
    return path


def operations(path):
    return load_in_coremltools(path)[1].functions["main"].operations


def forms(path):
    return Counter(op.op_type.removeprefix("constexpr_") for op in operations(path) if "constexpr" in op.op_type)


def weights(path):
    """As coremltools decompresses them, in the order of their use."""
    used = [value for op in operations(path) if "const" not in op.op_type for value in op.get_flattened_inputs()]
    makers = [value.op for value in used if value.op and "const" in value.op.op_type and value.rank > 1]
    return [op.val.val if op.op_type == "const" else op.materialized_val_inference() for op in makers]


def predict(model):
    return next(iter(model.predict({model.input_names[0]: IMAGE}).values()))


def relative_error(actual, expected):
    return np.linalg.norm(actual.astype(float) - expected) / np.linalg.norm(expected.astype(float))


@pytest.mark.parametrize(
    ("ios", "kind", "arguments", "share_of_size"),
    [
        (15, QUANTIZE, {}, 0.36),
        (15, QUANTIZE, {"mode": "linear", "dtype": np.uint8, "granularity": "per_tensor"}, 0.36),
        (18, QUANTIZE, {"mode": "linear", "dtype": "int4"}, 0.25),
        (18, QUANTIZE, {"dtype": "uint4", "granularity": "per_block", "block_size": 16}, 0.27),
        (15, PALETTIZE, {"mode": "uniform", "nbits": 6}, 0.3),
        (18, PALETTIZE, {"mode": "uniform", "nbits": 3, "granularity": "per_grouped_channel", "group_size": 8}, 0.22),
        (15, THRESHOLD, {"threshold": 0.045}, 0.6),
        (18, MAGNITUDE, {"target_sparsity": 0.75}, 0.4),
        (15, MAGNITUDE, {"target_sparsity": 0.5, "block_size": 5, "dim": 1}, 0.8),
        (18, MAGNITUDE, {"n_m_ratio": (3, 5)}, 0.8),
    ],
)
def test_weights_are_those_that_coremltools_makes(packages, tmp_path, ios, kind, arguments, share_of_size):
    model = transom.load(packages[ios])
    small = compress(cto, model, kind, arguments, example_inputs=(IMAGE,))
    ours = saved(small, tmp_path / "ours.mlpackage")
    apples = compress(ct.optimize.coreml, ct.models.MLModel(str(packages[ios]), skip_model_load=True), kind, arguments)
    theirs = saved(apples, tmp_path / "theirs.mlpackage")

    assert forms(ours) == forms(theirs) != {}
    assert load_in_coremltools(ours)[0].specificationVersion == apples.get_spec().specificationVersion
    for got, want in zip(weights(ours), weights(theirs), strict=True):
        # An element on the border between two steps may be rounded either way.
        assert np.isclose(got, want, rtol=1e-5, atol=1e-7).mean() > 0.999

    report = small.report
    assert report.bytes_after == sum(file.stat().st_size for file in ours.rglob("*") if file.is_file())
    assert report.bytes_after < share_of_size * report.bytes_before
    # The report does not round activations, and a prediction may round them to 16 bits.
    measured = relative_error(predict(small), predict(model))
    assert list(report.output_errors.values()) == pytest.approx([measured], rel=1e-6, abs=2**-16)

    dense = cto.decompress_weights(small)
    plain = saved(dense, tmp_path / "dense.mlpackage")
    assert not forms(plain)
    assert_close(weights(plain), weights(ours), 1e-6)
    assert dense.report.bytes_after == pytest.approx(report.bytes_before, rel=0.02)


def package_of(path, *matrices):
    """Multiplies a vector by each matrix."""
    dtype = types.fp16 if matrices[0].dtype == np.float16 else types.fp32

    @mb.program([mb.TensorSpec((1, matrices[0].shape[1]), dtype)], opset_version=ct.target.iOS16)
    def program(x):
        return [mb.linear(x=x, weight=matrix) for matrix in matrices]

    options = {"minimum_deployment_target": ct.target.iOS16, "pass_pipeline": ct.PassPipeline.EMPTY}
    return transom.load(saved(ct.convert(program, skip_model_load=True, **options), path))


def test_kmeans_finds_the_best_table_and_unique_is_lossless(tmp_path):
    rng = np.random.default_rng(0)
    normal = rng.normal(size=(256, 256)).astype(np.float32)
    centers = rng.choice([-50, -1, 0, 1, 2, 3, 900], size=(64, 256)).astype(np.float32)
    model = package_of(tmp_path / "model.mlpackage", normal, centers + normal[:64] / 100, centers)

    got = weights(saved(compress(cto, model, PALETTIZE, {"nbits": 4}), tmp_path / "kmeans.mlpackage"))
    # The least error that 16 levels can have on a normal distribution (Max, 1960).
    assert np.mean((got[0] - normal) ** 2) == pytest.approx(0.009497, rel=0.03)
    assert np.abs(got[1] - centers).max() < 0.03
    np.testing.assert_array_equal(got[2], centers)

    unique = compress(cto, model, PALETTIZE, {"mode": "unique"})
    assert str(unique.report).count("more than 256 distinct values") == 2
    assert set(unique.report.output_errors.values()) == {0}
    assert forms(saved(unique, tmp_path / "unique.mlpackage")) == {"lut_to_dense": 1}


@pytest.mark.parametrize("mode", ["linear", "linear_symmetric"])
def test_extreme_half_weights_stay_finite_and_close(tmp_path, mode):
    matrix = np.random.default_rng(0).uniform(-1, 1, size=(64, 64))
    matrix[:4] *= np.array([[0], [1e-5], [65504], [1]])
    matrix[3, ::2] = -65504
    matrix = matrix.astype(np.float16)
    masked = np.where(matrix > 0, matrix, -np.inf).astype(np.float16)
    small = compress(cto, package_of(tmp_path / "model.mlpackage", matrix, masked), QUANTIZE, {"mode": mode})
    got = weights(saved(small, tmp_path / "small.mlpackage"))
    assert (np.abs(got[0].astype(float) - matrix) <= np.abs(matrix).max(1, keepdims=True).astype(float) / 120).all()
    np.testing.assert_array_equal(got[1], masked)
    assert "infinity" in small.report.weights[1].skipped_because


def test_configs_go_by_name_then_type_and_calls_add_up(packages, tmp_path):
    model = transom.load(packages[18])
    conv, _, linear, _ = compress(cto, model, QUANTIZE, {}).report.weights
    config = cto.OptimizationConfig.from_dict(
        {"config_type": QUANTIZE, "global_config": {"weight_threshold": 4000}, "op_type_configs": {"conv": None}}
    )
    config.set_op_type("linear", None)
    config.set_op_name(linear.ops[0], cto.OpLinearQuantizerConfig(dtype="int4"))
    first = cto.linear_quantize_weights(model, config)
    assert [(w.shape, w.form) for w in first.report.weights] == [
        ([32, 16, 3, 3], "8-bit integers"),
        ([48, 256], "4-bit integers"),
    ]
    by_name = cto.OptimizationConfig(op_name_configs={conv.name: cto.OpMagnitudePrunerConfig(1.0)})
    last = compress(cto, cto.prune_weights(first, by_name), PALETTIZE, {"nbits": 1})
    path = saved(last, tmp_path / "all.mlpackage")
    assert forms(path) == {"blockwise_shift_scale": 2, "sparse_to_dense": 1, "lut_to_dense": 1}
    assert not weights(path)[0].any()


def test_a_classifier_of_images_keeps_its_description_and_is_raised_to_ios16(tmp_path):
    @mb.program([mb.TensorSpec((1, 3, 16, 16))])
    def program(image):
        scores = mb.linear(x=mb.flatten2d(x=image), weight=np.random.default_rng(0).normal(size=(8, 768)).astype("f"))
        return mb.softmax(x=mb.gather(x=mb.topk(x=scores, k=4)[0], indices=[2, 0, 1], axis=1))

    options = {"inputs": [ct.ImageType("image", (1, 3, 16, 16), scale=1e-4)], "skip_model_load": True}
    model = ct.convert(program, classifier_config=ct.ClassifierConfig(["a", "b", "c"]), **options)
    model.author = "Someone"
    loaded = transom.load(saved(model, tmp_path / "model.mlpackage"))
    loaded.license = model.license = "Not saved yet"
    small = compress(cto, loaded, QUANTIZE, {})
    spec, reloaded = load_in_coremltools(saved(small, tmp_path / "small.mlpackage"))
    assert spec.description == model.get_spec().description
    assert reloaded.find_ops(op_type="classify")[0].classes.val == ["a", "b", "c"]
    assert "needs iOS 16" in str(small.report)
    written = {op.type: op for op in spec.mlProgram.functions["main"].block_specializations["CoreML6"].operations}
    assert {"sort", "return_indices"} < set(written["topk"].inputs)
    assert "batch_dims" in written["gather"].inputs


def test_states_and_loops_survive(tmp_path):
    matrix = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float16) / 8
    specs = [mb.TensorSpec((1, 64), types.fp16), mb.StateTensorSpec((1, 64), types.fp16)]

    @mb.program(specs, opset_version=ct.target.iOS18)
    def program(x, cache):
        total = mb.coreml_update_state(state=cache, value=mb.add(x=x, y=mb.read_state(input=cache)))
        return mb.while_loop(
            _cond=lambda count, _: mb.less(x=count, y=2),
            _body=lambda count, y: (mb.add(x=count, y=1), mb.linear(x=y, weight=matrix)),
            loop_vars=(0, total),
        )[1]

    model = ct.convert(program, minimum_deployment_target=ct.target.iOS18, skip_model_load=True)
    small = compress(cto, transom.load(saved(model, tmp_path / "model.mlpackage")), QUANTIZE, {})
    assert (
        load_in_coremltools(saved(small, tmp_path / "small.mlpackage"))[0].description == model.get_spec().description
    )
    assert 0 < max(small.report.output_errors.values()) < 0.02


def run_unfused(path, inputs):
    """ONNX Runtime's fusions round the activations too."""
    onnx.checker.check_model(str(path), full_check=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(str(path), options)
    return session.run(None, dict(zip([entry.name for entry in session.get_inputs()], inputs, strict=True)))


@pytest.mark.parametrize(
    ("opset", "arguments", "native", "share_of_size"),
    [
        (12, {"mode": "linear"}, 0, 0.36),
        (18, {}, 4, 0.33),
        (18, {"dtype": "int4", "granularity": "per_block", "block_size": 16}, 0, 0.3),
        (18, {"dtype": "uint4", "mode": "linear"}, 0, 0.28),
        (21, {"dtype": "int4", "mode": "linear", "granularity": "per_block", "block_size": 16}, 3, 0.3),
        (21, {"dtype": "uint4", "granularity": "per_tensor"}, 4, 0.2),
    ],
)
def test_onnx_computes_what_the_same_package_does(source, packages, tmp_path, opset, arguments, native, share_of_size):
    small = compress(cto, transom.convert(source, convert_to="onnx", opset=opset), QUANTIZE, arguments)
    path = saved(small, tmp_path / "small.onnx")
    expected = predict(compress(cto, transom.load(packages[18]), QUANTIZE, arguments))
    assert_close(run_unfused(path, [IMAGE]), [expected])
    assert_close([predict(small)], [expected])
    assert relative_error(onnxruntime_runner(path)([IMAGE])[0], expected) < 0.02
    assert [node.op_type for node in onnx.load(path).graph.node].count("DequantizeLinear") == native
    assert small.report.bytes_after == path.stat().st_size < share_of_size * small.report.bytes_before


@pytest.mark.parametrize(("dtype", "opset", "ir_version"), [(np.float32, 8, 3), (np.float16, 19, 9)])
def test_onnx_files_from_elsewhere(tmp_path, dtype, opset, ir_version):
    rng = np.random.default_rng(0)
    x, first, second, bias = (rng.normal(size=shape).astype(dtype) for shape in [(2, 64), (65, 64), (65, 63), (65,)])
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    nodes = [
        helper.make_node("Gemm", ["x", "first", "bias"], ["h"], transB=1),
        helper.make_node("Constant", [], ["second"], value=numpy_helper.from_array(second)),
        helper.make_node("MatMul", ["h", "second"], ["y"]),
    ]
    inputs = {"x": x, "first": first, "bias": bias}
    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info(name, code, value.shape) for name, value in inputs.items()],
        [helper.make_tensor_value_info("y", code, (2, 63))],
        [numpy_helper.from_array(first, "first"), numpy_helper.from_array(bias, "bias")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=ir_version)
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    before = sum(file.stat().st_size for file in tmp_path.iterdir())
    (tmp_path / "out").mkdir()
    for name, limit in (("int8", 0.02), ("int4", 0.25)):
        small = compress(cto, transom.load(tmp_path / "model.onnx"), QUANTIZE, {"dtype": name})
        assert (small.report.bytes_before, len(small.report.weights)) == (before, 2)
        path = saved(small, tmp_path / "out" / "small.onnx")
        (y,) = run_unfused(path, [x])
        assert relative_error(y, (x @ first.T + bias) @ second) < limit
        assert_close(transom_runner(path)([x]), [y], 2e-3)


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        (QUANTIZE, {"dtype": "int4"}, "4-bit quantization needs iOS 18"),
        (QUANTIZE, {"granularity": "per_block"}, "in blocks needs iOS 18"),
        (QUANTIZE, {"dtype": np.int16}, "dtype must be one of"),
        (QUANTIZE, {"weight_threshold": None}, "wrong type"),
        (PALETTIZE, {}, "need nbits"),
        (PALETTIZE, {"nbits": 5}, "cannot have 5 bits"),
        (PALETTIZE, {"nbits": 3}, "needs iOS 18"),
        (PALETTIZE, {"nbits": 4, "cluster_dim": 2}, "needs iOS 18"),
        (MAGNITUDE, {}, "either target_sparsity"),
        (MAGNITUDE, {"target_sparsity": 1.5}, "from 0 to 1"),
        (MAGNITUDE, {"n_m_ratio": (5, 4)}, "5 of every 4"),
    ],
)
def test_what_cannot_be_honoured_is_refused(packages, kind, arguments, message):
    with pytest.raises(transom.Error, match=message):
        compress(cto, transom.load(packages[15]), kind, arguments)


def test_wrong_models_and_plans_are_refused(source, packages):
    model, config = transom.load(packages[15]), cto.OptimizationConfig(cto.OpPalettizerConfig(nbits=4))
    for call, message in [
        (lambda: cto.prune_weights(model, config), "takes OpMagnitudePrunerConfig"),
        (lambda: cto.palettize_weights(model, cto.OptimizationConfig(op_name_configs={"typo": None})), '"typo"'),
        (lambda: cto.palettize_weights(transom.convert(source, convert_to="onnx"), config), "not palettized"),
        (lambda: cto.palettize_weights(transom.load(source), config), "convert it first"),
    ]:
        with pytest.raises(transom.Error, match=message):
            call()


def test_the_command(packages, tmp_path):
    output = tmp_path / "small.mlpackage"
    for flags, form in [
        (["--quantize", 4, "--block", 16], "blockwise_shift_scale"),
        (["--palettize", 4], "lut_to_dense"),
        (["--prune", 0.5], "sparse_to_dense"),
    ]:
        report = json.loads(cli("compress", packages[18], "-o", output, *flags, "--json").stdout)
        assert forms(output) == {form: 4}
        assert report["bytes_after"] < report["bytes_before"]
        assert 0 < max(report["output_errors"].values()) < 1
    assert "% saved" in cli("compress", packages[15], "-o", output, "--quantize", 8).stdout
    assert "--target ios18" in cli("compress", packages[15], "-o", output, "--quantize", 4, status=1).stderr
    for flags in ([], ["--quantize", 8, "--prune", 0.5], ["--palettize", 4, "--block", 2], ["--quantize", 5]):
        cli("compress", packages[18], "-o", output, *flags, status=2)


def test_the_manuals_example_runs(source, monkeypatch):
    monkeypatch.chdir(source.parent)
    block = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "compression.md").read_text(), re.DOTALL)[-1]
    exec(block, {"transom": transom})
    assert forms(source.with_name("small.mlpackage")) == {"blockwise_shift_scale": 3}
