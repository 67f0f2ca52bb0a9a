"""The one training loop, for one CPU and for many nodes."""

import dataclasses
import gc
import math
import shlex
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from overnight.errors import OvernightError, Stopped
from overnight.models.device import is_out_of_memory
from overnight.models.gpt import GPT
from overnight.run import TrainResult
from overnight.training.batches import Batches
from overnight.training.budget import Clock, TrainState
from overnight.training.checkpoints import last_sound_checkpoint, read_train_state
from overnight.training.job import Job
from overnight.training.keeper import Diverged, Keeper
from overnight.training.metrics import MetricsLog, Row
from overnight.training.schedule import rate_factor
from overnight.training.signals import StopRequest
from overnight.training.validation import Validator
from overnight.units import format_count

# Losses stay on the device this many steps, so that an ordinary step never waits for it.
_STEPS_A_WINDOW = 10
_MOST_DIVERGENCES = 3


def train(job: Job, checkpoint: Path | None, after_evaluation: Callable[[], None]) -> TrainResult:
    """Train from a checkpoint, or from the start, until the budget is spent."""
    position = _position_at(checkpoint, job)
    with StopRequest() as stop:
        while True:
            loop = _Loop(job, checkpoint, position, stop, after_evaluation)
            try:
                return loop.run()
            except Diverged:
                pass
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                raise OvernightError(
                    "Out of memory while updating, scoring or saving the model.",
                    f"Free some, or use a larger device, then: {_resume_command(job)}",
                ) from None
            finally:
                loop.keeper.settle()
            del loop
            gc.collect()  # Its tensors must leave the device before the next one's arrive.
            checkpoint = job.ranks.broadcast_from_main(lambda: last_sound_checkpoint(job.run, job.reporter))
            position = _after_divergence(position, _position_at(checkpoint, job), job)


def _resume_command(job: Job) -> str:
    return shlex.join(["overnight", "resume", str(job.run.path)])


def _position_at(checkpoint: Path | None, job: Job) -> TrainState:
    budget = job.settings.budget
    position = TrainState(budget) if checkpoint is None else read_train_state(checkpoint)
    if position.budget != budget:
        return dataclasses.replace(position, budget=budget, progress=0.0, extended=True)
    return position


def _after_divergence(failed: TrainState, restored: TrainState, job: Job) -> TrainState:
    if failed.divergences + 1 >= _MOST_DIVERGENCES:
        raise OvernightError(
            f"The loss stopped being finite for the third time, by step {failed.step:,}. No good weights were lost.",
            "Train again with a lower training.learning_rate, or with training.precision=fp32.",
        )
    job.reporter.warn(
        f"The loss stopped being finite by step {failed.step:,}:"
        f" going back to step {restored.step:,} and skipping the batches between."
    )
    return dataclasses.replace(
        restored,
        sequence=failed.sequence,
        train_seconds=failed.train_seconds,
        divergences=failed.divergences + 1,
    )


class _Loop:
    def __init__(
        self,
        job: Job,
        checkpoint: Path | None,
        position: TrainState,
        stop: StopRequest,
        after_evaluation: Callable[[], None],
    ) -> None:
        self.job, self.position, self.stop, self.after_evaluation = job, position, stop, after_evaluation
        self.learner = job.learner(checkpoint)
        self.batches = Batches(job.cache, job.settings, job.device, job.ranks, job.replay)
        self.batch_tokens = self.batches.rows * self.learner.network.context
        self.validator = Validator(job, position)
        self.keeper = Keeper(job, self.learner, position, checkpoint)
        self.clock = Clock(position, job.total_steps, job.stopwatch)
        self.log = MetricsLog(job.run, position.step, job.reporter) if job.ranks.is_main else None
        self.window: list[tuple[Row, Tensor]] = []
        self.window_seconds = self.loading_seconds = self.reporting_seconds = 0.0
        self.marks: Row = {"resumed": True} if checkpoint else {}
        if skipped := position.sequence // self.batches.rows - position.step:
            self.marks["skipped_batches"] = skipped

    def run(self) -> TrainResult:
        job, position = self.job, self.position
        if job.settings.base and position.step == 0:
            self._score_base()
        if job.settings.training.bigram_tokens and position.step == 0:
            self._start_from_bigrams()
        with job.reporter.task("Training", unit="fraction") as task:
            while position.progress < 1:
                progress, saving, signal = self._agree_on_next_step()
                evaluating = self.validator.due(progress)
                closes_window = evaluating or saving or (position.step + 1) % _STEPS_A_WINDOW == 0
                rows = self._step(progress, closes_window)
                if rows:
                    if evaluating:
                        rows[-1] |= self._evaluate(rows[-1])
                    if self.log:
                        self.log.append(rows)
                    speed = format_count(rows[-1]["tokens_per_second"])
                    task.update(progress, f"loss {rows[-1]['loss']:.3f}, {speed} tokens/s")
                if saving:
                    self.keeper.save(wait=bool(signal) or progress == 1)
                if signal:
                    job.reporter.info(
                        f"Saved at step {position.step:,}. Carry on with: {_resume_command(job)}"
                    )
                    raise Stopped(signal)
                if evaluating and job.ranks.is_main and progress < 1:
                    started = time.perf_counter()
                    self.after_evaluation()
                    self.reporting_seconds = time.perf_counter() - started
        return self._finish()

    def _score_base(self) -> None:
        job = self.job
        with job.reporter.task("Scoring the model as it is"):
            own, general = self.validator.own_bits(self.learner), self.validator.general_bits(self.learner)
        assert job.run.base is not None
        scored = dataclasses.replace(job.run.base, valid_bits_per_byte=own, general_bits_per_byte=general)
        job.ranks.broadcast_from_main(lambda: job.run.write_base(scored))

    def _start_from_bigrams(self) -> None:
        network, started = self.learner.network, self.job.stopwatch.read()
        assert isinstance(network, GPT)
        network.start_from(*self.job.bigram_tables)
        self.position.train_seconds += self.job.stopwatch.read() - started

    def _agree_on_next_step(self) -> tuple[float, bool, int]:
        """The first rank's clock is everyone's, and a signal to any rank stops them all."""
        self.clock.closing_seconds = (
            self.validator.closing_seconds + self.keeper.closing_seconds + self.reporting_seconds
        )
        progress = self.clock.next_progress() if self.job.ranks.is_main else 0.0
        progress, due, signal = self.job.ranks.all_reduce_max(
            progress, self.keeper.due(progress), self.stop.signal
        )
        if progress == 1:
            signal = 0  # All that is left is to save, so finish.
        return progress, bool(due or signal or progress == 1), int(signal)

    def _step(self, progress: float, closes_window: bool) -> list[Row]:
        """Train on one batch. At the end of a window, return the rows of all its steps."""
        job, position = self.job, self.position
        started, loading_started = job.stopwatch.read(), time.perf_counter()
        batch, rivals = self.batches.take(position.sequence), self.batches.rivals(position.sequence)
        self.loading_seconds += time.perf_counter() - loading_started
        factor = rate_factor(
            job.settings.recipe, progress, trained=position.extended or bool(job.settings.base)
        )
        loss, norm = self.learner.step(batch, rivals, factor, progress, measure=closes_window)
        if closes_window:
            job.device.synchronize()
        now = job.stopwatch.read()
        self.clock.record_step(now - started)
        self.window_seconds += now - started
        position.train_seconds += now - started
        position.step += 1
        position.sequence += self.batches.rows
        position.progress = progress
        row = {
            "step": position.step,
            "tokens": position.step * self.batch_tokens,
            "seconds": round(now, 3),
            "progress": round(progress, 6),
            "learning_rate": factor * (job.settings.training.learning_rate or 0),
        }
        self.window.append((row | self.marks, loss))
        self.marks = {}
        return self._close_window(norm) if closes_window else []

    def _close_window(self, norm: Tensor | None) -> list[Row]:
        assert norm is not None
        losses = self.job.ranks.all_reduce_sum(torch.stack([loss for _, loss in self.window])).tolist()
        if not all(map(math.isfinite, losses)):
            raise Diverged
        rows = [row | {"loss": round(loss, 5)} for (row, _), loss in zip(self.window, losses, strict=True)]
        speed = len(rows) * self.batch_tokens / self.window_seconds
        rows[-1] |= {
            "grad_norm": round(norm.item(), 5),
            "tokens_per_second": round(speed, 1),
            "mfu": round(speed * self.learner.network.flops_per_token / self.job.peak_flops, 4),
            "data_wait": round(self.loading_seconds / self.window_seconds, 4),
        }
        self.window, self.window_seconds, self.loading_seconds = [], 0.0, 0.0
        return rows

    def _evaluate(self, row: Row) -> Row:
        score, sample = self.validator.interim(self.learner)
        if not math.isfinite(score.loss):
            raise Diverged
        self.keeper.consider(score.loss)
        prompt = self.job.settings.training.prompt
        self.job.reporter.info(
            f"{row['progress']:4.0%} step {row['step']:,}: held-out loss {score.loss:.3f},"
            f" {score.bits_per_byte:.3f} bits/byte, {format_count(row['tokens_per_second'])} tokens/s,"
            f" MFU {row['mfu']:.0%}\n     {' '.join((prompt + sample).split())}"
        )
        return {"valid_loss": score.loss, "valid_bits_per_byte": score.bits_per_byte, "sample": sample}

    def _finish(self) -> TrainResult:
        job, position = self.job, self.position
        self.keeper.adopt_best()
        score, sample = self.validator.final(self.learner)
        general, base = self.validator.general_bits(self.learner), job.run.base
        self.keeper.publish_model()
        return TrainResult(
            run=str(job.run.path),
            ranks=job.ranks.world_size,
            steps=position.step,
            tokens=position.step * self.batch_tokens,
            parameters=base.parameters if base else sum(p.numel() for p in self.learner.network.parameters()),
            seconds=round(job.stopwatch.read(), 3),
            train_seconds=round(position.train_seconds, 3),
            valid_loss=score.loss,
            valid_bits_per_byte=score.bits_per_byte,
            valid_bytes=score.bytes,
            sample=job.settings.training.prompt + sample,
            valid_bits_per_byte_before=base.valid_bits_per_byte if base else None,
            general_bits_per_byte_before=base.general_bits_per_byte if base else None,
            general_bits_per_byte=general,
        )
