"""`register_torch_op`, and the table that it fills."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from pathlib import Path
from typing import Any

from transom import _core
from transom._core import Error
from transom._mil.translation import CoreOperand, CoreResults, Definition, translate
from transom._mil.var import building

_PACKAGE = Path(__file__).parents[1]
_USUAL_OVERLOADS = ("default", "tensor", "scalar", "tensor_mode", "tensor_scalar")


def _canonical(name: str) -> str:
    """As the core spells it: "aten::add.Tensor" is "add", and "mine::op" is "mine.op"."""
    parts = name.lower().replace("::", ".").split(".")
    if len(parts) > 2 or (len(parts) == 2 and "::" not in name and parts[1] in _USUAL_OVERLOADS):
        parts.pop()
    return ".".join(parts).removeprefix("aten.")


class Registry(MutableMapping[str, Definition]):
    """The user's definitions. Transom's own are not in it, and give way to these, so deleting one does nothing."""

    def __init__(self) -> None:
        self._definitions: dict[str, Definition] = {}
        self.name_to_func_mapping = self

    def __getitem__(self, name: str) -> Definition:
        return self._definitions[_canonical(name)]

    def __setitem__(self, name: str, definition: Definition) -> None:
        self._definitions[_canonical(name)] = definition
        _core.define_torch_op(_canonical(name), _run_definition)

    def __delitem__(self, name: str) -> None:
        self._definitions.pop(_canonical(name), None)
        _core.define_torch_op(_canonical(name), None)

    def __iter__(self) -> Iterator[str]:
        return iter(self._definitions)

    def __len__(self) -> int:
        return len(self._definitions)

    def pop(self, name: str, default: Any = None) -> Any:
        definition = self.get(name, default)
        del self[name]
        return definition

    def get_func(self, name: str) -> Definition | None:
        return self.get(name)

    def set_func_by_name(self, func: Definition, name: str) -> None:
        self[name] = func

    def register_func(self, func: Definition, torch_alias: Sequence[str] | None = None, override: bool = False) -> None:
        if isinstance(torch_alias, str):
            raise Error(f"torch_alias must be a list of names, such as [{torch_alias!r}]")
        names = dict.fromkeys(map(_canonical, [func.__name__, *(torch_alias or ())]))
        for name in names:
            if name.endswith("_") and not name.endswith("__"):
                raise Error(f"{name} works in place; register {name[:-1]}, from which it follows")
            if name in self and not override:
                raise ValueError(f"{name} is registered already; pass override=True to replace it")
        self.update(dict.fromkeys(names, func))


TORCH_OPS = Registry()


def register_torch_op(
    _func: Definition | None = None, torch_alias: Sequence[str] | None = None, override: bool = False
) -> Any:
    """Makes a function `(context, node)` the definition of the PyTorch op that it is named after.

    Args:
        torch_alias: Further ops that it defines, such as "mine::op".
        override: Whether it may replace a definition that was registered before.
    """

    def register(function: Definition) -> Callable[..., Any]:
        TORCH_OPS.register_func(function, torch_alias, override)
        return function

    return register if _func is None else register(_func)


def _run_definition(
    builder: _core.MilBuilder, name: str, op: str, in_place: bool, node: str, place: str, operands: list[CoreOperand]
) -> CoreResults:
    definition = TORCH_OPS[name]
    try:
        with building(builder):
            return translate(definition, op, in_place, node, operands)
    except Error as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f" at {f.filename}:{f.lineno}" for f in frames if _PACKAGE not in Path(f.filename).parents]
        own = getattr(definition, "__name__", name)
        raise Error(f"{place}: in its definition {own}(){lines[-1] if lines else ''}: {error}") from error
