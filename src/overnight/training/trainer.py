"""The training step: forward, backward, clip and update."""

import math
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import CheckpointError

from overnight.config import RunConfig
from overnight.errors import OvernightError
from overnight.models.branches import branched_hidden
from overnight.models.device import Device, is_out_of_memory
from overnight.models.interface import LanguageModel, Tree
from overnight.models.packed_attention import has_varlen_attention
from overnight.models.weights import Tensors
from overnight.planning.layout import Layout
from overnight.reporter import Reporter
from overnight.training.compiling import Compiler
from overnight.training.dataloader import Batch
from overnight.training.datasets import dataset_class
from overnight.training.losses import Loss
from overnight.training.optimizers import build_optimizers, gradient_of
from overnight.training.parallel import apply_activation_checkpointing, parallelize, unsharded
from overnight.training.prefixes import SharedPrefixes
from overnight.training.ranks import Ranks
from overnight.training.state import TrainState

_LOSS_SCALE_GROWTH = 2 ** (1 / 1000)


class OutOfMemoryInExchange(OvernightError):
    """The error's remedy is the setting to resume with. The caller, who knows the run, makes a command of it."""


class ModelWithLoss(nn.Module):
    """DDP and FSDP wrap this, because they must see every use of a weight, and the loss uses the head's."""

    def __init__(
        self, model: LanguageModel, loss: Loss, isolating: bool = False, varlen: bool = False
    ) -> None:
        super().__init__()
        self.model, self.loss, self.isolating, self.varlen = model, loss, isolating, varlen

    def forward(self, batch: Batch) -> Tensor:
        if batch.paired and batch.starts is not None:
            hidden = branched_hidden(
                self.model, batch.inputs, batch.starts, batch.mask, batch.noise, self.varlen
            )
            return self.loss(self.model, hidden, batch)
        inputs, tree = self.model.with_bos(batch.inputs), None
        if batch.starts is not None:
            inputs = batch.inputs.where(batch.starts[:, :1], inputs)  # A template brings its own start.
            # A GPU would wait for the tree, and dropout differs between the texts that share a token.
            may_share = self.varlen and inputs.is_cpu and batch.noise is None
            if may_share and (shared := SharedPrefixes.of(inputs, batch.starts, batch.mask)):
                return self.loss(self.model, shared.hidden(self.model), batch)
            tree = Tree.of_packed(batch.starts, self.varlen) if self.isolating else None
        hidden = self.model.hidden(inputs, noise=batch.noise, tree=tree)
        return self.loss(self.model, hidden, batch)


class Turn(NamedTuple):
    """The trainer that takes a step, and where it stands in its own schedule."""

    trainer: "Trainer"
    progress: float
    step: int
    rewarms: bool


class Trainer:
    def __init__(
        self,
        model: LanguageModel,
        loss: Loss,
        config: RunConfig,
        layout: Layout,
        device: Device,
        ranks: Ranks,
        reporter: Reporter,
    ) -> None:
        self.model, self.loss, self.device, self.ranks, self.reporter = model, loss, device, ranks, reporter
        self.micro_batch, self.sharded = layout.micro_batch, layout.sharded
        self.grad_clip = config.training.grad_clip
        self.compiler = Compiler(bool(config.training.compile), reporter)
        # Packed examples do not see each other, in a model that obeys such masks.
        isolating = dataset_class(config.data).packed and model.largest_tree >= config.model.context
        varlen = isolating and has_varlen_attention(device.where, device.dtype, self.compiler.enabled)
        loss.kernel = self.compiler.wrap(loss.kernel)
        for block in model.transformer_blocks():
            block.forward = self.compiler.wrap(block.forward)
        if layout.activation_checkpointing:
            apply_activation_checkpointing(model, self.compiler.enabled)
        self.module = parallelize(
            ModelWithLoss(model, loss, isolating, varlen), model, layout.sharded, device, ranks
        )
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        self.optimizers = build_optimizers(model, config, device.dtype, ranks)
        # fp16 needs loss scaling. The mean divides gradients by the batch's tokens, so the scale grows with them.
        start = 2.0 ** round(math.log2(8 * config.training.batch_tokens))
        self.loss_scale = torch.tensor(start, device=device.where)
        self.scales_loss = device.precision == "fp16"
        self._exchanging = False

    def turn(self, state: TrainState, progress: float) -> Turn:
        return Turn(self, progress, state.step, state.extended)

    def train_step(
        self, batch: Batch, lr_scale: float, progress: float, want_norm: bool = True
    ) -> tuple[Tensor, Tensor | None]:
        """Return this rank's part of the mean loss and, if it was needed or wanted, the gradient norm.

        Both stay on the device. Nothing here waits for it, but to count a micro-batch's packed conversations.
        """
        counted_tokens = self.ranks.all_reduce_sum(batch.count).clamp_min(1)
        while True:
            with self._retrying():
                loss = self.forward_backward(batch.split(self.micro_batch), counted_tokens)
                break
        with torch.no_grad():
            grad_norm, overflowed = self.unscale_and_clip(want_norm)
            for optimizer in self.optimizers:
                optimizer.step(lr_scale, progress, overflowed)
        self.zero_grad()
        return loss, grad_norm

    def forward_backward(
        self, micro_batches: list[Batch], counted_tokens: Tensor, sync: bool = True
    ) -> Tensor:
        """Do gradient accumulation. The mean is over the counted tokens of all micro-batches and ranks."""
        # DDP and FSDP average gradients over ranks, where we want their sum.
        scale = self.ranks.world_size * (self.loss_scale if self.scales_loss else 1)
        losses = []
        for micro_batch in micro_batches:
            with self._gradient_sync(sync and micro_batch is micro_batches[-1]):
                with self.device.autocast():
                    loss = self.module(micro_batch) / counted_tokens
                (loss * scale).backward()
            losses.append(loss.detach())
        return torch.stack(losses).sum()

    def unscale_and_clip(self, want_norm: bool) -> tuple[Tensor | None, Tensor | None]:
        """Return the gradient norm before clipping and, in fp16, 1 if the gradients overflowed."""
        if not (want_norm or self.scales_loss or self.grad_clip):
            return None, None
        gradients = [gradient_of(p) for p in self.parameters if p.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients)
        if self.sharded:
            norm = self.ranks.all_reduce_sum(norm.square()).sqrt()
        divisor, overflowed = None, None
        if self.scales_loss:
            divisor, overflowed = self.loss_scale.clone(), (~norm.isfinite()).float()
            norm = norm / divisor
            self.loss_scale.mul_(torch.where(overflowed.bool(), 0.5, _LOSS_SCALE_GROWTH))
        if self.grad_clip:
            divisor = (norm / self.grad_clip).clamp_min(1.0) * (1 if divisor is None else divisor)
        if divisor is not None:
            torch._foreach_mul_(gradients, divisor.reciprocal())
        return norm, overflowed

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def dry_run(self, batch: Batch) -> None:
        """Compile, and have the ranks agree on a micro-batch that fits. No weight changes."""
        if not self.compiler.enabled and self.ranks.world_size == 1:
            return
        counted_tokens = batch.count.clamp_min(1)
        while True:
            with self._retrying():
                # The second pass runs beside the first one's gradients. Under DDP neither is exchanged.
                self.forward_backward(batch.split(self.micro_batch)[:2], counted_tokens, sync=False)
                break
        self.micro_batch = -int(self.ranks.all_reduce_max(-self.micro_batch)[0])
        if self.ranks.world_size > 1 and not self.sharded:
            self.zero_grad()  # A step of one micro-batch never holds these, so there may be no room for them.
            # DDP reorders its buckets after one exchange. Spend that now, so that a resumed run sums alike.
            self.forward_backward(batch.split(self.micro_batch)[:1], counted_tokens)
        self.zero_grad()

    def overflows(self, batch: Batch) -> bool:
        """Tell whether the model's activations pass fp16's range on any rank, as Gemma 3's do on any text."""
        if self.device.precision != "fp16":
            return False
        with self.eval_mode() as model, self.device.autocast():
            overflowed = model.overflows(batch.inputs[:1])
        return bool(self.ranks.all_reduce_max(overflowed)[0])

    def optimizer_state(self) -> Tensors:
        state = {name: tensor for optimizer in self.optimizers for name, tensor in optimizer.state().items()}
        return state | {"loss_scale": self.loss_scale}

    @contextmanager
    def eval_mode(self) -> Iterator[LanguageModel]:
        """Yield the model, ready to score and sample. If it is sharded, every rank must run it alike."""
        self.module.eval()
        ids = torch.zeros(1, 2, dtype=torch.int64, device=self.device.where)
        with unsharded(self.module, Batch(ids, ids), self.device) if self.sharded else nullcontext():
            yield self.model
        self.module.train()

    @contextmanager
    def _gradient_sync(self, wanted: bool) -> Iterator[None]:
        """DDP exchanges gradients once a step. FSDP does at every pass, as it has no room for whole ones."""
        replicated = self.ranks.world_size > 1 and not self.sharded
        self._exchanging = self.sharded or (replicated and wanted)
        with self.module.no_sync() if replicated and not wanted else nullcontext():
            yield

    @contextmanager
    def _retrying(self) -> Iterator[None]:
        """Swallow an error if the block can be tried again: with half the micro-batch, or without the compiler."""
        try:
            yield
        except CheckpointError as error:  # A block ran compiled, and could not be recomputed so.
            if self._exchanging or not self.compiler.discard(error):
                raise
            self.zero_grad()
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            if self.micro_batch == 1:
                raise OvernightError(
                    "Out of memory with a single sequence at a time.",
                    "Use --set training.activation_checkpointing=true, a shorter model.context or a smaller model.",
                ) from None
            self.micro_batch //= 2
            if self._exchanging:
                raise OutOfMemoryInExchange(
                    "Out of memory while the ranks were exchanging tensors, which one rank cannot repeat alone.",
                    f"training.micro_batch={self.micro_batch}",
                ) from None
            self.zero_grad()
            traceback.clear_frames(error.__traceback__)  # They hold the activations.
            torch.cuda.empty_cache()
            self.reporter.warn(f"Out of memory: going on with micro-batches of {self.micro_batch}.")
