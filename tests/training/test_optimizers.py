import math

import pytest
import torch
from trainer_support import random_batch, tiny_config, tiny_trainer

from overnight.training.muon import FIVE_ITERATIONS, THREE_ITERATIONS, Muon, newton_schulz
from overnight.training.optimizers import AdamW, RowRMSProp, lr_scale_at
from overnight.training.ranks import Ranks


@pytest.mark.parametrize("iterations", [THREE_ITERATIONS, FIVE_ITERATIONS])
@pytest.mark.parametrize("shape", [(32, 96), (96, 32)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_newton_schulz_keeps_directions_and_levels_singular_values(iterations, shape, dtype):
    torch.manual_seed(0)
    matrices = torch.randn(3, *shape) * torch.tensor([1e-7, 1, 1e4]).view(3, 1, 1)
    u, _, v = torch.linalg.svd(matrices, full_matrices=False)
    found = u.mT @ newton_schulz(matrices, iterations, dtype).float() @ v.mT
    assert (found - torch.eye(32)).abs().max() < 0.35


def test_newton_schulz_survives_rank_one_and_zero():
    column = torch.randn(64, 1, generator=torch.Generator().manual_seed(0))
    matrices = torch.stack([column @ column.T, torch.zeros(64, 64)])
    norms = torch.linalg.matrix_norm(newton_schulz(matrices, FIVE_ITERATIONS, torch.bfloat16).float(), 2)
    assert norms.tolist() == pytest.approx([1, 0], abs=0.3)


def test_adamw_is_torchs():
    torch.manual_seed(0)
    ours = torch.nn.Parameter(torch.randn(5, 7))
    theirs = torch.nn.Parameter(ours.detach().clone())
    optimizer = AdamW({"w": ours}, 0.2, (0.8, 0.9), 0.1)
    reference = torch.optim.AdamW([theirs], 0.1, (0.8, 0.9), 1e-10, 0.1)
    for _ in range(3):
        ours.grad = torch.randn(5, 7)
        theirs.grad = ours.grad.clone()
        with torch.no_grad():
            optimizer.step(0.5, 0.0, None)
        reference.step()
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("sparse", [False, True])
def test_rows_of_one_number_move_as_under_adam_without_momentum(sparse):
    torch.manual_seed(0)
    ours = torch.nn.Parameter(torch.randn(12, 1))
    theirs = torch.nn.Parameter(ours.detach().clone())
    optimizer, reference = RowRMSProp({"w": ours}, 0.2), torch.optim.Adam([theirs], 0.1, (0.0, 0.97), 1e-10)
    for _ in range(8):
        ours.grad = theirs.grad = None
        for ids in torch.randint(12, (2, 3)):
            for table in ours, theirs:
                torch.nn.functional.embedding(
                    ids, table, sparse=sparse and table is ours
                ).sin().sum().backward()
        with torch.no_grad():
            optimizer.step(0.5, 0.0, None)
        reference.step()
    torch.testing.assert_close(ours, theirs)


@torch.no_grad()
def test_a_step_that_overflowed_leaves_no_trace():
    weight = torch.nn.Parameter(torch.ones(4, 8))
    weight.grad = torch.full((4, 8), torch.inf)
    for optimizer in (
        AdamW({"w": weight}, 0.1, (0.8, 0.9), 0.5),
        Muon({"w": weight}, 0.1, 0.5, torch.float32, tiny_config().training, Ranks()),
        Muon({"w": weight}, 0.1, 0.5, torch.float32, tiny_config(training__normuon=False).training, Ranks()),
        RowRMSProp({"w": weight}, 0.1, 0.5),
    ):
        optimizer.step(1.0, 0.5, torch.tensor(1.0))
        assert (weight == 1).all()
        assert all((tensor == 0).all() for tensor in optimizer.state().values())


def orthogonalised(matrix):
    u, values, v = torch.linalg.svd(matrix, full_matrices=False)
    values = values / values.norm()
    for a, b, c in FIVE_ITERATIONS:
        values = a * values + b * values**3 + c * values**5
    return (u * values) @ v


@pytest.mark.parametrize("normuon", [False, True])
@pytest.mark.parametrize("shape", [(8, 24), (24, 8)])
@torch.no_grad()
def test_muon_follows_its_formula_on_the_singular_values(shape, normuon):
    torch.manual_seed(0)
    ours = {name: torch.nn.Parameter(torch.randn(shape)) for name in "ab"}
    expected = {name: [weight.double(), torch.zeros(shape).double(), 0] for name, weight in ours.items()}
    changes = {"training__batch_tokens": 10**6, "training__momentum_warmup_ratio": 0.2}
    training = tiny_config(training__normuon=normuon, **changes).training
    optimizer = Muon(ours, 0.2, 0.3, torch.float32, training, Ranks())
    for progress, beta in [(0.0, 0.85), (0.1, 0.9), (0.3, 0.95), (0.7, 0.925 if normuon else 0.95)]:
        for name, (weight, momentum, squares) in expected.items():
            ours[name].grad = gradient = torch.randn(shape)
            momentum.mul_(beta).add_((1 - beta) * gradient)
            direction, decay = (1 - beta) * gradient + beta * momentum, 0.3
            update = orthogonalised(direction / direction.norm(dim=1, keepdim=True) if normuon else direction)
            if normuon:
                now = update.square().mean(shape.index(8), keepdim=True)
                expected[name][2] = squares = 0.9 * squares + 0.1 * now
                update = update / squares.sqrt()
                update *= 8**0.5 / update.norm()
                decay = 0.3 * math.cos(math.pi * progress / 2) ** 2 * (update * weight > 0)
            weight.mul_(1 - 0.1 * decay).sub_(0.1 * max(1, shape[0] / shape[1]) ** 0.5 * update)
        optimizer.step(0.5, progress, None)
    for name, (weight, *_) in expected.items():
        torch.testing.assert_close(ours[name].double(), weight, atol=1e-4, rtol=0)


@pytest.mark.parametrize("bigram_tokens", [0, 100])
def test_the_head_has_a_weight_decay_of_its_own(bigram_tokens):
    rates = {"training__head_learning_rate": 0.1, "training__embedding_learning_rate": 0.1}
    plain, decayed = (
        tiny_trainer(training__head_weight_decay=decay, training__bigram_tokens=bigram_tokens, **rates)
        for decay in (0, 0.5)
    )
    before = plain.model.head_weight.clone()
    for trainer in plain, decayed:
        trainer.train_step(random_batch(), 1.0, 0.5)
    torch.testing.assert_close(plain.model.head_weight - decayed.model.head_weight, 0.05 * before)
    assert torch.equal(plain.model.embedding.weight, decayed.model.embedding.weight)


def test_the_embedding_has_a_weight_decay_of_its_own():
    plain, decayed = (
        tiny_trainer(training__embedding_weight_decay=decay, training__embedding_learning_rate=0.1)
        for decay in (0, 0.5)
    )
    before = plain.model.embedding.weight.clone()
    for trainer in plain, decayed:
        trainer.train_step(random_batch(), 1.0, 0.5)
    torch.testing.assert_close(plain.model.embedding.weight - decayed.model.embedding.weight, 0.05 * before)
    assert torch.equal(plain.model.head_weight, decayed.model.head_weight)


def test_the_first_steps_warm_up():
    training = tiny_config(training__warmup_steps=4).training
    assert [lr_scale_at(0.01, training, False, step) for step in (1, 3, 4, 9)] == [0.25, 0.75, 1, 1]


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
@pytest.mark.parametrize("tied", [False, True])
def test_each_parameter_gets_the_optimizer_and_learning_rate_of_its_role(optimizer, tied):
    rates = {"training__embedding_learning_rate": 0.2} | (
        {} if tied else {"training__head_learning_rate": 0.03}
    )
    changes = {"training__optimizer": optimizer, "model__tied_embeddings": tied, "training__weight_decay": 0}
    trainer = tiny_trainer(recipe="classic", **changes, **rates)
    before = {name: weight.clone() for name, weight in trainer.model.named_parameters()}
    trainer.train_step(random_batch(), 1.0, 0.5)
    by_muon = {name.removesuffix(".momentum") for name in trainer.optimizer_state() if "momentum" in name}
    matrices = {name for name, weight in before.items() if name.startswith("blocks") and weight.ndim == 2}
    assert by_muon == (matrices if optimizer == "muon" else set())
    vector_rate = 0.01 if optimizer == "adamw" else 0.2 if tied else 0.03
    for name in before.keys() - by_muon:
        # Adam's first step moves each number by the learning rate.
        rate = {"embedding.weight": 0.2, "head.weight": 0.03}.get(
            name, 0.01 if name in matrices else vector_rate
        )
        assert (trainer.model.get_parameter(name) - before[name]).abs().max().item() == pytest.approx(
            rate, rel=0.01
        )


def test_the_betas_are_a_setting():
    trainer, batch = tiny_trainer(training__betas="0.5,0.75"), random_batch()
    trainer.forward_backward([batch], batch.mask.sum())
    gradient = trainer.model.head_weight.grad
    trainer.zero_grad()
    trainer.train_step(batch, 1.0, 0.5)
    state = trainer.optimizer_state()
    torch.testing.assert_close(state["head.weight.mean"], 0.5 * gradient)
    torch.testing.assert_close(state["head.weight.variance"], 0.25 * gradient**2, atol=0, rtol=1e-4)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"recipe": "classic"}, {0.025: 0.5, 0.05: 1, 0.525: 0.55, 1: 0.1}),
        ({}, {0.001: 1, 0.4: 1, 0.7: 0.525, 1: 0.05}),
        ({"base": "a model"}, {0.025: 0.5, 0.4: 1}),
        ({"training__schedule": "constant", "training__warmup_ratio": 0.5}, {0.25: 0.5, 1: 1}),
        (
            {"training__schedule": "linear", "training__warmup_ratio": 0.2, "training__min_lr_ratio": 0},
            {0.1: 0.5, 0.2: 1, 0.8: 0.25, 1: 0},
        ),
    ],
)
def test_schedules(changes, expected):
    training = tiny_config(**changes).training
    assert {at: lr_scale_at(at, training, extended=False) for at in expected} == pytest.approx(expected)


def test_the_residual_projections_step_less_far_and_decay_as_fast():
    def changes(ratio, decay):
        trainer = tiny_trainer(
            training__residual_lr_ratio=ratio, training__weight_decay=decay, training__normuon=False
        )
        before = {name: weight.clone() for name, weight in trainer.model.named_parameters()}
        trainer.train_step(random_batch(), 1.0, 0.5)
        return {name: weight - before[name] for name, weight in trainer.model.named_parameters()}

    whole, quarter, whole_decayed, quarter_decayed = (changes(r, d) for d in (0, 1) for r in (1, 0.25))
    for name, change in whole.items():
        torch.testing.assert_close(quarter[name], change / (4 if "output" in name or "down" in name else 1))
        torch.testing.assert_close(quarter_decayed[name] - quarter[name], whole_decayed[name] - change)
