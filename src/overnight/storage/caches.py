"""A token cache as `list` and `clean` see it: its own files, and whether it could be made again."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import filelock

from overnight import files
from overnight.data import extraction
from overnight.data.cache import TokenCache, text_version
from overnight.data.cache.build import origins
from overnight.data.layout import MANIFEST, TOKENIZER, VALIDATION
from overnight.data.sources import local
from overnight.data.sources.catalogue import catalogue
from overnight.errors import OvernightError
from overnight.storage.runs import UNREADABLE
from overnight.storage.walk import HALF_REMOVED, is_plain_file

_OWN_NAME = re.compile(rf"train-\d+\.bin|{re.escape(TOKENIZER)}|{re.escape(VALIDATION)}")


def automatic_folder() -> Path:
    return files.home().resolve() / "caches"


@dataclass(frozen=True)
class StoredCache:
    path: Path
    cache: TokenCache | None = None
    """The cache is None if it does not open, and `note` then says why."""
    note: str = ""
    own_files: list[Path] = field(default_factory=list)
    """The files that its manifest lists, and last the manifest. None are known if that cannot be read."""
    sources: list[str] = field(default_factory=list)
    origins: list[str] = field(default_factory=list)
    """The names of the files that its text came from."""

    @classmethod
    def read(cls, path: Path) -> "StoredCache":
        manifest, cache, note = path / MANIFEST, None, ""
        if manifest.exists():
            try:
                cache = TokenCache.open(path)
            except UNREADABLE as error:
                note = error.cause if isinstance(error, OvernightError) else str(error)
        else:
            manifest, note = path / HALF_REMOVED, "An earlier `clean` was cut short."
        # A cache that lacks a file, or has an older format, still says which files are its own.
        with suppress(*UNREADABLE, KeyError, TypeError, RecursionError):
            made = json.loads(manifest.read_bytes())
            names = {each["name"] for each in (made["tokenizer"], made["held_out"], *made["shards"])}
            own = [path / name for name in sorted(names) if _OWN_NAME.fullmatch(name)]
            own = [*filter(is_plain_file, own), manifest] if is_plain_file(manifest) else []
            read = [str(each["name"]) for each in made["train_files"] + made["valid_files"]]
            return cls(path, cache, note, own, list(map(str, made["settings"]["sources"])), read)
        return cls(path, cache, note)

    @property
    def is_half_removed(self) -> bool:
        return self.path / HALF_REMOVED in self.own_files

    @property
    def is_automatic(self) -> bool:
        return self.path.parent == automatic_folder()

    def why_irreplaceable(self) -> str | None:
        """Say why preparing the same text again might not give this cache."""
        if self.cache is None:
            return "it is damaged"
        made, settings = self.cache.manifest, self.cache.settings
        if settings.extract and not extraction.is_installed():
            return "it takes the `documents` extra to make it again"
        if made.text_version != text_version(settings):
            return "another version made it, and this one reads text differently"
        if made.kept_validation:
            return "it was built around one run's validation text"
        if any(name.startswith("http") for name in settings.sources + settings.valid):
            return "its text came from a web address, which may change"
        try:
            return None if _has_its_files(self.cache) else "its text has changed since it was made"
        except UNREADABLE:
            return "its text is gone, or cannot be read"


def _has_its_files(cache: TokenCache) -> bool:
    """Tell whether the local sources hold the files that they held, and no more. The Hub's are pinned to a commit."""
    settings = cache.settings.replace(extract=bool(cache.settings.extract))
    taken, others = [], []
    for name in settings.sources + settings.valid:
        if name == "python-stdlib":
            taken += local.standard_library()
        elif "://" not in name and name not in catalogue():
            if not (local.exists(name) or local.is_glob(name)):
                raise FileNotFoundError(name)
            source = local.local_source(name, settings)
            taken += (source if name in settings.sources else source.for_scoring()).files
            others += source.held_out
    then = {
        each for each in cache.manifest.train_files + cache.manifest.valid_files if "://" not in each.name
    }
    return set(origins(taken)) <= then <= set(origins(taken + others))


def is_preparing() -> bool:
    """Tell whether a process is making an automatic cache. For a mixture, it goes on to use others."""
    for lock in automatic_folder().glob(".*.lock"):
        try:
            with filelock.FileLock(lock, timeout=0):
                pass
        except OSError as error:  # Or else the folder is read-only.
            if isinstance(error, filelock.Timeout):
                return True
    return False
