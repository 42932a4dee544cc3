"""Seeded random PyTorch programs with flexible sizes, made of the pieces that go wrong in real models.

A program embeds its input as [batch, length, width], applies a few blocks that keep that form, and ends in a head.
"""

import math
import random

import torch
import torch.nn.functional as F
from torch import nn

LOWEST = torch.finfo(torch.float32).min
VOCABULARY = 3000


class Step(nn.Module):
    """`function(self, x, mask)`, with these modules and buffers."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            self.register_buffer(name, part) if isinstance(part, torch.Tensor) else setattr(self, name, part)

    def forward(self, x, mask):
        return self.function(self, x, mask)


def pure(function):
    return Step(lambda _, x, mask: function(x))


def along_length(function):
    """For what takes [batch, channels, length]."""
    return lambda x: function(x.transpose(1, 2)).transpose(1, 2)


def layer(module, channels_first=False):
    apply = (lambda self, x, _: along_length(self.inner)(x)) if channels_first else lambda self, x, _: self.inner(x)
    return Step(apply, inner=module)


def linear(rng, width):
    return layer(nn.Linear(width, width, bias=rng.random() < 0.7))


def convolution(rng, width):
    kernel = rng.choice([1, 3, 5])
    return layer(nn.Conv1d(width, width, kernel, padding=kernel // 2, groups=rng.choice([1, 1, width])), True)


def activation(rng, _):
    def tanh_gelu(x):
        return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))

    choices = [F.relu, F.gelu, F.silu, torch.tanh, torch.sigmoid, F.softplus, F.mish, F.elu, F.leaky_relu, tanh_gelu]
    return pure(rng.choice([*choices, lambda x: F.relu(x) ** 2, lambda x: x / (1 + x.abs())]))


def norm(rng, width):
    eps = rng.choice([1e-5, 1e-6, 1e-8, 1e-12])
    return rng.choice(
        [
            lambda: layer(nn.LayerNorm(width)),
            lambda: layer(nn.RMSNorm(width, eps)),
            lambda: layer(nn.GroupNorm(2, width), True),
            lambda: pure(lambda x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps)),
            lambda: pure(lambda x: F.normalize(x, dim=-1)),
            lambda: pure(lambda x: x / (x * x).sum(1, keepdim=True).add(1e-3).sqrt()),
            lambda: pure(lambda x: (x - x.mean(-1, keepdim=True)) / (x.std(-1, keepdim=True) + 1e-5)),
            lambda: pure(lambda x: (x - x.mean(1, keepdim=True)) / (x.var(1, False, True) + 1e-3).sqrt()),
        ]
    )()


def attention(rng, width):
    hidden, how, is_causal = rng.choice([-1e4, -1e9, LOWEST]), rng.choice(["add", "fill", "op"]), rng.random() < 0.5

    def attend(self, x, mask):
        query, key, value = self.project(self.norm(x)).chunk(3, -1)
        seen = mask[:, None, :].bool()
        if is_causal:
            seen = seen & torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).tril()
        if how == "op":
            return x + F.scaled_dot_product_attention(query, key, value, seen)
        scores = query @ key.transpose(1, 2) / math.sqrt(width)
        scores = scores + (~seen).to(x.dtype) * hidden if how == "add" else scores.masked_fill(~seen, hidden)
        return x + scores.softmax(-1) @ value

    return Step(attend, norm=nn.LayerNorm(width), project=nn.Linear(width, 3 * width))


def rotary(rng, width):
    def rotate(self, x, _):
        angles = (torch.arange(x.shape[1]) + offset).to(x.dtype)[:, None] @ self.frequencies[None]
        first, second = x.chunk(2, -1)
        return torch.cat(
            [first * angles.cos() - second * angles.sin(), first * angles.sin() + second * angles.cos()], 2
        )

    offset = rng.choice([0, 0, 1000])
    return Step(rotate, frequencies=1e4 ** -(torch.arange(0, width, 2) / width))


def gate(_, width):
    return Step(
        lambda self, x, _: x + F.silu(self.gate(x)) * self.up(x),
        gate=nn.Linear(width, width),
        up=nn.Linear(width, width),
    )


def spectral(rng, _):
    def low_pass(x):
        spectrum = torch.fft.rfft(x, dim=1)
        return torch.fft.irfft(spectrum / (1 + torch.arange(spectrum.shape[1]))[:, None], x.shape[1], dim=1)

    def log_power(x):
        power = torch.fft.fft(x, dim=-1).abs() ** 2
        return (power + power.mean(-1, keepdim=True) / 100).clamp(min=1e-10).log10()

    return pure(rng.choice([low_pass, log_power, lambda x: torch.fft.fft2(x).real / math.sqrt(x.shape[2])]))


def over_length(rng, _):
    def masked_mean(_, x, mask):
        weights = mask[..., None].to(x.dtype)
        return x + (x * weights).sum(1, keepdim=True) / weights.sum(1, keepdim=True).clamp(min=1e-9)

    return rng.choice(
        [
            lambda: Step(masked_mean),
            lambda: pure(lambda x: x.cumsum(1)),
            lambda: pure(lambda x: x.cumsum(1) / torch.arange(1, x.shape[1] + 1)[:, None]),
            lambda: pure(lambda x: x + x.sum(1, keepdim=True) / x.shape[1]),
            lambda: pure(lambda x: x + x.abs().sum(1, keepdim=True)),
            lambda: pure(lambda x: x @ (x.transpose(1, 2) @ x) / x.shape[1]),
            lambda: pure(lambda x: x - x.logsumexp(1, keepdim=True)),
            lambda: pure(along_length(lambda x: F.avg_pool1d(x, 3, 1, 1))),
            lambda: pure(along_length(lambda x: F.max_pool1d(x, 3, 1, 1))),
        ]
    )()


def rescale(rng, _):
    factor, offset = rng.choice([1e-3, 0.05, 20, 300]), rng.choice([5, 30])
    return pure(rng.choice([lambda x: x * factor, lambda x: x * factor, lambda x: x + offset]))


def steep(rng, _):
    return pure(
        rng.choice(
            [
                lambda x: x.square(),
                lambda x: (4 * x.tanh()).exp(),
                lambda x: x.sigmoid().clamp(1e-8, 1).log(),
                lambda x: x.log_softmax(-1),
                lambda x: (x.abs() + 1e-6).sqrt(),
                lambda x: torch.log1p(x * x),
                lambda x: torch.sin(30 * x.tanh()),
            ]
        )
    )


def size_branch(rng, _):
    limit = rng.choice([8, 20, 48])
    return pure(
        rng.choice(
            [
                lambda x: x * (limit / x.shape[1]) if x.shape[1] > limit else x,
                lambda x: x - x.mean(1, keepdim=True) / 2 if x.shape[1] % 2 == 0 else x,
                lambda x: x + x.mean(0) if x.shape[0] > 1 else x,
            ]
        )
    )


BLOCKS = {
    linear: 5, convolution: 3, activation: 5, norm: 5, attention: 3, rotary: 1, gate: 2, spectral: 2, over_length: 4,
    rescale: 2, steep: 3, size_branch: 1,
}  # fmt: skip


def head(rng, width):
    """Each gives a tuple. Where its last entry is positions, the first holds the scores that they are chosen by."""
    hidden = rng.choice([-1e9, LOWEST])
    functions = [
        lambda self, x, _: (x,),
        lambda self, x, _: (self.out(x),),
        lambda self, x, _: (self.out(x.mean(1)),),
        lambda self, x, _: (self.out(x).masked_fill(torch.arange(12) % 5 == 0, hidden),),
        lambda self, x, _: (torch.cat([640 * self.out(x)[..., :4].sigmoid(), x[..., :1].sigmoid()], -1),),
        lambda self, x, _: (F.cosine_similarity(x, x[:, :1] + 1, dim=-1), x.norm(dim=-1)),
        lambda self, x, _: (scores := self.out(x), scores.argmax(-1, keepdim=True)),
        lambda self, x, _: (scores := self.out(x).relu(), scores.topk(3).indices),
    ]
    return Step(rng.choice(functions), out=nn.Linear(width, 12))


class Program(nn.Module):
    def __init__(self, seed):
        super().__init__()
        rng = random.Random(seed)
        torch.manual_seed(seed)
        self.width = rng.choice([8, 16, 32, 64])
        self.table = None
        if rng.random() < 0.3:
            self.table = nn.Embedding(VOCABULARY, self.width)
            self.table.weight.data[rng.randrange(VOCABULARY), 3] = 400
        kinds = rng.choices(list(BLOCKS), list(BLOCKS.values()), k=rng.randint(1, 6))
        self.steps = nn.ModuleList([*(kind(rng, self.width) for kind in kinds), head(rng, self.width)])
        self.description = " ".join(kind.__name__ for kind in kinds)
        is_quadratic = attention in kinds or spectral in kinds
        self.lengths = (rng.choice([1, 2, 4]), rng.choice([64, 300] if is_quadratic else [64, 512, 3000]))
        self.batches = rng.choice([(1, 1), (2, 2), (1, 3)])
        self.has_example = rng.random() < 0.7
        self.eval()

    def forward(self, x, mask):
        x = x if self.table is None else self.table(x)
        for step in self.steps:
            x = step(x, mask)
        return x

    def inputs(self, batch, length, values=torch.randn):
        mask = (torch.arange(length) < torch.randint(length // 2 + 1, length + 1, (batch, 1))).int()
        if self.table is None:
            return values(batch, length, self.width), mask
        ids = torch.randint(VOCABULARY, (batch, length), dtype=torch.int32)
        ids[0, length // 3] = self.table.weight.abs().amax(1).argmax()
        return ids, mask
