"""The folder of each model, whose files are made when they are first needed."""

import os
import shutil
from pathlib import Path

from benchmarks import processes

TITLES = {
    "resnet50": "ResNet-50",
    "mobilenet_v3": "MobileNetV3",
    "convnext_t": "ConvNeXt-T",
    "vit_b16": "ViT-B/16",
    "bert_base": "BERT-base",
    "style_transfer": "Style transfer",
    "lama_256x256": "Big LaMa, 256x256",
    "lama_360x488": "Big LaMa, 360x488",
    "denoiser": "STFT denoiser",
    "resnet18": "ResNet-18",
    "small_transformer": "Small transformer",
}
TRAINED_MODELS = ("resnet18", "small_transformer")
MODELS = tuple(name for name in TITLES if name not in TRAINED_MODELS)
DEFAULT_CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "transom" / "benchmark"

SOURCE = "model.pt2"
MODULE = "module.pt"
INPUTS = "inputs.npz"
EXPECTED = "expected.npy"
PEER_ONNX = "torch.onnx"
OUR_ONNX = "transom.onnx"


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def conversion(source: Path, result: Path, *options: str) -> list[str]:
    return ["transom", "convert", str(source), "-o", str(result), "--quiet", *options]


class Folder:
    def __init__(self, cache: Path, model: str) -> None:
        self.path = cache / model

    def source(self) -> Path:
        """The exported program. It is written last, so the module, the inputs and PyTorch's output lie beside it."""
        if not (self.path / SOURCE).exists():
            self.path.mkdir(parents=True, exist_ok=True)
            processes.call("benchmarks.models:save", self.path)
        return self.path / SOURCE

    def peer_onnx(self) -> Path:
        if not (self.path / PEER_ONNX).exists():
            processes.call("benchmarks.converters:torch_onnx", self.source(), self.path / PEER_ONNX)
        return self.path / PEER_ONNX

    def ours(self, name: str, *options: str) -> Path:
        """Made anew each time, since Transom may have changed."""
        processes.run(conversion(self.source(), self.path / name, "--no-verify", *options))
        return self.path / name
