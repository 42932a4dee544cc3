"""Models that generate: many architectures at small sizes, and pretrained ones at default settings."""

import subprocess
import sys
from pathlib import Path

import pytest
import soundfile
import torch
import transformers as hf
from scipy.signal import resample_poly

import transom

sys.path.append(str(Path(__file__).parents[1] / "python"))
from language_models import GROUPED, PLAIN, SUFFIXES, converted_file, expect_likeliest, greedy, seeded

ARCHITECTURES = {
    "t5": lambda: hf.T5Config(
        vocab_size=300,
        d_model=32,
        d_kv=8,
        d_ff=48,
        num_layers=1,
        num_heads=4,
        decoder_start_token_id=0,
        eos_token_id=None,
    ),
    "bart": lambda: hf.BartConfig(
        vocab_size=300,
        d_model=32,
        encoder_layers=1,
        decoder_layers=1,
        encoder_attention_heads=4,
        decoder_attention_heads=4,
        encoder_ffn_dim=48,
        decoder_ffn_dim=48,
        init_std=0.2,
        forced_eos_token_id=None,
    ),
    "bloom": lambda: hf.BloomConfig(
        vocab_size=300, hidden_size=32, n_layer=2, n_head=4, initializer_range=0.2, eos_token_id=None
    ),
    "mpt": lambda: hf.MptConfig(
        vocab_size=300, d_model=32, n_layers=2, n_heads=4, initializer_range=0.2, max_seq_len=128
    ),
    "falcon": lambda: hf.FalconConfig(alibi=True, **{k: v for k, v in PLAIN.items() if k != "intermediate_size"}),
    "mistral": lambda: hf.MistralConfig(sliding_window=8, **GROUPED),
    "phi3": lambda: hf.Phi3Config(**GROUPED),
    "gemma3": lambda: hf.Gemma3TextConfig(
        head_dim=8, sliding_window=8, layer_types=["sliding_attention", "full_attention"], **GROUPED
    ),
    "gpt_neox": lambda: hf.GPTNeoXConfig(**PLAIN),
    "opt": lambda: hf.OPTConfig(
        vocab_size=300,
        hidden_size=32,
        ffn_dim=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        word_embed_proj_dim=32,
        init_std=0.2,
        eos_token_id=None,
    ),
    "olmoe": lambda: hf.OlmoeConfig(num_experts=4, num_experts_per_tok=2, **GROUPED),
    "qwen3_moe": lambda: hf.Qwen3MoeConfig(num_experts=4, num_experts_per_tok=2, moe_intermediate_size=16, **GROUPED),
    "gpt_oss": lambda: hf.GptOssConfig(
        num_local_experts=4, num_experts_per_tok=2, head_dim=8, sliding_window=8, **GROUPED
    ),
    "deepseek_v3": lambda: hf.DeepseekV3Config(
        n_routed_experts=4,
        num_experts_per_tok=2,
        n_group=2,
        topk_group=1,
        moe_intermediate_size=16,
        first_k_dense_replace=1,
        kv_lora_rank=16,
        q_lora_rank=16,
        qk_rope_head_dim=4,
        qk_nope_head_dim=8,
        v_head_dim=8,
        num_key_value_heads=4,
        **PLAIN,
    ),
    "lfm2": lambda: hf.Lfm2Config(layer_types=["conv", "full_attention"], **GROUPED),
    "mamba": lambda: hf.MambaConfig(
        vocab_size=300, hidden_size=32, state_size=4, num_hidden_layers=2, initializer_range=0.2, eos_token_id=None
    ),
    "mamba2": lambda: hf.Mamba2Config(
        vocab_size=300,
        hidden_size=32,
        state_size=4,
        num_heads=8,
        head_dim=8,
        n_groups=1,
        chunk_size=8,
        num_hidden_layers=2,
        initializer_range=0.2,
        eos_token_id=None,
    ),
    "qwen3_next": lambda: hf.Qwen3NextConfig(
        layer_types=["linear_attention", "full_attention"],
        head_dim=8,
        linear_key_head_dim=8,
        linear_value_head_dim=8,
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        num_experts=4,
        num_experts_per_tok=2,
        moe_intermediate_size=16,
        shared_expert_intermediate_size=16,
        **GROUPED,
    ),
    "falcon_h1": lambda: hf.FalconH1Config(
        mamba_d_ssm=32, mamba_n_heads=4, mamba_d_head=8, mamba_d_state=4, mamba_chunk_size=8, head_dim=8, **GROUPED
    ),
    "gptj": lambda: hf.GPTJConfig(
        vocab_size=300,
        n_embd=32,
        n_layer=2,
        n_head=4,
        rotary_dim=4,
        initializer_range=0.2,
        eos_token_id=None,
        bos_token_id=1,
    ),
    "gpt_neo": lambda: hf.GPTNeoConfig(
        vocab_size=300,
        hidden_size=32,
        num_layers=2,
        num_heads=4,
        attention_types=[[["global", "local"], 1]],
        window_size=8,
        max_position_embeddings=128,
        initializer_range=0.2,
        eos_token_id=None,
        bos_token_id=1,
    ),
    "bigcode": lambda: hf.GPTBigCodeConfig(
        vocab_size=300, n_embd=32, n_layer=2, n_head=4, initializer_range=0.2, eos_token_id=None, bos_token_id=1
    ),
    "llama_dyn": lambda: hf.LlamaConfig(
        rope_parameters={"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4},
        max_position_embeddings=64,
        **GROUPED,
    ),
    "phi3_long": lambda: hf.Phi3Config(
        rope_parameters={
            "rope_type": "longrope",
            "rope_theta": 1e4,
            "short_factor": [1.0] * 4,
            "long_factor": [2.0] * 4,
            "original_max_position_embeddings": 48,
        },
        original_max_position_embeddings=48,
        max_position_embeddings=128,
        **GROUPED,
    ),
    "granitemoe": lambda: hf.GraniteMoeConfig(num_local_experts=4, **GROUPED),
    "gemma3n": lambda: hf.Gemma3nTextConfig(
        **(GROUPED | {"num_hidden_layers": 4}),
        vocab_size_per_layer_input=300,
        hidden_size_per_layer_input=8,
        head_dim=8,
        sliding_window=8,
        layer_types=["sliding_attention", "full_attention"] * 2,
        num_kv_shared_layers=2,
        laurel_rank=4,
        activation_sparsity_pattern=[0.9, 0.0, 0.0, 0.0],
    ),
}


@pytest.mark.parametrize("target", SUFFIXES)
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_architecture(name, target, tmp_path):
    model = seeded(ARCHITECTURES[name]())
    loaded = transom.load(converted_file(model, target, tmp_path))
    for prompt in ([9], list(range(5, 30))):
        tokens = loaded.generate(input_ids=prompt, max_new_tokens=12)
        # Core ML's states are float16 in any precision.
        if target != "mlprogram":
            assert tokens == greedy(model, prompt, 12)
        expect_likeliest(model, prompt, tokens)


@pytest.mark.parametrize("target", SUFFIXES)
def test_whisper_gives_the_transcript_of_pytorch(target, tmp_path):
    name, speech = "openai/whisper-tiny", tmp_path / "speech.wav"
    subprocess.run(
        ["espeak-ng", "-s", "140", "-w", speech, "Tomorrow we will walk to the station, and buy two tickets."],
        check=True,
    )
    samples, rate = soundfile.read(speech)
    processor, model = hf.AutoProcessor.from_pretrained(name), hf.WhisperForConditionalGeneration.from_pretrained(name)
    features = processor(resample_poly(samples, 16000, rate), sampling_rate=16000, return_tensors="pt").input_features
    expected = processor.batch_decode(model.generate(features), skip_special_tokens=True)[0]
    transom.from_pretrained(name, convert_to=target).save(path := tmp_path / f"m{SUFFIXES[target]}")
    print(target, expected)
    assert "station" in expected and transom.load(path).generate(audio=speech).strip() == expected.strip()


def test_a_chat_model_answers_as_in_pytorch(tmp_path):
    name, messages = (
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        [{"role": "user", "content": "What is the capital of France?"}],
    )
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    expected = greedy(hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), prompt, 8)
    transom.from_pretrained(name).save(path := tmp_path / "chat.mlpackage")
    assert transom.load(path).generate(messages, max_new_tokens=8) == tokenizer.decode(
        expected, skip_special_tokens=True
    )


@pytest.mark.parametrize(
    "name",
    [
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "sentence-transformers/all-MiniLM-L6-v2",
        "microsoft/resnet-50",
        "facebook/dinov2-small",
        "facebook/wav2vec2-base-960h",
    ],
)
def test_a_model_that_does_not_generate_is_verified(name):
    assert transom.from_pretrained(name).report.verified


def test_an_unknown_name_is_explained():
    with pytest.raises(transom.Error, match=r"no such model|gated"):
        transom.from_pretrained("HuggingFaceTB/there-is-no-such-model")
