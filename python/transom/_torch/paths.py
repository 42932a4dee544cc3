"""Exports a module once for each path through its code.

This is concolic execution. An export follows the path of one example, and lists the conditions that chose it. For each
condition in turn, the module is exported again with those before it kept and that one reversed: at other sizes, or with
the other answer to a question about values. The result is a decision tree, whose leaves the core joins with branches.

Each leaf carries all the conditions of its own export. So where no other side was captured, be it that the module
raises there or that the search found no such sizes, the converted model fails, and never takes the wrong path.
"""

from __future__ import annotations

import contextlib
import io
import logging
import math
import re
import traceback
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch._dynamo import config as dynamo_config
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental import _config as symbolic_config

from transom._core import Error
from transom._inputs import RangeDim
from transom._torch.capture import OtherResultsError, resized
from transom._torch.frames import is_model_code
from transom._torch.gradients import export_with_gradients
from transom._torch.guards import Domain, Guard, Point
from transom._torch.observing import Axis, Decision, Observer, TooManyPathsError, size_symbol
from transom._torch.running import summary
from transom._torch.stand_ins import (
    caches_unrecorded,
    idle_moves_skipped,
    symbolic_builtins,
    symbolic_causality,
    symbolic_pooling,
)

_MOST_EXPORTS = 48
_MOST_EXPECTED_PATHS = 24
_MOST_VALUES_OF_A_SIZE = 16
_MOST_BRANCHES_ON_VALUES = 4
_LARGEST_EXPORTED = 2**31
_LARGEST_RUN = 2**22

Shapes = Sequence[Sequence[int | RangeDim]]


class FixedByOperatorError(Error):
    """An export would need a copy of the model for each value of a size."""


@dataclass(frozen=True)
class Subject:
    """A module with the call to export."""

    module: torch.nn.Module
    examples: Sequence[torch.Tensor]
    nest: Callable[[Sequence[torch.Tensor]], tuple[tuple[Any, ...], dict[str, Any]]]
    """Makes arguments and keyword arguments of such tensors."""
    undisturbed: Callable[[], contextlib.AbstractContextManager[Any]]
    """Every call happens inside this, which undoes what it does to the module."""
    states: Collection[str] = ()
    differentiates: bool = False


@dataclass(eq=False)
class Capture:
    point: Point
    steps: list[Guard | Decision]
    program: torch.export.ExportedProgram | None
    error: Exception | None = None

    @property
    def decisions(self) -> list[Decision]:
        return [step for step in self.steps if isinstance(step, Decision)]

    @property
    def guards(self) -> list[Guard]:
        return [step for step in self.steps if isinstance(step, Guard)]


@dataclass(frozen=True)
class Branch:
    """The `step` of the captures on the first side does not hold on the second."""

    step: Guard | Decision
    first: Branch | Capture
    second: Branch | Capture


@dataclass
class Paths:
    domain: Domain
    shapes: Shapes
    first: Capture
    tree: Branch | Capture
    limits: list[str] = field(default_factory=list)
    """The ends of ranges beyond which the module takes a path that was not captured."""
    notes: list[str] = field(default_factory=list)
    squeezes: list[str] = field(default_factory=list)
    """The lines that give the results another rank where a flexible size is 1."""

    def size_branch_lines(self) -> Iterator[str]:
        pending = [self.tree]
        while pending:
            if isinstance(tree := pending.pop(), Branch):
                pending += tree.first, tree.second
                if isinstance(tree.step, Guard):
                    yield tree.step.line


class Exporter:
    """Exports one path at a time, and none twice."""

    def __init__(self, subject: Subject, shapes: Shapes, *, tries_empty: bool = True) -> None:
        """Without `tries_empty`, a size of 0 is taken to follow the others' path, which the caller must verify."""
        self.subject, self.shapes, self._tries_empty = subject, shapes, tries_empty
        flexible = {
            (position, axis): size
            for position, shape in enumerate(shapes)
            for axis, size in enumerate(shape)
            if isinstance(size, RangeDim)
        }
        self.sizes = list({size.symbol: size for size in flexible.values()}.values())
        names = [size.symbol for size in self.sizes]
        self._numbers: dict[Axis, int] = {axis: names.index(size.symbol) for axis, size in flexible.items()}
        values = {number: subject.examples[position].shape[axis] for (position, axis), number in self._numbers.items()}
        self.start: Point = tuple(values[number] for number in range(len(names)))
        self.captures: list[Capture] = []
        self._usual: dict[str, bool] = {}
        self._files: dict[int, tuple[dict[str, Any], str]] = {}
        # Without this setting PyTorch takes it for granted that no size is 1, as it always does that none is 0.
        self._sees_ones = hasattr(symbolic_config, "backed_size_oblivious") and bool(flexible)

    def first(self) -> Capture:
        """The path that the examples take. Its decisions are guessed, and corrected by running it."""
        forced: list[bool] = []
        for _ in range(_MOST_EXPORTS):
            capture = self.at(self.start, forced)
            if isinstance(capture.error, TooManyPathsError):
                raise capture.error
            guessed = capture.decisions[len(forced) :]
            wrong = self._wrong_decision(capture) if capture.program is not None else next(reversed(guessed), None)
            if wrong is not None:
                forced = [*(decision.outcome for decision in capture.decisions[: wrong.number]), not wrong.outcome]
                self._usual[wrong.line] = not wrong.outcome
            elif capture.error is None:
                return capture
            elif self._sees_ones:
                self._sees_ones, self.captures, forced = False, [], []
            else:
                raise capture.error
        raise Error("the module asks about its inputs' values too often for an export to follow")

    def at(self, point: Point, forced: Sequence[bool]) -> Capture:
        for known in self.captures:
            outcomes = [decision.outcome for decision in known.decisions[: len(forced)]]
            if outcomes == list(forced) and all(guard.holds(point) for guard in known.guards):
                return known
        capture, fixing = self._export(point, forced)
        while fresh := {id(scope): (scope, name) for scope, name in fixing if id(scope) not in self._files}:
            self._files.update(fresh)
            again, fixing = self._export(point, forced)
            if again.error is not None and capture.error is None:
                # The code needs a plain number after all.
                self._files.update({key: ({}, "") for key in fresh})
                break
            capture = again
        self.captures.append(capture)
        return capture

    def shapes_at(self, point: Point) -> list[list[int]]:
        return [
            [
                point[self._numbers[position, axis]] if (position, axis) in self._numbers else size
                for axis, size in enumerate(example.shape)
            ]
            for position, example in enumerate(self.subject.examples)
        ]

    def runs_at(self, point: Point) -> bool:
        """Whether the module itself is seen to run at these sizes."""
        shapes = self.shapes_at(point)
        if sum(map(math.prod, shapes)) > _LARGEST_RUN:
            return False
        try:
            with self.subject.undisturbed():
                args, kwargs = self.subject.nest(list(map(resized, self.subject.examples, shapes)))
                self.subject.module(*args, **kwargs)
        except Exception:
            return False
        return True

    def _export(self, point: Point, forced: Sequence[bool]) -> tuple[Capture, list[tuple[dict[str, Any], str]]]:
        subject = self.subject
        tensors = [
            example.clone() if point == self.start else example.new_empty(shape)
            for example, shape in zip(subject.examples, self.shapes_at(point), strict=True)
        ]
        numbers = {axis: number for axis, number in self._numbers.items() if point[number] > 1}
        flexible: Any = torch.export.ShapesCollection()
        for position, tensor in enumerate(tensors):
            flexible[tensor] = {axis: torch.export.Dim.AUTO for owner, axis in numbers if owner == position}
        observer = Observer(numbers, forced, self._usual)
        least = 1 if self._sees_ones else 2
        for number, value in enumerate(point):
            lowest = max(self.sizes[number].lower_bound, 0 if self._tries_empty else 1)
            if value < 2 or lowest < least or not self._sees_ones:
                assumed = sympy.Eq(size_symbol(number), value) if value < 2 else size_symbol(number) >= least
                observer.steps.append(Guard(assumed, "the inputs"))

        capture = Capture(point, observer.steps, None)
        try:
            with contextlib.ExitStack() as stack:
                stack.enter_context(subject.undisturbed())
                stack.enter_context(_quietly())
                if self._sees_ones:
                    stack.enter_context(symbolic_config.patch(backed_size_oblivious=True))  # type: ignore[attr-defined]
                if numbers and hasattr(dynamo_config, "fake_tensor_cache_enabled"):
                    # With flexible sizes it mostly misses, and filling it takes a fifth of the time.
                    stack.enter_context(dynamo_config.patch(fake_tensor_cache_enabled=False))
                stack.enter_context(symbolic_builtins(self._files.values()))
                stack.enter_context(symbolic_causality())
                stack.enter_context(symbolic_pooling())
                stack.enter_context(idle_moves_skipped())
                stack.enter_context(caches_unrecorded(subject.module, subject.states))
                stack.enter_context(observer.watching(subject.module))
                export: Any = export_with_gradients if subject.differentiates else torch.export.export
                program = export(subject.module, *subject.nest(tensors), dynamic_shapes=flexible)
            for size, line in _squeezed_sizes(program):
                observer.add_guard(sympy.Ne(size, 1), line)
            capture.program = program
        except Exception as error:
            capture.error = error
        return capture, observer.fixing_frames

    def _wrong_decision(self, capture: Capture) -> Decision | None:
        if not capture.decisions or capture.program is None:
            return None
        try:
            with self.subject.undisturbed(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                args, kwargs = self.subject.nest([example.clone() for example in self.subject.examples])
                capture.program.module()(*args, **kwargs)
        except RuntimeError as error:
            if (named := re.match(r"decision_(\d+)", str(error))) is None:
                raise
            return capture.decisions[int(named[1])]
        return None


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """An export that fails prints and logs the part of the graph that it had, and here many are meant to."""
    logger = logging.getLogger("torch.fx.experimental.symbolic_shapes")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*assigned during export")
            yield
    finally:
        logger.disabled = was_disabled


def _squeezed_sizes(program: torch.export.ExportedProgram) -> Iterator[tuple[Any, str]]:
    """PyTorch keeps a flexible axis that is to be squeezed, and records no guard for that. Each has its line."""
    for node in program.graph.nodes:
        if node.op != "call_function" or not str(node.target).startswith(("aten.squeeze.", "aten.squeeze_.")):
            continue
        shape = node.args[0].meta["val"].shape
        axes = (
            range(len(shape))
            if len(node.args) < 2
            else [node.args[1]]
            if isinstance(node.args[1], int)
            else node.args[1]
        )
        lines = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "") or [("an unknown", "line")]
        for size in (shape[axis] for axis in axes if shape):
            if isinstance(size, torch.SymInt) and size.node.hint not in (None, 1):
                yield size.node.expr, ":".join(lines[-1])


def _result_types(program: torch.export.ExportedProgram) -> list[Any]:
    results = zip(program.graph_signature.output_specs, program.graph.output_node().args[0], strict=True)
    values = [getattr(node, "meta", {}).get("val") for spec, node in results if spec.kind == OutputKind.USER_OUTPUT]
    return [(value.dtype, value.dim()) if isinstance(value, torch.Tensor) else None for value in values]


def _varies(program: torch.export.ExportedProgram, decision: Decision, buffers_vary: bool) -> bool:
    """Whether the condition depends on more than the weights."""
    kinds = (InputKind.USER_INPUT, InputKind.BUFFER) if buffers_vary else (InputKind.USER_INPUT,)
    sources = {spec.arg.name for spec in program.graph_signature.input_specs if spec.kind in kinds}
    reached = set()
    for node in program.graph.nodes:
        if node.name in sources or any(operand in reached for operand in node.all_input_nodes):
            reached.add(node)
        if len(node.args) == 2 and isinstance(node.args[1], str) and node.args[1] == decision.name:
            return node in reached
    return True


class Explorer:
    def __init__(self, exporter: Exporter, listed: Sequence[dict[str, int]] = (), *, may_trace: bool = False) -> None:
        """If sizes are `listed`, by name, the module is to take only those.

        With `may_trace`, an operator that fixes a size ends the search: a trace may keep it whole.
        """
        self._exporter, self._may_trace = exporter, may_trace
        names = [str(size.symbol) for size in exporter.sizes]
        points = [tuple(values[name] for name in names) for values in listed if values.keys() >= set(names)]
        self._domain = Domain(exporter.sizes, points if names else ())
        self._first = exporter.first()
        self._limits: dict[str, None] = {}
        self._notes: dict[str, None] = {}
        self._squeezes: list[str] = []

    def paths(self) -> Paths:
        # An export of a large model takes long, so what is hopeless is refused before the second.
        if not self._domain.listed and self._domain.count_paths(self._first.guards) > _MOST_EXPECTED_PATHS:
            raise self._too_many(next(guard for guard in self._first.guards if not guard.is_requirement))
        tree = self._follow(self._first, self._first.point, [], 0) or self._first
        if tree is self._first:
            self._expect_flexible()
        return Paths(
            self._domain,
            self._exporter.shapes,
            self._first,
            tree,
            list(self._limits),
            list(self._notes),
            self._squeezes,
        )

    def _follow(self, capture: Capture, point: Point, facts: list[Guard], settled: int) -> Branch | Capture | None:
        """The tree for the sizes that meet the facts, and for the capture's first `settled` decisions."""
        varying = [d for d in capture.decisions if self._varies(capture, d)]
        needed = [guard for guard in capture.guards if guard.is_requirement and guard.holds(point)]
        decided: list[Decision] = []
        sides = []
        for step in capture.steps:
            other = None
            if isinstance(step, Decision):
                if step.number >= settled and step in varying:
                    other = self._other_values(step, decided, point, facts, len(varying))
                decided.append(step)
            elif all(step.text != fact.text for fact in facts):
                earlier = capture.decisions[: max(settled, len(decided))]
                other = None if step.is_requirement else self._other_sizes(step, earlier, point, facts, needed)
                facts = [*facts, step]
            if other is not None:
                sides.append((step, other))

        tree: Branch | Capture | None = capture if self._is_usable(capture, facts) else None
        for step, other in reversed(sides):
            tree = other if tree is None else Branch(step, tree, other)
        return tree

    def _varies(self, capture: Capture, decision: Decision) -> bool:
        return capture.program is None or _varies(capture.program, decision, bool(self._exporter.subject.states))

    def _other_sizes(
        self, guard: Guard, decided: list[Decision], near: Point, facts: list[Guard], needed: list[Guard]
    ) -> Branch | Capture | None:
        wanted = [*facts, guard.negated()]
        # What this side needs after the branch, the other side is likely to need too.
        point = (needed and self._domain.find([*needed, *wanted], near)) or self._domain.find(wanted, near)
        if point is None:
            self._limits.update(dict.fromkeys(self._domain.limits_for(wanted, near)))
            return None
        if guard.fixed is not None:
            if self._may_trace and guard.is_in_operator and guard.fixed.is_polynomial():
                raise FixedByOperatorError(f"the operator at {guard.line} needs {self._domain.spell(guard.text)}")
            if not self._domain.listed and self._domain.count_values(guard, facts, near) > _MOST_VALUES_OF_A_SIZE:
                raise self._too_many(guard)
        if len(self._exporter.captures) >= _MOST_EXPORTS + len(self._domain.listed):
            raise self._too_many(guard)
        if max(map(math.prod, self._exporter.shapes_at(point))) > _LARGEST_EXPORTED:
            return None
        capture = self._exporter.at(point, [decision.outcome for decision in decided])
        if capture.decisions[: len(decided)] != decided and capture.program is not None:
            raise Error(f"on the other side of {guard.line}, the module asks other questions about values before it")
        error = capture.error
        if isinstance(error, TooManyPathsError):
            raise error
        if error is not None and not _is_models_own(error) and not capture.decisions and self._exporter.runs_at(point):
            raise Error(f"where {self._domain.spell(wanted[-1].text)} ({guard.line}): {summary(error)}")
        return self._follow(capture, point, wanted, len(decided))

    def _other_values(
        self, decision: Decision, before: list[Decision], point: Point, facts: list[Guard], count: int
    ) -> Branch | Capture | None:
        if count > _MOST_BRANCHES_ON_VALUES or len(self._exporter.captures) >= _MOST_EXPORTS:
            self._note_one_side(decision, "the module has too many such branches to capture them all")
            return None
        capture = self._exporter.at(point, [*(earlier.outcome for earlier in before), not decision.outcome])
        if capture.error is not None and not _is_models_own(capture.error):
            self._note_one_side(decision, f"its other side cannot be exported ({summary(capture.error)})")
        return self._follow(capture, point, facts, len(before) + 1)

    def _note_one_side(self, decision: Decision, reason: str) -> None:
        note = (
            f"The converted model fails for inputs that take the other side of the branch on values at "
            f"{decision.line}, because {reason}. To convert both sides, write it with torch.cond or torch.where."
        )
        self._notes[note] = None

    def _is_usable(self, capture: Capture, facts: Sequence[Guard]) -> bool:
        if capture.program is not None and self._first.program is not None:
            if _result_types(capture.program) == _result_types(self._first.program):
                return True
        elif not isinstance(capture.error, OtherResultsError):
            return False
        if capture.program is not None and self._first.program is not None:
            squeezes = (line for _, line in _squeezed_sizes(self._first.program))
            self._squeezes += (
                line
                for line in squeezes
                if any(g.line == line and not g.holds(capture.point) for g in self._first.guards)
            )
        own = [step for step in capture.steps if step not in self._first.steps]
        where = next((f" of {step.line}" for step in [*own, *facts] if step.line != "the inputs"), "")
        sizes = ", ".join(
            f"{size.symbol} = {value}" for size, value in zip(self._domain.sizes, capture.point, strict=True)
        )
        note = (
            f"The converted model fails on the other side{where}{sizes and f', as where {sizes}'}. There the module "
            "returns other outputs, or ones of another rank or dtype, which one file cannot."
        )
        self._notes[note] = None
        return False

    def _expect_flexible(self) -> None:
        for number, size in enumerate(self._domain.sizes):
            held = sympy.Eq(size_symbol(number), self._first.point[number])
            for guard in (guard for guard in self._first.guards if guard.expression == held):
                raise TooManyPathsError(
                    f"the model only runs where {self._domain.spell(guard.text)} ({guard.line}), "
                    f"so {size.symbol} cannot be flexible",
                    guard.line,
                )

    def _too_many(self, guard: Guard) -> TooManyPathsError:
        branches = [own for own in self._first.guards if not own.is_requirement]
        cures = []
        for number in sorted({position for own in [guard, *branches] for position in own.positions}):
            lowest, highest = self._domain.range_around(self._first.guards, self._first.point, number)
            name = self._domain.sizes[number].symbol
            cures.append(f"{name} fixed at {lowest}" if lowest == highest else f"{name} in {lowest}..{highest}")
        return TooManyPathsError(
            f"the code at {guard.line} takes another path for too many sizes, as a Python loop over a size does. "
            f"It would convert with {' and '.join(cures)}, or with EnumeratedShapes. For the whole range, write it "
            "with tensor ops, or convert torch.jit.script(model). A program from torch.export.export converts too, and "
            "fails at the sizes that leave its one path",
            guard.line,
        )


def _is_models_own(error: Exception) -> bool:
    """Whether a `raise` or an `assert` of the model gave the error, and not the export."""
    frames = traceback.extract_tb(error.__traceback__)
    is_stated = (frames[-1].line or "").startswith(("raise", "assert")) and is_model_code(frames[-1].filename)
    return is_stated or isinstance(error, OtherResultsError)
