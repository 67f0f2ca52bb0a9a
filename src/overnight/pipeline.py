"""Source and budget in, finished run out."""

import dataclasses
import gc
from contextlib import ExitStack
from pathlib import Path

from overnight import migrations
from overnight.config import RunConfig, Settings
from overnight.data.loader.mixing import WeightedCache, sequences_from
from overnight.errors import OvernightError, Stopped
from overnight.evaluation.text import TextScore
from overnight.models.device import Device, is_out_of_memory
from overnight.planning.hardware import Hardware, recognise_gpu
from overnight.planning.layout import choose_layout
from overnight.planning.speed import Machine
from overnight.report import RunPage
from overnight.reporter import Reporter
from overnight.run import Run, SourceResult, TrainResult
from overnight.run.records import QuizResult
from overnight.setup import stages
from overnight.setup.components import components_of
from overnight.setup.describe import describe, describe_device
from overnight.setup.overrides import keep_overrides
from overnight.setup.questions import write_questions
from overnight.setup.resolve import open_caches, resolve_run
from overnight.training.budget import Stopwatch
from overnight.training.checkpoints import last_sound_checkpoint, read_train_state
from overnight.training.datasets import open_dataset
from overnight.training.loggers import check_loggers, following
from overnight.training.loop import Fp16Overflow, TrainingLoop
from overnight.training.probe import probe
from overnight.training.ranks import Ranks
from overnight.training.signals import StopRequest
from overnight.training.trainer import OutOfMemoryInExchange


def spend_budget(run: Run, stopwatch: Stopwatch, reporter: Reporter) -> TrainResult:
    """Take a run from wherever it stands to the end of its budget. Every rank calls this."""
    ranks, trainer = Ranks.current(), _StageTrainer(run, stopwatch, reporter)
    on_main = ranks.broadcast_from_main
    with ExitStack() as held:
        on_main(held.enter_context, run.locked())
        on_main(migrations.rearrange, run.path)
        allowed = on_main(lambda: run.settings.budget.time)
        stage = on_main(stages.next_stage, run, reporter)
        checkpoint = on_main(last_sound_checkpoint, stage, reporter)
        stopwatch.add(
            read_train_state(checkpoint).seconds if checkpoint else on_main(lambda: run.earlier_seconds)
        )
        if on_main(lambda: run.settings.teaching.teacher):
            trainer.write_questions(run)
        while stage.path != run.path:
            with ExitStack() as lock:
                on_main(lock.enter_context, stage.locked())
                _, signal = trainer.train(stage, checkpoint)
            signal = int(ranks.all_reduce_max(signal)[0])
            # A run that stops here names its sources, since the cache may be gone by the time it resumes.
            stage = on_main(stages.next_stage, run, reporter, None if signal else trainer.next_cache)
            if signal:
                on_main(lambda: RunPage(run, reporter).refresh())
                reporter.info(f"Resume with: {run.command('resume')}")
                raise Stopped(signal)
            checkpoint = None
            gc.collect()  # The last stage's tensors must leave the device.
        result, _ = trainer.train(run, checkpoint)
        on_main(stages.warn_of_unspent, run, allowed, result.seconds, reporter)
        return result


@dataclasses.dataclass
class _StageTrainer:
    """Trains the stages of the run `whole`, and keeps what one stage leaves for the next."""

    whole: Run
    stopwatch: Stopwatch
    reporter: Reporter
    machines: dict[str, Machine] = dataclasses.field(default_factory=dict)
    """The measured speed, by precision."""
    next_cache: Path | None = None

    def train(self, run: Run, checkpoint: Path | None) -> tuple[TrainResult, int]:
        """Return the stage's result, and any signal that came too late to stop it."""
        try:
            return self._train_in(None, run, checkpoint)
        except Fp16Overflow as error:
            if run.settings.training.precision:
                raise
            self.reporter.info(f"{error.cause} So it trains in fp32.")
        gc.collect()  # The first model must leave the device.
        return self._train_in("fp32", run, checkpoint)

    def write_questions(self, run: Run) -> None:
        on_main = Ranks.current().broadcast_from_main
        *_, machine = self._measure(None, run)
        on_main(write_questions, run, machine, self.stopwatch, self.reporter)

    def _measure(self, precision: str | None, run: Run) -> tuple[Device, Hardware, Machine]:
        ranks = Ranks.current()
        request, probe_seconds = ranks.broadcast_from_main(_read_request, run)
        device, hardware = _find_hardware(request, precision, ranks)
        if device.precision not in self.machines:
            measured = probe(device, ranks.world_size, probe_seconds)
            self.machines[device.precision] = dataclasses.replace(measured, hardware=hardware)
        return device, hardware, self.machines[device.precision]

    def _train_in(self, precision: str | None, run: Run, checkpoint: Path | None) -> tuple[TrainResult, int]:
        ranks, stopwatch, reporter = Ranks.current(), self.stopwatch, self.reporter
        on_main = ranks.broadcast_from_main
        with ExitStack() as held:
            device, hardware, machine = self._measure(precision, run)
            on_main(stages.split_budget, self.whole, run, machine, stopwatch.read(), reporter)
            config = on_main(resolve_run, run, machine, hardware, stopwatch, reporter)
            on_main(keep_overrides, self.whole)
            layout = choose_layout(config, run.base, hardware)
            on_main(describe, run, config, reporter)
            self.next_cache = on_main(stages.prepare_ahead, self.whole, run, stopwatch.read(), reporter)

            gpu = recognise_gpu(device.name)
            peak_flops = ranks.world_size * gpu.teraflops * 1e12 if gpu else machine.matrix_rate or 0
            sources = _open_sources(run, config, reporter if ranks.is_main else Reporter())
            plan = run.require_plan()
            quiz = on_main(lambda: run.teaching.quiz if run.teaching else None)
            loop = TrainingLoop(
                run, config, sources, plan, layout, peak_flops, device, ranks, stopwatch, reporter, quiz
            )
            page = RunPage(run, reporter)
            if ranks.is_main:
                held.enter_context(page.training())
            try:
                loop.set_up(checkpoint)
                if ranks.is_main:
                    layout = dataclasses.replace(layout, micro_batch=loop.trainer.micro_batch)
                    describe_device(config, hardware, layout, loop.trainer.compiler.enabled, reporter)
                    if checkpoint is not None:
                        reporter.info(f"Resuming from {checkpoint.name}.")
                    held.enter_context(following(run, stopwatch.read(), reporter))
                if config.base is not None and checkpoint is None:
                    _score_base(loop)
                with StopRequest(reporter if ranks.is_main else Reporter()) as stop:
                    loop.train(stop, after_evaluation=page.refresh)
                    loop.publish_model()
                    result = _result(loop)
                    on_main(run.write_result, result)
            except OutOfMemoryInExchange as error:
                command = run.command("resume", "--set", error.remedy)
                raise OvernightError(error.cause, f"Go on with smaller micro-batches: {command}") from None
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                raise OvernightError(
                    "Out of memory while building, updating, scoring or saving the model.",
                    f"Free some, or use a larger device, then: {run.command('resume')}",
                ) from None
            if ranks.is_main:
                page.warn_if_diverged()
            return result, stop.signal


def _read_request(run: Run) -> tuple[Settings, float]:
    """Return what is asked for, and the seconds to spend on timing the machine: 1% of a new time budget."""
    request, plan = run.settings, run.plan
    check_loggers(request)
    planned = plan is not None and plan.budget == request.budget
    return request, 0 if planned else (request.budget.time or 0) / 100


def _find_hardware(request: Settings, precision: str | None, ranks: Ranks) -> tuple[Device, Hardware]:
    training = request.training
    device = Device.find(
        training.device, precision or training.precision, ranks.local_rank, ranks.world_size == 1
    )
    device = device.agree_across_ranks(ranks.all_reduce_max)
    least_memory = -int(ranks.all_reduce_max(-device.memory)[0])
    return device, Hardware(device.name, device.kind, device.precision, least_memory, ranks.world_size)


def _open_sources(run: Run, config: RunConfig, reporter: Reporter) -> list[WeightedCache]:
    return [
        WeightedCache(cache, component.share, component.weight)
        for component, cache in zip(components_of(config), open_caches(run, config, reporter), strict=True)
    ]


def _scores(loop: TrainingLoop) -> tuple[TextScore | None, TextScore | None, list[TextScore | None]]:
    """Return the scores of the run's own text, of what it replays, and of each source."""
    scores = loop.validator.full_scores(loop.trainer)
    own, general = loop.validator.overall(scores), None if loop.sources[-1].weight else scores[-1]
    if loop.config.data.valid and loop.plan.mixture_epoch:
        scores[0] = None  # That text is no one source's.
    return own, general, scores


def _bits(score: TextScore | None) -> float | None:
    return score.bits_per_byte if score else None


def _score_base(loop: TrainingLoop) -> None:
    with loop.reporter.task("Scoring the base model"):
        own, general, scores = _scores(loop)
        pairs = loop.validator.rank_pairs(loop.trainer, own)
        sample = loop.validator.sample(loop.trainer) if loop.dataset.documents.uses_template else None
        right, _ = loop.validator.ask_quiz(loop.trainer)
    if sample:
        sample = loop.config.training.prompt + sample
        loop.reporter.info(f"Before tuning:\n{sample}")
    if (base := loop.run.base) is not None:
        scored = dataclasses.replace(
            base,
            sample=sample,
            preference_accuracy=pairs.accuracy if pairs else None,
            quiz_right=right,
            valid_bits_per_byte=_bits(own),
            general_bits_per_byte=_bits(general),
            source_bits_per_byte=list(map(_bits, scores)),
        )
        loop.ranks.broadcast_from_main(loop.run.write_base, scored)


def _source_results(loop: TrainingLoop, scores: list[TextScore | None]) -> list[SourceResult]:
    config, base, results = loop.config, loop.run.base, []
    sequences = sequences_from(loop.sources, loop.state.step * config.batch_rows)
    before = (base.source_bits_per_byte if base else []) or [None] * len(scores)
    for component, source, text, count, score, bits_before in zip(
        components_of(config), loop.sources, loop.run.texts, sequences, scores, before, strict=True
    ):
        tokens, loss = count * config.model.context, score.loss if score else None
        padded = open_dataset(source.cache).epoch_tokens(config.model.context) / source.cache.train_tokens
        epochs = tokens / round(padded * text.size)
        results.append(
            SourceResult(component.name, component.share, tokens, epochs, loss, _bits(score), bits_before)
        )
    return results


def _result(loop: TrainingLoop) -> TrainResult:
    run, state, training, base = loop.run, loop.state, loop.config.training, loop.run.base
    with loop.reporter.task("Scoring"):
        own, general, scores = _scores(loop)
        sample = loop.validator.sample(loop.trainer)
        asked, recalled = loop.validator.count_recalled(loop.trainer)
        pairs = loop.validator.rank_pairs(loop.trainer, own)
        right, wrong = loop.validator.ask_quiz(loop.trainer)
    return TrainResult(
        run=str(loop.run.path),
        ranks=loop.ranks.world_size,
        steps=state.step,
        tokens=state.step * training.batch_tokens,
        parameters=(base or loop.config.model).parameters,
        seconds=round(loop.stopwatch.read(), 3),
        train_seconds=round(state.train_seconds, 3),
        valid_loss=own.loss if own else None,
        valid_bits_per_byte=_bits(own),
        valid_bytes=sum(each.bytes for each in scores if each and each is not general)
        or (own.bytes if own else 0),
        sample=training.prompt + sample,
        valid_bits_per_byte_before=base.valid_bits_per_byte if base else None,
        general_bits_per_byte_before=base.general_bits_per_byte if base else None,
        general_bits_per_byte=_bits(general),
        sources=_source_results(loop, scores),
        conversations=sum(text.documents for text in run.own_texts)
        if loop.dataset.documents.uses_template
        else None,
        answers_asked=asked,
        answers_recalled=recalled,
        preference_pairs=pairs.pairs if pairs else None,
        preference_accuracy_before=base.preference_accuracy if base else None,
        preference_accuracy=pairs.accuracy if pairs else None,
        reward_accuracy=pairs.rewarded_right / pairs.pairs if pairs else None,
        quiz=QuizResult(right + len(wrong), base.quiz_right or 0, right, wrong)
        if base and right is not None
        else None,
        sample_before=base.sample if base else None,
        base_run=str(run.stages[0].path) if run.stages else None,
    )
