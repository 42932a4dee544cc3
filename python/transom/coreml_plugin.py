"""A pytest plugin that makes Transom's runtime stand in for an Apple device, so that coremltools' tests check it.

    pytest -p transom.coreml_plugin --pyargs coremltools.converters.mil.mil.ops.tests

Off a Mac, those tests convert a model and then skip the prediction. With this plugin they predict, and compare the
result with their own expected values, by their own code. The summary counts the tests that got that far.
"""

from __future__ import annotations

import importlib
import os
import random
import tempfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import transom

_NEWEST_MACOS = (26, 0)
_PROPERTY = "transom_predicted"
_MIL_FLOAT16 = 10
# Some tests build float16 tensors whatever the backend, and then compare them with float32 arithmetic. Apple runs
# those only at the float16 tolerance. They are counted apart, since float16 cannot meet the other one.
_OUT_OF_REACH = "ML Program with float16 tensors, fp32 tolerance"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("transom")
    group.addoption("--sample", type=int, metavar="N", help="run N tests, drawn at random")
    group.addoption("--sample-seed", type=int, default=0, metavar="SEED", help="of that draw")
    group.addoption(
        "--least-share",
        type=float,
        metavar="PERCENT",
        help="succeed if, for each kind of model, this share of the tests that predict passes",
    )


def pytest_configure(config: pytest.Config) -> None:
    # ML Programs are otherwise tested only in float16, with a tolerance of 0.5.
    os.environ.setdefault("INCLUDE_MIL_FP32_UNIT_TESTS", "1")
    config.pluginmanager.register(_Device(config), "transom-device")


class _State:
    """What `MLModel.make_state` returns."""

    def __init__(self, model: Any) -> None:
        self.values = {
            state.name: np.zeros(state.type.stateType.arrayType.shape, np.float16)
            for state in model.get_spec().description.state
        }

    def read_state(self, name: str) -> Any:
        return self.values[name]

    def write_state(self, name: str, value: Any) -> None:
        self.values[name] = value


def _predict(model: Any, data: Mapping[str, Any], state: _State | None) -> dict[str, Any]:
    held = state.values if state else {}
    with tempfile.TemporaryDirectory(prefix="transom-") as folder:
        path = Path(folder, "model.mlpackage" if model.is_package else "model.mlmodel")
        model.save(str(path))
        outputs = transom.load(path).predict({**data, **held})
    for name in held:
        held[name] = outputs.pop(f"{name}_updated")
    # A device gives no scalars, and Apple's Python binding no float16.
    return {
        name: np.atleast_1d(value.astype(np.float32) if value.dtype == np.float16 else value)
        if isinstance(value, np.ndarray)
        else value
        for name, value in outputs.items()
    }


def _holds_float16(model: Any) -> bool:
    def in_block(block: Any) -> bool:
        return any(
            any(output.type.tensorType.dataType == _MIL_FLOAT16 for output in op.outputs)
            or any(map(in_block, op.blocks))
            for op in block.operations
        )

    functions = model.get_spec().mlProgram.functions.values()
    return any(in_block(block) for function in functions for block in function.block_specializations.values())


def _kind(model: Any, item: pytest.Item) -> str:
    if not model.is_package:
        return "NeuralNetwork"
    backend = getattr(getattr(item, "callspec", None), "params", {}).get("backend")
    if getattr(backend, "precision", "fp32") == "fp16":
        return "ML Program, fp16 tolerance"
    return _OUT_OF_REACH if _holds_float16(model) else "ML Program, fp32 tolerance"


class _Device:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._predicted: Any = None
        self._outcomes: defaultdict[str, Counter[str]] = defaultdict(Counter)

        def predict(model: Any, data: Mapping[str, Any], state: _State | None = None) -> dict[str, Any]:
            self._predicted = model
            return _predict(model, data, state)

        patch = pytest.MonkeyPatch()
        config.add_cleanup(patch.undo)
        models = importlib.import_module("coremltools.models")
        patch.setattr(models.MLModel, "predict", predict)
        patch.setattr(models.MLModel, "make_state", lambda model: _State(model))
        patch.setattr(models.utils, "_macos_version", lambda: _NEWEST_MACOS)
        patch.setattr(importlib.import_module("coremltools.converters.mil.testing_utils"), "_IS_MACOS", True)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        count = self._config.getoption("--sample")
        if count is not None and count < len(items):
            drawn = random.Random(self._config.getoption("--sample-seed")).sample(range(len(items)), count)
            items[:] = [items[index] for index in sorted(drawn)]

    @pytest.fixture(autouse=True)
    def _seed_by_name(self, request: pytest.FixtureRequest) -> None:
        """A test gets the same random inputs whichever others run."""
        np.random.seed(zlib.crc32(request.node.name.encode()))
        self._predicted = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "call" and self._predicted:
            report.user_properties.append((_PROPERTY, _kind(self._predicted, item)))
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """A test that Apple expects to fail on a device says nothing about this runtime."""
        kind = dict(report.user_properties).get(_PROPERTY)
        if kind and report.when == "call" and not hasattr(report, "wasxfail") and not report.skipped:
            self._outcomes[str(kind)][report.outcome] += 1

    def _shares(self) -> dict[str, float]:
        return {kind: 100 * counts["passed"] / counts.total() for kind, counts in sorted(self._outcomes.items())}

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        least = self._config.getoption("--least-share")
        if least is not None and session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            reached = (
                min((share for kind, share in self._shares().items() if kind != _OUT_OF_REACH), default=0) >= least
            )
            session.exitstatus = pytest.ExitCode.OK if reached else pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.section("tests that reached a prediction by Transom")
        for kind, share in self._shares().items():
            counts = self._outcomes[kind]
            terminalreporter.line(f"{kind}: {counts['passed']} of {counts.total()} passed ({share:.1f}%)")
