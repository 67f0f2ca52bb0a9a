"""One optimizer step: accumulate gradients over micro-batches, scale and clip them, update."""

import math

import torch
from torch import Tensor

from overnight.config import Settings
from overnight.errors import OvernightError
from overnight.models.device import Device, is_out_of_memory
from overnight.models.gpt import GPT
from overnight.models.interface import LanguageModel
from overnight.models.rivals import Rivals
from overnight.planning.layout import Layout
from overnight.reporter import Reporter
from overnight.training.optimizer import build_optimizers, gradient_of
from overnight.training.parallel import Engine, compiler_works
from overnight.training.ranks import Ranks

_LOSS_SCALE_GROWTH = 2 ** (1 / 1000)


class Learner:
    def __init__(
        self,
        network: LanguageModel,
        settings: Settings,
        layout: Layout,
        device: Device,
        ranks: Ranks,
        reporter: Reporter,
    ) -> None:
        assert settings.training.batch_tokens is not None
        compiled = bool(settings.training.compile) and compiler_works(device, reporter)
        self.network, self.device, self.micro_batch = network, device, layout.micro_batch
        if isinstance(network, GPT) and settings.training.bigram_tokens:
            # Only in the plain case: DDP and the compiler want dense gradients, and a GPU would wait for a count.
            network.embedding.sparse = device.kind == "cpu" and ranks.world_size == 1 and not compiled
        self.engine = Engine(network, layout, compiled, device, ranks)
        self._optimizers = build_optimizers(network, settings, device.dtype)
        self._parameters = [p for p in network.parameters() if p.requires_grad]
        self._rows = settings.training.batch_tokens // network.context
        self._ranks, self._reporter = ranks, reporter
        self._clipped = settings.recipe == "classic" or settings.base is not None
        self._loss_scale = torch.tensor(2.0**14, device=device.where)
        self._warm = not self.engine.replicated
        self._syncing = False

    def weights(self) -> dict[str, Tensor]:
        return {name: p.detach() for name, p in self.network.named_parameters() if p.requires_grad}

    def optimizer_state(self) -> dict[str, Tensor]:
        state = {name: tensor for optimizer in self._optimizers for name, tensor in optimizer.state().items()}
        return state | {"loss_scale": self._loss_scale}

    def step(
        self, batch: Tensor, rivals: Rivals | None, factor: float, progress: float, measure: bool
    ) -> tuple[Tensor, Tensor | None]:
        """Return this rank's part of the loss and, if it was needed or asked for, the gradient norm.

        Both stay on the device: nothing here waits for it.
        """
        if not self._warm:
            # DDP reorders its buckets after one pass. Spend that pass now, so a resumed run sums alike.
            self._gradients_within_memory(batch[:, : self.micro_batch], rivals)
            self._warm = True
        loss = self._gradients_within_memory(batch, rivals)
        with torch.no_grad():
            norm, skip = self._condition_gradients(measure)
            for optimizer in self._optimizers:
                optimizer.step(factor, progress, skip)
        self._drop_gradients()
        return loss, norm

    def _gradients_within_memory(self, batch: Tensor, rivals: Rivals | None) -> Tensor:
        while True:
            self._drop_gradients()
            try:
                return self._gradients(batch, rivals)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            self._halve_micro_batch(min(self.micro_batch, batch.size(1)))

    def _gradients(self, batch: Tensor, rivals: Rivals | None) -> Tensor:
        # FSDP's ranks must make the same number of passes, so the largest share sets it.
        passes = math.ceil(math.ceil(self._rows / self._ranks.world_size) / self.micro_batch)
        parts = batch.tensor_split(
            passes if self.engine.sharded else math.ceil(batch.size(1) / self.micro_batch), 1
        )
        counted = bool(self._ranks.share(self._rows))
        losses, sampled = [], {} if rivals is None else {"rivals": rivals}
        for part in parts:
            weight = part.size(1) / self._rows if counted else 0.0
            self._syncing = self.engine.sharded
            with self.engine.syncing(part is parts[-1]):
                with self.device.autocast():
                    loss = self.engine.loss(*(part if part.size(1) else batch[:, :1]), **sampled) * weight
                self._syncing |= self.engine.replicated and part is parts[-1]
                # DDP and FSDP average over ranks, and the weights already make this a mean.
                scale = self._loss_scale if self.device.precision == "fp16" else 1
                (loss * (scale * self._ranks.world_size)).backward()
            losses.append(loss.detach())
        return torch.stack(losses).sum()

    def _halve_micro_batch(self, tried: int) -> None:
        if tried == 1:
            raise OvernightError(
                "Out of memory with a single sequence at a time.",
                "Use --set training.activation_checkpointing=true, a shorter model.context or a smaller model.",
            )
        self.micro_batch = tried // 2
        if self._syncing:
            raise OvernightError(
                "Out of memory while the ranks were exchanging tensors, which one rank cannot repeat alone.",
                f"Carry on with `overnight resume RUN --set training.micro_batch={self.micro_batch}`.",
            )
        torch.cuda.empty_cache()
        self._reporter.warn(f"Out of memory: going on with micro-batches of {self.micro_batch}.")

    def _condition_gradients(self, measure: bool) -> tuple[Tensor | None, Tensor | None]:
        """Undo the loss scale and clip. Return the norm and, in fp16, whether the gradients overflowed."""
        scaled = self.device.precision == "fp16"
        if not (measure or scaled or self._clipped):
            return None, None
        gradients = [gradient_of(p) for p in self._parameters if p.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients)
        if self.engine.sharded:
            norm = self._ranks.all_reduce_sum(norm.square()).sqrt()
        divisor, skip = None, None
        if scaled:
            divisor, skip = self._loss_scale.clone(), (~norm.isfinite()).float()
            norm = norm / divisor
            self._loss_scale.mul_(torch.where(skip.bool(), 0.5, _LOSS_SCALE_GROWTH))
        if self._clipped:
            divisor = norm.clamp_min(1.0) * (1 if divisor is None else divisor)
        if divisor is not None:
            torch._foreach_mul_(gradients, divisor.reciprocal())
        return norm, skip

    def _drop_gradients(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None
