"""An ensemble that is distilled into one model (Hinton et al. 2015; Kim et al. 2025), for text that one has used up.

In the first half of the run the members take turns, a step each. In the second, the run's own model goes on from the
first member's weights, and learns their predictions: on the text, and on more that they write.
"""

import dataclasses
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from overnight.config import RunConfig
from overnight.data.loader.mixing import Stream
from overnight.models.gpt import GPT
from overnight.models.interface import LanguageModel
from overnight.models.weights import Tensors
from overnight.planning.constants import MEMBERS_SHARE, STUDENT_DECAY_SHARE
from overnight.training.dataloader import Batch
from overnight.training.state import TrainState
from overnight.training.trainer import Trainer, Turn

_ROWS_WRITTEN_AT_ONCE, _PROMPT_TOKENS = 256, 4
_REAL_ONE_IN = 3  # Of the student's rows. So a written row is read about twice.
_DECAYS = ("weight_decay", "embedding_weight_decay", "head_weight_decay")


def member_config(config: RunConfig, number: int) -> RunConfig:
    seed = (config.training.seed + 1_000_003 * number) % 2**32
    return config.model_copy(update={"training": config.training.model_copy(update={"seed": seed})})


def student_config(config: RunConfig) -> RunConfig:
    """Written text does not run out, so the student needs little regularisation."""
    decays = {name: STUDENT_DECAY_SHARE * getattr(config.training, name) for name in _DECAYS}
    return config.model_copy(update={"training": config.training.model_copy(update=decays)})


class DistillationLoss:
    """Each step has one member as its teacher. The loss is linear in the target, so on average that is the ensemble."""

    def __init__(self, members: Sequence[Trainer], batch_rows: int) -> None:
        self.kernel: Callable[..., Tensor] = _soft_cross_entropy
        self._members, self._rows = members, batch_rows

    def __call__(self, model: LanguageModel, hidden: Tensor, batch: Batch) -> Tensor:
        member = self._members[batch.first_sequence // self._rows % len(self._members)]
        with torch.no_grad(), member.eval_mode() as teacher:
            taught = teacher.logits(teacher.hidden(batch.inputs))
        return self.kernel(F.linear(hidden, model.head_weight), taught, batch.mask)


def _soft_cross_entropy(logits: Tensor, taught: Tensor, mask: Tensor) -> Tensor:
    return -(taught.float().softmax(-1) * logits.float().log_softmax(-1)).sum(-1).where(mask, 0).sum()


class Student(Trainer):
    """It trains the run's own model, and holds the members' weights and optimizers as its optimizer's state."""

    def __init__(
        self, model: LanguageModel, members: Sequence[Trainer], stream: Stream, config: RunConfig, *place: Any
    ) -> None:
        super().__init__(model, DistillationLoss(members, config.batch_rows), student_config(config), *place)
        self._members, self._stream, self._seed = members, stream, config.training.seed
        self._written = lru_cache(1)(self._write)

    def turn(self, state: TrainState, progress: float) -> Turn:
        # So that scores, samples and an unfinished run have a model.
        if round(state.progress, 9) <= MEMBERS_SHARE:
            self.model.load_state_dict(self._members[0].model.state_dict())
        if round(progress, 9) > MEMBERS_SHARE:
            return Turn(self, (progress - MEMBERS_SHARE) / (1 - MEMBERS_SHARE), state.step, rewarms=True)
        step, number = divmod(state.step, len(self._members))
        return Turn(self._members[number], min(1.0, progress / MEMBERS_SHARE), step, state.extended)

    def train_step(
        self, batch: Batch, lr_scale: float, progress: float, want_norm: bool = True
    ) -> tuple[Tensor, Tensor | None]:
        written = self._written(batch.first_sequence // (_REAL_ONE_IN * _ROWS_WRITTEN_AT_ONCE))
        # A row's own tokens decide what replaces it, so the ranks' shares of the batch do not.
        keys = batch.inputs.sum(1) + batch.first_sequence
        is_real = keys[:, None] % _REAL_ONE_IN == 0
        inputs = batch.inputs.where(is_real, written[keys % len(written)])
        return super().train_step(
            dataclasses.replace(batch, inputs=inputs, noise=None), lr_scale, progress, want_norm
        )

    @torch.no_grad()
    def _write(self, number: int) -> Tensor:
        """Return rows that a member continues from the text. They follow from `number`, so nothing is stored."""
        starts = self._stream.read(number * _ROWS_WRITTEN_AT_ONCE, _ROWS_WRITTEN_AT_ONCE)[:, :-1]
        draws = np.random.default_rng([self._seed, number, 2]).random(starts.shape, np.float32)
        rows, draws_here = (torch.tensor(each, device=self.device.where) for each in (starts, draws))
        with self._members[number % len(self._members)].eval_mode() as teacher, self.device.autocast():
            assert isinstance(teacher, GPT)
            cache, head = teacher.new_cache(), teacher.head_weight
            for place in range(_PROMPT_TOKENS, rows.size(1)):
                hidden = teacher.hidden(rows[:, cache.length : place], cache)[:, -1]
                ends = F.linear(hidden, head).float().softmax(-1).cumsum(-1)
                rows[:, place] = (ends[:, :-1] < draws_here[:, place, None]).sum(1)
        return rows

    def dry_run(self, batch: Batch) -> None:
        for member in self._members:
            member.dry_run(batch)
        super().dry_run(dataclasses.replace(batch, noise=None))

    def optimizer_state(self) -> Tensors:
        state = super().optimizer_state()
        for number, member in enumerate(self._members):
            own = member.model.state_dict() | member.optimizer_state()
            state |= {f"member-{number}.{name}": tensor for name, tensor in own.items()}
        return state
