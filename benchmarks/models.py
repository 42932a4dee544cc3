"""The models that are measured. Their weights are seeded and random, so nothing is downloaded."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks import files, networks, trainers


@dataclass
class Example:
    module: nn.Module
    inputs: dict[str, Tensor]
    # Only of a model that is trained.
    labels: Tensor | None = None


def _calibrate_norms(module: nn.Module, *batch: Tensor) -> nn.Module:
    """Batch norms start as the identity, which would let activations vanish or explode."""
    norms = [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = None
        norm.weight.data.uniform_(0.25, 0.75)
        norm.bias.data.uniform_(-0.15, 0.15)
    if norms:
        module.train()(*batch)
    for norm in norms:
        assert norm.running_var is not None
        norm.running_var.clamp_(min=0.25 * float(norm.running_var.mean()))
    return module


def _classifier(name: str) -> Example:
    import torchvision

    module = torchvision.models.get_model(name)
    if name.startswith("vit"):
        module.heads.head.reset_parameters()  # It starts at zero.
    return Example(_calibrate_norms(module, torch.randn(4, 3, 224, 224)), {"x": torch.randn(1, 3, 224, 224)})


def _from_timm(name: str) -> Example:
    import timm

    module = timm.create_model(name)
    for weight in module.parameters():
        if weight.dim() > 1 and not weight.any():
            nn.init.normal_(weight, std=0.02)
    return Example(_calibrate_norms(module, torch.randn(4, 3, 224, 224)), {"x": torch.randn(1, 3, 224, 224)})


def _text_encoder(kind: str, **sizes: Any) -> Example:
    import transformers

    encoder = getattr(transformers, kind)(getattr(transformers, kind).config_class(use_cache=False, **sizes))
    inputs = {"tokens": torch.randint(30000, (1, 128)), "mask": (torch.arange(128) < 120).long().unsqueeze(0)}
    return Example(networks.HiddenStates(encoder), inputs)


def _with_field(module: nn.Module, field: str, **inputs: Tensor) -> Example:
    named = networks.Field(module, field, list(inputs))
    batch = (tensor.repeat(4, *[1] * (tensor.dim() - 1)) for tensor in inputs.values())
    _calibrate_norms(named, *(torch.randn_like(x) if x.is_floating_point() else x for x in batch))
    return Example(named, {f"inputs_{number}": tensor for number, tensor in enumerate(inputs.values())})


def _deeplab() -> Example:
    from torchvision.models.segmentation import deeplabv3_mobilenet_v3_large

    return _with_field(deeplabv3_mobilenet_v3_large(weights_backbone=None), "out", x=torch.randn(1, 3, 224, 256))


def _from_transformers(kind: str, field: str, sizes: dict[str, Any], make: Callable[[], dict[str, Tensor]]) -> Example:
    import transformers

    model = getattr(transformers, kind)
    return _with_field(model(model.config_class(use_cache=False, **sizes)), field, **make())


def _neural_operator() -> Example:
    return Example(networks.NeuralOperator(), {"field": torch.randn(1, 3, 128, 128)})


def _style_transfer() -> Example:
    return Example(networks.style_transfer(), {"input": torch.rand(1, 3, 256, 256)})


def _lama(height: int, width: int) -> Example:
    image, mask = torch.rand(1, 3, height, width), torch.zeros(1, 1, height, width)
    mask[..., height // 4 : height // 2, width // 3 : 2 * width // 3] = 1
    module = _calibrate_norms(networks.BigLama(), image, mask)
    return Example(module, {"image": image, "mask": mask})


def _denoiser() -> Example:
    return Example(networks.SpeechDenoiser(), {"noisy": torch.randn(1, 16000)})


def _trained_classifier(name: str, **options: Any) -> Example:
    import torchvision

    module = torchvision.models.get_model(name, **options)
    return Example(module, {"x": torch.randn(8, 3, 128, 128)}, torch.randint(1000, (8,)))


def _small_vit() -> Example:
    import timm

    module = timm.create_model("vit_tiny_patch16_224", img_size=128, depth=6)
    return Example(module, {"x": torch.randn(8, 3, 128, 128)}, torch.randint(1000, (8,)))


def _small_unet() -> Example:
    return Example(networks.UNet(), {"x": torch.randn(8, 3, 64, 64)}, torch.randint(4, (8, 64, 64)))


def _small_transformer() -> Example:
    return Example(networks.TextClassifier(), {"tokens": torch.randint(1000, (8, 128))}, torch.randint(10, (8,)))


def _stack(layers: int, width: int) -> Example:
    """Each layer is three nodes. The input has three axes, for which ONNX wants the weights transposed."""
    blocks = (networks.Residual(nn.Linear(width, width), nn.Tanh()) for _ in range(layers))
    return Example(nn.Sequential(*blocks), {"input": torch.randn(1, 4, width)})


_MAKERS: dict[str, Callable[[], Example]] = {
    "resnet50": partial(_classifier, "resnet50"),
    "mobilenet_v3": partial(_classifier, "mobilenet_v3_large"),
    "convnext_t": partial(_classifier, "convnext_tiny"),
    "vit_b16": partial(_classifier, "vit_b_16"),
    "bert_base": partial(_text_encoder, "BertModel"),
    "style_transfer": _style_transfer,
    "lama_256x256": partial(_lama, 256, 256),
    "lama_360x488": partial(_lama, 360, 488),
    "denoiser": _denoiser,
    "efficientnet_b0": partial(_classifier, "efficientnet_b0"),
    "swin_t": partial(_classifier, "swin_t"),
    "deeplab_v3": _deeplab,
    "distilgpt2": partial(
        _from_transformers,
        "GPT2LMHeadModel",
        "logits",
        {"n_layer": 6},
        lambda: {"input_ids": torch.randint(30000, (1, 128))},
    ),
    "whisper_tiny": partial(
        _from_transformers,
        "WhisperForConditionalGeneration",
        "logits",
        {},
        lambda: {"input_features": torch.randn(1, 80, 3000), "decoder_input_ids": torch.randint(30000, (1, 16))},
    ),
    "wav2vec2": partial(
        _from_transformers, "Wav2Vec2ForCTC", "logits", {}, lambda: {"input_values": torch.randn(1, 16000)}
    ),
    "neural_operator": _neural_operator,
    "segformer": partial(
        _from_transformers,
        "SegformerForSemanticSegmentation",
        "logits",
        {"num_labels": 150},
        lambda: {"pixel_values": torch.randn(1, 3, 256, 256)},
    ),
    "minilm": partial(_text_encoder, "BertModel", hidden_size=384, num_hidden_layers=6, intermediate_size=1536),
    "t5_encoder": partial(_text_encoder, "T5EncoderModel"),
    "resnet18": partial(_trained_classifier, "resnet18"),
    "mobilenet_v2": partial(_trained_classifier, "mobilenet_v2", dropout=0),
    "small_vit": _small_vit,
    "small_unet": _small_unet,
    "small_transformer": _small_transformer,
    "few_nodes": partial(_stack, 1000, 8),
    "many_nodes": partial(_stack, 10000, 8),
    "few_weights": partial(_stack, 60, 646),
    "many_weights": partial(_stack, 60, 2042),
    "most_weights": partial(_stack, 60, 4096),
}


def save(folder: Path) -> None:
    """Writes the files of the model that the folder is named after. Any name that is not listed is timm's."""
    torch.manual_seed(0)
    name = folder.name.removesuffix(files.BATCH_SUFFIX)
    with torch.no_grad():
        example = _MAKERS.get(name, partial(_from_timm, name))()
    if name != folder.name:
        example.inputs = {key: torch.cat([x.roll(row, -1) for row in range(8)]) for key, x in example.inputs.items()}
    module, inputs = example.module.train(example.labels is not None), tuple(example.inputs.values())
    if example.labels is not None or folder.name in files.MODELS:
        torch.save(module, folder / files.MODULE)
    unfinished = folder / "unfinished.pt2"
    torch.export.save(torch.export.export(module, inputs), unfinished)

    arrays: dict[str, Any] = {name: tensor.numpy() for name, tensor in example.inputs.items()}
    if example.labels is None:
        with torch.no_grad():
            expected = module(*inputs).numpy()
    else:
        # In float64, because batch norm over a small batch amplifies the rounding of each step, PyTorch's too.
        batch = inputs[0].double() if inputs[0].is_floating_point() else inputs[0]
        expected = trainers.first_losses(trainers.pytorch_step(module.double(), batch, example.labels))
        arrays["labels"] = example.labels.numpy()
    np.savez(folder / files.INPUTS, **arrays)
    np.save(folder / files.EXPECTED, expected)
    unfinished.rename(folder / files.SOURCE)
