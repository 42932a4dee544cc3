"""What a conversion tells its user: the text, the warnings, the progress and the page."""

import html.parser
import io
import sys
import warnings

import pytest
import torch
from torch import nn, randn

import transom
from support import Function, cli, save


def stack(count):
    def block():
        return nn.ModuleDict({"mix": nn.Linear(64, 64), "act": nn.Tanh()})

    class Stack(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList(block() for _ in range(count))

        def forward(self, x):
            for layer in self.layers:
                x = layer["act"](layer["mix"](x))
            return x

    return Stack().eval()


def test_ops_are_grouped_by_module():
    text = str(transom.convert(stack(14), example_inputs=randn(2, 64), keep_fp32="act").report)
    assert "  model.layers.{0-13}.act: 14 ops (tanh), for selected\n" in text
    assert "100% of the weights and 50% of the ops are float16" in text


def test_notes_lead_and_are_warnings_at_the_callers_line():
    with pytest.warns(transom.ConversionWarning, match="int64 inputs") as caught:
        report = transom.convert(Function(lambda n: n + 1).eval(), example_inputs=torch.arange(3)).report
    assert [entry.filename for entry in caught if entry.category is transom.ConversionWarning] == [__file__]
    assert str(report).startswith("Note: int64 inputs")
    with warnings.catch_warnings():
        warnings.simplefilter("error", transom.ConversionWarning)
        assert transom.convert(stack(1), example_inputs=randn(2, 64)).report.warnings == ()


def test_conditions_are_sentences(tmp_path):
    source = save(tmp_path / "m.pt2", lambda x: x.view(-1, 8).tanh(), randn(32), ranges=[{0: (16, 64)}])
    report = transom.convert(
        source, inputs=[transom.TensorType(shape=[transom.RangeDim(16, 64, symbol="length")])]
    ).report
    assert "length must be a multiple of 8" in report.conditions
    assert "Condition: length must be a multiple of 8, or the model fails.\n" in str(report)


def test_invented_inputs_are_called_so():
    report = transom.convert(stack(1), inputs=[transom.TensorType(shape=(2, 64))]).report
    assert all(check.samples.startswith("invented values") for check in report.checks)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("stream", [Terminal, io.StringIO])
def test_progress_shows_on_a_terminal_and_not_in_a_pipe(stream, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream())
    transom.convert(stack(1), example_inputs=randn(2, 64))
    shown = sys.stderr.getvalue()
    assert ("Verifying" in shown and shown.endswith(" \r")) if stream is Terminal else shown == ""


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
    model.add_module("<script>alert(1)</script>", stack(20))
    source = save(tmp_path / "m.pt2", model.eval(), randn(4, 64), ranges=[{0: (1, 8)}])
    cli("convert", source, "-o", tmp_path / "m.mlpackage", "--keep-fp32", "tanh", "--report", tmp_path / "r.html")
    page = Page((tmp_path / "r.html").read_text())
    assert "script" not in page.tags
    assert page.tags.count("rect") >= 39
    assert page.tags.count("details") == 2  # The twenty layers as one group, and what leaves the Neural Engine.
    for text in ("<script>alert(1)</script>.layers.{0-19}.act", "Verified", "largest", "8.2 kB", "float32"):
        assert text in page.text
