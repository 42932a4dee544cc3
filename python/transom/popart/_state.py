"""An optimizer's state as initializers, each named by a prefix and its weight's name."""

from collections.abc import Collection, Mapping

import numpy as np

from transom._arrays import pack, unpack
from transom._core import TrainingSession
from transom.popart._model import Model
from transom.popart._tensors import Array


def reservedAcclPrefix() -> str:
    return "Accl___"


def reservedAccl1Prefix() -> str:
    return "Accl1___"


def reservedAccl2Prefix() -> str:
    return "Accl2___"


def reservedAccl3Prefix() -> str:
    return "Accl3___"


def reservedAccumPrefix() -> str:
    return "Accum___"


def reservedStepPrefix() -> str:
    return "Step___"


def reservedOptimizerStatePrefixes() -> list[str]:
    return [
        reservedAcclPrefix(),
        reservedAccl1Prefix(),
        reservedAccl2Prefix(),
        reservedAccl3Prefix(),
        reservedStepPrefix(),
    ]


def is_state(name: str) -> bool:
    return name.startswith(tuple(reservedOptimizerStatePrefixes()))


def state_of(session: TrainingSession, names: Mapping[str, str]) -> dict[str, Array]:
    """`names` has the core's name for each prefix. Sums that have not begun are left out."""
    held = {array[0]: unpack(*array[1:]) for array in session.optimizer_state()}
    updates = np.array(held.pop("updates"), np.float32)
    prefixes = {kind: prefix for prefix, kind in names.items()}
    state = {}
    for kind, _, weight in (name.partition("/") for name in held):
        state[prefixes[kind] + weight] = held[f"{kind}/{weight}"]
        if kind != "velocity":
            state[reservedStepPrefix() + weight] = updates
    return state


def restore_state(session: TrainingSession, names: Mapping[str, str], weights: Collection[str], model: Model) -> None:
    """From those of the model's initializers that belong to these weights."""

    def stored(prefix: str) -> dict[str, Array]:
        found = model.weights([prefix + weight for weight in weights if prefix + weight in model.graph.initializers])
        return {name.removeprefix(prefix): value for name, value in found.items()}

    state = {f"{kind}/{weight}": value for prefix, kind in names.items() for weight, value in stored(prefix).items()}
    if state:
        state["updates"] = np.array(max(map(np.max, stored(reservedStepPrefix()).values()), default=1), np.int64)
        session.set_optimizer_state([pack(name, value) for name, value in state.items()])
