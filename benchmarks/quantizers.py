"""Files that ONNX Runtime's own quantizers write, at their default settings."""

from pathlib import Path
from typing import Any

import numpy as np
from onnxruntime import InferenceSession, quantization

from benchmarks.runtimes import inputs_beside


class _Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, inputs: dict[str, Any]) -> None:
        self._samples = ({name: np.roll(x, shift, -1) for name, x in inputs.items()} for shift in range(4))

    def get_next(self) -> dict[str, Any] | None:
        return next(self._samples, None)


def _save_result(model: Path) -> None:
    np.save(model.with_suffix(".npy"), InferenceSession(model).run(None, inputs_beside(model))[0])


def static(source: Path, result: Path) -> None:
    """With unsigned activations, which is the form that ONNX Runtime runs fastest on x86."""
    samples = _Samples(inputs_beside(source))
    quantization.quantize_static(source, result, samples, activation_type=quantization.QuantType.QUInt8)
    _save_result(result)


def dynamic(source: Path, result: Path) -> None:
    import onnx

    model = onnx.load(source)
    del model.graph.value_info[:]  # Its shape inference disagrees with torch.onnx's about transposed weights.
    quantization.quantize_dynamic(model, result)
    _save_result(result)


def blocks(source: Path, result: Path) -> None:
    """Four bits in blocks of 32. In a file called rounding.onnx, the activations may be rounded to 8 bits."""
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(
        onnx.load(source), block_size=32, is_symmetric=True, accuracy_level=4 if result.stem == "rounding" else None
    )
    quantizer.process()
    onnx.save(quantizer.model.model, result)
