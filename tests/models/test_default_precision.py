"""Pretrained models at default settings, on inputs that their conversion did not see."""

import subprocess
from pathlib import Path

import numpy as np
import scipy.io.wavfile
import scipy.signal
import torch
import torch.nn.functional as F
import transformers
from torch import nn

import transom

SENTENCE = "Good morning. The weather is very nice today, and we are going to the park."


class Logits(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids):
        return self.model(input_ids, use_cache=False).logits


def test_smollm2_keeps_its_perplexity_without_a_sample(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = Logits(transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)).eval()
    length = transom.RangeDim(1, 512, default=16)
    converted = transom.convert(model, inputs=[transom.TensorType(shape=(1, length), dtype=np.int32)])
    converted.save(package := tmp_path / "model.mlpackage")
    print(converted.report)

    prose = Path(__file__).with_name("prose.txt").read_text()
    ids = transformers.AutoTokenizer.from_pretrained(name)(prose, return_tensors="pt").input_ids[:, :512]
    assert ids.shape == (1, 512)
    with torch.no_grad():
        (logits,) = converted.predict({"input_ids": ids}).values()
        actual, expected = (F.cross_entropy(x[0, :-1], ids[0, 1:]).exp() for x in (torch.tensor(logits), model(ids)))
    size = sum(file.stat().st_size for file in package.rglob("*") if file.is_file())
    bytes_per_weight = size / sum(weight.numel() for weight in model.parameters())
    print(f"perplexity {actual:.3f}, and {expected:.3f} in PyTorch; {bytes_per_weight:.3f} bytes a weight")
    assert abs(actual / expected - 1) < 0.005
    assert bytes_per_weight <= 2.1


class Listener(nn.Module):
    """Whisper's encoder, from 30 seconds of audio."""

    def __init__(self, whisper, features):
        super().__init__()
        self.encoder = whisper.model.encoder
        self.register_buffer("window", torch.hann_window(features.n_fft))
        self.register_buffer("banks", torch.tensor(features.mel_filters.T, dtype=torch.float32).contiguous())

    def forward(self, audio):
        power = torch.stft(audio, 400, 160, window=self.window, return_complex=True)[..., :-1].abs() ** 2
        level = (self.banks @ power).clamp(min=1e-10).log10()
        return self.encoder((torch.maximum(level, level.max() - 8) + 4) / 4).last_hidden_state


class Writer(nn.Module):
    def __init__(self, whisper):
        super().__init__()
        self.decoder, self.head = whisper.model.decoder, whisper.proj_out

    def forward(self, ids, heard):
        return self.head(self.decoder(ids, encoder_hidden_states=heard, use_cache=False).last_hidden_state[:, -1])


def spoken(sentence, folder):
    subprocess.run(["espeak-ng", "-s", "140", "-w", folder / "speech.wav", sentence], check=True)
    rate, samples = scipy.io.wavfile.read(folder / "speech.wav")
    audio = torch.tensor(scipy.signal.resample_poly(samples / 32768, 16000, rate), dtype=torch.float32)
    return F.pad(audio, (0, 480_000 - len(audio)))[None]


def test_whisper_with_its_log_mel_hears_quiet_speech(tmp_path):
    whisper = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny").eval()
    processor = transformers.WhisperProcessor.from_pretrained("openai/whisper-tiny")
    listener, writer = Listener(whisper, processor.feature_extractor).eval(), Writer(whisper).eval()
    tokens = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>", "<|endoftext|>"]
    *prompt, end = processor.tokenizer.convert_tokens_to_ids(tokens)

    def transcribe(listen, write, audio):
        heard, ids = listen(audio), list(prompt)
        while ids[-1] != end and len(ids) < 64:
            ids.append(int(write(torch.tensor([ids]), heard).argmax()))
        return processor.tokenizer.decode(ids, skip_special_tokens=True)

    def as_function(model):
        print(model.report)
        return lambda *inputs: next(iter(model.predict(dict(zip(model.input_names, inputs, strict=True))).values()))

    ids = transom.TensorType(shape=(1, transom.RangeDim(1, 64, default=8)), dtype=np.int32)
    listen = as_function(transom.convert(listener, inputs=[transom.TensorType(shape=(1, 480_000))]))
    write = as_function(transom.convert(writer, inputs=[ids, transom.TensorType(shape=(1, 1500, 384))]))
    audio = spoken(SENTENCE, tmp_path)
    for decibels in (0, -20, -40):
        quieter = audio * 10 ** (decibels / 20)
        with torch.no_grad():
            actual, expected = transcribe(listen, write, quieter), transcribe(listener, writer, quieter)
        print(f"{decibels} dB:{actual}")
        assert "morning" in expected
        assert actual == expected
