"""Measure each kept checkpoint on each stretch: say the cost, then work in pieces that outlast a stop."""

import hashlib
import math
import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path

from overnight import files
from overnight.analysis import noise
from overnight.analysis.derivatives import Derivatives
from overnight.analysis.results import Analysis, Measurement, write_analysis
from overnight.analysis.stretches import Stretch, find_stretches
from overnight.errors import OvernightError, Stopped
from overnight.models.device import Device
from overnight.models.loading import load_checkpoint
from overnight.reporter import Reporter, Task
from overnight.run import Run, read_record, record_json
from overnight.training.budget import TrainState
from overnight.training.checkpoints import is_sound, read_train_state, saved_checkpoints
from overnight.training.signals import StopRequest
from overnight.units import format_count, format_duration

_SECONDS_BETWEEN_SAVES = 30


def survey(
    run: Run, tokens: int, directions: int, exact: bool, larger_cache: Path | None, reporter: Reporter
) -> Analysis:
    checkpoints = _sound_checkpoints(run, reporter)
    positions = list(checkpoints.values())
    stretches = find_stretches(run, positions[-1], tokens, larger_cache, reporter)
    if positions[0].step < stretches[0].batches:
        reporter.warn(
            f"Checkpoints before step {stretches[0].batches:,} had seen only part of the seen stretch."
        )
    if len(checkpoints) <= 2 and not run.settings.training.keep_checkpoints:
        reporter.info("To follow a run from its start, train with --set training.keep_checkpoints=8.")
    with StopRequest() as stop:
        return _Survey(run, checkpoints, stretches, directions, exact, stop, reporter).carry_out()


def _sound_checkpoints(run: Run, reporter: Reporter) -> dict[Path, TrainState]:
    sound = {}
    for folder in saved_checkpoints(run).values():
        if is_sound(folder):
            sound[folder] = read_train_state(folder)
        else:
            reporter.warn(f"{folder} is damaged, and is left out.")
    if not sound:
        raise OvernightError(
            f"{run.path} has no checkpoint to analyze.", "Let it train, or put its checkpoints folder back."
        )
    return sound


@dataclass
class _Work:
    spread: noise.Spread | None = None
    draws: list[noise.Draw] = field(default_factory=list)


class _Piece:
    """One checkpoint on one stretch. Its work is filed under all that decides it, so none is ever stale."""

    def __init__(self, run: Run, checkpoint: Path, stretch: Stretch, exact: bool) -> None:
        self.checkpoint, self.stretch = checkpoint, stretch
        identity = (checkpoint / "state.json").read_bytes() + f"{stretch.identity()} {exact}".encode()
        self._path = run.path / ".analysis" / f"{hashlib.sha256(identity).hexdigest()[:32]}.json"
        try:
            self.work = read_record(self._path, _Work)
        except (FileNotFoundError, OvernightError):
            self.work = _Work()

    def save(self) -> None:
        files.write_text(self._path, record_json(self.work))


class _Survey:
    def __init__(
        self,
        run: Run,
        checkpoints: dict[Path, TrainState],
        stretches: list[Stretch],
        directions: int,
        exact: bool,
        stop: StopRequest,
        reporter: Reporter,
    ) -> None:
        self.run, self.checkpoints, self.stop, self.reporter = run, checkpoints, stop, reporter
        self.batches, self.batch_tokens = stretches[0].batches, run.settings.training.batch_tokens or 0
        self.directions, self.exact = min(directions, self.batches), exact
        self.pieces = [_Piece(run, folder, stretch, exact) for folder in checkpoints for stretch in stretches]
        self.device = Device(Device.for_inference().where, "fp32")
        self.batch_seconds = self.draw_seconds = 0.0

    def carry_out(self) -> Analysis:
        if waiting := [piece for piece in self.pieces if self._draws_left(piece)]:
            seconds = self._estimate(waiting)
            self.reporter.info(
                f"Measuring {len(waiting)} of {len(self.pieces)} pairs of checkpoint and stretch, each on"
                f" {format_count(self.batches * self.batch_tokens)} tokens and along {self.directions} directions:"
                f" about {format_duration(seconds)} on {self.device.name}.\n"
                "Ctrl-C stops it, and the same command carries on."
            )
            with self.reporter.task("Analyzing", unit="fraction") as task:
                for piece in waiting:
                    self._measure(piece, task, seconds)
                    self._publish()
        return self._publish()

    def _draws_left(self, piece: _Piece) -> int:
        return max(0, self.directions - len(piece.work.draws))

    def _derivatives(self, piece: _Piece) -> Derivatives:
        return Derivatives(load_checkpoint(self.run, piece.checkpoint, self.device).model, self._heed_stop)

    def _heed_stop(self) -> None:
        if self.stop.signal:
            self.reporter.info("Stopped. The same command carries on from here.")
            raise Stopped(self.stop.signal)

    def _estimate(self, waiting: list[_Piece]) -> float:
        """Time one pass of each kind. The first round warms up, and finds the rows that fit in memory."""
        derivatives, batch = self._derivatives(waiting[0]), waiting[0].stretch.batch(0)
        for _ in range(2):
            part = batch[: derivatives.rows_a_pass(batch)]
            started = time.perf_counter()
            _, gradient = derivatives.gradient(part)
            between = time.perf_counter()
            derivatives.curvatures(part, [gradient, gradient])
            ended = time.perf_counter()
        passes = len(batch) / len(part)
        self.batch_seconds = passes * (between - started)
        self.draw_seconds = self.batch_seconds + (self.batches if self.exact else 2) * passes * (
            ended - between
        )
        return math.fsum(
            self.batches * self.batch_seconds + self._draws_left(piece) * self.draw_seconds
            for piece in waiting
        )

    def _measure(self, piece: _Piece, task: Task, all_seconds: float) -> None:
        derivatives, work = self._derivatives(piece), piece.work
        task.update(task.done, f"{piece.checkpoint.name}, {piece.stretch.name}")
        mean, work.spread = noise.mean_gradient(
            derivatives, piece.stretch, lambda: task.advance(self.batch_seconds / all_seconds)
        )
        saved = time.monotonic()
        try:
            for number in range(len(work.draws), self.directions):
                work.draws.append(noise.draw(derivatives, piece.stretch, mean, number, self.exact))
                task.advance(self.draw_seconds / all_seconds)
                if time.monotonic() - saved > _SECONDS_BETWEEN_SAVES:
                    piece.save()
                    saved = time.monotonic()
        finally:
            piece.save()

    def _publish(self) -> Analysis:
        """Write what is complete so far."""
        rows = [self._measurement(piece) for piece in self.pieces if not self._draws_left(piece)]
        # A scale too large to measure still counts as a large one.
        scales = [row.noise_scale or math.inf for row in rows if row.stretch == self.pieces[-1].stretch.name]
        median = statistics.median_low(scales or [math.inf])
        analysis = Analysis(
            run=str(self.run.path),
            finished=len(rows) == len(self.pieces),
            stretch_tokens=self.batches * self.batch_tokens,
            batch_tokens=self.batch_tokens,
            directions=self.directions,
            exact=self.exact,
            noise_scale=median if math.isfinite(median) else None,
            measurements=rows,
        )
        write_analysis(self.run, analysis)
        return analysis

    def _measurement(self, piece: _Piece) -> Measurement:
        position, work = self.checkpoints[piece.checkpoint], piece.work
        assert work.spread is not None
        return Measurement(
            step=position.step,
            tokens=position.step * self.batch_tokens,
            seconds=round(position.seconds, 3),
            stretch=piece.stretch.name,
            source=piece.stretch.source,
            **noise.summarise(work.spread, work.draws[: self.directions], self.batches, self.batch_tokens),
        )
