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
