"""The head is trained as its own rows plus a map of the embedding's, and is used as one plain matrix."""

import pytest
import torch
from safetensors.torch import load_file
from support import tiny_settings
from trainer_support import random_batch, random_gpt

import overnight
from overnight.models.loading import load_model
from overnight.run import Run


def test_the_embedding_of_a_token_that_was_not_read_learns_from_the_head():
    def gradient(soft_tying):
        model = random_gpt(training__soft_tying=soft_tying)
        model.logits(model.hidden(torch.tensor([[1, 2, 3]]))).logsumexp(-1).sum().backward()
        return model.embedding.weight.grad[50]

    assert gradient(True).all() and not gradient(False).any()


def test_merging_keeps_the_logits_and_leaves_the_plain_model():
    model, ids = random_gpt(training__soft_tying=True).eval(), random_batch().inputs
    before = model.logits(model.hidden(ids))
    model.merge_tie()
    torch.testing.assert_close(model.logits(model.hidden(ids)), before)
    assert model.state_dict().keys() == random_gpt().state_dict().keys()


def test_a_run_is_scored_and_tuned_with_the_head_that_it_trained(tmp_path):
    text, valid = tmp_path / "text.txt", tmp_path / "valid.txt"
    text.write_text("".join(f"Line {n} follows line {n - 1}.\n" for n in range(2000)))
    valid.write_text("".join(f"Line {n} follows line {n - 1}.\n" for n in range(3000, 3100)))
    first = overnight.train(text, valid=valid, steps=30, out=tmp_path / "first", settings=tiny_settings())
    stored = load_file(Run(first.run).model_path)
    assert not torch.allclose(load_model(first.run).model.head_weight, stored["head.weight"], atol=0.01)
    scored = {"training.valid_bytes": tiny_settings()["training.valid_bytes"]}
    tuned = overnight.train(
        text, valid=valid, base=first.run, steps=1, out=tmp_path / "tuned", settings=scored
    )
    assert tuned.valid_bits_per_byte_before == pytest.approx(first.valid_bits_per_byte, rel=0.01)
    assert "tie" not in load_file(Run(tuned.run).model_path)
