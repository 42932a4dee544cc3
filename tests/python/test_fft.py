import pytest
import torch
from torch import fft, randn

import transom
from support import check, export

NORMS = [None, "ortho", "forward"]
FAMILIES = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]


def operand(name, x):
    return x if name in ("rfft", "ihfft") else torch.complex(x, x.flip(0) * 0.5)


@pytest.mark.parametrize("name", FAMILIES)
def test_one_axis_at_any_length(name):
    function = getattr(fft, name)

    def model(x):
        z = operand(name, x)
        by_norm = [function(z, norm=norm) for norm in NORMS]
        return *by_norm, function(z, n=7, dim=0), function(z, n=2, dim=1), function(z[0, 0])

    others = [(randn(3, 4, length),) for length in (5, 16, 31)]
    check(model, randn(3, 4, 10), ranges=[{2: (4, 64)}], others=others)


@pytest.mark.parametrize("name", FAMILIES)
def test_several_axes_at_any_size(name):
    two, many = getattr(fft, name + "2"), getattr(fft, name + "n")

    def model(x):
        z = operand(name, x)
        return two(z, norm="ortho"), many(z), many(z, s=(5, -1), dim=(0, 1), norm="forward"), many(z, dim=(2, 0))

    check(model, randn(3, 6, 10), ranges=[{1: (4, 32), 2: (4, 32)}], others=[(randn(3, 7, 9),), (randn(3, 4, 13),)])


@pytest.mark.parametrize("name", FAMILIES)
def test_fixed_odd_sizes(name):
    check(lambda x: getattr(fft, name + "n")(operand(name, x), s=(4, 9)), randn(2, 5, 7))


def test_lengths_taken_from_another_input():
    def model(x, y):
        return fft.irfftn(torch.complex(x, x), s=y.shape), fft.fft(x, n=y.shape[1])

    # PyTorch's export fixes which of two lengths is the longer.
    ranges = [{2: (2, 6)}, {0: (4, 10), 1: (14, 30)}]
    check(model, randn(2, 3, 5), randn(5, 16), ranges=ranges, others=[(randn(2, 3, 4), randn(7, 21))])


@pytest.mark.parametrize("length", [4096, 3 * 1031, 4099])
def test_long_fixed_lengths(length, tmp_path):
    def model(x):
        return fft.rfft(x), fft.irfft(fft.rfft(x) * 2, n=length), fft.ifft(x, norm="ortho")

    check(model, randn(2, length), dialects=("default",))
    transom.convert(export(model, randn(2, length)), convert_to="onnx").save(tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").stat().st_size < length**2 / 4


def test_long_flexible_lengths():
    def model(x):
        spectrum = fft.rfft(x)
        return spectrum, fft.irfft(spectrum * 2, n=x.shape[1]), fft.ifft(x, norm="ortho")

    others = [(randn(2, length),) for length in (5, 10007, 100003)]
    check(model, randn(2, 3000), ranges=[{1: (4, 500_000)}], others=others, dialects=("default",))


def test_helpers():
    def model(x):
        n = x.shape[1]
        return fft.fftshift(x), fft.ifftshift(x, dim=1), fft.fftfreq(n, d=0.5) * x, fft.rfftfreq(n)

    check(model, randn(3, 8))
    check(model, randn(4, 7))
    check(lambda x: (fft.fftshift(x), fft.ifftshift(x)), randn(8), ranges=[{0: (4, 32)}], others=[(randn(11),)])


def test_integer_and_double_operands():
    check(lambda n, x: (fft.fft(n), fft.rfft(x)), torch.arange(6), randn(7).double())


def test_the_window_envelope_of_a_fixed_length_is_folded():
    def model(x):
        window = torch.hann_window(256)
        return torch.istft(torch.stft(x, 256, 64, window=window, return_complex=True), 256, 64, window=window)

    check(model, torch.randn(1, 4096), dialects=["default"])
