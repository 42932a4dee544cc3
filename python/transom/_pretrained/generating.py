"""Converts a model that generates."""

from __future__ import annotations

import gc
import inspect
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers

from transom import _core
from transom._arrays import listed_samples, pack
from transom._convert import check_metadata, combined_failures
from transom._core import Error
from transom._inputs import StateType, TensorType
from transom._model import Model
from transom._module import Function, encode_request, write_module
from transom._pretrained.checking import StepCheck
from transom._pretrained.chunked import CHUNK
from transom._pretrained.compressing import compressed, own_samples
from transom._pretrained.describing import describe
from transom._pretrained.interface import Interface, Plan
from transom._pretrained.loading import Pretrained
from transom._pretrained.network import Network, Tensors
from transom._pretrained.samples import calls
from transom._pretrained.speech import Waveform, front_end, voiced_sound
from transom._pretrained.stateful import stateful_functions
from transom._pretrained.stateless import empty_cache, stateless_function
from transom._pretrained.texts import Tokens
from transom._progress import ProgressLine
from transom._report import warn_of_notes
from transom._request import Request
from transom._settings import Settings, checked_settings
from transom._source import Source
from transom._torch.sources import module_sources

_LEAST_CONTEXT = 8
_NO_SETTINGS = ("skip_model_load", "debug", "package_dir", "samples", "metadata")
_ONE_AT_A_TIME = "The model has a convolutional or recurrent cache, so it reads a prompt one token at a time."


class _Steps(ProgressLine):
    """Each step copies the cache in small pieces, which would stay in the heap beside the next one's large arrays."""

    def show(self, step: str) -> None:
        _core.release_free_memory()
        super().show(step)


def convert_generating(pretrained: Pretrained, context: int | None, keywords: dict[str, Any]) -> Callable[[], Model]:
    """Returns the last step, which no longer needs the source."""
    package_dir = keywords.get("package_dir")
    settings = _settings({name: value for name, value in keywords.items() if name not in _NO_SETTINGS})
    goal, samples = settings.options["compression"], listed_samples(keywords.get("samples"))
    if samples and not goal:
        raise Error("a model that generates is verified on its own samples, and only takes others for compression")
    check_metadata(metadata := keywords.get("metadata") or {})
    with _Steps() as progress, torch.no_grad():
        progress.show("Running the model")
        tokenizer = pretrained.tokenizer()
        tokens = Tokens(tokenizer, pretrained.model.config.get_text_config(decoder=True).vocab_size)
        plan, sample_rate = _plan(pretrained, pretrained.context(context), tokens, settings.is_for_engine)
        if goal and not samples:
            progress.show("Writing texts to calibrate with")
            samples = own_samples(plan, tokenizer, tokens)
        plain = replace(settings, options=settings.options | {"compression": None})
        converted = _write(plan, tokenizer, sample_rate, plain, progress, metadata)
        steps = StepCheck(plan, converted._generator.record, tokens) if settings.verifies else None

    def finish() -> Model:
        if steps is not None:
            with _Steps() as line:
                gc.collect()
                line.show("Generating")
                steps.add_to_report(converted)
        result = compressed(converted, goal, samples, settings.options["report_page"]) if goal else converted
        if package_dir is not None:
            result.save(package_dir)
        assert result.report is not None
        warn_of_notes(result.report)
        return result

    return finish


def _settings(keywords: dict[str, Any]) -> Settings:
    if refused := sorted(keywords.keys() - (inspect.signature(checked_settings).parameters.keys() - {"function_name"})):
        raise Error(f"from_pretrained does not take {refused[0]}= for a model that generates, whose interface is fixed")
    settings = checked_settings(**keywords)
    if settings.suffix == ".mlmodel" or (settings.suffix == ".mlpackage" and (settings.options["ios"] or 18) < 18):
        raise Error("a model that generates needs states, which Core ML has in an ML Program from iOS 18 on")
    return settings


def _plan(pretrained: Pretrained, context: int, tokens: Tokens, is_chunked: bool) -> tuple[Plan, int | None]:
    """With the sample rate, for a speech model."""
    if context < _LEAST_CONTEXT:
        raise Error(f"the context must be at least {_LEAST_CONTEXT}")
    model, front, rate = pretrained.model, None, None
    sources: list[Tensors] = []
    if model.main_input_name in ("input_features", "input_values") and model.config.is_encoder_decoder:
        extractor = pretrained.preprocessor(transformers.AutoFeatureExtractor)
        front, rate = front_end(extractor), extractor.sampling_rate
        lengths_and_peaks = (front.length // 10, 0.5), (rate // 2, 0.002), (front.length, 1.0)
        sources = [[voiced_sound(length, rate, peak)] for length, peak in lengths_and_peaks]
    elif model.main_input_name != "input_ids":
        raise Error(f"the model generates from {model.main_input_name}, and only text and speech are supported")
    elif model.config.is_encoder_decoder:
        texts = tokens.text(min(23, context - 1)), tokens.random(1), tokens.text(min(256, context)), tokens.random(6)
        sources = [[ids, torch.ones_like(ids)] for ids in texts]
        sources[-1][1][:, 4:] = 0
    if is_chunked and isinstance(front, Waveform):
        raise Error(
            "the Neural Engine needs audio of a fixed length, and padding changes what this model hears; convert it "
            "without optimize_for"
        )
    if is_chunked:
        length = context if front is None else front.length
        sources = [[torch.nn.functional.pad(x, (0, length - x.shape[1])) for x in source] for source in sources]
    network = Network(model, front, sources[0] if sources else ())
    # Such layers take another path through the code for several tokens, often a Python loop over them.
    longest = context if all(slot.grows for slot in network.layout.slots) else 1
    longest = min(longest, CHUNK, context // 2) if is_chunked else longest
    planned = list(calls(network, tokens, context, longest, sources, is_chunked))
    return Plan(network, context, longest, planned, is_chunked), rate


def _write(
    plan: Plan,
    tokenizer: Any,
    sample_rate: int | None,
    settings: Settings,
    progress: ProgressLine,
    entries: Mapping[str, str],
) -> Model:
    is_onnx = settings.suffix == ".onnx"
    interfaces = [stateless_function(plan)] if is_onnx else stateful_functions(plan)
    metadata = {**entries, **describe(plan, tokenizer, sample_rate, empty_cache(interfaces[0]) if is_onnx else {})}
    # A recurrent state gathers the rounding of every step.
    has_half_states = settings.is_half and not plan.network.layout.is_recurrent
    with tempfile.TemporaryDirectory(prefix="transom-") as scratch:
        progress.show("Capturing the model")
        captured = [_capture(interface, settings, Path(scratch, interface.name)) for interface in interfaces]
        functions = [replace(function, has_half_states=has_half_states) for function, _ in captured]
        sources = [source for _, source in captured]
        gc.collect()  # An exported program is large, and full of cycles.
        if plan.longest_call == 1:
            sources[0] = replace(sources[0], notes=[*sources[0].notes, _ONE_AT_A_TIME])
        try:
            return write_module(functions, sources, settings, progress, metadata)
        except Error as error:
            raise type(error)(str(error).removeprefix(f"{sources[0].path}: ")) from None


def _capture(interface: Interface, settings: Settings, folder: Path) -> tuple[Function, Source]:
    folder.mkdir()
    states = [StateType(TensorType(shape=interface.step.get_buffer(name).shape), name) for name in interface.states]
    request = Request(interface.inputs, interface.outputs, None, states)
    example = tuple(interface.example)
    failures: list[Error] = []
    source = next(module_sources(interface.step, request, example, folder, failures, tries_empty=False), None)
    if source is None:
        raise combined_failures(failures)
    samples = [[pack("", tensor) for tensor in sample] for sample in interface.samples if settings.verifies]
    encoded = encode_request(request, source, settings.options)
    function = Function(_core.open_source(source.path), encoded, [], samples, source.original, interface.name)
    return replace(function, fixed_functions=interface.fixed_functions, has_enough_samples=True), source
