"""Source and budget in, finished run out."""

from contextlib import ExitStack
from pathlib import Path

from overnight.data.cache import TokenCache
from overnight.models.device import Device
from overnight.planning.budgets import total_steps
from overnight.planning.hardware import Hardware, recognise_gpu
from overnight.planning.layout import choose_layout
from overnight.report import RunPage
from overnight.reporter import Reporter
from overnight.run import Run, TrainResult
from overnight.setup.describe import describe
from overnight.setup.resolve import resolve_run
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
    memory = -int(ranks.all_reduce_max(-device.memory)[0])
    hardware = Hardware(device.name, device.kind, device.precision, memory, ranks.world_size)
    settings = ranks.broadcast_from_main(lambda: resolve_run(run, machine, hardware, stopwatch, reporter))
    plan, base = ranks.broadcast_from_main(lambda: (run.require_plan(), run.base))
    cache = TokenCache.open(plan.text.cache)
    layout = choose_layout(settings, base, hardware)
    if ranks.is_main:
        describe(run, settings, hardware, layout, reporter)
        if checkpoint is not None:
            reporter.info(f"Resuming from {checkpoint.name}.")
    gpu = recognise_gpu(device.name)
    return Job(
        run=run,
        settings=settings,
        cache=cache,
        layout=layout,
        total_steps=total_steps(settings.budget, settings.training.batch_tokens, cache.train_tokens),
        expected_tokens=plan.expected_tokens,
        peak_flops=ranks.world_size * gpu.teraflops * 1e12 if gpu else machine.matrix_rate or 0,
        device=device,
        ranks=ranks,
        stopwatch=stopwatch,
        reporter=reporter,
        replay=TokenCache.open(base.replay.cache) if base and base.replay else None,
    )
