"""Converts ONNX files as they were published. It downloads them: see scripts/test-models."""

import numpy as np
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
