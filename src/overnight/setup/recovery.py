"""A run's token cache once the run has begun: found again, rebuilt or grown, and held against its record."""

from overnight.config import DataSettings
from overnight.data.cache import GROUP_SHARDS, TokenCache, is_cache
from overnight.data.cache.history import may_read_differently, source_bytes, unread_files
from overnight.data.tokenizer import Tokenizer
from overnight.errors import OvernightError, shell_command
from overnight.models.stored import LostFile, read_run_tokenizer
from overnight.reporter import Reporter
from overnight.run import Run, TextRecord
from overnight.setup.dataset import Dataset
from overnight.units import format_amount, format_bytes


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
        validation_sha256=cache.manifest.held_out.sha256,
        source_bytes=source_bytes(cache),
        text_version=cache.manifest.text_version,
    )


def find_cache(record: TextRecord, *elsewhere: str) -> TokenCache | None:
    """Return the recorded cache, from where it was or from one of the other paths."""
    caches = map(TokenCache.open, filter(is_cache, [record.cache, *elsewhere]))
    return next((cache for cache in caches if _is_recorded(cache, record)), None)


def recover_cache(run: Run, reporter: Reporter) -> TokenCache:
    """Return the cache that a run was trained on: where it was, where the settings point now, or built again."""
    record, data = _record(run), run.settings.data
    if cache := find_cache(record, *data.sources):
        return cache
    reporter.info(f"The cache {record.cache} is gone or changed: building it again from its sources.")
    cache = _rebuild(run, data, record.requested_tokens, reporter)
    if not accept_rebuilt(run, cache, record, reporter):
        raise _changed_text(run, data)
    return cache


def grow_cache(run: Run, cache: TokenCache, needed: int | None, reporter: Reporter) -> TokenCache:
    data = run.settings.data
    if any(map(is_cache, data.sources)):
        data = cache.settings
    if cache.manifest.trial:
        reporter.warn(
            "The run began on a trial sample. The larger cache has another order, so some text may recur."
        )
    grown = _rebuild(run, data, needed, reporter)
    if not (cache.manifest.trial or accept_rebuilt(run, grown, record_text(cache, None), reporter)):
        raise _changed_text(run, data)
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


def moved_sources(run: Run, data: DataSettings, reporter: Reporter) -> DataSettings:
    """Return `data` with absolute paths, once they are known to hold the text that the run was trained on."""
    dataset = Dataset(data, reporter)
    if run.plan is None:
        return dataset.absolute
    record = run.plan.text
    if present := find_cache(record):
        record = record_text(present, record.requested_tokens)  # An older record says less.
    cache = dataset.prepared or _rebuild(run, data, record.requested_tokens, reporter)
    if not (_is_recorded(cache, record) or _differs_by_version(run, cache, record)):
        named = ", ".join(dataset.absolute.sources + dataset.absolute.valid)
        raise OvernightError(
            f"{named} is not the text that this run was trained on. On resume, data.sources and data.valid"
            " only say where that has moved.",
            f"To train this model on other text, start a new run: {_train_from(run, dataset.absolute)}",
        )
    return dataset.absolute


def warn_of_unread_text(run: Run, cache: TokenCache, reporter: Reporter) -> None:
    """Say what an extension leaves out, because a run keeps to the text that it began with."""
    data = run.settings.data
    if unread := unread_files(cache, data.sources):
        problem = (
            f"{format_amount(len(unread), 'file')} changed or came since the run began, such as {unread[0]}"
        )
    elif data.max_bytes and source_bytes(cache) > data.max_bytes:
        problem = f"the run took only {format_bytes(data.max_bytes)} of its sources"
    else:
        return
    reporter.warn(
        f"The extension trains on the same text as before, but {problem}."
        f" To train on all of it, start a new run: {_train_from(run, data)}"
    )


def _record(run: Run) -> TextRecord:
    if run.plan is None:
        raise OvernightError(
            f"{run.path} has prepared no text yet.", f"Let it train, or use: {run.command('resume')}"
        )
    return run.plan.text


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


def _rebuild(run: Run, data: DataSettings, tokens: int | None, reporter: Reporter) -> TokenCache:
    settings = run.settings
    try:
        dataset = Dataset(data.replace(workers=settings.data.workers), reporter)
    except OvernightError as error:
        raise OvernightError(
            f"The run's text cannot be read again: {error.cause}",
            f"If it or its cache has moved, say where: {run.command('resume', '--set', 'data.sources=PATH')}",
        ) from None
    tokenizer = _own_tokenizer(run)
    cache = dataset.cache(data.vocab_size, tokens, settings.analysis.tokens or 0, tokenizer=tokenizer)
    if run.base:
        cache.require_rows(run.base.vocab_size)
    return cache


def _changed_text(run: Run, data: DataSettings) -> OvernightError:
    return OvernightError(
        f"The text in {', '.join(data.sources + data.valid)} is no longer what this run was trained on.",
        f"Put the old text or its cache back, or start a new run on this text: {_train_from(run, data)}",
    )


def _train_from(run: Run, data: DataSettings) -> str:
    words = ["overnight", "train", *data.sources, "--from", str(run.path.absolute()), "--epochs", "1"]
    if not any(map(is_cache, data.sources)):
        words += [word for name in data.valid for word in ("--valid", name)]
        words += [word for name in data.text_fields for word in ("--text-field", name)]
        if data.encoding != "utf-8":
            words += ["--encoding", data.encoding]
    return shell_command(*words)
