"""A run under a new budget: what that adds, and the larger caches that it needs."""

import dataclasses
from collections.abc import Sequence

from overnight.data.cache import TokenCache, read_validation
from overnight.data.cache.deadline import OutOfTime, time_limit
from overnight.data.cache.history import unread_files
from overnight.data.loader.mixing import epoch_size
from overnight.errors import OvernightError
from overnight.planning.budgets import batch_and_tokens, within_max_epochs
from overnight.planning.choices import workload_of
from overnight.planning.facts import CorpusStats
from overnight.planning.layout import Layout
from overnight.planning.speed import Machine
from overnight.reporter import Reporter
from overnight.run import Plan, Run
from overnight.setup.components import Component, components_of
from overnight.setup.mixture import MOST_TIME_PREPARING
from overnight.setup.open_component import suffices
from overnight.setup.recovery import (
    keep_validation,
    rebuild,
    rebuild_as_recorded,
    record_text,
    reopened,
    train_from,
)
from overnight.training.budget import Stopwatch
from overnight.training.checkpoints import last_sound_checkpoint, read_train_state
from overnight.training.datasets import open_dataset
from overnight.units import format_amount, format_bytes


class Extension:
    """Grows a run's `caches` for its new budget. `data` and the plan then name the larger ones."""

    def __init__(
        self,
        run: Run,
        caches: list[TokenCache],
        machine: Machine,
        layout: Layout,
        stopwatch: Stopwatch,
        reporter: Reporter,
    ) -> None:
        self._run, self._machine, self._stopwatch, self._reporter = run, machine, stopwatch, reporter
        self._config, self._plan, self.data = run.read_config(), run.require_plan(), run.settings.data
        self._components, self._caches = components_of(self._config), list(caches)
        self._requested = [record.requested_tokens for record in run.texts]
        self._source_tokens = [record.source_tokens for record in run.texts]
        self._workload = workload_of(self._config, layout.activation_checkpointing)
        checkpoint = last_sound_checkpoint(run, reporter)
        self._done = (
            self._config.training.batch_tokens * read_train_state(checkpoint).step if checkpoint else 0
        )

    def plan(self) -> Plan:
        run, config, machine = self._run, self._config, self._machine
        keep_validation(run, self._caches)  # The caches may now be replaced.
        own = [pair for pair in zip(self._components, self._caches, strict=True) if pair[0].weight]
        if not sum(_warn_of_unread_files(run, *pair, self._reporter) for pair in own):
            self._read_on(own)
        self._grow()
        tokens, seconds, batch = self._total_tokens(), self._seconds_left(), config.training.batch_tokens
        if config.budget.time is None:
            seconds = (
                (tokens - self._done) / batch * Machine(machine.kind).step_seconds(self._workload, batch)
            )
        first, *others = map(record_text, self._caches, self._requested, self._source_tokens)
        return dataclasses.replace(
            self._plan,
            text=first,
            mixed_in=others,
            budget=config.budget,
            expected_tokens=within_max_epochs(config, tokens, self._epoch_tokens()),
            packed_epoch=self._plan.packed_epoch and self._epoch_tokens(),
            repays_compiling=machine.repays_compiling(seconds),
        )

    def _seconds_left(self) -> float:
        return self._stopwatch.left_of(self._config.budget)

    def _epoch_tokens(self) -> int:
        return self._plan.mixture_epoch or open_dataset(self._caches[0]).epoch_tokens(
            self._config.model.context
        )

    def _total_tokens(self) -> int:
        per_token = self._caches[0].bytes_per_token
        text = CorpusStats(self._epoch_tokens() * per_token, self._plan.vocab_size, per_token)
        _, tokens = batch_and_tokens(self._config, self._workload, text, self._machine, self._seconds_left())
        return tokens if self._config.budget.time is None else self._done + tokens

    def _grow(self) -> None:
        for number, component in enumerate(self._components):
            needed = component.tokens_needed(self._config.budget, self._total_tokens())
            if not suffices(self._caches[number], component, needed):
                grown = _grown(self._run, component, self._caches[number], needed, self._reporter)
                self._caches[number], self._requested[number] = grown, needed
                if component.weight == 1:  # The settings may have named the smaller cache.
                    self.data = grown.settings.replace(
                        workers=self.data.workers, conversations=self.data.conversations
                    )

    def _read_on(self, own: Sequence[tuple[Component, TokenCache]]) -> None:
        """Take more of a text that a time budget cut, and do not repeat the part."""
        run, reporter, tokens = self._run, self._reporter, self._total_tokens()
        cut = {
            number: component
            for number, (component, cache) in enumerate(own)
            if cache.settings.max_bytes and not component.is_prepared
        }
        short = [number for number in cut if cut[number].share_of(tokens) > self._caches[number].train_tokens]
        if not (short and self._plan.cut_for_time):  # A `data.max_bytes` that was asked for stays.
            return
        limit = min(self._caches[number].settings.max_bytes or 0 for number in cut)
        seconds = MOST_TIME_PREPARING * max(self._seconds_left(), 0) / len(cut)

        def rebuilt(size: int | None) -> dict[int, TokenCache]:
            """A new split would hold text that the run has been trained on, so the run keeps its own."""
            return {
                number: rebuild(
                    run,
                    component.with_data(max_bytes=size),
                    component.tokens_needed(self._config.budget, tokens),
                    reporter,
                    validation=list(read_validation(self._caches[number].validation_path)),
                )
                for number, component in cut.items()
            }

        try:
            corpora = {
                number: reopened(run, cut[number].with_data(max_bytes=None), reporter).corpus
                for number in cut
            }
            if all(corpora[number].local_bytes <= limit for number in short):
                return
            try:
                with time_limit(None if self._config.budget.time is None else seconds):
                    larger, more = None, rebuilt(None)
            except OutOfTime as late:
                larger = max(late.max_bytes, 2 * limit)
                if all(corpus.local_bytes <= larger for corpus in corpora.values()):
                    larger = None
                more = rebuilt(larger)
        except OvernightError as error:  # A run that has its caches needs no sources.
            reporter.warn(
                f"The extension repeats the {format_bytes(limit)} of text that the run has, since it cannot read on."
                f" {error.cause} To train on all of it, start a new run: {train_from(run, self.data)}"
            )
            return
        reporter.info(
            f"The first budget had time for {format_bytes(limit)} of the text. The extension reads on, and takes"
            f" {format_bytes(larger) if larger else 'all of it'}."
        )
        self.data = self.data.replace(max_bytes=larger)
        self._components = components_of(self._config.replace(data=self.data))
        for number, cache in more.items():
            corpus, component = corpora[number], cut[number]
            size = corpus.text_bytes - max(0, corpus.local_bytes - (larger or corpus.local_bytes))
            self._caches[number] = cache
            self._requested[number] = component.tokens_needed(self._config.budget, tokens)
            self._source_tokens[number] = (
                round(size / cache.bytes_per_token) if component.is_weighted else None
            )
        if self._plan.mixture_epoch:
            held = [
                max(open_dataset(cache).epoch_tokens(self._config.model.context), size or 0)
                for cache, size in zip(self._caches[: len(own)], self._source_tokens, strict=False)
            ]
            epoch = epoch_size(held, [component.weight for component, _ in own])
            self._plan = dataclasses.replace(self._plan, mixture_epoch=round(epoch))


def _grown(
    run: Run, component: Component, cache: TokenCache, needed: int | None, reporter: Reporter
) -> TokenCache:
    if component.is_prepared:
        component = dataclasses.replace(component, data=cache.settings)
    if not cache.manifest.trial:
        return rebuild_as_recorded(run, component, record_text(cache, None), needed, reporter)
    reporter.warn(
        f"The run began on a trial sample of {component.name}. The larger cache has another order, so some text"
        " may recur."
    )
    if not cache.manifest.kept_validation:
        grown = rebuild(run, component, needed, reporter)
        # Files that are given for validation were never trained on, however much of them is now taken.
        if grown.manifest.valid_files or grown.manifest.held_out == cache.manifest.held_out:
            return grown
    return rebuild(run, component, needed, reporter, validation=list(read_validation(cache.validation_path)))


def _warn_of_unread_files(run: Run, component: Component, cache: TokenCache, reporter: Reporter) -> bool:
    """Say which files an extension leaves out, because a run keeps to those that it began with. Tell if any."""
    if unread := unread_files(cache, component.data.sources):
        reporter.warn(
            f"The extension trains on the same text as before, but {format_amount(len(unread), 'file')} changed"
            f" or came since the run began, such as {unread[0]}."
            f" To train on all of it, start a new run: {train_from(run, run.settings.data)}"
        )
    return bool(unread)
