"""Each kept checkpoint is measured on each split. Finished work is saved, so an analysis can resume."""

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
from overnight.analysis.splits import Split, find_splits
from overnight.errors import OvernightError, Stopped
from overnight.models.device import Device
from overnight.models.loading import load_checkpoint
from overnight.reporter import Reporter, Task
from overnight.run import Run, read_record, record_json
from overnight.training.checkpoints import is_sound, read_train_state, saved_checkpoints
from overnight.training.signals import StopRequest
from overnight.training.state import TrainState
from overnight.units import format_count, format_duration

_SECONDS_BETWEEN_SAVES = 30


def analyze_checkpoints(
    run: Run, tokens: int, directions: int, exact: bool, larger_cache: Path | None, reporter: Reporter
) -> Analysis:
    checkpoints = _sound_checkpoints(run, reporter)
    states = list(checkpoints.values())
    splits = find_splits(run, states[-1], tokens, larger_cache, reporter)
    if states[0].step < splits[0].batches:
        reporter.warn(f"Checkpoints before step {splits[0].batches:,} had seen only part of the seen split.")
    if len(checkpoints) <= 2 and not run.settings.training.keep_checkpoints:
        reporter.info("To follow a run from its start, train with --set training.keep_checkpoints=8.")
    with StopRequest(reporter) as stop:
        return _Analyzer(run, checkpoints, splits, directions, exact, stop, reporter).measure_all()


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
class _Progress:
    spread: noise.GradientStats | None = None
    draws: list[noise.Draw] = field(default_factory=list)


class _Job:
    """A job is one checkpoint on one split. Its file is named by a hash of its inputs, so it is never stale."""

    def __init__(self, run: Run, checkpoint: Path, split: Split, exact: bool) -> None:
        self.checkpoint, self.split = checkpoint, split
        identity = (checkpoint / "state.json").read_bytes() + f"{split.identity()} {exact}".encode()
        self._path = run.path / ".analysis" / f"{hashlib.sha256(identity).hexdigest()[:32]}.json"
        try:
            self.progress = read_record(self._path, _Progress)
        except (FileNotFoundError, OvernightError):
            self.progress = _Progress()

    def save(self) -> None:
        files.write_text(self._path, record_json(self.progress))


class _Analyzer:
    def __init__(
        self,
        run: Run,
        checkpoints: dict[Path, TrainState],
        splits: list[Split],
        directions: int,
        exact: bool,
        stop: StopRequest,
        reporter: Reporter,
    ) -> None:
        self.run, self.checkpoints, self.stop, self.reporter = run, checkpoints, stop, reporter
        self.batches, self.batch_tokens = splits[0].batches, run.read_config().training.batch_tokens
        self.directions, self.exact = min(directions, self.batches), exact
        self.jobs = [_Job(run, folder, split, exact) for folder in checkpoints for split in splits]
        self.device = Device(Device.for_inference().where, "fp32")
        self.batch_seconds = self.draw_seconds = 0.0

    def measure_all(self) -> Analysis:
        if waiting := [job for job in self.jobs if self._draws_left(job)]:
            seconds = self._estimate(waiting)
            self.reporter.info(
                f"Measuring {len(waiting)} of {len(self.jobs)} pairs of checkpoint and split, each on"
                f" {format_count(self.batches * self.batch_tokens)} tokens and along {self.directions} directions:"
                f" about {format_duration(seconds)} on {self.device.name}.\n"
                "Ctrl-C stops it, and the same command resumes."
            )
            with self.reporter.task("Analyzing", unit="fraction") as task:
                for job in waiting:
                    self._measure(job, task, seconds)
                    self._publish()
        return self._publish()

    def _draws_left(self, job: _Job) -> int:
        return max(0, self.directions - len(job.progress.draws))

    def _derivatives(self, job: _Job) -> Derivatives:
        return Derivatives(load_checkpoint(self.run, job.checkpoint, self.device).model, self._check_stop)

    def _check_stop(self) -> None:
        if self.stop.signal:
            self.reporter.info("Stopped. The same command resumes from here.")
            raise Stopped(self.stop.signal)

    def _estimate(self, waiting: list[_Job]) -> float:
        """Time one pass of each kind. The first round warms up, and finds the rows that fit in memory."""
        derivatives, batch = self._derivatives(waiting[0]), waiting[0].split.batch(0)
        for _ in range(2):
            part = batch[: derivatives.micro_batch_rows(batch)]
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
            self.batches * self.batch_seconds + self._draws_left(job) * self.draw_seconds for job in waiting
        )

    def _measure(self, job: _Job, task: Task, all_seconds: float) -> None:
        derivatives, progress = self._derivatives(job), job.progress
        task.update(task.done, f"{job.checkpoint.name}, {job.split.name}")
        mean, progress.spread = noise.mean_gradient(
            derivatives, job.split, lambda: task.advance(self.batch_seconds / all_seconds)
        )
        saved = time.monotonic()
        try:
            for number in range(len(progress.draws), self.directions):
                progress.draws.append(noise.draw(derivatives, job.split, mean, number, self.exact))
                task.advance(self.draw_seconds / all_seconds)
                if time.monotonic() - saved > _SECONDS_BETWEEN_SAVES:
                    job.save()
                    saved = time.monotonic()
        finally:
            job.save()

    def _publish(self) -> Analysis:
        """Write what is complete so far."""
        rows = [self._measurement(job) for job in self.jobs if not self._draws_left(job)]
        # A scale too large to measure still counts as a large one.
        scales = [row.noise_scale or math.inf for row in rows if row.stretch == self.jobs[-1].split.name]
        median = statistics.median_low(scales or [math.inf])
        analysis = Analysis(
            run=str(self.run.path),
            finished=len(rows) == len(self.jobs),
            stretch_tokens=self.batches * self.batch_tokens,
            batch_tokens=self.batch_tokens,
            directions=self.directions,
            exact=self.exact,
            noise_scale=median if math.isfinite(median) else None,
            measurements=rows,
        )
        write_analysis(self.run, analysis)
        return analysis

    def _measurement(self, job: _Job) -> Measurement:
        state, progress = self.checkpoints[job.checkpoint], job.progress
        assert progress.spread is not None
        return Measurement(
            step=state.step,
            tokens=state.step * self.batch_tokens,
            seconds=round(state.seconds, 3),
            stretch=job.split.name,
            source=job.split.source,
            **noise.summarise(
                progress.spread, progress.draws[: self.directions], self.batches, self.batch_tokens
            ),
        )
