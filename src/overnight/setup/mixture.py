"""The text behind a run: its components, each with a token cache, and one tokenizer for them all."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile, zip_longest
from pathlib import Path
from typing import Self

from overnight.config import DataSettings, Settings
from overnight.data.cache import TOKENIZER, TokenCache, check_settings
from overnight.data.cache.build import BuildRequest
from overnight.data.cache.deadline import OutOfTime, time_limit
from overnight.data.cache.dedup import KnownText
from overnight.data.cache.document_types import TEXT, document_type
from overnight.data.cache.history import predates_readers
from overnight.data.cache.mixture import shared_tokenizer
from overnight.data.formats.conversations import APART
from overnight.data.loader.mixing import epoch_size
from overnight.data.sources.corpus import pinned_tokenizer, refuse_unused_keep_markup, refuse_unused_options
from overnight.data.tokenizer import Tokenizer
from overnight.errors import OvernightError
from overnight.files import escaped
from overnight.planning.choices import RunPlan
from overnight.planning.facts import CorpusStats
from overnight.reporter import Reporter, SilentReporter
from overnight.setup.components import components_of, percent
from overnight.setup.open_component import OpenComponent, prepared_cache
from overnight.units import format_bytes

MOST_TIME_PREPARING = 1 / 3
_LEARNED = ("bpe", "char")


class Mixture:
    """Sources without weights are pooled: they make a mixture of one component."""

    def __init__(self, settings: Settings, reporter: Reporter) -> None:
        self._reporter, self._told_of_no_split = reporter, False
        self._open(_with_prepared_tokenizer(settings))

    @classmethod
    def requested(cls, settings: Settings, reporter: Reporter) -> Self:
        """Open the text of a new run. Several streamed sources get their sizes as weights, if they have none."""
        mixture = cls(settings, reporter)
        if settings.data.keep_markup:
            refuse_unused_keep_markup([each.corpus for each in mixture.own if not each.prepared])
        pooled = mixture.open_components[0]
        if pooled.prepared or sum(source.streamed for source in pooled.corpus.sources) < 2:
            return mixture
        data = mixture.settings.data
        sizes = [float(size) for size in pooled.corpus.source_bytes()]
        mixture._open(mixture.settings.replace(data=data.replace(weights=sizes)))
        shares = ", ".join(f"{each.name} {percent(each.component.weight)}" for each in mixture.own)
        # Text that is taken whole is tiny beside a stream.
        if not all(each.streamed for each in mixture.own):
            raise OvernightError(
                f"By size the sources would be mixed as {shares}, and your own text would hardly be trained on.",
                f"Give each a share, such as --weights {','.join('1' * len(sizes))}."
                f" By size, that is --weights {','.join(f'{size:.0f}' for size in sizes)}",
            )
        reporter.info(f"The sources are mixed by size: {shares}. --weights gives them other shares.")
        return mixture

    def _open(self, settings: Settings) -> None:
        self.components, data = components_of(settings), settings.data
        self.open_components = [OpenComponent(each, self._reporter) for each in self.components]
        self.own = [each for each in self.open_components if each.component.weight]
        self.prepared = [each.prepared for each in self.open_components if each.prepared]
        self.unprepared = [each for each in self.open_components if not each.prepared]
        self.name, self.weighted = self.own[0].name, len(self.own) > 1
        self.streamed = any(each.streamed for each in self.own)
        absolute = self.own[0].absolute  # One weight for one source says nothing, and is left out.
        for each in self.open_components:
            first, kind = document_type(absolute), document_type(each.absolute)
            if kind is not first and (kind is not TEXT or each.component.weight):
                raise OvernightError(f"{each.component.name} is {kind.name}, not {first.name}.", APART)
        if self.weighted:
            sources = [opened.absolute.sources[0] for opened in self.own]
            if twice := [source for source in sources if sources.count(source) > 1]:
                raise OvernightError(f"{twice[0]} is given twice.", "Give it once, with one weight.")
            if corpora := [opened.corpus for opened in self.own if not opened.prepared]:
                absolute = corpora[0].absolute
                refuse_unused_options([each.sources[0] for each in corpora], corpora[0].valid, absolute)
            absolute = absolute.replace(
                sources=sources,
                weights=data.weights,
                documents=data.documents,
                train_tokens=data.train_tokens,
            )
            if data.dedup:
                _know_each_other([opened for opened in self.own if not opened.prepared])
        decided = (
            each.absolute.extract for each in self.open_components if each.absolute.extract is not None
        )
        absolute, training = absolute.replace(extract=next(decided, None)), settings.training
        if training.replay:
            replay = self.open_components[-1].absolute.sources
            training = training.replace(replay=replay, replay_share=self.components[-1].share)
        self.settings = settings.replace(data=absolute, training=training)
        """The settings, which now name the text in a way that holds from any folder."""

    def warn_of_skipped_files(self) -> None:
        """Call this once for a command, where it first resolves the text."""
        for warning in dict.fromkeys(warning for each in self.unprepared for warning in each.corpus.warnings):
            self._reporter.warn(warning)
        for cache in self.prepared:
            if predates_readers(cache.manifest):
                self._reporter.warn(
                    f"The cache {cache.path} was made by an earlier version of overnight, and may hold text that"
                    " is now left out, such as keys, or that was misread. To read it anew, give its sources:"
                    f" {escaped(' '.join(cache.settings.sources))}"
                )

    def text(self, caches: Sequence[TokenCache] = (), context: int | None = None) -> CorpusStats:
        """Return the size of an epoch: estimated at first, and counted once there are caches."""
        texts = self.texts(caches, context)[: len(self.own)]
        if not self.weighted:
            return texts[0]
        shares, vocab_size, packed = self._weights, texts[0].vocab_size, texts[0].packed
        if not (vocab_size and all(text.bytes_per_token for text in texts)):
            return CorpusStats(epoch_size([text.bytes for text in texts], shares), vocab_size, packed=packed)
        tokens = epoch_size([text.tokens(vocab_size) for text in texts], shares)
        per_token = sum(
            share * (text.bytes_per_token or 0) for text, share in zip(texts, shares, strict=True)
        )
        countable = round(epoch_size([text.countable_tokens for text in texts], shares))
        return CorpusStats(
            tokens * per_token, vocab_size, per_token, countable_tokens=countable, packed=packed
        )

    def texts(self, caches: Sequence[TokenCache] = (), context: int | None = None) -> list[CorpusStats]:
        return [opened.text(cache, context) for opened, cache in zip_longest(self.open_components, caches)]

    def download_bytes(self, tokens: int | None, in_epochs: int) -> tuple[int, int]:
        """Estimate the files and bytes to download for `tokens`, or else for a budget of `in_epochs` tokens."""
        downloads = [
            each.corpus.download_bytes(
                each.component.share_of(tokens or in_epochs) if tokens or each.component.weight < 1 else None
            )
            for each in self.unprepared
        ]
        return sum(files for files, _ in downloads), sum(size for _, size in downloads)

    def refuse_unread_sources(self, settings: Settings, tokens: int | None) -> None:
        """Refuse a pooled source that the budget never reaches. This is for new runs, not for rebuilt caches."""
        for each in self.unprepared:
            whole = not tokens or (settings.budget.epochs and each.component.weight)
            each.corpus.refuse_unread_sources(None if whole else each.component.share_of(tokens or 0))

    def caches_in_time(self, plan: RunPlan, seconds_left: float) -> list[TokenCache]:
        prepare = partial(self.caches_for, plan, plan.config.model.vocab_size)
        return self.in_time(prepare, 0 if plan.config.budget.time is None else seconds_left)

    def in_time(
        self, prepare: Callable[[float | None], list[TokenCache]], seconds_left: float
    ) -> list[TokenCache]:
        """Take only a part of the local text, aloud, if preparing all of it would use up the `seconds_left`, if any."""
        local = [size for each in self.own if not each.prepared and (size := each.corpus.local_bytes)]
        is_timed = local and seconds_left > 0 and not self.settings.data.max_bytes
        try:
            return prepare(MOST_TIME_PREPARING * seconds_left / len(local) if is_timed else None)
        except OutOfTime as late:
            total, limit = sum(local), late.max_bytes
            self._reporter.warn(
                f"Preparing all of this text, about {format_bytes(total)}, would take too much of the budget,"
                f" so the run takes {format_bytes(limit)} of {'each source' if self.weighted else 'it'}. To use"
                " it all, give a larger budget, now or with `resume`, or make a cache with `overnight prepare` and"
                " train on that."
            )
            self._open(self.settings.replace(data=self.settings.data.replace(max_bytes=limit)))
            return prepare(None)

    def caches_for(self, plan: RunPlan, vocab_size: int, seconds: float | None = None) -> list[TokenCache]:
        self.refuse_unread_sources(plan.config, plan.tokens)
        return self.caches(vocab_size, self.needed(plan), plan.config.analysis.tokens, seconds=seconds)

    @property
    def is_quick_to_prepare(self) -> bool:
        return all(opened.is_quick_to_prepare for opened in self.own)

    def caches_in(self, scratch: Path, plan: RunPlan) -> list[TokenCache]:
        """Make the caches in `scratch`, in silence, to count them. Replayed text is left out unless it is small."""
        vocab_size, reporter = plan.config.model.vocab_size, SilentReporter(self._reporter)
        sizes = self._sizes(self.needed(plan), plan.config.analysis.tokens)
        requests, caches = self._to_learn_from(vocab_size, sizes), []
        tokenizer = shared_tokenizer(requests, self._weights, reporter, scratch) if requests else None
        for opened, size in zip(
            takewhile(lambda each: each.is_quick_to_prepare, self.open_components), sizes, strict=False
        ):
            caches.append(opened.cache_in(scratch, vocab_size, *size, tokenizer))
            tokenizer = tokenizer or caches[0].tokenizer
        return caches

    def needed(self, plan: RunPlan) -> list[int | None]:
        return [component.tokens_needed(plan.config.budget, plan.tokens) for component in self.components]

    def _sizes(self, tokens: Sequence[int | None], unseen: int | None) -> list[tuple[int | None, int]]:
        return [
            (each, component.unseen(unseen)) for component, each in zip(self.components, tokens, strict=True)
        ]

    def caches(
        self,
        vocab_size: int | None,
        tokens: Sequence[int | None],
        unseen: int | None,
        outs: Sequence[Path | None] = (),
        verify: bool = False,
        seconds: float | None = None,
    ) -> list[TokenCache]:
        """Return each component's cache, with its `tokens` to train on and its share of `unseen` more.

        If one of the run's own sources would take longer than `seconds`, this raises `OutOfTime`.
        """
        sizes = self._sizes(tokens, unseen)
        requests, caches = self._to_learn_from(vocab_size, sizes), list[TokenCache]()
        if seconds and requests:
            seconds /= 2  # Learning the tokenizer reads the text once more.
        with time_limit(seconds):
            tokenizer = shared_tokenizer(requests, self._weights, self._reporter) if requests else None
        for opened, size, out in zip(self.open_components, sizes, outs or [None] * len(sizes), strict=True):
            with time_limit(seconds if len(caches) < len(self.own) else None):  # Replayed text is never cut.
                caches.append(opened.cache(vocab_size, *size, out, verify, tokenizer))
            if len(self.open_components) > 1:
                tokenizer = tokenizer or caches[0].tokenizer
                _require_tokenizer(caches[-1], tokenizer)
        if not self._told_of_no_split and all(map(_has_too_few_to_split, caches[: len(self.own)])):
            self._told_of_no_split, kind = True, document_type(caches[0].settings)
            self._reporter.info(
                f"With under {kind.fewest_to_split:,} {kind.unit}s{' in each source' * self.weighted},"
                " all are learned and none is held out. For a validation score: --set data.valid_size=5%"
            )
        return caches

    @property
    def _weights(self) -> list[float]:
        return [each.component.weight for each in self.own]

    def _to_learn_from(
        self, vocab_size: int | None, sizes: Sequence[tuple[int | None, int]]
    ) -> list[BuildRequest]:
        """Return nothing if the tokenizer is given, or if one cache can learn it by itself."""
        if not self.weighted or any(each.prepared or each.tokenizer not in _LEARNED for each in self.own):
            return []
        return [each.request(vocab_size, *size) for each, size in zip(self.own, sizes, strict=False)]

    def stored(self, caches: Sequence[TokenCache]) -> DataSettings:
        """Return the settings from which a run's own caches can be built again."""
        asked, made = self.settings.data, [cache.settings for cache in caches[: len(self.own)]]
        if not self.weighted:
            return made[0] if asked.extract is None else made[0].replace(extract=asked.extract)
        if built := [each for each, opened in zip(made, self.own, strict=True) if not opened.prepared]:
            chosen = built[0].model_dump(include={"tokenizer", "vocab_size", "shard_tokens"})
            return asked.replace(**chosen)
        made = [each.replace(train_tokens=None) for each in made]
        if all(len(each.sources) == 1 for each in made):
            joined = made[0].replace(sources=[each.sources[0] for each in made], weights=asked.weights)
            if [component.data for component in components_of(Settings(data=joined))] == made:
                return joined
        return asked


def _has_too_few_to_split(cache: TokenCache) -> bool:
    made = cache.settings
    return not document_type(made).divisible and made.valid_size is None and not cache.manifest.held_out.size


def _require_tokenizer(cache: TokenCache, tokenizer: Tokenizer, name: str = "CACHE_OR_MODEL") -> None:
    if not cache.tokenizer.encodes_like(tokenizer):
        raise OvernightError(
            f"The cache {cache.path} was made with another tokenizer than the rest of this run has.",
            f"Give the text itself, or prepare it with --tokenizer {name}.",
        )


def _know_each_other(open_components: list[OpenComponent]) -> None:
    """Have each source drop what an earlier one has. Streams come last, as far as the budget takes them."""
    known: list[KnownText] = []
    for opened in sorted(open_components, key=lambda opened: opened.streamed):
        opened.known = known
        if not opened.streamed:
            known = [*known, KnownText(opened.corpus.sources, opened.absolute)]


def _with_prepared_tokenizer(settings: Settings) -> Settings:
    """A prepared cache among weighted sources fixes the tokenizer of them all."""
    data, weighted = settings.data, [each for each in components_of(settings) if each.is_weighted]
    caches = [
        cache for each in weighted if (cache := prepared_cache(DataSettings(sources=each.data.sources)))
    ]
    if not caches:
        return settings
    name = pinned_tokenizer(data.tokenizer) if data.tokenizer else None
    if name is None or name in _LEARNED:
        check_settings(caches[0], DataSettings(tokenizer=name, vocab_size=data.vocab_size))
        name, data = str(caches[0].path / TOKENIZER), data.replace(vocab_size=None)
    tokenizer = Tokenizer.named(name)
    for cache in caches:
        _require_tokenizer(cache, tokenizer, name)
    return settings.replace(data=data.replace(tokenizer=name if len(caches) < len(weighted) else None))
