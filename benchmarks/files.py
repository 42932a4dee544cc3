"""The folder of each model, whose files are made when they are first needed."""

import os
import shutil
from pathlib import Path

from benchmarks import processes

# The models that are converted.
_CONVERTED = {
    "resnet50": "ResNet-50",
    "mobilenet_v3": "MobileNetV3",
    "convnext_t": "ConvNeXt-T",
    "vit_b16": "ViT-B/16",
    "bert_base": "BERT-base",
    "style_transfer": "Style transfer",
    "lama_256x256": "Big LaMa, 256x256",
    "lama_360x488": "Big LaMa, 360x488",
    "denoiser": "STFT denoiser",
}
# Those that are only run.
_RUN = {
    "efficientnet_b0": "EfficientNet-B0",
    "swin_t": "Swin-T",
    "deeplab_v3": "DeepLabV3",
    "distilgpt2": "DistilGPT2",
    "whisper_tiny": "Whisper tiny",
    "wav2vec2": "wav2vec 2.0",
    "neural_operator": "Fourier neural operator",
    "densenet121": "DenseNet-121",
    "regnety_016": "RegNetY-1.6GF",
    "ghostnet_100": "GhostNet",
    "mobilevit_s": "MobileViT-S",
    "levit_128": "LeViT-128",
    "inception_v3": "Inception v3",
    "mixer_s16_224": "MLP-Mixer-S",
    "segformer": "SegFormer-B0",
    "minilm": "MiniLM",
    "t5_encoder": "T5-small's encoder",
}
_BATCHED = ("resnet50", "mobilenet_v3", "efficientnet_b0", "levit_128", "minilm")
_TRAINED = {
    "resnet18": "ResNet-18",
    "small_transformer": "Small transformer",
    "mobilenet_v2": "MobileNetV2",
    "small_vit": "Small ViT",
    "small_unet": "Small U-Net",
}
BATCH_SUFFIX = "_batch8"
_RUN |= {name + BATCH_SUFFIX: f"{(_CONVERTED | _RUN)[name]}, batch 8" for name in _BATCHED}
TITLES = _CONVERTED | _RUN | _TRAINED
MODELS, RUN_MODELS, TRAINED_MODELS = tuple(_CONVERTED), (*_CONVERTED, *_RUN), tuple(_TRAINED)
DEFAULT_CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "transom" / "benchmark"

SOURCE = "model.pt2"
MODULE = "module.pt"
INPUTS = "inputs.npz"
EXPECTED = "expected.npy"
PEER_ONNX = "torch.onnx"
INT8_ONNX = "int8.onnx"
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
            if (failure := self.path / f"{PEER_ONNX}.failed").exists():
                raise processes.ContestantError(failure.read_text())
            try:
                processes.call("benchmarks.converters:torch_onnx", self.source(), self.path / PEER_ONNX)
            except processes.ContestantError as error:
                failure.write_text(str(error))
                raise
        return self.path / PEER_ONNX

    def ours(self, name: str, *options: str) -> Path:
        """Made anew each time, since Transom may have changed."""
        processes.run(conversion(self.source(), self.path / name, "--no-verify", *options))
        return self.path / name
