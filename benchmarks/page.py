"""Writes the tables between their markers in docs/performance.md, and the charts beside it."""

import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from benchmarks import files, tables
from benchmarks.chart import bar_chart
from benchmarks.processes import Result

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
PEERS = ("torch", "onnxscript", "coremltools", "coreai-torch", "onnxruntime", "openvino")


def _machine(threads: int) -> str:
    processor = platform.machine()
    with suppress(OSError):
        facts = Path("/proc/cpuinfo").read_text()
        if name := re.search(r"model name\s*: (.*)", facts):
            processor = f"{name[1]} with {'AVX-512' if 'avx512f' in facts else 'AVX2' if 'avx2' in facts else 'SSE'}"
            processor += " and VNNI" * ("vnni" in facts)
    return f"*{threads} threads of an {processor}, under {platform.system()}.*"


def _bars(*results: Result) -> list[tuple[float, str]]:
    return [(result.get("seconds", 0), tables.duration(result)) for result in results]


def _conversion_chart(results: tables.Results) -> str:
    groups = {
        files.TITLES[model]: _bars(
            *(results[name][model][".onnx"] for name in ("conversion", "verification", "converters"))
        )
        for model in files.MODELS
    }
    return bar_chart("Time to convert to ONNX", ["Transom, --no-verify", "Transom, verified", "torch.onnx"], groups)


def _inference_chart(results: tables.Results) -> str:
    groups = {
        files.TITLES[model]: _bars(*(results["inference"][model][name] for name in tables.RUNTIMES))
        for model in files.MODELS
    }
    return bar_chart("Time of one prediction", tables.RUNTIMES, groups)


def write(results: tables.Results, threads: int) -> list[str]:
    """Returns what was written. A table or chart that lacks a result stays as it is, so each names its machine."""
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in PEERS)
    blocks = {"setting": f"The peers are {versions}."}
    for name, table in tables.TABLES.items():
        with suppress(KeyError):
            blocks[name] = f"{table(results)}\n\n{_machine(threads)}"
    for name, chart in (("conversion", _conversion_chart), ("inference", _inference_chart)):
        with suppress(KeyError):
            PAGE.with_name(f"{name}.svg").write_text(chart(results))
            blocks[f"{name}-chart"] = f"![The times of {name} as bars]({name}.svg)"

    def filled(marked: re.Match[str]) -> str:
        name = marked[1]
        return f"<!-- {name} -->\n{blocks[name]}\n<!-- end -->" if name in blocks else marked[0]

    PAGE.write_text(re.sub(r"<!-- ([\w-]+) -->.*?<!-- end -->", filled, PAGE.read_text(), flags=re.DOTALL))
    return list(blocks.values())
