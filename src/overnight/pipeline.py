"""Source and budget in, finished run out."""

import dataclasses
from contextlib import ExitStack

from overnight.config import RunConfig, Settings
from overnight.data.cache import TokenCache
from overnight.data.loader.mixing import WeightedCache
from overnight.errors import OvernightError
from overnight.models.device import Device, is_out_of_memory
from overnight.planning.hardware import Hardware, recognise_gpu
from overnight.planning.layout import choose_layout
from overnight.report import RunPage
from overnight.reporter import Reporter
from overnight.run import Run, TrainResult
from overnight.setup.describe import describe, describe_device
from overnight.setup.resolve import resolve_run
from overnight.training.budget import Stopwatch
from overnight.training.checkpoints import last_sound_checkpoint, read_train_state
from overnight.training.loggers import check_loggers, following
from overnight.training.loop import TrainingLoop
from overnight.training.probe import probe
from overnight.training.ranks import Ranks
from overnight.training.signals import StopRequest
from overnight.training.trainer import OutOfMemoryInExchange


def spend_budget(run: Run, stopwatch: Stopwatch, reporter: Reporter) -> TrainResult:
    """Take a run from wherever it stands to the end of its budget. Every rank calls this."""
    ranks = Ranks.current()
    on_main = ranks.broadcast_from_main
    with ExitStack() as held:
        on_main(held.enter_context, run.locked())
        checkpoint = on_main(last_sound_checkpoint, run, reporter)
        if checkpoint is not None:
            stopwatch.add(read_train_state(checkpoint).seconds)

        request, probe_seconds = on_main(_read_request, run)
        device, hardware = _find_hardware(request, ranks)
        machine = probe(device, ranks.world_size, probe_seconds)
        config = on_main(resolve_run, run, machine, hardware, stopwatch, reporter)
        layout = choose_layout(config, run.base, hardware)
        on_main(describe, run, config, reporter)

        gpu = recognise_gpu(device.name)
        peak_flops = ranks.world_size * gpu.teraflops * 1e12 if gpu else machine.matrix_rate or 0
        sources, expected_tokens = _open_sources(run, config), run.require_plan().expected_tokens
        loop = TrainingLoop(
            run, config, sources, expected_tokens, layout, peak_flops, device, ranks, stopwatch, reporter
        )
        page = RunPage(run, reporter)
        if ranks.is_main:
            held.callback(page.refresh)  # However the run ends.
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
        return result


def _read_request(run: Run) -> tuple[Settings, float]:
    """Return what is asked for, and the seconds to spend on timing the machine: 1% of a new time budget."""
    request, plan = run.settings, run.plan
    check_loggers(request)
    planned = plan is not None and plan.budget == request.budget
    return request, 0 if planned else (request.budget.time or 0) / 100


def _find_hardware(request: Settings, ranks: Ranks) -> tuple[Device, Hardware]:
    training = request.training
    device = Device.find(training.device, training.precision, ranks.local_rank, ranks.world_size == 1)
    device = device.agree_across_ranks(ranks.all_reduce_max)
    least_memory = -int(ranks.all_reduce_max(-device.memory)[0])
    return device, Hardware(device.name, device.kind, device.precision, least_memory, ranks.world_size)


def _open_sources(run: Run, config: RunConfig) -> list[WeightedCache]:
    """Return the run's own text, then any general text that it replays."""
    plan, share = run.require_plan(), config.training.replay_share
    own = TokenCache.open(plan.text.cache)
    if plan.replay is None or share is None:
        return [WeightedCache(own, 1.0)]
    return [WeightedCache(own, 1 - share), WeightedCache(TokenCache.open(plan.replay.cache), share)]


def _score_base(loop: TrainingLoop) -> None:
    with loop.reporter.task("Scoring the base model"):
        scores = loop.validator.full_scores(loop.trainer)
    own, general, *_ = [score.bits_per_byte if score else None for score in (*scores, None)]
    if (base := loop.run.base) is not None:
        scored = dataclasses.replace(base, valid_bits_per_byte=own, general_bits_per_byte=general)
        loop.ranks.broadcast_from_main(loop.run.write_base, scored)


def _result(loop: TrainingLoop) -> TrainResult:
    state, training, base = loop.state, loop.config.training, loop.run.base
    with loop.reporter.task("Scoring"):
        own, *general = loop.validator.full_scores(loop.trainer)
        sample = loop.validator.sample(loop.trainer)
    return TrainResult(
        run=str(loop.run.path),
        ranks=loop.ranks.world_size,
        steps=state.step,
        tokens=state.step * training.batch_tokens,
        parameters=base.parameters if base else sum(p.numel() for p in loop.trainer.model.parameters()),
        seconds=round(loop.stopwatch.read(), 3),
        train_seconds=round(state.train_seconds, 3),
        valid_loss=own.loss if own else None,
        valid_bits_per_byte=own.bits_per_byte if own else None,
        valid_bytes=own.bytes if own else 0,
        sample=training.prompt + sample,
        valid_bits_per_byte_before=base.valid_bits_per_byte if base else None,
        general_bits_per_byte_before=base.general_bits_per_byte if base else None,
        general_bits_per_byte=general[0].bits_per_byte if general and general[0] else None,
    )
