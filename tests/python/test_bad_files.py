"""A bad file is refused by every command, quickly and in little memory, with the cause and the cure."""

import gzip
import json
import os
import pickle
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from coremltools.proto import Model_pb2
from file_support import (
    NAMES,
    WEIGHT_FILE,
    X,
    clean_files,
    contents,
    expect_refusal,
    expect_refused_everywhere,
    limited,
    network,
    unzipped,
    zipped,
)
from onnx_support import floats, parse, saved
from PIL import Image

import transom

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
PAGE = b"\n<!DOCTYPE html>\n<html><body>Sign in</body></html>"
SPEC_FILE = "m.mlpackage/Data/com.apple.CoreML/model.mlmodel"


@pytest.fixture
def files(tmp_path):
    return clean_files(tmp_path)


@pytest.mark.parametrize(
    ("data", "words"),
    [(b"", ("empty", "again")), (POINTER, ("Git LFS pointer", "git lfs pull")), (PAGE, ("HTML", "download it again"))],
)
def test_a_failed_download_of_a_model_or_of_a_part(data, words, files):
    parts = ("m.pt2", "split.onnx.data", WEIGHT_FILE, SPEC_FILE, "m.mlpackage/Manifest.json")
    for part in parts:
        (files / part).write_bytes(data)
        expect_refused_everywhere(files / part.split("/")[0].removesuffix(".data"), Path(part).name, *words)
    (files / "x.npy").write_bytes(data)
    expect_refusal(words, "run", files / "m.onnx", "-i", files / "x.npy")
    expect_refusal(words, "convert", files / "m.onnx", "-o", files / "m.mlmodel", "--labels", files / "x.npy")


@pytest.mark.parametrize(
    "part", [*(name for name in NAMES if name != "m.mlpackage"), "split.onnx.data", WEIGHT_FILE, SPEC_FILE]
)
def test_a_truncated_file(part, files):
    whole = (files / part).read_bytes()
    for length in (len(whole) - 1, len(whole) // 2, 4):
        (files / part).write_bytes(whole[:length])
        expect_refused_everywhere(files / part.split("/")[0].removesuffix(".data"), "truncated", "again")


@pytest.mark.parametrize("name", ["m.pt2", "m.pt", "package.zip"])
def test_a_wrong_bit_in_any_member_of_an_archive(name, files):
    zipped(files / "package.zip", contents(files / "m.mlpackage"), zipfile.ZIP_STORED)
    whole = (files / name).read_bytes()
    with zipfile.ZipFile(files / name) as archive:
        members = [member for member in archive.infolist() if member.file_size > 0]
    for member in members:
        start = member.header_offset + 30 + sum(struct.unpack_from("<HH", whole, member.header_offset + 26))
        damaged = bytearray(whole)
        damaged[start + member.compress_size // 2] ^= 1
        (files / name).write_bytes(damaged)
        expect_refusal([member.filename, "damaged", "again"], "inspect", files / name)
    expect_refused_everywhere(files / name, "checksum")


def test_weights_without_a_graph(tmp_path):
    header = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).ljust(264).encode()
    (tmp_path / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bytes(4))
    expect_refused_everywhere(tmp_path, "no graph", "torch.export.save")
    torch.save(network().state_dict(), tmp_path / "weights.pth")
    torch.save(network(), tmp_path / "module.pt")
    torch.save(network(), tmp_path / "legacy.bin", _use_new_zipfile_serialization=False)
    (tmp_path / "plain.pkl").write_bytes(pickle.dumps({"weight": [1.0]}))
    for path in list(tmp_path.iterdir()):
        expect_refused_everywhere(path, "no graph", "torch.export.save")


def test_other_things_than_models_are_named(files):
    (files / "m.gz").write_bytes(gzip.compress((files / "m.onnx").read_bytes()))
    (files / "text.onnx").write_text("Entry not found")
    (files / "zeros.onnx").write_bytes(bytes(9000))
    (files / "link.onnx").symlink_to("gone")
    os.mkfifo(files / "pipe")
    zipped(files / "two.zip", {name: (files / name).read_bytes() for name in ("m.onnx", "m.pt2")})
    zipped(files / "bzip.pt2", unzipped(files / "m.pt2"), zipfile.ZIP_BZIP2)
    with zipfile.ZipFile(files / "m.pt2") as archive:
        archive.extractall(files)
    words = {"m.gz": "unpack it", "text.onnx": '"Entry not found"', "zeros.onnx": "zeros", "link.onnx": "link to gone"}
    words |= {"pipe": "not a regular file", "two.zip": "several models", "bzip.pt2": "Deflate", "m": "unzipped"}
    for name, word in (words | {"x.npy": "NumPy array", "": "m.mlpackage, m.onnx"}).items():
        expect_refused_everywhere(files / name, word)


def test_missing_or_short_weights(files):
    for part in ("split.onnx.data", WEIGHT_FILE):
        (files / part).unlink()
        expect_refused_everywhere(files / part.split("/")[0].removesuffix(".data"), Path(part).name, "missing")
    for name in ("m.pt2", "m.pt"):
        entries = unzipped(files / name)
        weight = next(key for key, data in entries.items() if len(data) == 40 * 64 * 4)
        expect_refused_everywhere(zipped(files / name, entries | {weight: bytes(100)}), "weight", "too short")
        expect_refused_everywhere(zipped(files / name, entries | {weight: b""}), "weight", "missing")
        del entries[weight]
        expect_refused_everywhere(zipped(files / name, entries), "weight", "missing")
    model = onnx.load(files / "m.onnx")
    model.graph.initializer[0].raw_data = bytes(8)
    expect_refused_everywhere(saved(model, files), "but has 8", "truncated")


def test_data_outside_the_models_folder(files, tmp_path):
    outside = (files / "split.onnx.data").rename(tmp_path / "outside")
    (files / "link").symlink_to(outside)
    (files / "up").symlink_to(tmp_path)
    model = onnx.load(files / "split.onnx", load_external_data=False)
    for location in ("../outside", "..\\outside", "a/../../outside", str(outside), "link", "up/outside"):
        for tensor in model.graph.initializer:
            if tensor.external_data:
                tensor.external_data[0].value = location
        (files / "split.onnx").write_bytes(model.SerializeToString())
        expect_refused_everywhere(files / "split.onnx", "leaves the model's folder")

    (files / WEIGHT_FILE).symlink_to((files / WEIGHT_FILE).rename(tmp_path / "weight.bin"))
    expect_refused_everywhere(files / "m.mlpackage", "leaves the model's folder")
    manifest = files / "m.mlpackage" / "Manifest.json"
    manifest.write_text(manifest.read_text().replace("com.apple.CoreML/model.mlmodel", "../../m.mlmodel"))
    expect_refused_everywhere(files / "m.mlpackage", "leaves the model's folder")


def edited_pt2(files, ending, edit):
    entries = unzipped(files / "m.pt2")
    name = next(name for name in entries if name.endswith(ending))
    edit(document := json.loads(entries[name]))
    return zipped(files / "edited.pt2", entries | {name: json.dumps(document)})


def as_ints(values):
    return [{"as_int": value} for value in values]


def edited_spec(files, part, edit):
    edit(spec := Model_pb2.Model.FromString((files / part).read_bytes()))
    (files / part).write_bytes(spec.SerializeToString())
    return files / part.split("/")[0]


@pytest.mark.parametrize(("sizes", "word"), [((-64, 40), "negative"), ((2**62, 2**62), "overflow")])
def test_impossible_sizes_of_weights_and_inputs(sizes, word, files):
    def weight(index):
        index["config"]["weight"]["tensor_meta"]["sizes"] = as_ints(sizes)

    def given(program):
        program["graph_module"]["graph"]["tensor_values"]["input"]["sizes"] = as_ints(sizes)

    def described(spec):
        spec.description.input[0].type.multiArrayType.shape[:] = sizes

    expect_refused_everywhere(edited_pt2(files, "weights_config.json", weight), word)
    expect_refused_everywhere(edited_pt2(files, "models/model.json", given), word)
    expect_refused_everywhere(edited_spec(files, "m.mlmodel", described), word)
    model = onnx.load(files / "m.onnx")
    model.graph.initializer[0].dims[:] = sizes
    expect_refused_everywhere(saved(model, files), word)
    model = parse("(float[1, 1] x) => (float[] y) { y = Relu(x) }")
    for size, value in zip(model.graph.input[0].type.tensor_type.shape.dim, sizes, strict=True):
        size.dim_value = value
    expect_refused_everywhere(saved(model, files), word)


def test_sizes_are_checked_against_the_bytes_before_anything_is_allocated(files):
    huge = (40_000, 40_000)
    for strides, word in (((40_000, 1), "too short"), ((0, 0), "strides [0, 0]"), ((-1, 1), "stride")):
        change = {"sizes": as_ints(huge), "strides": as_ints(strides)}
        path = edited_pt2(
            files,
            "weights_config.json",
            lambda index, change=change: index["config"]["weight"]["tensor_meta"].update(change),
        )
        expect_refused_everywhere(path, word)
    model = onnx.load(files / "m.onnx")
    model.graph.initializer[0].dims[:] = huge
    expect_refused_everywhere(saved(model, files), "needs 6400000000 bytes")
    with (files / "x.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": ">f4", "fortran_order": True, "shape": huge})
    expect_refusal(["x.npy", "needs 6400000000 bytes"], "run", files / "m.onnx", "-i", files / "x.npy")


@pytest.mark.parametrize(
    "graph",
    [
        "(float[1, 2000000000] x, float[2000000000] s) => (float[] y) { y = LayerNormalization(x, s) }",
        "(float[1, 1, 1] x, float[1, 2000000000, 1] w, float[1, 2000000000, 1] r) => (float[] y) { y = RNN(x, w, r) }",
    ],
)
def test_an_absent_bias_is_not_allocated_at_a_declared_size(graph, tmp_path):
    result = limited(["-t 5", "-d 2000000"], "inspect", saved(parse(graph), tmp_path))
    assert "2000000000" in result.stdout + result.stderr and "memory" not in result.stderr, result.stderr


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("y = Conv<strides=[0, 1]>(x, w)", ["stride"]),
        ("y = ConvTranspose<strides=[0, 1]>(x, w)", ["stride"]),
        ('y = Conv<strides=[0, 0], auto_pad="SAME_UPPER">(x, w)', ["stride"]),
        ("y = MaxPool<kernel_shape=[2, 2], strides=[1, 0], ceil_mode=1>(x)", ["stride"]),
        ("y = AveragePool<kernel_shape=[2, 2], strides=[0, 0]>(x)", ["stride"]),
        ("y = Slice(x, zero, zero, zero, zero)", ["step"]),
        ("a = Add(x, y) y = Relu(a)", ["cycle", '"y"']),
        ("y = Add(x, nowhere)", ['"nowhere"', "never defined"]),
        ("z = Relu(x)", ['"y"', "never defined"]),
        ("y = Relu(x) y = Neg(x)", ["defined twice"]),
        ("w = Relu(x) y = Neg(w)", ["defined twice"]),
    ],
)
def test_malformed_onnx_graphs(nodes, words, tmp_path):
    model = parse(f"(float[1, 1, 4, 4] x) => (float[] y) {{ {nodes} }}", w=floats(1, 1, 2, 2), zero=[0])
    expect_refused_everywhere(saved(model, tmp_path), *words)


@pytest.mark.parametrize("undefined", [True, False])
def test_undefined_names_and_cycles_in_the_other_formats(undefined, files):
    def exported(program):
        node = program["graph_module"]["graph"]["nodes"][0]
        node["inputs"][0]["arg"] = {"as_tensor": {"name": "nowhere"}} if undefined else node["outputs"][0]

    def layered(spec):
        layer = spec.neuralNetwork.layers[0]
        layer.input[0] = "nowhere" if undefined else layer.output[0]

    def program(spec):
        (block,) = spec.mlProgram.functions["main"].block_specializations.values()
        op = block.operations[-1]
        op.inputs["x"].arguments[0].name = "nowhere" if undefined else op.outputs[0].name

    expect_refused_everywhere(edited_pt2(files, "models/model.json", exported), "before it is defined")
    expect_refused_everywhere(edited_spec(files, "m.mlmodel", layered), "before it is defined")
    expect_refused_everywhere(edited_spec(files, SPEC_FILE, program), "before it is defined")


@pytest.mark.parametrize("name", NAMES)
def test_inputs_of_the_wrong_name_shape_or_type(name, files):
    model = transom.load(files / name)
    (known,) = model.input_names
    for key, array, words in (
        ("other", X, ['"other"', known]),
        (known, X[:, :7], ["7", "40"]),
        (known, X.astype(np.complex64), ["complex"]),
        (known, X.astype(str), ["numbers"]),
        (known, X.astype(object), ["numbers"]),
    ):
        np.save(files / "x.npy", array)
        expect_refusal(words, "run", files / name, "-i", f"{key}={files}/x.npy")
        expect_refusal(words, "convert", files / name, "-o", files / "out.onnx", "--sample", f"{key}={files}/x.npy")
        with pytest.raises(transom.Error, match=words[-1]):
            model.predict({key: array})


def test_fractions_are_not_rounded_for_an_integer_input(tmp_path):
    model = transom.load(saved(parse("(int64[1] n) => (int64[1] y) { y = Neg(n) }"), tmp_path))
    with pytest.raises(transom.Error, match=r"1\.5 does not fit"):
        model.predict({"n": [1.5]})


def test_bad_pictures_and_labels(files):
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8))
    for kind in ("png", "jpeg", "bmp"):
        picture.save(files / f"whole.{kind}")
    png, jpeg, bmp = ((files / f"whole.{kind}").read_bytes() for kind in ("png", "jpeg", "bmp"))
    header = b"IHDR" + struct.pack(">II", 16_000, 16_000) + png[24:29]
    for data, word in (
        (png[:-20], "truncated"),
        (jpeg[:-200], "truncated"),
        (png[:900] + bytes([png[900] ^ 1]) + png[901:], "checksum"),
        (png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:], "more pixels than the limit"),
        (bmp, "not a PNG or JPEG"),
    ):
        (files / "picture").write_bytes(data)
        expect_refusal(["picture: ", word], "run", files / "m.onnx", "-i", files / "picture")
    for data, word in ((b"caf\xe9\n", "not UTF-8"), (b"\r\n \n", "no labels"), (b"a\nb\n", "2 class labels")):
        (files / "labels").write_bytes(data)
        expect_refusal([word], "convert", files / "m.onnx", "-o", files / "m.mlmodel", "--labels", files / "labels")
