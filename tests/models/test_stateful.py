"""Generates text from a package that keeps its key-value cache as state. See scripts/test-models."""

import numpy as np
import torch
import transformers as hf

import transom as ct

NAME = "distilbert/distilgpt2"
CONTEXT = 32


class SliceCache:
    """What an attention layer asks of a cache, on buffers of a fixed length."""

    def __init__(self, keys, values, begin, end):
        self.keys, self.values, self.begin, self.end = keys, values, begin, end

    def update(self, keys, values, layer, *_, **__):
        self.keys[layer, :, :, self.begin : self.end] = keys
        self.values[layer, :, :, self.begin : self.end] = values
        return self.keys[layer, :, :, : self.end], self.values[layer, :, :, : self.end]


class Stateful(torch.nn.Module):
    """The length of the mask says how many tokens there are in all."""

    def __init__(self, model):
        super().__init__()
        self.model, config = model, model.config
        self.cache_shape = (config.n_layer, 1, config.n_head, CONTEXT, config.n_embd // config.n_head)
        self.register_buffer("keys", torch.zeros(self.cache_shape))
        self.register_buffer("values", torch.zeros(self.cache_shape))

    def forward(self, ids, mask):
        end = mask.shape[-1]
        cache = SliceCache(self.keys, self.values, end - ids.shape[-1], end)
        body = self.model.transformer
        x = body.wte(ids) + body.wpe(torch.arange(cache.begin, end))
        for block in body.h:
            x = block(x, past_key_values=cache, attention_mask=mask)
        return self.model.lm_head(body.ln_f(x[:, -1]))


def causal_mask(count, end):
    return np.triu(np.full((1, 1, count, end), -np.inf, np.float32), end - count + 1)


def test_distilgpt2_generates_pytorchs_greedy_tokens(tmp_path):
    model = hf.AutoModelForCausalLM.from_pretrained(NAME).eval()
    prompt = hf.AutoTokenizer.from_pretrained(NAME)("The capital of France is", return_tensors="pt").input_ids
    expected = model.generate(prompt, max_new_tokens=16, do_sample=False)[0].tolist()

    stateful, length = Stateful(model).eval(), prompt.shape[1]
    count, end = ct.RangeDim(1, CONTEXT, default=1), ct.RangeDim(1, CONTEXT, default=1)
    converted = ct.convert(
        stateful,
        example_inputs=(prompt, torch.from_numpy(causal_mask(length, length + 3))),
        inputs=[ct.TensorType("ids", (1, count), np.int32), ct.TensorType("mask", (1, 1, count, end))],
        outputs=[ct.TensorType("logits")],
        states=[ct.StateType(ct.TensorType(shape=stateful.cache_shape), name=name) for name in ("keys", "values")],
    )
    print(converted.report)
    converted.save(tmp_path / "gpt2.mlpackage")

    package = ct.models.MLModel(tmp_path / "gpt2.mlpackage")
    state, tokens = package.make_state(), prompt[0].tolist()
    fresh = list(tokens)
    while len(tokens) < len(expected):
        feed = {"ids": np.array([fresh]), "mask": causal_mask(len(fresh), len(tokens))}
        fresh = [int(package.predict(feed, state=state)["logits"].argmax())]
        tokens += fresh
    assert tokens == expected
