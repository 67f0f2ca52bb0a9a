"""Tiny `transformers` models with random weights, saved as users have them."""

import shutil

import tokenizers
import torch

_SIZES = {
    "vocab_size": 320,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}


def tiny_model(kind="llama", **changes):
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **(_SIZES | changes))
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.2)
    return model


def save_model(model, folder, run, **options):
    """With the tokenizer of `run`."""
    model.save_pretrained(folder, **options)
    shutil.copy(run / "tokenizer.json", folder)
    return folder


def add_start_token(folder, token, index):
    """As the tokenizers of Llama and Gemma put one before any text."""
    backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        f"{token} $A", special_tokens=[(token, index)]
    )
    backend.save(str(folder / "tokenizer.json"))
    return folder


@torch.no_grad()
def assert_same_model(name, folder, stock=None):
    """Plain `transformers` gives the ids, logits and greedy text from `folder` that we give from `name`."""
    import transformers

    from overnight.models.engine import Engine
    from overnight.models.generation import Sampling, draw_samples
    from overnight.models.loading import load_model

    ours, prompt = load_model(name), "Zoë sold 12 apples"
    stock = stock or transformers.AutoModelForCausalLM.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(prompt, return_tensors="pt")
    ids = inputs["input_ids"]
    assert ids[0].tolist() == [*ours.model.bos_ids, *ours.tokenizer.encode(prompt)]
    assert tokenizer.decode(ids[0], skip_special_tokens=True) == prompt
    logits = ours.model.logits(ours.model.hidden(ids))
    torch.testing.assert_close(stock(**inputs).logits, logits, atol=1e-4, rtol=0)
    greedy = draw_samples(Engine.fastest(ours), prompt, Sampling(max_tokens=12, temperature=0), 1)[0].ids
    theirs = stock.generate(**inputs, max_new_tokens=12)[0, ids.size(1) :].tolist()
    assert greedy and theirs[: len(greedy)] == greedy
    return stock
