"""Images, enumerated shapes, classifiers and states, beside what coremltools writes for the same call."""

import importlib

import coremltools
import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn, randn

import transom
from support import EXAMPLE, ROOT, Function, assert_close, cli, load_in_coremltools

PIXELS = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(4, 3))

    def forward(self, x):
        self.seen[: x.shape[0]] += x
        return self.seen.sum(0)


def traced(model, *inputs):
    module = model if isinstance(model, nn.Module) else Function(model)
    return torch.jit.trace(module.eval(), inputs, check_trace=False)


def images(ct):
    shapes = [ct.EnumeratedShapes([(1, c, 4, 6), (1, c, 8, 2)], default=(1, c, 8, 2)) for c in (3, 1)]
    return traced(lambda x, mask: x * mask, randn(1, 3, 4, 6), randn(1, 1, 4, 6)), {
        "inputs": [
            ct.ImageType("x", shapes[0], scale=0.5, bias=[1, 2, 3], color_layout=ct.colorlayout.BGR),
            ct.ImageType("mask", shapes[1], scale=1 / 255, color_layout=ct.colorlayout.GRAYSCALE),
        ],
        "outputs": [ct.ImageType("y")],
        "minimum_deployment_target": ct.target.iOS18,
    }


def half_images(ct):
    layout = ct.colorlayout.GRAYSCALE_FLOAT16
    return traced(nn.ReLU(), randn(1, 1, 4, 6)), {
        "inputs": [ct.ImageType("x", (1, 1, 4, 6), color_layout=layout)],
        "outputs": [ct.ImageType("y", color_layout=layout)],
        "minimum_deployment_target": ct.target.iOS16,
    }


def ranged_image(ct):
    shape = ct.Shape((1, 3, ct.RangeDim(2, 9), ct.RangeDim(3, 8)), default=(1, 3, 4, 6))
    return traced(nn.ReLU(), randn(1, 3, 4, 6)), {
        "inputs": [ct.ImageType("x", shape)],
        "outputs": [ct.TensorType("y", dtype=np.float32)],
    }


def enumerated_array(ct):
    inputs = [ct.TensorType("x", ct.EnumeratedShapes([(1, 2), (3, 2), (5, 2)]))]
    return traced(nn.ReLU(), randn(1, 2)), {"inputs": inputs, "outputs": [ct.TensorType("y")]}


def classifier(ct, labels=("r", "g", "b"), **options):
    return traced(lambda x: x.mean((2, 3)), randn(1, 3, 4, 6)), {
        "inputs": [ct.ImageType("x", (1, 3, 4, 6))],
        "outputs": [ct.TensorType("scores")],
        "classifier_config": ct.ClassifierConfig(list(labels)),
        **options,
    }


def network_classifier(ct):
    return classifier(ct, (7, 8, 9), convert_to="neuralnetwork")


def stateful(ct):
    return traced(Cache(), torch.zeros(2, 3)), {
        "inputs": [ct.TensorType("x", (2, 3), np.float32)],
        "outputs": [ct.TensorType("y", dtype=np.float32)],
        "states": [ct.StateType(ct.TensorType(shape=(4, 3)), name="seen")],
        "minimum_deployment_target": ct.target.iOS18,
    }


def convert(call, ct=transom, **more):
    model, options = call(ct)
    return ct.convert(model, **options | more)


@pytest.mark.parametrize(
    "call", [images, half_images, ranged_image, enumerated_array, classifier, network_classifier, stateful]
)
def test_the_interface_is_that_of_coremltools(call, tmp_path):
    path = tmp_path / ("m.mlmodel" if call is network_classifier else "m.mlpackage")
    convert(call).save(path)
    ours = coremltools.utils.load_spec(str(path)) if call is network_classifier else load_in_coremltools(path)[0]
    theirs = convert(call, coremltools).get_spec()
    for spec in (ours, theirs):
        spec.description.ClearField("metadata")
    assert ours.description == theirs.description
    assert ours.WhichOneof("Type") == theirs.WhichOneof("Type")


def test_images_come_and_go_as_pil_images():
    model = convert(images, minimum_deployment_target=None)
    assert "iOS 18" in model.report.target
    feed = {"x": Image.fromarray(PIXELS).convert("RGBA"), "mask": Image.new("L", (6, 4), 255)}
    output = model.predict(feed, useCPUOnly=True)["y"]
    assert np.abs(np.array(output) - (PIXELS[..., ::-1] / 2 + [1, 2, 3])).max() <= 0.6
    with pytest.raises(transom.Error, match=r"enumerated shapes are: \[1, 3, 4, 6\]"):
        model.predict({name: image.resize((4, 4)) for name, image in feed.items()})


@pytest.mark.parametrize("capture", [torch.jit.trace, torch.export.export])
@pytest.mark.parametrize(("shape", "layout", "pixels"), [((4, 6), "G", PIXELS[..., 0]), ((3, 4, 6), "RGB", PIXELS)])
def test_a_model_may_leave_out_the_leading_axes_of_an_image(capture, shape, layout, pixels):
    source = capture(Function(lambda x: 100 * x.flip(x.dim() - 1)), (torch.rand(shape),))
    described = transom.ImageType("x", (1, 1, *shape)[-4:], scale=0.01, color_layout=layout)
    model = transom.convert(source, inputs=[described], outputs=[transom.ImageType("y", color_layout=layout)])
    np.testing.assert_array_equal(model.predict({"x": Image.fromarray(pixels)})["y"], pixels[:, ::-1])


@pytest.mark.parametrize(("call", "labels"), [(classifier, "rgb"), (network_classifier, (7, 8, 9))])
def test_a_classifier_gives_a_label_and_a_dict(call, labels):
    outputs = convert(call).predict({"x": Image.new("RGB", (6, 4), (1, 9, 5))})
    assert outputs.pop("classLabel") == labels[1]
    assert list(outputs.values()) == [dict(zip(labels, (1, 9, 5), strict=True))]


@pytest.mark.parametrize("live", [False, True])
def test_a_state_lasts_between_predictions(live):
    script, options = stateful(transom)
    options["inputs"] = [transom.TensorType("x", (transom.RangeDim(1, 4), 3))]
    model = transom.convert(Cache().eval() if live else script, **options | {"minimum_deployment_target": None})
    assert {check.reference for check in model.report.checks} == {"PyTorch"}
    state, other = model.make_state(), model.make_state()
    assert model.predict({"x": np.ones((2, 3))}, state=state)["y"].tolist() == [2] * 3
    assert_close(list(model.predict({"x": np.ones((3, 3))}, state=state).values()), [np.full(3, 5.0)])
    assert state.read_state("seen")[:, 0].tolist() == [2, 2, 1, 0]
    other.write_state("seen", np.ones((4, 3)))
    assert model.predict({"x": np.ones((1, 3))}, state=other)["y"].tolist() == [5] * 3
    with pytest.raises(transom.Error, match="make_state"):
        model.predict({"x": np.ones((1, 3))})


@pytest.mark.parametrize(
    ("call", "change", "complaint"),
    [
        (images, {"minimum_deployment_target": transom.target.iOS17}, "several inputs need an ML Program for iOS 18"),
        (stateful, {"minimum_deployment_target": transom.target.iOS17}, "states need"),
        (classifier, {"classifier_config": transom.ClassifierConfig(["a", "b"])}, "2 class labels"),
        (classifier, {"convert_to": "onnx"}, "only a Core ML model"),
        (enumerated_array, {"outputs": [transom.ImageType()]}, "an image must have rank 4"),
        (ranged_image, {"inputs": [transom.ImageType(shape=(1, 3, 4, 6), bias=[1, 2])]}, "2 biases"),
    ],
)
def test_refusals(call, change, complaint):
    with pytest.raises(transom.Error, match=complaint):
        convert(call, **change)


def test_pictures_on_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.jit.save(traced(lambda x: 255 - x * 255, randn(1, 3, 4, 6)), "invert.pt")
    Image.fromarray(PIXELS).save("in.png")
    Image.new("RGB", (8, 4), (10, 200, 30)).save("in.jpg")
    flags = "--input x:1x3x4xW --dim W=6,8 --image x:scale=1/255 --output-name y --image y --sample x=in.png"
    cli("convert", "invert.pt", "-o", "invert.mlpackage", "--precision", "fp32", *flags.split())
    cli("run", "invert.mlpackage", "-i", "x=in.png", "-o", "out.png")
    assert (np.array(Image.open("out.png")) == 255 - PIXELS).all()

    torch.jit.save(traced(lambda x: x.mean((2, 3)), randn(1, 3, 4, 8)), "color.pt")
    (tmp_path / "labels.txt").write_bytes(b"\xef\xbb\xbfred\r\n\r\ngreen\r\nblue\r\n")
    cli("convert", "color.pt", "-o", "color.mlpackage", "--input", "x", "--image", "x", "--labels", "labels.txt")
    assert "Class: green" in cli("run", "color.mlpackage", "-i", "in.jpg").stdout
    (tmp_path / "cut.png").write_bytes((tmp_path / "in.png").read_bytes()[:50])
    assert "truncated" in cli("run", "color.mlpackage", "-i", "cut.png", status=1).stderr
    assert (
        "cannot be mixed" in cli("convert", EXAMPLE, "-o", "m.mlpackage", "--dim", "image_dim2=32,64", status=1).stderr
    )


def test_the_lama_example(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(importlib.import_module("make_inpainter"), "WIDTH", 2)
    lama = importlib.import_module("lama")
    differences = lama.main(tmp_path, lama.Inpainter())
    assert len(differences) == 4
    assert max(differences.values()) < 0.6
