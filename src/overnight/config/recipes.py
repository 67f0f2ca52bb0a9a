"""The tables of optimizers, learning rate schedules and named recipes. Settings choose from them by name."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class OptimizerSpec:
    """An optimizer's defaults and traits. `training/optimizers.py` builds it."""

    label: str
    betas: tuple[float, float]
    """AdamW's betas. Under Muon they serve the parameters that are not block matrices."""
    grad_clip: float
    like_muon: bool = False
    """Such an optimizer needs whole matrices, which FSDP2 would shard, and takes Muon's batches and rates."""


OPTIMIZERS = {
    "muon": OptimizerSpec("Muon", betas=(0.8, 0.99), grad_clip=0.0, like_muon=True),
    "adamw": OptimizerSpec("AdamW", betas=(0.9, 0.95), grad_clip=1.0),
}


def _after_warmup(progress: float, warmup: float) -> float:
    return max(0.0, progress - warmup) / (1 - warmup)


# Each takes the progress and the warm-up's share of it, and falls from 1 (the peak) to 0 (`min_lr_ratio`).
SCHEDULES: dict[str, Callable[[float, float], float]] = {
    # Warm-up, stable, decay (Hu et al. 2024): flat, then linear over the last 60%.
    "wsd": lambda progress, warmup: min(1.0, (1 - progress) / 0.6),
    "cosine": lambda progress, warmup: (1 + math.cos(math.pi * _after_warmup(progress, warmup))) / 2,
    "linear": lambda progress, warmup: 1 - _after_warmup(progress, warmup),
    "constant": lambda progress, warmup: 1.0,
}

TRAINED_WEIGHTS_WARMUP = 0.05


@dataclass(frozen=True)
class Recipe:
    """An architecture, an optimizer and a schedule. Each field is the `model` or `training` setting of its name."""

    qk_norm: bool
    tied_embeddings: bool
    norm_weights: bool
    zero_init: bool
    rope_base: float
    embedding_norm: bool
    smear: bool
    attention_scale: float
    optimizer: str
    normuon: bool
    betas: tuple[float, float]
    grad_clip: float
    schedule: str
    warmup_ratio: float
    min_lr_ratio: float

    @classmethod
    def named(cls, name: str, fine_tuning: bool = False, **given: Any) -> "Recipe":
        """Return the recipe of that name, with the parts that are `given` in place of its own."""
        parts: dict[str, Any] = RECIPES[name] | (_FINE_TUNING if fine_tuning else {}) | given
        if parts["schedule"] == "constant":
            parts["min_lr_ratio"] = 1.0
        optimizer = OPTIMIZERS[parts["optimizer"]]
        parts.setdefault("normuon", optimizer.like_muon)
        parts.setdefault("betas", optimizer.betas)
        parts.setdefault("grad_clip", optimizer.grad_clip)
        return cls(**parts)

    @property
    def uses_muon(self) -> bool:
        return OPTIMIZERS[self.optimizer].like_muon

    @property
    def description(self) -> str:
        return f"{'Qwen3' if self.qk_norm else 'Llama'} block, {OPTIMIZERS[self.optimizer].label}"


# A run folder that lacks one of these settings takes it from here. Before a value changes, give such folders
# the old one.
RECIPES: dict[str, dict[str, Any]] = {
    "portable": {
        "qk_norm": True,
        "tied_embeddings": False,
        "norm_weights": False,
        "zero_init": True,
        "rope_base": 10_000.0,
        "embedding_norm": True,
        "smear": True,
        "attention_scale": 1.44,  # QK-norm alone bounds the logits of a head of 64 at 8.
        "optimizer": "muon",
        "schedule": "wsd",
        "warmup_ratio": 0.0,  # Output projections start at zero, so a few `warmup_steps` are enough.
        "min_lr_ratio": 0.05,
    },
    "classic": {
        "qk_norm": False,
        "tied_embeddings": True,
        "norm_weights": True,
        "zero_init": False,
        "rope_base": 10_000.0,
        "embedding_norm": False,
        "smear": False,
        "attention_scale": 1.0,
        "optimizer": "adamw",
        "schedule": "cosine",
        "warmup_ratio": 0.05,
        "min_lr_ratio": 0.1,
    },
}
_FINE_TUNING = {"optimizer": "adamw", "warmup_ratio": TRAINED_WEIGHTS_WARMUP}
