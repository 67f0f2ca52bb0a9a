import itertools

import pytest
import torch
import transformers
from trainer_support import random_gpt

from overnight.config import ModelConfig, load_settings
from overnight.export.hf_mapping import hf_config, hf_weights

RECIPES = pytest.mark.parametrize("recipe", ["portable", "classic"])
SWITCHES = ("model__qk_norm", "model__tied_embeddings", "model__norm_weights")
ARCHITECTURES = pytest.mark.parametrize(
    "changes",
    [
        *(dict(zip(SWITCHES, each, strict=True)) for each in itertools.product([False, True], repeat=3)),
        {"model__kv_heads": 4},
        {"model__rope_base": 50},
    ],
    ids=str,
)


@ARCHITECTURES
def test_logits_equal_the_stock_class(changes):
    ours = random_gpt(**changes).eval()
    config = transformers.AutoConfig.for_model(**hf_config(ours.config))
    stock = transformers.AutoModelForCausalLM.from_config(config).eval()
    missing, unexpected = stock.load_state_dict(hf_weights(ours), strict=False)
    assert (missing, unexpected) == (["lm_head.weight"] if ours.config.tied_embeddings else [], [])
    assert config.rope_parameters["rope_theta"] == changes.get("model__rope_base", 10_000)
    assert config.model_type == ("qwen3" if changes.get("model__qk_norm", True) else "llama")
    ids = torch.randint(97, (3, 24))
    torch.testing.assert_close(ours.logits(ours.hidden(ids)), stock(ids).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("preset", "count"), [("20m", 20_403_520), ("50m", 48_507_392), ("90m", 91_605_120)])
def test_preset_sizes(preset, count):
    settings = load_settings(preset, {"recipe": "classic"})
    shape = ModelConfig.of(settings, 32_000, kv_heads=settings.model.heads)
    assert shape.parameters == count


@ARCHITECTURES
def test_the_arithmetic_counts_the_real_parameters(changes):
    model = random_gpt(**changes)
    assert model.config.parameters == sum(p.numel() for p in model.parameters())


@RECIPES
@torch.no_grad()
def test_the_cache_changes_nothing(recipe):
    model, ids = random_gpt(recipe=recipe).eval(), torch.randint(97, (2, 24))
    cache = model.new_cache()
    pieces = [model.hidden(part, cache) for part in ids.split([7, 1, 1, 5, 10], dim=1)]
    torch.testing.assert_close(torch.cat(pieces, 1), model.hidden(ids), atol=1e-5, rtol=0)


@pytest.mark.parametrize("context", [1, 2, 3, 24])
def test_endings_share_a_tree_unless_a_layer_mixes_tokens_past_the_mask(context):
    assert random_gpt(model__context=context).eval().largest_tree > 0
    model = random_gpt().eval()
    model.blocks[0].register_forward_hook(lambda _module, _inputs, x: x + 0.1 * x.cumsum(1))
    assert model.largest_tree == 0


def test_training_needs_no_private_operator(monkeypatch):
    model, ids = random_gpt(), torch.randint(97, (2, 24))
    expected = model.hidden(ids)
    monkeypatch.delattr(torch, "_weight_norm")
    torch.testing.assert_close(model.hidden(ids), expected, atol=1e-3, rtol=0)


def test_dropout_follows_each_token_and_keeps_the_mean():
    model, ids = random_gpt(training__dropout=0.25).eval(), torch.randint(97, (4, 24))
    noise = torch.randint(2**24, ids.shape)
    whole = model.hidden(ids, noise=noise)
    torch.testing.assert_close(model.hidden(ids[2:], noise=noise[2:]), whole[2:])
    assert not torch.allclose(whole, model.hidden(ids), atol=0.1)
    assert model.dropout_masks.mean().item() == pytest.approx(1, abs=0.01)
