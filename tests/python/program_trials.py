"""Converts random programs at default settings, and runs the files on inputs that their verification did not see.

`scripts/test-programs` runs this file on 1,000 programs. PyTorch in float64 is the judge, and the measure here is a
plain one that shares nothing with Transom's.
"""

import argparse
import copy
import multiprocessing
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
from random_programs import Program

import transom

# Of the root mean square, and of the largest magnitude.
LIMITS = {"mlprogram": (0.03, 0.05), "onnx": (1e-3, 1e-3)}
LEAST_MASK = 1e8


def spike(*shape):
    x = torch.randn(shape)
    x[0, shape[1] // 2, 1] = 300
    return x


VALUES = {
    "normal": torch.randn,
    "quiet": lambda *shape: 0.02 * torch.randn(shape),
    "loud": lambda *shape: 25 * torch.randn(shape),
    "positive": lambda *shape: 3 * torch.rand(shape),
    "offset": lambda *shape: 5 + torch.randn(shape),
    "spike": spike,
}


def probes(program):
    (shortest, longest), (fewest, most) = program.lengths, program.batches
    for name, values in VALUES.items():
        yield f"{name} at the top", program.inputs(most, longest, values)
        yield f"{name} between", program.inputs(fewest, int(torch.randint(shortest + 8, longest, ())), values)
        if program.table is not None:
            break
    yield "normal at the bottom", program.inputs(fewest, shortest)


def errors_of(actual, expected):
    """Relative to the root mean square, and to the largest magnitude. Masks only have to stay masks."""
    is_mask = expected < -LEAST_MASK
    if actual.shape != expected.shape or not (actual[is_mask] < -6e4).all() or not np.isfinite(actual[~is_mask]).all():
        return np.inf, np.inf
    difference, expected = np.abs(actual - expected)[~is_mask], expected[~is_mask]
    if not difference.any():
        return 0, 0
    return np.linalg.norm(difference) / (np.linalg.norm(expected) or 1), difference.max() / (
        np.abs(expected).max() or 1
    )


def as_scores(outputs, scores):
    """Positions may differ at ties, so the scores at them are compared."""
    return [np.take_along_axis(scores, x.astype(np.int64), -1) if x.dtype.kind == "i" else x for x in outputs]


def mistake_on(run, program, exact, inputs, limits):
    with torch.no_grad():
        plain = [x.numpy() for x in program(*inputs)]
        truth = [x.numpy() for x in exact(*(x.double() if x.is_floating_point() else x for x in inputs))]
    scores = truth[0]
    outputs = zip(*(as_scores(each, scores) for each in (run(inputs), plain, truth)), strict=True)
    for index, (actual, in_float32, expected) in enumerate(outputs):
        # Where PyTorch's own float32 is not finite, or near the limit, the program has no one right answer.
        own = errors_of(in_float32, expected)
        if not np.isfinite(expected).all() or own[0] > 1e-4 or own[1] > 1e-4:
            return None
        overall, worst = errors_of(actual, expected)
        if overall > limits[0] or worst > limits[1]:
            return f"output {index} is off by {overall:.2g} overall and {worst:.2g} at worst"
    return None


def convert(program, target):
    batch = transom.RangeDim(*program.batches, default=2) if len(set(program.batches)) > 1 else program.batches[0]
    length = transom.RangeDim(*program.lengths, default=16)
    first = transom.TensorType(shape=(batch, length, program.width))
    if program.table is not None:
        first = transom.TensorType(shape=(batch, length), dtype=np.int32)
    inputs = [first, transom.TensorType(shape=(batch, length), dtype=np.int32)]
    example = program.inputs(min(program.batches[1], 2), 16) if program.has_example else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return transom.convert(program, inputs=inputs, example_inputs=example, convert_to=target)


def runner(model, target):
    def feed(inputs):
        return dict(zip(model.input_names, (x.numpy() for x in inputs), strict=True))

    if target != "onnx":
        return lambda inputs: list(model.predict(feed(inputs)).values())
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.onnx"))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options)
    return lambda inputs: session.run(None, feed(inputs))


def try_program(seed):
    """Returns "right", "wrong", "unverified" or "refused", and why. Every fifth program goes to ONNX."""
    program, target = Program(seed), "onnx" if seed % 5 == 4 else "mlprogram"
    name = f"program {seed} ({program.description}) to {target}"
    try:
        model = convert(program, target)
    except transom.Error as error:
        return "unverified" if isinstance(error, transom.VerificationError) else "refused", f"{name}: {error}"
    run, exact = runner(model, target), copy.deepcopy(program).double()
    for probe, inputs in probes(program):
        try:
            if mistake := mistake_on(run, program, exact, inputs, LIMITS[target]):
                return "wrong", f"{name}, on {probe}: {mistake}"
        except (transom.Error, Fail) as error:
            return "refused", f"{name}, on {probe}: {error}"
    return "right", name


def main():
    parser = argparse.ArgumentParser("scripts/test-programs", description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=1000)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first program")
    parser.add_argument("--processes", type=int)
    options = parser.parse_args()
    counts = Counter()
    with multiprocessing.get_context("spawn").Pool(options.processes) as pool:
        for outcome, detail in pool.imap_unordered(try_program, range(options.first, options.first + options.count)):
            counts[outcome] += 1
            if outcome != "right":
                print(f"{outcome}: {detail}", flush=True)
    print(", ".join(f"{counts[outcome]} {outcome}" for outcome in ("right", "wrong", "unverified", "refused")))
    return counts["wrong"] > 0 or 100 * (counts["unverified"] + counts["refused"]) >= options.count


if __name__ == "__main__":
    raise SystemExit(main())
