"""Make the automatic choices, prepare the text for them, and write both into the run folder."""

import dataclasses

from overnight.config import ModelSettings, RunConfig, Settings, validate_settings
from overnight.data.cache import TokenCache
from overnight.data.cache.leaks import without_leaks
from overnight.models.base import fetch_weights, is_hf
from overnight.planning.budgets import within_max_epochs
from overnight.planning.hardware import Hardware
from overnight.planning.layout import choose_layout
from overnight.planning.memory import ModelSize
from overnight.planning.sizes import SIZE_SETTINGS, has_reduced_vocabulary
from overnight.planning.speed import Machine
from overnight.planning.stages import plan_run
from overnight.reporter import Reporter
from overnight.run import Plan, Run
from overnight.setup.extension import Extension
from overnight.setup.open_component import check_tokens, refuse_short_cache, suffices
from overnight.setup.overrides import keep_overrides
from overnight.setup.recovery import keep_validation, record_text, recover_caches
from overnight.setup.request import reopen
from overnight.training.budget import Stopwatch
from overnight.training.datasets import dataset_class


def resolve_run(
    run: Run, machine: Machine, hardware: Hardware, stopwatch: Stopwatch, reporter: Reporter
) -> RunConfig:
    """Make a new, resumed or extended run ready to train on this machine, and return its config.

    Afterwards `run.plan` names token caches that exist. The stopwatch holds all the time spent.
    """
    machine, settings = dataclasses.replace(machine, hardware=hardware), run.settings
    if (plan := run.plan) is None:
        settings, plan = _resolve_new(run, machine, hardware, stopwatch, reporter)
    else:
        layout = choose_layout(run.read_config(), run.base, hardware)
        caches = recover_caches(run, reporter, replayed=True)
        if plan.budget == settings.budget:
            first, *others = (
                record_text(cache, old.requested_tokens, old.source_tokens)
                for cache, old in zip(caches, run.texts, strict=True)
            )
            plan = dataclasses.replace(plan, text=first, mixed_in=others)
        else:
            extension = Extension(run, caches, machine, layout, stopwatch, reporter)
            plan = extension.plan()
            settings = settings.replace(data=extension.data)
    if settings != run.settings:
        run.write_settings(settings)
    run.write_plan(plan)
    keep_validation(run, [TokenCache.open(text.cache) for text in run.texts])
    keep_overrides(run)
    config = run.read_config()
    if config.training.compile is None:
        config = config.replace(training=config.training.replace(compile=plan.repays_compiling))
    return config


def open_caches(run: Run, config: RunConfig, reporter: Reporter) -> list[TokenCache]:
    """Open the caches of a run that is ready to train. What has leaked is left out of their validation text."""
    caches = [TokenCache.open(text.cache) for text in run.texts]
    tokens = [text.requested_tokens for text in run.texts]
    return without_leaks(caches, tokens, config.training.valid_bytes, reporter)


def _resolve_new(
    run: Run, machine: Machine, hardware: Hardware, stopwatch: Stopwatch, reporter: Reporter
) -> tuple[Settings, Plan]:
    """Plan twice: from estimates, to know what to prepare, and again from the tokens and time there are."""
    request, base = run.settings, run.base
    opened, must_start = reopen(request, base, reporter), bool(run.stages or run.teaching)
    mixture = opened.mixture
    guess = plan_run(opened.facts, machine, stopwatch.left_of(request.budget), must_start)
    choose_layout(guess.config, base, hardware)
    if base:  # Only now is it known to be worth the download.
        fetch_weights(run, reporter)
    caches, needed = mixture.caches_in_time(guess, stopwatch.left_of(request.budget)), mixture.needed(guess)
    facts = opened.measured(caches)
    facts = dataclasses.replace(
        facts, text=dataclasses.replace(facts.text, shares_prompts=bool(run.teaching))
    )
    # Bigrams repay their lower learning rates only with the larger vocabulary that is chosen for them.
    is_reduced = has_reduced_vocabulary(guess.config.model, opened.settings, mixture.text())
    if is_reduced and not guess.config.training.bigram_tokens:
        facts = facts.with_settings(training=facts.settings.training.replace(bigram_tokens=0))
    planned = plan_run(facts, machine, stopwatch.left_of(request.budget), must_start)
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
    return validate_settings(values), Plan(
        budget=config.budget,
        vocab_size=vocab_size,
        parameters=ModelSize.of(config.model.replace(vocab_size=vocab_size), base).parameters,
        expected_tokens=within_max_epochs(config, planned.tokens, epoch),
        hardware=hardware.label,
        text=records[0],
        mixed_in=records[1:],
        mixture_epoch=epoch if mixture.weighted else None,
        packed_epoch=epoch if dataset_class(request.data).packed else None,
        repays_compiling=bool(config.training.compile),
        cut_for_time=mixture.settings.data.max_bytes != request.data.max_bytes,
    )
