"""This rank's share of each batch, on the device."""

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from overnight.config import Settings
from overnight.data.cache import TokenCache
from overnight.data.loader.mixing import MixedStream
from overnight.data.loader.stream import SequenceStream
from overnight.models.device import Device
from overnight.models.rivals import Lottery, Rivals
from overnight.training.ranks import Ranks

_TOKENS_COUNTED = 2**22


class Batches:
    def __init__(
        self,
        cache: TokenCache,
        settings: Settings,
        device: Device,
        ranks: Ranks,
        replay: TokenCache | None = None,
    ) -> None:
        training, context = settings.training, settings.model.context
        assert training.batch_tokens is not None and context is not None
        self.rows = training.batch_tokens // context
        self._stream: SequenceStream | MixedStream = SequenceStream(cache, context, training.seed)
        if replay and training.replay_share:
            general = SequenceStream(replay, context, training.seed)
            self._stream = MixedStream(self._stream, general, training.replay_share)
        self._context, self._training, self._device = context, training, device
        self._lottery = None
        if training.softmax_samples:
            counts = np.bincount(cache.first_tokens(_TOKENS_COUNTED), minlength=cache.vocab_size)
            self._lottery = Lottery(counts, training.softmax_samples)
        self._share = ranks.share(self.rows)
        # On a CPU a second thread would only take a core from the step.
        self._reader = None if device.kind == "cpu" else ThreadPoolExecutor(1)
        self._ahead: dict[int, Future[Tensor]] = {}

    def take(self, first: int) -> Tensor:
        """Inputs, targets and, with dropout, noise, stacked: of the batch that begins at sequence `first`."""
        if self._reader is None:
            return self._read(first)
        batch = self._ahead[first].result() if first in self._ahead else self._read(first)
        self._ahead = {first + self.rows: self._reader.submit(self._read, first + self.rows)}
        return batch.to(self._device.where, non_blocking=self._device.kind == "cuda")

    def rivals(self, first: int) -> Rivals | None:
        """For the sampled softmax of that batch: the same on every rank and in every micro-batch."""
        if self._lottery is None:
            return None
        drawn = self._lottery.draw(np.random.default_rng([self._training.seed, first, 1]))
        return Rivals(
            *(part.to(self._device.where, non_blocking=self._device.kind == "cuda") for part in drawn)
        )

    def _read(self, first: int) -> Tensor:
        # A rank with no share still has to take part in the step: it gets a row that counts for nothing.
        share = self._share or range(1)
        tokens = self._stream.read(first + share.start, len(share))
        planes = [tokens[:, :-1], tokens[:, 1:]]
        if self._training.dropout:
            generator = np.random.default_rng([self._training.seed, first])
            planes.append(generator.integers(2**24, size=(self.rows, self._context))[share])
        batch = torch.from_numpy(np.stack(planes))
        if self._device.kind != "cuda":
            return batch
        with torch.cuda.device(self._device.where):  # Each thread has a current GPU of its own.
            return batch.pin_memory()
