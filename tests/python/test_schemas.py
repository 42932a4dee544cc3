"""Our own tables of the formats, against the packages that define them."""

import collections
import re

import onnx
import pytest
from coremltools.converters.mil.mil.ops.registry import SSAOpRegistry
from coremltools.proto import FeatureTypes_pb2, MIL_pb2, Model_pb2, NeuralNetwork_pb2

from support import ROOT, cli

ARRAY = FeatureTypes_pb2.ArrayFeatureType
IMAGE = FeatureTypes_pb2.ImageFeatureType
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
        "signature": [Model_pb2.FunctionDescription],
        "image": [IMAGE, IMAGE.ImageSizeRange, IMAGE.EnumeratedImageSizes],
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
    table = (ROOT / "src" / "formats" / "coreml" / "program" / "signatures.cpp").read_text()
    rows = re.findall(r'\{"([a-z_0-9 ]+)",\s*\{([^}]+)\}\}', table)
    signatures = collections.defaultdict(list)
    for ops, parameters in rows:
        for op in ops.split():
            signatures[op] += re.sub(r"\s", "", parameters).split(",")
    assert set(signatures) == set(cli("ops", "--format", "coreml").stdout.split()) - {"const"}
    del signatures["write_state"]  # Apple's builder has another op in its place.
    for op, parameters in signatures.items():
        for version in range(max(6, min(SSAOpRegistry.core_ops[op])), 11):
            definition = [entry for since, entry in sorted(SSAOpRegistry.core_ops[op].items()) if since <= version][-1]
            theirs = {name: spec.const for name, spec in definition.input_spec.input_types.items() if name[0] != "_"}
            ours = {}
            for parameter in parameters:
                kind, name = re.match(r'(\w+)\("(\w+)"\)', parameter).groups()
                limits = {mark: int(ios) - 9 for mark, ios in re.findall(r"\.(\w+)\(kIos(\d+)\)", parameter)}
                if limits.get("since", 0) <= version < limits.get("before", 99):
                    is_constant = kind in ("setting", "coefficient") or ".constant()" in parameter
                    ours[name] = is_constant or version < limits.get("constant_before", 0)
            assert ours == theirs, f"{op} at version {version}"


def test_the_fields_of_a_neural_network():
    table = re.sub(r'"\s+"', "", (ROOT / "src" / "formats" / "coreml" / "network" / "schema.cpp").read_text())
    ours = collections.defaultdict(dict)
    for messages, fields in re.findall(r'\{"([\w ]+)",\s*"([^"]+)"\}', table):
        for message in messages.split():
            ours[message] |= {name: int(number) for name, number in re.findall(r"(\w+)=(\d+)", fields)}

    compared = set()

    def compare(name, descriptor):
        if (name, descriptor.name) in compared:
            return
        compared.add((name, descriptor.name))
        for field, number in ours.get(name, {}).items():
            theirs = descriptor.fields_by_name[field]
            assert theirs.number == number, f"{name}.{field}"
            if inner := theirs.message_type:
                compare("weights" if inner.name == "WeightParams" else field, inner)

    compare("network", NeuralNetwork_pb2.NeuralNetworkClassifier.DESCRIPTOR)
    assert set(ours) <= {name for name, _ in compared}
    assert set(ours["layers"]) == set(NeuralNetwork_pb2.NeuralNetworkLayer.DESCRIPTOR.fields_by_name)
