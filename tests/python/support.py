"""Converts small PyTorch models and has outside judges check the files: PyTorch, ONNX Runtime and coremltools."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import coremltools
import numpy as np
import onnx
import onnxruntime
import torch
from coremltools.converters.mil.frontend.milproto.load import load as load_mil

import transom

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "inpainter.pt2"
COMMAND = Path(sys.executable).with_name("transom")

# Each test finds it freshly seeded, whatever ran before.
RANDOM = np.random.default_rng(0)

DIALECTS = {
    "default": lambda program: program,
    "functional": lambda program: program.run_decompositions({}),
    "core": lambda program: program.run_decompositions(),
}


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def as_module(model):
    return model if isinstance(model, torch.nn.Module) else Function(model)


def export(model, *inputs, ranges=()):
    """`ranges` has, for each input, a dict from axis to (lowest, highest)."""
    inputs = tuple(tensor.clone() for tensor in inputs)
    shapes = torch.export.ShapesCollection()
    for tensor, axes in zip(inputs, ranges, strict=False):
        shapes[tensor] = {axis: torch.export.Dim.DYNAMIC(min=low, max=high) for axis, (low, high) in axes.items()}
    return torch.export.export(as_module(model), inputs, dynamic_shapes=shapes if ranges else None)


def save(path, model, *inputs, ranges=()):
    torch.export.save(export(model, *inputs, ranges=ranges), path)
    return path


def cli(*arguments, status=0):
    result = subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, check=False)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def in_pairs(array):
    return np.stack([array.real, array.imag], axis=-1) if np.iscomplexobj(array) else array


def assert_close(actual, expected, tolerance=2e-5, origins=()):
    """Floats agree within `tolerance` of the largest expected magnitude, and everything else exactly."""
    assert len(actual) == len(expected)
    for index, (got, want) in enumerate(zip(actual, expected, strict=True)):
        name = f"output {index}, from {origins[index]}" if origins else f"output {index}"
        got, want = np.atleast_1d(in_pairs(got)), np.atleast_1d(in_pairs(want))
        assert got.shape == want.shape, name
        slack = tolerance * np.abs(want[np.isfinite(want)]).max(initial=0.1) if want.dtype.kind == "f" else 0
        np.testing.assert_allclose(got.astype(float), want.astype(float), rtol=0, atol=slack, err_msg=name)


def to_numpy(tensors):
    return [tensor.detach().resolve_conj().resolve_neg().numpy() for tensor in tensors]


def run_torch(model, inputs):
    with torch.no_grad():
        return to_numpy(torch.utils._pytree.tree_leaves(as_module(model)(*(tensor.clone() for tensor in inputs))))


def transom_runner(path):
    model = transom.load(path)
    return lambda arrays: list(model.predict(dict(zip(model.input_names, arrays, strict=True))).values())


def onnxruntime_runner(path, exact_sums=False):
    """Other tools' quantized files need `exact_sums` on an x86 without VNNI, where the usual kernels saturate."""
    onnx.checker.check_model(str(path), full_check=True)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", str(int(exact_sums)))
    session = onnxruntime.InferenceSession(str(path), options)
    names = [entry.name for entry in session.get_inputs()]
    return lambda arrays: session.run(None, dict(zip(names, map(in_pairs, arrays), strict=True)))


def load_in_coremltools(path):
    """Rebuilds every op with Apple's builder, which checks the parameters and infers the types again."""
    model = coremltools.models.MLModel(str(path), skip_model_load=True)
    spec = model.get_spec()
    program = load_mil(spec, spec.specificationVersion, model.weights_dir)
    program._check_early_error_out_for_invalid_program()
    return spec, program


def coreml_runners(path):
    load_in_coremltools(path)
    return [transom_runner(path)]


def mil_ops(path):
    """The ops of a package other than constants."""
    function = load_in_coremltools(path)[1].functions["main"]
    return [op for op in function.operations if op.op_type != "const"]


def coreai_runners(source, inputs):
    from coreai_support import interpret

    path = source.with_suffix(".aimodel")
    transom.convert(source, inputs=inputs, convert_to="coreai", compute_precision=transom.precision.FLOAT32).save(path)
    return [transom_runner(path), lambda arrays: interpret(path, [*map(in_pairs, arrays)])[0]]


def runners_for(source, inputs=None, ios=None):
    """Converts a file to each target beside it, and gives a way to run each of the three."""
    package, file = source.with_suffix(".mlpackage"), source.with_suffix(".onnx")
    options = {"compute_precision": transom.precision.FLOAT32, "minimum_deployment_target": ios}
    transom.convert(source, inputs=inputs, **options).save(package)
    transom.convert(source, inputs=inputs, convert_to="onnx").save(file)
    runners = [transom_runner(source), onnxruntime_runner(file), *coreml_runners(package)]
    return runners + (coreai_runners(source, inputs) if os.environ.get("TRANSOM_TEST_COREAI") else [])


def origins_of(program):
    """The op and the line that give each output, since one model tests many ops."""
    specs, nodes = program.graph_signature.output_specs, program.graph.output_node().args[0]
    outputs = [node for spec, node in zip(specs, nodes, strict=True) if spec.kind.name == "USER_OUTPUT"]
    lines = (re.findall(r"line (\d+)", getattr(node, "meta", {}).get("stack_trace") or "") for node in outputs)
    return [
        f"{getattr(node, 'target', node)} at line {(line or '?')[-1]}"
        for node, line in zip(outputs, lines, strict=True)
    ]


def check(model, *inputs, ranges=(), others=(), dialects=("default", "core"), tolerance=2e-5, ios=None):
    """One file for each target must match PyTorch on `inputs` and on each of `others`, as must the source."""
    program = export(model, *inputs, ranges=ranges)
    for dialect in dialects:
        with tempfile.TemporaryDirectory() as name:
            source = Path(name, "model.pt2")
            torch.export.save(DIALECTS[dialect](program), source)
            runners = runners_for(source, ios=ios)
            for sample in (inputs, *others):
                expected = run_torch(model, sample)
                for run in runners:
                    assert_close(run(to_numpy(sample)), expected, tolerance, origins_of(program))
