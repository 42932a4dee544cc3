"""A model that can be run, described and saved."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from transom import _core
from transom._arrays import Packed, Unpacked, pack, unpack
from transom._core import Error, ModelSource
from transom._generation.generator import Generator
from transom._generation.record import RECORD_KEY
from transom._generation.sampling import Sampler, expect_count
from transom._generation.text import Messages, TextStream
from transom._options import ComputeUnit, colorlayout
from transom._report import Report
from transom._scratch import ScratchFolder
from transom._spec import save_spec, spec_of, suffix_for

T = TypeVar("T")


class _Lazy(Generic[T]):
    """`functools.cached_property` without its lock, which before Python 3.12 a forked child could find taken."""

    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make = make

    def __get__(self, model: Any, owner: type | None = None) -> T:
        if model is None:
            return self  # type: ignore[return-value]
        made: T = model.__dict__.setdefault(self._make.__name__, self._make(model))
        return made


class State:
    """What a stateful model keeps between predictions. `Model.make_state` gives one, with all zeros."""

    def __init__(self, arrays: dict[str, NDArray[Any]]) -> None:
        self._arrays = arrays

    def _run(self, session: _core.Session, inputs: list[Packed]) -> list[Unpacked]:
        """The core changes the arrays in place where it can."""
        outputs, replaced = session.run_with_states(inputs, [pack(*entry) for entry in self._arrays.items()])
        self._arrays |= {array[0]: unpack(*array[1:]) for array in replaced}
        return outputs

    def __copy__(self) -> State:
        return copy.deepcopy(self)

    def read_state(self, name: str) -> NDArray[np.float32]:
        if name not in self._arrays:
            raise Error(f"there is no state {name!r}; there are {list(self._arrays)}")
        return self._arrays[name].astype(np.float32)

    def write_state(self, name: str, value: Any) -> None:
        if np.shape(value) != self.read_state(name).shape:
            raise Error(f"the state {name!r} has the shape {self._arrays[name].shape}, not {np.shape(value)}")
        self._arrays[name] = np.array(value, self._arrays[name].dtype)


class _FeatureTexts:
    """The short description of each input, or of each output, by name."""

    def __init__(self, features: Any) -> None:
        self._fd_spec = features  # Scripts reach the features through this name of coremltools'.
        self._features = {feature.name: feature for feature in features}

    def _feature(self, name: str) -> Any:
        if name not in self._features:
            raise Error(f"there is no feature {name!r}; there are {list(self)}")
        return self._features[name]

    def __getitem__(self, name: str) -> str:
        return str(self._feature(name).shortDescription)

    def __setitem__(self, name: str, text: str) -> None:
        self._feature(name).shortDescription = text

    def __iter__(self) -> Iterator[str]:
        return iter(self._features)

    def __len__(self) -> int:
        return len(self._features)

    def __repr__(self) -> str:
        return f"Features({','.join(self)})"


def _metadata(field: str) -> Any:
    return property(
        lambda model: getattr(model._spec.description.metadata, field),
        lambda model, text: setattr(model._spec.description.metadata, field, text),
    )


class Model:
    """A model of any format, which is also `transom.models.MLModel`. `model` is a path, or a Core ML spec."""

    author = _metadata("author")
    license = _metadata("license")
    short_description = _metadata("shortDescription")
    version = _metadata("versionString")

    def __init__(
        self,
        model: Any,
        *,
        skip_model_load: bool = False,
        compute_units: ComputeUnit = ComputeUnit.ALL,
        weights_dir: str | os.PathLike[str] | None = None,
        function_name: str | None = None,
        optimization_hints: Mapping[str, Any] | None = None,
    ) -> None:
        self.function_name = function_name
        self.optimization_hints = optimization_hints
        """They tune Apple's compiler, and have no effect here."""
        try:
            self.compute_unit = ComputeUnit(getattr(compute_units, "value", compute_units))
        except ValueError:
            raise Error(f"compute_units must be a ComputeUnit, not {compute_units!r}") from None
        self.report: Report | None = None
        """What the conversion checked and found. None for a model that was loaded."""
        self._folder: ScratchFolder | None = None
        if isinstance(model, (str, os.PathLike)):
            self._path = Path(model).absolute()
        elif hasattr(model, "specificationVersion"):
            self._folder = ScratchFolder()
            self._path = self._folder.path / f"model{suffix_for(model)}"
            save_spec(model, self._path, weights_dir=weights_dir)
        else:
            raise Error(f"a model is made from a path or a spec, not from a {type(model).__name__}")
        # From here on the model is what its files held now. The path is not read again.
        self._source = _core.open_source(model if self._folder is None else self._path)
        self._in_full_precision: Callable[[], Model] | None = None
        """Converts the source again, if this model is only in float16 because that is its format's default."""
        if not skip_model_load or not self._source.has_spec:
            self._core = _core.load(self._source, function_name or "")

    @_Lazy
    def _core(self) -> _core.Model:
        return _core.load(self._source, self.function_name or "")

    @_Lazy
    def _session(self) -> Any:
        return _core.Session(self._core)

    def _forget_sessions(self) -> None:
        """Frees the packed weights."""
        for name in ("_session", "_default_function", "_decoder", "_encoder"):
            self.__dict__.pop(name, None)

    @property
    def input_names(self) -> list[str]:
        return self._core.input_names

    @property
    def output_names(self) -> list[str]:
        return self._core.output_names

    @property
    def function_names(self) -> list[str]:
        """The default first. Empty if the file lists none."""
        return self._core.function_names

    @property
    def metadata(self) -> dict[str, str]:
        """The entries that the file holds, in any format."""
        return self._core.metadata

    def predict(self, data: Any, state: State | None = None, useCPUOnly: bool = False) -> Any:  # noqa: N803
        """Runs the model on the CPU, and returns a dict in the outputs' order. A list of dicts gives a list.

        Arrays are cast to the declared types. Images are PIL images. A classifier gives a label and a dict of scores.
        """
        if isinstance(data, list) and data and all(isinstance(entry, Mapping) for entry in data):
            return [self.predict(entry, state) for entry in data]
        if not isinstance(data, Mapping) or not all(isinstance(name, str) and name for name in data):
            raise Error(f"predict takes a dict from input name to array; the inputs are {self.input_names}")
        traits = self._traits
        state_names = self._state_names
        if state is not None and not (isinstance(state, State) and list(state._arrays) == state_names):
            raise Error("state must come from this model's make_state()")
        if state is None and any(name not in data for name in state_names):
            raise Error("this model has state; pass state=model.make_state()")

        given = {name: value for name, value in data.items() if name not in state._arrays} if state else data
        packed = [pack(name, pixels_of(name, value, traits["input_images"].get(name))) for name, value in given.items()]
        results = self._session.run(packed) if state is None else state._run(self._session, packed)
        outputs: dict[str, Any] = {name: unpack(*array) for name, *array in results}
        for name, layout in traits["output_images"].items():
            outputs[name] = _image(outputs[name], layout)
        return outputs | (_classified(outputs, *traits["classes"]) if "classes" in traits else {})

    @_Lazy
    def _traits(self) -> dict[str, Any]:
        return self._core.traits

    @_Lazy
    def _state_names(self) -> list[str]:
        return self.input_names[len(self.input_names) - self._traits["state_count"] :]

    def make_state(self) -> State:
        if not self._state_names:
            raise Error("this model has no state")
        return State({zeros[0]: unpack(*zeros[1:]) for zeros in self._core.make_state()})

    def generate(
        self,
        prompt: str | Messages | None = None,
        *,
        input_ids: Any = None,
        audio: Any = None,
        max_new_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stream: bool = False,
        chat: bool | None = None,
        language: str | None = None,
        sample_rate: int | None = None,
    ) -> Any:
        """Runs a model from `from_pretrained` until it stops. Returns the new text, or for `input_ids` the new ids.

        Args:
            prompt: Text, or messages with a "role" and a "content".
            input_ids: One sequence of tokens, in place of a prompt.
            audio: For a speech model: a file, or one row of floats from -1 to 1.
            max_new_tokens: By default, as many as the context holds.
            temperature: Samples, among the `top_k` likeliest tokens and those that make up `top_p`. By default the
                likeliest token is taken.
            seed: Makes sampling repeatable.
            stream: Returns an iterator over the pieces of the text, or over the ids.
            chat: Whether text is a user's message, for the chat template. By default it is, if there is a template.
            language: The code of the spoken language, such as "de". By default the model detects it.
            sample_rate: That of an array of audio. By default, the model's own.
        """
        generator = self._generator
        if sum(given is not None for given in (prompt, input_ids, audio)) != 1:
            raise Error("generate takes one of a prompt, input_ids and audio")
        if (chat is not None and prompt is None) or (sample_rate is not None and audio is None):
            raise Error("chat only applies to a prompt, and sample_rate only to audio")
        expect_count("max_new_tokens", max_new_tokens, 0)
        sampler, start = Sampler(temperature, top_k, top_p, seed), generator.start_for(language)
        given: NDArray[Any]
        if audio is not None:
            given = generator.checked_audio(audio, sample_rate)
        else:
            given = generator.checked_ids(input_ids if prompt is None else generator.tokenizer.encode(prompt, chat))
        tokens = generator.tokens(self, given, start, sampler, max_new_tokens)
        if input_ids is not None:
            return tokens if stream else list(tokens)
        pieces = TextStream(generator.tokenizer, tokens, [] if start else given.tolist())
        return pieces if stream else "".join(pieces)

    @_Lazy
    def _generator(self) -> Generator:
        return Generator(self.metadata)

    @property
    def _first_function(self) -> Model:
        return self if self.function_name is None else self._default_function

    @_Lazy
    def _default_function(self) -> Model:
        return self._function(None)

    @_Lazy
    def _decoder(self) -> Model:
        return self._function("decode")

    @_Lazy
    def _encoder(self) -> Model:
        return self._function("encode")

    def _function(self, name: str | None) -> Model:
        """Another function of the same files."""
        other = Model.__new__(Model)
        other.function_name, other._source, other._folder = name, self._source, self._folder
        return other

    def save(self, save_path: str | os.PathLike[str]) -> None:
        """Writes the model. With another format's extension, it is converted with the default options."""
        path = Path(save_path)
        if not path.suffix and self._path.suffix in (".mlpackage", ".aimodel"):
            path = path.with_name(path.name + self._path.suffix)
        if path.suffix != self._path.suffix and ".onnx" in (path.suffix, self._path.suffix) and self._generates:
            raise Error("a model that generates has another interface in ONNX; call from_pretrained with convert_to=")
        if self._in_full_precision is not None and path.suffix in (".onnx", ".mlmodel"):
            self._in_full_precision().save(path)
        elif self._is_edited and path.suffix == suffix_for(self._spec):
            save_spec(self._spec, path, weights_dir=self.weights_dir)
        else:
            self._with_edits()._core.save(path)

    @property
    def _generates(self) -> bool:
        return RECORD_KEY in self.metadata

    @property
    def _is_edited(self) -> bool:
        return "_spec" in self.__dict__

    def _with_edits(self) -> Model:
        """A model whose files hold the metadata that was set on this one."""
        return Model(self._spec, weights_dir=self.weights_dir) if self._is_edited else self

    @_Lazy
    def _spec(self) -> Any:
        return spec_of(self._source)

    @_Lazy
    def _own_package(self) -> tuple[ScratchFolder, ModelSource]:
        folder = ScratchFolder()
        self._source.copy_package(package := folder.path / "model.mlpackage")
        return folder, _core.open_source(package)

    def get_spec(self) -> Any:
        """A copy of a Core ML model's `Model` message."""
        return copy.deepcopy(self._spec)

    @property
    def weights_dir(self) -> str | None:
        """The folder of an ML Program's weights. It is a copy if they are in a zip archive, or have been replaced."""
        folder = self._source.spec()[1]
        if not folder and self._source.has_weights_folder:
            folder = self._own_package[1].spec()[1]
        return folder or None

    @property
    def user_defined_metadata(self) -> Any:
        return self._spec.description.metadata.userDefined

    @property
    def input_description(self) -> _FeatureTexts:
        return _FeatureTexts(self._spec.description.input)

    @property
    def output_description(self) -> _FeatureTexts:
        return _FeatureTexts(self._spec.description.output)

    def __repr__(self) -> str:
        return f"<transom.Model inputs={self.input_names} outputs={self.output_names}>"


def pixels_of(name: str, value: Any, layout: int | None) -> Any:
    """A PIL image as the array that the core takes for one. Anything else stays as it is."""
    if not hasattr(value, "getbands"):
        return value
    if layout is None:
        raise Error(f"the input {name!r} is an array and not an image; convert it as an ImageType")
    try:
        return _decoded(value, layout)
    except (OSError, ValueError) as error:
        raise Error(f"the picture for the input {name!r} cannot be read: {error}") from None


def _decoded(value: Any, layout: int) -> NDArray[Any]:
    from PIL import ImageOps

    # Older versions of Pillow open a 16-bit PNG as 32-bit integers, and all scale a deep PGM to 16 bits.
    has_16_bits = value.mode.startswith("I;16") or (value.mode == "I" and value.format in ("PNG", "PPM"))
    # Only a picture straight from its file is known to be as the camera stored it.
    if value.format is not None:
        value = ImageOps.exif_transpose(value)
    if has_16_bits:
        return np.asarray(np.asarray(value) >> 8, np.uint8)
    if value.mode == "F" and list(colorlayout)[layout] is colorlayout.GRAYSCALE_FLOAT16:
        return np.asarray(value)[None, None]
    if value.mode in ("I", "F"):
        raise ValueError(f"its mode {value.mode} does not say which value is white; scale it to 0..255, in mode L")
    return np.asarray(value if value.mode in ("L", "RGB") else value.convert("RGBA"))


def _image(array: NDArray[Any], layout: int) -> Any:
    from PIL import Image

    if list(colorlayout)[layout] is colorlayout.GRAYSCALE_FLOAT16:
        return Image.fromarray(array[0, 0].astype(np.float32))
    picture = unpack(*_core.to_picture([pack("", array)], layout)[0][1:])
    return Image.fromarray(picture[..., 0] if picture.shape[2] == 1 else picture)


def _classified(outputs: dict[str, Any], labels: list[Any], label: int, scores: int | None) -> dict[str, Any]:
    names = list(outputs)
    number = int(outputs[names[label]].item())
    found = {names[label]: labels[number] if isinstance(labels[0], str) else number}
    if scores is not None:
        found[names[scores]] = dict(zip(labels, outputs[names[scores]].ravel().tolist(), strict=True))
    return found


def load(path: str | os.PathLike[str], function_name: str | None = None) -> Model:
    """Reads a .pt2, TorchScript, ONNX, Core ML or Core AI model. Of several functions, by default the first."""
    return Model(Path(path), function_name=function_name)
