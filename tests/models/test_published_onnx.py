"""Converts ONNX files as they were published. It downloads them: see scripts/test-models."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download

import transom

SENTENCE = [101, 2023, 2003, 2019, 2742, 6251, 102]  # "This is an example sentence", in BERT's vocabulary


def embedding(states, mask):
    pooled = (states * mask[..., None]).sum(axis=1)
    return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)


def test_minilm_becomes_a_package_of_flexible_length(tmp_path):
    source = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    shape = (1, transom.RangeDim(1, 512, default=32))
    converted = transom.convert(source, inputs=[transom.TensorType(shape=shape)] * 3)
    print(converted.report)
    assert converted.report.verified
    converted.save(tmp_path / "minilm.mlpackage")

    package, judge = transom.load(tmp_path / "minilm.mlpackage"), onnxruntime.InferenceSession(source)
    for repeats, padding in ((1, 0), (9, 40)):
        ids = np.array([SENTENCE * repeats + [0] * padding])
        feed = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": np.zeros_like(ids)}
        (expected,), (actual,) = judge.run(None, feed), package.predict(feed).values()
        similarity = (embedding(actual, np.sign(ids)) * embedding(expected, np.sign(ids))).sum()
        print(f"{ids.size} tokens: cosine similarity {similarity:.6f}")
        assert similarity > 0.9999


def test_minilm_in_int8_keeps_its_size(tmp_path):
    source = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
    converted = transom.convert(source)
    assert converted.report.verified
    converted.save(package := tmp_path / "minilm.mlpackage")
    size = sum(file.stat().st_size for file in package.rglob("*") if file.is_file())
    print(f"{size / 1e6:.2f} MB, from {source.stat().st_size / 1e6:.2f} MB")
    assert size < 1.1 * source.stat().st_size


def with_noise_inputs(path, names):
    """Each draw becomes the first elements of a vector, as in a file that Transom writes with `noise_as_input`."""
    model, make = onnx.load(path), onnx.helper.make_node
    nodes, unused = [], iter(names)
    for node in model.graph.node:
        if node.op_type != "RandomNormalLike":
            nodes.append(node)
            continue
        name = next(unused)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None]))
        nodes += [
            make("Shape", node.input, [f"{name}_shape"]),
            make("ReduceProd", [f"{name}_shape"], [f"{name}_count"]),
            make("Constant", [], [f"{name}_start"], value_ints=[0]),
            make("Slice", [name, f"{name}_start", f"{name}_count"], [f"{name}_taken"]),
            make("Reshape", [f"{name}_taken", f"{name}_shape"], node.output),
        ]
    graph = onnx.helper.make_graph(nodes, "voice", model.graph.input, model.graph.output, model.graph.initializer)
    model.graph.CopyFrom(graph)
    return model.SerializeToString()


def test_a_piper_voice_matches_onnx_runtime_on_the_same_noise():
    source = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    phonemes = np.array(
        [[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 3, 0, 35, 0, 120, 0, 62, 0, 24, 0, 17, 0, 2]]
    )
    feed = {"input": phonemes, "input_lengths": np.array([phonemes.size]), "scales": np.float32([0.667, 1, 0.8])}
    plain = transom.convert(source)
    assert plain.report.verified
    assert np.isfinite(plain.predict(feed)["output"]).all()

    repeatable, draws = transom.convert(source, noise_as_input=True), np.random.default_rng(0)
    noise = {
        "noise": draws.standard_normal((1, 2, phonemes.size), np.float32),
        "noise_1": draws.standard_normal(200_000, np.float32),
    }
    judge = onnxruntime.InferenceSession(with_noise_inputs(source, noise))
    (expected,) = judge.run(None, feed | {name: values.ravel() for name, values in noise.items()})
    actual = repeatable.predict(feed | noise)["output"]
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    print(f"{expected.size} samples, with an error of {error:.2g}")
    assert error < 0.03


def test_kokoro_gives_finite_audio():
    model = transom.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    style = 0.1 * np.random.default_rng(0).standard_normal((1, 256), np.float32)
    ids = np.array([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 0]])
    waveform = model.predict({"input_ids": ids, "style": style, "speed": np.float32([1])})["waveform"]
    print(f"{waveform.size} samples, with a peak of {np.abs(waveform).max():.2g}")
    assert np.isfinite(waveform).all()
    assert waveform.size > 10_000
    assert waveform.std() > 1e-4
