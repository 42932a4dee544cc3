"""One small model in every format, and the things that happen to files on their way to a user."""

import functools
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import transom
from support import COMMAND, cli, save

X = np.linspace(-1, 1, 2 * 40, dtype=np.float32).reshape(2, 40)
NAMES = ("m.pt2", "m.pt", "m.onnx", "split.onnx", "m.mlpackage", "m.mlmodel")
WEIGHT_FILE = "m.mlpackage/Data/com.apple.CoreML/weights/weight.bin"


@functools.cache
def network():
    torch.manual_seed(0)
    return torch.nn.Linear(40, 64).eval().requires_grad_(False)


@functools.cache
def _clean_files():
    holder = tempfile.TemporaryDirectory()
    folder = Path(holder.name)
    source = save(folder / "m.pt2", network(), torch.from_numpy(X))
    torch.jit.save(torch.jit.trace(network(), torch.from_numpy(X)), folder / "m.pt")
    cli("convert", source, "-o", folder / "m.onnx")
    cli("convert", source, "-o", folder / "m.mlmodel")
    cli("convert", source, "-o", folder / "m.mlpackage", "--precision", "fp32")
    external = {"save_as_external_data": True, "location": "split.onnx.data"}
    onnx.save(onnx.load(folder / "m.onnx"), folder / "split.onnx", **external)
    np.save(folder / "x.npy", X)
    return holder


def clean_files(tmp_path):
    """A folder with `NAMES` and x.npy, which a test may spoil."""
    return shutil.copytree(_clean_files().name, tmp_path / "files")


def contents(path):
    """Of a file, or of everything in a folder."""
    return {str(file.relative_to(path)): file.read_bytes() for file in (path, *path.rglob("*")) if file.is_file()}


def unzipped(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(path, entries, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
    return path


def run(model, *inputs):
    """The outputs of `transom run`."""
    with tempfile.TemporaryDirectory() as folder:
        cli("run", model, *(word for entry in inputs for word in ("-i", entry)), "-o", output := Path(folder, "y.npz"))
        with np.load(output) as arrays:
            return list(arrays.values())


def expect_network(path):
    """The command and the package must both make of `path` what they make of a clean file."""
    expected = network()(torch.from_numpy(X)).numpy()
    with tempfile.TemporaryDirectory() as folder:
        cli("convert", path, "-o", converted := Path(folder, "converted.onnx"))
        cli("inspect", path)
        cli("verify", path, converted)
        results = [run(model, Path(_clean_files().name, "x.npy")) for model in (path, converted)]
    model = transom.load(path)
    for (result,) in (*results, model.predict({model.input_names[0]: X}).values()):
        np.testing.assert_allclose(result, expected, atol=1e-5)


def limited(limits, *arguments):
    """Runs the command under each of the shell's `ulimit` options."""
    script = "".join(f"ulimit {limit}; " for limit in limits) + 'exec "$@"'
    words = ["bash", "-c", script, "bash", COMMAND, *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, timeout=120, check=False)


def expect_refusal(words, *arguments):
    """The command must exit 1 and say all of `words`, within five seconds of CPU time and 2 GB of memory."""
    result = limited(["-t 5", "-d 2000000"], *arguments)
    assert result.returncode == 1, result.stdout + result.stderr
    assert all(word in result.stderr for word in words), result.stderr


def expect_refused_everywhere(path, *words):
    good = Path(_clean_files().name, "m.onnx")
    with tempfile.TemporaryDirectory() as folder:
        output = ("-o", Path(folder, "out.onnx"))
        commands = [("convert", path, *output), ("compress", path, *output, "--quantize", 8), ("run", path)]
        for command in (*commands, ("inspect", path), ("verify", path, good), ("verify", good, path)):
            expect_refusal([Path(path).name, *words], *command)
        assert not list(Path(folder).iterdir())
    for function in (transom.load, transom.convert):
        with pytest.raises(transom.Error) as refusal:
            function(path)
        assert all(word in str(refusal.value) for word in words)
