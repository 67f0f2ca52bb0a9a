"""Tiny `transformers` models with random weights, saved as users have them."""

import shutil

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
