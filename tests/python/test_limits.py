"""Each stated limit is above what models need, and a file beyond it is refused quickly."""

import itertools
import re
import struct
import zlib

import numpy as np
import onnx
import pytest
import torch
from coremltools.proto import Model_pb2
from file_support import clean_files, expect_refusal, unzipped, zipped
from onnx_support import parse, saved

import transom
from support import ROOT


def refused(path, *words):
    expect_refusal(words, "convert", path, "-o", path.with_name("out.onnx"))


def field(number, payload):
    """A protobuf field, for messages that the protobuf library would refuse or be slow to build."""
    length, digits = len(payload), bytearray()
    while length >= 128:
        digits.append(length & 127 | 128)
        length >>= 7
    return bytes([number << 3 | 2, *digits, length]) + payload


def onnx_file(folder, graph):
    model = parse("(float[1] x, bool c) => (float[1] y) { z = Neg(x) }")
    ports = model.graph.SerializeToString()
    model.ClearField("graph")
    (path := folder / "m.onnx").write_bytes(model.SerializeToString() + field(7, ports + graph))
    return path


def test_the_manual_states_every_limit():
    page = (ROOT / "docs" / "files.md").read_text()
    values = re.findall(r"constexpr \w+ k\w+ = (.*);", (ROOT / "src" / "support" / "limits.h").read_text())
    assert len(values) > 8
    for value in values:
        number = 1 << int(value.split("<<")[1]) if "<<" in value else int(value.replace("'", ""))
        assert f"{number:,}" in page


def test_rank(tmp_path):
    def of_rank(rank):
        return saved(parse(f"(float[{', '.join(['1'] * rank)}] x) => (float[] y) {{ y = Neg(x) }}"), tmp_path)

    assert transom.load(of_rank(32)).predict({"x": np.ones([1] * 32)})["y"].item() == -1
    refused(of_rank(33), "limit of rank 32")
    refused(of_rank(100_000), "limit of rank 32")
    refused(saved(parse("(float[1] x) => (float[] y) { y = Reshape(x, s) }", s=[1] * 100_000), tmp_path), "32")


def test_nested_branches(tmp_path):
    def nested(depth):
        output = field(12, field(1, b"y"))
        graph = leaf = field(1, onnx.helper.make_node("Neg", ["x"], ["y"]).SerializeToString())
        for _ in range(depth):
            branches = {b"then_branch": graph, b"else_branch": leaf}
            attributes = b"".join(field(5, field(1, key) + field(6, inner + output)) for key, inner in branches.items())
            graph = field(1, field(1, b"c") + field(2, b"y") + field(4, b"If") + attributes)
        return onnx_file(tmp_path, graph)

    assert transom.load(nested(40)).predict({"x": [2], "c": True})["y"] == [-2]
    refused(nested(3000), "nested deeper than the limit of 64")


def test_nested_networks(tmp_path):
    spec = Model_pb2.Model.FromString((clean_files(tmp_path) / "m.mlmodel").read_bytes())
    network = spec.neuralNetwork
    for _ in range(70):
        network = network.layers.add(name="branch", input=["input"]).branch.ifBranch
    (tmp_path / "m.mlmodel").write_bytes(spec.SerializeToString())
    refused(tmp_path / "m.mlmodel", "nested deeper than the limit of 64")


@pytest.mark.parametrize(
    ("name", "member", "data", "word"),
    [
        ("m.pt2", "models/model.json", lambda: b"[" * 1_000_000 + b"]" * 1_000_000, "JSON"),
        ("m.pt2", "models/model.json", lambda: b"[" + b"0," * 17_000_000 + b"0]", "more values than the limit"),
        ("m.pt", "data.pkl", lambda: b"\x80\x02N" + b"\x85" * 100_000 + b".", "nested"),
        ("m.pt", "data.pkl", lambda: b"\x80\x02" + b"N" * 5_000_000 + b".", "limit"),
        ("m.pt", "linear.py", lambda: b"def f(x: int):\n  return " + b"(" * 100_000 + b")" * 100_000, "nested"),
        ("m.pt", "linear.py", lambda: b"a," * 3_000_000, "limit"),
    ],
)
def test_deep_or_endless_descriptions_in_pytorch_files(name, member, data, word, tmp_path):
    entries = unzipped(clean_files(tmp_path) / name)
    key = next(key for key in entries if key.endswith(member) or (member == "linear.py" and key.endswith(".py")))
    refused(zipped(tmp_path / name, entries | {key: data()}), word)


def test_node_count(tmp_path):
    node = field(1, field(4, b"Neg"))
    refused(onnx_file(tmp_path, node * 1_000_001), "more nodes than the limit of 1000000")
    refused(onnx_file(tmp_path, field(1, b"") * 30_000_000), "more nodes")

    def function(name, body):
        return f'<domain: "local", opset_import: ["" : 18, "local" : 1]> {name} (x) => (y) {{ {body} }}'

    main = "(float[1] x) => (float[1] y) { y = local.f0(x) }"
    doubling = "".join(function(f"f{i}", f"a = local.f{i + 1}(x) y = local.f{i + 1}(a)") for i in range(50))
    refused(saved(parse(main + doubling + function("f50", "y = Sin(x)")), tmp_path), "more nodes than the limit")
    refused(saved(parse(main + function("f0", "y = local.f0(x)")), tmp_path), "cycle")


def test_a_long_chain_converts(tmp_path):
    names = ["x", *(f"v{i}" for i in range(20_000)), "y"]
    links = itertools.pairwise(names)
    chain = b"".join(field(1, field(1, a.encode()) + field(2, b.encode()) + field(4, b"Sin")) for a, b in links)
    model = transom.convert(onnx_file(tmp_path, chain), convert_to="onnx")
    assert model.predict({"x": [1], "c": True})["y"] == pytest.approx((3 / 20_001) ** 0.5, rel=0.01)


def test_inflated_size(tmp_path):
    """One deflated block of zeros is repeated, so that the test need not compress 4 GB."""
    packer = zlib.compressobj(9, wbits=-15)
    block = packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH)
    packed = block * 4000 + packer.flush()
    files = clean_files(tmp_path)
    for name in ("archive/data.pkl", "m.mlpackage/Manifest.json", "x.npy"):
        archive = bytearray(zipped(tmp_path / "bomb", {name: packed}, 0).read_bytes())
        entry = archive.rindex(b"PK\1\2")
        struct.pack_into("<H", archive, entry + 10, 8)
        for stated, word in ((4000 << 20, "would inflate to more than the limit"), (1000, "damaged")):
            struct.pack_into("<I", archive, entry + 24, stated)
            (tmp_path / "bomb").write_bytes(archive)
            arguments = (files / "m.onnx", "-i") if name == "x.npy" else ()
            expect_refusal([word], "run", *arguments, tmp_path / "bomb")


def test_sparse_weights_that_would_be_huge(tmp_path):
    model = parse("(float[1] x) => (float[] y) { y = Add(x, w) }")
    values, indices = (
        onnx.numpy_helper.from_array(np.ones(1, "f4"), "w"),
        onnx.numpy_helper.from_array(np.zeros(1, "i8")),
    )
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [1 << 30]))
    refused(saved(model, tmp_path), "too large", "limit")


def loop(count, body, name="y", start="x"):
    ports = f"(int64 i{name}, bool c{name}, float[] s{name}) => (bool c{name}, float[] t{name})"
    return f'{name} = Loop({count}, "", {start}) <body = body{name} {ports} {{ {body} }}>'


def test_unrolled_onnx_loops(tmp_path):
    def model(nodes, **counts):
        return saved(parse(f"(float[1] x) => (float[] y) {{ {nodes} }}", **counts), tmp_path)

    # Long loops that can stay loops have no limit.
    assert transom.load(model(loop("n", "ty = Neg(sy)"), n=5001)).predict({"x": [1]})["y"] == [-1]
    with pytest.raises(transom.Error, match="overflows 64 bits"):
        transom.convert(model(loop("n", "ty = Concat<axis=0>(sy, sy)"), n=10**9), convert_to="onnx")
    nodes = "tv12 = Sin(sv12)"
    for level in range(12, 0, -1):
        nodes = loop("n", nodes, f"v{level}", f"sv{level - 1}") + f" tv{level - 1} = Sin(v{level})"
    refused(model("sv0 = Sin(x) " + nodes + " y = Sin(tv0)", n=8), "too many nodes")


class Endless(torch.nn.Module):
    def forward(self, x):
        for _ in range(1000):
            for _ in range(1000):
                for _ in range(1000):
                    x = x.sin()
        return x


def test_unrolled_torchscript_loops(tmp_path):
    torch.jit.save(torch.jit.script(Endless()), tmp_path / "m.pt")
    expect_refusal(["does not end within"], "convert", tmp_path / "m.pt", "-o", tmp_path / "m.onnx", "--input", "x:2")
