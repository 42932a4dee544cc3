"""Converts further architectures from timm and transformers, small and with seeded weights."""

import pytest
import timm
import torch
import transformers as hf
from judge import expect_match, size

BATCH = size(1, 4, 2, "batch")
FLEXIBLE = (BATCH, 3, size(64, 512, 96, "H"), size(64, 512, 128, "W"))
TEXT = {"vocab_size": 100, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("scripted", [False, True])
@pytest.mark.parametrize(
    ("name", "side"),
    [
        ("convnextv2_atto", None),
        ("tf_efficientnetv2_b0", None),
        ("xcit_nano_12_p16_224", None),
        ("swinv2_tiny_window8_256", 256),
        ("maxvit_nano_rw_256", 256),
        ("eva02_tiny_patch14_224", 224),
    ],
)
def test_timm(name, side, scripted, tmp_path):
    """A model with a `side` only takes that size."""
    model = timm.create_model(name).eval()
    shapes = [(2, 3, side or 96, side or 128), (1, 3, side or 131, side or 77)]
    samples = [(torch.randn(shape),) for shape in shapes]
    expect_match(
        torch.jit.script(model) if scripted else model,
        [(BATCH, 3, side, side) if side else FLEXIBLE],
        samples,
        tmp_path,
    )


def text_samples(*keys):
    samples = []
    for shape in ((2, 9), (1, 1), (3, 40)):
        mask = (torch.arange(shape[1]) < torch.randint(1, shape[1] + 1, (shape[0], 1))).long()
        samples.append({"attention_mask": mask, **{key: torch.randint(3, 100, shape) for key in keys}})
    return samples


@pytest.mark.parametrize(
    "config",
    [
        hf.LlamaConfig(**TEXT, num_key_value_heads=2),
        hf.Gemma2Config(**TEXT, num_key_value_heads=2, head_dim=8, sliding_window=8),
        hf.DebertaV2Config(**TEXT, relative_attention=True, position_buckets=16, pos_att_type=["p2c", "c2p"]),
        hf.ModernBertConfig(**TEXT, local_attention=8, pad_token_id=0, bos_token_id=1, eos_token_id=2),
        hf.BloomConfig(vocab_size=100, hidden_size=32, n_layer=2, n_head=4),
        hf.T5Config(vocab_size=100, d_model=32, d_kv=8, d_ff=48, num_layers=2, num_heads=4),
    ],
    ids=lambda config: config.model_type,
)
def test_text(config, tmp_path):
    keys = ["input_ids", "decoder_input_ids"] if config.is_encoder_decoder else ["input_ids"]
    shapes = [(BATCH, size(1, 256, 9, "length"))] * (len(keys) + 1)
    expect_match(
        hf.AutoModel.from_config(config).eval(), shapes, text_samples(*keys), tmp_path, lambda result: result[0]
    )


@pytest.mark.parametrize(
    ("config", "shape", "shapes"),
    [
        (hf.SegformerConfig(), FLEXIBLE, [(2, 3, 96, 128), (1, 3, 131, 77)]),
        (hf.Wav2Vec2Config(**TEXT, conv_dim=[16] * 7), (BATCH, size(800, 64000, 4000, "T")), [(2, 4000), (1, 9001)]),
    ],
    ids=["segformer", "wav2vec2"],
)
def test_signals(config, shape, shapes, tmp_path):
    samples = [(torch.randn(shape),) for shape in shapes]
    expect_match(hf.AutoModel.from_config(config).eval(), [shape], samples, tmp_path, lambda result: result[0])
