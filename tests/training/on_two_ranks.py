"""Checks of the step that need a process group. `test_ranks.py` runs this file as each of two ranks."""

import torch
import torch.distributed as dist
from torch._dynamo.utils import counters
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from trainer_support import ROWS, random_batch, tiny_trainer

from overnight.models.weights import trainable_weights
from overnight.planning.layout import Layout
from overnight.training import muon
from overnight.training.checkpoints import snapshot
from overnight.training.dataloader import Batch
from overnight.training.ranks import Ranks

RANKS = Ranks.current()
HALF = ROWS // 2


def own_half(batch):
    return Batch(batch.inputs.split(HALF)[RANKS.rank], batch.targets.split(HALF)[RANKS.rank])


def train_as_one_process_does(trainer, **changes):
    """The ranks count unequal numbers of tokens."""
    alone = tiny_trainer(**changes)
    trainer.dry_run(own_half(random_batch()))
    for seed in range(2):
        batch = random_batch(seed, masked=True)
        loss, norm = trainer.train_step(own_half(batch), 1.0, 0.5)
        found, expected = (RANKS.all_reduce_sum(loss), norm), alone.train_step(batch, 1.0, 0.5)
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=0)
    for name, weight in snapshot(trainable_weights(trainer.model), RANKS).items():
        assert (weight - alone.model.get_parameter(name)).abs().mean() < 1e-4, name


def ranks_divide_newton_schulz_and_keep_equal_weights():
    trainer, sizes, real = tiny_trainer(layout=Layout(3, False, False), ranks=RANKS), [], muon.newton_schulz
    train_as_one_process_does(trainer)
    muon.newton_schulz = lambda matrices, *rest: sizes.append(len(matrices)) or real(matrices, *rest)
    trainer.train_step(own_half(random_batch()), 1.0, 0.5)
    muon.newton_schulz = real
    assert sum(sizes) == 7  # Of two blocks' 14 matrices.
    own = torch.cat([weight.flatten() for weight in trainer.parameters]).detach()
    both = [torch.empty_like(own), torch.empty_like(own)]
    dist.all_gather(both, own)
    assert torch.equal(*both)


def ranks_agree_on_a_micro_batch_when_one_runs_out_of_memory_in_its_backward_pass():
    trainer = tiny_trainer(layout=Layout(HALF, False, False), ranks=RANKS)

    def cramped(_module, gradients):
        torch.empty(2**60 if RANKS.rank == 1 and len(gradients[0]) > 1 else 1, dtype=torch.uint8)

    trainer.model.blocks[0].feed_forward.register_full_backward_pre_hook(cramped)
    train_as_one_process_does(trainer)
    assert trainer.micro_batch == 1


def warming_up_needs_no_more_memory_than_a_step_of_one_micro_batch():
    trainer, held = tiny_trainer(layout=Layout(HALF, False, False), ranks=RANKS), []
    trainer.module.register_forward_pre_hook(lambda *_: held.append(trainer.parameters[0].grad is not None))
    trainer.dry_run(own_half(random_batch()))
    assert held == [False, False]


def a_snapshot_is_whole_and_takes_no_coalesced_collective():
    """Two of gloo's threads can free the name of such a collective twice, which aborts the rank."""
    mesh = init_device_mesh("cpu", (2,))
    wholes = {str(rows): torch.arange(3.0 * rows).view(rows, 3) for rows in (1, 4, 5)}
    shards = {name: distribute_tensor(whole, mesh, [Shard(0)]) for name, whole in wholes.items()}
    with CommDebugMode() as collectives:
        copies = snapshot(shards, RANKS)
    assert collectives.get_comm_counts() == {torch.ops.c10d.allgather_: 3}
    torch.testing.assert_close(copies, wholes if RANKS.is_main else {})


def compiling_works_with(sharded, **changes):
    counters.clear()
    trainer = tiny_trainer(
        layout=Layout(HALF, sharded, sharded), ranks=RANKS, training__compile=True, **changes
    )
    train_as_one_process_does(trainer, **changes)
    assert trainer.compiler.enabled, trainer.compiler.failure
    assert counters["stats"]["unique_graphs"] == 3 and not counters["graph_break"]


ranks_divide_newton_schulz_and_keep_equal_weights()
ranks_agree_on_a_micro_batch_when_one_runs_out_of_memory_in_its_backward_pass()
warming_up_needs_no_more_memory_than_a_step_of_one_micro_batch()
a_snapshot_is_whole_and_takes_no_coalesced_collective()
compiling_works_with(sharded=False)
compiling_works_with(sharded=True, training__optimizer="adamw")
print("all checks passed")
