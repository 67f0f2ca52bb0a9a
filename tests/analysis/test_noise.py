"""Every figure, against a Hessian that is written out in full, by differences of gradients in fp64."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from overnight.analysis import derivatives, noise
from overnight.analysis.derivatives import Derivatives
from overnight.analysis.splits import Split
from overnight.config import ModelConfig, Settings
from overnight.models.gpt import GPT

BATCHES = np.random.default_rng(0).choice(5, size=(4, 9, 7), p=[0.8, 0.05, 0.05, 0.05, 0.05])
SPLIT = Split("seen", "training", len(BATCHES), lambda index: BATCHES[index])
BATCH_TOKENS = 54


def loss_and_gradient(model, ids):
    ids = torch.from_numpy(ids).flatten(0, -2)
    loss = F.cross_entropy(model.logits(model.hidden(ids[:, :-1])).flatten(0, 1), ids[:, 1:].flatten())
    return loss.item(), parameters_to_vector(torch.autograd.grad(loss, list(model.parameters()))).numpy()


@pytest.fixture(scope="module", params=["portable", "classic"])
def explicit(request):
    model = GPT(
        ModelConfig.of(
            Settings(recipe=request.param), 5, layers=1, width=4, heads=2, kv_heads=1, ffn_width=4, context=6
        )
    )
    weights = 0.4 * torch.randn(model.config.parameters, generator=torch.Generator().manual_seed(0))
    vector_to_parameters(weights, model.parameters())
    precise = copy.deepcopy(model).double()

    def gradient_at(offset):
        vector_to_parameters(weights.double() + offset, precise.parameters())
        return loss_and_gradient(precise, BATCHES)[1]

    steps = 1e-5 * torch.eye(len(weights), dtype=torch.float64)
    hessian = np.array([gradient_at(step) - gradient_at(-step) for step in steps]) / 2e-5
    vector_to_parameters(weights.double(), precise.parameters())
    losses, gradients = zip(*(loss_and_gradient(precise, batch) for batch in BATCHES), strict=True)
    return model, np.mean(losses), np.array(gradients), hessian


def measured(model, exact):
    taken = Derivatives(model)
    mean, spread = noise.mean_gradient(taken, SPLIT, lambda: None)
    draws = [noise.draw(taken, SPLIT, mean, number, exact) for number in range(len(BATCHES))]
    return noise.summarise(spread, draws, len(BATCHES), BATCH_TOKENS)


@pytest.mark.parametrize("micro_batch_tokens", [1024, 24])
def test_exact_figures_are_those_of_the_explicit_hessian(explicit, micro_batch_tokens, monkeypatch):
    monkeypatch.setitem(derivatives._TOKENS_PER_MICRO_BATCH, "cpu", micro_batch_tokens)
    model, loss, gradients, hessian = explicit
    mean = gradients.mean(0)
    noises = gradients - mean
    signs = np.array([noise.random_signs(torch.from_numpy(mean), number) for number in range(4)])
    assert set(signs.flat) == {-1, 1} and len(np.unique(signs, axis=0)) == 4
    along_noise, along_signs = (np.einsum("ip,pq,iq->i", each, hessian, each) for each in (noises, signs))
    variance = gradients.var(0, ddof=1).sum()
    expected = {
        "loss": loss,
        "gradient_norm": np.linalg.norm(mean),
        "batch_gradient_norm": np.linalg.norm(gradients, axis=1).mean(),
        "noise_norm": np.linalg.norm(noises, axis=1).mean(),
        "noise_hessian_noise": along_noise.mean(),
        "noise_curvature": along_noise.sum() / (noises**2).sum(),
        "random_curvature": along_signs.mean() / len(mean),
        "random_curvature_stderr": along_signs.std(ddof=1) / 2 / len(mean),
        "noise_scale": BATCH_TOKENS * variance / (mean @ mean - variance / 4),
    }
    figures = measured(model, exact=True)
    assert {name: figures[name] for name in expected} == pytest.approx(expected, rel=1e-3)


def test_the_quick_estimate_averages_to_the_exact_figure(explicit, monkeypatch):
    model, estimates = explicit[0], []
    exact, drawn = measured(model, exact=True), noise.drawn_batches
    for other in range(3):

        def with_that_other(batches, number, _, other=other):
            own, others = drawn(batches, number, True)
            return own, [others[other]]

        monkeypatch.setattr(noise, "drawn_batches", with_that_other)
        estimates.append(measured(model, exact=False)["noise_curvature"])
    assert np.mean(estimates) == pytest.approx(exact["noise_curvature"], rel=1e-4)
    assert len(set(estimates)) == 3


def test_a_model_that_expects_a_start_token_is_measured_with_it(explicit, monkeypatch):
    model, opened = explicit[0], BATCHES[0].copy()
    opened[:, 0] = 4
    monkeypatch.setattr(model, "bos_ids", (4,))
    loss, _ = Derivatives(model).gradient(BATCHES[0])
    assert loss == pytest.approx(loss_and_gradient(model, opened)[0], rel=1e-5)


def test_draws_take_each_batch_once_and_another_beside_it():
    draws = [noise.drawn_batches(50, number, exact=False) for number in range(50)]
    assert sorted(own for own, _ in draws) == list(range(50))
    assert all(len(others) == 1 and others != [own] for own, others in draws)
    assert len({others[0] for _, others in draws}) > 20


def test_a_gradient_that_is_all_noise_has_no_scale():
    draws = [noise.Draw(1.0, 1.0, 1.0, 1.0)] * 2
    assert noise.summarise(noise.GradientStats(1.0, 0.1, 1.0), draws, 10, 256)["noise_scale"] is None


def test_passes_shrink_until_they_fit_in_memory(explicit, monkeypatch):
    model = explicit[0]
    expected, hidden = measured(model, exact=False), model.hidden

    def three_rows_only(ids):
        if len(ids) > 3:
            raise torch.OutOfMemoryError
        return hidden(ids)

    monkeypatch.setattr(model, "hidden", three_rows_only)
    assert measured(model, exact=False) == pytest.approx(expected, rel=1e-3)


@pytest.mark.hardware
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_figures_of_a_cpu(explicit):
    on_gpu = measured(copy.deepcopy(explicit[0]).cuda(), exact=True)
    assert on_gpu == pytest.approx(measured(explicit[0], exact=True), rel=1e-3)
