"""What the tests of quantized sources and of calibrated compression share."""

from collections import Counter

import numpy as np
import onnx
import torch

from support import load_in_coremltools, mil_ops, onnxruntime_runner, transom_runner

SUFFIXES = {"mlprogram": ".mlpackage", "coreai": ".aimodel", "onnx": ".onnx"}


def size_of(path):
    return sum(file.stat().st_size for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file())


def relative_error(actual, expected):
    actual, expected = (np.asarray(x.detach() if torch.is_tensor(x) else x, np.float64) for x in (actual, expected))
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def saved(model, folder, name="model"):
    model.save(path := folder / f"{name}{model._path.suffix}")
    return path


def judged(path, *inputs):
    """The first output from an outside runtime. coremltools only loads a package, which Transom then runs."""
    arrays = [np.asarray(x) for x in inputs]
    if path.suffix == ".onnx":
        return onnxruntime_runner(path)(arrays)[0]
    if path.suffix == ".aimodel":
        from coreai_support import interpret

        return interpret(path, arrays)[0][0]
    load_in_coremltools(path)
    return transom_runner(path)(arrays)[0]


def op_counts(path):
    """With ONNX's names for quantizing and dequantizing."""
    if path.suffix == ".onnx":
        return Counter(node.op_type for node in onnx.load(path).graph.node)
    if path.suffix == ".aimodel":
        from coreai_support import op_kinds

        kinds = op_kinds(path)
    else:
        kinds = [op.op_type for op in mil_ops(path)]
    return Counter({"quantize": "QuantizeLinear", "dequantize": "DequantizeLinear"}.get(kind, kind) for kind in kinds)
