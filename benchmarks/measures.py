"""What is measured. Each measure gives, for one row of its table, a result for each contestant."""

import itertools
import shutil
import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import files, processes
from benchmarks.files import Folder
from benchmarks.processes import ContestantError, Result, Worker

Row = dict[str, Result]
TURN_SECONDS = 0.12
# After two rounds, a slow row gets no more once it has taken this long.
ROW_SECONDS = 10
TARGETS = (".onnx", ".mlpackage", ".aimodel")


@dataclass(frozen=True)
class Measure:
    rows: tuple[str, ...]
    # Takes the cache, the row and the number of rounds.
    take: Callable[[Path, str, int], Row]


def _interleaved(turns: Mapping[str, Callable[[], list[float]]], rounds: int) -> dict[str, float]:
    """The median time of each. They take turns, and the first moves on, so that a drifting machine slows all alike."""
    times: dict[str, list[float]] = {name: [] for name in turns}
    names, start = list(turns), time.perf_counter()
    for number in range(rounds):
        if number >= 2 and time.perf_counter() - start > ROW_SECONDS:
            break
        for name in itertools.islice(itertools.cycle(names), number, number + len(names)):
            times[name] += turns[name]()
    return {name: statistics.median(found) for name, found in times.items()}


def _race(
    entries: Mapping[str, tuple[str, Path] | tuple[str, Path, Path]], rounds: int, fallback: Path | None = None
) -> Row:
    """Times the step that each function makes of its file. One that fails on an ONNX file gets `fallback` instead."""
    workers = {name: Worker(*entry) for name, entry in entries.items()}
    row: Row = {name: {} for name in entries}
    try:
        for name, (function, path, *_) in entries.items():
            try:
                workers[name].answer()
            except ContestantError as error:
                row[name]["error"] = str(error)
                if fallback and path.suffix == fallback.suffix:
                    workers.pop(name).close()
                    workers[name] = Worker(function, fallback)
                    with suppress(ContestantError):
                        row[name] = workers[name].answer() | {"fallback": str(error)}
        turns = {name: partial(workers[name].repeat, TURN_SECONDS) for name in row if "error" not in row[name]}
        for name, seconds in _interleaved(turns, rounds).items():
            row[name]["seconds"] = seconds
    finally:
        for name, worker in workers.items():
            row[name]["memory"] = worker.close()
    return row


def _race_commands(commands: dict[str, tuple[list[str], Path]], rounds: int) -> Row:
    """Times whole processes. Each comes with the file that it writes."""
    memory = dict.fromkeys(commands, 0)

    def turn(name: str) -> list[float]:
        command, written = commands[name]
        result = processes.run(command)
        files.remove(written)
        memory[name] = max(memory[name], result["memory"])
        return [result["seconds"]]

    times = _interleaved({name: partial(turn, name) for name in commands}, rounds)
    return {name: {"seconds": times[name], "memory": memory[name]} for name in commands}


def _converting(source: Path, suffix: str, *options: str) -> tuple[list[str], Path]:
    written = source.with_name("scratch").with_suffix(suffix)
    return files.conversion(source, written, *options), written


def _copying(source: Path) -> tuple[list[str], Path]:
    copy = source.with_name("scratch")
    return ["cp", "-r", str(source), str(copy)], copy


def conversion(cache: Path, model: str, rounds: int) -> Row:
    source = Folder(cache, model).source()
    commands = {suffix: _converting(source, suffix, "--no-verify") for suffix in TARGETS}
    return _race_commands(commands | {"cp": _copying(source)}, 2 * rounds)


def verification(cache: Path, model: str, rounds: int) -> Row:
    source = Folder(cache, model).source()
    return _race_commands({suffix: _converting(source, suffix) for suffix in TARGETS}, rounds // 2 + 1)


def converters(cache: Path, model: str, _rounds: int) -> Row:
    """They take so long that once is enough. The `onnx` measure shows whether torch.onnx's file is right."""
    source = Folder(cache, model).source()
    row = {".onnx": processes.call("benchmarks.converters:torch_onnx", source, source.with_name(files.PEER_ONNX))}
    for suffix, peer in ((".mlpackage", "coremltools"), (".aimodel", "coreai_torch")):
        package = source.with_name(peer + suffix)
        try:
            row[suffix] = processes.call(f"benchmarks.converters:{peer}", source, package)
            processes.call("benchmarks.converters:check_package", package)
        except ContestantError as error:
            row[suffix] = {"error": str(error)}
        files.remove(package)
    return row


def _runtimes(path: Path) -> dict[str, tuple[str, Path]]:
    kinds = {"Transom": "in_transom", "ONNX Runtime": "in_onnx_runtime", "OpenVINO": "in_openvino"}
    return {name: (f"benchmarks.runtimes:{function}", path) for name, function in kinds.items()}


def inference(cache: Path, model: str, rounds: int) -> Row:
    """Where torch.onnx writes no file, or a wrong one, all get Transom's."""
    folder = Folder(cache, model)
    ours, note = folder.ours(files.OUR_ONNX), {}
    try:
        shared = folder.peer_onnx()
    except ContestantError as error:
        shared, note = ours, {"fallback": str(error)}
    row = _race(
        {"Transom, .pt2": ("benchmarks.runtimes:in_transom", folder.source())} | _runtimes(shared), rounds, ours
    )
    files.remove(ours)
    return row | {name: row[name] | note for name in _runtimes(shared)}


def _made(path: Path, maker: str, *sources: Path) -> Path:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        processes.call(f"benchmarks.{maker}", *sources, path)
    return path


def integers(cache: Path, model: str, rounds: int) -> Row:
    source = Folder(cache, model).peer_onnx()
    quantized = _made(source.with_name(files.INT8_ONNX), f"quantizers:{QUANTIZED[model]}", source)
    return _race(_runtimes(quantized), rounds)


def decoding(cache: Path, row: str, rounds: int) -> Row:
    folder, work = cache / "language", Path(DECODINGS[row])
    plain = _made(folder / "float.onnx", "language:torch_onnx")
    blocks, rounding = (_made(folder / name, "quantizers:blocks", plain) for name in ("blocks.onnx", "rounding.onnx"))
    own = _made(folder / "own.mlpackage", "language:transom") if work.name == "generate" else blocks
    entries = {
        "ONNX Runtime": ("benchmarks.decoders:in_onnx_runtime", blocks, work),
        "Transom": ("benchmarks.decoders:in_transom", own, work),
        "ONNX Runtime, rounding": ("benchmarks.decoders:in_onnx_runtime", rounding, work),
    }
    if not blocks.with_suffix(".npy").exists():
        processes.call(*entries["ONNX Runtime"])
    found = _race(entries, rounds)
    if work.name == "generate" and shutil.which("llama-bench"):
        found["llama.cpp"] = processes.call(
            "benchmarks.decoders:in_llama_cpp", _made(folder / "q4.gguf", "language:gguf")
        )
    return found


def onnx(cache: Path, model: str, rounds: int) -> Row:
    folder = Folder(cache, model)
    ours = {"Transom": ("benchmarks.runtimes:in_onnx_runtime", folder.ours(files.OUR_ONNX))}
    row = _race(ours | {"torch.onnx": ("benchmarks.runtimes:in_onnx_runtime", folder.peer_onnx())}, rounds)
    if "error" not in row["torch.onnx"]:
        return row
    return row | _race(ours | {"PyTorch": ("benchmarks.runtimes:in_pytorch", folder.path / files.MODULE)}, rounds)


def training(cache: Path, model: str, rounds: int) -> Row:
    source = Folder(cache, model).source()
    entries = {
        "Transom": ("benchmarks.trainers:in_transom", source),
        "PyTorch": ("benchmarks.trainers:in_pytorch", source.with_name(files.MODULE)),
    }
    return _race(entries, rounds)


def scaling(cache: Path, route: str, rounds: int) -> Row:
    """A route is like ".pt2 to .onnx"."""
    first, second = route.split(" to ")
    sources = {}
    for model in ("few_nodes", "many_nodes", "few_weights", "many_weights"):
        folder = Folder(cache, model)
        sources[model] = folder.source() if first == ".pt2" else folder.ours(f"transom{first}", "--precision", "fp32")
    commands = {model: _converting(source, second, "--no-verify") for model, source in sources.items()}
    commands["cp"] = _copying(sources["many_weights"])
    # Apart, since a virtual machine gives idle memory back during a long run, and the next large write pays for that.
    races = (("few_nodes", "many_nodes"), ("few_weights", "many_weights", "cp"))
    row: Row = {}
    for names in races:
        row |= _race_commands({name: commands[name] for name in names}, 2 * rounds)
    for source in sources.values() if first != ".pt2" else ():
        files.remove(source)
    return row


def large(cache: Path, suffix: str, _rounds: int) -> Row:
    """A verified conversion of 4 GB. One run is enough for its memory."""
    return _race_commands({"Transom": _converting(Folder(cache, "most_weights").source(), suffix)}, 1)


def pretrained(cache: Path, suffix: str, _rounds: int) -> Row:
    """A verified conversion of a chat model, beside the two exports that a user could write for it."""
    written = cache / f"chat{suffix}"
    cache.mkdir(parents=True, exist_ok=True)
    row = {name: processes.call(f"benchmarks.pretrained:{name}", written) for name in ("transom", "plain", "cached")}
    files.remove(written)
    return row


# By row: the file to start from, the contestant, and its setting.
COMPRESSIONS = {
    "SmolLM2, Transom, 8 bits": ("text.mlpackage", "in_transom", "weight_bits=8"),
    "SmolLM2, coremltools, int8": ("text.mlpackage", "in_coremltools", "int8"),
    "SmolLM2, Transom, `max_error=0.03`": ("text.mlpackage", "in_transom", "max_error=0.03"),
    "SmolLM2, Transom, 4 bits": ("text.mlpackage", "in_transom", "weight_bits=4"),
    "SmolLM2, Transom, 4-bit palettes": ("text.mlpackage", "in_transom", "weight_bits=4,palettes=1"),
    "SmolLM2, coremltools, int4 in blocks": ("text.mlpackage", "in_coremltools", "int4"),
    "SmolLM2, Transom, 3 bits": ("text.mlpackage", "in_transom", "weight_bits=3"),
    "SmolLM2, Transom, 4 bits, ONNX": ("text.onnx", "in_transom", "weight_bits=4"),
    "SmolLM2, ONNX Runtime, `MatMulNBits`": ("text.onnx", "in_onnx_runtime", "blocks"),
    "ResNet-18, Transom, int8 activations": ("image.onnx", "in_transom", "weight_bits=8,activation_bits=8"),
    "ResNet-18, ONNX Runtime, static int8": ("image.onnx", "in_onnx_runtime", "static"),
}


def compression(cache: Path, row: str, _rounds: int) -> Row:
    name, contestant, setting = COMPRESSIONS[row]
    source = cache / "compression" / name
    source.parent.mkdir(parents=True, exist_ok=True)
    if not source.exists():
        processes.call("benchmarks.compressors:convert", source)
    written = source.with_stem(f"{source.stem}-small")
    result = processes.call(f"benchmarks.compressors:{contestant}", source, written, Path(setting))
    judged = processes.call("benchmarks.compressors:judge", written)
    files.remove(written)
    return {"result": judged | result}


QUANTIZED = {"resnet50": "static", "bert_base": "dynamic"}
DECODINGS = {
    "One token after 128": "128",
    "One token after 1,024": "1024",
    "A prompt of 128": "prompt",
    "`generate`, 64 tokens after 32": "generate",
}
ROUTES = (".pt2 to .onnx", ".pt2 to .mlpackage", ".pt2 to .mlmodel", ".onnx to .mlpackage", ".mlpackage to .onnx")
MEASURES = {
    "converters": Measure(files.MODELS, converters),
    "conversion": Measure(files.MODELS, conversion),
    "verification": Measure(files.MODELS, verification),
    "scaling": Measure(ROUTES, scaling),
    "large": Measure(TARGETS, large),
    "pretrained": Measure(TARGETS, pretrained),
    "compression": Measure(tuple(COMPRESSIONS), compression),
    "inference": Measure(files.RUN_MODELS, inference),
    "integers": Measure(tuple(QUANTIZED), integers),
    "decoding": Measure(tuple(DECODINGS), decoding),
    "onnx": Measure(files.MODELS, onnx),
    "training": Measure(files.TRAINED_MODELS, training),
}
