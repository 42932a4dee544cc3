"""A loaded model stays what it was, an output replaces only what it should, and a request means what it says."""

import concurrent.futures
import io
import resource
import shutil
import subprocess
import sys
import threading

import numpy as np
import onnx
import pytest
import torch
from file_support import contents, limited, run
from onnx_support import model_of, saved
from PIL import Image

import transom
import transom.optimize.coreml as cto
from support import COMMAND, Function, cli

# A matrix of this width is large enough to be mapped.
WIDE = 2100


def scaling(path, factor, width=64, **options):
    model = model_of(f"float[1, {width}] x", "y = MatMul(x, w)", 18, w=factor * np.eye(width, dtype=np.float32))
    onnx.save(model, path, **options)
    return path


def factor_of(model, width=64):
    return round(float(model.predict({"x": np.ones((1, width))})["y"][0, 0]), 1)


@pytest.mark.parametrize("fate", ["replaced", "removed", "rewritten"])
@pytest.mark.parametrize("skip_model_load", [False, True])
def test_a_loaded_package_never_goes_back_to_its_path(fate, skip_model_load, tmp_path):
    path, other = tmp_path / "m.mlpackage", tmp_path / "other.mlpackage"
    transom.convert(scaling(tmp_path / "a.onnx", 2)).save(path)
    transom.convert(scaling(tmp_path / "b.onnx", 7)).save(other)
    copied, edited, compressed, rebuilt = (transom.Model(path, skip_model_load=skip_model_load) for _ in range(4))
    if fate == "replaced":
        transom.load(other).save(path)
    elif fate == "removed":
        shutil.rmtree(path)
    else:
        shutil.copytree(other, path, dirs_exist_ok=True)

    edited.author = "someone"
    results = [transom.Model(rebuilt.get_spec(), weights_dir=rebuilt.weights_dir)]
    results.append(cto.linear_quantize_weights(compressed, cto.OptimizationConfig(cto.OpLinearQuantizerConfig())))
    for model, name in ((copied, "copy.mlpackage"), (edited, "edited.mlpackage"), (copied, "copy.onnx")):
        model.save(tmp_path / name)
        results.append(transom.load(tmp_path / name))
    assert [factor_of(model) for model in results] == [2] * 5


def test_a_small_file_may_be_overwritten_in_place(tmp_path):
    model = transom.load(scaling(tmp_path / "m.onnx", 2))
    scaling(tmp_path / "m.onnx", 7)
    assert factor_of(model) == 2


@pytest.mark.parametrize("width", [WIDE, 8])
def test_a_large_file_that_is_overwritten_in_place_gives_an_error(width, tmp_path):
    path = scaling(tmp_path / "m.onnx", 2, WIDE)
    used, unused, session = transom.load(path), transom.load(path), transom.TrainingSession(path, "mse", transom.SGD(1))
    assert factor_of(used, WIDE) == 2
    scaling(path, 7, width)
    uses = [lambda: factor_of(used, WIDE), lambda: factor_of(unused, WIDE), lambda: used.save(tmp_path / "copy.onnx")]
    for use in (*uses, lambda: session.evaluate(np.ones((1, WIDE)))):
        with pytest.raises(transom.Error, match="overwritten while it was in use"):
            use()
    assert not (tmp_path / "copy.onnx").exists()


TRUNCATING = """
import os, sys, transom
path = sys.argv[1]
precision = transom.transform.FP16ComputePrecision(lambda op: os.truncate(path, 0) is None)
try:
    transom.convert(path, compute_precision=precision)
except transom.Error as error:
    print(error)
"""


def test_a_file_that_is_cut_short_in_the_middle_of_a_conversion_is_no_crash(tmp_path):
    path = scaling(tmp_path / "m.onnx", 2, WIDE)
    job = subprocess.run([sys.executable, "-c", TRUNCATING, path], capture_output=True, text=True, check=False)
    assert job.returncode == 0 and "overwritten while it was in use" in job.stdout


def test_writers_and_a_reader_of_one_pair_of_files_never_mix_them(tmp_path):
    output, done, models = tmp_path / "out.onnx", threading.Event(), []
    for factor, width in ((2, 64), (7, 32)):
        (folder := tmp_path / str(factor)).mkdir()
        models.append(transom.load(scaling(folder / "m.onnx", factor, width, save_as_external_data=True)))
    models[0].save(output)

    def read():
        seen = set()
        while not done.is_set():
            try:
                model = transom.load(output)
            except transom.Error as error:
                assert "replaced while it was being read" in str(error)
                continue
            seen.add(factor_of(model, 64) if takes_width(model, 64) else -factor_of(model, 32))
        return seen

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        reader = pool.submit(read)
        try:
            list(pool.map(lambda model: [model.save(output) for _ in range(40)], models))
        finally:
            done.set()
    assert reader.result() <= {2, -7}


def takes_width(model, width):
    try:
        return factor_of(model, width) is not None
    except transom.Error:
        return False


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_an_output_that_replaces_another_is_flushed_before_the_rename(tmp_path):
    def calls():
        trace = ["strace", "-f", "-y", "-e", "trace=fsync,rename,renameat,renameat2", "-o", tmp_path / "trace"]
        subprocess.run([*trace, COMMAND, "convert", source, "-o", tmp_path / "m.mlpackage", "-q"], check=True)
        lines = (tmp_path / "trace").read_text().splitlines()
        return [line for line in lines if "weight.bin" in line or ("rename" in line and "m.mlpackage" in line)]

    source = scaling(tmp_path / "m.onnx", 2)
    assert ["fsync" in call for call in calls()] == [False]
    assert ["fsync" in call for call in calls()] == [True, False]


@pytest.mark.parametrize("name", ["other.onnx", "m.onnx.data", "out.onnx.data", "notes.txt"])
def test_the_report_replaces_nothing_but_a_page(name, tmp_path):
    source = scaling(tmp_path / "m.onnx", 2, save_as_external_data=True, location="m.onnx.data")
    scaling(tmp_path / "other.onnx", 3)
    (tmp_path / "notes.txt").write_text("Not a page.")
    before = contents(tmp_path)
    cli("convert", source, "-o", tmp_path / "out.onnx", "--report", tmp_path / name, status=1)
    assert contents(tmp_path) == before
    for _ in range(2):
        cli("convert", source, "-o", tmp_path / "out.onnx", "--report", tmp_path / "report.html")


def test_a_full_disk_leaves_the_old_checkpoint(tmp_path):
    session = transom.TrainingSession(scaling(tmp_path / "m.onnx", 2, 256), "mse", transom.SGD(0.1))
    session.save_checkpoint(path := tmp_path / "checkpoint.onnx")
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    # There is room for the state without the model.
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) * 2 // 3, limits[1]))
    try:
        with pytest.raises(transom.Error, match="cannot write"):
            session.save_checkpoint(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == before


def test_compression_replaces_its_source_only_with_a_close_result(tmp_path):
    layer = torch.nn.Linear(128, 128).eval()
    transom.convert(layer, example_inputs=(torch.randn(1, 128),)).save(path := tmp_path / "m.mlpackage")
    before = contents(path)
    assert "would change by" in cli("compress", path, "-o", path, "--prune", 0.9, status=3).stderr
    assert "nothing has measured" in cli("compress", path, "-o", path, "--quantize", 8, "--no-verify", status=1).stderr
    assert contents(path) == before
    cli("compress", path, "-o", tmp_path / "pruned.mlpackage", "--prune", 0.9)
    cli("compress", path, "-o", path, "--quantize", 8)
    assert contents(path) != before


def test_output_that_cannot_be_printed_is_a_failure(tmp_path):
    with (tmp_path / "listing").open("w") as listing:
        words = ["bash", "-c", 'ulimit -f 0; exec "$@"', "bash", COMMAND, "inspect", scaling(tmp_path / "m.onnx", 2)]
        job = subprocess.run(words, stdout=listing, stderr=subprocess.PIPE, text=True, check=False)
    assert job.returncode == 1 and "cannot write the output" in job.stderr


@pytest.mark.parametrize("suffix", [".onnx", ".mlmodel"])
def test_saving_in_another_format_skips_the_default_float16(suffix, tmp_path):
    layer, x = torch.nn.Linear(64, 64).eval().requires_grad_(False), torch.randn(1, 64)
    expected, converted = layer(x).numpy(), transom.convert(layer, example_inputs=(x,))
    layer.weight.zero_()
    converted.save(path := tmp_path / f"m{suffix}")
    model = transom.load(path)
    np.testing.assert_allclose(*model.predict({model.input_names[0]: x}).values(), expected, atol=1e-6)


class Difference(torch.nn.Module):
    def forward(self, left, right):
        return left - 2 * right


@pytest.mark.parametrize("kind", ["module", "trace", "script", "export", "onnx"])
@pytest.mark.parametrize("names", [("right", "left"), ("right",), ("right", "other")])
def test_a_description_with_the_name_of_an_input_goes_to_that_input(kind, names, tmp_path):
    examples = torch.rand(2, 3), torch.rand(3)
    source = {
        "module": Difference,
        "trace": lambda: torch.jit.trace(Difference(), examples),
        "script": lambda: torch.jit.script(Difference()),
        "export": lambda: torch.export.export(Difference(), examples),
        "onnx": lambda: saved(
            model_of("float[2, 3] left, float[3] right", "t = Add(right, right) y = Sub(left, t)", 18), tmp_path
        ),
    }[kind]()
    inputs = [transom.TensorType(name, (3,) if name == "right" else (2, 3)) for name in names]
    model = transom.convert(source, inputs=inputs, example_inputs=examples, convert_to="onnx")
    assert model.input_names == [names[1] if names[1:] else "left", "right"]
    (result,) = model.predict({model.input_names[0]: np.full((2, 3), 5.0), "right": np.ones(3)}).values()
    assert (result == 3).all()


@pytest.mark.parametrize(
    "slip",
    [
        "--input x=1x3x64x64",
        "--input 1x3xHxW",
        "--input 1,3,64,64:float32",
        "--dim H=64 --dim H=128",
        "--input x --image x:scale=2:scale=3",
        "--input x --image x:bgr --image x:rgb",
    ],
)
def test_a_slip_in_an_option_is_refused(slip, tmp_path):
    source = saved(model_of("float[1, 3, H, W] x", "y = Relu(x)", 18), tmp_path)
    assert limited([], "convert", source, "-o", tmp_path / "m.onnx", *slip.split()).returncode in (1, 2)


def test_a_label_that_occurs_twice_keeps_its_score():
    config = transom.ClassifierConfig(["crane", "crane (2)", "crane"])
    model = transom.convert(Function(lambda x: x * 1.5), example_inputs=(torch.rand(1, 3),), classifier_config=config)
    label, scores = model.predict({model.input_names[0]: [[2.0, 4, 6]]}).values()
    assert (label, scores) == ("crane (3)", {"crane": 3, "crane (2)": 6, "crane (3)": 9})


@pytest.mark.parametrize("command", [("run",), ("inspect",), ("convert", "-o", "m.mlpackage", "--dim", "n=1..4")])
def test_a_line_break_in_a_name_cannot_start_a_line(command, tmp_path):
    model = model_of("float[n] x", "y = Relu(x)", 18)
    model.graph.input[0].name = model.graph.node[0].input[0] = "x\nNote: forged"
    words = [COMMAND, command[0], saved(model, tmp_path), *command[1:]]
    job = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "x\\x0aNote: forged" in job.stdout + job.stderr and "\nNote: forged" not in job.stdout + job.stderr


def encoded(picture, kind, **options):
    picture.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        *(("PNG", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
        *(("JPEG", mode, {}) for mode in ("L", "RGB", "CMYK")),
        ("JPEG", "RGB", {"progressive": True}),
    ],
)
def test_the_command_decodes_a_picture_as_pillow_does(kind, mode, options, tmp_path):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (21, 34, 4), np.uint8))
    data = encoded(noise.convert("RGB" if mode == "P" else mode).convert(mode), kind, **options)
    # Some cameras leave filler before the end of a JPEG.
    (tmp_path / "picture").write_bytes(data[:-2] + b"\x01\xff\x00" * 9 + data[-2:] if kind == "JPEG" else data)
    (pixels,) = run(saved(model_of("float[h, w, c] x", "y = Identity(x)", 18), tmp_path), f"x={tmp_path}/picture")
    expected = Image.open(io.BytesIO(data)).convert({"1": "L", "P": "RGB", "CMYK": "RGB"}.get(mode, mode))
    np.testing.assert_allclose(pixels, np.atleast_3d(expected), atol=1 if kind == "JPEG" else 0)


def test_a_jpeg_with_more_huffman_codes_than_there_are_is_refused(tmp_path):
    table = b"\xff\xc4" + (19 + 16 * 200).to_bytes(2, "big") + b"\x11" + bytes([200] * 16) + bytes(16 * 200)
    jpeg = encoded(Image.new("RGB", (8, 8)), "JPEG")
    (tmp_path / "p.jpg").write_bytes(jpeg.replace(b"\xff\xda", table + b"\xff\xda", 1))
    source = saved(model_of("float[h, w, c] x", "y = Identity(x)", 18), tmp_path)
    assert "Huffman" in cli("run", source, "-i", f"x={tmp_path}/p.jpg", status=1).stderr


def test_a_deep_picture_is_scaled_or_refused(tmp_path):
    image = transom.ImageType("x", color_layout=transom.colorlayout.GRAYSCALE)
    model = transom.convert(saved(model_of("float[1, 1, 2, 2] x", "y = Relu(x)", 18), tmp_path), inputs=[image])
    ten_bits = b"P5 2 2 1023 " + (512).to_bytes(2, "big") * 4
    assert (model.predict({"x": Image.open(io.BytesIO(ten_bits))})["y"] == 128).all()
    for mode in ("F", "I"):
        with pytest.raises(transom.Error, match="which value is white"):
            model.predict({"x": Image.new(mode, (2, 2))})


def test_many_flexible_inputs_take_few_checks(tmp_path):
    inputs = ", ".join(f"float[n{i}] x{i}" for i in range(64))
    source = saved(model_of(inputs, " ".join(f"y{i} = Relu(x{i})" for i in range(64)), 18), tmp_path)
    assert sum(check.kind == "largest" for check in transom.convert(source, convert_to="onnx").report.checks) == 13
