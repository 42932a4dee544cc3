"""From a model of transformers to a file that generates."""

import json
import os
import shutil
import subprocess
import sys

import coremltools
import numpy as np
import onnx
import pytest
import soundfile
import torch
import transformers as hf
from language_models import (
    EXPERTS,
    PLAIN,
    SMALL,
    SUFFIXES,
    byte_tokenizer,
    converted_file,
    greedy,
    logits_of,
    seeded,
    steps_in_onnx_runtime,
)
from PIL import Image

import transom
from support import COMMAND, assert_close, cli

TOKENS = list(range(7, 47))
CALLS = [TOKENS[:1], TOKENS[1:30], *([token] for token in TOKENS[30:])]
ENDS = np.cumsum([len(call) for call in CALLS])


@pytest.fixture(scope="module")
def source():
    return seeded(hf.MixtralConfig(**EXPERTS | {"vocab_size": 257}, num_local_experts=4, sliding_window=8))


@pytest.fixture(scope="module")
def folder(source, tmp_path_factory):
    source.save_pretrained(path := tmp_path_factory.mktemp("model"))
    byte_tokenizer().save_pretrained(path)
    return path


@pytest.fixture(scope="module")
def chat(folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("chat") / "chat.aimodel"
    report = json.loads(
        cli("convert", f"hf:{folder}", "-o", path, "--context", 64, "--precision", "fp32", "--json").stdout
    )
    assert report["verified"] and report["checks"][-1]["kind"] == "generating" and not report["warnings"]
    return path


def test_apples_interpreter_gives_the_logits_of_transformers(source, chat):
    from coreai_support import interpret

    calls = [([tokens], np.ones((1, end))) for tokens, end in zip(CALLS, ENDS, strict=True)]
    results = interpret(chat, *calls, function=["prefill" if len(tokens) > 1 else "decode" for tokens in CALLS])
    assert_close([logits[0, 0] for (logits,) in results], logits_of(source, TOKENS)[ENDS - 1], 1e-4)


@pytest.mark.parametrize("opset", [18, 23])
def test_onnx_runtime_gives_them_under_optimums_names(opset, source, tmp_path):
    path = converted_file(source, "onnx", tmp_path, opset=opset)
    assert_close(list(steps_in_onnx_runtime(path, CALLS)), logits_of(source, TOKENS)[ENDS - 1], 1e-4)
    ops = [node.op_type for node in onnx.load(path).graph.node]
    assert "If" not in ops and ops.count("Attention") == (2 if opset == 23 else 0)
    assert transom.load(path).generate(input_ids=TOKENS, max_new_tokens=8) == greedy(source, TOKENS, 8)


def test_a_package_has_two_functions_with_the_same_states(source, tmp_path):
    path = converted_file(source, "mlprogram", tmp_path, compute_precision=None)
    functions = coremltools.models.MLModel(str(path), skip_model_load=True).get_spec().description.functions
    assert [function.name for function in functions] == ["prefill", "decode"]
    states = ["key_cache_0", "value_cache_0", "key_cache_1", "value_cache_1"]
    assert [[state.name for state in function.state] for function in functions] == [states, states]
    assert next(path.rglob("weight.bin")).stat().st_size < 1.2 * 2 * source.num_parameters()
    with pytest.raises(transom.Error, match="another interface in ONNX"):
        transom.load(path).save(tmp_path / "m.onnx")

    parts = transom.utils.split_model(path, tmp_path / "parts")
    assert [transom.load(part).function_names for part in parts] == [["prefill", "decode"]] * 2
    assert [name for part in parts for name in transom.load(part).input_names if "cache" in name] == states


def test_text_goes_through_the_chat_template(source, chat):
    tokenizer, model = byte_tokenizer(), transom.load(chat)
    messages = [{"role": "user", "content": "Grüß 世界"}]
    prompt = tokenizer.apply_chat_template(messages, return_dict=False)
    expected = tokenizer.decode(greedy(source, prompt, 20), skip_special_tokens=True)
    stream = model.generate("Grüß 世界", max_new_tokens=20, stream=True)
    assert "".join(stream) == model.generate(messages, max_new_tokens=20) == expected and len(stream.tokens) == 20
    assert model.generate("ab", chat=False, max_new_tokens=5) == tokenizer.decode(
        greedy(source, tokenizer("ab").input_ids, 5)
    )


def test_the_command_needs_no_pytorch_and_shows_only_text(chat, tmp_path):
    for name in ("torch", "transformers"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported')")
    command = [COMMAND, "generate", chat, "Hi", "--temperature", "9", "--seed", "1"]
    result = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONPATH": str(tmp_path)}, check=True)
    raw = transom.load(chat).generate("Hi", temperature=9, seed=1)
    assert any(letter < " " and letter not in "\t\n" for letter in raw)
    assert not any(byte < 32 and byte not in b"\t\n" for byte in result.stdout)
    assert b"tokens a second" in result.stderr and b"context of 64 is full" in result.stderr


def test_the_native_command_alone_says_what_is_missing(chat, tmp_path):
    (tmp_path / "python3").write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"')
    (tmp_path / "python3").chmod(0o755)
    alone = shutil.copy(COMMAND, tmp_path)
    libraries = {"LD_LIBRARY_PATH": str(COMMAND.parents[1] / "lib/transom"), "PATH": ""}
    result = subprocess.run([alone, "generate", chat, "Hi"], capture_output=True, text=True, env=libraries, check=False)
    assert result.returncode == 1 and "need Transom's Python package" in result.stderr


def test_sampling_follows_the_probabilities(source, chat):
    model, logits = transom.load(chat), logits_of(source, [5, 6])[-1]
    order = np.argsort(-logits)
    wanted = np.exp(logits[order[:3]] / 0.5)
    drawn = [
        model.generate(input_ids=[5, 6], max_new_tokens=1, temperature=0.5, top_k=3, seed=s)[0] for s in range(1000)
    ]
    np.testing.assert_allclose([drawn.count(token) / 1000 for token in order[:3]], wanted / wanted.sum(), atol=0.05)
    assert model.generate(input_ids=[5, 6], max_new_tokens=1, temperature=5, top_p=1e-6) == [order[0]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"input_ids": [1] * 65}, "65 tokens, and the model's context is 64"),
        ({"input_ids": [257]}, "token 257 is not among"),
        ({"input_ids": []}, "prompt is empty"),
        ({"input_ids": [[1], [2]]}, "one sequence"),
        ({"prompt": [1, 2]}, "pass tokens as input_ids="),
        ({"prompt": "a", "input_ids": [1]}, "one of a prompt"),
        ({"prompt": "a", "top_k": 2}, "give a temperature"),
        ({"prompt": "a", "temperature": -1}, "temperature must be"),
        ({"prompt": "a", "language": "de"}, "no choice of languages"),
        ({"audio": np.zeros(9)}, "takes text"),
    ],
)
def test_a_wrong_request_is_refused_before_it_streams(arguments, message, chat):
    with pytest.raises(transom.Error, match=message):
        transom.load(chat).generate(**arguments, stream=True)


def with_record(chat, folder, **changes):
    shutil.copytree(chat, path := folder / chat.name)
    metadata = json.loads((path / "metadata.json").read_text())
    entries = metadata["creatorDefinedMetadata"]
    entries["transom.generation"] = json.dumps(json.loads(entries["transom.generation"]) | changes)
    (path / "metadata.json").write_text(json.dumps(metadata))
    return transom.load(path)


def test_a_stop_token_is_the_last(source, chat, tmp_path):
    tokens = greedy(source, TOKENS, 9)
    assert (
        with_record(chat, tmp_path, stop=[tokens[4]]).generate(input_ids=TOKENS)
        == tokens[: tokens.index(tokens[4]) + 1]
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "upgrade Transom"),
        ({"chat_template": "{{ ''.__class__.__mro__ }}"}, "unsafe"),
        ({"suppress": [10**6]}, "damaged"),
        ({"longest_call": 0}, "damaged"),
        ({"context": "9"}, "damaged"),
    ],
)
def test_a_record_is_not_trusted(changes, message, chat, tmp_path):
    with pytest.raises(transom.Error, match=message):
        with_record(chat, tmp_path, **changes).generate("Hi")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context": 10**6}, "has only 131072 positions"),
        ({"inputs": []}, "does not take inputs="),
        ({"minimum_deployment_target": transom.target.iOS17}, "from iOS 18 on"),
    ],
)
def test_what_cannot_be_converted_is_refused(options, message, source):
    with pytest.raises(transom.Error, match=message):
        transom.from_pretrained(source, **options)


def test_remote_code_never_runs_unasked(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(transom.Error, match="trust_remote_code=True"):
        transom.from_pretrained(tmp_path)
    assert not (tmp_path / "ran").exists()
    with pytest.raises(transom.Error, match="is not a folder"):
        transom.from_pretrained(tmp_path / "absent")


def test_missing_weights_are_not_made_up(folder, tmp_path):
    shutil.copytree(folder, path := tmp_path / "model")
    config = json.loads((path / "config.json").read_text())
    (path / "config.json").write_text(json.dumps(config | {"architectures": ["MixtralForSequenceClassification"]}))
    with pytest.raises(transom.Error, match=r"lacks the weights score\.weight"):
        transom.from_pretrained(path)


def test_a_wrong_cache_fails_the_steps(source, monkeypatch):
    from transom._pretrained.caches import Rows

    def forgetful(self, state, rows, start):
        return torch.slice_scatter(state, rows, 2, start, self.length)[:, :, : self.length] + state.mul_(1)[..., :1, :]

    monkeypatch.setattr(Rows, "_written", forgetful)
    with pytest.raises(transom.VerificationError, match="FAILED: Generating"):
        transom.from_pretrained(source, context=64, convert_to="coreai", compute_precision=transom.precision.FLOAT32)


def test_a_recurrent_cache(tmp_path):
    model = seeded(hf.MambaConfig(**SMALL | {"num_hidden_layers": 1}, state_size=4))
    loaded = transom.load(converted_file(model, "coreai", tmp_path))
    assert loaded.input_names == ["input_ids", "conv_cache_0", "recurrent_cache_0"]
    assert loaded.generate(input_ids=TOKENS, max_new_tokens=8) == greedy(model, TOKENS, 8)


def test_an_encoder_and_its_decoder_are_one_onnx_file(tmp_path):
    sizes = {"vocab_size": 300, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4}
    model = seeded(hf.T5Config(**sizes, decoder_start_token_id=0, eos_token_id=None))
    loaded = transom.load(converted_file(model, "onnx", tmp_path))
    assert {"past_key_values.0.encoder.key", "use_cache_branch"} <= set(loaded.input_names)
    assert loaded.generate(input_ids=TOKENS, max_new_tokens=8) == greedy(model, TOKENS, 8)


def test_speech_is_taken_as_it_was_saved(tmp_path):
    torch.manual_seed(0)
    sizes = {
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 32))
    }
    marks = {
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": None,
        "decoder_start_token_id": 1,
        "begin_suppress_tokens": None,
    }
    config = hf.WhisperConfig(vocab_size=257, d_model=16, max_source_positions=50, init_std=0.3, **sizes, **marks)
    model, extractor = hf.WhisperForConditionalGeneration(config).eval(), hf.WhisperFeatureExtractor(chunk_length=1)
    for part in (model, extractor, byte_tokenizer()):
        part.save_pretrained(tmp_path / "source")
    loaded = transom.load(converted_file(tmp_path / "source", "coreai", tmp_path))

    def chord(rate, seconds=0.5):
        time = np.arange(int(rate * seconds)) / rate
        return np.sin(2 * np.pi * time) * sum(np.sin(2 * np.pi * pitch * time) for pitch in (220, 1300, 5000)) / 4

    def heard(audio, **options):
        stream = loaded.generate(audio=audio, max_new_tokens=8, stream=True, **options)
        list(stream)
        return stream.tokens

    features = extractor(chord(16000), sampling_rate=16000, return_tensors="pt").input_features
    tokens = heard(chord(16000))
    with torch.no_grad():
        assert (
            model(features, decoder_input_ids=torch.tensor([[1, *tokens[:-1]]])).logits[0].argmax(1).tolist() == tokens
        )
    soundfile.write(tmp_path / "stereo.wav", np.stack([chord(44100)] * 2, 1), 44100, "FLOAT")
    soundfile.write(tmp_path / "deep.aiff", chord(8000 * 6), 48000, "PCM_24")
    assert (
        heard(tmp_path / "stereo.wav")
        == heard(tmp_path / "deep.aiff")
        == heard(chord(22050), sample_rate=22050)
        == tokens
    )
    (tmp_path / "text.wav").write_text("no sound")
    for audio, message in [
        (chord(16000, 2), "longer than the 1 seconds"),
        (tmp_path / "text.wav", "cannot be read as WAV"),
    ]:
        with pytest.raises(transom.Error, match=message):
            heard(audio)


def test_a_text_classifier_gets_its_range_and_its_labels():
    torch.manual_seed(0)
    config = hf.BertConfig(**PLAIN | {"num_hidden_layers": 1}, max_position_embeddings=40, id2label={0: "no", 1: "yes"})
    model = hf.BertForSequenceClassification(config)
    converted = transom.from_pretrained(model, compute_precision=transom.precision.FLOAT32)
    assert model.training
    result = converted.predict({"input_ids": [TOKENS], "attention_mask": [[1] * 40]})
    expected = model.eval()(torch.tensor([TOKENS])).logits[0].softmax(0)
    assert result["classLabel_probs"]["yes"] == pytest.approx(expected[1].item(), abs=1e-4)
    with pytest.raises(transom.Error, match="does not generate"):
        converted.generate("Hi")


@pytest.mark.parametrize("target", SUFFIXES)
def test_an_image_classifier_normalizes_its_image(target, tmp_path):
    torch.manual_seed(0)
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], id2label={0: "cat", 1: "dog"})
    model = hf.ResNetForImageClassification(config).eval()
    processor = hf.ViTImageProcessor(
        size={"height": 16, "width": 24}, image_mean=[0.1, 0.5, 0.7], image_std=[0.2, 0.5, 1]
    )
    for part in (model, processor):
        part.save_pretrained(tmp_path / "source")
    loaded = transom.load(converted_file(tmp_path / "source", target, tmp_path, context=None))
    pixels = np.random.default_rng(0).integers(0, 256, (16, 24, 3), np.uint8)
    expected = model(**processor(Image.fromarray(pixels), return_tensors="pt")).logits.detach().numpy()
    image = pixels.transpose(2, 0, 1)[None] if target == "onnx" else Image.fromarray(pixels)
    assert_close([loaded.predict({"image": image})["logits"]], [expected], 1e-4)
    assert json.loads(loaded.metadata["transom.labels"])["labels"] == ["cat", "dog"]
