"""Whatever happens during a write, the old output or the new one is there, whole."""

import os
import signal
import subprocess
import time

import numpy as np
import pytest
import torch
from file_support import NAMES, X, clean_files, contents, expect_network, expect_refusal, limited, network, run
from onnx_support import parse, saved

import transom
from support import COMMAND, cli

OUTPUTS = ("m.onnx", "m.mlpackage", "m.mlmodel")


@pytest.fixture
def files(tmp_path):
    return clean_files(tmp_path)


def staged(folder):
    return list(folder.glob(".transom-*"))


@pytest.mark.parametrize("name", ["m.onnx", "m.mlpackage"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_leaves_the_old_output_and_no_litter(number, name, files, tmp_path):
    body = "body (int64 i, bool c, float[1] s) => (bool c, float[1] t) { t = Sin(s) }"
    slow = saved(parse(f'(float[1] x) => (float[1] y) {{ y = Loop(n, "", x) <body = {body}> }}', n=10**9), tmp_path)
    before = contents(files)
    # A signal that the tests' own parent ignores would stay ignored.
    previous = {each: signal.signal(each, signal.default_int_handler) for each in (signal.SIGINT, signal.SIGHUP)}
    with subprocess.Popen([COMMAND, "convert", slow, "-o", files / name, "--precision", "fp32"]) as process:
        try:
            while not list(files.glob(f".transom-*/new/{name}")) and process.poll() is None:
                time.sleep(0.002)
            process.send_signal(number)
            assert process.wait(60) == -number
        finally:
            process.kill()
            for each, handler in previous.items():
                signal.signal(each, handler)
    if number == signal.SIGKILL:
        cli("run", files / "m.onnx", "-i", files / "x.npy", "-o", files / "y.npz")
        (files / "y.npz").unlink()
    assert not staged(files)
    assert contents(files) == before


def test_ctrl_c_in_python_is_not_taken_for_a_failed_conversion(files):
    def interrupted(_op):
        raise KeyboardInterrupt

    before = contents(files)
    precision = transom.transform.FP16ComputePrecision(interrupted)
    with pytest.raises(KeyboardInterrupt):
        transom.convert(files / "m.pt2", compute_precision=precision, package_dir=files / "m.mlpackage")
    assert contents(files) == before


def test_a_full_disk_leaves_the_old_output(files):
    cli("run", files / "m.onnx", "-i", files / "x.npy", "-o", files / "y.npz")
    before = contents(files)
    commands = [("convert", files / "m.pt2", "-o", files / name) for name in OUTPUTS]
    commands += [
        ("compress", files / name, "-o", files / name, "--quantize", 8) for name in ("split.onnx", "m.mlpackage")
    ]
    for blocks, command in (
        *((2, each) for each in commands),
        (0, ("run", files / "m.onnx", "-i", files / "x.npy", "-o", files / "y.npz")),
    ):
        result = limited([f"-f {blocks}"], *command)
        assert (result.returncode, "cannot write" in result.stderr) == (1, True), result.stderr
        assert contents(files) == before
        assert not staged(files)


def test_converting_saving_or_compressing_a_file_onto_itself(files):
    for name in (*OUTPUTS, "split.onnx"):
        model = transom.load(files / name)
        model.save(files / name)
        expect_network(files / name)
        cli("convert", files / name, "-o", files / name, "--precision", "fp32")
        expect_network(files / name)
    for name in ("m.onnx", "m.mlpackage"):
        cli("compress", files / name, "-o", files / name, "--quantize", 8)
        np.testing.assert_allclose(run(files / name, files / "x.npy")[0], network()(torch.from_numpy(X)), atol=0.02)
    assert not list(files.glob("*.transom-*"))


@pytest.mark.parametrize("name", ["split.onnx", "m.mlpackage"])
def test_a_loaded_model_stays_itself_when_its_file_is_replaced(name, files):
    model = transom.load(files / name)
    cli("compress", files / name, "-o", files / name, "--quantize", 8)
    for copy in (f"copy-{name}", "copy.mlmodel"):
        model.save(files / copy)
        expect_network(files / copy)


def test_the_data_of_a_renamed_source_is_not_replaced(files):
    original = (files / "split.onnx").rename(files / "original.onnx")
    expect_refusal(
        ["split.onnx.data is a part of original.onnx"],
        "compress",
        original,
        "-o",
        files / "split.onnx",
        "--quantize",
        8,
    )
    with pytest.raises(transom.Error, match="is a part of"):
        transom.load(original).save(files / "split.onnx")
    expect_network(original)


def test_only_files_and_packages_are_replaced(files):
    for name in OUTPUTS:
        (folder := files / f"photos-{name}").mkdir()
        (folder / "holiday.jpg").write_text("precious")
    (files / "link.mlpackage").symlink_to(folder)
    os.mkfifo(files / "pipe.onnx")
    before = contents(files)
    for name in (*(f"photos-{name}" for name in OUTPUTS), "link.mlpackage", "pipe.onnx"):
        expect_refusal(["is not replaced"], "convert", files / "m.pt2", "-o", files / name)
        expect_refusal(["is not replaced"], "compress", files / "m.onnx", "-o", files / name, "--quantize", 8)
        with pytest.raises(transom.Error, match="is not replaced"):
            transom.load(files / "m.mlpackage").save(files / name)
    for page in ("m.pt2", "m.onnx"):
        expect_refusal(
            ["a name of its own"], "convert", files / "m.pt2", "-o", files / "m.onnx", "--report", files / page
        )
    assert contents(files) == before


def test_a_private_output_stays_private(files):
    (files / "m.onnx").chmod(0o600)
    cli("convert", files / "m.pt2", "-o", files / "m.onnx")
    assert (files / "m.onnx").stat().st_mode & 0o777 == 0o600


def test_several_processes_may_write_one_output(files):
    words = [COMMAND, "convert", files / "m.pt2", "-o", files / "m.mlpackage", "--precision", "fp32", "--quiet"]
    assert [process.wait() for process in [subprocess.Popen(words) for _ in range(6)]] == [0] * 6
    expect_network(files / "m.mlpackage")
    assert not staged(files)


@pytest.mark.parametrize("source", NAMES)
def test_the_same_input_gives_the_same_bytes(source, files, monkeypatch):
    def written(threads):
        monkeypatch.setenv("TRANSOM_THREADS", threads)
        (folder := files / threads).mkdir()
        for name in OUTPUTS:
            cli("convert", files / source, "-o", folder / name)
        cli("compress", folder / "m.mlpackage", "-o", folder / "small.mlpackage", "--palettize", 4)
        cli("run", files / source, "-i", files / "x.npy", "-o", folder / "y.npz")
        return contents(folder)

    assert written("1") == written("3")
    transom.convert(files / source, package_dir=files / "python.mlpackage")
    assert contents(files / "python.mlpackage") == contents(files / "1" / "m.mlpackage")
