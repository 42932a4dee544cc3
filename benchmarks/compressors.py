"""Error against size: SmolLM2-135M on text, and ResNet-18 on crops of photographs.

Every contestant starts from a file that Transom converted, and is judged against PyTorch on inputs that it did not see.
"""

import pydoc_data.topics
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

import transom
from benchmarks.pretrained import NAME
from benchmarks.processes import Result

_CALIBRATING = 32


class _Logits(torch.nn.Module):
    def __init__(self) -> None:
        import transformers

        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)

    def forward(self, x: torch.Tensor) -> Any:
        return self.model(x, use_cache=False).logits


def _subject(path: Path) -> tuple[torch.nn.Module, list[torch.Tensor]]:
    """The model that a file's name stands for, and 40 inputs."""
    if path.stem.startswith("text"):
        import transformers

        manual = " ".join(" ".join(sorted(pydoc_data.topics.topics.values())).split())
        ids = transformers.AutoTokenizer.from_pretrained(NAME)(manual, return_tensors="pt").input_ids
        return _Logits().eval(), [ids[:, start : start + 256] for start in range(0, 80000, 2000)]
    import timm
    from sklearn.datasets import load_sample_images
    from torchvision.transforms import v2

    torch.manual_seed(0)
    photographs = [torch.tensor(pixels).permute(2, 0, 1) / 255 for pixels in load_sample_images().images]
    crop = v2.Compose([v2.RandomResizedCrop(224), v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])])
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    return model, [crop(photographs[number % 2])[None] for number in range(40)]


def convert(path: Path) -> None:
    model, inputs = _subject(path)
    options = {"convert_to": "onnx"} if path.suffix == ".onnx" else {"minimum_deployment_target": transom.target.iOS18}
    transom.convert(model, example_inputs=(inputs[0],), **options).save(path)
    np.save(path.with_suffix(".npy"), torch.stack(inputs[:_CALIBRATING]).numpy())


def _timed(work: Callable[[], object]) -> Result:
    start = time.perf_counter()
    work()
    return {"seconds": time.perf_counter() - start}


def in_transom(source: Path, result: Path, goal: Path) -> Result:
    """`goal` is like "weight_bits=4,palettes=1". The limit on the error is lifted, so that each size is shown."""
    pairs = (entry.split("=") for entry in goal.name.split(","))
    options: dict[str, Any] = {name: float(value) if "." in value else int(value) for name, value in pairs}
    options = {"max_error": 10} | options | {"palettes": "palettes" in options}
    samples = [(sample,) for sample in np.load(source.with_suffix(".npy"))]
    return _timed(lambda: transom.compress(source, samples=samples, **options).save(result))


def in_coremltools(source: Path, result: Path, dtype: Path) -> Result:
    import coremltools
    import coremltools.optimize.coreml as cto

    granularity = "per_block" if dtype.name == "int4" else "per_channel"
    config = cto.OptimizationConfig(cto.OpLinearQuantizerConfig(dtype=dtype.name, granularity=granularity))
    model = coremltools.models.MLModel(str(source), skip_model_load=True)
    return _timed(lambda: cto.linear_quantize_weights(model, config).save(str(result)))


def in_onnx_runtime(source: Path, result: Path, method: Path) -> Result:
    from onnxruntime import quantization
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    def in_blocks() -> None:
        quantizer = MatMulNBitsQuantizer(str(source), block_size=32, is_symmetric=True)
        quantizer.process()
        quantizer.model.save_model_to_file(str(result))

    if method.name == "blocks":
        return _timed(in_blocks)
    feeds = ({transom.load(source).input_names[0]: x} for x in np.load(source.with_suffix(".npy")))
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    return _timed(lambda: quantization.quantize_static(source, result, reader, per_channel=True))


@torch.no_grad()
def judge(path: Path) -> Result:
    """ONNX Runtime runs an ONNX file, and Transom a package."""
    import onnxruntime

    model, inputs = _subject(path)
    loaded = transom.load(path)
    session = onnxruntime.InferenceSession(path) if path.suffix == ".onnx" else None
    divergences = []
    for x in inputs[_CALIBRATING:]:
        feed = {loaded.input_names[0]: x.numpy()}
        (logits,) = session.run(None, feed) if session else loaded.predict(feed).values()
        wanted, given = model(x).log_softmax(-1), torch.tensor(logits).float().log_softmax(-1)
        divergences.append(float((wanted.exp() * (wanted - given)).sum(-1).mean()))
    size = sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
    return {"divergence": np.mean(divergences), "bits": 8 * size / sum(p.numel() for p in model.parameters())}
