"""One component of a mixture, once it is opened: a prepared cache, or sources from which one is made."""

from collections.abc import Sequence
from pathlib import Path

from overnight import files
from overnight.config import DataSettings, Settings
from overnight.data.cache import TokenCache, check_settings, is_cache
from overnight.data.cache.build import DRAFT, BuildRequest, build
from overnight.data.cache.dedup import KnownText
from overnight.data.cache.prepare import build_request, identity_of, prepare_cache
from overnight.data.sources.corpus import resolve_corpus
from overnight.data.tokenizer import Tokenizer, spelled_special_warning
from overnight.errors import OvernightError
from overnight.planning.facts import CorpusStats
from overnight.planning.sizes import LARGEST_VOCABULARY
from overnight.reporter import Reporter, SilentReporter
from overnight.run import Run
from overnight.setup.components import Component
from overnight.training.datasets import dataset_class, open_dataset
from overnight.units import format_count

_USUAL_ALPHABET = 128
_QUICK_BYTES = 4_000_000


class OpenComponent:
    def __init__(self, component: Component, reporter: Reporter) -> None:
        self.component, self._reporter, data = component, reporter, component.data
        self.known: list[KnownText] = []  # The sources that this one must not repeat, set by its mixture.
        self.prepared = prepared_cache(data)
        if self.prepared:
            self.name, self.streamed = self.prepared.path.name, False
            conversations = self.prepared.settings.conversations
            self.absolute = data.replace(sources=[str(self.prepared.path)], conversations=conversations)
            return
        self.corpus = resolve_corpus(data, reporter, component.is_weighted)
        self.name, self.absolute = self.corpus.name, self.corpus.absolute
        self.streamed = any(source.streamed for source in self.corpus.sources)
        self.tokenizer = self.absolute.tokenizer or self.corpus.tokenizer or "bpe"
        if data.vocab_size is not None and self.tokenizer != "bpe":
            raise OvernightError(
                f"data.vocab_size is for a tokenizer that is learned, and this one is {self.tokenizer}.",
                "Leave it out, or use --tokenizer bpe.",
            )

    def text(self, cache: TokenCache | None = None, context: int | None = None) -> CorpusStats:
        """Return the text's size: estimated at first, and counted once there is a cache.

        Conversations count as the sequences of that `context` that they are packed into.
        """
        cache, packed = cache or self.prepared, dataset_class(self.absolute).packed
        if cache is not None:
            tokens = open_dataset(cache).epoch_tokens(context) if context else cache.train_tokens
            held = tokens * cache.bytes_per_token
            all_there_is = self.prepared or cache.whole or self.absolute.train_tokens
            size = held if all_there_is else max(held, self.corpus.text_bytes)
            countable = cache.first_group_tokens
            return CorpusStats(size, cache.vocab_size, cache.bytes_per_token, None, countable, packed)
        if self.tokenizer == "bpe":
            return CorpusStats(
                self.corpus.text_bytes, largest_vocabulary=self.corpus.vocab_size, packed=packed
            )
        if self.absolute.tokenizer is None:
            # The catalogue's tokenizer is on the Hub, and its exact size is not worth a download.
            size = LARGEST_VOCABULARY
        else:
            size = _USUAL_ALPHABET if self.tokenizer == "char" else Tokenizer.named(self.tokenizer).vocab_size
        return CorpusStats(self.corpus.text_bytes, size, packed=packed)

    @property
    def is_quick_to_prepare(self) -> bool:
        if self.prepared:
            return True
        is_local = not any(source.download_count for source in self.corpus.sources + self.corpus.valid)
        return is_local and self.corpus.text_bytes <= _QUICK_BYTES

    def cache(
        self,
        vocab_size: int | None,
        tokens: int | None,
        unseen: int,
        out: Path | None = None,
        verify: bool = False,
        tokenizer: Tokenizer | None = None,
        validation: Sequence[str] | None = None,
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
            known=self.known,
            validation=validation,
        )

    def cache_in(
        self, scratch: Path, vocab_size: int, tokens: int | None, unseen: int, tokenizer: Tokenizer | None
    ) -> TokenCache:
        if self.prepared:
            return self.prepared
        request = self.request(vocab_size, tokens, unseen, tokenizer)
        folder = scratch / f"{identity_of(request)[:16]}-{request.capacity}"
        if not is_cache(folder / DRAFT):
            build(request, files.private_folder(folder), SilentReporter(self._reporter))
        return TokenCache.open(folder / DRAFT)

    def request(
        self, vocab_size: int | None, tokens: int | None, unseen: int, tokenizer: Tokenizer | None = None
    ) -> BuildRequest:
        return build_request(self.corpus, self._settings(vocab_size), tokens, unseen, tokenizer, self.known)

    def _settings(self, vocab_size: int | None) -> DataSettings:
        return self.absolute.replace(vocab_size=vocab_size if self.tokenizer == "bpe" else None)


def suffices(cache: TokenCache, component: Component, needed: int | None) -> bool:
    """Tell whether a cache holds all that a run will take of its sources."""
    fixed = component.data.train_tokens or (component.is_prepared and not component.weight)
    return bool(cache.whole or fixed or (needed is not None and needed <= cache.train_tokens))


def refuse_short_cache(cache: TokenCache, component: Component, settings: Settings, tokens: int) -> None:
    """Refuse a cache that a run of `tokens` would repeat in silence, although its sources have more text."""
    counted, needed = (
        settings.budget.time is None and settings.budget.epochs is None,
        component.share_of(tokens),
    )
    if counted and not suffices(cache, component, needed):
        raise OvernightError(
            f"The cache {cache.path} holds {format_count(cache.train_tokens)} tokens, a part of its sources,"
            f" and the budget needs {format_count(needed)}.",
            f"Prepare a larger one with --tokens {tokens}, or give the budget in --epochs to repeat this one.",
        )


def check_tokens(run: Run, caches: list[TokenCache], context: int, reporter: Reporter) -> None:
    """Refuse or warn of what is wrong with a new run's tokens and prompt, before anything is recorded."""
    for cache in caches:
        cache.shard_path(0)
        if run.base:
            cache.require_rows(run.base.vocab_size)
        cache.warn_of_spelled_special(reporter)
        open_dataset(cache).check(context)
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
            "A prepared cache cannot be pooled with other sources.",
            "Give each a share with --weights, or prepare them all together.",
        )
    cache = TokenCache.open(paths[0])
    check_settings(cache, data.replace(sources=[]))
    return cache
