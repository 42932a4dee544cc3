"""Each function loads a model's file, checks its output against PyTorch's, and returns a function that runs it."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import files
from benchmarks.processes import thread_count

Step = Callable[[], Any]
TOLERANCE = 1e-3  # of the largest expected magnitude
# From ONNX Runtime's result. Each rounding that goes the other way spreads through the later layers.
INT8_TOLERANCE = 0.3


def inputs_beside(model: Path) -> dict[str, Any]:
    return dict(np.load(model.with_name(files.INPUTS)))


def expect_close(actual: Any, expected: Any, tolerance: float = TOLERANCE) -> None:
    error = np.abs(np.asarray(actual).reshape(np.shape(expected)) - expected).max() / np.abs(expected).max()
    if not error <= tolerance:
        raise ValueError(f"its result is off by {error:.2g} of the largest value")


def checked(step: Step, model: Path) -> Step:
    if model.name == files.INT8_ONNX:
        expect_close(step(), np.load(model.with_suffix(".npy")), INT8_TOLERANCE)
    else:
        expect_close(step(), np.load(model.with_name(files.EXPECTED)))
    return step


def in_transom(path: Path) -> Step:
    import transom

    model = transom.load(path)
    inputs = dict(zip(model.input_names, inputs_beside(path).values(), strict=True))
    return checked(lambda: next(iter(model.predict(inputs).values())), path)


def onnx_runtime_session(path: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def in_onnx_runtime(path: Path) -> Step:
    session, inputs = onnx_runtime_session(path), inputs_beside(path)
    return checked(lambda: session.run(None, inputs)[0], path)


def in_pytorch(path: Path) -> Step:
    import torch

    torch.set_num_threads(thread_count())
    module, inputs = torch.load(path, weights_only=False), [*map(torch.from_numpy, inputs_beside(path).values())]
    return checked(torch.inference_mode()(lambda: module(*inputs)), path)


def in_openvino(path: Path) -> Step:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Without it, no usage data is sent.
    import openvino

    # On a processor that has bfloat16, it would otherwise compute in that.
    settings = {"INFERENCE_NUM_THREADS": thread_count(), "INFERENCE_PRECISION_HINT": "f32"}
    request, inputs = openvino.Core().compile_model(path, "CPU", settings).create_infer_request(), inputs_beside(path)
    return checked(lambda: request.infer(inputs)[0], path)
