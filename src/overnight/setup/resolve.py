"""Make the automatic choices, prepare the text for them, and write both into the run folder."""

import dataclasses

from overnight.config import ModelSettings, RunConfig, Settings, validate_settings
from overnight.data.cache import TokenCache
from overnight.models.base import fetch_weights, is_hf
from overnight.planning import resolve
from overnight.planning.budgets import batch_and_tokens, tokens_needed
from overnight.planning.choices import workload_of
from overnight.planning.corpus import CorpusStats
from overnight.planning.hardware import Hardware
from overnight.planning.layout import choose_layout
from overnight.planning.memory import ModelSize
from overnight.planning.sizes import SIZE_SETTINGS
from overnight.planning.speed import Machine, Workload
from overnight.reporter import Reporter
from overnight.run import Plan, Run
from overnight.setup.dataset import Dataset, check_tokens, refuse_short_cache, suffices
from overnight.setup.overrides import keep_overrides
from overnight.setup.recovery import grow_cache, record_text, recover_cache, warn_of_unread_text
from overnight.setup.replay import prepare_replay, recover_replay
from overnight.training.budget import Stopwatch
from overnight.training.checkpoints import last_sound_checkpoint, read_train_state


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
    keep_overrides(run)
    config = run.read_config()
    if config.training.compile is None:
        config = config.replace(training=config.training.replace(compile=plan.repays_compiling))
    return config


def _resolve_new(
    run: Run, machine: Machine, hardware: Hardware, stopwatch: Stopwatch, reporter: Reporter
) -> Plan:
    """Choose twice: from estimates, to know what to prepare, and again from the tokens and time there are."""
    request, base = run.settings, run.base
    dataset = Dataset(request.data, reporter)
    guess = resolve(request, dataset.text(), machine, _seconds_left(request, stopwatch), base)
    choose_layout(guess.config, base, hardware)
    if base:  # Only now is it known to be worth the download.
        fetch_weights(run, reporter)
    dataset.fit_to_time(guess, _seconds_left(request, stopwatch))
    cache = dataset.cache_for(guess, guess.config.model.vocab_size)
    replay = prepare_replay(run, guess, cache, reporter)
    choice = resolve(request, dataset.text(cache), machine, _seconds_left(request, stopwatch), base)
    config, needed = choice.config, tokens_needed(guess.config.budget, guess.tokens)
    choose_layout(config, base, hardware)
    if choice.limited_by_memory:
        reporter.warn(
            "The budget suits a larger model than this device holds, so a smaller one trains for longer."
        )
    if dataset.prepared:
        refuse_short_cache(cache, config, choice.tokens)
        needed = None if cache.whole else cache.train_tokens
    elif not suffices(cache, request, choice.tokens):
        needed = tokens_needed(config.budget, choice.tokens)
        cache = dataset.cache_for(choice, guess.config.model.vocab_size)
    check_tokens(run, cache, reporter)
    cache.tokenizer.save(run.tokenizer_path)
    stored: Settings = config.replace(
        data=cache.settings.replace(train_tokens=request.data.train_tokens, workers=request.data.workers),
        # Compiling stays open if it was, because an extension may repay it.
        training=config.training.replace(compile=request.training.compile),
    )
    values = stored.model_dump(mode="json")
    if is_hf(run):  # Our architecture's switches mean nothing there.
        values["model"] = ModelSettings(**config.model.model_dump(include=set(SIZE_SETTINGS))).model_dump()
    run.write_settings(validate_settings(values))
    return Plan(
        budget=config.budget,
        vocab_size=cache.vocab_size,
        parameters=ModelSize.of(config.model.replace(vocab_size=cache.vocab_size), base).parameters,
        expected_tokens=choice.tokens,
        hardware=hardware.label,
        text=record_text(cache, needed),
        replay=replay,
        repays_compiling=bool(config.training.compile),
    )


def _resolve_again(
    run: Run, plan: Plan, machine: Machine, hardware: Hardware, stopwatch: Stopwatch, reporter: Reporter
) -> Plan:
    """Find the run's caches again. Under a new budget, plan what it adds, and grow the cache for that."""
    config = run.read_config()
    layout = choose_layout(config, run.base, hardware)
    cache, requested = recover_cache(run, reporter), plan.text.requested_tokens
    if plan.budget != config.budget:
        warn_of_unread_text(run, cache, reporter)
        workload, batch = workload_of(config, layout.activation_checkpointing), config.training.batch_tokens
        checkpoint = last_sound_checkpoint(run, reporter)
        done = batch * read_train_state(checkpoint).step if checkpoint else 0
        tokens = _total_tokens(config, workload, cache, machine, _seconds_left(config, stopwatch), done)
        needed = tokens_needed(config.budget, tokens)
        if not suffices(cache, config, needed):
            cache, requested = grow_cache(run, cache, needed, reporter), needed
            run.write_settings(run.settings.replace(data=cache.settings.replace(workers=config.data.workers)))
        seconds = _seconds_left(config, stopwatch)
        tokens = _total_tokens(config, workload, cache, machine, seconds, done)
        if config.budget.time is None:
            seconds = (tokens - done) / batch * Machine(machine.kind).step_seconds(workload, batch)
        plan = dataclasses.replace(
            plan,
            budget=config.budget,
            expected_tokens=tokens,
            repays_compiling=machine.repays_compiling(seconds),
        )
    return dataclasses.replace(plan, text=record_text(cache, requested), replay=recover_replay(run, reporter))


def _total_tokens(
    config: RunConfig, workload: Workload, cache: TokenCache, machine: Machine, seconds: float, done: int
) -> int:
    """Return the tokens of the whole run, of which `done` have been trained on and `seconds` are left."""
    text = CorpusStats(cache.train_tokens * cache.bytes_per_token, cache.vocab_size, cache.bytes_per_token)
    _, tokens = batch_and_tokens(config, workload, text, machine, seconds)
    return tokens if config.budget.time is None else done + tokens


def _seconds_left(settings: Settings, stopwatch: Stopwatch) -> float:
    return 0.0 if settings.budget.time is None else settings.budget.time - stopwatch.read()
