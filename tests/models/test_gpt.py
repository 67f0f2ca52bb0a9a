import itertools

import pytest
import torch
import transformers
from trainer_support import random_gpt

from overnight.config import ModelConfig, load_settings
from overnight.errors import OvernightError
from overnight.export.hf_mapping import hf_config, hf_weights
from overnight.models.interface import Tree

RECIPES = pytest.mark.parametrize("recipe", ["portable", "classic"])
SWITCHES = ("model__qk_norm", "model__tied_embeddings", "model__norm_weights")
ARCHITECTURES = pytest.mark.parametrize(
    "changes",
    [
        *(dict(zip(SWITCHES, each, strict=True)) for each in itertools.product([False, True], repeat=3)),
        {"model__kv_heads": 4},
        {"model__rope_base": 50},
        {"model__smear": False},
        {"recipe": "classic"},
        {"model__smear": False, "model__embedding_norm": False, "model__attention_scale": 1},
    ],
    ids=str,
)


@ARCHITECTURES
def test_logits_equal_the_stock_class(changes):
    ours = random_gpt(**changes).eval()
    config = transformers.AutoConfig.for_model(**hf_config(ours.config))
    stock = transformers.AutoModelForCausalLM.from_config(config).eval()
    missing, unexpected = stock.load_state_dict(hf_weights(ours), strict=False)
    assert (missing, unexpected) == (["lm_head.weight"] if config.tie_word_embeddings else [], [])
    assert config.rope_parameters["rope_theta"] == changes.get("model__rope_base", 10_000)
    assert config.model_type == ("qwen3" if ours.config.qk_norm else "llama")
    ids = torch.randint(97, (3, 24))
    torch.testing.assert_close(ours.logits(ours.hidden(ids)), stock(ids).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("heads", "context"), [(1, 2048), (8, 512)])
@pytest.mark.parametrize(
    ("dtype", "error"), [(torch.float32, 1e-4), (torch.float16, 2e-3), (torch.bfloat16, 2e-2)]
)
@torch.no_grad()
def test_the_exported_smear_finds_the_previous_token_at_every_position(heads, context, dtype, error):
    ours = random_gpt(model__layers=1, model__heads=heads, model__kv_heads=1, model__context=context).eval()
    config = transformers.AutoConfig.for_model(**hf_config(ours.config))
    stock = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    stock.load_state_dict(hf_weights(ours))
    ids = torch.randint(97, (1, context))
    found = stock(ids, output_hidden_states=True).hidden_states[1].float()
    expected = ours.smear(ours.embedding(ids), None, None)
    assert ((found - expected).norm(dim=-1) / expected.norm(dim=-1)).max() < error


def test_the_exported_smear_still_finds_the_previous_token_after_fine_tuning():
    ours = random_gpt(model__layers=1, model__heads=1, model__kv_heads=1, model__context=32)
    config = transformers.AutoConfig.for_model(**hf_config(ours.config))
    stock = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    stock.load_state_dict(hf_weights(ours))
    optimizer, ids = torch.optim.AdamW(stock.parameters(), 1e-3), torch.randint(97, (2, 32))
    for _ in range(30):
        stock(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    assert stock(ids, output_attentions=True).attentions[0].diagonal(-1, 2, 3).min() > 0.999


def test_heads_too_small_to_find_the_previous_token_are_not_exported():
    with pytest.raises(OvernightError, match="cannot tell 64 positions apart"):
        hf_weights(random_gpt(model__heads=32, model__context=64))


@torch.no_grad()
def test_texts_in_one_row_smear_nothing_into_each_other():
    model, ids = random_gpt().eval(), torch.randint(97, (1, 9))
    packed = model.hidden(ids, tree=Tree.of([[-1, 0, 1, -1, 3, 4, 5, -1, 7]], ids.device))
    apart = [model.hidden(part) for part in ids.split([3, 4, 2], dim=1)]
    torch.testing.assert_close(packed, torch.cat(apart, 1), atol=1e-5, rtol=0)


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
