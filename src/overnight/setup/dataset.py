"""The text behind a run: a prepared cache, or sources from which one is made, rebuilt or grown."""

import math
from pathlib import Path

from overnight.config import DataSettings, Settings
from overnight.data.cache import GROUP_SHARDS, TokenCache, check_settings, is_cache
from overnight.data.cache.prepare import prepare_cache
from overnight.data.sources.corpus import resolve_corpus
from overnight.data.tokenizer import Tokenizer, spelled_special_warning
from overnight.errors import OvernightError
from overnight.planning.budgets import tokens_needed
from overnight.planning.choices import Choice
from overnight.planning.corpus import CorpusStats
from overnight.reporter import Reporter
from overnight.run import Run, TextRecord
from overnight.units import format_count

_USUAL_ALPHABET = 128


class Dataset:
    def __init__(self, data: DataSettings, reporter: Reporter) -> None:
        self._reporter = reporter
        self.prepared = prepared_cache(data)
        if self.prepared:
            self.name, self.absolute = (
                self.prepared.path.name,
                data.replace(sources=[str(self.prepared.path)]),
            )
            return
        self.corpus = resolve_corpus(data, reporter)
        self.name, self.absolute = self.corpus.name, self.corpus.absolute
        self._tokenizer = self.absolute.tokenizer or self.corpus.tokenizer or "bpe"
        if data.vocab_size is not None and self._tokenizer != "bpe":
            raise OvernightError(
                f"data.vocab_size is for a tokenizer that is learned, and this one is {self._tokenizer}.",
                "Leave it out, or use --tokenizer bpe.",
            )

    def warn_of_skipped_files(self) -> None:
        """Call this once for a command, where it first resolves the text."""
        if not self.prepared:
            self.corpus.warn_of_skipped_files(self._reporter)

    def text(self, cache: TokenCache | None = None) -> CorpusStats:
        """Estimates at first, and counts once there is a cache."""
        cache = cache or self.prepared
        if cache is not None:
            held = cache.train_tokens * cache.bytes_per_token
            all_there_is = self.prepared or cache.whole or self.absolute.train_tokens
            size = held if all_there_is else max(held, self.corpus.text_bytes)
            return CorpusStats(
                size, cache.vocab_size, cache.bytes_per_token, countable_tokens=cache.first_group_tokens
            )
        if self._tokenizer == "bpe":
            return CorpusStats(self.corpus.text_bytes, largest_vocabulary=self.corpus.vocab_size)
        size = _USUAL_ALPHABET if self._tokenizer == "char" else Tokenizer.named(self._tokenizer).vocab_size
        return CorpusStats(self.corpus.text_bytes, size)

    def cache(
        self,
        vocab_size: int | None,
        tokens: int | None,
        unseen: int,
        out: Path | None = None,
        verify: bool = False,
    ) -> TokenCache:
        """A cache with `tokens` to train on and `unseen` more, or with all the text if there is less."""
        if self.prepared:
            return self.prepared
        data = self.absolute.replace(vocab_size=vocab_size if self._tokenizer == "bpe" else None)
        return prepare_cache(
            self.corpus,
            data,
            tokens=tokens,
            unseen_tokens=unseen,
            out=out,
            verify=verify,
            reporter=self._reporter,
        )

    def refuse_unread_sources(self, settings: Settings, tokens: int | None) -> None:
        """Call this for new work only: a cache that is rebuilt must be as it was."""
        if not self.prepared:
            self.corpus.refuse_unread_sources(None if settings.budget.epochs else tokens)
        if tokens and len(replay := settings.training.replay or []) > 1:
            replayed = math.ceil(tokens * (settings.training.replay_share or 0))
            resolve_corpus(DataSettings(sources=replay), Reporter()).refuse_unread_sources(replayed)

    def cache_for(self, choice: Choice, vocab_size: int) -> TokenCache:
        self.refuse_unread_sources(choice.config, choice.tokens)
        needed = tokens_needed(choice.config.budget, choice.tokens)
        return self.cache(vocab_size, needed, choice.config.analysis.tokens or 0)


def suffices(cache: TokenCache, settings: Settings, needed: int | None) -> bool:
    return bool(
        cache.whole or settings.data.train_tokens or (needed is not None and needed <= cache.train_tokens)
    )


def refuse_short_cache(cache: TokenCache, settings: Settings, tokens: int) -> None:
    """Text would be repeated in silence, although its sources have more."""
    counted = settings.budget.time is None and settings.budget.epochs is None
    if counted and not suffices(cache, settings, tokens):
        raise OvernightError(
            f"The cache {cache.path} holds {format_count(cache.train_tokens)} tokens, a part of its sources,"
            f" and the budget needs {format_count(tokens)}.",
            f"Prepare a larger one with --tokens {tokens}, or give the budget in --epochs to repeat this one.",
        )


def check_tokens(run: Run, cache: TokenCache, reporter: Reporter) -> None:
    """Refuse or warn of what is wrong with a new run's tokens and prompt, before anything is recorded."""
    cache.shard_path(0)
    if run.base:
        cache.require_rows(run.base.vocab_size)
    cache.warn_of_spelled_special(reporter)
    prompt = run.settings.training.prompt
    cache.tokenizer.encode(prompt)
    if spelled := cache.tokenizer.spelled_special(prompt.encode()):
        reporter.warn(spelled_special_warning("training.prompt", spelled))


def record_text(cache: TokenCache, requested_tokens: int | None) -> TextRecord:
    # A larger cache has the same whole groups, but not the same look-ahead after them.
    group = GROUP_SHARDS * cache.shard_tokens
    covered = cache.train_tokens if cache.whole else cache.train_tokens // group * group or cache.train_tokens
    return TextRecord(
        cache=str(cache.path),
        documents=cache.documents,
        tokens=cache.train_tokens,
        requested_tokens=requested_tokens,
        fingerprint=cache.fingerprint(covered),
        fingerprinted_tokens=covered,
        licences=cache.licences,
    )


def recover_cache(run: Run, reporter: Reporter) -> TokenCache:
    """The cache that a run was trained on: where it was, where the settings point now, or built again."""
    assert run.plan is not None
    record, data = run.plan.text, run.settings.data
    for path in filter(is_cache, [record.cache, *data.sources]):
        cache = TokenCache.open(path)
        if cache.fingerprint(record.fingerprinted_tokens) == record.fingerprint:
            return cache
    reporter.info(f"The cache {record.cache} is gone or changed: building it again from its sources.")
    cache = _rebuild(run, data, record.requested_tokens, reporter)
    _refuse_other_text(cache, record)
    return cache


def grow_cache(run: Run, cache: TokenCache, needed: int | None, reporter: Reporter) -> TokenCache:
    assert run.plan is not None
    if cache.manifest.trial:
        reporter.warn(
            "The run began on a trial sample. The larger cache has another order, so some text may recur."
        )
        return _rebuild(run, cache.settings.replace(tokenizer=str(run.tokenizer_path)), needed, reporter)
    grown = _rebuild(run, cache.settings, needed, reporter)
    _refuse_other_text(grown, run.plan.text)
    return grown


def _rebuild(run: Run, data: DataSettings, tokens: int | None, reporter: Reporter) -> TokenCache:
    data = data.replace(workers=run.settings.data.workers)  # A cache does not record them.
    if data.tokenizer not in ("bpe", "char"):
        data = data.replace(tokenizer=str(run.tokenizer_path), vocab_size=None)
    try:
        dataset = Dataset(data, reporter)
    except OvernightError as error:
        raise OvernightError(
            f"The run's text cannot be read again: {error.cause}",
            "If it or its cache has moved, say where: overnight resume RUN --set data.sources=PATH",
        ) from None
    return dataset.cache(data.vocab_size, tokens, run.settings.analysis.tokens or 0)


def _refuse_other_text(cache: TokenCache, record: TextRecord) -> None:
    if cache.fingerprint(record.fingerprinted_tokens) != record.fingerprint:
        raise OvernightError(
            f"The text in {', '.join(cache.settings.sources)} is no longer what this run was trained on.",
            "Put the old text or its cache back, or start a new run.",
        )


def prepared_cache(data: DataSettings) -> TokenCache | None:
    paths = [Path(source).expanduser() for source in data.sources]
    if not any(map(is_cache, paths)):
        return None
    if len(paths) > 1:
        raise OvernightError(
            "A prepared cache cannot be mixed with other sources.", "Prepare them all together."
        )
    cache = TokenCache.open(paths[0])
    check_settings(cache, data.replace(sources=[]))
    return cache
