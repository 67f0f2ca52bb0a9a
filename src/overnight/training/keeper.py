"""What a run keeps: checkpoints when they are due, the best weights so far, and at last the model."""

import math
from pathlib import Path

import torch
from safetensors.torch import load_file

from overnight import files
from overnight.training.budget import TrainState
from overnight.training.checkpoints import CheckpointWriter, Tensors, load_into, save_tensors, snapshot
from overnight.training.job import Job
from overnight.training.learner import Learner
from overnight.units import parse_duration


class Diverged(Exception):
    """The loss or the weights are no longer finite."""


class Keeper:
    """All ranks call each method together; only the first holds and writes anything."""

    def __init__(self, job: Job, learner: Learner, position: TrainState, checkpoint: Path | None) -> None:
        self._job, self._learner, self._position = job, learner, position
        self._saved_step, self._saved_at = position.step, job.stopwatch.read()
        self._best: Tensors = {}
        self._writer = None
        if job.ranks.is_main:
            tensors = [*learner.weights().values(), *learner.optimizer_state().values()]
            self._writer = CheckpointWriter(job.run, 4 * sum(t.numel() for t in tensors), job.reporter)
            if checkpoint is not None and position.best_step is not None:
                # Copied, since a file that is still mapped cannot be deleted everywhere.
                self._best = {
                    name: t.clone() for name, t in load_file(checkpoint / "best.safetensors").items()
                }

    @property
    def closing_seconds(self) -> float:
        return 1.5 * self._writer.seconds if self._writer else 0.0

    def due(self, progress: float) -> bool:
        """Whether the coming step, which ends at `progress`, is to be saved."""
        training, position = self._job.settings.training, self._position
        parts = training.keep_checkpoints
        if int(progress * parts + 1e-9) > int(position.progress * parts + 1e-9):
            return True
        if isinstance(training.checkpoint_every, int):
            return (position.step + 1) % training.checkpoint_every == 0
        if training.checkpoint_every is not None:
            interval = parse_duration(training.checkpoint_every)
        else:
            # Under 2% of the time even if the writing took it all from training, yet within ten minutes.
            interval = min(max(60, 50 * self.closing_seconds), 8 * 60)
        return self._job.ranks.is_main and self._job.stopwatch.read() - self._saved_at >= interval

    def consider(self, valid_loss: float) -> None:
        """Keep a copy of the best weights once text is being repeated: only then can the score get worse."""
        position, job = self._position, self._job
        repeating = position.sequence * self._learner.network.context > job.cache.train_tokens
        if repeating and valid_loss < (math.inf if position.best_loss is None else position.best_loss):
            position.best_loss, position.best_step = valid_loss, position.step
            self._best = snapshot(self._learner.weights(), job.ranks)

    def save(self, wait: bool = False) -> None:
        job, position = self._job, self._position
        if position.step != self._saved_step:
            self.settle()  # One snapshot in memory at a time.
            weights = snapshot(self._learner.weights(), job.ranks)
            optimizer = snapshot(self._learner.optimizer_state(), job.ranks)
            sums = [tensor.sum() for tensor in (*weights.values(), *optimizer.values())]
            if job.ranks.all_reduce_max(bool(sums) and not torch.stack(sums).isfinite().all())[0]:
                raise Diverged
            self._saved_step, self._saved_at = position.step, job.stopwatch.read()
            position.seconds = self._saved_at
            if self._writer:
                best = {"best": self._best} if self._best else {}
                self._writer.start(position, {"model": weights, "optimizer": optimizer, **best})
        if wait:
            job.ranks.broadcast_from_main(lambda: self.settle(must_succeed=True))

    def settle(self, must_succeed: bool = False) -> None:
        """Wait for the checkpoint that is being written. Ranks need not call this together."""
        if self._writer:
            self._writer.wait(must_succeed)

    def adopt_best(self) -> None:
        """After the last checkpoint: go back to the best weights, if they were earlier ones."""
        position, run = self._position, self._job.run
        if position.best_step not in (None, position.step):
            best = run.checkpoints_path / f"step-{position.step}" / "best.safetensors"
            load_into(self._learner.weights(), best, self._job.ranks)
            self._job.reporter.warn(
                f"The model began to memorise its text, so the weights of step {position.best_step:,} are kept."
                " More text would help."
            )

    def publish_model(self) -> None:
        weights = snapshot(self._learner.weights(), self._job.ranks)

        def write() -> None:
            with files.publishing(self._job.run.model_path) as draft:
                save_tensors(weights, draft)

        self._job.ranks.broadcast_from_main(write)
