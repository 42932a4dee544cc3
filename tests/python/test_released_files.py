"""What a release wrote opens in every later one. The files in `released` are never written again.

The models are `x.reshape(-1, 2).sum(1) * 3 + 1`, with version 1 of the record of sizes. The checkpoint is tested in
test_training_session.py.
"""

from pathlib import Path

import numpy as np
import pytest

import transom
from support import cli

RELEASED = Path(__file__).with_name("released")


@pytest.mark.parametrize("suffix", [".onnx", ".mlmodel", ".mlpackage"])
def test_a_model_keeps_its_sizes_and_guards(suffix, tmp_path):
    path = RELEASED / f"sizes_v1{suffix}"
    transom.convert(path, convert_to="onnx").save(tmp_path / "again.onnx")
    for file in (path, tmp_path / "again.onnx"):
        shown = cli("inspect", file).stdout
        assert "L: 2..32, by default 8" in shown and "L % 2 == 0" in shown
        (result,) = transom.load(file).predict({"x": np.arange(6)}).values()
        assert result.tolist() == [4, 16, 28]
