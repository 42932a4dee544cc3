"""Saves PyTorch models as the files that the core reads."""

from __future__ import annotations

import contextlib
import copy
import json
import math
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch._export.serde import serialize

from transom._core import Error
from transom._inputs import RangeDim
from transom._torch.guards import Guard
from transom._torch.lowering import lowered
from transom._torch.observing import Decision
from transom._torch.paths import Branch, Capture, Paths
from transom._torch.quantized import has_quantized_layers
from transom._torch.running import summary

_RECORD_VERSION = 1


def save_script(model: Any, folder: Path, *, is_checked: bool = False) -> Path:
    """`is_checked` says that the model is a trace which checks all that it froze."""
    path, extra = folder / "model.pt", {"transom/checked": "1"} if is_checked else {}
    if torch.backends.quantized.engine == "qnnpack" and has_quantized_layers(model):
        extra["transom/whole_range"] = "1"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                torch.jit._serialization.save(model, str(path), extra)
            except RuntimeError as error:
                if "Python function call" not in str(error):
                    raise
                torch.jit._serialization.save(_without_python_calls(model), str(path), extra)
    except Exception as error:
        raise Error(f"PyTorch cannot serialize this model: {summary(error)}") from error
    return path


def _inline_python_calls(graph: Any) -> None:
    while (node := graph.findNode("prim::PythonOp")) is not None and node.hasAttribute("Subgraph"):
        with graph.insert_point_guard(node):
            results = graph.insertGraph(node.g("Subgraph"), list(node.inputs()))
            if isinstance(node.output().type(), torch.TupleType):
                results = [graph.insertNode(graph.create("prim::TupleConstruct", results)).output()]
                results[0].setType(node.output().type())
        node.output().replaceAllUsesWith(results[0])
        node.destroy()


def _without_python_calls(model: Any) -> Any:
    """A copy of a trace in which each `autograd.Function` is replaced by the ops that its forward ran."""
    if isinstance(model, torch.jit.ScriptFunction):
        function: Any = model  # PyTorch's annotations take its properties for methods.
        _inline_python_calls(graph := function.inlined_graph.copy())
        return torch._C._create_function_from_graph(function.name, graph)
    # Copies of a module share its graphs, unless it is frozen.
    evaluating = copy.deepcopy(model).eval()
    frozen = torch._C._freeze_module(evaluating._c, preserveParameters=True)
    _inline_python_calls(frozen._get_method("forward").graph)
    return torch.jit._recursive.wrap_cpp_module(frozen)


@contextlib.contextmanager
def _with_rounding() -> Iterator[None]:
    """PyTorch exports `math.ceil` and `math.floor` of a size, but leaves them out of the functions that it saves."""
    saved: set[Any] = getattr(serialize, "_SYM_OPS", set())
    added = {math.ceil, math.floor} - saved
    saved |= added
    try:
        yield
    finally:
        saved -= added


@contextlib.contextmanager
def _without_self_test() -> Iterator[None]:
    """Half of the time of saving goes into a canonical form of the program, which PyTorch then throws away."""
    canonicalize = serialize.canonicalize
    serialize.canonicalize = lambda ep, constants=None: ep
    try:
        yield
    finally:
        serialize.canonicalize = canonicalize


@_with_rounding()
@_without_self_test()
def save_program(program: torch.export.ExportedProgram, folder: Path, name: str = "model") -> Path:
    path = folder / f"{name}.pt2"
    program = lowered(program)
    try:
        torch.export.save(program, path)
    except Exception:
        # PyTorch cannot save the nesting of many container types, and only the names of the outputs depend on it.
        flat = copy.copy(program)
        flat._module_call_graph = []
        flat._example_inputs = None
        try:
            torch.export.save(flat, path)
        except Exception as error:
            raise Error(f"PyTorch cannot serialize this program: {summary(error)}") from error
    return path


def save_paths(paths: Paths, folder: Path) -> Path:
    """The first capture, with the others and the record of `src/formats/torch/pt2/paths.h` added to its archive."""
    captures = [paths.first]
    names = [size.symbol for size in paths.domain.sizes]
    record: dict[str, Any] = {
        "version": _RECORD_VERSION,
        "sizes": [
            {
                "name": size.symbol,
                "lowest": size.lower_bound,
                "highest": None if size.upper_bound < 0 else size.upper_bound,
                "usual": usual,
            }
            for size, usual in zip(paths.domain.sizes, paths.first.point, strict=True)
        ],
        "inputs": [
            [f"size_{names.index(size.symbol)}" if isinstance(size, RangeDim) else size for size in shape]
            for shape in paths.shapes
        ],
        "limits": paths.limits,
        "own_weights": {},
        "tree": _encode(paths.tree, captures, frozenset()),
    }
    first, *others = (capture.program for capture in captures if capture.program is not None)
    path = save_program(first, folder)
    with zipfile.ZipFile(path, "a") as archive:
        extra = f"{archive.namelist()[0].split('/')[0]}/extra/transom"
        for number, program in enumerate(others, 1):
            light = copy.copy(program)
            light._state_dict, own = _without_known(program.state_dict, first.state_dict)
            light._constants, own_constants = _without_known(program.constants, first.constants)
            light._example_inputs = None
            record["own_weights"][number] = own + own_constants
            archive.write(save_program(light, folder, "path"), f"{extra}/capture_{number}.pt2")
        archive.writestr(f"{extra}/paths.json", json.dumps(record))
    return path


def _without_known(weights: Mapping[str, Any], known: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The weights with an empty tensor for each that is known, as PyTorch needs one, and the names of the others."""

    def is_known(name: str, tensor: Any) -> bool:
        other = known.get(name)
        if not isinstance(other, torch.Tensor) or (other.dtype, other.stride()) != (tensor.dtype, tensor.stride()):
            return False
        return other.is_set_to(tensor) or torch.equal(other, tensor)

    def emptied(tensor: Any) -> torch.Tensor:
        return torch.nn.Parameter(torch.empty(0)) if isinstance(tensor, torch.nn.Parameter) else torch.empty(0)

    own = [name for name, tensor in weights.items() if not is_known(name, tensor)]
    return {name: tensor if name in own else emptied(tensor) for name, tensor in weights.items()}, own


def _text(step: Guard | Decision) -> str:
    """A decision's mark asserts the side that its capture took."""
    return step.text if isinstance(step, Guard) else step.name


def _encode(tree: Branch | Capture, captures: list[Capture], tested: frozenset[str]) -> dict[str, Any]:
    if isinstance(tree, Branch):
        step = tree.step
        other = step.negated() if isinstance(step, Guard) else step
        return {
            "test": _text(step),
            "line": step.line,
            "then": _encode(tree.first, captures, tested | {_text(step)}),
            "else": _encode(tree.second, captures, tested | {_text(other)}),
        }
    if tree not in captures:
        captures.append(tree)
    return {
        "capture": captures.index(tree),
        "guards": [guard.text for guard in tree.guards if guard.text not in tested],
        "decided": [decision.name for decision in tree.decisions if decision.name not in tested],
    }
