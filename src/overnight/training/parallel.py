"""Activation checkpointing, DDP and FSDP2, all applied from outside the model."""

import functools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from overnight.models.device import Device
from overnight.models.interface import LanguageModel
from overnight.models.weights import cast_weights
from overnight.training.dataloader import Batch
from overnight.training.ranks import Ranks


def apply_activation_checkpointing(model: LanguageModel, compiled: bool) -> None:
    from torch.utils.checkpoint import checkpoint

    for block in model.transformer_blocks():
        # Stopping early raises through the block, which the compiler's wrapper would take for a failure.
        block.forward = functools.partial(
            checkpoint, block.forward, use_reentrant=False, early_stop=not compiled
        )


def parallelize(root: nn.Module, model: LanguageModel, sharded: bool, device: Device, ranks: Ranks) -> Any:
    """Return `root`, which holds `model`, on the device: sharded by FSDP2, replicated by DDP, or alone."""
    if sharded:
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

        mesh = init_device_mesh(device.kind, (ranks.world_size,))
        exchanged = torch.bfloat16 if device.precision == "bf16" else None
        policy = MixedPrecisionPolicy(exchanged, exchanged or torch.float32, cast_forward_inputs=False)
        for module in [*model.transformer_blocks(), root]:
            cast_weights(module, device)  # One block at a time, so no rank ever holds the whole model.
            fully_shard(module, mesh=mesh, mp_policy=policy)
    cast_weights(root, device)
    root.to(device.where)
    if sharded or ranks.world_size == 1:
        return root
    with warnings.catch_warnings():  # torch 2.13 wants another name, which 2.11 lacks.
        warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
        replicated = nn.parallel.DistributedDataParallel(root, broadcast_buffers=False)
    if device.precision == "bf16":
        from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook

        # This halves the bytes that cross. DDP would refuse the hook, by its name, on any backend but NCCL.
        replicated.register_comm_hook(None, lambda group, bucket: bf16_compress_hook(group, bucket))
    return replicated


@contextmanager
def unsharded(root: Any, example: Batch, device: Device) -> Iterator[None]:
    """Gather FSDP's embedding and head, for callers that bypass `forward`, whose hook would do it."""
    # FSDP takes the first module that runs for its root, and this may come before any step.
    with torch.no_grad(), device.autocast():
        root(example)
    root.unshard()
    yield
    root.reshard()
