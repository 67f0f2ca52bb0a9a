"""Bigram initialisation and the sampled softmax."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import metrics, stories, tiny_settings, write_jsonl

import overnight
from overnight.data.cache import TokenCache
from overnight.run import Run
from overnight.training import bigrams
from overnight.training.bigrams import fit_bigrams
from overnight.training.dataloader import IGNORE_INDEX
from overnight.training.sampled_softmax import NegativeSampler, sampled_cross_entropy

BOTH = {"training__bigram_tokens": 20_000, "training__softmax_samples": 64}


def train(corpus, out, steps=20, **changes):
    return overnight.train(corpus, out=out, steps=steps, settings=tiny_settings(**BOTH | changes))


def test_each_token_is_drawn_as_often_as_its_chance_says():
    sampler, generator = NegativeSampler(1e5 / np.arange(1, 201) ** 1.5, 30), np.random.default_rng(0)
    draws = [sampler.draw(generator) for _ in range(3000)]
    assert all(len(set(draw.tolist())) == 30 for draw in draws)
    shares = torch.cat(draws).bincount(minlength=200) / len(draws)
    assert shares[0] == 1 and shares[-1] > 0
    assert torch.allclose(shares, sampler.log_q.exp(), atol=0.04)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_the_first_and_last_marks_fall_on_tokens_of_a_large_vocabulary(dtype):
    sampler = NegativeSampler((3e6 / np.arange(1, 32_769)).astype(dtype), 384)
    for end in (min, max):
        generator = SimpleNamespace(integers=lambda count: 0, uniform=end)
        assert len(set(sampler.draw(generator).tolist())) == 384


def test_with_every_token_drawn_the_masked_loss_and_its_gradients_are_exact():
    torch.manual_seed(0)
    hidden, head = torch.randn(18, 8, requires_grad=True), torch.randn(20, 8, requires_grad=True)
    targets = torch.randint(20, (18,)).where(torch.arange(18) % 3 > 0, IGNORE_INDEX)
    sampler = NegativeSampler(np.arange(20), 25)
    sampled = sampled_cross_entropy(
        hidden, head, targets, sampler.draw(np.random.default_rng(0)), sampler.log_q
    )
    exact = F.cross_entropy(hidden @ head.T, targets, reduction="sum")
    torch.testing.assert_close(sampled, exact)
    torch.testing.assert_close(*(torch.autograd.grad(loss, (hidden, head)) for loss in (sampled, exact)))


def test_a_sampled_softmax_learns_the_true_probabilities_and_records_the_true_loss():
    truth = F.normalize(1 / torch.arange(1.0, 61), p=1, dim=0)
    sampler, generator = NegativeSampler(1e4 * truth.numpy(), 15), np.random.default_rng(0)
    logits, losses = torch.zeros(60, 1, requires_grad=True), []
    torch.manual_seed(0)
    for step in range(600):
        targets, negatives = truth.multinomial(512, True), sampler.draw(generator)
        loss = sampled_cross_entropy(torch.ones(512, 1), logits, targets, negatives, sampler.log_q) / 512
        logits.data -= 4 * (1 - step / 600) * torch.autograd.grad(loss, logits)[0]
        losses.append(loss.item())
    assert F.kl_div(logits.flatten().log_softmax(0), truth, reduction="sum") < 0.005
    assert np.mean(losses[-100:]) == pytest.approx(-(truth * truth.log()).sum().item(), abs=0.03)


@pytest.mark.parametrize("vocab_size", [24, 700])
def test_fitted_bigrams_come_near_the_entropy_of_a_chain(vocab_size):
    generator, states = np.random.default_rng(0), vocab_size - 4  # The last tokens never occur.
    # Tokens of a kind have the same four successors, so the chain has a low rank.
    successors = np.array([generator.choice(states, 4, replace=False) for _ in range(10)])[
        np.arange(states) % 10
    ]
    chain = [0]
    for choice in generator.integers(4, size=30_000):
        chain.append(successors[chain[-1], choice])
    embedding, head = fit_bigrams(np.array(chain[:25_000], np.uint16), vocab_size, 64, seed=0)
    embedding, unseen = F.rms_norm(embedding, (64,)), torch.tensor(chain[25_000:])
    assert embedding.isfinite().all() and head.isfinite().all()
    assert (
        math.log(4) - 0.02 < F.cross_entropy(embedding[unseen[:-1]] @ head.T, unseen[1:]) < math.log(4) + 0.25
    )


def test_the_hand_derived_bigram_gradients_are_autograds():
    torch.manual_seed(0)
    size, tokens = 30, np.random.default_rng(0).integers(30, size=400)
    pairs, tables = (
        bigrams._Pairs(tokens, size),
        [F.rms_norm(torch.randn(size, 8), (8,)), torch.randn(size, 8)],
    )
    counts = torch.zeros(size, size).index_put((pairs.first, pairs.second), pairs.counts)
    seen, fallback = (counts > 0).float(), F.normalize((counts > 0).sum(0) + 0.5, p=1, dim=0)
    smoothed = counts - 0.8 * seen + 0.8 * seen.sum(1, keepdim=True) * fallback
    found = bigrams._gradients(pairs, counts.sum(1), *tables, torch.arange(size), torch.zeros(size))
    embedding, head = (table.requires_grad_() for table in tables)
    loss = -(smoothed * (F.rms_norm(embedding, (8,)) @ head.T).log_softmax(1)).sum()
    torch.testing.assert_close(found, torch.autograd.grad(loss, tables), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("tokens", [[5], [5, 5], [69_999, 1, 69_999, 1]])
def test_hardly_any_text_and_large_ids_give_finite_tables(tokens):
    tables = fit_bigrams(np.array(tokens, np.uint32), max(tokens) + 1, 4, seed=0)
    assert all(table.isfinite().all() for table in tables)


def test_bigrams_are_never_counted_past_the_first_group(tmp_path):
    corpus = write_jsonl(tmp_path / "many.jsonl", stories(100))
    settings = {"data.vocab_size": 300, "data.shard_tokens": 1024}
    cache = TokenCache.open(overnight.prepare(corpus, settings=settings).cache)
    assert cache.train_tokens > 4096
    assert [len(cache.first_tokens(count)) for count in (10, 1500, 10**6)] == [10, 1500, 2048]


def test_a_run_starts_ahead_and_the_micro_batch_changes_only_rounding(corpus, tmp_path):
    neither = {"training__bigram_tokens": 0, "training__softmax_samples": 0}
    same_recipe = {"training__soft_tying": False, "training__residual_lr_ratio": 1}
    plain = train(corpus, tmp_path / "plain", **neither, **same_recipe)
    whole, parted = (train(corpus, tmp_path / str(n), training__micro_batch=n) for n in (8, 3))
    assert metrics(whole.run)[0]["valid_loss"] < metrics(plain.run)[0]["valid_loss"] / 2
    assert whole.valid_loss < min(plain.valid_loss, metrics(whole.run)[0]["valid_loss"])
    assert parted.valid_loss == pytest.approx(whole.valid_loss, abs=1e-3)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_other_arithmetic_learns_the_same(corpus, tmp_path, precision):
    losses = [
        train(corpus, tmp_path / name, 8, training__precision=name).valid_loss for name in ("fp32", precision)
    ]
    assert losses[0] == pytest.approx(losses[1], abs=0.05)


def test_resuming_changes_no_bit(corpus, tmp_path, stop_after):
    calm, cut = Run(train(corpus, tmp_path / "calm").run), Run(tmp_path / "cut")
    stop_after(11, corpus, out=cut.path, steps=20, settings=tiny_settings(**BOTH))
    overnight.resume(cut.path)
    assert any("resumed" in row for row in metrics(cut.path))
    assert cut.model_path.read_bytes() == calm.model_path.read_bytes()


def test_classic_refuses_them(corpus, tmp_path):
    with pytest.raises(overnight.OvernightError, match="`portable` recipe"):
        train(corpus, tmp_path / "run", recipe="classic")
