"""DPO needs no second model: its reference is the run's own, before the first step or the checkpoint is loaded."""

import dataclasses
import math
import statistics
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from overnight import files
from overnight.evaluation.inference import scoring
from overnight.evaluation.preferences import Pairs, Reference, ScoredPairs, margins_of
from overnight.evaluation.text import ValidationSet
from overnight.models.interface import LanguageModel
from overnight.models.weights import save_tensors
from overnight.reporter import Task
from overnight.training.dataloader import Batch
from overnight.training.dpo import pairs_of
from overnight.training.trainer import Trainer

_SECONDS_BETWEEN_SAVES = 60


@dataclasses.dataclass
class ReferencePass:
    """Scores the pairs that `path` lacks, while the trainer still has the base's weights. All ranks call alike."""

    path: Path
    reference: Reference
    trainer: Trainer
    task: Task

    def run(
        self, texts: Iterable[ValidationSet | None], batches: Iterable[Batch], seconds: float, frozen: bool
    ) -> int | None:
        """Score the pairs of the `texts`, and then the batches of the coming steps, as far as the `seconds` reach.

        Return how many steps were scored, or None for all. Under LoRA most weights are `frozen`.
        """
        trainer, ranks, margins = self.trainer, self.trainer.ranks, self.reference.margins
        margins |= ranks.broadcast_from_main(self._read)
        self._saved, self._saved_at = len(margins), time.monotonic()
        # A step costs at least so many forward passes. Those here are not compiled, and may take half as long again.
        step_cost = (2 if frozen else 3) / (1.5 if trainer.compiler.enabled else 1)
        deadline, timings = self._saved_at + seconds, list[float]()
        try:
            with trainer.eval_mode() as model, scoring(trainer.device):
                for text in (each for each in texts if isinstance(each, ScoredPairs)):
                    text.reference = self.reference
                    if self._lacks(parts := list(text.batches(model, ranks.rank, ranks.world_size))):
                        self._score(model, parts)
                for step, batch in enumerate(batches):
                    self.task.advance(1)
                    if not self._lacks(parts := list(map(pairs_of, batch.split(trainer.micro_batch)))):
                        continue
                    # The first may have tuned its kernels.
                    training = step * step_cost * statistics.fmean(timings[1:][-100:] or [0])
                    started = time.monotonic()
                    if ranks.all_reduce_max(ranks.is_main and step > 0 and started + training > deadline)[0]:
                        return step
                    self._score(model, parts)
                    timings.append(time.monotonic() - started)
            return None
        finally:
            self._save()

    def _lacks(self, parts: Sequence[Pairs]) -> bool:
        lacks = any(digest not in self.reference.margins for each in parts for digest in each.digests())
        return bool(self.trainer.ranks.all_reduce_max(lacks)[0])

    def _score(self, model: LanguageModel, parts: Sequence[Pairs]) -> None:
        own = [
            entry
            for each in parts
            for entry in zip(each.digests(), margins_of(each.log_probs(model)).tolist(), strict=True)
        ]
        # In the next epoch a pair may go to another rank. It keeps its first value, as exact resuming needs.
        for entries in self.trainer.ranks.all_gather(own):
            for digest, margin in entries:
                self.reference.margins.setdefault(digest, margin)
        if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self._save()

    def _read(self) -> dict[int, float]:
        with suppress(OSError, SafetensorError, KeyError):  # What is lost is scored again.
            stored = load_file(self.path)
            entries = zip(stored["digests"].tolist(), stored["margins"].tolist(), strict=True)
            return {digest: margin for digest, margin in entries if math.isfinite(margin)}
        return {}

    def _save(self) -> None:
        margins = self.reference.margins
        if self.trainer.ranks.is_main and len(margins) > self._saved:
            stored = {"digests": torch.tensor([*margins]), "margins": torch.tensor([*margins.values()])}
            with files.publishing(self.path) as draft:
                save_tensors(stored, draft)
        self._saved, self._saved_at = len(margins), time.monotonic()
