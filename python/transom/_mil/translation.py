"""One call of a user's definition: what it is given, and what is asked of its results."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from transom import _core
from transom._core import Error
from transom._mil.schema import Expected, Operand, bind, expected_results
from transom._mil.var import Var, current_block

CoreOperand = tuple[str, "_core.Value | str | list[_core.Value | None] | None", bool]
CoreResults = tuple["list[_core.Value | list[_core.Value]]", list[int]]


class Context:
    """Maps names to values: the node's inputs, and the results that the definition adds."""

    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values

    def __getitem__(self, name: str) -> Any:
        if name not in self._values:
            raise Error(f"the context has no {name!r}; it has {', '.join(self._values)}")
        return self._values[name]

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def add(self, ssa_var: Any, torch_name: str | None = None, override: bool = False) -> None:
        """Adds a Var under `torch_name`, or else its own name. A list or tuple of them needs `torch_name`."""
        items = ssa_var if isinstance(ssa_var, (list, tuple)) else [ssa_var]
        if not all(isinstance(item, Var) for item in items):
            raise Error(f"context.add takes what mb returns, or a list of that, not {ssa_var!r}")
        if torch_name is None and not isinstance(ssa_var, Var):
            raise Error("a list has no name of its own: use context.add(results, node.name)")
        name = ssa_var.name if torch_name is None else torch_name
        if name in self._values and not override:
            raise Error(f"the context has {name!r} already; to give it as a result, use context.add(value, node.name)")
        self._values[name] = ssa_var

    def __repr__(self) -> str:
        return "\n".join(f"{name} = {_describe(value)}" for name, value in self._values.items())


@dataclass(frozen=True, repr=False)
class Node:
    """One call of a PyTorch op. `inputs` and `outputs` are names in the context, and `name` is the first output's."""

    kind: str
    name: str
    inputs: list[str]
    outputs: list[str]
    _arguments: dict[str, Any]

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={_describe(value)}" for name, value in self._arguments.items())
        return f"{', '.join(self.outputs)} = {self.kind}({arguments})"


Definition = Callable[[Context, Node], Any]


def _describe(value: Any) -> str:
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(_describe, value))}]"
    if value is None:
        return "None"
    is_short = value.rank == 0 or (value.rank == 1 and value.shape[0] in range(9))
    return str(value.val) if is_short and value.val is not None else repr(value).split(": ")[-1]


def get_inputs(context: Context, node: Node, expected: Any = None, min_expected: Any = None) -> list[Any]:
    """The node's inputs, in the order of the op's schema and with its defaults.

    Args:
        expected: The number of inputs that the definition is written for, or several.
        min_expected: The least number.
    """

    def numbers(given: Any) -> list[int]:
        if isinstance(given, Mapping):
            return [number for value in given.values() for number in numbers(value)]
        return [given] if isinstance(given, int) else list(given)

    count = len(node.inputs)
    if expected is not None and count not in numbers(expected):
        raise Error(f"{expected} inputs are expected, but there are {count}: {node}")
    if min_expected is not None and count < min(numbers(min_expected)):
        raise Error(f"at least {min_expected} inputs are expected, but there are {count}: {node}")
    return [context[name] for name in node.inputs]


def get_kwinputs(context: Context, node: Node, keyword: str, default: Any = None) -> Any:
    """A list of the one input with this name in the op's schema, or `default` if there is none."""
    return [node._arguments[keyword]] if keyword in node._arguments else default


def translate(definition: Definition, op: str, in_place: bool, name: str, given: Sequence[CoreOperand]) -> CoreResults:
    operands = [Operand(keyword, _to_vars(value), is_plain) for keyword, value, is_plain in given]
    schema, bound = bind(op.replace(".", "::") if "." in op else f"aten::{op}", operands)
    _expect_definable(schema, in_place)

    kind = (op[:-1] if in_place else op).replace(".", "::").lower()
    name = name or kind.replace("::", "_")
    arguments = {entry.name: operand.value for entry, operand in zip(schema.arguments, bound, strict=True)}
    inputs = {f"{name}.{parameter}": value for parameter, value in arguments.items()}
    for input_name, value in inputs.items():
        if isinstance(value, Var):
            value.name = input_name
    node = Node(kind, name, list(inputs), [name, *(f"{name}_{i}" for i in range(1, len(schema.returns)))], arguments)
    context = Context(inputs)
    definition(context, node)

    results = _results(context, node, schema)
    tensors = [var for result in results for var in ([result] if isinstance(result, Var) else result)]
    values = iter(_conformed(tensors, expected_results(schema, bound), bound))
    viewed = [x for entry, x in zip(schema.arguments, bound, strict=True) if entry.alias_info and not in_place]
    return (
        [next(values) if isinstance(result, Var) else [next(values) for _ in result] for result in results],
        [position for position, x in enumerate(operands) if x in viewed and isinstance(x.value, Var)],
    )


def _to_vars(value: Any) -> Any:
    if isinstance(value, list):
        return [_to_vars(item) for item in value]
    return None if value is None else Var(value, "item")


def _expect_definable(schema: Any, in_place: bool) -> None:
    for entry in schema.arguments[in_place:]:
        if entry.alias_info and entry.alias_info.is_write:
            raise Error(f"the op changes its argument {entry.name} in place, which a definition cannot express")
    if not schema.returns or any(str(entry.type) not in ("Tensor", "List[Tensor]") for entry in schema.returns):
        raise Error(f"only an op that returns tensors can be defined, and this is {schema}")


def _results(context: Context, node: Node, schema: Any) -> list[Var | Sequence[Var]]:
    """Several results are added under their own names, or as one tuple under the node's."""
    first = context._values.get(node.name)
    is_whole = isinstance(first, (list, tuple)) and len(first) == len(node.outputs) > 1
    if is_whole and not any(name in context for name in node.outputs[1:]):
        results = list(context[node.name])
    else:
        for position, name in enumerate(node.outputs):
            if name not in context:
                spelled = "node.name" if len(node.outputs) == 1 else f"node.outputs[{position}]"
                added = [key for key in context._values if key not in node.inputs]
                raise Error(
                    f"it added no result named {spelled} ({name!r}){', only ' if added else ''}{', '.join(added)}; "
                    f"end it with context.add(result, {spelled})"
                )
        results = [context[name] for name in node.outputs]
    for result, entry in zip(results, schema.returns, strict=True):
        if isinstance(result, Var) != (str(entry.type) == "Tensor"):
            raise Error(f"it gives {_describe(result)}, where PyTorch returns a {entry.type}")
    return results


def _conformed(
    results: Sequence[Var], expected: Sequence[Expected] | None, operands: Sequence[Operand]
) -> list[_core.Value]:
    """Checks the shapes, and casts to PyTorch's dtypes: MIL's indices are int32, and PyTorch's int64."""
    builder = current_block().builder
    if expected is None:
        has_int32 = any(isinstance(x.value, Var) and x.value._dtype == "int32" for x in operands)
        dtypes = ["int64" if var._dtype == "int32" and not has_int32 else var._dtype for var in results]
        return [builder.cast(var._value(), dtype) for var, dtype in zip(results, dtypes, strict=True)]
    if len(results) != len(expected):
        raise Error(f"it gives {len(results)} tensors, where PyTorch returns {len(expected)}")
    for var, wanted in zip(results, expected, strict=True):
        sizes = zip(var.shape, wanted.shape, strict=False)
        if var.rank != len(wanted.shape) or any(isinstance(a, int) and b not in (None, a) for a, b in sizes):
            theirs = f"rank {len(wanted.shape)}" if None in wanted.shape else wanted.shape
            raise Error(f"its result has the shape {list(var.shape)}, where PyTorch's has {theirs}")
    return [builder.cast(var._value(), wanted.dtype) for var, wanted in zip(results, expected, strict=True)]
