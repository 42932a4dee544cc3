"""Watches one export, and notes each condition on sizes or values that chose its path.

PyTorch asks the export's `ShapeEnv` whenever code needs a plain bool or number for a symbolic one. For sizes it answers
from the example and records a guard. For values it has no answer, so the observer gives one, and marks the condition in
the graph with an assertion.
"""

from __future__ import annotations

import contextlib
import linecache
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import sympy
import torch
from torch._guards import detect_fake_mode
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils import _pytree as pytree

from transom._core import Error
from transom._torch.frames import callers, line_of, user_frame
from transom._torch.guards import Guard

Axis = tuple[int, int]
"""The position of an input, and of one of its axes."""

_MOST_DECISIONS_ON_A_LINE = 200

# The sizes of these operators' results follow from one formula. What they ask is about strides, or which kernel to use.
_ONE_FORMULA = (
    "conv",
    "norm",
    "linear",
    "matmul",
    "bmm",
    "einsum",
    "attention",
    "reshape",
    "view",
    "flatten",
    "contiguous",
)


class TooManyPathsError(Error):
    """The code at `line` takes more paths than a file can hold."""

    def __init__(self, message: str, line: str) -> None:
        super().__init__(message)
        self.line = line


@dataclass(frozen=True)
class Decision:
    """A condition on values, with the side that the capture took."""

    number: int
    outcome: bool
    line: str

    @property
    def name(self) -> str:
        return f"decision_{self.number}"


def size_symbol(position: int) -> Any:
    return sympy.Symbol(f"size_{position}", integer=True, nonnegative=True)


class Observer:
    def __init__(self, sizes: Mapping[Axis, int], forced: Sequence[bool], usual: Mapping[str, bool]) -> None:
        """`sizes` numbers the flexible axes. The first decisions are `forced`, and the rest as `usual` on a line."""
        self.steps: list[Guard | Decision] = []
        self.fixing_frames: list[tuple[dict[str, Any], str]] = []
        """The globals and the file of each place where the model's own code wanted a plain number."""
        self._sizes, self._forced, self._usual = sizes, forced, usual
        self._symbols: dict[Any, Any] = {}
        self._decided: dict[Any, Decision] = {}
        self._environment: Any = None
        self._guards_seen = 0

    @contextlib.contextmanager
    def watching(self, module: torch.nn.Module) -> Iterator[None]:
        """The export of `module` is to happen inside."""
        handle = module.register_forward_pre_hook(self._start, prepend=True, with_kwargs=True)
        try:
            yield
        finally:
            handle.remove()
            if self._environment is not None:
                vars(self._environment).pop("evaluate_sym_node", None)
                self._collect("an unknown line")

    def add_guard(self, expression: Any, line: str, **details: Any) -> None:
        """`expression` has the export's symbols."""
        if not expression.free_symbols <= self._symbols.keys():
            raise Error(f"the export relies on {expression} at {line}, which is not about the inputs' sizes")
        own = expression.xreplace(self._symbols)
        if own is not sympy.true:
            self.steps.append(Guard(own, line, **details))

    def _start(self, _module: torch.nn.Module, args: Any, kwargs: Any) -> None:
        if self._environment is not None:
            return
        inputs: list[Any] = [leaf for leaf in pytree.tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        for (position, axis), number in self._sizes.items():
            self._symbols[inputs[position].shape[axis].node.expr] = size_symbol(number)
            torch._check(inputs[position].shape[axis] >= 1)
        environment: Any = detect_fake_mode(inputs).shape_env  # type: ignore[union-attr]
        self._environment = environment
        self._guards_seen = len(environment.guards)
        environment.evaluate_sym_node = self._answer

    def _collect(self, line: str, **details: Any) -> None:
        """Notes the guards that PyTorch has recorded since the last call."""
        fresh = self._environment.guards[self._guards_seen :]
        self._guards_seen += len(fresh)
        for guard in fresh:
            self.add_guard(guard.expr, line, **details)

    def _answer(self, node: Any, *args: Any, **kwargs: Any) -> Any:
        ask = type(self._environment).evaluate_sym_node
        if not node.expr.free_symbols:
            return ask(self._environment, node, *args, **kwargs)
        self._collect("an unknown line")
        frames = list(callers())
        operator = _operator_among(frames)
        is_requirement = node.hint is True and any(frame.f_code.co_name == "expect_true" for frame in frames[:4])
        if operator is not None and _is_about_layout(node, operator, is_requirement):
            return sympy.sympify(node.hint)
        is_fixed = node.pytype is not bool
        if is_fixed and operator is None and (frame := user_frame()) is not None:
            self.fixing_frames.append((frame.f_globals, frame.f_code.co_filename))
        try:
            answer = ask(self._environment, node, *args, **kwargs)
        except GuardOnDataDependentSymNode:
            if operator is not None or is_fixed or torch.compiler.is_dynamo_compiling():
                raise
            return sympy.sympify(self._decide(node))
        if len(self._environment.guards) > self._guards_seen:
            guard, line = self._environment.guards[-1].expr, line_of(user_frame())
            fixed = (guard.lhs - guard.rhs).xreplace(self._symbols) if is_fixed and guard.is_Relational else None
            self._collect(line, is_requirement=is_requirement, fixed=fixed, is_in_operator=bool(operator))
        return answer

    def _decide(self, node: Any) -> bool:
        if node.expr in self._decided:
            return self._decided[node.expr].outcome
        frame = user_frame()
        line, number = line_of(frame), len(self._decided)
        source = "" if frame is None else linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        repeats = sum(decision.line == line for decision in self._decided.values())
        if source.split()[:1] == ["while"] or repeats == _MOST_DECISIONS_ON_A_LINE:
            raise TooManyPathsError(
                f"the Python loop at {line} runs as often as the data says, which no capture can follow; "
                "write it with torch.while_loop, or convert torch.jit.script(model)",
                line,
            )
        guess = self._usual.get(line, source.split()[:1] == ["assert"] and " not " not in source)
        outcome = self._forced[number] if number < len(self._forced) else guess
        self._decided[node.expr] = decision = Decision(number, outcome, line)
        self.steps.append(decision)
        condition = torch.SymBool(node)
        # Otherwise PyTorch would take the condition for granted from here on, and assert it once more by itself.
        with self._environment.suppress_guards():
            torch.ops.aten._assert_scalar.default(condition if outcome else torch.sym_not(condition), decision.name)
        return outcome


def _operator_among(frames: Sequence[FrameType]) -> str | None:
    """The operator that is working out the type of its result, if one is. The graph gets it as a single node."""
    for frame in reversed(frames):
        if frame.f_code.co_name in ("__torch_dispatch__", "__torch_function__"):
            function = frame.f_locals.get("func")
            if frame.f_code.co_name == "__torch_dispatch__":
                return str(function)
            # This one looks at the strides before it is dispatched.
            if function is torch.Tensor.contiguous:
                return "contiguous"
    return None


def _is_about_layout(node: Any, operator: str, is_requirement: bool) -> bool:
    """Whether the operator's node, and the sizes of its result, are the same whatever the answer is."""
    if node.pytype is not bool or node.hint is None or "squeeze" in operator.replace("unsqueeze", ""):
        return False
    if is_requirement:
        # Such as that a view can be taken. The core's reader states what the operator itself needs.
        return isinstance(node.expr, sympy.Or)
    # An operator treats some sizes specially, such as 1, but its general case covers them.
    is_general_case = isinstance(node.expr, sympy.Ne if node.hint else sympy.Eq)
    return is_general_case or any(word in operator for word in _ONE_FORMULA)
