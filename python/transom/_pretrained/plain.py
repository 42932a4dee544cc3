"""Gives a model that does not generate its natural interface, by what it takes: text, an image or audio."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from transom._convert import convert
from transom._core import Error
from transom._inputs import ClassifierConfig, ImageType, InputType, RangeDim, TensorType
from transom._model import Model
from transom._pretrained.exporting import exportable
from transom._pretrained.loading import Pretrained
from transom._pretrained.speech import LogMel, front_end, voiced_sound
from transom._pretrained.texts import Tokens

LABELS_KEY = "transom.labels"
_CLASSIFIERS = ("ForSequenceClassification", "ForImageClassification", "ForAudioClassification")
_USUAL_TOKENS = 32


@dataclass(frozen=True)
class _Input:
    declared: Sequence[InputType]
    example: tuple[torch.Tensor, ...]
    arguments: Callable[..., dict[str, torch.Tensor]]
    """Makes the model's own."""
    front_end: torch.nn.Module | None = None


class _Wrapper(torch.nn.Module):
    def __init__(self, model: Any, given: _Input, to_probabilities: Callable[[Any], torch.Tensor] | None) -> None:
        super().__init__()
        self.model, self.front_end, self.training = model, given.front_end, False
        self._arguments, self._to_probabilities = given.arguments, to_probabilities

    def forward(self, *inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        with exportable():
            result = self.model(**self._arguments(*inputs), return_dict=True)
        outputs = {name: value for name, value in result.items() if isinstance(value, torch.Tensor)}
        if self._to_probabilities is not None:
            outputs["probabilities"] = self._to_probabilities(outputs["logits"])
        return outputs


def convert_plain(pretrained: Pretrained, context: int | None, keywords: dict[str, Any]) -> Model:
    model = pretrained.model
    readers = {"input_ids": _text, "pixel_values": _image, "input_values": _audio, "input_features": _audio}
    if model.main_input_name not in readers or (
        model.config.is_encoder_decoder and model.main_input_name != "pixel_values"
    ):
        raise Error(f"a {type(model).__name__} has no natural interface; use convert with example_inputs")
    if context is not None and model.main_input_name != "input_ids":
        raise Error("a context only applies to a model that takes or generates text")
    given = readers[model.main_input_name](pretrained, context)
    declared = given.declared
    if model.main_input_name == "input_ids" and keywords.get("convert_to") != "onnx":
        declared = [TensorType(entry.name, entry.shape, np.int32) for entry in declared]
    natural: dict[str, Any] = {"inputs": declared, "example_inputs": given.example}

    config, to_probabilities = model.config, None
    labels = [str(label) for _, label in sorted((config.id2label or {}).items())]
    problem = getattr(config, "problem_type", None)
    if any(mark in type(model).__name__ for mark in _CLASSIFIERS) and len(labels) > 1 and problem != "regression":
        to_probabilities = torch.sigmoid if problem == "multi_label_classification" else lambda x: x.softmax(-1)
        if keywords.get("convert_to") not in ("onnx", "coreai"):
            natural["classifier_config"] = ClassifierConfig(labels)
    is_named = labels != [f"LABEL_{number}" for number in range(len(labels))]
    metadata = {LABELS_KEY: json.dumps({"version": 1, "labels": labels})} if is_named else {}
    natural |= keywords | {"metadata": metadata | (keywords.get("metadata") or {})}
    return convert(_Wrapper(model, given, to_probabilities), **natural)


def _text(pretrained: Pretrained, context: int | None) -> _Input:
    model, tokenizer = pretrained.model, pretrained.tokenizer()
    longest = pretrained.context(context, getattr(tokenizer, "model_max_length", None))
    wanted = getattr(tokenizer, "model_input_names", ("input_ids", "attention_mask"))
    parameters = inspect.signature(model.forward).parameters
    ids = Tokens(tokenizer, model.config.get_text_config().vocab_size).text(min(_USUAL_TOKENS, longest))
    known = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "token_type_ids": torch.zeros_like(ids)}
    example = {name: tensor for name, tensor in known.items() if name in wanted and name in parameters}
    length = RangeDim(1, longest, ids.shape[1], "sequence_length")
    declared = [TensorType(name, (1, length)) for name in example]
    return _Input(declared, tuple(example.values()), lambda *tensors: dict(zip(example, tensors, strict=True)))


class _Normalize(torch.nn.Module):
    def __init__(self, black: torch.Tensor, white: torch.Tensor) -> None:
        super().__init__()
        self.offset, self.gain = torch.nn.Buffer(black), torch.nn.Buffer(white - black)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return image * self.gain + self.offset


def _image(pretrained: Pretrained, _context: int | None) -> _Input:
    """The processor's size and normalization are found by giving it plain pictures."""
    processor = pretrained.preprocessor(transformers.AutoImageProcessor)

    def prepared(color: tuple[int, int, int]) -> torch.Tensor:
        found: Mapping[str, torch.Tensor] = processor(Image.new("RGB", (512, 512), color), return_tensors="pt")
        return found["pixel_values"]

    color = (30, 120, 210)
    black, white, colored = (prepared(each) for each in ((0, 0, 0), (255, 255, 255), color))
    if colored.dim() == 4 and colored.shape[:2] == (1, 3):
        normalize = _Normalize(black[..., :1, :1].clone(), white[..., :1, :1].clone())
        if torch.allclose(normalize(torch.tensor(color).view(3, 1, 1) / 255), colored, atol=1e-3):
            declared = [ImageType("image", tuple(colored.shape), scale=1 / 255)]
            example = (_picture(*colored.shape[2:]),)
            return _Input(declared, example, lambda image: {"pixel_values": normalize(image)}, normalize)
    raise Error(f"a {type(processor).__name__} does more than resize and normalize an RGB image; use convert")


def _picture(height: int, width: int) -> torch.Tensor:
    """Has detail at every scale, as photographs do."""
    generator = np.random.default_rng(0)
    noises = (torch.from_numpy(generator.random((1, 3, 2**n, 2**n), np.float32)) for n in range(1, 8))
    total = torch.cat(
        [torch.nn.functional.interpolate(noise, (height, width), mode="bilinear") for noise in noises]
    ).sum(0, True)
    return (total - total.min()) / (total.max() - total.min())


def _audio(pretrained: Pretrained, _context: int | None) -> _Input:
    extractor = pretrained.preprocessor(transformers.AutoFeatureExtractor)
    front, rate, name = front_end(extractor), extractor.sampling_rate, pretrained.model.main_input_name
    length = RangeDim(1 if isinstance(front, LogMel) else rate // 10, front.length, rate, "audio_length")
    example = (voiced_sound(rate, rate, 0.5),)
    return _Input([TensorType("audio", (1, length))], example, lambda audio: {name: front(audio)}, front)
