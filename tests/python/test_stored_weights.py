"""A weight is written once, and as small as the source had it."""

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnxruntime import quantization
from torch import nn

import transom
import transom.optimize.coreml as cto
from support import Function, assert_close, cli, coreml_runners, mil_ops, onnxruntime_runner, run_torch, transom_runner

SUFFIXES = {"mlprogram": ".mlpackage", "onnx": ".onnx"}
TARGETS = pytest.mark.parametrize("target", SUFFIXES)
FLOAT32 = {"compute_precision": transom.precision.FLOAT32}


def size_of(path):
    return sum(part.stat().st_size for part in (path, *path.rglob("*")) if part.is_file())


def converted(source, target, folder, **options):
    """The file, and its results in ONNX Runtime or, once coremltools has loaded it, in Transom."""
    transom.convert(source, convert_to=target, **options).save(path := folder / f"converted{SUFFIXES[target]}")
    return path, onnxruntime_runner(path) if target == "onnx" else coreml_runners(path)[0]


def network():
    layers = nn.Conv2d(32, 64, 3), nn.ReLU(), nn.Flatten(2), nn.Linear(4, 512), nn.ReLU(), nn.Linear(512, 768)
    return nn.Sequential(*layers).eval(), torch.randn(1, 32, 4, 4)


@TARGETS
@pytest.mark.parametrize(
    "config",
    [
        cto.OpLinearQuantizerConfig(mode="linear"),
        cto.OpLinearQuantizerConfig(dtype="int4", granularity="per_block"),
        cto.OpLinearQuantizerConfig(mode="linear", dtype="uint4"),
        *(cto.OpPalettizerConfig(nbits=bits) for bits in (2, 3, 6)),
        cto.OpPalettizerConfig(nbits=4, granularity="per_grouped_channel"),
        cto.OpMagnitudePrunerConfig(target_sparsity=0.75),
    ],
    ids=["int8", "int4 blocks", "uint4", "2 bits", "3 bits", "6 bits", "groups", "sparse"],
)
def test_a_compressed_package_keeps_its_size(config, target, tmp_path):
    model, x = network()
    package = transom.convert(model, example_inputs=(x,), minimum_deployment_target=transom.target.iOS18, **FLOAT32)
    methods = {cto.OpLinearQuantizerConfig: cto.linear_quantize_weights, cto.OpPalettizerConfig: cto.palettize_weights}
    compress = methods.get(type(config), cto.prune_weights)
    compress(package, cto.OptimizationConfig(config)).save(source := tmp_path / "source.mlpackage")
    path, run = converted(source, target, tmp_path, **FLOAT32)
    assert size_of(path) < 1.1 * size_of(source)
    assert_close(run([x.numpy()]), transom_runner(source)([x.numpy()]))


@TARGETS
@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantized_onnx_file_keeps_its_size(per_channel, target, tmp_path):
    model, x = network()
    transom.convert(model, example_inputs=(x,), convert_to="onnx").save(tmp_path / "floats.onnx")
    options = {"per_channel": per_channel, "op_types_to_quantize": ["MatMul"]}
    quantization.quantize_dynamic(tmp_path / "floats.onnx", source := tmp_path / "source.onnx", **options)
    path, run = converted(source, target, tmp_path)
    assert size_of(path) < 1.1 * size_of(source)
    assert_close(run([x.numpy()]), onnxruntime_runner(source, exact_sums=True)([x.numpy()]), 0.02)


class HandQuantized(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("codes", torch.randint(-127, 128, (768, 512), dtype=torch.int8))
        self.register_buffer("scales", torch.rand(768, 1) / 1000 + 1e-4)

    def forward(self, x):
        return sum(F.linear(x, part) for part in (self.codes.float() * self.scales).chunk(3))


@TARGETS
def test_bytes_that_a_module_scales_stay_bytes(target, tmp_path):
    model, x = HandQuantized().eval(), torch.randn(2, 3, 512)
    path, run = converted(model, target, tmp_path, example_inputs=(x,))
    assert size_of(path) < 1.05 * model.codes.numel()
    assert_close(run([x.numpy()]), run_torch(model, [x]), 5e-3)


def test_a_version_without_compressed_weights_gets_floats_and_a_note(tmp_path):
    model, x = HandQuantized().eval(), torch.randn(2, 3, 512)
    assert "iOS 16" in transom.convert(model, example_inputs=(x,)).report.target
    old = transom.convert(model, example_inputs=(x,), minimum_deployment_target=transom.target.iOS15)
    old.save(path := tmp_path / "old.mlpackage")
    assert any("iOS 16 can hold them" in note for note in old.report.warnings)
    assert not any(op.op_type.startswith("constexpr") for op in mil_ops(path))


@TARGETS
@pytest.mark.parametrize("precision", [transom.precision.FLOAT32, transom.precision.FLOAT16])
@pytest.mark.parametrize("kind", ["embedding", "autoencoder"])
def test_a_tied_weight_is_written_once(kind, precision, target, tmp_path):
    table = nn.Parameter(torch.randn(2000, 64) / 8)
    if kind == "embedding":
        model, x = (
            Function(lambda ids: F.linear(torch.tanh(F.embedding(ids, table)), table)),
            torch.tensor([[1, 7, 1999]]),
        )
    else:
        model, x = (
            Function(lambda x: F.linear(torch.tanh(F.linear(x, table)), table.T, table[0])),
            torch.randn(2, 3, 64),
        )
    model.table = table
    path, run = converted(model.eval(), target, tmp_path, example_inputs=(x,), compute_precision=precision)
    assert size_of(path) < 1.05 * table.numel() * (4 if precision == transom.precision.FLOAT32 else 2)
    assert_close(run([x.numpy()]), run_torch(model, [x]), 0.01)


def test_a_model_whose_weights_are_leased_is_still_told_from_another(tmp_path):
    """Each view of the one stored weight counts, so the model is large and its file is not."""
    weight = np.random.default_rng(0).standard_normal((2048, 2048), np.float32) / 45
    weight.tofile(tmp_path / "weight.bin")
    nodes, weights = [], []
    for layer in range(34):
        stored = onnx.TensorProto(name=f"w{layer}", data_type=onnx.TensorProto.FLOAT, dims=(2048, 2048 - layer))
        stored.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": "weight.bin", "length": 4 * 2048 * (2048 - layer)}.items():
            stored.external_data.add(key=key, value=str(value))
        weights.append(stored)
        nodes.append(onnx.helper.make_node("MatMul", ["x", f"w{layer}"], [f"t{layer}"]))
    nodes.append(onnx.helper.make_node("Concat", [f"t{layer}" for layer in range(34)], ["y"], axis=1))
    ports = [[onnx.helper.make_tensor_value_info(name, 1, shape)] for name, shape in (("x", [1, 2048]), ("y", None))]
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph(nodes, "g", *ports, weights)), path := tmp_path / "m.onnx")
    rolled = onnx.load(path, load_external_data=False)
    rolled.graph.node[-1].input[-1], rolled.graph.node[-1].input[-2] = "t32", "t33"
    onnx.save(rolled, tmp_path / "other.onnx")
    cli("verify", path, path)
    cli("verify", path, tmp_path / "other.onnx", status=3)
