"""A pytest plugin that keeps each small model that the tests read as a seed, in `--seeds FOLDER`/TARGET."""

import hashlib
import io
import re
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from transom import _core

LARGEST = 64_000


def bundle(entries: dict[str, bytes]) -> bytes:
    return b"".join(b"\n@@ %s\n%s" % (name.encode(), contents) for name, contents in entries.items())


def without_checksums(archive: bytes) -> bytes:
    return re.sub(rb"(?s)(PK\x01\x02.{12}).{4}", rb"\1\0\0\0\0", archive)


class Seeds:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def add(self, target: str, seed: bytes) -> None:
        if 0 < len(seed) <= LARGEST:
            (self.folder / target).mkdir(parents=True, exist_ok=True)
            (self.folder / target / hashlib.sha1(seed).hexdigest()).write_bytes(seed)

    def add_arrays(self) -> None:
        grid = np.arange(6).reshape(2, 3)
        arrays = {"a": grid.astype(">f4"), "b": grid.T * 1j, "c": grid > 2, "d": np.float16(1)}
        for array in arrays.values():
            np.save(file := io.BytesIO(), array)
            self.add("containers", file.getvalue())
        for save in (np.savez, np.savez_compressed):
            save(file := io.BytesIO(), **arrays)
            self.add("containers", without_checksums(file.getvalue()))

    def add_pictures(self) -> None:
        picture, exif = Image.radial_gradient("L").resize((19, 11)), Image.Exif()
        exif[ExifTags.Base.Orientation] = 6
        kinds = [("PNG", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")]
        kinds += [("PNG", "P", {"transparency": 0}), ("JPEG", "RGB", {"progressive": True})]
        kinds += [("JPEG", mode, {}) for mode in ("L", "RGB", "CMYK")]
        for kind, mode, options in kinds:
            picture.convert(mode).save(file := io.BytesIO(), kind, exif=exif, **options)
            self.add("pictures", file.getvalue())

    def add_archive(self, path: Path) -> None:
        with zipfile.ZipFile(path) as archive:
            entries = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
        for name, contents in entries.items():
            if name.endswith((".pt", ".pkl")):
                entries[name] = without_checksums(contents)
                self.add("containers", entries[name])
            elif name.endswith(".json"):
                entries[name] = re.sub(rb'"(stack_trace|torch_fn|from_node)": "(\\.|[^"\\])*"', rb'"\1": ""', contents)
        self.add("torchscript" if "data.pkl" in entries else "pt2", bundle(entries))

    def add_model(self, path: Path) -> None:
        if path.is_dir():
            files = {file.relative_to(path).as_posix(): file for file in sorted(path.rglob("*")) if file.is_file()}
            target = "coreai" if "main.mlirb" in files else "mlprogram"
            self.add(target, bundle({name: file.read_bytes() for name, file in files.items()}))
        elif path.suffix in (".onnx", ".mlmodel"):
            entries = {f"model{path.suffix}": path.read_bytes()}
            if (data := path.with_suffix(".onnx.data")).is_file():
                entries["model.onnx.data"] = data.read_bytes()
            self.add("onnx" if path.suffix == ".onnx" else "neuralnetwork", bundle(entries))
        elif zipfile.is_zipfile(path):
            self.add_archive(path)
        else:
            return
        printed = subprocess.run(["transom", "inspect", "--graph", path], capture_output=True, check=False).stdout
        if graph := re.search(rb"(?ms)^(sizes |\().*", printed):
            self.add("text", graph[0] if len(graph[0]) < 2000 else b"")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--seeds", type=Path, required=True)


def pytest_configure(config: pytest.Config) -> None:
    seeds = Seeds(config.getoption("--seeds"))
    seeds.add_arrays()
    seeds.add_pictures()
    open_source = _core.open_source

    def open_and_keep(path: Path) -> _core.ModelSource:
        source = open_source(path)
        seeds.add_model(Path(path))
        return source

    _core.open_source = open_and_keep
