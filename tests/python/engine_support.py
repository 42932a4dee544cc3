"""What the tests of the Neural Engine share."""

import torch
import transformers as hf
from torch import nn

import transom

WIDTHS = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_hidden_layers": 2}


class Wrapped(nn.Module):
    def __init__(self, forward, **parts):
        super().__init__()
        self.function = forward
        for name, part in parts.items():
            self.add_module(name, part)
        self.eval()

    def forward(self, *inputs):
        return self.function(self, *inputs)


def on_text(model, batch=1, **options):
    ids = torch.randint(3, 200, (batch, 32), dtype=torch.int32)
    mask = (torch.arange(32) < 25).int().expand(batch, -1).contiguous()
    return Wrapped(lambda self, ids, mask: self.model(ids, attention_mask=mask, **options)[0], model=model), (ids, mask)


def on_tensor(model, *shape):
    return Wrapped(lambda self, x: self.model(x)[0], model=model), (torch.randn(shape),)


def llama(**settings):
    config = hf.LlamaConfig(**{"vocab_size": 300, "num_key_value_heads": 2, **WIDTHS, **settings})
    return on_text(hf.LlamaForCausalLM(config), use_cache=False)


def for_engine(model, example, **options):
    return transom.convert(model, example_inputs=example, optimize_for="neural_engine", **options)


def expect_one_region(placement):
    newest = placement.chips[-1]
    assert (newest.regions, newest.share > 0.99, placement.convolution_share > 0.99) == (1, True, True), str(placement)
