"""Compiling, recomputing, DDP and FSDP2, all applied from outside the model."""

import functools
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from overnight.models.device import Device
from overnight.models.interface import LanguageModel
from overnight.planning.layout import Layout
from overnight.reporter import Reporter
from overnight.training.ranks import Ranks


class Engine:
    """The network as the training step calls it."""

    def __init__(
        self, network: LanguageModel, layout: Layout, compiled: bool, device: Device, ranks: Ranks
    ) -> None:
        self.sharded = layout.sharded
        self.replicated = ranks.world_size > 1 and not layout.sharded
        self._compiled_by_block = compiled and layout.sharded
        if self._compiled_by_block:  # FSDP's hooks around each block would keep the compiler out of it.
            for block in network.transformer_blocks():
                block.forward = torch.compile(block.forward, dynamic=False)
        if layout.activation_checkpointing:
            _recompute_blocks(network)
        if self.sharded:
            _shard(network, device, ranks)
        _hold_for_training(network, device)
        self._device, self._root_has_run = device, False
        self._module: Any = network.to(device.where)
        if self.replicated:
            with warnings.catch_warnings():  # torch 2.13 wants another name, which 2.11 lacks.
                warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
                self._module = torch.nn.parallel.DistributedDataParallel(network, broadcast_buffers=False)
        self.loss: Callable[..., Tensor] = (
            torch.compile(self._module, dynamic=False) if compiled else self._module
        )

    def syncing(self, last_pass: bool) -> AbstractContextManager[None]:
        """DDP syncs gradients once a step. FSDP syncs at every pass, as it has no room for whole ones."""
        return self._module.no_sync() if self.replicated and not last_pass else nullcontext()

    @contextmanager
    def inference(self) -> Iterator[None]:
        """Scoring and sampling bypass `forward`, whose hook would gather FSDP's embedding and head."""
        self._module.eval()
        with torch.compiler.set_stance("force_eager") if self._compiled_by_block else nullcontext():
            if self.sharded:
                self._run_root_once()
                self._module.unshard()
            yield
        if self.sharded:
            self._module.reshard()
        self._module.train()

    def _run_root_once(self) -> None:
        """FSDP takes the first module that runs for its root, and a trained model is scored before any step."""
        if not self._root_has_run:
            ids = torch.zeros(1, 2, dtype=torch.int64, device=self._device.where)
            with torch.no_grad(), self._device.autocast():
                self._module(ids, ids)
            self._root_has_run = True


def compiler_works(device: Device, reporter: Reporter) -> bool:
    try:
        torch.compile(lambda x: x * x + 1)(torch.ones(64, device=device.where))
    except RuntimeError as error:
        reason = str(error).strip().splitlines()[0]
        reporter.warn(f"Training without torch.compile, which needs a working C++ compiler ({reason}).")
        return False
    return True


def _hold_for_training(module: nn.Module, device: Device) -> None:
    """Weights that train go to fp32, and frozen ones to the precision of the arithmetic.

    A trained model arrives mapped from its files, and takes up memory only from here on.
    """
    for weight in module.parameters():
        dtype = torch.float32 if weight.requires_grad else device.dtype
        if weight.dtype != dtype:
            weight.data = weight.data.to(device.where, dtype)


def _recompute_blocks(network: LanguageModel) -> None:
    from torch.utils.checkpoint import checkpoint

    for block in network.transformer_blocks():
        block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)


def _shard(network: LanguageModel, device: Device, ranks: Ranks) -> None:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    mesh = init_device_mesh(device.kind, (ranks.world_size,))
    gathered = torch.bfloat16 if device.precision == "bf16" else None
    policy = MixedPrecisionPolicy(gathered, reduce_dtype=torch.float32, cast_forward_inputs=False)
    for module in [*network.transformer_blocks(), network]:
        _hold_for_training(module, device)  # One block at a time, so no rank ever holds the whole model.
        fully_shard(module, mesh=mesh, mp_policy=policy)
