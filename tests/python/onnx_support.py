"""Builds small ONNX models from ONNX's text form, and has ONNX Runtime judge what is made of them."""

import re
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import transom
from support import RANDOM, assert_close, coreml_runners, onnxruntime_runner, transom_runner

LARGEST_SIZE = 64


def floats(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape).astype(dtype)


def parse(text, opset=18, **initializers):
    """`text` is a graph without its name, and any functions, which are in the domain `local`."""
    imports = f'["" : {opset}, "local" : 1, "com.microsoft" : 1]'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}> main {text}")
    for name, value in initializers.items():
        tensor = value if isinstance(value, onnx.TensorProto) else onnx.numpy_helper.from_array(np.asarray(value))
        tensor.name = name
        model.graph.initializer.append(tensor)
    return model


def model_of(inputs, nodes, opset, **initializers):
    """Every name before `=` that starts with y is an output."""
    names = re.findall(r"\b(y\d*)(?=(?:, \w+)* =)", nodes)
    model = parse(f"({inputs}) => (float[] y) {{ {nodes} }}", opset, **initializers)
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return model


def saved(model, folder):
    onnx.save(model, path := Path(folder, "source.onnx"))
    return path


def run_onnxruntime(model, arrays):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {entry.name: array for entry, array in zip(session.get_inputs(), arrays, strict=True)})


def bounded_inputs(model, sample):
    """The model's inputs, with a range for each flexible size, as Core ML needs."""
    inputs, sizes = [], {}
    weights = {tensor.name for tensor in model.graph.initializer}
    for entry, array in zip([entry for entry in model.graph.input if entry.name not in weights], sample, strict=True):
        shape = []
        for size, usual in zip(entry.type.tensor_type.shape.dim, array.shape, strict=True):
            flexible = transom.RangeDim(1, LARGEST_SIZE, default=usual)
            named = sizes.setdefault(size.dim_param, flexible) if size.dim_param else flexible
            shape.append(usual if size.HasField("dim_value") else named)
        inputs.append(transom.TensorType(shape=shape or (1,)))
    return inputs


def agree(model, *samples, expected=None, targets=("mlprogram", "onnx"), opset=None, tolerance=2e-5):
    """The model, and one converted file for each target, must give on every sample what ONNX Runtime does."""
    with tempfile.TemporaryDirectory() as folder:
        source = saved(model, folder)
        runners = [transom_runner(source)]
        if "onnx" in targets:
            options = {"convert_to": "onnx", "opset": opset, "inputs": bounded_inputs(model, samples[0])}
            transom.convert(source, example_inputs=samples[0], **options).save(file := Path(folder, "model.onnx"))
            runners.append(onnxruntime_runner(file))
        if "mlprogram" in targets:
            options = {"compute_precision": transom.precision.FLOAT32, "inputs": bounded_inputs(model, samples[0])}
            converted = transom.convert(source, example_inputs=samples[0], **options)
            converted.save(package := Path(folder, "model.mlpackage"))
            runners += coreml_runners(package)
        for sample in samples:
            wanted = expected(*sample) if expected else run_onnxruntime(model, sample)
            for run in runners:
                assert_close(run(sample), wanted, tolerance)
