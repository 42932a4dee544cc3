"""The peers' conversions. Only the call and the saving are timed, not the imports or the loading of the source."""

import time
from pathlib import Path

import numpy as np
import torch

from benchmarks import files
from benchmarks.processes import Result
from benchmarks.runtimes import inputs_beside


def torch_onnx(source: Path, result: Path) -> Result:
    import onnxscript  # noqa: F401 (or the export would import it)

    program, names = torch.export.load(source), list(inputs_beside(source))
    start = time.perf_counter()
    torch.onnx.export(program, f=result, input_names=names, external_data=False, verbose=False)
    return {"seconds": time.perf_counter() - start}


def coremltools(source: Path, result: Path) -> Result:
    import coremltools as ct

    program = torch.export.load(source).run_decompositions({})
    start = time.perf_counter()
    ct.convert(program, skip_model_load=True).save(str(result))
    return {"seconds": time.perf_counter() - start}


def coreai_torch(source: Path, result: Path) -> Result:
    """It has no option for float16, so it only copies the weights that Transom narrows."""
    from coreai_torch import TorchConverter, get_decomp_table

    program = torch.export.load(source)
    start = time.perf_counter()
    decomposed = program.run_decompositions(get_decomp_table())
    TorchConverter().add_exported_program(decomposed).to_coreai().save_asset(result)
    return {"seconds": time.perf_counter() - start}


def check_package(path: Path) -> None:
    """Only Transom can run one on Linux. The tolerance is that of verification in half precision."""
    import transom

    model, expected = transom.load(path), np.load(path.with_name(files.EXPECTED))
    (actual,) = model.predict(dict(zip(model.input_names, inputs_beside(path).values(), strict=True))).values()
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    if not error <= 3e-2:
        raise ValueError(f"its result is off by {error:.2g} in the root mean square")
