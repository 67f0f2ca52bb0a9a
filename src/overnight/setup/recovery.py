"""A run's token caches once the run has begun: found again or rebuilt, and held against their records."""

import os
import shutil
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from overnight import files
from overnight.config import DataSettings, Settings, as_flags
from overnight.data import extraction
from overnight.data.cache import GROUP_SHARDS, TokenCache, is_cache, read_validation
from overnight.data.cache.history import has_most_files_of, may_read_differently, source_bytes
from overnight.data.cache.leaks import without_leaks
from overnight.data.disk import writing
from overnight.data.sources.answers import keeping_to
from overnight.data.sources.extracted import needs_extraction
from overnight.data.tokenizer import Tokenizer
from overnight.errors import OvernightError, shell_command
from overnight.models.stored import LostFile, read_run_tokenizer
from overnight.reporter import Reporter
from overnight.run import Run, TextRecord
from overnight.setup.components import Component, components_of, unfolded
from overnight.setup.mixture import Mixture
from overnight.setup.open_component import OpenComponent


def record_text(
    cache: TokenCache, requested_tokens: int | None, source_tokens: int | None = None
) -> TextRecord:
    # A larger cache has the same whole groups, but not the same look-ahead after them.
    group = GROUP_SHARDS * cache.shard_tokens
    covered = cache.train_tokens if cache.whole else cache.train_tokens // group * group or cache.train_tokens
    origins = cache.manifest.train_files + cache.manifest.valid_files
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
        kept_validation=cache.manifest.kept_validation,
        remote_versions=sorted({file.version for file in origins if "://" in file.name}),
    )


def find_cache(record: TextRecord, *elsewhere: str) -> TokenCache | None:
    """Return the recorded cache, from where it was or from one of the other paths."""
    caches = map(TokenCache.open, filter(is_cache, [record.cache, *elsewhere]))
    return next((cache for cache in caches if _is_recorded(cache, record)), None)


def recover_caches(run: Run, reporter: Reporter, replayed: bool = False) -> list[TokenCache]:
    """Return the caches of a run's own text, and if asked that of its `replayed` text.

    They give their validation text as it is scored: without what has leaked into any of them.
    """
    if run.plan is None:
        raise OvernightError(
            f"{run.path} has prepared no text yet.", f"Let it train, or use: {run.command('resume')}"
        )
    components = components_of(run.settings)
    if len(components) != len(run.texts):
        raise OvernightError(
            f"{run.config_path} was edited: the run began with other weights or replayed text.",
            "Undo the edit, or restore it from a copy.",
        )
    found = [
        _recover(run, component, record, reporter) if replayed or component.weight else find_cache(record)
        for component, record in zip(components, run.texts, strict=True)
    ]
    caches = list(filter(None, found))  # Replayed text comes last.
    scored = without_leaks(
        caches, [record.requested_tokens for record in run.texts][: len(caches)], None, reporter
    )
    return [
        cache for cache, component in zip(scored, components, strict=False) if replayed or component.weight
    ]


def _recover(run: Run, component: Component, record: TextRecord, reporter: Reporter) -> TokenCache:
    """Return a cache from where it was, from where the settings point now, or built again."""
    if cache := find_cache(record, *component.data.sources):
        return cache
    reporter.info(f"The cache {record.cache} is gone or changed: building it again from its sources.")
    return rebuild_as_recorded(run, component, record, record.requested_tokens, reporter)


def rebuild_as_recorded(
    run: Run, component: Component, record: TextRecord, tokens: int | None, reporter: Reporter
) -> TokenCache:
    """Build the recorded cache again. If only this version makes it differ, it is built around the run's split."""
    cache = _as_recorded(run, component, record, tokens, reporter)
    if _is_recorded(cache, record):
        return cache
    same_validation = cache.manifest.held_out.sha256 == record.validation_sha256
    lost_its_copy = (
        record.kept_validation and not same_validation and record.source_bytes == source_bytes(cache)
    )
    if not (lost_its_copy or _differs_by_version(run, cache, record)):
        raise _changed_text(run, component)
    if not (same_validation or cache.manifest.kept_validation):
        cache = rebuild(run, component, tokens, reporter, validation=_kept_validation(run, record))
    cause = (
        ""
        if lost_its_copy
        else (
            ", which an earlier version of overnight began. This version reads and splits such text differently, so"
            " the files are taken to be unchanged"
        )
    )
    if cache.manifest.valid_bytes:
        outcome = "and its own validation text, which is left out of training"
    else:
        outcome = "and no validation score: it has no copy of the text that it was never trained on"
    reporter.warn(
        f"{component.name} gives other tokens or another validation text than it gave this run{cause}."
        f" The run goes on with its own tokenizer {outcome}."
    )
    return cache


def _as_recorded(
    run: Run,
    component: Component,
    record: TextRecord,
    tokens: int | None,
    reporter: Reporter,
    moved: DataSettings | None = None,
) -> TokenCache:
    validation = _kept_validation(run, record) if record.kept_validation else None
    return rebuild(run, component, tokens, reporter, moved, validation)


def moved_text(run: Run, settings: Settings, reporter: Reporter) -> Settings:
    """Return the settings with absolute paths, once they are known to name the run's own text and replayed text."""
    data = unfolded(settings.data).replace(weights=settings.data.weights)
    settings = settings.replace(data=data)
    if run.plan is None:
        return Mixture(settings, reporter).settings
    sources, valid, replay = list[str](), data.valid, settings.training.replay
    for component, old, record in zip(
        components_of(settings), components_of(run.settings), run.texts, strict=False
    ):
        # What has not moved may be gone, and its cache still there.
        same = (component.data.sources, component.data.valid) == (old.data.sources, old.data.valid)
        named = component.data if same else _found_again(run, component, record, data, reporter)
        if component.weight:
            sources, valid = sources + named.sources, valid if same else named.valid
        else:
            replay = named.sources
    training = settings.training.replace(replay=replay)
    return settings.replace(data=data.replace(sources=sources, valid=valid), training=training)


def _found_again(
    run: Run, component: Component, record: TextRecord, data: DataSettings, reporter: Reporter
) -> DataSettings:
    """Return the settings that name a component's text from any folder. Other text than the recorded is refused."""
    with _keeping_to_its_files(run):
        opened = _open_as_then(run, component, reporter)
    if present := find_cache(record):
        record = record_text(present, record.requested_tokens)  # An older record says less.
    if opened.prepared or bool(component.data.valid) == bool(run.settings.data.valid and component.weight):
        cache = opened.prepared or _as_recorded(
            run, component, record, record.requested_tokens, reporter, data
        )
        # A cache that is built around the run's validation text says nothing of the files of --valid.
        unchecked = (
            record.kept_validation and component.data.valid and source_bytes(cache) != record.source_bytes
        )
        if (_is_recorded(cache, record) and not unchecked) or (
            _differs_by_version(run, cache, record) and (not present or has_most_files_of(cache, present))
        ):
            return opened.absolute
    named = ", ".join(opened.absolute.sources + opened.absolute.valid)
    if not component.weight:
        raise OvernightError(
            f"{named} is not the text that this run replays. On resume, training.replay only says where that"
            " has moved.",
            f"To replay other text, start a new run: {train_from(run, run.settings.data)} "
            + shell_command(*(word for name in opened.absolute.sources for word in ("--replay", name))),
        )
    asked = component.data.replace(sources=opened.absolute.sources, valid=opened.absolute.valid)
    raise OvernightError(
        f"{named} is not the text that this run was trained on."
        " On resume, data.sources and data.valid only say where that has moved.",
        "To train this model on other text, start a new run:"
        f" {train_from(run, data if component.is_weighted else asked)}",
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


def _keeping_to_its_files(run: Run) -> AbstractContextManager[None]:
    return keeping_to([version for text in run.texts for version in text.remote_versions])


def _open_as_then(run: Run, component: Component, reporter: Reporter) -> OpenComponent:
    """A run that records no `extract` has read no document as prose, nor conversations if it records none."""
    data, workers = component.data, run.settings.data.workers
    if run.teaching and data.sources == run.settings.data.sources and not Path(data.sources[0]).exists():
        component = component.with_data(
            sources=[str(run.conversations_path.absolute())]
        )  # They moved with it.
    conversations = data.conversations if component.is_prepared else data.conversations or False
    as_then = component.with_data(workers=workers, extract=bool(data.extract), conversations=conversations)
    return OpenComponent(as_then, reporter)


def rebuild(
    run: Run,
    component: Component,
    tokens: int | None,
    reporter: Reporter,
    moved: DataSettings | None = None,
    validation: Sequence[str] | None = None,
) -> TokenCache:
    """Build a component's cache with the run's own tokenizer, and with this `validation` text if any is given."""
    with _keeping_to_its_files(run):
        opened = reopened(run, component, reporter, moved)
        if component.data.extract is None and opened.absolute.extract is False and not opened.prepared:
            reporter.warn(
                f"The documents and pages in {component.name} would now give other tokens than they gave this run,"
                " which did not read them as prose. It keeps to the text that it had, with their markup."
                f" To train on their prose, start a new run: {train_from(run, run.settings.data)}"
            )
        if (tokenizer := _own_tokenizer(run)) is None and component.weight < 1:
            tokenizer = _tokenizer_from_caches(run)
        unseen = component.unseen(run.settings.analysis.tokens)
        cache = opened.cache(
            component.data.vocab_size, tokens, unseen, tokenizer=tokenizer, validation=validation
        )
    if run.base:
        cache.require_rows(run.base.vocab_size)
    return cache


def reopened(
    run: Run, component: Component, reporter: Reporter, moved: DataSettings | None = None
) -> OpenComponent:
    """Open a component's sources as the run read them."""
    data = component.data
    if data.extract and not extraction.is_installed():
        raise needs_extraction("Building this run's cache again", data)
    try:
        with _keeping_to_its_files(run):
            opened = _open_as_then(run, component, reporter)
            if data.dedup and component.is_weighted:  # What it drops depends on the other sources.
                others = (moved or run.settings.data).replace(max_bytes=data.max_bytes)
                mixed = Mixture(Settings(data=others), reporter).open_components
                opened = next((each for each in mixed if each.component.name == component.name), opened)
    except OvernightError as error:
        raise OvernightError(
            f"The run's text cannot be read again: {error.cause}",
            f"If it or its cache has moved, {_say_where(run, component)}",
        ) from None
    return opened


def _tokenizer_from_caches(run: Run) -> Tokenizer:
    """One component of a mixture cannot learn the tokenizer again by itself."""
    if cache := next(filter(None, map(find_cache, run.texts)), None):
        return cache.tokenizer
    settings, requested = run.settings, [record.requested_tokens for record in run.texts]
    mixture = Mixture(settings, Reporter())
    return mixture.caches(settings.data.vocab_size, requested, settings.analysis.tokens)[0].tokenizer


def _say_where(run: Run, component: Component) -> str:
    if component.is_weighted:
        return f"correct its path under `sources` in {run.config_path}"
    key = "data.sources" if component.weight else "training.replay"
    return f"say where: {run.command('resume', '--set', f'{key}=PATH')}"


def _changed_text(run: Run, component: Component) -> OvernightError:
    return OvernightError(
        f"The text in {', '.join(component.data.sources + component.data.valid)}"
        " is no longer what this run was trained on.",
        f"Put the old text or its cache back, or start a new run on this text: {train_from(run, run.settings.data)}",
    )


def train_from(run: Run, data: DataSettings) -> str:
    if all(map(is_cache, data.sources)):
        data = DataSettings(sources=data.sources).replace(weights=data.weights)
    words = as_flags(data.replace(documents=None).reading)
    sources, flags = words[: len(data.sources)], words[len(data.sources) :]
    return shell_command(
        "overnight", "train", *sources, "--from", str(run.path.absolute()), "--epochs", "1", *flags
    )


def keep_validation(run: Run, caches: Sequence[TokenCache]) -> None:
    """Give the run a copy of each cache's validation text, which outlasts the cache and is as private."""
    for cache in caches:
        stored = cache.manifest.held_out
        if stored.size and not _is_sound(path := _copy_path(run, stored.sha256), stored.sha256):
            with writing(path):
                files.private_folder(path.parent)
                with files.publishing(path) as draft:
                    shutil.copyfile(cache.validation_path, draft)
                    files.make_private(draft)


def _kept_validation(run: Run, record: TextRecord) -> list[str]:
    """Return the validation text of one of a run's caches. A run that has lost its copy has none."""
    if (checksum := record.validation_sha256) and _is_sound(path := _copy_path(run, checksum), checksum):
        return list(read_validation(path))
    return []


def _copy_path(run: Run, checksum: str) -> Path:
    # A record may come from a stranger, so its checksum cannot lead out of the folder.
    return run.held_out_path / f"{''.join(filter(str.isalnum, checksum[:16]))}.jsonl"


def _is_sound(path: Path, checksum: str) -> bool:
    return path.is_file() and os.access(path, os.R_OK) and files.file_sha256(path) == checksum
