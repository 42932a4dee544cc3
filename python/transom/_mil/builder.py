"""`mb`, which builds MIL's ops straight into Transom's graph."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from transom import _core
from transom._core import Error
from transom._mil import types
from transom._mil.program import Program, TensorSpec, returned_vars
from transom._mil.var import Var, building, current_block, new_name, to_var

_OPS = frozenset(_core.mil_ops())
# A list is several operands for these parameters, and one vector for all others.
_TUPLES = {"values", "ref_tensors", "begins", "ends", "end_masks"}


def _named(values: Sequence[_core.Value], name: str) -> list[Var]:
    return [Var(value, name if len(values) == 1 else f"{name}_{index}") for index, value in enumerate(values)]


def _one_or_all(results: list[Var]) -> Any:
    return results[0] if len(results) == 1 else results


def _parameter(name: str, given: Any) -> list[_core.Value] | str:
    if name in _TUPLES and isinstance(given, (list, tuple)):
        return [to_var(item)._value() for item in given]
    var = to_var(given)
    return str(var.val) if var.dtype is types.str else [var._value()]


def _build(op: str, /, *positional: Any, name: str | None = None, **parameters: Any) -> Any:
    builder = current_block().builder
    name = name or new_name(op)
    try:
        if positional:
            raise Error("parameters are given by name, as in mb.add(x=a, y=b)")
        given = {key: _parameter(key, value) for key, value in parameters.items() if value is not None}
        results = _named(builder.op(op, given, name), name)
    except Error as error:
        raise Error(f"mb.{op}: {error}") from None
    return results if op == "split" else _one_or_all(results)


def _in_block(function: Callable[..., Any], values: Sequence[_core.Value] = ()) -> list[_core.Value]:
    with building():
        return [var._value() for var in returned_vars(function(*_named(values, new_name("carried"))))]


class _Ops(type):
    def __getattr__(cls, op: str) -> Callable[..., Any]:
        if op not in _OPS:
            similar = "".join(f"; did you mean mb.{name}?" for name in difflib.get_close_matches(op, _OPS, n=1))
            raise AttributeError(f"mb has no op {op!r}{similar or '; dir(mb) lists those that it has'}")
        return partial(_build, op)

    def __dir__(cls) -> list[str]:
        return [*_OPS, *super().__dir__()]


class Builder(metaclass=_Ops):
    """Has a function for each of MIL's ops, which takes Apple's parameters by name, and `name` for the result."""

    TensorSpec = TensorSpec

    @staticmethod
    def program(input_specs: Sequence[Any] = (), opset_version: Any = None) -> Callable[..., Program]:
        """Turns a function into a model. Any op can be written for any target, so `opset_version` changes nothing."""
        return partial(Program, specs=input_specs)

    @staticmethod
    def const(*, val: Any, name: str | None = None) -> Var:
        var = to_var(val)
        if var._dtype == "float64" and var.val is not None:
            var = to_var(var.val.astype(np.float32))
        return Var(var.val if var.dtype is types.str else var._value(), name or new_name("const"))

    @staticmethod
    def cast(*, x: Any, dtype: Any, name: str | None = None) -> Var:
        """Also takes a type in place of its name, and types that only PyTorch and ONNX have."""
        dtype = dtype.val if isinstance(dtype, Var) else dtype
        scalar = types.string_to_builtin(dtype) if isinstance(dtype, str) else types.nptype_from_builtin(dtype)
        return Var(current_block().builder.cast(to_var(x)._value(), np.dtype(scalar).name), name or new_name("cast"))

    @staticmethod
    def cond(*, pred: Any, _true_fn: Callable[[], Any], _false_fn: Callable[[], Any], name: str | None = None) -> Any:
        branches = partial(_in_block, _true_fn), partial(_in_block, _false_fn)
        results = current_block().builder.branch(to_var(pred)._value(), *branches)
        return _one_or_all(_named(results, name or new_name("cond")))

    @staticmethod
    def while_loop(
        *, _cond: Callable[..., Any], _body: Callable[..., Any], loop_vars: Sequence[Any], name: str | None = None
    ) -> Any:
        """The loop's values keep their shapes and dtypes."""
        builder = current_block().builder
        initial = [(var if isinstance(var, Var) else Builder.const(val=var))._value() for var in loop_vars]

        def step(now: Sequence[_core.Value]) -> list[_core.Value]:
            # The graph has widths that a Var does not show, so the user cannot be asked to match them.
            after = _in_block(_body, now)
            if len(after) != len(now):
                raise Error(f"mb.while_loop: the body takes {len(now)} values, and returns {len(after)}")
            return [
                builder.cast(new, old.dtype()) if Var(new, "").dtype is Var(old, "").dtype else new
                for old, new in zip(now, after, strict=True)
            ]

        results = builder.loop(initial, lambda now: _in_block(_cond, now)[0], step)
        return _one_or_all(_named(results, name or new_name("while_loop")))
