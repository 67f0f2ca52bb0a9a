"""A run's token caches once the run has begun: found again, rebuilt or grown, and held against their records."""

import dataclasses

from overnight.config import DataSettings, Settings
from overnight.data import extraction
from overnight.data.cache import GROUP_SHARDS, TokenCache, is_cache
from overnight.data.cache.history import may_read_differently, source_bytes, unread_files
from overnight.data.sources.extracted import needs_extraction
from overnight.data.tokenizer import Tokenizer
from overnight.errors import OvernightError, shell_command
from overnight.models.stored import LostFile, read_run_tokenizer
from overnight.planning.fine_tuning import text_words
from overnight.reporter import Reporter
from overnight.run import Run, TextRecord
from overnight.setup.dataset import Dataset
from overnight.setup.mixture import Mixture
from overnight.setup.parts import Part, parts_of, unfolded
from overnight.units import format_amount, format_bytes


def record_text(
    cache: TokenCache, requested_tokens: int | None, source_tokens: int | None = None
) -> TextRecord:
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
        validation_sha256=cache.manifest.held_out.sha256,
        source_bytes=source_bytes(cache),
        text_version=cache.manifest.text_version,
        source_tokens=None if cache.whole else source_tokens,
    )


def find_cache(record: TextRecord, *elsewhere: str) -> TokenCache | None:
    """Return the recorded cache, from where it was or from one of the other paths."""
    caches = map(TokenCache.open, filter(is_cache, [record.cache, *elsewhere]))
    return next((cache for cache in caches if _is_recorded(cache, record)), None)


def recover_caches(run: Run, reporter: Reporter, replayed: bool = False) -> list[TokenCache]:
    """Return the caches of a run's own text, and if asked that of its `replayed` text."""
    if run.plan is None:
        raise OvernightError(
            f"{run.path} has prepared no text yet.", f"Let it train, or use: {run.command('resume')}"
        )
    parts = parts_of(run.settings)
    if len(parts) != len(run.texts):
        raise OvernightError(
            f"{run.config_path} was edited: the run began with other weights or replayed text.",
            "Undo the edit, or restore it from a copy.",
        )
    pairs = zip(parts, run.texts, strict=True)
    return [_recover(run, part, record, reporter) for part, record in pairs if replayed or part.own_share]


def _recover(run: Run, part: Part, record: TextRecord, reporter: Reporter) -> TokenCache:
    """Return a cache from where it was, from where the settings point now, or built again."""
    if cache := find_cache(record, *part.data.sources):
        return cache
    reporter.info(f"The cache {record.cache} is gone or changed: building it again from its sources.")
    cache = _rebuild(run, part, record.requested_tokens, reporter)
    if not accept_rebuilt(run, cache, record, reporter):
        raise _changed_text(run, part)
    return cache


def grow_cache(run: Run, part: Part, cache: TokenCache, needed: int | None, reporter: Reporter) -> TokenCache:
    if part.is_prepared:
        part = dataclasses.replace(part, data=cache.settings)
    if cache.manifest.trial:
        reporter.warn(
            f"The run began on a trial sample of {part.name}. The larger cache has another order, so some text"
            " may recur."
        )
    grown = _rebuild(run, part, needed, reporter)
    if not (cache.manifest.trial or accept_rebuilt(run, grown, record_text(cache, None), reporter)):
        raise _changed_text(run, part)
    return grown


def accept_rebuilt(run: Run, cache: TokenCache, record: TextRecord, reporter: Reporter) -> bool:
    """Tell whether a run can go on with a rebuilt cache. It is warned if only this version made that differ."""
    if _is_recorded(cache, record):
        return True
    if not _differs_by_version(run, cache, record):
        return False
    reporter.warn(
        f"{', '.join(cache.settings.sources)} gives other tokens or another validation text than it gave this"
        " run, which an earlier version of overnight began. This version reads and splits such text"
        " differently, so the files are taken to be unchanged, and the run goes on with its own tokenizer."
        " Validation scores may now include text that it was trained on: do not compare them with earlier ones."
    )
    return True


def moved_sources(run: Run, settings: Settings, reporter: Reporter) -> DataSettings:
    """Return the data settings with absolute paths, once they are known to name the run's own text."""
    data = unfolded(settings.data).replace(weights=settings.data.weights)
    if run.plan is None:
        return Mixture(settings.replace(data=data), reporter).settings.data
    sources, valid = [], data.valid
    for part, old, record in zip(
        parts_of(Settings(data=data)), parts_of(run.settings), run.texts, strict=False
    ):
        if (part.data.sources, part.data.valid) == (old.data.sources, old.data.valid):
            sources += part.data.sources  # It may be gone, and its cache still there.
            continue
        dataset = Dataset(part.data, reporter, part.is_weighted)
        sources, valid = sources + dataset.absolute.sources, dataset.absolute.valid
        if present := find_cache(record):
            record = record_text(present, record.requested_tokens)  # An older record says less.
        cache = dataset.prepared or _rebuild(run, part, record.requested_tokens, reporter, data)
        if not (_is_recorded(cache, record) or _differs_by_version(run, cache, record)):
            raise OvernightError(
                f"{', '.join(dataset.absolute.sources + valid)} is not the text that this run was trained on."
                " On resume, data.sources and data.valid only say where that has moved.",
                "To train this model on other text, start a new run: "
                + _train_from(run, data if part.is_weighted else dataset.absolute),
            )
    return data.replace(sources=sources, valid=valid)


def warn_of_unread_text(run: Run, part: Part, cache: TokenCache, reporter: Reporter) -> None:
    """Say what an extension leaves out, because a run keeps to the text that it began with."""
    data = part.data
    if unread := unread_files(cache, data.sources):
        problem = (
            f"{format_amount(len(unread), 'file')} changed or came since the run began, such as {unread[0]}"
        )
    elif data.max_bytes and source_bytes(cache) > data.max_bytes:
        problem = f"the run took only {format_bytes(data.max_bytes)} of {part.name}"
    else:
        return
    reporter.warn(
        f"The extension trains on the same text as before, but {problem}."
        f" To train on all of it, start a new run: {_train_from(run, run.settings.data)}"
    )


def _is_recorded(cache: TokenCache, record: TextRecord) -> bool:
    same_validation = record.validation_sha256 in (None, cache.manifest.held_out.sha256)
    return same_validation and cache.fingerprint(record.fingerprinted_tokens) == record.fingerprint


def _differs_by_version(run: Run, cache: TokenCache, record: TextRecord) -> bool:
    return (
        record.text_version != cache.manifest.text_version
        and (own := _own_tokenizer(run)) is not None
        and cache.tokenizer.to_json() == own.to_json()
        and may_read_differently(cache, record.documents, record.source_bytes)
    )


def _own_tokenizer(run: Run) -> Tokenizer | None:
    try:
        return read_run_tokenizer(run)
    except LostFile:
        return None


def _rebuild(
    run: Run, part: Part, tokens: int | None, reporter: Reporter, moved: DataSettings | None = None
) -> TokenCache:
    settings, data = run.settings, part.data
    if data.extract and not extraction.is_installed():
        raise needs_extraction("Building this run's cache again", data)
    try:
        # A run that records no `extract` has read no document as prose.
        recorded = data.replace(workers=settings.data.workers, extract=bool(data.extract))
        dataset = Dataset(recorded, reporter, part.is_weighted)
        if data.dedup and part.is_weighted:  # What it drops depends on the other sources.
            mixture = Mixture(Settings(data=moved or settings.data), reporter)
            dataset = dict(zip((each.name for each in mixture.parts), mixture.datasets, strict=True)).get(
                part.name, dataset
            )
    except OvernightError as error:
        raise OvernightError(
            f"The run's text cannot be read again: {error.cause}",
            f"If it or its cache has moved, {_say_where(run, part)}",
        ) from None
    if data.extract is None and dataset.absolute.extract is False and not dataset.prepared:
        reporter.warn(
            f"The documents and pages in {part.name} would now give other tokens than they gave this run, which"
            " did not read them as prose. It keeps to the text that it had, with their markup."
            f" To train on their prose, start a new run: {_train_from(run, settings.data)}"
        )
    if (tokenizer := _own_tokenizer(run)) is None and part.own_share < 1:
        tokenizer = _tokenizer_from_caches(run)
    cache = dataset.cache(data.vocab_size, tokens, part.unseen(settings.analysis.tokens), tokenizer=tokenizer)
    if run.base:
        cache.require_rows(run.base.vocab_size)
    return cache


def _tokenizer_from_caches(run: Run) -> Tokenizer:
    """One part of a mixture cannot learn the tokenizer again by itself."""
    if cache := next(filter(None, map(find_cache, run.texts)), None):
        return cache.tokenizer
    settings, requested = run.settings, [record.requested_tokens for record in run.texts]
    mixture = Mixture(settings, Reporter())
    return mixture.caches(settings.data.vocab_size, requested, settings.analysis.tokens)[0].tokenizer


def _say_where(run: Run, part: Part) -> str:
    if part.is_weighted:
        return f"correct its path under `sources` in {run.config_path}"
    key = "data.sources" if part.own_share else "training.replay"
    return f"say where: {run.command('resume', '--set', f'{key}=PATH')}"


def _changed_text(run: Run, part: Part) -> OvernightError:
    return OvernightError(
        f"The text in {', '.join(part.data.sources + part.data.valid)} is no longer what this run was trained on.",
        f"Put the old text or its cache back, or start a new run on this text: {_train_from(run, run.settings.data)}",
    )


def _train_from(run: Run, data: DataSettings) -> str:
    if all(map(is_cache, data.sources)):
        data = DataSettings(sources=data.sources).replace(weights=data.weights)
    words = text_words(data.replace(documents=None))
    sources, flags = words[: len(data.sources)], words[len(data.sources) :]
    return shell_command(
        "overnight", "train", *sources, "--from", str(run.path.absolute()), "--epochs", "1", *flags
    )
