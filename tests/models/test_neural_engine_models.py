"""Many architectures, and pretrained models, converted for the Neural Engine."""

import sys
from pathlib import Path

import pytest
import torch
import transformers as hf
from test_generating_models import ARCHITECTURES as GENERATING

import transom

sys.path.append(str(Path(__file__).parents[1] / "python"))
from engine_support import WIDTHS, expect_one_region, for_engine, on_tensor, on_text
from language_models import expect_likeliest, greedy, seeded

TEXT = WIDTHS | {"vocab_size": 300}
GROUPED = TEXT | {"num_key_value_heads": 2, "pad_token_id": 0}
IMAGES = WIDTHS | {"image_size": 64}
SPEECH = WIDTHS | {"conv_dim": (32,) * 7}
ROTARY_SPEECH = SPEECH | {"position_embeddings_type": "rotary"}


def decoder(config):
    return on_text(hf.AutoModelForCausalLM.from_config(config), use_cache=False)


def encoder(config):
    return on_text(hf.AutoModel.from_config(config))


def vision(config, side=64):
    return on_tensor(hf.AutoModel.from_config(config), 1, 3, side, side)


ARCHITECTURES = {
    "roberta": lambda: encoder(hf.RobertaConfig(**TEXT)),
    "mpnet": lambda: encoder(hf.MPNetConfig(**TEXT)),
    "modernbert": lambda: encoder(hf.ModernBertConfig(pad_token_id=0, local_attention=8, **TEXT)),
    "clip text": lambda: on_text(hf.CLIPTextModelWithProjection(hf.CLIPTextConfig(eos_token_id=2, **TEXT))),
    "t5 encoder": lambda: on_text(hf.T5EncoderModel(hf.T5Config(vocab_size=300, d_model=64, d_ff=96, num_layers=2))),
    "gpt2": lambda: decoder(hf.GPT2Config(vocab_size=300, n_embd=64, n_layer=2, n_head=4)),
    "gptj": lambda: decoder(hf.GPTJConfig(vocab_size=300, n_embd=64, n_layer=2, n_head=4, rotary_dim=8)),
    "bloom": lambda: decoder(hf.BloomConfig(vocab_size=300, hidden_size=64, n_layer=2, n_head=4)),
    "gemma2": lambda: decoder(hf.Gemma2Config(head_dim=16, attn_implementation="eager", **GROUPED)),
    "qwen3": lambda: decoder(hf.Qwen3Config(head_dim=16, **GROUPED)),
    "phi": lambda: decoder(hf.PhiConfig(**GROUPED)),
    "swin": lambda: vision(hf.SwinConfig(image_size=64, embed_dim=32, depths=[2, 2], num_heads=[2, 4], window_size=4)),
    "convnext": lambda: vision(hf.ConvNextConfig(hidden_sizes=[16, 32, 48, 64], depths=[1, 1, 1, 1])),
    "dinov2": lambda: vision(hf.Dinov2Config(**IMAGES | {"image_size": 56}), 56),
    "segformer": lambda: vision(hf.SegformerConfig(depths=[1, 1, 1, 1])),
    "resnet": lambda: vision(hf.ResNetConfig(hidden_sizes=[16, 32, 48, 64], depths=[1, 1, 1, 1])),
    "wav2vec2": lambda: on_tensor(hf.Wav2Vec2Model(hf.Wav2Vec2Config(**SPEECH)), 1, 240000),
    "conformer": lambda: on_tensor(hf.AutoModel.from_config(hf.Wav2Vec2ConformerConfig(**ROTARY_SPEECH)), 1, 16000),
}


@pytest.mark.parametrize("target", ["mlprogram", "coreai"])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_architecture(name, target):
    torch.manual_seed(0)
    expect_one_region(for_engine(*ARCHITECTURES[name](), convert_to=target).report.placement)


@pytest.mark.parametrize("name", ["t5", "bart", "bloom", "mistral", "gemma3", "gpt_neox", "opt"])
def test_generating_architecture(name):
    model = seeded(GENERATING[name]())
    converted = transom.from_pretrained(model, context=64, optimize_for="neural_engine")
    for placement in converted.report.placements:
        expect_one_region(placement)
    prompt = list(range(5, 45))
    expect_likeliest(model, prompt, converted.generate(input_ids=prompt, max_new_tokens=4))


def test_distilbert(tmp_path):
    model, _ = on_text(hf.AutoModel.from_pretrained("distilbert/distilbert-base-uncased"))
    tokenizer = hf.AutoTokenizer.from_pretrained("distilbert/distilbert-base-uncased")
    text = tokenizer("The river ran high all spring.", padding="max_length", max_length=128, return_tensors="pt")
    converted = for_engine(model, (text.input_ids.int(), text.attention_mask.int()))
    converted.save(tmp_path / "m.mlpackage")
    expect_one_region(converted.report.placement)


def test_whispers_encoder(tmp_path):
    model, _ = on_tensor(hf.AutoModel.from_pretrained("openai/whisper-tiny").encoder, 1, 80, 3000)
    converted = for_engine(model, (torch.rand(1, 80, 3000) * 2 - 1,))
    converted.save(tmp_path / "m.mlpackage")
    expect_one_region(converted.report.placement)


def test_a_chat_model(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    converted = transom.from_pretrained(name, context=512, optimize_for="neural_engine")
    converted.save(tmp_path / "m.mlpackage")
    for placement in converted.report.placements:
        expect_one_region(placement)
    prompt = hf.AutoTokenizer.from_pretrained(name)("The sky is blue, and the grass is green. " * 9).input_ids
    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    assert list(converted.generate(input_ids=prompt, max_new_tokens=24)) == greedy(model, prompt, 24)
