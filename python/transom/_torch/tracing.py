"""Traces a module, and lets nothing be frozen in silence.

A trace records only what happens to tensors, and while it is made, sizes are tensors too. So Python can only act on a
size or a value by first taking it out of a tensor, and a function mode sees every way of doing that. What was taken out
is then checked in the trace, which fails for inputs where it differs. Only a number that is taken from the inputs'
values is refused, since hardly any other input would give the same.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Collection, Iterable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from transom._core import Error
from transom._torch.capture import FlatModule
from transom._torch.frames import callers, line_of, user_frame
from transom._torch.stand_ins import idle_moves_skipped

_TAKE_VALUES = frozenset(
    {"__int__", "__index__", "__float__", "__complex__", "item", "tolist", "numpy", "__array__", "__dlpack__"}
)
_TAKE_TRUTH = frozenset({"__bool__", "is_nonzero"})
_TAKE_LENGTH = frozenset({"__len__", "__iter__"})
_TAKE_SHAPES = frozenset({"stride", "is_same_size"})
_PRINTING = frozenset({"__format__", "__repr__"})
_TAKE_LISTS = frozenset({"tensor", "as_tensor", "asarray", "new_tensor"})
_TOOK_NUMBER = re.compile("Converting a tensor to a (Python (float|integer|number|list)|NumPy array)")
_SELECTING = ("nonzero", "argwhere", "masked_select", "unique", "nms")
_SIZES = frozenset({"aten::size", "aten::numel", "aten::_shape_as_tensor", "aten::dim"})


def _expect(holds: torch.Tensor) -> torch.Tensor:
    if not bool(holds):
        raise ValueError("the inputs take another path than the trace did")
    return holds


class _Checks(TorchFunctionMode):
    def __init__(self, refused_lines: Collection[str]) -> None:
        super().__init__()
        self._refused_lines = refused_lines
        # The tracer records a call of a scripted function whole, with its branch.
        self._expect = torch.jit._script.script(_expect)
        self.refusal: Error | None = None
        self.branch_lines: dict[str, None] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name in _PRINTING or not torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            return func(*args, **kwargs)
        if func == torch.Tensor.data.__get__:  # type: ignore[attr-defined]
            return args[0].detach()
        if func == torch.Tensor.data.__set__:  # type: ignore[attr-defined]
            self._refuse(f"a trace does not record the assignment to .data at {line_of(user_frame())}")
        elif name in _TAKE_SHAPES:
            for size in (size for x in args if isinstance(x, torch.Tensor) for size in x.shape):
                self._hold(size)  # type: ignore[arg-type]
        elif name in _TAKE_TRUTH:
            self._hold(args[0] if args[0].dtype == torch.bool else args[0] != 0, is_branch=True)
        elif name in _TAKE_LENGTH and args[0].dim() > 0:
            self._hold(args[0].size(0))
        elif name in _TAKE_VALUES:
            self._hold(args[0])
        elif name in ("equal", "allclose", "__contains__"):
            self._hold(_comparison(name, *args, **kwargs), is_branch=True)
        elif name in _TAKE_LISTS:
            data = args[name == "new_tensor"] if args else kwargs.get("data")
            if isinstance(data, torch.Tensor):
                # These would copy it into a constant.
                return (
                    data.detach().to(kwargs.get("dtype") or (args[0] if name == "new_tensor" else data).dtype).clone()
                )
            for leaf in pytree.tree_leaves(data):
                if isinstance(leaf, torch.Tensor):
                    self._hold(leaf)
        else:
            return self._call_operator(func, name, args, kwargs)
        return func(*args, **kwargs)

    def _call_operator(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        """An operator may take a scalar tensor for a number, such as a kernel's size, and record only the number."""
        given = pytree.tree_leaves((args[1:], kwargs))
        scalars = [x for x in given if isinstance(x, torch.Tensor) and x.dim() == 0 and not x.requires_grad]
        operands = [_value_of(x).unique() for x in scalars]
        with warnings.catch_warnings(record=True) as raised:
            warnings.simplefilter("always")
            result = func(*args, **kwargs)
        took_number = any(_TOOK_NUMBER.search(str(warning.message)) for warning in raised)
        if took_number and not scalars:
            # By their storage, since a trace would record the question for their size.
            scalars = [x for x in given if isinstance(x, torch.Tensor) and x.untyped_storage().nbytes() == x.itemsize]
            operands = [_value_of(x).unique() for x in scalars]
        if took_number and not scalars:
            self._refuse(f"the operator at {line_of(user_frame())} turns a tensor into a Python number")
        if scalars and name not in ("to", "type_as"):
            results = [
                x for x in pytree.tree_leaves(args[0] if result is None else result) if isinstance(x, torch.Tensor)
            ]
            # A write through an index is recorded on a view, which no result shows.
            recorded = operands if name == "__setitem__" else _reached(results, set(operands))
            for scalar, operand in zip(scalars, operands, strict=True):
                if took_number or operand not in recorded:
                    self._hold(scalar)
        return result

    def _hold(self, tensor: torch.Tensor, is_branch: bool = False) -> None:
        """Makes the trace fail unless the tensor has the value that it has now."""
        origins = _origins(tensor)
        if not origins or _is_checking_arguments():
            return
        line = line_of(user_frame())
        if line in self._refused_lines:
            self._refuse(f"it would hold only for the path that the example takes at {line}")
        if "values" in origins and not is_branch:
            self._refuse(
                f"the code at {line} turns the inputs' values into Python numbers, which would be frozen at the "
                "example's; keep them in tensors, or convert torch.jit.script(model)"
            )
        if "values" in origins:
            self.branch_lines[line] = None
        if is_branch:
            self._expect(tensor if tensor else tensor.logical_not())
        else:
            same = tensor == torch.tensor(tensor.tolist(), dtype=tensor.dtype)
            self._expect(same.all() if same.dim() > 0 else same)

    def _refuse(self, reason: str) -> None:
        # An exception would be lost where PyTorch only tries a conversion.
        self.refusal = self.refusal or Error(reason)


def _is_checking_arguments() -> bool:
    """A recurrent layer takes the batch size out of a packed sequence, but only to compare it with its state's."""
    checks = torch.nn.RNNBase.check_forward_args.__code__, torch.nn.LSTM.check_forward_args.__code__
    return any(frame.f_code in checks for frame in callers())


def _comparison(name: str, first: torch.Tensor, second: Any, *args: Any, **kwargs: Any) -> Any:
    if name == "__contains__":
        return (first == second).any()
    if name == "allclose":
        return torch.isclose(first, second, *args, **kwargs).all()
    same_sizes = [own == other for own, other in zip(first.shape, second.shape, strict=False)]
    if first.dim() != second.dim() or not all(same_sizes):
        return torch.stack([torch.tensor(first.dim() == second.dim()), *same_sizes]).all()
    return (first == second).all()


def _value_of(tensor: torch.Tensor) -> Any:
    """The tensor in the graph that is being traced."""
    return torch._C._get_value_trace(tensor)  # type: ignore[attr-defined]


def _reached(results: Iterable[torch.Tensor], wanted: set[int]) -> set[int]:
    """Those of the wanted values that the results follow from. Values are numbered in the order of their making."""
    seen: set[int] = set()
    pending, first = list(map(_value_of, results)), min(wanted)
    while pending and not wanted <= seen:
        value = pending.pop()
        if value.unique() >= first and value.unique() not in seen:
            seen.add(value.unique())
            pending.extend(value.node().inputs())
    return wanted & seen


def _origins(tensor: torch.Tensor) -> set[str]:
    """Whether the tensor follows from the inputs' "values", from "sizes", or from what was "written" to a view."""
    found, seen = set(), set()
    pending = [_value_of(tensor)]
    while pending:
        value = pending.pop()
        node = value.node()
        if value.unique() in seen or node.kind() in ("prim::GetAttr", "prim::TracedAttr"):
            continue
        seen.add(value.unique())
        if node.kind() == "prim::Param":
            found.add("values")
        elif node.kind() in _SIZES:
            found.add("values" if _is_sized_by_values(next(node.inputs())) else "sizes")
        else:
            pending.extend(node.inputs())
            if node.kind() != "prim::Constant" and any("(a" in use.user.schema() for use in value.uses()):
                found.add("written")
    return found


def _is_mask(index: Any) -> bool:
    return isinstance(index.type(), torch.TensorType) and index.type().scalarType() == "Bool"


def _is_sized_by_values(start: Any) -> bool:
    seen, pending = set(), [start]
    while pending:
        value = pending.pop()
        node = value.node()
        if value.unique() in seen:
            continue
        seen.add(value.unique())
        indices = list(node.inputs())[1].node().inputs() if node.kind() == "aten::index" else ()
        if any(word in node.kind() for word in _SELECTING) or any(map(_is_mask, indices)):
            return True
        pending.extend(node.inputs())
    return False


def trace(
    model: FlatModule, examples: tuple[torch.Tensor, ...], refused_lines: Collection[str]
) -> tuple[Any, list[str]]:
    """The trace, and the lines of the branches on values of which it has one side.

    It is refused if it depends on what happens at one of `refused_lines`.
    """
    with warnings.catch_warnings(), torch.no_grad(), idle_moves_skipped():
        warnings.simplefilter("ignore")
        # Only the model's own code is watched, and not the tracer's.
        with model.inside(checks := _Checks(refused_lines)):
            # From PyTorch 2.16 on, TorchScript's functions only have these private names.
            traced = torch.jit._trace.trace(model, examples, check_trace=False)
    if checks.refusal is not None:
        raise checks.refusal
    return traced, list(checks.branch_lines)
