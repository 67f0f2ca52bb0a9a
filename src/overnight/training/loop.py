"""The one training loop, for one CPU and for many nodes. The step itself is in `trainer.py`."""

import dataclasses
import gc
import math
import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import NoReturn

import torch
from safetensors.torch import load_file
from torch import Tensor

from overnight.config import RunConfig
from overnight.data.loader.mixing import Stream, WeightedCache, first_tokens
from overnight.errors import OvernightError, Stopped, TrainingDiverged
from overnight.models.device import Device
from overnight.models.gpt import GPT
from overnight.models.loading import build_model
from overnight.models.weights import load_into, trainable_weights
from overnight.planning.budgets import max_steps, total_steps
from overnight.planning.constants import COST_OF_SCORING
from overnight.planning.layout import Layout
from overnight.reporter import Reporter
from overnight.run import Plan, Run
from overnight.run.folder import OPTIMIZER
from overnight.run.records import QuizQuestion
from overnight.training.bigrams import bigram_tables
from overnight.training.budget import Clock, Interval, Stopwatch
from overnight.training.checkpoints import (
    CheckpointManager,
    Diverged,
    last_sound_checkpoint,
    read_train_state,
    snapshot,
    was_cleaned,
)
from overnight.training.dataloader import DataLoader
from overnight.training.datasets import mixed_stream, open_dataset
from overnight.training.dpo import DpoLoss
from overnight.training.ensemble import Student, member_config
from overnight.training.metrics import Metrics, MetricsLog, MetricsWindow
from overnight.training.optimizers import lr_scale_at
from overnight.training.ranks import Ranks
from overnight.training.reference import ReferencePass
from overnight.training.signals import StopRequest
from overnight.training.state import TrainState
from overnight.training.trainer import Trainer
from overnight.training.validation import Validator
from overnight.units import format_count

# Losses stay on the device this many steps, so that an ordinary step never waits for it.
_STEPS_PER_WINDOW = 10
_MOST_DIVERGENCES = 3
# A validation loss this many times its lowest is overfitting, and not the noise of a high learning rate.
_OVERFITTING_RATIO = 1.03
_REWARMING_SHARE = 0.2  # Over this much of an extension, the loss rises with the learning rate.


class Fp16Overflow(OvernightError):
    """The base cannot be trained in fp16. No step has been taken."""


@dataclasses.dataclass
class TrainingLoop:
    """Call `set_up`, `train` and `publish_model`, on every rank."""

    run: Run
    config: RunConfig
    sources: Sequence[WeightedCache]
    plan: Plan
    layout: Layout
    peak_flops: float
    """What MFU is a share of, for all ranks together."""
    device: Device
    ranks: Ranks
    stopwatch: Stopwatch
    reporter: Reporter
    quiz: Sequence[QuizQuestion] | None = None

    def set_up(self, checkpoint: Path | None, sequence: int = 0) -> None:
        """Build the loader, model, trainer and validator, and load any checkpoint. The data may skip to `sequence`."""
        config, training = self.config, self.config.training
        state = read_train_state(checkpoint).under(config.budget) if checkpoint else TrainState(config.budget)
        state.sequence = max(state.sequence, sequence)
        self.state, self.dataset = state, open_dataset(self.sources[0].cache)
        stream = mixed_stream(self.sources, config.model.context, training.seed)
        tokenizer = self.sources[0].cache.tokenizer
        self.loader = DataLoader(stream, self.dataset.batch, tokenizer, config, self.device, self.ranks)
        self._saved_step = state.step
        self.trainer = trainer = self._build_trainer(stream, is_new=checkpoint is None)
        self.weights = trainable_weights(trainer.model)
        tokens_to_train = self.plan.expected_tokens - state.extended_at * training.batch_tokens
        self.validator = Validator(self.sources, config, tokens_to_train, self.quiz)
        self.interim_bytes = state.interim_bytes = state.interim_bytes or self.validator.affordable_bytes
        tensors = [*self.weights.values(), *trainer.optimizer_state().values()]
        self.checkpoints = CheckpointManager(
            self.run, training.keep_checkpoints, tensors, self.ranks, self.reporter
        )
        if config.base and trainer.overflows(self.loader.batch_at(state.sequence)):
            raise Fp16Overflow(
                f"The activations of {config.base} overflow in fp16.",
                "Leave out training.precision, or give bf16 or fp32.",
            )
        steps = total_steps(config.budget, training.batch_tokens, self.plan.epoch_tokens)
        self._last_step = self._max_steps if steps is None else steps
        if isinstance(trainer.loss, DpoLoss):
            self._score_reference(trainer.loss)
        if checkpoint is not None:
            if state.best_step is not None:
                self._restore_best(checkpoint / "best.safetensors")
            name = "best" if state.rewound_at == state.step and state.best_step else "model"
            load_into(self.weights, checkpoint / f"{name}.safetensors")
            if not was_cleaned(checkpoint):
                load_into(trainer.optimizer_state(), checkpoint / OPTIMIZER)
            elif state.progress < 1:
                self._warn_once("The run was cleaned, so it goes on from its weights with a new optimizer.")
        if state.progress < 1:
            with self.reporter.task("Compiling" if training.compile else "Trying a step"), self.device.tf32():
                trainer.dry_run(self.loader.batch_at(state.sequence))
        self.log = MetricsLog(self.run, state.step, self.reporter) if self.ranks.is_main else None

    def _score_reference(self, loss: DpoLoss) -> None:
        """Score the coming batches under the base. A time budget may end the run where that had to stop."""
        config, state, rows = self.config, self.state, self.config.batch_rows
        # From any place in the order, two epochs of the slowest source meet every pair.
        epoch = max(
            open_dataset(each.cache).epoch_tokens(config.model.context) / each.weight for each in self.sources
        )
        steps = math.ceil(2 * epoch / config.training.batch_tokens) + 1
        steps = min(steps, (self._last_step or state.step + steps) - state.step) if state.progress < 1 else 0
        batches = (self.loader.batch_at(state.sequence + step * rows) for step in range(steps))
        seconds = self.stopwatch.left_of(config.budget) if config.budget.time else math.inf
        with self.reporter.task("Scoring the reference") as task:
            scoring = ReferencePass(self.run.reference_path, loss.reference, self.trainer, task)
            texts = [*self.validator.texts, self.validator.stand_in]
            scored = scoring.run(texts, batches, seconds, frozen=bool(config.training.lora))
        if scored is not None:
            self._last_step = state.step + scored

    def train(self, stop: StopRequest, after_evaluation: Callable[[], None]) -> None:
        """Spend the budget. If the loss stops being finite, go back to the last checkpoint and skip ahead."""
        while True:
            try:
                return self._train_steps(stop, after_evaluation)
            except Diverged:
                pass
            finally:
                self.checkpoints.wait()
            self._roll_back()

    def _train_steps(self, stop: StopRequest, after_evaluation: Callable[[], None]) -> None:
        config, training, state, ranks = self.config, self.config.training, self.state, self.ranks
        clock = Clock(state, self._last_step, self.stopwatch)
        report_timings = list[float]()
        saves, evaluations = Interval(self.stopwatch), Interval(self.stopwatch)
        window = MetricsWindow(state.step, skipped_batches=state.sequence // config.batch_rows - state.step)
        with self.reporter.task("Training", unit="fraction") as task:
            while state.progress < 1:
                reserved = self.validator.final_eval_seconds + 1.5 * self.checkpoints.seconds
                recall_steps = COST_OF_SCORING * self.validator.asked_tokens / training.batch_tokens
                reserved += recall_steps * clock.step_seconds
                # The first report also imports its libraries.
                progress = clock.next_progress(reserved + min(report_timings[1:][-2:], default=0))
                decisions = (
                    progress,
                    self._save_is_due(saves, progress),
                    self._eval_is_due(evaluations, progress),
                )
                # The main rank's clock is everyone's, and a signal to any rank stops them all.
                progress, saving, evaluating, signal = ranks.all_reduce_max(
                    *(decisions if ranks.is_main else (0, 0, 0)), stop.signal
                )
                if signal and progress < 1:  # At the last step, all that is left is to finish.
                    self._stop(int(signal), window)

                logging = bool(evaluating or saving or (state.step + 1) % _STEPS_PER_WINDOW == 0)
                self._step(progress, clock, window, logging)
                if logging:
                    rows = self._close(window)
                    if evaluating:
                        rows[-1] |= self._evaluate(rows[-1])
                        evaluations.restart()
                    if self.log:
                        self.log.append(rows)
                    speed = format_count(rows[-1]["tokens_per_second"])
                    task.update(progress, f"loss {rows[-1]['loss']:.3f}, {speed} tokens/s")
                else:
                    task.update(progress, task.note)
                if state.rewound_at == state.step:
                    self._rewind()
                elif saving:
                    self._save(wait=progress == 1)
                    saves.restart()
                if evaluating and ranks.is_main and progress < 1:
                    started = time.perf_counter()
                    after_evaluation()
                    report_timings.append(time.perf_counter() - started)
        if state.step == self._max_steps:
            self._warn_once(
                f"The text has been read {training.max_epochs:g} times, so the rest of the budget is not spent."
                " More text would help. To read it more often, raise training.max_epochs."
            )

    @property
    def _max_steps(self) -> int | None:
        return max_steps(self.config, self.config.training.batch_tokens, self.plan.epoch_tokens)

    def _stop(self, signal: int, window: MetricsWindow) -> NoReturn:
        rows = self._close(window) if window.losses else []
        if self.log:
            self.log.append(rows)
        self._save(wait=True)
        self.reporter.info(f"Saved at step {self.state.step:,}. Resume with: {self.run.command('resume')}")
        raise Stopped(signal)

    def _step(self, progress: float, clock: Clock, window: MetricsWindow, logging: bool) -> None:
        state, training = self.state, self.config.training
        started, loading_started = self.stopwatch.read(), time.perf_counter()
        turn = self.trainer.turn(state, progress)
        batch = self.loader.batch_at(state.sequence, turn.progress)
        loading_seconds = time.perf_counter() - loading_started
        lr_scale = lr_scale_at(turn.progress, training, turn.rewarms, turn.step + 1)
        with self.device.tf32():
            loss, grad_norm = turn.trainer.train_step(batch, lr_scale, turn.progress, want_norm=logging)
        if logging:
            self.device.synchronize()
        now = self.stopwatch.read()
        clock.record_step(now - started)
        state.train_seconds += now - started
        state.step += 1
        state.sequence += self.config.batch_rows
        state.progress = progress
        row = {
            "step": state.step,
            "tokens": state.step * training.batch_tokens,
            "seconds": round(now, 3),
            "progress": round(progress, 6),
            "learning_rate": lr_scale * training.learning_rate,
        }
        window.add(row, loss, grad_norm, now - started, loading_seconds)

    def _close(self, window: MetricsWindow) -> list[Metrics]:
        losses: Tensor = self.ranks.all_reduce_sum(torch.stack(window.losses))
        if not losses.isfinite().all():
            raise Diverged
        samples = self.config.training.softmax_samples
        flops = self.config.model.flops_per_token(samples) if samples else self.trainer.model.flops_per_token
        return window.close(losses.tolist(), self.config.training.batch_tokens, flops / self.peak_flops)

    def _save_is_due(self, saves: Interval, progress: float) -> bool:
        # By default saving takes under 2% of the time, even if it held training up, yet comes within ten minutes.
        every = self.config.training.checkpoint_every or min(max(60.0, 75 * self.checkpoints.seconds), 480.0)
        kept = self.checkpoints.crosses_kept_part(self.state.progress, progress)
        return progress == 1 or kept or saves.is_due(every, self.state.step + 1)

    def _eval_is_due(self, evaluations: Interval, progress: float) -> bool:
        state, every = self.state, self.config.training.eval_every
        # A resumed time budget has to measure again what its last evaluation will take.
        unmeasured = state.budget.time is not None and not self.validator.final_eval_seconds
        if state.progress == 0 or progress == 1 or unmeasured:
            return True
        if every is not None:
            return evaluations.is_due(every, state.step + 1)
        return self.validator.is_due(state.step, state.progress, progress)

    def _evaluate(self, row: Metrics) -> Metrics:
        state = self.state
        score, sample = self.validator.interim(self.trainer, self.interim_bytes)
        found, said = {}, f"loss {row['loss']:.3f}"
        if score is not None:
            if not math.isfinite(score.loss):
                raise Diverged
            found = {"valid_loss": score.loss, "valid_bits_per_byte": score.bits_per_byte}
            said = f"validation loss {score.loss:.3f}, {score.bits_per_byte:.3f} bits per byte"
            self._watch_for_overfitting(score.loss, row["loss"])
        if state.progress < 1:  # The final score and sample follow at once.
            shown = " ".join((self.config.training.prompt + sample).split())
            self.reporter.info(
                f"{state.progress:4.0%} step {state.step:,}: {said},"
                f" {format_count(row['tokens_per_second'])} tokens/s, MFU {row['mfu']:.0%}"
                + (f"\n     {shown}" if sample else "")
            )
        return found | {"sample": sample}

    def _watch_for_overfitting(self, loss: float, train_loss: float) -> None:
        """Keep the best weights, and decide when to go back to them. They are never the result unless annealed."""
        state = self.state
        if state.extended and state.progress < _REWARMING_SHARE:
            return
        if self.config.training.ensemble > 1 and state.progress < 1:  # Its score rises as the student begins.
            return
        if state.best_loss is None:
            # Only once text repeats can the score get worse, and a copy of the weights be worth its cost.
            read = state.sequence * self.config.model.context
            repeating = any(read * each.weight >= each.cache.train_tokens for each in self.sources)
            is_best = repeating and self.dataset.keeps_best_weights(self.config)
        elif state.has_earlier_result:  # Annealed weights are no measure of whether these overfit.
            is_best = loss < state.best_loss
        elif state.progress == 1 or state.rewound_at:
            is_best = state.progress == 1
        else:
            is_best = loss < state.best_loss
            # A loss spike raises the training loss too, and passes.
            if loss > _OVERFITTING_RATIO * max(state.best_loss, train_loss):
                state.rewound_at = state.step
        if is_best:
            state.best_loss, state.best_step = loss, state.step
            self.checkpoints.best = snapshot(self.weights, self.ranks)

    def _rewind(self) -> None:
        """Go back to the best weights. The clock then fits the rest of the schedule into a few steps."""
        self._save(wait=True)
        self._load_best()
        self._warn_once(
            f"The model began to overfit, so the weights of step {self.state.best_step:,} are annealed,"
            " and the rest of the budget is not spent. More text would help."
        )

    def _warn_once(self, message: str) -> None:
        if self.ranks.is_main:
            self.reporter.warn(message)

    def _load_best(self) -> None:
        """Every rank reads the best weights from this step's checkpoint, since only the main one holds them."""
        load_into(self.weights, self.run.checkpoints_path / f"step-{self.state.step}" / "best.safetensors")

    def _save(self, wait: bool) -> None:
        if self.state.step != self._saved_step:
            self.state.seconds, self._saved_step = self.stopwatch.read(), self.state.step
            self.checkpoints.save(self.state, self.weights, self.trainer.optimizer_state())
        if wait:
            self.ranks.broadcast_from_main(lambda: self.checkpoints.wait(must_succeed=True))

    def publish_model(self) -> None:
        """Write the run's model. If an earlier budget ended with better weights, the trainer's become those."""
        state = self.state
        if state.best_step not in (None, state.step):
            self._load_best()
            self._warn_once(
                f"The model began to overfit, so the weights of step {state.best_step:,} are kept."
                " More text would help."
            )
        weights = snapshot(self.weights, self.ranks)
        self.ranks.broadcast_from_main(self.checkpoints.publish_model, weights)

    def _build_trainer(self, stream: Stream, is_new: bool) -> Trainer:
        config, training = self.config, self.config.training
        model = build_model(self.run, config, for_training=True)
        if training.bigram_tokens and isinstance(model, GPT):
            # DDP and the compiler want dense gradients, and a GPU would wait for a sparse one's count of rows.
            model.embedding.sparse = (
                self.device.kind == "cpu" and self.ranks.world_size == 1 and not training.compile
            )
            if is_new:
                model.embedding.weight.data[:], model.head_weight.data[:] = self._bigram_tables
        place = self.layout, self.device, self.ranks, self.reporter
        new_loss = partial(self.dataset.loss, self.sources, config, self.device)
        if training.ensemble == 1:
            return Trainer(model, new_loss(), config, *place)
        members = [
            Trainer(build_model(self.run, member_config(config, number), True), new_loss(), config, *place)
            for number in range(training.ensemble)
        ]
        return Student(model, members, stream, config, *place)

    @cached_property
    def _bigram_tables(self) -> tuple[Tensor, Tensor]:
        """Keep the tables: a run that diverges before its first checkpoint has no time to fit them again."""
        model, training, started = self.config.model, self.config.training, self.stopwatch.read()
        tokens = first_tokens(self.sources, training.bigram_tokens)
        with self.reporter.task("Fitting bigrams"):
            tables = self.ranks.broadcast_from_main(bigram_tables, tokens, model, training.seed)
        self.state.train_seconds += self.stopwatch.read() - started
        return tables

    def _restore_best(self, path: Path) -> None:
        """Score the best weights again, since the validation text or the precision may have changed."""
        load_into(self.weights, path)
        score, _ = self.validator.interim(self.trainer, self.interim_bytes)
        self.state.best_loss = score.loss if score else None
        if score is None:  # Nothing could ever beat them now, and the later steps would be lost.
            self.state.best_step = None
        elif self.ranks.is_main:
            # They are copied, since a file that is still mapped cannot be deleted everywhere.
            self.checkpoints.best = {name: tensor.clone() for name, tensor in load_file(path).items()}

    def _roll_back(self) -> None:
        failed = self.state
        if failed.divergences + 1 >= _MOST_DIVERGENCES:
            raise TrainingDiverged(
                f"The loss stopped being finite for the third time, by step {failed.step:,}."
                " No good weights were lost.",
                "Train again with a lower training.learning_rate, or with training.precision=fp32.",
            )
        del self.trainer, self.weights
        gc.collect()  # Their tensors must leave the device before the next ones arrive.
        self.set_up(
            self.ranks.broadcast_from_main(last_sound_checkpoint, self.run, self.reporter), failed.sequence
        )
        self.state.train_seconds = failed.train_seconds
        self.state.divergences = failed.divergences + 1
        self.reporter.warn(
            f"The loss stopped being finite by step {failed.step:,}:"
            f" going back to step {self.state.step:,} and skipping the batches between."
        )
