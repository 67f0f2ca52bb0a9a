import json

import pytest
import torch
import torch.nn.functional as F
from pretrained_support import add_start_token, save_model, tiny_model
from safetensors.torch import load_file, save_file

from overnight import OvernightError, load
from overnight.models.interface import Tree
from overnight.models.loading import load_model
from overnight.training.dataloader import Batch
from overnight.training.losses import CrossEntropy
from overnight.training.trainer import ModelWithLoss

# What each changes, and the largest tree that it can take.
KINDS = {
    "llama": ({}, 64),
    "gpt2": ({}, 64),
    "opt": ({"ffn_dim": 48, "word_embed_proj_dim": 16}, 64),
    "phi": ({}, 64),  # A bias in the head.
    "granite": ({"logits_scaling": 4.0}, 64),
    "gemma2": ({"head_dim": 8, "sliding_window": 12, "final_logit_softcapping": 30.0}, 12),
    "bloom": ({}, 0),  # ALiBi ignores positions.
    "mamba": ({}, 0),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_adapter_agrees_with_the_model_itself(kind, trained_run, tmp_path):
    changes, largest_tree = KINDS[kind]
    stock = tiny_model(kind, **changes)
    ours = load_model(save_model(stock, tmp_path, trained_run)).model
    ids = torch.randint(300, (2, 20))
    expected = stock(ids).logits
    torch.testing.assert_close(ours.logits(ours.hidden(ids)), expected, atol=1e-4, rtol=0)
    assert (ours.context, ours.vocab_size, ours.largest_tree) == (64, 320, largest_tree)
    assert len(ours.transformer_blocks()) == 2

    with torch.no_grad():
        cache = ours.new_cache()
        last = [ours.hidden(part, cache) for part in ids.split([18, 1, 1], dim=1)][-1]
        torch.testing.assert_close(ours.logits(last[0, 0]), expected[0, -1], atol=1e-4, rtol=0)

    loss = ModelWithLoss(ours.train(), CrossEntropy())(Batch(ids[:, :-1], ids[:, 1:])) / (2 * 19)
    plain = F.cross_entropy(expected[:, :-1].flatten(0, 1), ids[:, 1:].flatten())
    torch.testing.assert_close(loss, plain, atol=1e-4, rtol=0)
    (loss + plain).backward()
    for mine, theirs in zip(ours.parameters(), stock.parameters(), strict=True):
        torch.testing.assert_close(mine.grad, theirs.grad, atol=1e-4, rtol=1e-3)


def test_branches_of_our_own_model_do_not_see_each_other(trained_run):
    model = load_model(trained_run).model
    tree = Tree.of([[-1, 0, 1, 2, 1, 4]], model.device)
    forked = model.hidden(torch.tensor([[5, 6, 7, 8, 9, 10]]), tree=tree)[0]
    apart = model.hidden(torch.tensor([[5, 6, 7, 8], [5, 6, 9, 10]]))
    torch.testing.assert_close(forked, torch.cat([apart[0], apart[1, 2:]]), atol=1e-5, rtol=0)


def test_shards_load_and_a_start_token_is_noticed(trained_run, tmp_path):
    save_model(tiny_model(), tmp_path, trained_run, max_shard_size="40KB")
    assert not (tmp_path / "model.safetensors").exists()
    assert load_model(tmp_path).model.bos_ids == ()
    assert load_model(add_start_token(tmp_path, "<s>", 7)).model.bos_ids == (7,)


def test_scoring_and_sampling_give_a_model_its_start_token(trained_run, tmp_path):
    stock = tiny_model(vocab_size=300)
    model = load(add_start_token(save_model(stock, tmp_path, trained_run), "<s>", 7))
    encode = load_model(trained_run).tokenizer.encode
    ids = torch.tensor([[7, *encode("A fox")]])
    assert model.score("A fox").loss == pytest.approx(stock(ids, labels=ids).loss.item(), abs=1e-4)

    long = "The cook sold the map. " * 9
    expected = []
    for kept in (63, 47):  # A full context, and then three quarters of one.
        window = [7, *(encode(long) + expected)[-kept:]]
        expected.append(int(stock(torch.tensor([window])).logits[0, -1].argmax()))
    assert model.samples(long, 1, max_tokens=2, temperature=0)[0].ids == expected


def _pickled(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")


def _cut_short(folder):
    path = folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:5000])


def _headless(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["lm_head.weight"]
    save_file(weights, folder / "model.safetensors")


def _with_own_code(folder):
    config = {"model_type": "novel", "auto_map": {"AutoConfig": "novel.Config"}}
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (_pickled, "safetensors"),
        (_cut_short, "cannot load"),
        (_headless, "lm_head.weight"),
        (_with_own_code, "code of its own"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "no tokenizer.json"),
        (lambda folder: (folder / "config.json").unlink(), "not a run folder"),
        (lambda folder: tiny_model("bert").save_pretrained(folder), "not a causal"),
    ],
)
def test_a_folder_that_cannot_serve_is_refused(spoil, message, trained_run, tmp_path):
    spoil(save_model(tiny_model(), tmp_path, trained_run))
    with pytest.raises(OvernightError, match=message):
        load_model(tmp_path)


@pytest.mark.parametrize("name", ["runs/typo", "./typo", "a/b/c", "~/no such run"])
def test_a_mistyped_path_is_not_looked_for_on_the_hub(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    with pytest.raises(OvernightError, match=r"does not exist\.\nGive a run folder"):
        load_model(name)
