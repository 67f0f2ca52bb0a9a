"""AdamW with its two moments in 8 bits each, by bitsandbytes' kernel (Dettmers et al. 2022)."""

import math

import torch
from torch import Tensor, nn

from overnight.models.extras import import_bitsandbytes

_BLOCK = 256
# Smaller tensors hold too little to be worth the rounding.
SMALLEST_TENSOR = 4096


class EightBitAdamW:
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
                self._state[f"{name}.{moment}_scale"] = weight.new_zeros(math.ceil(weight.numel() / _BLOCK))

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
