"""Which optimizer updates which parameter, and all but Muon: fused AdamW, 8-bit AdamW and RMSProp by rows.

These are not `torch.optim` classes: building one imports the compiler, which takes 1.5 s of every budget,
and torch's Muon handles one matrix at a time.
"""

import math
from collections import defaultdict
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from overnight.config import SCHEDULES, RunConfig, TrainingConfig
from overnight.config.recipes import TRAINED_WEIGHTS_WARMUP
from overnight.models.extras import import_bitsandbytes
from overnight.models.gpt import GPT
from overnight.models.interface import LanguageModel
from overnight.models.markers import token_tables
from overnight.models.weights import local_shard
from overnight.training.muon import Muon
from overnight.training.ranks import Ranks

_SMEAR_LR_RATIO = 1.5  # The vector starts at zero, and has to reach about 1 early in the run.
_RESIDUAL_PROJECTIONS = (".attention.output.weight", ".feed_forward.down.weight")
_RMSPROP_BETA = 0.97
_EPSILON = 1e-10
_QUANTISED_BLOCK = 256
_FEWEST_FOR_8_BITS = 4096  # Smaller tensors hold too little to be worth the rounding.


class Optimizer(Protocol):
    def step(self, lr_scale: float, progress: float, overflowed: Tensor | None) -> None:
        """Update at `lr_scale` times the peak learning rate, unless `overflowed`, on the device, is 1."""

    def state(self) -> dict[str, Tensor]:
        """Return the live tensors that a checkpoint saves and fills."""


def lr_scale_at(progress: float, training: TrainingConfig, extended: bool, step: float = math.inf) -> float:
    """Return the share of the peak learning rate. An extension starts from trained weights, so it warms up."""
    warmup = max(training.warmup_ratio, TRAINED_WEIGHTS_WARMUP) if extended else training.warmup_ratio
    decayed = training.min_lr_ratio + (1 - training.min_lr_ratio) * SCHEDULES[training.schedule](
        progress, warmup
    )
    return min(decayed, progress / warmup if warmup else 1, step / max(1, training.warmup_steps))


def build_optimizers(
    model: LanguageModel, config: RunConfig, dtype: torch.dtype, ranks: Ranks
) -> list[Optimizer]:
    """Route each parameter by its role and `ndim`, and build an optimizer for each group."""
    training = config.training
    embeddings = {p for each in model.modules() if isinstance(each, nn.Embedding) for p in each.parameters()}
    is_frozen = training.lora or training.trained_layers
    head = None if is_frozen else token_tables(model)[1].weight  # A frozen one may be computed.
    in_blocks = {p for block in model.transformer_blocks() for p in block.parameters()} - embeddings
    residual = set()
    if isinstance(model, GPT):
        if model.tie is not None:
            in_blocks.add(model.tie)
        residual = {p for name, p in model.named_parameters() if name.endswith(_RESIDUAL_PROJECTIONS)}
    groups: dict[tuple[str, float, float, torch.Size | None], dict[str, nn.Parameter]] = defaultdict(dict)
    for name, p in model.named_parameters():
        if not p.requires_grad:
            continue
        kind, own_lr = training.optimizer, None
        if p in embeddings or p is head:
            own_lr = training.embedding_learning_rate if p in embeddings else training.head_learning_rate
            if training.bigram_tokens:
                kind = "row_rmsprop"
        elif isinstance(model, GPT) and model.smear is not None and p is model.smear.weight:
            own_lr = _SMEAR_LR_RATIO * training.learning_rate
        if kind == "muon" and not (p in in_blocks and p.ndim == 2):
            kind, own_lr = "adamw", own_lr or training.head_learning_rate or training.embedding_learning_rate
        # In an embedding, a common token's 8-bit moments would round a rare one's to zero.
        if training.optimizer_bits == 8 and p in in_blocks and p.ndim > 1 and p.numel() >= _FEWEST_FOR_8_BITS:
            kind = "adamw_8bit"
        # The weight decay suits the main learning rate, and would be far too strong at an embedding's own.
        weight_decay = (
            training.weight_decay if p.ndim > 1 and own_lr is None and kind != "row_rmsprop" else 0.0
        )
        if p in embeddings:
            weight_decay = training.embedding_weight_decay or weight_decay
        if p is head:
            weight_decay = training.head_weight_decay or weight_decay
        shape = p.shape if kind == "muon" else None
        # A step's decay is the rate times `weight_decay`, and stays as it is.
        ratio = training.residual_lr_ratio if p in residual else 1.0
        groups[kind, ratio * (own_lr or training.learning_rate), weight_decay / ratio, shape][name] = p

    def build(kind: str, lr: float, weight_decay: float, parameters: dict[str, nn.Parameter]) -> Optimizer:
        if kind == "muon":
            return Muon(parameters, lr, weight_decay, dtype, training, ranks)
        if kind == "row_rmsprop":
            return RowRMSProp(parameters, lr, weight_decay)
        if kind == "adamw_8bit":
            return EightBitAdamW(parameters, lr, training.betas, weight_decay)
        if kind == "adamw":
            return AdamW(parameters, lr, training.betas, weight_decay)
        raise NotImplementedError(f"OPTIMIZERS has {kind}, which needs a branch here.")

    return [build(kind, lr, decay, parameters) for (kind, lr, decay, _), parameters in groups.items()]


def gradient_of(parameter: Tensor) -> Tensor:
    """Return the live numbers of a gradient: this rank's shard, or the rows that a sparse one has."""
    assert parameter.grad is not None
    if parameter.grad.is_sparse:
        parameter.grad = parameter.grad.coalesce()
        return parameter.grad.values()
    return local_shard(parameter.grad)


class AdamW:
    def __init__(
        self, parameters: dict[str, nn.Parameter], lr: float, betas: tuple[float, float], weight_decay: float
    ) -> None:
        self._parameters, self._lr, self._betas, self._weight_decay = parameters, lr, betas, weight_decay
        # These are torch's exp_avg, exp_avg_sq and step, under the names that checkpoints have.
        self._state = {
            "mean": [torch.zeros_like(p) for p in parameters.values()],
            "variance": [torch.zeros_like(p) for p in parameters.values()],
            "steps": [torch.zeros((), device=p.device) for p in parameters.values()],
        }

    def step(self, lr_scale: float, progress: float, overflowed: Tensor | None) -> None:
        means, variances, steps = ([local_shard(t) for t in tensors] for tensors in self._state.values())
        adamw(
            [local_shard(p) for p in self._parameters.values()],
            [gradient_of(p) for p in self._parameters.values()],
            means,
            variances,
            [],
            steps,
            fused=True,
            found_inf=overflowed,
            amsgrad=False,
            beta1=self._betas[0],
            beta2=self._betas[1],
            lr=self._lr * lr_scale,
            weight_decay=self._weight_decay,
            eps=_EPSILON,
            maximize=False,
        )

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}.{kind}": tensor
            for kind, tensors in self._state.items()
            for name, tensor in zip(self._parameters, tensors, strict=True)
        }


class RowRMSProp:
    """Updates tables that were fitted to bigrams, which do as well without Adam's momentum.

    So a row without a gradient stays as it is, and a sparse gradient's cost does not grow with the vocabulary.
    """

    def __init__(self, tables: dict[str, nn.Parameter], lr: float, weight_decay: float = 0.0) -> None:
        self._tables, self._lr, self._weight_decay = tables, lr, weight_decay
        # Each table has a fading sum of its rows' mean squares, and the sum of that sum's weights.
        self._state = {
            f"{name}.squares": torch.zeros_like(table.detach()[:, :1].contiguous())
            for name, table in tables.items()
        }
        self._state |= {
            f"{name}.squares_weight": torch.zeros((), device=t.device) for name, t in tables.items()
        }

    def step(self, lr_scale: float, progress: float, overflowed: Tensor | None) -> None:
        taken: Tensor | int = 1 if overflowed is None else 1 - overflowed
        for name, table in self._tables.items():
            squares, weight = (
                local_shard(self._state[f"{name}.squares"]),
                self._state[f"{name}.squares_weight"],
            )
            gradient = gradient_of(table)
            rows = table.grad.indices()[0] if table.grad is not None and table.grad.is_sparse else slice(None)
            if overflowed is not None:
                gradient = torch.where(overflowed.bool(), 0, gradient)
            weight.mul_(_RMSPROP_BETA**taken).add_(taken)
            squares.mul_(_RMSPROP_BETA**taken)[rows] += gradient.square().mean(1, keepdim=True)
            rms = (squares[rows] / weight.clamp_min(1)).sqrt() + _EPSILON
            if self._weight_decay:
                local_shard(table).mul_(1 - taken * self._lr * lr_scale * self._weight_decay)
            local_shard(table)[rows] -= gradient * (self._lr * lr_scale / rms)

    def state(self) -> dict[str, Tensor]:
        return self._state


class EightBitAdamW:
    """AdamW with its two moments in 8 bits each, by bitsandbytes' kernel (Dettmers et al. 2022)."""

    def __init__(
        self, parameters: dict[str, nn.Parameter], lr: float, betas: tuple[float, float], weight_decay: float
    ) -> None:
        self._functional = import_bitsandbytes().functional
        self._parameters, self._lr, self._betas, self._weight_decay = parameters, lr, betas, weight_decay
        device = next(iter(parameters.values())).device
        self._maps = [
            self._functional.create_dynamic_map(signed=signed).to(device) for signed in (True, False)
        ]
        self._state = {"eight_bit_steps": torch.zeros((), dtype=torch.int64)}
        for name, weight in parameters.items():
            for moment in ("mean", "variance"):
                self._state[f"{name}.{moment}"] = torch.zeros_like(weight, dtype=torch.uint8)
                self._state[f"{name}.{moment}_scale"] = weight.new_zeros(
                    math.ceil(weight.numel() / _QUANTISED_BLOCK)
                )

    def step(self, lr_scale: float, progress: float, overflowed: Tensor | None) -> None:
        if overflowed is not None and overflowed.item():
            return
        state = self._state
        steps = int(state["eight_bit_steps"].add_(1))
        for name, weight in self._parameters.items():
            self._functional.optimizer_update_8bit_blockwise(
                "adam",
                weight.grad,
                weight,
                state1=state[f"{name}.mean"],
                state2=state[f"{name}.variance"],
                beta1=self._betas[0],
                beta2=self._betas[1],
                beta3=0.0,
                alpha=0.0,
                eps=1e-8,
                step=steps,
                lr=self._lr * lr_scale,
                qmap1=self._maps[0],
                qmap2=self._maps[1],
                absmax1=state[f"{name}.mean_scale"],
                absmax2=state[f"{name}.variance_scale"],
                weight_decay=self._weight_decay,
            )

    def state(self) -> dict[str, Tensor]:
        return self._state
