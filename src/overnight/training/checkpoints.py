"""Checkpoints: `checkpoints/step-N`, written beside the running loop and published by rename.

Tensors are stored whole and by name, so a checkpoint loads on any number of ranks, sharded or not.
"""

import copy
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from overnight import files
from overnight.errors import OvernightError
from overnight.files import file_sha256
from overnight.reporter import Reporter
from overnight.run import Run, read_record, record_json
from overnight.training.budget import TrainState
from overnight.training.ranks import Ranks

Tensors = dict[str, Tensor]

_ASSUMED_BYTES_A_SECOND = 200e6


@dataclass(frozen=True)
class _State:
    position: TrainState
    sha256: dict[str, str]


def snapshot(tensors: Tensors, ranks: Ranks) -> Tensors:
    """Whole copies on the first rank's CPU. All ranks must call this, since shards are gathered."""
    copies = {}
    for name, tensor in tensors.items():
        whole = tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
        if ranks.is_main:
            copies[name] = whole.to("cpu", copy=True, memory_format=torch.contiguous_format)
    return copies


def save_tensors(tensors: Tensors, path: Path) -> None:
    try:
        save_file(tensors, path, metadata={"format": "pt"})
    except SafetensorError as error:
        raise OSError(f"Cannot write {path}: {error}") from None
    path.chmod(path.parent.stat().st_mode & 0o666)  # safetensors makes its files private.


def load_into(tensors: Tensors, path: Path, ranks: Ranks) -> None:
    """Fill live tensors from a file. Of a sharded tensor, a rank keeps only its own rows."""
    with safe_open(path, "pt") as stored:
        if set(stored.keys()) != set(tensors) or any(
            stored.get_slice(name).get_shape() != list(tensor.shape) for name, tensor in tensors.items()
        ):
            raise OvernightError(
                f"{path} does not match the run's config.yaml.", "Undo any edit of that file."
            )
        for name, tensor in tensors.items():
            whole = stored.get_tensor(name)
            if hasattr(tensor, "to_local"):
                rows = -(-len(whole) // ranks.world_size)
                tensor.to_local().copy_(whole[rows * ranks.rank : rows * (ranks.rank + 1)])
            else:
                tensor.copy_(whole)


def saved_checkpoints(run: Run) -> dict[int, Path]:
    """By step, oldest first."""
    folders = [path for path in run.checkpoints_path.glob("step-*") if path.name[5:].isdecimal()]
    return dict(sorted((int(path.name[5:]), path) for path in folders))


def read_train_state(folder: Path) -> TrainState:
    return read_record(folder / "state.json", _State).position


def last_sound_checkpoint(run: Run, reporter: Reporter) -> Path | None:
    """The newest checkpoint whose checksums hold. Newer, damaged ones are set aside, and named aloud."""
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
        sha256 = read_record(folder / "state.json", _State).sha256
        return sha256 == {path.name: file_sha256(path) for path in folder.glob("*.safetensors")}
    except (OvernightError, OSError):
        return False


class CheckpointWriter:
    """Writes one checkpoint at a time, in the background. Only the first rank has one."""

    def __init__(self, run: Run, size: int, reporter: Reporter) -> None:
        self._run, self._reporter = run, reporter
        self._spread = run.settings.training.keep_checkpoints
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self.seconds = size / _ASSUMED_BYTES_A_SECOND
        """How long the last one took to write."""
        for leftover in [*run.path.glob(".*.partial"), *run.checkpoints_path.glob(".*.partial")]:
            files.remove(leftover)

    def start(self, position: TrainState, parts: dict[str, Tensors]) -> None:
        self._writing = self._thread.submit(self._write, copy.copy(position), parts)

    def wait(self, must_succeed: bool = False) -> None:
        """A failure leaves the earlier checkpoints as they were, so training can go on."""
        writing, self._writing = self._writing, None
        try:
            if writing:
                writing.result()
        except OSError as error:
            if must_succeed:
                raise OvernightError(
                    f"The checkpoint could not be saved: {error}",
                    "Free some disk space; `overnight resume` then carries on from the last good checkpoint.",
                ) from None
            self._reporter.warn(f"A checkpoint could not be saved; the last good one is kept. {error}")

    def _write(self, position: TrainState, parts: dict[str, Tensors]) -> None:
        started = time.monotonic()
        try:
            try:
                self._write_folder(position, parts)
            except OSError:
                self._prune(last=1)  # There may be room for two checkpoints, though not for three.
                self._write_folder(position, parts)
            self._prune(last=2)
        finally:
            if self._run.result is None:  # A finished model stays until a newer one is finished.
                with files.publishing(self._run.model_path) as draft:
                    save_tensors(parts["model"], draft)
        self.seconds = time.monotonic() - started

    def _write_folder(self, position: TrainState, parts: dict[str, Tensors]) -> None:
        files.sync(self._run.metrics_path)  # Or a power cut could leave steps that have no line.
        with files.publishing(self._run.checkpoints_path / f"step-{position.step}") as draft:
            draft.mkdir()
            for name, tensors in parts.items():
                save_tensors(tensors, draft / f"{name}.safetensors")
            sha256 = {path.name: file_sha256(path) for path in draft.iterdir()}
            (draft / "state.json").write_text(record_json(_State(position, sha256)), encoding="utf-8")

    def _prune(self, last: int) -> None:
        """Keep the `last` few and, on request, the first in each of that many equal parts of the run."""
        folders = saved_checkpoints(self._run)
        parts: dict[int, int] = {}
        for step, folder in folders.items() if self._spread else ():
            with suppress(OvernightError, OSError):
                parts.setdefault(int(read_train_state(folder).progress * self._spread + 1e-9), step)
        kept = {*list(folders)[-last:], *(step for part, step in parts.items() if part > 0)}
        for step in folders.keys() - kept:
            # Renamed first, so that a kill cannot leave half of one under its proper name.
            files.remove(folders[step].rename(folders[step].with_name(f".old-{step}.partial")))
