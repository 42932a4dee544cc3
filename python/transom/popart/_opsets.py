"""`builder.aiOnnx` and its like, whose methods come from the table of signatures."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from enum import Enum
from typing import TYPE_CHECKING, Any

from transom._core import Error
from transom.popart._attributes import attribute, is_list
from transom.popart._messages import Message
from transom.popart._model import GRAPHCORE
from transom.popart._signatures import Signature, signatures

if TYPE_CHECKING:
    from transom.popart._builder import Builder

#: The output that holds positions, which are int64 in ONNX and int32 in PopART.
_POSITIONS = {"ArgMax": 0, "ArgMin": 0, "TopK": 1}
_WITHOUT_INPUTS = ("Init", "RandomNormal", "RandomUniform")
_OTHER_NAMES = {"arg": "args", "beam_width": "beamWidth", "top_paths": "topPaths"}
_OTHER_NAMES |= dict.fromkeys(["debugPrefix", "debugName", "name"], "debugContext")
_SPLIT_COUNT_OPSET = 18


class ReductionType(Enum):
    Sum = "Sum"
    Mean = "Mean"
    NoReduction = "None"


class InitType(Enum):
    NoInit = 0
    Zero = 1


def _bind(signature: Signature, positional: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
    """The arguments by name, without those that are None."""
    required = [] if signature.op in _WITHOUT_INPUTS else ["args"]
    required += ["num_outputs"] * (signature.output_count is None)
    names = required + [parameter.name for parameter in signature.attributes]
    required += [parameter.name for parameter in signature.attributes if parameter.is_required]
    # A string in the place of an optional integer is the name: `init` has such an overload.
    if signature.op == "Init" and positional and isinstance(positional[-1], str):
        names = names[: max(len(positional) - 1, len(required))]
    names.append("debugContext")
    usage = f"{signature.op.lower()}({', '.join(names)})"
    if len(positional) > len(names):
        raise TypeError(f"{usage} was given {len(positional)} arguments")
    bound = dict(zip(names, positional, strict=False))
    for given, value in named.items():
        name = _OTHER_NAMES.get(given, given)
        if name in bound or name not in (*names, "auto_pad"):
            raise TypeError(f"{usage} {'was given twice' if name in bound else 'has no argument'}: {given}")
        bound[name] = value
    bound = {name: value for name, value in bound.items() if value is not None}
    if missing := [name for name in required if name not in bound]:
        raise TypeError(f"{usage} needs {', '.join(missing)}")
    return bound


class Opset:
    """The ops of one domain. Each takes `(args, [num_outputs,] attributes..., debugContext)`."""

    def __init__(self, builder: Builder, domain: str, version: int) -> None:
        self._builder, self._domain, self.version = builder, domain, version

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *signatures(self._domain, self.version)]

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or name not in signatures(self._domain, self.version):
            raise AttributeError(f"Transom has no op {name!r} in this domain; `transom ops --format onnx` lists all")
        return functools.partial(self._call, signatures(self._domain, self.version)[name])

    def _call(self, signature: Signature, /, *positional: Any, **named: Any) -> str | list[str]:
        arguments = _bind(signature, positional, named)
        given = arguments.get("args", [])
        inputs = [given] if isinstance(given, str) else list(given)
        count = signature.output_count or arguments["num_outputs"]
        attributes = self._attributes(signature, arguments, inputs)
        label = arguments.get("debugContext", "")
        # PopART gives these two another meaning than ONNX does.
        is_own = signature.op == "Scan" or (signature.op == "Resize" and self.version < 11)
        outputs = self._builder._add_node(
            GRAPHCORE if is_own else self._domain, signature.op, inputs, count, attributes, label
        )
        if signature.op in _POSITIONS:
            index = _POSITIONS[signature.op]
            outputs[index] = self.cast([outputs[index]], "INT32", debugContext=label)
        return outputs[0] if signature.output_count == 1 else outputs

    def _attributes(self, signature: Signature, arguments: dict[str, Any], inputs: list[str]) -> list[Message]:
        attributes = []
        for parameter in signature.attributes:
            value = arguments.get(parameter.name)
            if value is None or (parameter.kind == "type" and getattr(value, "name", value) == "UNDEFINED"):
                continue
            if parameter.kind == "graph":
                value = value._as_subgraph(
                    {"If": 0, "PackedDataBlock": len(inputs) // 3}.get(signature.op, len(inputs))
                )
            is_empty = is_list(parameter.kind) and hasattr(value, "__len__") and len(value) == 0
            if not is_empty or parameter.is_required or signature.op == "ReduceMedian":
                attributes.append(attribute(parameter.name, parameter.kind, value))
            elif signature.op.startswith("Reduce"):
                # To PopART no axes are none, and to ONNX they are all.
                attributes.append(attribute("noop_with_empty_axes", "int", 1))
        if "auto_pad" in arguments:
            attributes.append(attribute("auto_pad", "text", arguments["auto_pad"]))
        if signature.op == "Split" and self.version >= _SPLIT_COUNT_OPSET and len(inputs) == 1:
            attributes.append(attribute("num_outputs", "int", arguments["num_outputs"]))
        return attributes


class OnnxOpset(Opset):
    def constant(self, value: Any, is_value_sparse: bool | str = False, debugContext: str = "") -> str:
        """A tensor that is never trained. Before opset 11, the name comes second."""
        if isinstance(is_value_sparse, str):
            debugContext = is_value_sparse
        elif is_value_sparse:
            raise TypeError("a constant takes a dense array")
        return self._builder._add_node("", "Constant", [], 1, [attribute("value", "tensor", value)], debugContext)[0]


Settings = Sequence[Sequence[int]]


class GraphcoreOpset(Opset):
    def multiconv(
        self,
        args: Sequence[Sequence[str]],
        dilations: Settings = (),
        inDilations: Settings = (),
        pads: Settings = (),
        outPads: Settings = (),
        strides: Settings = (),
        availableMemoryProportions: Any = (),
        partialsTypes: Any = (),
        planType: Any = None,
        perConvReservedTiles: Any = None,
        cycleBackOff: Any = None,
        enableConvDithering: Any = (),
        debugContext: str = "",
    ) -> list[str]:
        """A convolution for each entry of `args`. The arguments after `strides` tune an IPU, and have no effect."""
        settings = {
            "dilations": dilations,
            "inDilations": inDilations,
            "pads": pads,
            "outPads": outPads,
            "strides": strides,
        }
        if wrong := [name for name, lists in settings.items() if len(lists) not in (0, len(args))]:
            raise Error(f"multiconv needs {wrong[0]} for each of its {len(args)} convolutions, or for none")
        results = []
        for number, inputs in enumerate(args):
            data, weight = map(self._builder.getTensorShape, inputs[:2])
            own = [
                attribute(name, "ints", lists[number])
                for name, lists in settings.items()
                if len(lists) and len(lists[number])
            ]
            own.append(attribute("group", "int", data[1] // weight[1]))
            results += self._builder._add_node(GRAPHCORE, "MultiConv", list(inputs), 1, own, debugContext)
        return results
