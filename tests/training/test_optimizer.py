import pytest
import torch

from overnight.training.optimizer import (
    _FIVE_ITERATIONS,
    _THREE_ITERATIONS,
    AdamW,
    Muon,
    RowRMSProp,
    orthogonalise,
)
from overnight.training.schedule import rate_factor


@pytest.mark.parametrize("iterations", [_THREE_ITERATIONS, _FIVE_ITERATIONS])
@pytest.mark.parametrize("shape", [(32, 96), (96, 32)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_orthogonalising_keeps_directions_and_levels_singular_values(iterations, shape, dtype):
    torch.manual_seed(0)
    matrices = torch.randn(3, *shape) * torch.tensor([1e-7, 1, 1e4]).view(3, 1, 1)
    u, _, v = torch.linalg.svd(matrices, full_matrices=False)
    found = u.mT @ orthogonalise(matrices, iterations, dtype).float() @ v.mT
    assert (found - torch.eye(32)).abs().max() < 0.35


def test_orthogonalising_survives_rank_one_and_zero():
    column = torch.randn(64, 1, generator=torch.Generator().manual_seed(0))
    matrices = torch.stack([column @ column.T, torch.zeros(64, 64)])
    norms = torch.linalg.matrix_norm(orthogonalise(matrices, _FIVE_ITERATIONS, torch.bfloat16).float(), 2)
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
    optimizer, reference = RowRMSProp("w", ours, 0.2), torch.optim.Adam([theirs], 0.1, (0.0, 0.97), 1e-10)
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
        AdamW({"w": weight}, 0.1, (0.8, 0.9), 0),
        Muon({"w": weight}, 0.1, 0, torch.float32, 64),
        RowRMSProp("w", weight, 0.1),
    ):
        optimizer.step(1.0, 0.5, torch.tensor(1.0))
        assert (weight == 1).all()
        assert all((tensor == 0).all() for tensor in optimizer.state().values())


def test_schedules():
    assert [rate_factor("classic", p, False) for p in (0.025, 0.05, 0.525, 1)] == pytest.approx(
        [0.5, 1, 0.55, 0.1]
    )
    assert [rate_factor("portable", p, False) for p in (0.001, 0.3, 1)] == pytest.approx([1, 1, 0.05])
    assert rate_factor("portable", 0.025, True) == pytest.approx(0.5)
