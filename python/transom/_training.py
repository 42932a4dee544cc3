"""`TrainingSession`."""

from __future__ import annotations

import json
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from transom import _core
from transom._arrays import Packed, Unpacked, pack, pack_samples, unpack
from transom._core import Error
from transom._inputs import TensorType
from transom._model import Model
from transom._objectives import Loss, Optimizers, by_pattern, integer, loss_options, number, optimizer_options
from transom._request import Request
from transom._scratch import ScratchFolder

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class StepResult:
    loss: float | None
    outputs: Arrays
    gradients: Arrays
    """Of this batch alone, and not clipped."""


class TrainingSession:
    """Trains a model on the CPU. `transom.convert(session)` converts it with the weights that it has then.

    Args:
        model: A model's path, ONNX as bytes, a `Model`, an `nn.Module`, an `ExportedProgram` or a `ScriptModule`.
            The session trains a copy of its weights.
        loss: A `Loss`, or its kind. Without one, a step only runs the model and updates its running statistics.
        optimizer: One, or a dict from patterns of weights' names, of which the first that fits counts. In all
            patterns, `*` stands for any text. Without an optimizer, the weights stay.
        inputs: Renames and reshapes the model's inputs, as in `convert`.
        example_inputs: What to capture a module with, or to give shapes to TorchScript.
        outputs: The tensors that a step returns.
        gradients: The tensors whose gradients a step returns.
        trained: Patterns for the weights to train. By default, those that the model means to be trained.
        frozen: Patterns for the weights to leave out of those.
        clip_norm: A limit on the norm of all gradients together.
        clip_value: A limit on each of their elements.
        accumulation: The weights change once in this many steps, by the mean of their gradients.
        seed: For dropout.
    """

    def __init__(
        self,
        model: Any,
        loss: Loss | str | None,
        optimizer: Optimizers,
        *,
        inputs: Sequence[TensorType] | None = None,
        example_inputs: Any = None,
        outputs: Iterable[str] = (),
        gradients: Iterable[str] = (),
        trained: Iterable[str] | None = None,
        frozen: Iterable[str] = (),
        clip_norm: float | None = None,
        clip_value: float | None = None,
        accumulation: int = 1,
        seed: int = 0,
    ) -> None:
        request = Request(inputs, None, None, None)
        if any(entry.image for entry in request.inputs):
            raise Error("a session trains on arrays; make an input an image when the trained model is converted")
        options = request.options((), (), "") | {
            "loss": loss_options(loss),
            "optimizers": optimizer_options(optimizer),
            "outputs": _names(outputs),
            "gradients": _names(gradients),
            "trained": None if trained is None else _names(trained),
            "frozen": _names(frozen),
            "clip_norm": None if clip_norm is None else number("clip_norm", clip_norm),
            "clip_value": None if clip_value is None else number("clip_value", clip_value),
            "accumulation": integer("accumulation", accumulation),
        }
        self._optimizer = dict(optimizer) if isinstance(optimizer, Mapping) else optimizer
        # The files of a model that is not on the user's disk have to last as long as the session.
        self._keeps: object = model if isinstance(model, Model) else None
        source, evaluated = self._saved(model, request, example_inputs)
        options["is_live"] = self._keeps is not None
        samples = pack_samples(example_inputs) if evaluated is None else []
        self._core = _core.TrainingSession.make(source, evaluated, json.dumps(options), samples)
        self.seed = seed
        _warn(self._core.warnings())

    def _saved(self, model: Any, request: Request, examples: Any) -> tuple[Path | bytes, Path | None]:
        """The model as the core reads it, and its form in evaluation if that is another file."""
        if isinstance(model, (bytes, bytearray)):
            return bytes(model), None
        if isinstance(model, (str, os.PathLike, Model)):
            return model._path if isinstance(model, Model) else Path(model), None
        # Whoever has a PyTorch object has imported PyTorch.
        if "torch" not in sys.modules:
            raise Error(f"cannot train a {type(model).__name__}: pass a PyTorch model, ONNX as bytes, or a path")
        from transom._torch.training import saved_for_training

        self._keeps = folder = ScratchFolder()
        return saved_for_training(model, request, examples, folder.path)

    def step(self, inputs: Any, target: Any = None) -> StepResult:
        """Takes one step. `inputs` is a dict by name, a tuple by position, or one array."""
        return _result(*self._core.step(_batch(inputs, target)))

    def evaluate(self, inputs: Any, target: Any = None) -> StepResult:
        """Runs the model without dropout and with its running statistics. The outputs begin with the model's own."""
        return _result(*self._core.evaluate(_batch(inputs, target)))

    def fit(self, batches: Iterable[tuple[Any, Any]], epochs: int = 1) -> list[float]:
        """Takes a step for each (inputs, target), with progress on a terminal. Returns each epoch's mean loss."""

        def packed() -> Iterator[tuple[list[Packed], Packed | None] | None]:
            while True:
                for batch in batches:
                    if not isinstance(batch, (tuple, list)) or len(batch) != 2:
                        raise Error("a batch must be a pair of the inputs and the target, which may be None")
                    yield _batch(*batch)
                yield None

        return self._core.fit(packed().__next__, integer("epochs", epochs))

    @property
    def weights(self) -> Arrays:
        """Copies of the weights and the running statistics."""
        return _arrays(self._core.weights())

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """Replaces any of them."""
        self._core.set_weights([pack(str(name), value) for name, value in weights.items()])

    @property
    def optimizer(self) -> Optimizers:
        """A new one takes over the state of the old, unless it needs other state."""
        pairs = zip(by_pattern(self._optimizer).items(), self._core.learning_rates(), strict=True)
        present = {pattern: replace(entry, learning_rate=rate) for (pattern, entry), rate in pairs}
        return present if isinstance(self._optimizer, Mapping) else present.get("*")

    @optimizer.setter
    def optimizer(self, optimizer: Optimizers) -> None:
        self._core.set_optimizers(json.dumps(optimizer_options(optimizer)))
        self._optimizer = dict(optimizer) if isinstance(optimizer, Mapping) else optimizer

    @property
    def learning_rate(self) -> float:
        """That of all optimizers."""
        rates = set(self._core.learning_rates())
        if len(rates) != 1:
            raise Error(f"there is not one learning rate, but {sorted(rates)}; see `optimizer`")
        return rates.pop()

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        changed = {
            pattern: replace(entry, learning_rate=rate) for pattern, entry in by_pattern(self._optimizer).items()
        }
        if not changed:
            raise Error("the session has no optimizer")
        self.optimizer = changed if isinstance(self._optimizer, Mapping) else changed["*"]

    @property
    def seed(self) -> int:
        """Setting it starts the random draws again."""
        return self._core.seed()

    @seed.setter
    def seed(self, seed: int) -> None:
        if not hasattr(seed, "__index__"):
            raise Error(f"the seed must be an integer, not {seed!r}")
        self._core.set_seed(int(seed) % 2**64)

    @property
    def steps(self) -> int:
        return self._core.steps()

    @property
    def rank(self) -> int:
        """The number of this process among those that `mpirun` started."""
        return self._core.rank()

    @property
    def world_size(self) -> int:
        return self._core.world_size()

    def save_checkpoint(self, path: str | os.PathLike[str]) -> None:
        """Writes an ONNX file of the model in evaluation, which also holds all that later steps depend on.

        An existing file is only replaced once the new one is whole. Only the first rank writes.
        """
        _warn(self._core.save_checkpoint(path))

    def load_checkpoint(self, path: str | os.PathLike[str]) -> None:
        """Takes up a checkpoint of the same model and the same kinds of optimizer, with its learning rates."""
        self._core.load_checkpoint(path)


def _names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else [str(name) for name in names]


def _batch(inputs: Any, target: Any) -> tuple[list[Packed], Packed | None]:
    return pack_samples(inputs), None if target is None else pack("target", target)


def _arrays(entries: Sequence[Unpacked]) -> Arrays:
    return {name: unpack(dtype, shape, contents) for name, dtype, shape, contents in entries}


def _result(loss: float | None, outputs: Sequence[Unpacked], gradients: Sequence[Unpacked]) -> StepResult:
    return StepResult(loss, _arrays(outputs), _arrays(gradients))


def _warn(messages: Sequence[str]) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=3)
