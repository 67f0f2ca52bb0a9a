import pytest
import torch
import torch.nn.functional as F
import transformers

from overnight.config import ModelConfig, Settings, load_settings
from overnight.export.hf_mapping import hf_config, hf_weights
from overnight.models import kernels
from overnight.models.gpt import GPT

RECIPES = pytest.mark.parametrize("recipe", ["portable", "classic"])


def random_gpt(recipe, kv_heads=2, dropout=0.0):
    """No weight is zero or one, so a mistake anywhere shows in the logits."""
    torch.manual_seed(0)
    model = GPT(
        ModelConfig.of(
            Settings(recipe=recipe),
            97,
            layers=2,
            width=64,
            heads=4,
            kv_heads=kv_heads,
            ffn_width=96,
            context=24,
        ),
        dropout,
    )
    for weight in model.parameters():
        weight.data.normal_(1.0 if weight.dim() == 1 else 0.0, 0.15)
    return model.eval()


@RECIPES
@pytest.mark.parametrize("kv_heads", [4, 2])
def test_logits_equal_the_stock_class(recipe, kv_heads):
    ours = random_gpt(recipe, kv_heads)
    stock = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(**hf_config(ours.config))
    ).eval()
    missing, unexpected = stock.load_state_dict(hf_weights(ours), strict=False)
    assert (missing, unexpected) == (["lm_head.weight"] * ours.config.tied_embeddings, [])
    ids = torch.randint(97, (3, 24))
    torch.testing.assert_close(ours.logits(ours.hidden(ids)), stock(ids).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("preset", "count"), [("20m", 20_403_520), ("50m", 48_507_392), ("90m", 91_605_120)])
def test_preset_sizes(preset, count):
    settings = load_settings(preset, {"recipe": "classic"})
    shape = ModelConfig.of(settings, 32_000, kv_heads=settings.model.heads)
    assert shape.parameters == count


@RECIPES
def test_the_arithmetic_counts_the_real_parameters(recipe):
    model = random_gpt(recipe)
    assert model.config.parameters == sum(p.numel() for p in model.parameters())


@RECIPES
@torch.no_grad()
def test_the_cache_changes_nothing(recipe):
    model, ids = random_gpt(recipe), torch.randint(97, (2, 24))
    cache = model.new_cache()
    pieces = [model.hidden(part, cache) for part in ids.split([7, 1, 1, 5, 10], dim=1)]
    torch.testing.assert_close(torch.cat(pieces, 1), model.hidden(ids), atol=1e-5, rtol=0)


@RECIPES
@pytest.mark.parametrize("kv_heads", [4, 2])
@pytest.mark.parametrize(("bf16", "tolerance"), [(True, 0.06), (False, 0.001)])
def test_the_training_kernels_agree_with_the_plain_definition(recipe, kv_heads, bf16, tolerance):
    model, ids = random_gpt(recipe, kv_heads), torch.randint(97, (8, 25))
    plain = F.cross_entropy(model.logits(model.hidden(ids[:, :-1])).flatten(0, 1), ids[:, 1:].flatten())
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        quick = model.train()(ids[:, :-1], ids[:, 1:])
    assert quick.item() == pytest.approx(plain.item(), abs=tolerance / 6)
    gradients = (torch.autograd.grad(loss, list(model.parameters())) for loss in (plain, quick))
    for expected, found in zip(*gradients, strict=True):
        assert (found - expected).norm() < tolerance * expected.norm()


def test_the_chunked_loss_is_cross_entropy():
    torch.manual_seed(0)
    hidden, head = torch.randn(2500, 8, requires_grad=True), torch.randn(4096, 8, requires_grad=True)
    targets = torch.randint(4096, (2500,))
    ours, plain = kernels.head_loss(hidden, head, targets), F.cross_entropy(hidden @ head.T, targets)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(3 * loss, [hidden, head]) for loss in (ours, plain)))


def test_dropout_follows_each_token_and_keeps_the_mean():
    model, ids = random_gpt("portable", dropout=0.25), torch.randint(97, (4, 24))
    noise = torch.randint(2**24, ids.shape)
    whole = model.hidden(ids, noise=noise)
    torch.testing.assert_close(model.hidden(ids[2:], noise=noise[2:]), whole[2:])
    assert not torch.allclose(whole, model.hidden(ids), atol=0.1)
    assert model.dropout_masks.mean().item() == pytest.approx(1, abs=0.01)


@RECIPES
def test_the_step_compiles_to_one_graph_that_needs_no_recompiling(recipe):
    model, graphs = random_gpt(recipe, dropout=0.1), []
    compiled = torch.compile(model, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    for _ in range(2):
        ids = torch.randint(97, (2, 24))
        with torch.autocast("cpu", torch.bfloat16):
            assert compiled(ids, ids, ids).item() == pytest.approx(model(ids, ids, ids).item(), abs=0.02)
    assert len(graphs) == 1
