"""Safe fp16, and the report page."""

import html.parser
import re

import numpy as np
import pytest
import torch
from torch import nn, randn

import transom
from support import Function, cli, mil_ops, run_torch, save


class Block(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.risky, self.head = Function(function), nn.Linear(64, 64)

    def forward(self, x):
        return self.head(self.risky(x)).relu()


def rms_norm(x):
    return x * (x.square().mean(-1, keepdim=True) + 1e-12).rsqrt()


def naive_variance(x):
    return x.tanh() * (x.square().mean(-1, keepdim=True) - x.mean(-1, keepdim=True).square())


def half_ops(model, folder):
    model.save(folder / "m.mlpackage")
    return {
        op.op_type for op in mil_ops(folder / "m.mlpackage") if "fp16" in op.outputs[0].type_str() + str(op.outputs[0])
    } - {"cast"}


@pytest.mark.parametrize("target", ["mlprogram", "onnx"])
@pytest.mark.parametrize(
    ("function", "x", "reason"),
    [
        (rms_norm, 900 * randn(4, 64), "overflow"),
        (rms_norm, 1e-4 * randn(4, 64), "underflow"),
        (naive_variance, 40 + randn(4, 64), "drift"),
    ],
)
def test_only_the_unsafe_ops_stay_in_fp32(function, x, reason, target):
    block = Block(function).eval()
    model = transom.convert(block, example_inputs=x, convert_to=target, compute_precision=transom.precision.FLOAT16)
    (actual,), (expected,) = model.predict({"x": x}).values(), run_torch(block, [x])
    assert np.linalg.norm(actual - expected) < 1e-2 * np.linalg.norm(expected)
    assert reason in {op.reason for op in model.report.kept_in_fp32}
    for op in model.report.kept_in_fp32:
        assert re.search(r"in model\.risky at .+\.py:\d+", op.place)
        assert op.place in str(model.report)


def test_a_safe_model_keeps_nothing_unless_it_is_selected(tmp_path):
    block, x = Block(rms_norm).eval(), randn(4, 64)
    assert transom.convert(block, example_inputs=x).report.kept_in_fp32 == ()
    precision = transom.transform.FP16ComputePrecision(op_selector=lambda op: op.op_type not in ("linear", "rsqrt"))
    model = transom.convert(block, example_inputs=x, compute_precision=precision)
    assert [op.reason for op in model.report.kept_in_fp32] == ["selected"] * 2
    assert {"linear", "rsqrt", "relu", "reduce_mean"} & half_ops(model, tmp_path) == {"relu", "reduce_mean"}


def test_an_lstm_gets_the_first_version_that_has_it_in_fp16(tmp_path):
    model = transom.convert(nn.LSTM(4, 4).eval(), example_inputs=randn(3, 1, 4), report=tmp_path / "r.html")
    assert "iOS 17" in model.report.target
    assert "lstm" in half_ops(model, tmp_path)
    page = Page((tmp_path / "r.html").read_text()).text
    assert "f16[16, 4]" in page
    assert not re.search(r"f32|computed in float32", page)


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        assert not {"src", "href"} & dict(attributes).keys()

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_and_shows_names_as_text(tmp_path):
    model = nn.Sequential()
    model.add_module("<script>alert(1)</script>", Block(rms_norm))
    source = save(tmp_path / "m.pt2", model.eval(), 900 * torch.randn(4, 64), ranges=[{0: (1, 8)}])
    cli("convert", source, "-o", tmp_path / "m.mlpackage", "--keep-fp32", "relu", "--report", tmp_path / "r.html")
    page = Page((tmp_path / "r.html").read_text())
    assert "script" not in page.tags
    assert page.tags.count("rect") >= 4
    for text in (
        "<script>alert(1)</script>.risky",
        "Verified",
        "awkward",
        "overflow",
        "selected",
        "8.2 kB",
        "computed in float32",
    ):
        assert text in page.text
