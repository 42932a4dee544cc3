"""A seeded sample of Apple's own op tests, whose expected values are checked on devices."""

import re
import subprocess
import sys

TESTS = "coremltools.converters.mil.mil.ops.tests"
# Collecting them all takes longer than running the sample. The others repeat these ops for later versions, or are
# covered by test_coreml_program.py. Random ops are refused.
MODULES = [
    *(f"iOS14.test_{name}" for name in ("activation", "conv", "elementwise_unary", "image_resizing", "pool")),
    *(f"iOS14.test_{name}" for name in ("reduction", "scatter_gather", "tensor_operation", "tensor_transformation")),
    *(f"iOS16.test_{name}" for name in ("constexpr_ops", "scatter_gather")),
    "iOS18.test_states",
]


def test_a_sample_passes(tmp_path):
    options = ["-p", "transom.coreml_plugin", "-p", "no:cacheprovider", "--assert=plain", "--tb=line"]
    options += ["-k", "backend and not NonMaximumSuppression", "--sample", "45", "--least-share", "100"]
    command = [sys.executable, "-m", "pytest", *options, "--pyargs", *(f"{TESTS}.{name}" for name in MODULES)]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=900, check=False)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr
    for kind in ("ML Program, fp16 tolerance", "ML Program, fp32 tolerance", "NeuralNetwork"):
        assert int(re.search(rf"^{kind}: (\d+) of", result.stdout, re.MULTILINE)[1]) >= 5
