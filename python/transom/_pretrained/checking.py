"""Checks a written file as it is used: step by step on its own cache, against transformers without any."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch

from transom._core import VerificationError
from transom._generation.decoding import Decoding
from transom._generation.record import Record
from transom._model import Model
from transom._pretrained.interface import Plan
from transom._pretrained.texts import Tokens
from transom._report import Check

_PROMPT = 12
_STEPS = 24
_HALF_TOLERANCE = 0.03


class StepCheck:
    """It keeps only the expected logits, so that the source model can be freed before the file is loaded."""

    def __init__(self, plan: Plan, record: Record, tokens: Tokens) -> None:
        source = plan.calls[0].source
        # A second tensor is the mask of the padding.
        self._source = source[0][0, : int(source[1].sum()) if source[1:] else None].numpy() if source else None
        self._ids = [*(choices[0] for choices in record["start"]), *tokens.text(_PROMPT + _STEPS)[0].tolist()][
            : plan.context
        ]
        self._prompt = min(_PROMPT, len(self._ids) // 2)
        logits = plan.network.from_start(torch.tensor([self._ids]), source, use_cache=False).logits
        self._expected = logits[0, self._prompt - 1 :].numpy()

    def _errors(self, converted: Model) -> np.ndarray:
        decoding = Decoding(converted, converted._generator.record, self._source)
        decoding.read(self._ids[:1])  # So that the prompt has a past too.
        calls = self._ids[1 : self._prompt], *([token] for token in self._ids[self._prompt :])
        # Adding a number to all logits changes nothing, so it must not hide an error either.
        actual, expected = (
            x - x.mean(1, keepdims=True) for x in (np.stack(list(map(decoding.read, calls))), self._expected)
        )
        return np.asarray(np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1))

    def add_to_report(self, converted: Model) -> None:
        report, errors = converted.report, self._errors(converted)
        assert report is not None
        tolerance = max(check.tolerance for check in report.checks)
        # In half precision a step may pass a near tie, as between two experts. A faulty cache shows in most steps.
        error = float(np.quantile(errors, 0.9) if tolerance >= _HALF_TOLERANCE else errors.max())
        what = f"{len(errors) - 1} steps after a prompt of {self._prompt}"
        line = f"Generating, {what}: error {error:.2g}, limit {tolerance:.2g}, against transformers\n"
        if not error <= tolerance:
            advice = (
                "If half precision is not enough for this model, convert with fp32 precision." if report.float16 else ""
            )
            raise VerificationError(f"verification failed.\n{report}FAILED: {line}{advice}".strip())
        check = Check("generating", what, "text", "transformers", "passed", error, tolerance, "", None, "none")
        converted.report = replace(report, checks=(*report.checks, check), _text=report._text + line)
