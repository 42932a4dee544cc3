"""Makes inpainter.pt2: a small Fourier inpainting network that takes images of any size.

It follows the idea of LaMa (Suvorov et al. 2022) at a toy scale, and is trained for a minute to fill rectangles in
smooth synthetic images. Needs PyTorch.
"""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTH = 24


def conv_norm_relu(channels_in: int, channels_out: int, size: int, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(channels_in, channels_out, size, stride, size // 2, padding_mode="reflect", bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(channels_out), nn.ReLU(inplace=True))


class SpectralBlock(nn.Module):
    """Adds a local convolution and one over the spectrum, which sees the whole image at once."""

    def __init__(self) -> None:
        super().__init__()
        self.local = conv_norm_relu(WIDTH, WIDTH, 3)
        self.spectral = conv_norm_relu(2 * WIDTH, 2 * WIDTH, 1)

    def forward(self, x: Tensor) -> Tensor:
        spectrum = torch.fft.rfft2(x, norm="ortho")
        real, imag = self.spectral(torch.cat([spectrum.real, spectrum.imag], dim=1)).chunk(2, dim=1)
        mixed: Tensor = x + self.local(x) + torch.fft.irfft2(torch.complex(real, imag), s=x.shape[-2:], norm="ortho")
        return mixed


class Inpainter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encode = conv_norm_relu(4, WIDTH, 5)
        self.blocks = nn.Sequential(SpectralBlock(), SpectralBlock())
        self.decode = nn.Conv2d(WIDTH, 3, 3, padding=1, padding_mode="reflect")

    def forward(self, image: Tensor, mask: Tensor) -> Tensor:
        hole = mask > 0.5
        known = torch.cat([image.masked_fill(hole, 0), hole.float()], dim=1)
        return torch.where(hole, self.decode(self.blocks(self.encode(known))).sigmoid(), image)


def scenes(count: int, height: int, width: int) -> tuple[Tensor, Tensor]:
    images = F.interpolate(torch.rand(count, 3, 4, 4), (height, width), mode="bicubic").clamp(0, 1)
    masks = torch.zeros(count, 1, height, width)
    for mask in masks:
        top, left = (int(torch.randint(size - 12, ())) for size in (height, width))
        mask[:, top : top + 12, left : left + 12] = 1
    return images, masks


def trained() -> Inpainter:
    model = Inpainter()
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    for _ in range(400):
        images, masks = scenes(8, 32, 32)
        optimizer.zero_grad()
        F.l1_loss(model(images, masks), images).backward()
        optimizer.step()
    optimizer.zero_grad()
    return model.eval()


def main() -> None:
    torch.manual_seed(0)
    sizes = dict.fromkeys((2, 3), torch.export.Dim.DYNAMIC(min=16, max=1024))
    program = torch.export.export(trained(), scenes(1, 48, 64), dynamic_shapes=(sizes, sizes))
    # Stack traces hold paths of the machine that exports.
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    torch.export.save(program, Path(__file__).with_name("inpainter.pt2"))


if __name__ == "__main__":
    main()
