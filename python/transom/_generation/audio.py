"""Sound as the samples that a speech model takes."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from transom._core import Error
from transom._generation.sampling import expect_count


def mono_samples(audio: Any, given_rate: int | None, rate: int, most: int) -> NDArray[np.float32]:
    """`audio` is a file, or floats from -1 to 1 at `given_rate`, which by default is the model's `rate`."""
    expect_count("sample_rate", given_rate, 1)
    if isinstance(audio, (str, os.PathLike)):
        if given_rate is not None:
            raise Error("sample_rate only applies to an array, since a file has its own")
        samples, own_rate = _read(Path(audio), most / rate)
    else:
        samples, own_rate = np.asarray(audio), given_rate or rate
        if samples.ndim != 1 or samples.dtype.kind != "f":
            raise Error(f"audio must be a file, or one row of floats from -1 to 1, not {samples.dtype}{samples.shape}")
    length = round(len(samples) * rate / own_rate)
    if length == 0 or not np.isfinite(samples).all():
        raise Error("the audio is empty" if length == 0 else "the audio has samples that are not finite")
    if length > most:
        raise Error(f"the audio is longer than the {most / rate:g} seconds that the model takes; cut it into parts")
    if own_rate != rate:
        # Cutting or extending the spectrum is an ideal low-pass filter.
        samples = np.fft.irfft(np.fft.rfft(samples), length) * (length / len(samples))
    return samples.astype(np.float32)


def _read(path: Path, most_seconds: float) -> tuple[NDArray[Any], int]:
    """Reads only enough to tell that a file is too long."""
    import soundfile

    try:
        with path.open("rb") as stream, soundfile.SoundFile(stream) as file:
            frames = file.read(int((most_seconds + 1) * file.samplerate), always_2d=True)
            return frames.mean(1), file.samplerate
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    except soundfile.LibsndfileError as error:
        raise Error(f"{path} cannot be read as WAV, AIFF, CAF, FLAC, Ogg or MP3: {error.error_string}") from None
