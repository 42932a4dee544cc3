import json
import os
import pty
import subprocess
import zipfile

import numpy as np
import pytest
import torch
from torch import nn, randn

from support import COMMAND, EXAMPLE, cli, load_in_coremltools, onnxruntime_runner, save

SMALL = ("--input", "image:1x3xHxW", "--dim", "H=16..64", "--dim", "W=16..96:20")


@pytest.fixture(scope="module")
def linear(tmp_path_factory):
    return save(tmp_path_factory.mktemp("models") / "linear.pt2", nn.Linear(3, 2), randn(4, 3), ranges=[{0: (1, 8)}])


@pytest.fixture
def overflowing(tmp_path):
    return save(tmp_path / "norm.pt2", lambda x: x / 100, randn(8) * 1e6)


def test_convert_then_run_agrees_with_pytorch_and_onnxruntime(tmp_path):
    image, mask = torch.rand(1, 3, 37, 21), (torch.rand(1, 1, 37, 21) > 0.5).float()
    expected = torch.export.load(EXAMPLE).module()(image, mask).detach().numpy()
    np.save(tmp_path / "image.npy", np.asfortranarray(image.numpy().astype(">f8")))
    np.savez_compressed(tmp_path / "rest.npz", mask=mask.numpy())

    cli("convert", "-o", tmp_path / "m.mlpackage", *SMALL, EXAMPLE, "--precision", "fp32")
    inputs = ("-i", f"image={tmp_path}/image.npy", "-i", tmp_path / "rest.npz")
    cli("run", tmp_path / "m.mlpackage", *inputs, "-o", tmp_path / "out.npz")
    (result,) = np.load(tmp_path / "out.npz").values()
    np.testing.assert_allclose(result, expected, atol=1e-5)

    cli("convert", tmp_path / "m.mlpackage", "-o", tmp_path / "m.onnx")
    (result,) = onnxruntime_runner(tmp_path / "m.onnx")([image.numpy(), mask.numpy()])
    np.testing.assert_allclose(result, expected, atol=1e-5)


def test_the_report_names_the_target_and_the_sizes(tmp_path):
    report = json.loads(cli("convert", EXAMPLE, "-o", tmp_path / "m.mlpackage", *SMALL, "--json").stdout)
    assert (report["target"], report["chose_oldest_target"]) == ("Core ML for iOS 15, fp16", True)
    sizes = [(check["kind"], check["sizes"]) for check in report["checks"]]
    assert sizes[:4] == [
        ("default", "H = 48, W = 20"),
        ("smallest", "H = 16, W = 16"),
        ("awkward", "H = 47, W = 19"),
        ("largest", "H = 64, W = 96"),
    ]
    assert report["verified"]
    assert report["device_rules_checked"]
    array = load_in_coremltools(tmp_path / "m.mlpackage")[0].description.input[1].type.multiArrayType
    assert list(array.shape) == [1, 1, 48, 20]
    assert [span.upperBound for span in array.shapeRange.sizeRanges] == [1, 1, 64, 96]


def test_samples_add_a_check_at_their_size(linear, tmp_path):
    np.save(tmp_path / "x.npy", np.ones((6, 3)))
    output = cli("convert", linear, "-o", tmp_path / "m.onnx", "--sample", f"input={tmp_path}/x.npy").stdout
    assert "passed   given (input_dim0 = 6)" in output
    assert "on your samples" in output


def test_a_mismatch_exits_3_names_the_op_and_keeps_the_old_output(overflowing, tmp_path):
    output = tmp_path / "m.mlpackage"
    cli("convert", overflowing, "-o", output, "--quiet")
    beyond_int32 = save(tmp_path / "wide.pt2", lambda x: x.square() // 7, torch.tensor([3, 70000]))
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    message = cli("convert", beyond_int32, "-o", output, status=3).stderr
    assert 'integers that overflow in aten.square "square"' in message
    assert "support.py:" in message
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_verify_compares_any_two_models(overflowing, tmp_path):
    assert "Not verified" in cli("convert", overflowing, "-o", tmp_path / "bad.mlpackage", "--no-verify").stdout
    cli("convert", overflowing, "-o", tmp_path / "good.onnx")
    assert "passed" in cli("verify", overflowing, tmp_path / "good.onnx").stdout
    assert "FAILED" in cli("verify", overflowing, tmp_path / "bad.mlpackage", status=3).stderr


def test_verify_uses_the_sizes_that_both_models_take(tmp_path):
    cli("convert", EXAMPLE, "-o", tmp_path / "m.onnx", "--input", "image:1x3x24xW", "--dim", "W=20..40", "--no-verify")
    report = json.loads(cli("verify", EXAMPLE, tmp_path / "m.onnx", "--json").stdout)
    assert {check["outcome"] for check in report["checks"]} == {"passed"}
    assert {"image_dim2 = 24, image_dim3 = 20", "image_dim2 = 24, image_dim3 = 40"} <= {
        check["sizes"] for check in report["checks"]
    }


@pytest.mark.parametrize("suffix", [".onnx", ".mlpackage"])
def test_the_same_input_gives_the_same_bytes(suffix, tmp_path):
    def written(folder):
        (tmp_path / folder).mkdir()
        cli("convert", EXAMPLE, "-o", tmp_path / folder / f"m{suffix}", "--no-verify")
        return [path.read_bytes() for path in sorted((tmp_path / folder).rglob("*")) if path.is_file()]

    assert written("first") == written("second")


def test_inspect(tmp_path):
    found = json.loads(cli("inspect", EXAMPLE, "--json").stdout)
    assert found["inputs"][0] == {"name": "image", "dtype": "float32", "shape": [1, 3, "image_dim2", "image_dim3"]}
    assert found["sizes"][0] == {"name": "image_dim2", "lowest": 16, "highest": 1024, "default": 48}
    assert found["ops"]["fft_from_real"] == 2
    assert found["blockers"] == {"coreml": [], "neuralnetwork": [], "coreai": [], "onnx": []}

    text = cli("inspect", save(tmp_path / "m.pt2", lambda n: n * 2**40, torch.arange(3)), "--graph").stdout
    assert "Core ML is blocked by:\n  aten.mul" in text
    assert "ONNX: nothing blocks it" in text
    assert "= mul(v0, v1)" in text


def test_ops():
    assert "fft_irfftn" in cli("ops").stdout.split()
    assert "Conv" in json.loads(cli("ops", "--format", "onnx", "--json").stdout)["ops"]
    assert "conv" in cli("ops", "--format", "coreml").stdout.split()


@pytest.mark.parametrize("command", ["convert", "run", "verify", "inspect", "ops"])
def test_help_has_an_example(command):
    assert f"Example:\n  transom {command} " in cli(command, "--help").stdout


@pytest.mark.parametrize(
    "arguments",
    [(), ("-o", "m.txt"), ("-o", "m.onnx", "--dim", "H=9..3"), ("-o", "m.onnx", "--input", "x:1x-3"), ("--nope",)],
)
def test_wrong_usage_exits_2(arguments, linear):
    assert cli("convert", linear, *arguments, status=2).stderr.startswith("transom: ")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (("--dim", "H=1..4"), "no size named H; it has input_dim0"),
        (("--dim", "input_dim0=1..99"), "the model allows 1..8; export the model again"),
        (("--input", "x:Nx5"), "axis 1: the model allows only 3, not 5"),
        (("--input", "x:N"), "has 2 axes, not 1"),
        (("--input", "a", "--input", "b"), "2 inputs are described"),
        (("--target", "ios17"), "only applies to Core ML"),
        (("--opset", "9"), "opset 9 is not supported"),
    ],
)
def test_impossible_requests_exit_1(arguments, complaint, linear, tmp_path):
    assert complaint in cli("convert", linear, "-o", tmp_path / "m.onnx", *arguments, status=1).stderr
    assert not list(tmp_path.iterdir())


def test_bad_files_exit_1_and_say_why(linear, tmp_path):
    torch.save(nn.Linear(2, 2).state_dict(), tmp_path / "weights.pt")
    (tmp_path / "cut.pt2").write_bytes(linear.read_bytes()[:2000])
    (tmp_path / "empty.pt2").touch()
    (tmp_path / "page.onnx").write_text("<html>")
    complaints = {"weights.pt": "no graph", "cut.pt2": "truncated", "empty.pt2": "empty", "page.onnx": "not a model"}
    for name, complaint in (complaints | {"missing.pt2": "no such file"}).items():
        message = cli("convert", tmp_path / name, "-o", tmp_path / "m.onnx", status=1).stderr
        assert f"{name}: " in message
        assert complaint in message
    assert "does not exist" in cli("convert", linear, "-o", tmp_path / "no" / "m.onnx", status=1).stderr


def test_wrong_inputs_exit_1(linear, tmp_path):
    np.save(tmp_path / "x.npy", np.ones((9, 3)))
    assert "outside its range 1..8" in cli("run", linear, "-i", f"input={tmp_path}/x.npy", status=1).stderr
    assert 'no input "x"' in cli("run", linear, "-i", f"x={tmp_path}/x.npy", status=1).stderr
    assert json.loads(cli("run", linear, "--json", status=1).stdout)["error"].endswith("is missing")


def test_text_from_a_model_stays_text(linear, tmp_path):
    with zipfile.ZipFile(linear) as source, zipfile.ZipFile(tmp_path / "m.pt2", "w", zipfile.ZIP_DEFLATED) as changed:
        for name in source.namelist():
            changed.writestr(name, source.read(name).replace(b"aten.linear", rb"aten.\u001b[2J\nx"))
    message = cli("inspect", tmp_path / "m.pt2", status=1).stderr
    assert r"aten.\x1b[2J\x0ax" in message


def test_progress_shows_on_a_terminal_and_not_in_a_pipe(linear, tmp_path):
    assert cli("convert", linear, "-o", tmp_path / "m.onnx").stderr == ""
    leader, follower = pty.openpty()
    subprocess.run([COMMAND, "convert", linear, "-o", tmp_path / "m.onnx"], stderr=follower, check=True)
    assert b"Reading..." in os.read(leader, 4096)
    os.close(leader)
    os.close(follower)


@pytest.mark.parametrize("output", ["m.mlpackage", "m.mlmodel", "m.onnx"])
def test_the_graph_is_printed_after_the_passes_that_are_named(output, tmp_path):
    source = save(tmp_path / "m.pt2", lambda x: torch.fft.rfft(x).abs(), torch.randn(2, 8))
    command = "convert", source, "-o", tmp_path / output, "--print-after"
    before, after = cli(*command, "read", "--print-after", "legalize").stderr.split("After legalize:")
    assert before.startswith("After read:") and "fft_from_real" in before and "fft_from_real" not in after
    assert "After interface:" in cli(*command, "all").stderr
    assert 'no pass "legalise"; it has read, ' in cli(*command, "legalise", status=1).stderr
