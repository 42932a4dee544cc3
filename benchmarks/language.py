"""Writes SmolLM2-135M as the files that decoding is timed on."""

from pathlib import Path
from typing import Any

import torch
import transformers

from benchmarks.pretrained import NAME


class _WithCache(torch.nn.Module):
    """Has the inputs and outputs of Optimum's files."""

    def __init__(self) -> None:
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).eval()
        # Otherwise the head is a transposition of the embedding, which ONNX Runtime's quantizer passes over.
        self.model.lm_head.weight = torch.nn.Parameter(self.model.lm_head.weight.clone())

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, *past: torch.Tensor) -> Any:
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        logits = self.model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def torch_onnx(result: Path) -> None:
    model = _WithCache().eval()
    places = [f"{layer}.{kind}" for layer in range(model.model.config.num_hidden_layers) for kind in ("key", "value")]
    new = torch.ones(1, 3, dtype=torch.int64)
    example = new, torch.ones(1, 8, dtype=torch.int64), new.cumsum(1) + 4, *(torch.zeros(1, 3, 5, 64) for _ in places)
    pasts = [f"past_key_values.{place}" for place in places]
    axes = {"input_ids": {1: "new"}, "attention_mask": {1: "all"}, "position_ids": {1: "new"}}
    torch.onnx.export(
        model,
        example,
        result,
        input_names=[*axes, *pasts],
        output_names=["logits", *(f"present.{place}" for place in places)],
        dynamic_axes=axes | {name: {2: "past"} for name in pasts},
        dynamo=False,
    )


def transom(result: Path) -> None:
    from transom import from_pretrained

    from_pretrained(NAME, context=2048, weight_bits=4).save(result)


def gguf(result: Path) -> None:
    """In Q4_0, which is four bits in blocks of 32. Only its speed is used, so it has no tokenizer."""
    import gguf

    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    config, writer = model.config, gguf.GGUFWriter(result, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names, kind = (
        gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers),
        gguf.GGMLQuantizationType.Q4_0,
    )
    for name, weight in model.named_parameters():
        own, array = names.get_name(name, try_suffixes=[".weight"]), weight.detach().numpy()
        if array.ndim == 2:
            writer.add_tensor(own, gguf.quantize(array, kind), raw_dtype=kind)
        else:
            writer.add_tensor(own, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
