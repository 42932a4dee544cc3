"""Small transformers models with seeded weights, and what judges their converted files."""

import numpy as np
import onnxruntime
import tokenizers
import torch
import transformers as hf

import transom

SUFFIXES = {"mlprogram": ".mlpackage", "coreai": ".aimodel", "onnx": ".onnx"}
SMALL = {"vocab_size": 300, "hidden_size": 32, "num_hidden_layers": 2, "initializer_range": 0.2}
SMALL |= {"eos_token_id": None, "pad_token_id": 0, "bos_token_id": 1}
PLAIN = SMALL | {"intermediate_size": 48, "num_attention_heads": 4}
GROUPED = PLAIN | {"num_key_value_heads": 2}
EXPERTS = GROUPED | {"num_experts_per_tok": 2}
TEMPLATE = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{{ eos_token }}{% endfor %}<|assistant|>"


def seeded(config):
    torch.manual_seed(0)
    kind = hf.AutoModelForSeq2SeqLM if config.is_encoder_decoder else hf.AutoModelForCausalLM
    return kind.from_config(config).eval()


def byte_tokenizer():
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    core = tokenizers.Tokenizer(tokenizers.models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    return hf.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<|end|>", chat_template=TEMPLATE)


def converted_file(model, target, folder, **options):
    options = {"context": 64, "compute_precision": transom.precision.FLOAT32} | options
    transom.from_pretrained(model, convert_to=target, **options).save(path := folder / f"m{SUFFIXES[target]}")
    return path


def greedy(model, prompt, count):
    tokens = model.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False, num_beams=1)[0].tolist()
    return tokens[1 if model.config.is_encoder_decoder else len(prompt) :]


def expect_likeliest(model, prompt, tokens):
    """Each token is the model's own choice after those before it, or as good as tied with it in float16."""
    tokens = list(tokens)
    assert tokens
    if model.config.is_encoder_decoder:
        start = torch.tensor([[model.generation_config.decoder_start_token_id, *tokens[:-1]]])
        logits = model(torch.tensor([prompt]), decoder_input_ids=start).logits[0].detach().numpy()
    else:
        logits = logits_of(model, [*prompt, *tokens[:-1]])[len(prompt) - 1 :]
    is_likeliest = logits.max(1) - logits[np.arange(len(tokens)), tokens] < 0.02 * logits.std()
    assert np.all(is_likeliest | has_tied_experts(model, [*prompt, *tokens[:-1]])[len(prompt) - 1 :])


def has_tied_experts(model, tokens):
    """For each position, whether a router has two experts closer than the float16 of a state can tell apart."""
    tied = np.zeros(len(tokens), bool)
    if chosen := getattr(model.config, "num_experts_per_tok", None):
        for scores in getattr(model(torch.tensor([tokens]), output_router_logits=True), "router_logits", None) or ():
            if scores is not None and scores.shape[-1] > chosen:
                ranked = scores.detach().reshape(len(tokens), -1).sort(descending=True).values
                tied |= (ranked[:, chosen - 1] - ranked[:, chosen] < 2**-11 * ranked.std()).numpy()
    return tied


def logits_of(model, tokens):
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


def steps_in_onnx_runtime(path, calls):
    """The last logits of each call, by a loop that knows only Optimum's names."""
    session = onnxruntime.InferenceSession(path)
    names = [entry.name for entry in session.get_outputs()]
    past = {
        entry.name: np.zeros([1, entry.shape[1], 0, entry.shape[3]], np.float32)
        for entry in session.get_inputs()
        if entry.name.startswith("past_key_values.")
    }
    end = 0
    for tokens in calls:
        start, end = end, end + len(tokens)
        given = {"input_ids": [tokens], "attention_mask": [[1] * end], "position_ids": [list(range(start, end))]}
        outputs = dict(zip(names, session.run(None, given | past), strict=True))
        past = {name: outputs[name.replace("past_key_values", "present")] for name in past}
        yield outputs["logits"][0, -1]
