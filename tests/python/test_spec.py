"""`MLModel`, and reading and editing a spec."""

import coremltools
import numpy as np
import pytest
import torch
from torch import nn, randn

import transom as ct
from support import assert_close, load_in_coremltools, run_torch
from transom.models.neural_network import flexible_shape_utils

FORMATS = [("mlprogram", "m.mlpackage"), ("neuralnetwork", "m.mlmodel")]


@pytest.fixture(scope="module")
def linear():
    return nn.Linear(6, 4).eval()


def convert(model, kind, shape):
    options = {"compute_precision": ct.precision.FLOAT32} if kind == "mlprogram" else {}
    script = torch.jit.trace(model, randn(2, 6))
    return ct.convert(script, inputs=[ct.TensorType("x", shape)], outputs=["y"], convert_to=kind, **options)


def test_every_field_has_apples_number_and_type():
    seen = set()

    def compare(ours, theirs):
        if (ours.full_name, theirs.full_name) in seen:
            return
        seen.add((ours.full_name, theirs.full_name))
        for field in ours.fields:
            twin = theirs.fields_by_name[field.name]
            assert (field.number, field.type, field.is_repeated) == (twin.number, twin.type, twin.is_repeated)
            if field.enum_type:
                assert {v.name: v.number for v in field.enum_type.values} == {
                    v.name: v.number for v in twin.enum_type.values
                }
            if field.message_type:
                compare(field.message_type, twin.message_type)

    compare(ct.proto.Model_pb2.Model.DESCRIPTOR, coremltools.proto.Model_pb2.Model.DESCRIPTOR)
    assert len(seen) > 30


@pytest.mark.parametrize(("kind", "name"), FORMATS)
def test_metadata_changes_nothing_else(linear, kind, name, tmp_path):
    model = convert(linear, kind, (2, 6))
    model.save(tmp_path / name)
    before = coremltools.utils.load_spec(str(tmp_path / name))
    model = ct.models.MLModel(str(tmp_path / name))
    model.author, model.license, model.version, model.short_description = "Transom", "MIT", "2.0", "é"
    model.user_defined_metadata["key"] = "value"
    model.input_description["x"] = "six numbers"
    model.save(tmp_path / name)

    theirs = coremltools.models.MLModel(str(tmp_path / name), skip_model_load=True)
    assert (theirs.author, theirs.license, theirs.version, theirs.short_description) == ("Transom", "MIT", "2.0", "é")
    assert (theirs.user_defined_metadata["key"], theirs.input_description["x"]) == ("value", "six numbers")
    after = theirs.get_spec()
    after.description.CopyFrom(before.description)
    assert after == before
    x = randn(2, 6)
    assert_close([ct.load(tmp_path / name).predict({"x": x})["y"]], run_torch(linear, [x]))


@pytest.mark.parametrize(("kind", "name"), FORMATS)
def test_features_are_renamed_throughout(linear, kind, name, tmp_path):
    model = convert(linear, kind, (ct.RangeDim(1, 5), 6))
    spec = model.get_spec()
    ct.utils.rename_feature(spec, "x", "features")
    ct.utils.rename_feature(spec, "y", "x")
    renamed = ct.models.MLModel(spec, weights_dir=model.weights_dir)
    x = randn(3, 6)
    assert_close([renamed.predict({"features": x})["x"]], run_torch(linear, [x]))
    renamed.save(tmp_path / name)
    if kind == "mlprogram":
        load_in_coremltools(tmp_path / name)
        with pytest.raises(ct.Error, match="needs its weights_dir"):
            ct.models.MLModel(spec)
    for old, new, complaint in (("nope", "z", "no feature"), ("x", "features", "is taken")):
        with pytest.raises(ct.Error, match=complaint):
            ct.utils.rename_feature(spec, old, new)


@pytest.mark.parametrize(("kind", "name"), FORMATS)
def test_a_range_is_only_widened_where_the_network_can_serve_it(linear, kind, name, tmp_path):
    model = convert(linear, kind, (ct.RangeDim(1, 5), 6))
    spec = model.get_spec()
    flexible_shape_utils.set_multiarray_ndshape_range(spec, "x", [1, 6], [20, 6])
    ct.utils.save_spec(spec, tmp_path / name, weights_dir=model.weights_dir)
    x = randn(20, 6)
    assert_close([ct.load(tmp_path / name).predict({"x": x})["y"]], run_torch(linear, [x]))
    assert set(ct.utils.load_spec(tmp_path / name).description.metadata.userDefined) == set(model.user_defined_metadata)
    assert "transom.sizes" in ct.utils.load_spec(tmp_path / name).description.metadata.userDefined

    flexible_shape_utils.set_multiarray_ndshape_range(spec, "x", [1, 6], [20, 9])
    with pytest.raises(ct.Error, match=r'(linear|innerProduct|batchedMatmul|reshape\w*) "\w+"'):
        ct.utils.save_spec(spec, tmp_path / name, weights_dir=model.weights_dir)
    assert ct.load(tmp_path / name).predict({"x": np.ones((2, 6))})
