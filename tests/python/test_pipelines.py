"""Detectors and Core ML's pipelines."""

import json
import subprocess
import sys

import coremltools
import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torch import nn

import transom
from support import RANDOM, Function, assert_close, cli, run_torch, save

FLOAT32 = transom.precision.FLOAT32
LABELS = ["cat", "dog", "fox"]


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 7, 4, 4)

    def forward(self, image):
        rows = (4 * self.conv(image)).sigmoid()[0].flatten(1).T
        return rows[:, :3], rows[:, 3:]


def suppressed(confidence, boxes, iou, least, per_class):
    scores, classes = confidence.max(1)
    corners = torchvision.ops.box_convert(boxes, "cxcywh", "xyxy")
    kept = torchvision.ops.batched_nms(corners, scores, classes * per_class, iou)
    kept = kept[scores[kept] >= least]
    return [confidence[kept].numpy(), boxes[kept].numpy()]


@pytest.mark.parametrize(("target", "per_class"), [("mlprogram", True), ("neuralnetwork", False)])
def test_the_detector_that_vision_expects(target, per_class, tmp_path):
    head, pixels = Head().eval().requires_grad_(False), RANDOM.integers(0, 256, (24, 24, 3), np.uint8)
    model = transom.convert(
        head,
        inputs=[transom.ImageType("image", (1, 3, 24, 24), scale=1 / 255)],
        detector_config=transom.DetectorConfig(LABELS, 0.5, 0.6, per_class),
        convert_to=target,
        compute_precision=FLOAT32,
    )
    model.save(path := tmp_path / ("m.mlpackage" if target == "mlprogram" else "m.mlmodel"))
    spec = coremltools.utils.load_spec(str(path))
    assert [feature.name for feature in spec.description.input] == ["image", "iouThreshold", "confidenceThreshold"]
    assert [feature.name for feature in spec.description.output] == ["confidence", "coordinates"]
    assert spec.pipeline.models[1].nonMaximumSuppression.stringClassLabels.vector == LABELS

    tables, picture = head(torch.tensor(pixels).permute(2, 0, 1)[None] / 255), Image.fromarray(pixels)
    wanted = suppressed(*tables, 0.5, 0.6, per_class)
    assert 1 < len(wanted[0]) < 36
    assert_close(list(transom.load(path).predict({"image": picture}).values()), wanted)
    found = model.predict({"image": picture, "iouThreshold": 0.2, "confidenceThreshold": 0.1})
    assert_close(list(found.values()), suppressed(*tables, 0.2, 0.1, per_class))
    assert model.predict({"image": picture, "confidenceThreshold": 1.0})["coordinates"].shape == (0, 4)


def test_a_detector_needs_two_tables():
    with pytest.raises(transom.Error, match="boxes"):
        transom.convert(nn.ReLU(), example_inputs=torch.ones(5, 3), detector_config=transom.DetectorConfig(LABELS))


def stage(layer, source, result):
    inputs = [transom.TensorType(source, (2, layer.in_features))]
    return transom.convert(layer.eval(), inputs=inputs, outputs=[result], compute_precision=FLOAT32)


def test_make_pipeline_keeps_the_weights_of_each_model(tmp_path):
    first, second, x = nn.Linear(40, 40), nn.Linear(40, 40), torch.randn(2, 40)
    joined = transom.utils.make_pipeline(stage(first, "x", "hidden"), stage(second, "hidden", "y"))
    joined.save(path := tmp_path / "m.mlpackage")
    assert (joined.input_names, joined.output_names) == (["x"], ["y"])
    assert_close([transom.load(path).predict({"x": x})["y"]], run_torch(nn.Sequential(first, second), [x]))
    assert len(coremltools.utils.load_spec(str(path)).pipeline.models) == 2
    assert_close([transom.convert(path, convert_to="onnx").predict({"x": x})["y"]], [joined.predict({"x": x})["y"]])


def test_a_pipeline_that_coremltools_joined(tmp_path):
    first, second, x = nn.Linear(40, 30), nn.Linear(30, 20), torch.randn(2, 40)
    stage(first, "x", "hidden").save(tmp_path / "a.mlpackage")
    stage(second, "hidden", "y").save(tmp_path / "b.mlpackage")
    parts = [coremltools.models.MLModel(str(tmp_path / f"{n}.mlpackage"), skip_model_load=True) for n in "ab"]
    coremltools.utils.make_pipeline(*parts).save(str(path := tmp_path / "m.mlpackage"))
    assert_close([transom.load(path).predict({"x": x})["y"]], run_torch(nn.Sequential(first, second), [x]))


def test_a_pipeline_names_the_feature_that_it_lacks():
    datatypes = transom.models.datatypes
    pipeline = transom.models.pipeline.Pipeline([("x", datatypes.Array(2, 4))], [("y", datatypes.Array(2, 4))])
    pipeline.add_model(transom.convert(nn.ReLU().eval(), inputs=[transom.TensorType("other", (2, 4))], outputs=["y"]))
    with pytest.raises(transom.Error, match='"other"'):
        transom.models.MLModel(pipeline.spec)


@pytest.mark.parametrize("target", ["mlprogram", "neuralnetwork"])
def test_a_scale_for_each_channel(target):
    scale, bias = [0.01, 0.02, 0.04], [-1, 0, 1]
    image = transom.ImageType("image", (1, 3, 4, 4), scale=scale, bias=bias)
    model = transom.convert(Function(lambda x: x + 1).eval(), inputs=[image], convert_to=target)
    (found,) = model.predict({"image": Image.new("RGB", (4, 4), (100, 50, 200))}).values()
    assert found[0, :, 0, 0] == pytest.approx([1, 2, 10], abs=0.02)


def test_an_optional_input_takes_its_default(tmp_path):
    inputs = [transom.TensorType("x", (2,)), transom.TensorType("gain", (2,), default_value=np.full(2, 3, np.float32))]
    transom.convert(Function(torch.mul).eval(), inputs=inputs, outputs=["y"]).save(path := tmp_path / "m.mlpackage")
    declared = coremltools.utils.load_spec(str(path)).description.input[1].type
    assert (declared.isOptional, declared.multiArrayType.floatDefaultValue) == (True, 3)
    assert transom.load(path).predict({"x": [1, 2]})["y"].tolist() == [3, 6]
    assert transom.load(path).predict({"x": [1, 2], "gain": [5, 5]})["y"].tolist() == [5, 10]


@pytest.mark.parametrize(("how", "red"), [("crop", 0), ("stretch", 127.5)])
def test_run_resizes_a_photograph_and_shows_scores(how, red, tmp_path):
    source = save(tmp_path / "m.pt2", lambda x: x.mean((2, 3)), torch.ones(1, 3, 8, 8))
    (tmp_path / "labels.txt").write_text("red\ngreen\nblue\n")
    package = tmp_path / "m.mlpackage"
    cli("convert", source, "-o", package, "--input", "photo", "--image", "photo", "--labels", tmp_path / "labels.txt")
    picture = Image.new("RGB", (80, 40), (255, 200, 0))
    picture.paste((0, 200, 0), (20, 0, 60, 40))
    picture.save(photo := tmp_path / "photo.png")
    assert "--resize" in cli("run", package, "-i", photo, status=1).stderr
    shown = cli("run", package, "-i", photo, "--resize", how, "-o", tmp_path / "y.npz").stdout
    assert shown.index("green") < shown.index("red")
    assert np.load(tmp_path / "y.npz")["classLabel_probs"].ravel() == pytest.approx([red, 200, 0], abs=1)


@pytest.mark.parametrize("is_scripted", [False, True])
@pytest.mark.parametrize("target", ["mlprogram", "onnx"])
@pytest.mark.filterwarnings("ignore")
def test_torchvisions_faster_rcnn(is_scripted, target):
    detection = torchvision.models.detection
    backbone = nn.Sequential(nn.Conv2d(3, 8, 8, stride=8), nn.ReLU())
    backbone.out_channels = 8
    model = detection.FasterRCNN(
        backbone,
        min_size=32,
        max_size=32,
        rpn_anchor_generator=detection.anchor_utils.AnchorGenerator(((10, 20),), ((1.0,),)),
        rpn_post_nms_top_n_test=10,
        box_roi_pool=torchvision.ops.MultiScaleRoIAlign(["0"], 2, 2),
        box_head=detection.faster_rcnn.TwoMLPHead(32, 8),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(8, 3),
    ).eval()
    source, image = torch.jit.script(model) if is_scripted else model, torch.rand(3, 32, 32)
    converted = transom.convert(
        source, example_inputs=([torch.rand(3, 32, 32)],), convert_to=target, compute_precision=FLOAT32
    )
    found = converted.predict({converted.input_names[0]: image})
    assert_close(list(found.values()), run_torch(lambda x: model([x]), [image]), 1e-3)


def test_other_code_gets_transom_as_coremltools():
    script = """
import importlib.metadata, json, transom
transom.install_as_coremltools()
import coremltools as ct
import coremltools.optimize.coreml as cto
from coremltools.converters.mil.mil.scope import ScopeSource
from coremltools.models.utils import _macos_version
assert ct.convert is transom.convert and ct.models.MLModel is transom.Model
assert cto.palettize_weights is transom.optimize.coreml.palettize_weights
assert transom.optimize.coreml.__name__ == "transom.optimize.coreml"
try:
    import coremltools.absent
except ImportError:
    print(json.dumps([ct.__version__, ct.version.__version__, importlib.metadata.version("coremltools")]))
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert json.loads(printed) == ["9.0"] * 3
