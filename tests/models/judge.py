"""Converts a live model to both targets, and compares each file with PyTorch on further inputs."""

import numpy as np
import onnxruntime
import torch

import transom


def size(lowest, highest, default, symbol):
    return transom.RangeDim(lowest, highest, default=default, symbol=symbol)


def expect_match(model, shapes, samples, folder, output=lambda result: result):
    """`samples` are dicts of keyword arguments or tuples; the first captures. `output` picks the first result."""
    inputs = [transom.TensorType(shape=shape) for shape in shapes]
    options = {"inputs": inputs, "example_inputs": samples[0]}
    package = transom.convert(model, compute_precision=transom.precision.FLOAT32, **options)
    print(package.report)
    transom.convert(model, convert_to="onnx", **options).save(folder / "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")

    for sample in samples:
        by_name = isinstance(sample, dict)
        with torch.no_grad():
            expected = output(model(**sample) if by_name else model(*sample)).numpy()
        arrays = [value.numpy() for value in (sample.values() if by_name else sample) if torch.is_tensor(value)]
        feed = dict(zip(package.input_names, arrays, strict=True))
        for target, actual in (
            ("Core ML", next(iter(package.predict(feed).values()))),
            ("ONNX", session.run(None, feed)[0]),
        ):
            assert actual.shape == expected.shape
            error = np.abs(actual - expected).max() / np.abs(expected).max()
            print(f"{target} at {[array.shape for array in arrays]}: error {error:.1e}")
            assert error < 1e-3
