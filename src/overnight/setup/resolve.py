"""Make the automatic choices, prepare the text for them, and write both into the run folder."""

import dataclasses

from overnight.config import ModelSettings, RunConfig, Settings, validate_settings
from overnight.data.cache import TokenCache
from overnight.data.cache.leaks import without_leaks
from overnight.data.loader.mixing import epoch_size
from overnight.models.base import fetch_weights, is_hf
from overnight.planning.budgets import batch_and_tokens, max_steps
from overnight.planning.choices import workload_of
from overnight.planning.corpus import CorpusStats
from overnight.planning.hardware import Hardware
from overnight.planning.layout import choose_layout
from overnight.planning.memory import ModelSize
from overnight.planning.sizes import SIZE_SETTINGS
from overnight.planning.speed import Machine
from overnight.planning.stages import plan_run
from overnight.reporter import Reporter
from overnight.run import Plan, Run
from overnight.setup.components import components_of
from overnight.setup.held_out import keep_validation
from overnight.setup.open_component import check_tokens, refuse_short_cache, suffices
from overnight.setup.overrides import keep_overrides
from overnight.setup.reading_on import read_on
from overnight.setup.recovery import grow_cache, record_text, recover_caches, warn_of_unread_files
from overnight.setup.request import reopen
from overnight.training.budget import Stopwatch
from overnight.training.checkpoints import last_sound_checkpoint, read_train_state
from overnight.training.datasets import dataset_class, open_dataset


def resolve_run(
    run: Run, machine: Machine, hardware: Hardware, stopwatch: Stopwatch, reporter: Reporter
) -> RunConfig:
    """Make a new, resumed or extended run ready to train on this machine, and return its config.

    Afterwards `run.plan` names token caches that exist. The stopwatch holds all the time spent.
    """
    machine = dataclasses.replace(machine, hardware=hardware)
    if (plan := run.plan) is None:
        plan = _resolve_new(run, machine, hardware, stopwatch, reporter)
    else:
        plan = _resolve_again(run, plan, machine, hardware, stopwatch, reporter)
    run.write_plan(plan)
    keep_validation(run, [TokenCache.open(text.cache) for text in run.texts])
    keep_overrides(run)
    config = run.read_config()
    if config.training.compile is None:
        config = config.replace(training=config.training.replace(compile=plan.repays_compiling))
    return config


def open_caches(run: Run, config: RunConfig, reporter: Reporter) -> list[TokenCache]:
    """Open the caches of a run that is ready to train. What has leaked is left out of their validation text."""
    caches, tokens = (
        [TokenCache.open(text.cache) for text in run.texts],
        [t.requested_tokens for t in run.texts],
    )
    return without_leaks(caches, tokens, config.training.valid_bytes, reporter)


def _resolve_new(
    run: Run, machine: Machine, hardware: Hardware, stopwatch: Stopwatch, reporter: Reporter
) -> Plan:
    """Plan twice: from estimates, to know what to prepare, and again from the tokens and time there are."""
    request, base = run.settings, run.base
    opened, must_start = reopen(request, base, reporter), bool(run.stages)
    mixture = opened.mixture
    guess = plan_run(opened.facts, machine, _seconds_left(request, stopwatch), must_start)
    choose_layout(guess.config, base, hardware)
    if base:  # Only now is it known to be worth the download.
        fetch_weights(run, reporter)
    caches, needed = mixture.caches_in_time(guess, _seconds_left(request, stopwatch)), mixture.needed(guess)
    facts = opened.measured(caches)
    planned = plan_run(facts, machine, _seconds_left(request, stopwatch), must_start)
    config = planned.config
    choose_layout(config, base, hardware)
    if planned.limited_by_memory:
        reporter.warn(
            "The budget suits a larger model than this device holds, so a smaller one trains for longer."
        )
    short = False
    for component, cache in zip(mixture.components, caches, strict=True):
        if component.is_prepared:
            refuse_short_cache(cache, component, config, planned.tokens)
        elif not suffices(cache, component, component.share_of(planned.tokens)):
            short = True
    if short:
        caches, needed = mixture.caches_for(planned, guess.config.model.vocab_size), mixture.needed(planned)
    check_tokens(run, caches, config.model.context, reporter)
    caches[0].tokenizer.save(run.tokenizer_path)
    vocab_size, records = caches[0].vocab_size, []
    for component, cache, tokens, text in zip(
        mixture.components, caches, needed, mixture.texts(caches), strict=True
    ):
        if component.is_prepared:
            tokens = None if cache.whole else cache.train_tokens
        records.append(record_text(cache, tokens, text.tokens(vocab_size) if component.weight < 1 else None))
    epoch = mixture.text(caches, facts.settings.model.context).tokens(vocab_size)
    stored: Settings = config.replace(
        data=mixture.stored(caches).replace(
            train_tokens=request.data.train_tokens, workers=request.data.workers
        ),
        # Compiling stays open if it was, because an extension may repay it.
        training=config.training.replace(compile=request.training.compile),
    )
    values = stored.model_dump(mode="json")
    if is_hf(run):  # Our architecture's switches mean nothing there.
        values["model"] = ModelSettings(**config.model.model_dump(include=set(SIZE_SETTINGS))).model_dump()
    run.write_settings(validate_settings(values))
    return Plan(
        budget=config.budget,
        vocab_size=vocab_size,
        parameters=ModelSize.of(config.model.replace(vocab_size=vocab_size), base).parameters,
        expected_tokens=_within_max_epochs(config, planned.tokens, epoch),
        hardware=hardware.label,
        text=records[0],
        mixed_in=records[1:],
        mixture_epoch=epoch if mixture.weighted else None,
        packed_epoch=epoch if dataset_class(request.data).packed else None,
        repays_compiling=bool(config.training.compile),
        cut_for_time=mixture.settings.data.max_bytes != request.data.max_bytes,
    )


def _resolve_again(
    run: Run, plan: Plan, machine: Machine, hardware: Hardware, stopwatch: Stopwatch, reporter: Reporter
) -> Plan:
    """Find the run's caches again. Under a new budget, plan what it adds, and grow the caches for that."""
    config = run.read_config()
    layout = choose_layout(config, run.base, hardware)
    caches = recover_caches(run, reporter, replayed=True)
    components, requested = components_of(config), [record.requested_tokens for record in run.texts]
    sizes = [record.source_tokens for record in run.texts]
    if plan.budget != config.budget:
        keep_validation(run, caches)  # Its caches may now be replaced.
        workload, batch = workload_of(config, layout.activation_checkpointing), config.training.batch_tokens
        checkpoint = last_sound_checkpoint(run, reporter)
        done = batch * read_train_state(checkpoint).step if checkpoint else 0

        def epoch_tokens() -> int:
            return plan.mixture_epoch or open_dataset(caches[0]).epoch_tokens(config.model.context)

        def total_tokens() -> int:
            epoch, per_token = epoch_tokens(), caches[0].bytes_per_token
            text = CorpusStats(epoch * per_token, plan.vocab_size, per_token)
            _, tokens = batch_and_tokens(config, workload, text, machine, _seconds_left(config, stopwatch))
            return tokens if config.budget.time is None else done + tokens

        own = [pair for pair in zip(components, caches, strict=True) if pair[0].weight]
        changed = [warn_of_unread_files(run, component, cache, reporter) for component, cache in own]
        if not any(changed) and (
            more := read_on(run, own, total_tokens(), _seconds_left(config, stopwatch), reporter)
        ):
            for number, (cache, tokens, size) in more.items():
                caches[number], requested[number], sizes[number] = cache, tokens, size
            components = components_of(run.settings)
            if plan.mixture_epoch:
                held = [
                    max(open_dataset(each).epoch_tokens(config.model.context), size or 0)
                    for each, size in zip(caches, sizes, strict=True)
                ]
                epoch = epoch_size(held[: len(own)], [component.weight for component, _ in own])
                plan = dataclasses.replace(plan, mixture_epoch=round(epoch))
            plan = dataclasses.replace(plan, cut_for_time=True)
        for number, component in enumerate(components):
            needed = component.tokens_needed(config.budget, total_tokens())
            if not suffices(caches[number], component, needed):
                caches[number] = grown = grow_cache(run, component, caches[number], needed, reporter)
                requested[number] = needed
                if component.weight == 1:  # Its settings may have named the smaller cache.
                    data = grown.settings.replace(
                        workers=config.data.workers, conversations=config.data.conversations
                    )
                    run.write_settings(run.settings.replace(data=data))
        tokens, seconds = total_tokens(), _seconds_left(config, stopwatch)
        if config.budget.time is None:
            seconds = (tokens - done) / batch * Machine(machine.kind).step_seconds(workload, batch)
        plan = dataclasses.replace(
            plan,
            budget=config.budget,
            expected_tokens=_within_max_epochs(config, tokens, epoch_tokens()),
            packed_epoch=plan.packed_epoch and epoch_tokens(),
            repays_compiling=machine.repays_compiling(seconds),
        )
    first, *others = map(record_text, caches, requested, sizes)
    return dataclasses.replace(plan, text=first, mixed_in=others)


def _within_max_epochs(config: RunConfig, tokens: int, epoch_tokens: int) -> int:
    batch = config.training.batch_tokens
    steps = max_steps(config, batch, epoch_tokens)
    return tokens if steps is None else min(tokens, steps * batch)


def _seconds_left(settings: Settings, stopwatch: Stopwatch) -> float:
    return 0.0 if settings.budget.time is None else settings.budget.time - stopwatch.read()
