"""Make the automatic choices, prepare the text for them, and write both into the run folder."""

import dataclasses
from collections.abc import Callable

from overnight.config import Settings
from overnight.data.cache import TokenCache
from overnight.data.cache.contents import summarize
from overnight.planning.choices import choose, expected_tokens
from overnight.planning.rates import EPOCHS_AS_GOOD_AS_FRESH
from overnight.planning.shape import Shape
from overnight.planning.shapes import Text
from overnight.planning.speed import Machine
from overnight.reporter import Reporter
from overnight.run import Plan, Run
from overnight.setup.dataset import (
    Dataset,
    check_tokens,
    grow_cache,
    record_text,
    recover_cache,
    refuse_short_cache,
    suffices,
    tokens_needed,
)
from overnight.setup.replay import prepare_replay
from overnight.units import format_amount, format_count


def freeze(
    run: Run,
    machine: Machine,
    hardware: str,
    seconds_left: Callable[[], float],
    check_memory: Callable[[Settings, Shape], object],
    reporter: Reporter,
) -> None:
    """Choose twice: from estimates, to know what to prepare, and again from the tokens and time there are."""
    settings = run.settings
    dataset = Dataset(settings.data, reporter)
    guess = choose(settings, dataset.text(), machine, seconds_left())
    check_memory(guess.settings, guess.shape)
    cache = dataset.cache_for(guess, guess.shape.vocab_size)
    if settings.training.replay:
        prepare_replay(run, guess.settings, cache, guess.tokens, reporter)
    choice = choose(settings, dataset.text(cache), machine, seconds_left())
    needed = tokens_needed(guess.settings, guess.tokens)
    if dataset.prepared:
        refuse_short_cache(cache, choice.settings, choice.tokens)
        needed = None if cache.whole else cache.train_tokens
    elif not suffices(cache, settings, choice.tokens):
        needed = tokens_needed(choice.settings, choice.tokens)
        cache = dataset.cache_for(choice, guess.shape.vocab_size)
    check_tokens(run, cache, reporter)
    cache.tokenizer.save(run.tokenizer_path)
    data = cache.settings.replace(train_tokens=settings.data.train_tokens, workers=settings.data.workers)
    # Compiling stays open if it was, because an extension may repay it.
    training = choice.settings.training
    run.write_settings(
        choice.settings.replace(data=data, training=training.replace(compile=settings.training.compile))
    )
    parameters = (run.base or dataclasses.replace(choice.shape, vocab_size=cache.vocab_size)).parameters
    text = record_text(cache, needed)
    run.write_plan(
        Plan(
            choice.settings.budget,
            cache.vocab_size,
            parameters,
            choice.tokens,
            hardware,
            text,
            bool(training.compile),
        )
    )


def refresh(run: Run, machine: Machine, seconds: float, reporter: Reporter) -> None:
    """For a run that has been frozen: find its cache again, and grow it if the budget has grown."""
    plan, settings = run.plan, run.settings
    assert plan is not None
    cache, requested = recover_cache(run, reporter), plan.text.requested_tokens
    if plan.budget != settings.budget:
        shape, batch = Shape.of(settings, plan.vocab_size), settings.training.batch_tokens or 1

        def tokens_from(cache: TokenCache) -> int:
            text = Text(cache.train_tokens * cache.bytes_per_token, cache.vocab_size, cache.bytes_per_token)
            return expected_tokens(settings, shape, text, machine, seconds)

        needed = tokens_needed(settings, tokens_from(cache))
        if not suffices(cache, settings, needed):
            cache, requested = grow_cache(run, cache, needed, reporter), needed
            run.write_settings(settings.replace(data=cache.settings.replace(workers=settings.data.workers)))
        tokens, typical = tokens_from(cache), Machine(machine.kind)
        repays = typical.repays_compiling(seconds or tokens / batch * typical.step_seconds(shape, batch))
        plan = dataclasses.replace(
            plan, budget=settings.budget, expected_tokens=tokens, repays_compiling=repays
        )
    run.write_plan(dataclasses.replace(plan, text=record_text(cache, requested)))


def describe(run: Run, cache: TokenCache, reporter: Reporter) -> None:
    plan, settings = run.plan, run.settings
    assert plan is not None
    model, training, epochs = settings.model, settings.training, plan.expected_tokens / cache.train_tokens
    reporter.info(
        f"Run       {run.path}\n"
        f"Text      {format_count(cache.train_tokens)} tokens; vocabulary {cache.vocab_size:,}"
        f" ({cache.tokenizer.kind}), {cache.bytes_per_token:.2f} bytes a token\n"
        f"Model     {settings.recipe}, {format_count(plan.parameters)} parameters:"
        f" {format_amount(model.layers or 0, 'layer')}, width {model.width},"
        f" {format_amount(model.heads or 0, 'head')}, context {model.context}\n"
        f"Training  {'about ' if settings.budget.time else ''}{format_count(plan.expected_tokens)} tokens"
        f" ({epochs:.3g} epochs), batch {training.batch_tokens:,}, learning rate {training.learning_rate:g}"
        + (f", dropout {training.dropout:g}" if training.dropout else "")
    )
    if read := summarize(cache.manifest.contents):
        reporter.info(f"Read      {read}")
    taken = []
    if counted := min(training.bigram_tokens or 0, cache.first_group_tokens):
        taken.append(f"a head start from the bigrams of {format_count(counted)} tokens")
    if training.softmax_samples:
        taken.append(f"a softmax over {training.softmax_samples:,} sampled tokens")
    if taken:
        reporter.info(f"Shortcuts {'; '.join(taken)}")
    if epochs > EPOCHS_AS_GOOD_AS_FRESH:
        reporter.warn(
            f"The budget covers this text about {epochs:,.0f} times, so the best weights are kept, not the last."
            " More text would help."
        )
