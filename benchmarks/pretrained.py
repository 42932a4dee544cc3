"""SmolLM2-135M, converted and exported. Importing and loading are not timed, but count toward the memory."""

import time
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.exporters import DynamoConfig, DynamoExporter

from benchmarks.processes import Result

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
_FORMATS = {".onnx": "onnx", ".mlpackage": "mlprogram", ".aimodel": "coreai"}


def _model() -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).eval()


def transom(result: Path) -> Result:
    """By name, as the command does it, so this one includes the loading."""
    from transom import from_pretrained

    start = time.perf_counter()
    from_pretrained(NAME, context=2048, convert_to=_FORMATS[result.suffix]).save(result)
    return {"seconds": time.perf_counter() - start}


def plain(_result: Path) -> Result:
    """Without a cache, so that it could not generate."""
    model, ids = _model(), torch.ones(1, 8, dtype=torch.int64)
    sizes = {"input_ids": {1: torch.export.Dim.AUTO}, "use_cache": None}
    start = time.perf_counter()
    torch.export.export(model, (ids,), {"use_cache": False}, dynamic_shapes=sizes)
    return {"seconds": time.perf_counter() - start}


def cached(_result: Path) -> Result:
    """One step with its cache, by transformers' own exporter."""
    model, ids = _model(), torch.ones(1, 8, dtype=torch.int64)
    with torch.no_grad():
        inputs = {"input_ids": ids, "attention_mask": torch.ones(1, 16, dtype=torch.int64), "cache": model(ids).cache}
    start = time.perf_counter()
    DynamoExporter().export(model, inputs, DynamoConfig(dynamic=True))
    return {"seconds": time.perf_counter() - start}
