"""Converts published transformers with flexible sizes. It downloads weights: see scripts/test-models."""

import numpy as np
import skimage.data
import torch
import transformers as hf
from judge import expect_match, size

TEXTS = [
    "A transom is a beam above a door.",
    "Converters lose weeks, so this one proves each file by running it twice.",
]


def first(result):
    return result[0]


def photograph(height, width):
    pixels = torch.from_numpy(skimage.data.chelsea()).permute(2, 0, 1)[None] / 255
    return (torch.nn.functional.interpolate(pixels, (height, width), mode="bilinear") - 0.45) / 0.23


def tokens(name, *batches):
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    encoded = [tokenizer(texts, padding=True, return_tensors="pt") for texts in batches]
    return [{key: batch[key] for key in ("input_ids", "attention_mask")} for batch in encoded]


def test_minilm(tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    shape = (size(1, 8, 2, "batch"), size(1, 512, 16, "length"))
    samples = tokens(name, TEXTS, TEXTS[:1], [*TEXTS, " ".join(TEXTS * 3)])
    expect_match(hf.AutoModel.from_pretrained(name), [shape] * 2, samples, tmp_path, first)


def test_distilgpt2(tmp_path):
    name = "distilbert/distilgpt2"
    shape = (size(1, 8, 2, "batch"), size(1, 1024, 16, "length"))
    samples = tokens(name, TEXTS, TEXTS[:1], [*TEXTS, " ".join(TEXTS * 3)])
    expect_match(hf.AutoModelForCausalLM.from_pretrained(name), [shape] * 2, samples, tmp_path, first)


def test_whisper(tmp_path):
    name = "openai/whisper-tiny"
    chirp = np.sin(np.linspace(0, 300, 48000) ** 1.7)
    features = hf.AutoFeatureExtractor.from_pretrained(name)(chirp, sampling_rate=16000, return_tensors="pt")
    prompt = torch.tensor([[50258, 50259, 50359, 50363, 440, 1219, 307]])
    samples = [
        {"input_features": features.input_features, "decoder_input_ids": prompt[:, :length], "use_cache": False}
        for length in (4, 1, 7)
    ]
    shapes = [(1, 80, 3000), (1, size(1, 448, 4, "length"))]
    expect_match(hf.WhisperForConditionalGeneration.from_pretrained(name), shapes, samples, tmp_path, first)


def test_detr(tmp_path):
    shape = (1, 3, size(64, 1024, 256, "H"), size(64, 1024, 320, "W"))
    samples = [(photograph(256, 320),), (photograph(301, 451),)]
    expect_match(
        hf.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50"), [shape], samples, tmp_path, first
    )


def test_dinov2(tmp_path):
    shape = (size(1, 4, 1, "batch"), 3, size(28, 1024, 224, "H"), size(28, 1024, 224, "W"))
    samples = [(photograph(224, 224),), (photograph(150, 301).expand(2, -1, -1, -1),), (photograph(518, 518),)]
    expect_match(hf.AutoModel.from_pretrained("facebook/dinov2-small"), [shape], samples, tmp_path, first)
