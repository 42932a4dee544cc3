"""The benchmark's architectures that torchvision and transformers do not have."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def mirrored(source: int, result: int, size: int, stride: int = 1, bias: bool = False) -> nn.Conv2d:
    return nn.Conv2d(source, result, size, stride, padding=size // 2, padding_mode="reflect", bias=bias)


def with_batch_norm(layer: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    return nn.Sequential(layer, nn.BatchNorm2d(layer.out_channels), nn.ReLU())


def with_instance_norm(layer: nn.Conv2d) -> nn.Sequential:
    return nn.Sequential(layer, nn.InstanceNorm2d(layer.out_channels, affine=True))


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        change = x
        for layer in self:
            change = layer(change)
        return x + change


def style_transfer() -> nn.Module:
    """The transformation network of Johnson et al. (2016), which enlarges by repeating pixels."""

    def unit(source: int, result: int, size: int = 3, stride: int = 1) -> nn.Sequential:
        return with_instance_norm(mirrored(source, result, size, stride, bias=True))

    layers: list[nn.Module] = []
    for settings in ((3, 32, 9, 1), (32, 64, 3, 2), (64, 128, 3, 2)):
        layers += [unit(*settings), nn.ReLU()]
    layers += [Residual(unit(128, 128), nn.ReLU(), unit(128, 128)) for _ in range(5)]
    for channels in (128, 64):
        layers += [nn.Upsample(scale_factor=2), unit(channels, channels // 2), nn.ReLU()]
    return nn.Sequential(*layers, mirrored(32, 3, 9, bias=True), nn.Tanh())


class SpectralTransform(nn.Module):
    """Halves the channels, mixes them at each frequency, and restores them."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.squeeze = with_batch_norm(nn.Conv2d(channels, channels // 2, 1, bias=False))
        self.per_frequency = with_batch_norm(nn.Conv2d(channels, channels, 1, bias=False))
        self.expand = nn.Conv2d(channels // 2, channels, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x = self.squeeze(x)
        batch, channels, height, width = x.shape
        spectrum = torch.view_as_real(torch.fft.rfft2(x, norm="ortho"))
        interleaved = spectrum.movedim(-1, 2).reshape(batch, 2 * channels, height, -1)
        real, imaginary = self.per_frequency(interleaved).reshape(batch, channels, 2, height, -1).unbind(2)
        filtered = torch.fft.irfft2(torch.complex(real, imaginary), s=(height, width), norm="ortho")
        result: Tensor = self.expand(x + filtered)
        return result


Branches = tuple[Tensor, Tensor]
LOCAL, GLOBAL = 128, 384


class FastFourierConvolution(nn.Module):
    """Updates a local branch and a global one, each from both (Chi et al. 2020)."""

    def __init__(self) -> None:
        super().__init__()
        self.to_local = nn.ModuleList([mirrored(LOCAL, LOCAL, 3), mirrored(GLOBAL, LOCAL, 3)])
        self.to_global = nn.ModuleList([mirrored(LOCAL, GLOBAL, 3), SpectralTransform(GLOBAL)])
        self.norms = nn.ModuleList([nn.BatchNorm2d(LOCAL), nn.BatchNorm2d(GLOBAL)])

    def forward(self, branches: Branches) -> Branches:
        local, wide = (paths[0](branches[0]) + paths[1](branches[1]) for paths in (self.to_local, self.to_global))
        return F.relu(self.norms[0](local)), F.relu(self.norms[1](wide))


class BigLama(nn.Module):
    """The generator of Suvorov et al. (2022), with 51 million weights. Sides are multiples of 8."""

    def __init__(self) -> None:
        super().__init__()
        steps = list(itertools.pairwise((64, 128, 256, LOCAL + GLOBAL)))
        shrink = [mirrored(4, 64, 7), *(mirrored(few, many, 3, stride=2) for few, many in steps)]
        grow = [nn.ConvTranspose2d(many, few, 3, stride=2, padding=1, output_padding=1) for few, many in steps[::-1]]
        self.encoder = nn.Sequential(*map(with_batch_norm, shrink))
        self.trunk = nn.ModuleList(nn.Sequential(FastFourierConvolution(), FastFourierConvolution()) for _ in range(18))
        self.decoder = nn.Sequential(*map(with_batch_norm, grow), mirrored(64, 3, 7, bias=True), nn.Sigmoid())

    def forward(self, image: Tensor, mask: Tensor) -> Tensor:
        known = image * (1 - mask)
        encoded = self.encoder(torch.cat([known, mask], dim=1))
        branches = encoded[:, :LOCAL], encoded[:, LOCAL:]
        for block in self.trunk:
            changes = block(branches)
            branches = branches[0] + changes[0], branches[1] + changes[1]
        painted: Tensor = self.decoder(torch.cat(branches, dim=1))
        return known + mask * painted


class SpeechDenoiser(nn.Module):
    """Two LSTM layers predict a complex gain for each bin of the short-time spectrum."""

    FRAME, HOP, BINS = 512, 128, 257
    taper: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("taper", torch.hann_window(self.FRAME))
        self.lstm = nn.LSTM(self.BINS, 256, num_layers=2, batch_first=True)
        self.gain = nn.Sequential(nn.Linear(256, 2 * self.BINS), nn.Tanh())

    def forward(self, noisy: Tensor) -> Tensor:
        frames = torch.stft(noisy, self.FRAME, self.HOP, window=self.taper, return_complex=True)
        gain = self.gain(self.lstm(torch.log1p(frames.abs()).mT)[0]).mT
        frames = frames * torch.complex(gain[:, : self.BINS], gain[:, self.BINS :])
        return torch.istft(frames, self.FRAME, self.HOP, window=self.taper, length=noisy.shape[1])


class HiddenStates(nn.Module):
    """A text encoder of transformers, with tensors for arguments and result."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        states: Tensor = self.encoder(input_ids=tokens, attention_mask=mask).last_hidden_state
        return states


class TextClassifier(nn.Module):
    """Four encoder layers of width 256. It has no dropout, so that two trainers can agree."""

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(1000, 256)
        self.places = nn.Parameter(torch.randn(128, 256))
        layers = (nn.TransformerEncoderLayer(256, 4, 1024, 0.0, "gelu", batch_first=True) for _ in range(4))
        self.encoder = nn.Sequential(*layers)
        self.head = nn.Linear(256, 10)

    def forward(self, tokens: Tensor) -> Tensor:
        scores: Tensor = self.head(self.encoder(self.words(tokens) + self.places).mean(dim=1))
        return scores


class Field(nn.Module):
    """One field of what a model returns for its keyword arguments."""

    def __init__(self, model: nn.Module, field: str, keywords: list[str]) -> None:
        super().__init__()
        self.model, self.field, self.keywords = model, field, keywords

    def forward(self, *inputs: Tensor) -> Tensor:
        result: Tensor = self.model(**dict(zip(self.keywords, inputs, strict=True)))[self.field]
        return result


class SpectralMixer(nn.Module):
    """Mixes the channels of the lowest frequencies, each with a complex matrix of its own."""

    def __init__(self, width: int, modes: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(2, width, width, 2 * modes, modes) / width)
        self.local, self.modes = nn.Conv2d(width, width, 1), modes

    def forward(self, x: Tensor) -> Tensor:
        spectrum, modes = torch.fft.rfft2(x), self.modes
        low = torch.cat([spectrum[..., :modes, :modes], spectrum[..., -modes:, :modes]], 2)
        parts = [torch.einsum("bixy,pioxy->pboxy", part, self.weight) for part in (low.real, low.imag)]
        mixed = torch.stack([parts[0][0] - parts[1][1], parts[0][1] + parts[1][0]], -1)
        gap = mixed.new_zeros(*x.shape[:2], x.shape[2] - 2 * modes, modes, 2)
        whole = torch.view_as_complex(torch.cat([mixed[:, :, :modes], gap, mixed[:, :, modes:]], 2))
        return nn.functional.gelu(torch.fft.irfft2(whole, x.shape[2:]) + self.local(x))


class NeuralOperator(nn.Module):
    def __init__(self, width: int = 32, modes: int = 12) -> None:
        super().__init__()
        mixers = (SpectralMixer(width, modes) for _ in range(4))
        self.layers = nn.Sequential(nn.Conv2d(3, width, 1), *mixers, nn.Conv2d(width, 1, 1))

    def forward(self, field: Tensor) -> Tensor:
        result: Tensor = self.layers(field)
        return result


class UNet(nn.Module):
    """Gives each pixel one of four classes."""

    def __init__(self) -> None:
        super().__init__()

        def block(source: int, result: int) -> nn.Module:
            layers = (nn.Conv2d(width, result, 3, padding=1, bias=False) for width in (source, result))
            return nn.Sequential(*map(with_batch_norm, layers))

        self.down = nn.ModuleList([block(3, 16), block(16, 32), block(32, 64)])
        self.enlarge = nn.ModuleList([nn.ConvTranspose2d(64, 32, 2, 2), nn.ConvTranspose2d(32, 16, 2, 2)])
        self.up = nn.ModuleList([block(64, 32), block(32, 16)])
        self.head = nn.Conv2d(16, 4, 1)

    def forward(self, x: Tensor) -> Tensor:
        levels: list[Tensor] = []
        for layer in self.down:
            levels.append(layer(nn.functional.max_pool2d(levels[-1], 2) if levels else x))
        x = levels.pop()
        for enlarge, layer in zip(self.enlarge, self.up, strict=True):
            x = layer(torch.cat([enlarge(x), levels.pop()], 1))
        result: Tensor = self.head(x)
        return result
