"""An extension of a run whose text a time budget cut takes more of that text, and does not repeat the part."""

from collections.abc import Sequence
from typing import NamedTuple

from overnight.data.cache import TokenCache, read_validation
from overnight.data.cache.deadline import OutOfTime, time_limit
from overnight.data.sources.corpus import Corpus
from overnight.errors import OvernightError
from overnight.reporter import Reporter
from overnight.run import Run
from overnight.setup.components import Component
from overnight.setup.mixture import MOST_TIME_PREPARING
from overnight.setup.recovery import rebuild, reopened, train_from
from overnight.units import format_bytes


class LargerCache(NamedTuple):
    cache: TokenCache
    requested_tokens: int | None
    source_tokens: int | None


def read_on(
    run: Run,
    own: Sequence[tuple[Component, TokenCache]],
    tokens: int,
    seconds_left: float,
    reporter: Reporter,
) -> dict[int, LargerCache]:
    """Return larger caches by their components' numbers, if a total of `tokens` needs them. The config follows."""
    cut = {
        number: (component, cache)
        for number, (component, cache) in enumerate(own)
        if cache.settings.max_bytes and not component.is_prepared
    }
    short = [
        number
        for number, (component, cache) in cut.items()
        if component.share_of(tokens) > cache.train_tokens
    ]
    if not (short and run.require_plan().cut_for_time):  # A `data.max_bytes` that was asked for stays.
        return {}
    limit = min(cache.settings.max_bytes or 0 for _, cache in cut.values())

    def rebuilt(size: int | None) -> dict[int, LargerCache]:
        return {
            number: _larger(
                run, component.with_data(max_bytes=size), cache, corpora[number], tokens, reporter
            )
            for number, (component, cache) in cut.items()
        }

    try:
        corpora = {
            number: reopened(run, component.with_data(max_bytes=None), reporter).corpus
            for number, (component, _) in cut.items()
        }
        if all(corpora[number].local_bytes <= limit for number in short):
            return {}
        seconds = MOST_TIME_PREPARING * max(seconds_left, 0) / len(cut)
        try:
            with time_limit(None if run.settings.budget.time is None else seconds):
                larger, more = None, rebuilt(None)
        except OutOfTime as late:
            larger = max(late.max_bytes, 2 * limit)
            if all(corpus.local_bytes <= larger for corpus in corpora.values()):
                larger = None
            more = rebuilt(larger)
        reporter.info(
            f"The first budget had time for {format_bytes(limit)} of the text. The extension reads on, and takes"
            f" {format_bytes(larger) if larger else 'all of it'}."
        )
    except OvernightError as error:  # A run that has its caches needs no sources.
        reporter.warn(
            f"The extension repeats the {format_bytes(limit)} of text that the run has, since it cannot read on."
            f" {error.cause} To train on all of it, start a new run: {train_from(run, run.settings.data)}"
        )
        return {}
    run.write_settings(run.settings.replace(data=run.settings.data.replace(max_bytes=larger)))
    return more


def _larger(
    run: Run, component: Component, cache: TokenCache, corpus: Corpus, tokens: int, reporter: Reporter
) -> LargerCache:
    """A new split would hold text that the run has been trained on, so the run keeps its own."""
    needed = component.tokens_needed(run.settings.budget, tokens)
    larger = rebuild(
        run, component, needed, reporter, validation=list(read_validation(cache.validation_path))
    )
    size = corpus.text_bytes - max(0, corpus.local_bytes - (component.data.max_bytes or corpus.local_bytes))
    return LargerCache(
        larger, needed, round(size / larger.bytes_per_token) if component.is_weighted else None
    )
