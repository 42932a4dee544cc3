"""The stored results as Markdown tables."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from benchmarks import files
from benchmarks.measures import COMPRESSIONS, DECODINGS, QUANTIZED, ROUTES, TARGETS, Row
from benchmarks.processes import Result

# By measure, and then by row.
Results = dict[str, dict[str, Row]]
PEER_CONVERTERS = {".onnx": "torch.onnx", ".mlpackage": "coremltools", ".aimodel": "coreai-torch"}
RUNTIMES = ("Transom, .pt2", "Transom", "ONNX Runtime", "OpenVINO")


class Ratio(float):
    """A cell that has a geometric mean under its column."""

    def __str__(self) -> str:
        return f"{self:.0f}x" if self >= 20 else f"{self:.1f}x" if self >= 3 else f"{self:.2f}x"


Cell = str | Ratio


def duration(result: Result) -> str:
    if "seconds" not in result:
        return "fails"
    milliseconds = 1000 * result["seconds"]
    number = f"{milliseconds:,.0f}" if milliseconds >= 100 else f"{milliseconds:.1f}"
    return f"{number} ms{' †' if 'fallback' in result else ''}"


def megabytes(result: Result) -> str:
    return f"{result['memory'] / 1e6:,.0f} MB" if "seconds" in result else ""


def summary(row: Row) -> str:
    return "; ".join(
        f"{name} {duration(result)}, {result.get('error') or megabytes(result)}" for name, result in row.items()
    )


def ratio(results: Iterable[Result], base: Result) -> Cell:
    """The time of the fastest of `results`, in units of that of `base`."""
    times = [result["seconds"] for result in results if "seconds" in result]
    return Ratio(min(times) / base["seconds"]) if times and "seconds" in base else ""


def _table(headings: Sequence[str], rows: dict[str, list[Cell]], with_means: bool = True) -> str:
    lines: list[Sequence[Cell]] = [[files.TITLES.get(name, name), *cells] for name, cells in rows.items()]
    ratios = [[cell for cell in column if isinstance(cell, Ratio)] for column in zip(*rows.values(), strict=True)]
    if with_means:
        means = [f"**{Ratio(statistics.geometric_mean(column))}**" if column else "" for column in ratios]
        lines.append(["**Geometric mean**", *means])
    lines[:0] = [headings, ["---", *["---:"] * (len(headings) - 1)]]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _conversion(suffix: str, results: Results) -> str:
    rows: dict[str, list[Cell]] = {}
    for model in files.MODELS:
        copy = results["conversion"][model]["cp"]
        plain, verified, peer = (results[name][model][suffix] for name in ("conversion", "verification", "converters"))
        rows[model] = [*map(duration, (copy, plain, verified, peer))]
        rows[model] += [ratio([plain], copy), ratio([peer], plain), ratio([peer], verified)]
        rows[model] += [megabytes(plain), megabytes(verified), megabytes(peer)]
    name = PEER_CONVERTERS[suffix]
    headings = ["Model", "`cp`", "`--no-verify`", "Verified", name, "Times `cp`", "Speed-up", "Speed-up, verified"]
    return _table([*headings, "Memory", "Memory, verified", f"Memory, {name}"], rows)


def _scaling(results: Results) -> str:
    rows: dict[str, list[Cell]] = {}
    for route in ROUTES:
        row = results["scaling"][route]
        rows[route] = []
        for kind in ("nodes", "weights"):
            few, many = row[f"few_{kind}"], row[f"many_{kind}"]
            rows[route] += [duration(few), duration(many), ratio([many], few)]
        rows[route] += [duration(row["cp"]), megabytes(row["many_weights"])]
    headings = ["Route", "3,000 nodes", "30,000 nodes", "Growth", "0.1 GB", "1 GB", "Growth", "`cp` of 1 GB"]
    return _table([*headings, "Memory at 1 GB"], rows, with_means=False)


def _large(results: Results) -> str:
    found = {suffix: results["large"][suffix]["Transom"] for suffix in TARGETS}
    rows: dict[str, list[Cell]] = {
        f".pt2 to {suffix}": [duration(one), megabytes(one)] for suffix, one in found.items()
    }
    return _table(["Route", "Time", "Memory"], rows, with_means=False)


def _pretrained(results: Results) -> str:
    rows: dict[str, list[Cell]] = {}
    for suffix in TARGETS:
        ours, *exports = (results["pretrained"][suffix][name] for name in ("transom", "plain", "cached"))
        rows[suffix] = [duration(ours), megabytes(ours), *map(duration, exports)]
        rows[suffix] += [ratio([ours], export) for export in exports]
    headings = ["Target", "Verified", "Memory", "Export without a cache", "Export with one"]
    return _table([*headings, "Times the first", "Times the second"], rows, with_means=False)


def _inference(results: Results) -> str:
    rows: dict[str, list[Cell]] = {}
    for model in files.RUN_MODELS:
        exported, ours, *peers = (results["inference"][model][name] for name in RUNTIMES)
        rows[model] = [*map(duration, (exported, ours, *peers)), ratio(peers, exported), ratio(peers, ours)]
        rows[model] += map(megabytes, (ours, peers[0]))
    return _table(["Model", *RUNTIMES, "Speed-up, .pt2", "Speed-up", "Memory", "Memory, ONNX Runtime"], rows)


def _integers(results: Results) -> str:
    rows: dict[str, list[Cell]] = {}
    for model, method in QUANTIZED.items():
        ours, *peers = (results["integers"][model][name] for name in RUNTIMES[1:])
        rows[f"{files.TITLES[model]}, {method}"] = [*map(duration, (ours, *peers)), ratio(peers, ours)]
    return _table(["Model", *RUNTIMES[1:], "Speed-up"], rows)


def _decoding(results: Results) -> str:
    names = ("Transom", "ONNX Runtime", "ONNX Runtime, rounding", "llama.cpp")
    rows: dict[str, list[Cell]] = {}
    for work in DECODINGS:
        row = results["decoding"][work]
        ours, plain, *others = (row.get(name, {}) for name in names)
        rows[work] = [duration(row[name]) if name in row else "" for name in names]
        rows[work] += [ratio([plain], ours), ratio([plain, *others], ours), megabytes(ours), megabytes(plain)]
    headings = ["Work", *names, "Speed-up", "Over the fastest", "Memory", "Memory, ONNX Runtime"]
    return _table(headings, rows, with_means=False)


def _onnx(results: Results) -> str:
    rows: dict[str, list[Cell]] = {}
    for model in files.MODELS:
        row = results["onnx"][model]
        rows[model] = [duration(row[name]) if name in row else "" for name in ("Transom", "torch.onnx", "PyTorch")]
        rows[model].append(ratio([row.get("PyTorch", row["torch.onnx"])], row["Transom"]))
    return _table(["Model", "Transom's file", "torch.onnx's file", "PyTorch itself", "Speed-up"], rows)


def _training(results: Results) -> str:
    rows: dict[str, list[Cell]] = {}
    for model in files.TRAINED_MODELS:
        ours, peer = (results["training"][model][name] for name in ("Transom", "PyTorch"))
        rows[model] = [duration(ours), duration(peer), ratio([peer], ours), megabytes(ours), megabytes(peer)]
    return _table(["Model", "Transom", "PyTorch", "Speed-up", "Memory", "Memory, PyTorch"], rows)


def _compression(results: Results) -> str:
    rows: dict[str, list[Cell]] = {}
    for name in COMPRESSIONS:
        found = results["compression"][name]["result"]
        rows[name] = [f"{found['bits']:.2f}", f"{found['divergence']:.2g}", duration(found), megabytes(found)]
    return _table(["Model and method", "Bits a weight", "Divergence", "Time", "Memory"], rows, with_means=False)


# Each raises KeyError until all that it needs has been measured.
TABLES: dict[str, Callable[[Results], str]] = {
    "to-onnx": partial(_conversion, ".onnx"),
    "to-mlpackage": partial(_conversion, ".mlpackage"),
    "to-aimodel": partial(_conversion, ".aimodel"),
    "scaling": _scaling,
    "large": _large,
    "pretrained": _pretrained,
    "compression": _compression,
    "inference": _inference,
    "integers": _integers,
    "decoding": _decoding,
    "onnx": _onnx,
    "training": _training,
}
