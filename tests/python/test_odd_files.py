"""Files that are sound, but not as their writer left them or not as ours would be, give the same result."""

import hashlib
import json
import os
import zipfile

import numpy as np
import onnx
import pytest
import torch
from file_support import NAMES, X, clean_files, contents, expect_network, network, run, unzipped, zipped
from onnx import TensorProto, helper
from onnx_support import agree, floats, parse, saved
from PIL import Image, ImageOps

import transom
from support import ROOT, assert_close, check, cli, run_torch, save

FINDER_EXTRAS = {"__MACOSX/": b"", "__MACOSX/m/._Manifest.json": b"\0\5", "__MACOSX/._m.onnx": b"\0", ".DS_Store": b""}


@pytest.fixture
def files(tmp_path):
    return clean_files(tmp_path)


@pytest.mark.parametrize("name", NAMES)
def test_a_model_may_have_any_name(name, files):
    path = files.rename(files.with_name("mes modèles, 模型=1")) / name
    for other in ("sans extension é", "wrong.mlmodel" if "onnx" in name else "wrong.onnx"):
        expect_network(path := path.rename(path.with_name(other)))
    expect_network(f"{path}/")


def test_an_output_may_have_an_odd_name(files):
    for name in ("é è.mlpackage/", "é è.mlpackage//", "-1 模型.onnx", os.fsdecode(b"\xe9.mlmodel")):
        cli("convert", files / "m.pt2", "-o", f"{files}/{name}", "--precision", "fp32", "--quiet")
        expect_network(f"{files}/{name}")


REZIPPINGS = {
    "backwards": lambda entries: dict(reversed(entries.items())),
    "flat": lambda entries: {name.removeprefix("m/"): data for name, data in entries.items()},
    "finder": lambda entries: FINDER_EXTRAS | {"a/": b""} | {f"a/{name}": data for name, data in entries.items()},
    "windows": lambda entries: {".\\" + name.replace("/", "\\"): data for name, data in entries.items()},
    "with notes": lambda entries: {"README": b"notes"} | entries,
}


@pytest.mark.parametrize("way", REZIPPINGS)
def test_archives_that_were_zipped_again(way, files):
    package = {f"m/{name}": data for name, data in contents(files / "m.mlpackage").items()}
    for entries in (unzipped(files / "m.pt2"), unzipped(files / "m.pt"), package):
        expect_network(zipped(files / "again.zip", REZIPPINGS[way](entries)))


def test_a_zip_around_a_model_file(files):
    for names in (["m.pt2"], ["m.pt"], ["m.mlmodel"], ["split.onnx", "split.onnx.data"]):
        entries = FINDER_EXTRAS | {f"download/{name}": (files / name).read_bytes() for name in names}
        expect_network(zipped(files / "download.zip", entries, zipfile.ZIP_STORED))


def test_a_zipped_package_can_be_saved_edited_and_compressed(files):
    package = contents(files / "m.mlpackage")
    archive = zipped(files / "m.zip", FINDER_EXTRAS | {f"m.mlpackage/{name}": data for name, data in package.items()})
    model = transom.load(archive)
    model.save(files / "copy.mlpackage")
    assert contents(files / "copy.mlpackage") == package
    model.author = "someone"
    model.save(files / "edited.mlpackage")
    expect_network(files / "edited.mlpackage")
    for source, output in ((archive, "a.mlpackage"), (files / "m.mlpackage", "b.mlpackage")):
        cli("compress", source, "-o", files / output, "--quantize", 8)
    assert contents(files / "a.mlpackage") == contents(files / "b.mlpackage")


def test_a_cache_of_links_like_hugging_faces(files, tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    snapshot = tmp_path / "snapshots" / "main"
    for name, data in contents(files).items():
        (blob := blobs / hashlib.sha256(data).hexdigest()).write_bytes(data)
        (link := snapshot / name).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(blob, link.parent))
    before = contents(blobs)
    for name in NAMES:
        expect_network(snapshot / name)
    transom.load(snapshot / "m.mlpackage").save(copy := tmp_path / "copy.mlpackage")
    assert not any(path.is_symlink() for path in copy.rglob("*"))
    cli("compress", snapshot / "split.onnx", "-o", snapshot / "split.onnx", "--quantize", 8)
    assert contents(blobs) == before


def test_a_link_to_a_model_finds_the_data_beside_the_model(files, tmp_path):
    for name in ("split.onnx", "m.mlpackage"):
        (tmp_path / name).symlink_to(files / name)
        expect_network(tmp_path / name)


def test_an_archive_without_checksums(tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        expect_network(save(tmp_path / "m.pt2", network(), torch.from_numpy(X)))
    finally:
        torch.serialization.set_crc32_options(True)


class Views(torch.nn.Module):
    def __init__(self):
        super().__init__()
        whole = torch.randn(6, 8)
        self.first, self.tied = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)
        self.first.weight = self.tied.weight = torch.nn.Parameter(whole[1:5, ::2].t())
        self.first.bias = torch.nn.Parameter(whole[2:, 3])
        self.register_buffer("repeated", torch.randn(4).expand(3, 4))
        self.register_buffer("last", torch.randn(1, 2, 3, 4).to(memory_format=torch.channels_last))

    def forward(self, x):
        return self.tied(self.first(x)) * self.repeated + self.last


def test_strided_and_tied_weights(tmp_path):
    model, x = Views(), torch.randn(3, 4)
    check(model, x, dialects=("default",))
    torch.jit.save(torch.jit.trace(model, x), tmp_path / "m.pt")
    assert_close(list(transom.load(tmp_path / "m.pt").predict({"x": x}).values()), run_torch(model, [x]))


@pytest.mark.parametrize("version", ["2.4", "2.5", "2.6", "2.7", "2.8"])
def test_programs_that_older_versions_of_pytorch_saved(version):
    """Each has a transposed weight that is tied, a sliced one, both kinds of buffer, a constant and a flexible size."""
    x = floats(7, 3)
    weight = np.arange(9).reshape(3, 3) / 8 - 0.5
    expected = (np.maximum(x @ weight + [3, 4, 5], 0) @ weight * [2, 4, 8] + [1.5, -1.75, 3.125]).ravel()
    path = ROOT / "tests" / "data" / f"torch-{version}.pt2"
    for model in (transom.load(path), transom.convert(path, compute_precision=transom.precision.FLOAT32)):
        assert_close(list(model.predict({"x": x}).values()), [expected])


def test_an_older_program_with_an_infinity(tmp_path):
    entries = unzipped(ROOT / "tests" / "data" / "torch-2.5.pt2")
    program = json.loads(entries[name := "serialized_exported_program.json"])
    last = next(node for node in reversed(program["graph_module"]["graph"]["nodes"]) if ".add." in node["target"])
    last["inputs"][1]["arg"], last["metadata"]["note"] = {"as_float": -np.inf}, '\\" NaN'
    model = transom.load(zipped(tmp_path / "m.pt2", entries | {name: json.dumps(program)}))
    assert np.isneginf(*model.predict({"x": floats(2, 3)}).values()).all()


def test_onnx_initializers_as_inputs_and_in_typed_fields():
    kinds = ("FLOAT", "DOUBLE", "FLOAT16", "INT8", "UINT8", "INT16", "INT32", "INT64", "UINT32", "UINT64", "BOOL")
    weights = {kind: helper.make_tensor(kind, getattr(TensorProto, kind), [3], [1, 0, 7]) for kind in kinds}
    casts = " ".join(f"c{kind} = Cast<to=1>({kind})" for kind in kinds)
    body = f"{casts} y = Sum(x, {', '.join(f'c{kind}' for kind in kinds)})"
    model = parse(f"(float[3] FLOAT, float[3] x) => (float[3] y) {{ {body} }}", **weights)
    agree(model, [floats(3)])


def test_onnx_sizes_that_are_minus_one_or_unnamed_or_alike_once_legal(tmp_path):
    model = parse("(float[a, b] x, float[c, d] z) => (float[] y, float[] w) { y = Relu(x) w = Neg(z) }")
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    (a, b), (c, d) = (entry.type.tensor_type.shape.dim for entry in model.graph.input)
    a.dim_value, c.dim_param, d.dim_param = -1, "batch size", "batch-size"
    b.Clear()
    source = saved(model, tmp_path)
    for runner in (transom.load(source), transom.convert(source, convert_to="onnx")):
        for x, z in ((floats(2, 3), floats(4, 5)), (floats(5, 1), floats(3, 7))):
            assert_close(list(runner.predict({"x": x, "z": z}).values()), [np.maximum(x, 0), -z])


def test_onnx_names_that_collide_once_they_are_legal(tmp_path):
    inputs, outputs = ["a.b", "a/b", "a_b", "0", "输入", "x=1:0"], ["a:b", "输出", "tensor", "a.b"]
    nodes = [
        helper.make_node("Sub", inputs[:2], ["a b"], name="a.b"),
        helper.make_node("Mul", ["a b", "a_b"], ["a:b"], name="a.b"),
        helper.make_node("Sub", inputs[3:5], ["输出"]),
        helper.make_node("Neg", ["x=1:0"], ["tensor"]),
    ]
    ports = ([helper.make_tensor_value_info(name, 1, [2]) for name in names] for names in (inputs, outputs))
    source = saved(
        helper.make_model(helper.make_graph(nodes, "g", *ports), opset_imports=[helper.make_opsetid("", 18)]), tmp_path
    )
    v = floats(6, 2)
    expected = [(v[0] - v[1]) * v[2], v[3] - v[4], -v[5], v[0]]
    for index, row in enumerate(v):
        np.save(tmp_path / f"{index}.npy", row)
    assert_close(run(source, *(f"{name}={tmp_path}/{index}.npy" for index, name in enumerate(inputs))), expected)
    for target in ("onnx", "mlprogram", "neuralnetwork"):
        model = transom.convert(source, convert_to=target, compute_precision=transom.precision.FLOAT32)
        assert model.input_names[2] == "a_b"
        assert_close(list(model.predict(dict(zip(model.input_names, v, strict=True))).values()), expected)


def test_an_onnx_name_that_is_not_utf8(files):
    (path := files / "m.onnx").write_bytes(path.read_bytes().replace(b"input", b"inp\xe9t"))
    expect_network(path)


def test_onnx_fields_in_another_order_and_data_without_a_length(files):
    model = onnx.load(path := files / "split.onnx", load_external_data=False)
    for tensor in model.graph.initializer:
        kept = [entry for entry in tensor.external_data if entry.key != "length"]
        del tensor.external_data[:]
        tensor.external_data.extend(kept)
    with (files / "split.onnx.data").open("ab") as data:
        data.write(b"more")
    version = onnx.ModelProto(ir_version=model.ir_version).SerializeToString()
    model.ClearField("ir_version")
    path.write_bytes(model.SerializeToString() + version)
    expect_network(path)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_arrays_in_any_order_width_and_format(version, files):
    expected = run(files / "m.onnx", files / "x.npy")
    for array in (np.asfortranarray(X), X.astype("f8"), X.astype(">f4"), np.asfortranarray(X.astype(">f8"))):
        with (files / "odd").open("wb") as file:
            np.lib.format.write_array(file, array, version)
        np.savez_compressed(files / "odd.npz", input=array)
        again = zipped(files / "again.npz", FINDER_EXTRAS | unzipped(files / "odd.npz"))
        for path in (files / "odd", files / "odd.npz", again):
            np.testing.assert_array_equal(run(files / "m.onnx", path), expected)
        np.testing.assert_array_equal(list(transom.load(files / "m.onnx").predict({"input": array}).values()), expected)


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """Gives the pixels that a model gets from a picture's bytes, which the command and the package must agree on."""
    folder = tmp_path_factory.mktemp("pictures")
    source = saved(parse("(float[1, 3, H, W] x) => (float[1, 3, H, W] y) { y = Identity(x) }"), folder)
    sizes = ("--input", "x:1x3xHxW", "--dim", "H=2..64", "--dim", "W=2..64")
    cli("convert", source, "-o", package := folder / "m.mlpackage", *sizes, "--image", "x", "--precision", "fp32")

    def pixels(picture, kind, tolerance=0, **options):
        picture.save(folder / "picture", kind, **options)
        (by_command,) = run(package, f"x={folder}/picture")
        with Image.open(folder / "picture") as opened:
            np.testing.assert_allclose(transom.load(package).predict({"x": opened})["y"], by_command, atol=tolerance)
        return by_command[0].transpose(1, 2, 0)

    return pixels


def test_png_with_alpha_a_palette_or_16_bits(seen):
    rgba = Image.fromarray(np.random.default_rng(0).integers(0, 256, (5, 7, 4), np.uint8))
    for mode in ("RGBA", "LA", "L", "1", "P"):
        picture = rgba.convert("RGB").convert(mode) if mode == "P" else rgba.convert(mode)
        np.testing.assert_array_equal(seen(picture, "PNG"), picture.convert("RGB"))
    palette = rgba.convert("RGB").quantize(13)
    np.testing.assert_array_equal(seen(palette, "PNG", transparency=bytes(range(13))), palette.convert("RGB"))
    np.testing.assert_array_equal(seen(rgba.convert("RGB"), "PNG", transparency=(1, 2, 3)), rgba.convert("RGB"))
    gray = rgba.convert("L")
    np.testing.assert_array_equal(seen(Image.fromarray(np.asarray(gray, np.uint16) * 257), "PNG"), gray.convert("RGB"))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_pictures_are_turned_upright(orientation, seen):
    rows, columns = np.mgrid[:16, :24]
    picture = Image.fromarray(np.stack([rows * 12, columns * 9, rows + columns], -1).astype(np.uint8))
    exif = picture.getexif()
    exif[0x112], exif.endian = orientation, "<>"[orientation % 2]
    expected = np.asarray(ImageOps.exif_transpose(picture))
    options = {"quality": 100, "subsampling": 0, "progressive": orientation > 4}
    np.testing.assert_allclose(seen(picture, "JPEG", 3, exif=exif, **options), expected, atol=4)
    np.testing.assert_array_equal(seen(picture, "PNG", exif=exif), expected)


@pytest.mark.parametrize(
    ("encoding", "ending"), [("utf-8-sig", "\r\n"), ("utf-8", "\n \n"), ("utf-8", "\r"), ("utf-16", "\r\n\r\n")]
)
def test_label_files(encoding, ending, tmp_path):
    labels = ["crème brûlée", "n01\ttench", "🐟"]
    (path := tmp_path / "labels.txt").write_bytes((ending.join(labels) + ending).encode(encoding))
    assert transom.ClassifierConfig(str(path)).class_labels == labels
    source = saved(parse("(float[1, 3] x) => (float[1, 3] y) { y = Softmax(x) }"), tmp_path)
    cli("convert", source, "-o", tmp_path / "m.mlpackage", "--labels", path)
    assert list(transom.load(tmp_path / "m.mlpackage").predict({"x": [[1, 2, 3]]})["classLabel_probs"]) == labels
