"""Source and budget in, finished run out."""

from contextlib import ExitStack
from pathlib import Path

from overnight.config import Settings
from overnight.data.cache import TokenCache
from overnight.models.base import fetch_weights
from overnight.models.device import Device
from overnight.planning.choices import total_steps
from overnight.planning.continuing import describe_continuing, lay_out_continued
from overnight.planning.hardware import recognise_gpu
from overnight.planning.memory import Footprint, Layout, lay_out
from overnight.planning.shape import Shape
from overnight.report import RunPage
from overnight.reporter import Reporter
from overnight.run import Plan, Run, TrainResult
from overnight.setup import resolve
from overnight.setup.replay import recover_replay
from overnight.training import loop
from overnight.training.budget import Stopwatch
from overnight.training.checkpoints import last_sound_checkpoint, read_train_state
from overnight.training.events import Events
from overnight.training.job import Job
from overnight.training.probe import probe
from overnight.training.ranks import Ranks


def spend_budget(run: Run, stopwatch: Stopwatch, reporter: Reporter) -> TrainResult:
    """Take a run from wherever it stands to the end of its budget. Every rank calls this."""
    ranks = Ranks.current()
    with ExitStack() as held:
        ranks.broadcast_from_main(lambda: held.enter_context(run.locked()))
        checkpoint = ranks.broadcast_from_main(lambda: last_sound_checkpoint(run, reporter))
        if checkpoint is not None:
            stopwatch.add(read_train_state(checkpoint).seconds)
        job = _set_up(run, checkpoint, ranks, stopwatch, reporter)
        page = RunPage(run, reporter)
        if ranks.is_main:
            held.callback(page.refresh)  # However the run ends.
        result = loop.train(job, checkpoint, after_evaluation=page.refresh)
        ranks.broadcast_from_main(lambda: run.write_result(result))
        return result


def _set_up(run: Run, checkpoint: Path | None, ranks: Ranks, stopwatch: Stopwatch, reporter: Reporter) -> Job:
    asked = ranks.broadcast_from_main(lambda: run.settings)
    if asked.training.tensorboard:
        Events()  # A missing extra is refused before the text is prepared.
    device = Device.find(
        asked.training.device, asked.training.precision, ranks.local_rank, ranks.world_size == 1
    ).agree_across_ranks(ranks.all_reduce_max)
    planned = ranks.broadcast_from_main(lambda: run.plan is not None and run.plan.budget == asked.budget)
    machine = probe(device, ranks.world_size, 0 if planned else (asked.budget.time or 0) / 100)
    hardware = device.name if ranks.world_size == 1 else f"{ranks.world_size} x {device.name}"
    memory = -int(ranks.all_reduce_max(-device.memory)[0])

    def seconds_left() -> float:
        return (asked.budget.time or 0) - stopwatch.read()

    def fit(settings: Settings, shape: Shape) -> Layout:
        if run.base:
            return lay_out_continued(
                run.base, settings, device.precision, device.kind, memory, ranks.world_size
            )
        return lay_out(Footprint.of(shape, device.precision), settings, device.kind, memory, ranks.world_size)

    def admit(settings: Settings, shape: Shape) -> None:
        fit(settings, shape)
        if run.base:  # Only now is it known to be worth the download.
            fetch_weights(run, reporter)

    def plan_run() -> tuple[Settings, Plan | None]:
        if run.plan is None:
            resolve.freeze(run, machine, hardware, seconds_left, admit, reporter)
        else:
            resolve.refresh(run, machine, asked.budget.time or 0, reporter)
        return run.settings, run.plan

    settings, plan = ranks.broadcast_from_main(plan_run)
    batch_tokens = settings.training.batch_tokens
    assert plan is not None and batch_tokens is not None
    if settings.training.compile is None:
        settings = settings.replace(training=settings.training.replace(compile=plan.repays_compiling))
    cache = TokenCache.open(plan.text.cache)
    replay = ranks.broadcast_from_main(lambda: recover_replay(run, reporter))
    layout = fit(settings, Shape.of(settings, plan.vocab_size))
    if ranks.is_main:
        resolve.describe(run, cache, reporter)
        if settings.base:
            reporter.info(describe_continuing(settings))
        manners = [hardware, device.precision, "compiled" if settings.training.compile else "not compiled"]
        manners += ["FSDP2"] * layout.sharded + ["activation checkpointing"] * layout.recompute
        reporter.info(f"Device    {', '.join(manners)}, micro-batch {layout.micro_batch}")
        if settings.training.parallel == "fsdp" and not layout.sharded:
            reporter.warn("FSDP has nothing to shard over in one process. Give --procs 2 or more.")
        if checkpoint is not None:
            reporter.info(f"Resuming from {checkpoint.name}.")
    gpu = recognise_gpu(device.name)
    return Job(
        run=run,
        settings=settings,
        cache=cache,
        layout=layout,
        total_steps=total_steps(settings.budget, batch_tokens, cache.train_tokens),
        expected_tokens=plan.expected_tokens,
        peak_flops=ranks.world_size * gpu.teraflops * 1e12 if gpu else machine.matrix_rate or 0,
        device=device,
        ranks=ranks,
        stopwatch=stopwatch,
        reporter=reporter,
        replay=TokenCache.open(replay) if replay else None,
    )
