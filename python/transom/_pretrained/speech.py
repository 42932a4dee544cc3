"""The front ends of speech models, which transformers computes outside them, as modules that go into the file."""

from __future__ import annotations

from typing import Any

import torch

from transom._core import Error

_LONGEST_SECONDS = 30


class LogMel(torch.nn.Module):
    """Whisper's features, of audio that is padded with silence to a fixed length."""

    def __init__(self, extractor: Any) -> None:
        super().__init__()
        self.length, self.hop = extractor.n_samples, extractor.hop_length
        self.window = torch.nn.Buffer(torch.hann_window(extractor.n_fft))
        self.filters = torch.nn.Buffer(torch.as_tensor(extractor.mel_filters, dtype=torch.float32).T.contiguous())

    def forward(self, audio: torch.Tensor) -> torch.Tensor:
        padded = torch.nn.functional.pad(audio, (0, self.length - audio.shape[1]))
        spectrum = torch.stft(padded, len(self.window), self.hop, window=self.window, return_complex=True)
        power = torch.view_as_real(spectrum[..., :-1]).square().sum(-1)
        levels = (self.filters @ power).clamp(min=1e-10).log10()
        return (torch.maximum(levels, levels.amax((1, 2), keepdim=True) - 8) + 4) / 4


class Waveform(torch.nn.Module):
    def __init__(self, extractor: Any) -> None:
        super().__init__()
        self.length = _LONGEST_SECONDS * extractor.sampling_rate
        self.normalizes = getattr(extractor, "do_normalize", False)

    def forward(self, audio: torch.Tensor) -> torch.Tensor:
        if not self.normalizes:
            return audio
        return (audio - audio.mean(1, keepdim=True)) * torch.rsqrt(audio.var(1, correction=0, keepdim=True) + 1e-7)


def front_end(extractor: Any) -> LogMel | Waveform:
    """It is only returned if it gives what `extractor` does."""
    has_mels = all(hasattr(extractor, name) for name in ("mel_filters", "n_samples", "n_fft", "hop_length"))
    module = LogMel(extractor) if has_mels else Waveform(extractor)
    audio = voiced_sound(extractor.sampling_rate, extractor.sampling_rate, 0.3)
    prepared = extractor(audio[0].numpy(), sampling_rate=extractor.sampling_rate, return_tensors="pt")
    theirs, ours = prepared[extractor.model_input_names[0]], module(audio)
    if theirs.shape != ours.shape or not torch.allclose(theirs.float(), ours, atol=1e-3):
        raise Error(
            f"the features of a {type(extractor).__name__} are neither Whisper's log-mel nor the waveform; compute "
            "them in a module of your own, and use convert"
        )
    return module.eval()


def voiced_sound(length: int, rate: int, peak: float) -> torch.Tensor:
    """Stands in for speech: syllables of a gliding pitch with falling harmonics, over faint noise."""
    time = torch.arange(length, dtype=torch.float64) / rate
    phase = 2 * torch.pi * (130 * time + 4 * torch.sin(5 * time))
    voice = sum(torch.sin(n * phase) * (1 + torch.sin(n * 0.7 + 9 * time)) / n for n in range(1, 25))
    noise = torch.randn(length, generator=torch.Generator().manual_seed(0))
    sound = voice * torch.sin(11 * time).clamp(min=0) + 0.01 * noise
    return (peak * sound / sound.abs().max()).float()[None]
