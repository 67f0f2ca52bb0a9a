"""Checkpoints: `checkpoints/step-N`, written beside the running loop and published by rename."""

import copy
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from overnight import files
from overnight.errors import OvernightError
from overnight.files import file_sha256
from overnight.models.weights import Tensors, save_tensors
from overnight.reporter import Reporter
from overnight.run import Run, read_record, record_json
from overnight.run.folder import OPTIMIZER, OPTIMIZER_REMOVED
from overnight.training.ranks import Ranks
from overnight.training.state import TrainState

_ASSUMED_BYTES_PER_SECOND = 200e6


class Diverged(Exception):
    """The loss or the weights are no longer finite."""


@dataclass(frozen=True)
class _StateFile:
    position: TrainState
    sha256: dict[str, str]


def saved_checkpoints(run: Run) -> dict[int, Path]:
    """Return their folders by step, oldest first."""
    folders = [path for path in run.checkpoints_path.glob("step-*") if path.name[5:].isdecimal()]
    return dict(sorted((int(path.name[5:]), path) for path in folders))


def read_train_state(folder: Path) -> TrainState:
    return read_record(folder / "state.json", _StateFile).position


def last_sound_checkpoint(run: Run, reporter: Reporter) -> Path | None:
    """Return the newest checkpoint whose checksums hold. Newer, damaged ones are set aside, and named aloud."""
    damaged: list[Path] = []
    for folder in reversed(saved_checkpoints(run).values()):
        if is_sound(folder):
            for bad in damaged:
                reporter.warn(f"{bad} is damaged: going back to {folder.name}.")
                files.remove(aside := bad.with_name(f"damaged-{bad.name}"))
                bad.rename(aside)
            return folder
        damaged.append(folder)
    if damaged:
        raise OvernightError(
            f"Every checkpoint in {run.checkpoints_path} is damaged.",
            "Restore one from a copy, or delete that folder to train again from the first step.",
        )
    return None


def is_sound(folder: Path) -> bool:
    try:
        sha256 = read_record(folder / "state.json", _StateFile).sha256
        if was_cleaned(folder):
            sha256.pop(OPTIMIZER, None)
        return sha256 == {path.name: file_sha256(path) for path in folder.glob("*.safetensors")}
    except (OvernightError, OSError):
        return False


def was_cleaned(folder: Path) -> bool:
    """Tell whether `clean` has removed a checkpoint's optimizer state."""
    return (folder / OPTIMIZER_REMOVED).exists() and not (folder / OPTIMIZER).exists()


def snapshot(tensors: Tensors, ranks: Ranks) -> Tensors:
    """Return whole copies on the main rank's CPU. All ranks must call this, since shards are gathered."""
    copies = {}
    for name, tensor in tensors.items():
        whole = ranks.full_tensor(tensor)
        if ranks.is_main:
            copies[name] = whole.to("cpu", copy=True, memory_format=torch.contiguous_format)
    return copies


class CheckpointManager:
    """Writes one checkpoint at a time, in the background. All ranks call it; only the main one holds anything."""

    def __init__(
        self, run: Run, keep: int, tensors: list[torch.Tensor], ranks: Ranks, reporter: Reporter
    ) -> None:
        self._run, self._keep, self._ranks, self._reporter = run, keep, ranks, reporter
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self.best: Tensors = {}
        """The weights with the best validation loss, which every checkpoint carries."""
        self.seconds = 4 * sum(tensor.numel() for tensor in tensors) / _ASSUMED_BYTES_PER_SECOND
        """How long the last checkpoint took to write."""
        if ranks.is_main:  # It holds the run's lock, so no one else is writing here.
            for leftover in run.checkpoints_path.glob(".*.partial"):
                files.remove(leftover)

    def crosses_kept_part(self, progress: float, next_progress: float) -> bool:
        """Return whether a step between these ends one of the `training.keep_checkpoints` parts of the run."""
        return self._part(next_progress) > self._part(progress)

    def save(self, state: TrainState, weights: Tensors, optimizer: Tensors) -> None:
        self.wait()  # One snapshot in memory at a time.
        parts = {"model": snapshot(weights, self._ranks), "optimizer": snapshot(optimizer, self._ranks)}
        sums = [tensor.sum() for tensors in parts.values() for tensor in tensors.values()]
        if self._ranks.all_reduce_max(bool(sums) and not torch.stack(sums).isfinite().all())[0]:
            raise Diverged
        if self.best:
            parts["best"] = self.best
        if self._ranks.is_main:
            self._writing = self._thread.submit(self._write, copy.copy(state), parts)

    def wait(self, must_succeed: bool = False) -> None:
        """Wait for the write in progress. A failure leaves earlier checkpoints as they were, so training can go on."""
        writing, self._writing = self._writing, None
        try:
            if writing:
                writing.result()
        except OSError as error:
            if must_succeed:
                raise OvernightError(
                    f"The checkpoint could not be saved: {error}",
                    f"Free some disk space, then go on from the last good one: {self._run.command('resume')}",
                ) from None
            self._reporter.warn(f"A checkpoint could not be saved; the last good one is kept. {error}")

    def publish_model(self, weights: Tensors) -> None:
        with files.publishing(self._run.model_path) as draft:
            save_tensors(weights, draft)

    def _write(self, state: TrainState, parts: dict[str, Tensors]) -> None:
        started = time.monotonic()
        try:
            try:
                self._write_folder(state, parts)
            except OSError:
                self._prune(last=1)  # There may be room for two checkpoints, though not for three.
                self._write_folder(state, parts)
            self._prune(last=2)
        finally:
            if self._run.result is None:  # A finished model stays until a newer one is finished.
                self.publish_model(parts["model"])
        self.seconds = time.monotonic() - started

    def _write_folder(self, state: TrainState, parts: dict[str, Tensors]) -> None:
        files.sync(self._run.metrics_path)  # Or a power cut could leave steps that have no line.
        with files.publishing(self._run.checkpoints_path / f"step-{state.step}") as draft:
            draft.mkdir()
            for name, tensors in parts.items():
                save_tensors(tensors, draft / f"{name}.safetensors")
            sha256 = {path.name: file_sha256(path) for path in draft.iterdir()}
            (draft / "state.json").write_text(record_json(_StateFile(state, sha256)), encoding="utf-8")

    def _prune(self, last: int) -> None:
        """Keep the `last` few and, on request, the first in each equal part of the run and of each extension."""
        folders = saved_checkpoints(self._run)
        firsts: dict[tuple[int, int], int] = {}
        for step, folder in folders.items() if self._keep else ():
            with suppress(OvernightError, OSError):
                state = read_train_state(folder)
                if part := self._part(state.progress):
                    firsts.setdefault((state.extended_at, part), step)
        for step in folders.keys() - {*list(folders)[-last:], *firsts.values()}:
            # It is renamed first, so that a kill cannot leave half of one under its proper name.
            files.remove(folders[step].rename(folders[step].with_name(f".old-{step}.partial")))

    def _part(self, progress: float) -> int:
        return int(progress * self._keep + 1e-9)
