"""Core AI models that Apple's tools wrote, and damaged ones."""

import json
import re
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from coreai_support import author, authoring, convert_with_apple, interpret, replace_program
from torch import nn

import transom
from support import RANDOM, as_module, assert_close, cli, export, run_torch, to_numpy, transom_runner


def mixed(x):
    pooled = F.max_pool2d(x, 3, 2, ceil_mode=True), F.avg_pool2d(x, 2, 2, 1), F.interpolate(x, scale_factor=1.5)
    resized = F.interpolate(x, (5, 9), mode="bilinear", align_corners=True), F.pad(x, (1, 2, 0, 1), "reflect")
    return *pooled, *resized, x.log_softmax(1), x.cumsum(2), *x.topk(2), x.repeat(1, 2, 1, 1), *x.split([1, 2], 1)


def with_flexible_sizes(x):
    return x.flatten(2).transpose(1, 2) @ x.flatten(2), x[..., 1:] + torch.arange(x.shape[-1] - 1), x.mean((2, 3))


def by_sign(x):
    return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))


@pytest.mark.parametrize(
    ("model", "ranges", "other"),
    [
        (mixed, (), (1, 3, 6, 8)),
        (with_flexible_sizes, [{2: (3, 20), 3: (3, 20)}], (1, 3, 11, 4)),
        (by_sign, (), (1, 3, 6, 8)),
    ],
)
def test_a_file_of_apples_converter_runs_and_converts(model, ranges, other, tmp_path):
    path = convert_with_apple(export(model, torch.rand(1, 3, 6, 8), ranges=ranges), tmp_path / "m.aimodel")
    (name,) = transom.load(path).input_names
    sizes = ["--dim", f"{name}_dim2=3..20", "--dim", f"{name}_dim3=3..20"] if ranges else []
    paths = [path, tmp_path / "m.mlpackage", tmp_path / "m.onnx"]
    for converted in paths[1:]:
        cli("convert", path, "-o", converted, "--precision", "fp32", *sizes)
    for x in (torch.rand(other), -torch.rand(other)):
        (expected,) = interpret(path, [x])
        for each in paths:
            assert_close(transom_runner(each)([x.numpy()]), expected)


def test_a_state_of_apples_converter(tmp_path):
    model = as_module(lambda x: model.total.add_(x) * 2)
    model.register_buffer("total", torch.zeros(3))
    loaded = transom.load(convert_with_apple(export(model, torch.rand(3)), tmp_path / "m.aimodel"))
    state = loaded.make_state()
    results = [loaded.predict({loaded.input_names[0]: np.float32([1, 2, 3])}, state) for _ in range(2)]
    assert_close(list(results[1].values()), [np.float32([4, 8, 12])])


def constant(ops, values, dtype=np.int32):
    return ops.constant(np.array(values, dtype))


def rarer_ops(ops, x):
    def scalar(value, dtype=np.float32):
        return constant(ops, value, dtype)

    bytes_ = ops.quantize(x, scalar(0.02), scalar(3, np.int8), scalar(0.1), constant(ops, 0))
    blocks = [constant(ops, RANDOM.random((2, 2)), np.float32) for _ in range(2)]
    data, zeros = (constant(ops, RANDOM.integers(-9, 9, shape), np.int8) for shape in ((4, 6), (2, 2)))
    return [
        ops.dequantize(bytes_, scalar(0.02), scalar(3, np.int8), scalar(0.1), constant(ops, 0)),
        ops.broadcasting_add(x, ops.blockwise_shift_scale(data, blocks[0], zeros, blocks[1])),
        ops.pad(x, constant(ops, [1, 2, 0, 3], np.uint32), scalar(0), "symmetric"),
        ops.scan(x, scalar(1, np.uint32), True, "max"),
        ops.scan(x, scalar(0, np.uint32), False, "product"),
        ops.slice_(x, [3, -2], [0, 1], [-1, -2]),
        ops.gelu(x, approximate="sigmoid"),
        ops.sort(x, 1, True, True),
        ops.cast(ops.cast(ops.broadcasting_mul(x, scalar(400)), np.int32), np.int8),
        ops.broadcasting_modulo(x, scalar(0.3)),
    ]


def test_backward_slices_differ_from_pythons(tmp_path):
    bounds = [(4, -1), (4, -3), (4, -7), (4, -6), (-1, 0), (100, -100), (-100, -100)]
    path = author(tmp_path / "m.aimodel", ["?xf32"], lambda ops, x: [ops.slice_(x, [a], [b], [-1]) for a, b in bounds])
    for x in (np.arange(6, dtype=np.float32), np.arange(3, dtype=np.float32)):
        assert_close(transom_runner(path)([x]), interpret(path, [x])[0])


def test_ops_that_neither_converter_writes(tmp_path):
    path, x = author(tmp_path / "m.aimodel", ["4x6xf32"], rarer_ops), RANDOM.standard_normal((4, 6), np.float32)
    assert_close(transom_runner(path)([x]), interpret(path, [x])[0])


@pytest.mark.parametrize(
    ("rule", "types", "build"),
    [
        (3, ["2xf32"], lambda ops, x: ops.cast(ops.cast(x, np.int32), np.float32)),
        (5, ["2xf32"], lambda ops, x: ops.slice_(x, [1], [1], [1])),
        (6, ["2xf32"], lambda ops, x: ops.round_(x)),
        (6, ["2xf32"], lambda ops, x: ops.broadcasting_floor_divide(x, constant(ops, 1, np.float32))),
        (7, ["2xsi32"], lambda ops, x: ops.broadcasting_floor_divide(x, x)),
        (8, ["2xsi32"] * 2, lambda ops, x, y: ops.cast(ops.not_(ops.broadcasting_greater(x, y)), np.float32)),
        (12, ["2x2xf32"], lambda ops, x: ops.broadcasting_batch_matmul(ops.softmax(ops.batch_matmul(x, x), 1), x)),
        (13, ["2x2xf16"], lambda ops, x: ops.broadcasting_batch_matmul(ops.softmax(ops.batch_matmul(x, x), 1), x)),
        (14, ["2x2xf32"], lambda ops, x: ops.batch_matmul(x, x)),
        (15, ["2xf16"], lambda ops, x: ops.broadcasting_divide(x, constant(ops, 3, np.float16))),
        (15, ["2x1xf16", "1x2xf16"], lambda ops, x, y: ops.broadcasting_batch_matmul(x, y)),
        (
            16,
            ["2x64xsi8", "2x1xf32", "2x1xsi8"],
            lambda ops, data, scale, zero: ops.blockwise_shift_scale(data, scale, zero, scale),
        ),
        (
            17,
            ["2x4xf32"],
            lambda ops, x: ops.broadcasting_add(
                x,
                ops.lut_to_dense(
                    constant(ops, np.arange(8).reshape(2, 4), np.uint8),
                    constant(ops, np.tile(np.arange(256), 2).reshape(2, 1, 256, 1), np.float32),
                    constant(ops, 0, np.int16),
                ),
            ),
        ),
    ],
)
def test_inspect_names_the_rule_that_a_file_breaks(rule, types, build, tmp_path):
    path = author(tmp_path / "m.aimodel", types, lambda ops, *inputs: [build(ops, *inputs)])
    assert f"device rule {rule}:" in cli("inspect", path).stdout


def varint(value):
    length = max(1, (value.bit_length() + 6) // 7)
    return ((value * 2 + 1) << (length - 1)).to_bytes(length, "little")


class TextEncoder:
    """Writes what MLIR has parsed as bytecode again, with each attribute and type as the text that MLIR prints."""

    def __init__(self):
        self.tables = {name: {} for name in ("strings", "ops", "attributes", "types", "properties")}
        self.tables["strings"]["aicode"] = 0

    def index(self, table, item):
        return self.tables[table].setdefault(item, len(self.tables[table]))

    def entry(self, table, thing):
        # Apple's parser wants the quotes around a symbol that its printer leaves out.
        return self.index(table, re.sub(r"symbol_ref_v1<(\w+)>", r'symbol_ref_v1<"\1">', str(thing)))

    def properties(self, op):
        """They are stored in the order of their names, and two ops have some that are optional."""
        named = {entry.name: self.entry("attributes", entry.attr) for entry in op.attributes}
        optional = {"aicode.serialization.asset": ["first", "version"], "aicode.dataflow.graph_v1": ["compositeDecl"]}
        numbers = {name: 2 * named[name] + 1 if name in named else 0 for name in optional.get(op.name, ())}
        return b"".join(varint(number) for _, number in sorted((named | numbers).items()))

    def region(self, region):
        (block,) = region.blocks
        values = [*block.arguments, *(result for op in block.operations for result in op.results)]
        encoded = varint(1) + varint(len(values)) + varint(2 * len(block.operations) + bool(len(block.arguments)))
        if len(block.arguments):
            encoded += varint(len(block.arguments))
            encoded += (
                b"".join(varint(2 * self.entry("types", x.type) + 1) + varint(0) for x in block.arguments) + b"\0"
            )
        return encoded + b"".join(self.op(op.operation, values) for op in block.operations)

    def op(self, op, values):
        properties = self.properties(op)
        parts = 0x40 * bool(properties) + 0x02 * bool(len(op.results)) + 0x04 * bool(len(op.operands))
        encoded = varint(self.index("ops", op.name)) + bytes([parts + 0x10 * bool(len(op.regions))]) + varint(0)
        encoded += varint(self.index("properties", properties)) if properties else b""
        for numbers in ([self.entry("types", x.type) for x in op.results], [values.index(x) for x in op.operands]):
            encoded += b"".join(map(varint, [len(numbers), *numbers])) if numbers else b""
        regions = b"".join(map(self.region, op.regions))
        return encoded + (varint(2 * len(op.regions) + 1) + self.section(4, regions) if regions else b"")

    @staticmethod
    def section(kind, contents):
        return bytes([kind]) + varint(len(contents)) + contents

    def encode(self, root):
        source = '<file = <filename = "-", directory = "", sha256Sum = "">, startLine = 0, startColumn = 0, '
        source += "endLine = 0, endColumn = 0>"
        self.index("attributes", f"#aicode.debuginfo.location_v1<src = {source}, scope = #aicode.unit_v1>")
        ops = varint(2) + self.op(root, [])
        names = [2 * self.index("strings", name.removeprefix("aicode.")) + 1 for name in self.tables["ops"]]
        dialects = varint(1) + varint(1) + self.section(7, varint(2))
        dialects += b"".join(map(varint, [len(names), 0, len(names), *names]))
        groups = [[text.encode() + b"\0" for text in self.tables[table]] for table in ("attributes", "types")]
        sizes = [len(group) for group in groups]
        for group in groups:
            sizes += [0, len(group), *(2 * len(text) for text in group)]
        strings = [text.encode() + b"\0" for text in self.tables["strings"]]
        properties = [varint(len(entry)) + entry for entry in self.tables["properties"]]
        sections = {
            1: dialects,
            3: b"".join(map(varint, sizes)),
            2: b"".join(groups[0] + groups[1]),
            4: ops,
            0: b"".join(map(varint, [len(strings), *map(len, reversed(strings))])) + b"".join(strings),
            8: varint(len(properties)) + b"".join(properties),
        }
        return b"ML\xefR" + varint(6) + b"text\0" + b"".join(map(self.section, sections, sections.values()))


@pytest.fixture
def small_model(tmp_path):
    model = nn.Sequential(nn.ReflectionPad1d(1), nn.LayerNorm(6), nn.GELU("tanh"), nn.Linear(6, 2)).eval()
    inputs = [transom.TensorType('say "é"', (1, transom.RangeDim(1, 9), 4))]
    options = {"convert_to": "coreai", "compute_precision": transom.precision.FLOAT32}
    transom.convert(model, inputs=inputs, **options).save(path := tmp_path / "m.aimodel")
    return model, path


def test_attributes_and_types_may_be_text(small_model):
    from coreai._compiler import ir

    model, path = small_model
    module = ir.Module.parse((path / "main.mlirb").read_bytes(), context=authoring.Context()._mlir_context)
    replace_program(path, TextEncoder().encode(module.body.operations[0].operation))
    x = torch.rand(1, 3, 4)
    assert b"#aicode.serialization.dense_elements" in (path / "main.mlirb").read_bytes()
    assert transom.load(path).input_names == ['say "é"']
    assert_close(interpret(path, [x])[0], run_torch(model, [x]))
    assert_close(transom_runner(path)(to_numpy([x])), run_torch(model, [x]))


def test_a_zipped_model_and_its_bare_program_are_read(small_model):
    _, path = small_model
    archive = shutil.make_archive(path.with_suffix(""), "zip", path.parent, path.name)
    for given in (archive, path / "main.mlirb", f"{path}/"):
        assert "Format: Core AI" in cli("inspect", given).stdout


def with_version(path):
    (path / "metadata.json").write_text(json.dumps({"assetVersion": "3.0"}))


def with_edited_weight(path):
    contents = bytearray((path / "main.mlirb").read_bytes())
    contents[len(contents) // 2] ^= 1
    (path / "main.mlirb").write_bytes(contents)


def edited(change):
    return lambda path: replace_program(path, change((path / "main.mlirb").read_bytes()))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (with_edited_weight, "main.hash is not the SHA-256"),
        (with_version, "an asset of version 3.0"),
        (lambda path: (path / "main.hash").unlink(), "main.hash is missing"),
        (lambda path: (path / "main.mlirb").unlink(), "not an .aimodel: its main.mlirb is missing"),
        (lambda path: (path / "metadata.json").write_text("{"), "metadata.json"),
        (edited(lambda old: old[: len(old) // 2]), "cut short or damaged"),
        (edited(lambda old: b""), "empty"),
        (edited(lambda old: old[:4] + varint(7) + old[5:]), "version 7 of MLIR's bytecode"),
        (edited(lambda old: old.replace(b"primitive.gelu_v1", b"primitive.gelu_v9")), "primitive.gelu_v9"),
        (edited(lambda old: old.replace(b"aicode\0", b"tosa_2\0")), "MLIR, but no Core AI model"),
    ],
)
def test_a_damaged_model_is_refused(damage, message, small_model):
    _, path = small_model
    damage(path)
    assert message in cli("inspect", path, status=1).stderr


def test_no_change_of_one_byte_crashes(small_model):
    _, path = small_model
    original, refused = (path / "main.mlirb").read_bytes(), 0
    for position in RANDOM.integers(0, len(original), 400):
        replace_program(path, original[:position] + RANDOM.bytes(1) + original[position + 1 :])
        try:
            transom.load(path)
        except transom.Error:
            refused += 1
    assert refused > 100
