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


def _bert() -> Example:
    import transformers

    encoder = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)
    inputs = {"tokens": torch.randint(30000, (1, 128)), "mask": (torch.arange(128) < 120).long().unsqueeze(0)}
    return Example(networks.HiddenStates(encoder), inputs)


def _style_transfer() -> Example:
    return Example(networks.style_transfer(), {"input": torch.rand(1, 3, 256, 256)})


def _lama(height: int, width: int) -> Example:
    image, mask = torch.rand(1, 3, height, width), torch.zeros(1, 1, height, width)
    mask[..., height // 4 : height // 2, width // 3 : 2 * width // 3] = 1
    module = _calibrate_norms(networks.BigLama(), image, mask)
    return Example(module, {"image": image, "mask": mask})


def _denoiser() -> Example:
    return Example(networks.SpeechDenoiser(), {"noisy": torch.randn(1, 16000)})


def _resnet18() -> Example:
    import torchvision

    return Example(torchvision.models.resnet18(), {"x": torch.randn(8, 3, 128, 128)}, torch.randint(1000, (8,)))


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
    "bert_base": _bert,
    "style_transfer": _style_transfer,
    "lama_256x256": partial(_lama, 256, 256),
    "lama_360x488": partial(_lama, 360, 488),
    "denoiser": _denoiser,
    "resnet18": _resnet18,
    "small_transformer": _small_transformer,
    "few_nodes": partial(_stack, 1000, 8),
    "many_nodes": partial(_stack, 10000, 8),
    "few_weights": partial(_stack, 60, 646),
    "many_weights": partial(_stack, 60, 2042),
    "most_weights": partial(_stack, 60, 4096),
}


def save(folder: Path) -> None:
    """Writes the files of the model that the folder is named after."""
    torch.manual_seed(0)
    with torch.no_grad():
        example = _MAKERS[folder.name]()
    module, inputs = example.module.train(example.labels is not None), tuple(example.inputs.values())
    torch.save(module, folder / files.MODULE)
    unfinished = folder / "unfinished.pt2"
    torch.export.save(torch.export.export(module, inputs), unfinished)

    arrays: dict[str, Any] = {name: tensor.numpy() for name, tensor in example.inputs.items()}
    if example.labels is None:
        with torch.no_grad():
            expected = module(*inputs).numpy()
    else:
        expected = trainers.first_losses(trainers.pytorch_step(module, inputs[0], example.labels))
        arrays["labels"] = example.labels.numpy()
    np.savez(folder / files.INPUTS, **arrays)
    np.save(folder / files.EXPECTED, expected)
    unfinished.rename(folder / files.SOURCE)
