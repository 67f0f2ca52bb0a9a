"""The text behind a run: a prepared cache, or sources from which one is made."""

import math
from pathlib import Path

from overnight.config import DataSettings, Settings
from overnight.data.cache import TokenCache, check_settings, is_cache
from overnight.data.cache.prepare import is_prepared, prepare_cache
from overnight.data.cache.timing import affordable_bytes, may_take_longer
from overnight.data.layout import SHARD_TOKENS, capacity_for
from overnight.data.sources.corpus import resolve_corpus
from overnight.data.tokenizer import Tokenizer, spelled_special_warning
from overnight.errors import OvernightError
from overnight.planning.budgets import tokens_needed
from overnight.planning.choices import Choice
from overnight.planning.corpus import CorpusStats
from overnight.reporter import Reporter
from overnight.run import Run
from overnight.units import format_bytes, format_count

_USUAL_ALPHABET = 128
_MOST_TIME_PREPARING = 1 / 3


class Dataset:
    def __init__(self, data: DataSettings, reporter: Reporter) -> None:
        self._reporter = reporter
        self.prepared = prepared_cache(data)
        if self.prepared:
            self.name = self.prepared.path.name
            self.absolute = data.replace(sources=[str(self.prepared.path)])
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
        """Return the text's size: estimated at first, and counted once there is a cache."""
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
        tokenizer: Tokenizer | None = None,
    ) -> TokenCache:
        """Return a cache with `tokens` to train on and `unseen` more, or with all the text if there is less."""
        if self.prepared:
            return self.prepared
        return prepare_cache(
            self.corpus,
            self._settings(vocab_size),
            tokens=tokens,
            unseen_tokens=unseen,
            out=out,
            verify=verify,
            reporter=self._reporter,
            tokenizer=tokenizer,
        )

    def refuse_unread_sources(self, settings: Settings, tokens: int | None) -> None:
        """Refuse a source that the budget never reaches. This is for new runs, not for rebuilt caches."""
        if not self.prepared:
            self.corpus.refuse_unread_sources(None if settings.budget.epochs else tokens)
        if tokens and len(replay := settings.training.replay or []) > 1:
            replayed = math.ceil(tokens * (settings.training.replay_share or 0))
            resolve_corpus(DataSettings(sources=replay), Reporter()).refuse_unread_sources(replayed)

    def _settings(self, vocab_size: int | None) -> DataSettings:
        return self.absolute.replace(vocab_size=vocab_size if self._tokenizer == "bpe" else None)

    def fit_to_time(self, choice: Choice, seconds_left: float) -> None:
        """Take only a part of the local text, aloud, if preparing all of it would use up a time budget."""
        config = choice.config
        tokens, unseen = tokens_needed(config.budget, choice.tokens), config.analysis.tokens or 0
        if self.prepared or self.absolute.max_bytes or tokens is None or seconds_left <= 0:
            return
        seconds = _MOST_TIME_PREPARING * seconds_left
        if not may_take_longer(self.corpus, seconds):
            return
        if is_prepared(self.corpus, self._settings(config.model.vocab_size), tokens, unseen):
            return
        tokenizer = None if self._tokenizer in ("bpe", "char") else Tokenizer.named(self._tokenizer)
        shard_tokens = self.absolute.shard_tokens or SHARD_TOKENS
        capacity = capacity_for(self.absolute.train_tokens or tokens, unseen, shard_tokens)
        if size := affordable_bytes(self.corpus, tokenizer, capacity, seconds):
            self._reporter.warn(
                f"Preparing all of this text, about {format_bytes(self.corpus.text_bytes)}, would take too much"
                f" of the budget, so the run takes {format_bytes(size)} of it. To use it all, give a larger"
                " budget, or make a cache with `overnight prepare` and train on that."
            )
            self.absolute = self.absolute.replace(max_bytes=size)
            self.corpus = resolve_corpus(self.absolute, self._reporter)

    def cache_for(self, choice: Choice, vocab_size: int) -> TokenCache:
        self.refuse_unread_sources(choice.config, choice.tokens)
        needed = tokens_needed(choice.config.budget, choice.tokens)
        return self.cache(vocab_size, needed, choice.config.analysis.tokens or 0)


def suffices(cache: TokenCache, settings: Settings, needed: int | None) -> bool:
    return bool(
        cache.whole or settings.data.train_tokens or (needed is not None and needed <= cache.train_tokens)
    )


def refuse_short_cache(cache: TokenCache, settings: Settings, tokens: int) -> None:
    """Refuse a cache that would be repeated in silence, although its sources have more text."""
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
