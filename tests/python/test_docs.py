import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from torch import nn

import transom
from support import COMMAND, RANDOM, ROOT, cli, save

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
IMAGE = torch.zeros(1, 3, 96, 96)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("transom ")]


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)


class Filter(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 3, 3, padding=1)

    def forward(self, image):
        return self.conv(image)


class Filler(Filter):
    def forward(self, image, mask):
        return self.conv(image * (mask == 0)).sigmoid() * 255


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 6, 8, 8)

    def forward(self, image):
        return self.conv(image).sigmoid().flatten(2)[0].T.split((2, 4), 1)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(10, 4)

    def forward(self, input_ids, attention_mask, use_cache=True):
        return self.table(input_ids) * attention_mask[..., None]


def save_filter():
    save("model.pt2", Filter(), IMAGE, ranges=[dict.fromkeys((2, 3), (16, 1024))])


def test_the_readme(tmp_path):
    exec(*blocks("README.md", "python"), {})
    assert (tmp_path / "inpainter.mlpackage" / "Manifest.json").exists()

    (session,) = blocks("README.md", "console")
    command, shown = session.split("\n", 1)
    printed = cli(*shlex.split(command)[2:]).stdout
    figures = re.compile(r"error (up to )?\S+|\d+% of the ops")
    assert figures.sub("", printed).startswith(figures.sub("", shown).removesuffix("  ...\n"))


def test_the_page_on_converting():
    save_filter()
    torch.jit.trace(Filler(), (IMAGE, IMAGE[:, :1])).save("lama.pt")
    Image.new("RGB", (256, 256), "teal").save("photo.jpg")
    Image.new("L", (256, 256)).save("mask.png")
    for name in ("chat", "encoder", "decoder"):
        cli("convert", "model.pt2", "-o", f"{name}.mlpackage")
    torch.export.save(torch.export.export(Detector().eval(), (IMAGE,)), "detector.pt2")
    Path("classes.txt").write_text("cat\ndog\n")
    for command in commands("docs/converting.md"):
        cli(*command)
    assert Image.open("filled.png").size == (256, 256)

    (functions,) = (block for block in blocks("docs/converting.md", "python") if "MultiFunction" in block)
    exec(functions, {"ct": transom})
    assert transom.load("both.mlpackage").function_names == ["encode", "decode"]


def test_the_page_on_core_ai():
    save_filter()
    cli("convert", "model.pt2", "-o", "shipped.mlpackage")
    cli("convert", "model.pt2", "-o", "theirs.aimodel")
    for command in commands("docs/coreai.md"):
        assert "passed" in cli(*command).stdout


def test_the_page_on_generating(tmp_path):
    """A folder of the model's name stands in for the hub."""
    from language_models import GROUPED, byte_tokenizer, hf, seeded

    for part in (seeded(hf.LlamaConfig(**GROUPED | {"num_hidden_layers": 1})), byte_tokenizer()):
        part.save_pretrained(tmp_path / "HuggingFaceTB" / "SmolLM2-135M-Instruct")
    exec(*blocks("docs/generating.md", "python"), names := {"transom": transom})
    assert names["chat"].function_names == ["prefill", "decode"]


def test_the_page_on_the_neural_engine(capsys):
    save_filter()
    for command in commands("docs/neural-engine.md"):
        assert "Neural Engine, predicted: 100% of the work, in 1 region" in cli(*command).stdout
    with pytest.warns(transom.ConversionWarning, match="fixed shapes"):
        exec(*blocks("docs/neural-engine.md", "python"), {"transom": transom})
    assert "in 1 region" in capsys.readouterr().out


def test_the_page_on_compression(tmp_path):
    layers = nn.Conv2d(3, 64, 5), nn.ReLU(), nn.Flatten(), nn.Linear(1024, 32)
    save("model.pt2", nn.Sequential(*layers), torch.randn(1, 3, 8, 8))
    cli("convert", "model.pt2", "-o", "model.mlpackage")
    samples = [(np.float32(RANDOM.standard_normal((1, 3, 8, 8))),) for _ in range(20)]
    (tmp_path / "samples").mkdir()
    for number, (sample,) in enumerate(samples):
        np.save(tmp_path / "samples" / f"{number}.npy", sample)
    names = {"samples": samples}
    for block in blocks("docs/compression.md", "python"):
        exec(block, names)
        assert names["small"].report.bytes_after < 0.7 * names["small"].report.bytes_before
    for command in commands("docs/compression.md"):
        assert "calibration did not see" in cli(*command).stdout


def test_the_page_on_pytorch():
    live, exported = blocks("docs/pytorch.md", "python")
    ids = torch.ones(1, 16, dtype=torch.long)
    exec(live, names := {"transom": transom, "model": Encoder(), "ids": ids, "mask": ids.clone()})
    assert names["converted"].input_names == ["input_ids", "attention_mask"]

    exec(exported, {"torch": torch, "model": Filter(), "image": IMAGE})
    assert transom.load("model.pt2").predict({"image": np.zeros((1, 3, 70, 64))})["output"].shape == (1, 3, 70, 64)

    torch.jit.trace(Filter(), IMAGE).save("model.pt")
    (command,) = commands("docs/pytorch.md")
    assert "smallest (H = 64, W = 64)" in cli(*command).stdout


def test_the_page_on_onnx():
    sizes = {"x": {0: "batch_size", 1: "sequence_length"}}
    transom.onnx.export(nn.Linear(4, 2), (torch.zeros(2, 5, 4),), "model.onnx", input_names=["x"], dynamic_axes=sizes)
    save_filter()
    for command in commands("docs/onnx.md"):
        cli(*command)
    assert onnx.load("model.onnx").opset_import[0].version == 12

    exec(*blocks("docs/onnx.md", "python"), {"transom": transom, "model": nn.Conv1d(3, 2, 3), "x": torch.ones(2, 3, 9)})
    assert transom.load("model.onnx").predict({"in": np.zeros((5, 3, 20))})["out"].shape == (5, 2, 18)


def test_the_page_on_training(tmp_path):
    images, labels = torch.randn(8, 4), np.arange(8) % 3
    transom.onnx.export(nn.Linear(4, 3), (images,), "model.onnx")
    names = {"batches": [(images.numpy(), labels)], "images": images.numpy(), "labels": labels}
    exec(*blocks("docs/training.md", "python"), names)
    assert names["session"].steps == 10
    assert (tmp_path / "checkpoint.onnx").exists() and (tmp_path / "model.mlpackage").exists()


def test_the_page_on_the_architecture_shows_the_real_graphs():
    exec(*blocks("docs/architecture.md", "python"), {"torch": torch})
    (command,) = commands("docs/architecture.md")
    printed = re.sub(r"constant\(.*\)", "constant(...)", cli(*command).stderr)
    graphs = blocks("docs/architecture.md", "text")
    assert len(graphs) == 3 and all(graph in printed for graph in graphs)
    assert printed.count("After read:") > 1


def test_the_cpp_snippets_are_in_code_that_runs():
    """The C++ tests hold those for users, and the sources those for maintainers."""
    sources = (
        "tests/cpp/api/docs_test.cpp",
        "examples/cpp/CMakeLists.txt",
        "src/formats/torch/aten/nn/activations.cpp",
    )
    code = "".join("".join((ROOT / path).read_text().split()) for path in sources)
    for page in PAGES:
        for line in "".join(blocks(page, "(?:cpp|cmake)")).splitlines():
            assert "".join(line.split()) in code, f"{page.name}: {line}"


def test_no_page_has_snippets_that_nothing_runs():
    tests = "".join(path.read_text() for path in (ROOT / "tests" / "python").glob("test_*.py"))
    for page in PAGES:
        if blocks(page, "python") or commands(page):
            assert re.search(rf'["/]{page.name}"', tests), page.name


def test_the_page_of_ops_is_current():
    page = subprocess.check_output([sys.executable, ROOT / "scripts" / "write_ops_page.py", COMMAND], text=True)
    assert page == (ROOT / "docs" / "ops.md").read_text()


def test_links_lead_somewhere():
    for page in PAGES:
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", prose):
            target = page.parent / path if path else page
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
