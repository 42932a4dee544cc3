"""Our own tables of the formats, against the packages that define them."""

import re

import onnx
import pytest
from coremltools.converters.mil.mil.ops.registry import SSAOpRegistry
from coremltools.proto import FeatureTypes_pb2, MIL_pb2, Model_pb2

from support import ROOT, cli

ARRAY = FeatureTypes_pb2.ArrayFeatureType
MESSAGES = {
    "onnx": {
        "model": [onnx.ModelProto],
        "opset": [onnx.OperatorSetIdProto],
        "graph": [onnx.GraphProto],
        "node": [onnx.NodeProto],
        "attribute": [onnx.AttributeProto],
        "tensor": [onnx.TensorProto],
        "value_info": [
            onnx.ValueInfoProto,
            onnx.TypeProto,
            onnx.TypeProto.Tensor,
            onnx.TensorShapeProto,
            onnx.TensorShapeProto.Dimension,
        ],
    },
    "coreml": {
        "model": [Model_pb2.Model],
        "description": [Model_pb2.ModelDescription, Model_pb2.Metadata],
        "feature": [
            Model_pb2.FeatureDescription,
            FeatureTypes_pb2.FeatureType,
            ARRAY,
            ARRAY.ShapeRange,
            FeatureTypes_pb2.SizeRange,
        ],
        "program": [MIL_pb2.Program],
        "function": [MIL_pb2.Function],
        "block": [MIL_pb2.Block],
        "operation": [MIL_pb2.Operation, MIL_pb2.Argument],
        "variable": [MIL_pb2.NamedValueType, MIL_pb2.ValueType, MIL_pb2.TensorType, MIL_pb2.Dimension],
        "value": [MIL_pb2.Value, MIL_pb2.Value.ImmediateValue, MIL_pb2.Value.BlobFileValue, MIL_pb2.TensorValue],
    },
}


@pytest.mark.parametrize("name", MESSAGES)
def test_field_numbers(name):
    header = (ROOT / "src" / "formats" / name / "schema.h").read_text()
    compared = 0
    for namespace, messages in MESSAGES[name].items():
        body = re.search(rf"namespace {namespace} {{(.*?)\n}}", header, re.DOTALL)[1]
        ours = {constant.lower(): int(number) for constant, number in re.findall(r"\bk(\w+) = (\d+)", body)}
        for field in (field for message in messages for field in message.DESCRIPTOR.fields):
            if (key := field.name.replace("_", "").lower()) in ours:
                assert ours[key] == field.number, f"{namespace}::{field.name}"
                compared += 1
    assert compared >= 40


def test_the_rule_checker_knows_the_parameters_that_apple_defines():
    table = (ROOT / "src" / "formats" / "coreml" / "signatures.cpp").read_text()
    rows = re.findall(r'\{"([a-z_0-9 ]+)",\s*"([^"]+)"\}', table)
    signatures = {op: parameters.split() for ops, parameters in rows for op in ops.split()}
    assert set(signatures) == set(cli("ops", "--format", "coreml").stdout.split()) - {"const"}
    for op, parameters in signatures.items():
        for version in range(6, 11):
            definition = [entry for since, entry in sorted(SSAOpRegistry.core_ops[op].items()) if since <= version][-1]
            theirs = {name: spec.const for name, spec in definition.input_spec.input_types.items() if name[0] != "_"}
            ours = {}
            for parameter in parameters:
                name, const, until, since = re.fullmatch(
                    r"(\w+)(?::\w)?\??(!)?(?:<(\d))?~?(?:@(\d))?", parameter
                ).groups()
                if version >= int(since or 0):
                    ours[name] = bool(const) and version < int(until or 99)
            assert ours == theirs, f"{op} at version {version}"
