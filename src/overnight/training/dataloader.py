"""This rank's share of each batch, on the device."""

import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from overnight.config import RunConfig
from overnight.data.loader.mixing import Stream
from overnight.data.tokenizer import Tokenizer
from overnight.models.branches import answer_starts
from overnight.models.device import Device
from overnight.training.bpe_dropout import BpeDropout
from overnight.training.ranks import Ranks

IGNORE_INDEX = -100


@dataclass(frozen=True)
class Batch:
    """Each tensor is [sequences, context]. A target of `IGNORE_INDEX` is masked out of the loss."""

    inputs: Tensor
    targets: Tensor
    noise: Tensor | None = None
    """A random integer for each token, which decides its dropout."""
    first_sequence: int = 0
    """Where the step's whole batch begins in the order of the data. It seeds what the step draws."""
    starts: Tensor | None = None
    """In a packed dataset, whether each input is the first token of an example."""
    paired: bool = False
    """Whether each example is a prompt with two answers, which do not see each other."""

    @property
    def mask(self) -> Tensor:
        return self.targets != IGNORE_INDEX

    @property
    def count(self) -> Tensor:
        """What the loss is a mean over: the targets, or the pairs."""
        return answer_starts(self.mask).sum() // 2 if self.paired else self.mask.sum()

    def split(self, micro_batch: int) -> list["Batch"]:
        """Return micro-batches of nearly equal size, each of at most that many sequences."""
        parts = math.ceil(len(self.inputs) / micro_batch)
        inputs, targets = self.inputs.tensor_split(parts), self.targets.tensor_split(parts)
        noise, starts = (
            [None] * parts if each is None else each.tensor_split(parts) for each in (self.noise, self.starts)
        )
        return [
            replace(self, inputs=inputs[n], targets=targets[n], noise=noise[n], starts=starts[n])
            for n in range(parts)
        ]


class DataLoader:
    """A batch is a pure function of its first sequence and the progress, so the loader has no state to save."""

    def __init__(
        self,
        stream: Stream,
        finish: Callable[[Batch], Batch],
        tokenizer: Tokenizer,
        config: RunConfig,
        device: Device,
        ranks: Ranks,
    ) -> None:
        """`finish` is the dataset's last touch to a batch, such as its loss mask."""
        self._stream, self._finish = stream, finish
        self._config, self._device, self._rows = config, device, config.batch_rows
        self._share, self._largest_share = ranks.share(self._rows), math.ceil(self._rows / ranks.world_size)
        # On a CPU a second thread would only take a core from the step.
        self._reader = None if device.kind == "cpu" else ThreadPoolExecutor(1)
        self._prefetched: dict[int, Future[Tensor]] = {}
        rate, size = config.training.bpe_dropout, config.model.vocab_size
        self._bpe_dropout = BpeDropout(tokenizer, size, rate, device.where) if rate else None

    def batch_at(self, first: int, progress: float = 1.0) -> Batch:
        if self._reader is None:
            stacked = self._read(first)
        else:
            stacked = self._prefetched[first].result() if first in self._prefetched else self._read(first)
            self._prefetched = {first + self._rows: self._reader.submit(self._read, first + self._rows)}
        inputs, targets, *noise = stacked.to(self._device.where, non_blocking=self._device.kind == "cuda")
        if self._bpe_dropout:
            inputs, targets = self._bpe_dropout(inputs, targets, noise[0], progress)
        return self._finish(
            Batch(inputs, targets, noise[0] if self._config.training.dropout else None, first)
        )

    def _read(self, first: int) -> Tensor:
        """Return inputs, targets and any noise, stacked so that they reach the device in one copy."""
        training, context, share = self._config.training, self._config.model.context, self._share
        is_noisy = training.dropout or training.bpe_dropout
        # Where the batch does not divide evenly, a masked row makes every rank's passes alike, as FSDP needs.
        stacked = np.zeros((3 if is_noisy else 2, self._largest_share, context), np.int64)
        stacked[1, len(share) :] = IGNORE_INDEX
        tokens = self._stream.read(first + share.start, len(share))
        stacked[0, : len(share)], stacked[1, : len(share)] = tokens[:, :-1], tokens[:, 1:]
        if is_noisy:
            noise = np.random.default_rng([training.seed, first]).integers(2**24, size=(self._rows, context))
            stacked[2, : len(share)] = noise[share.start : share.stop]
        if self._device.kind != "cuda":
            return torch.from_numpy(stacked)
        with torch.cuda.device(self._device.where):  # Each thread has a current GPU of its own.
            return torch.from_numpy(stacked).pin_memory()
