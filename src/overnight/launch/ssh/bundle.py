"""What is sent to a host: this package and its requirements, and a run with all that it needs from this machine."""

import glob
import gzip
import hashlib
import io
import json
import tarfile
import time
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import IO

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from overnight.addresses import is_private
from overnight.config import DataSettings, Settings
from overnight.data.cache import TokenCache, is_cache
from overnight.data.cache.document_types import document_type
from overnight.data.sources import local, remote
from overnight.data.tokenizer import Tokenizer
from overnight.launch.place import run_files
from overnight.reporter import Reporter, Task
from overnight.run import Run, TextRecord, settings_yaml
from overnight.setup.components import components_of

_PACKAGE = Path(__file__).parents[2]


class Bundle:
    """Files, by their paths in the workspace."""

    def __init__(self) -> None:
        self.contents: dict[str, Path | bytes] = {}

    @property
    def size(self) -> int:
        return sum(map(_size, self.contents.values()))

    def write(self, stream: IO[bytes], task: Task) -> None:
        """Write a gzipped tar archive, in which a link is the file that it leads to."""
        with (
            gzip.GzipFile(fileobj=stream, mode="wb", compresslevel=1) as zipped,
            tarfile.open(fileobj=zipped, mode="w|") as archive,
        ):
            for name, content in self.contents.items():
                entry = tarfile.TarInfo(name)
                entry.size, entry.mtime, entry.mode = _size(content), int(time.time()), 0o600
                with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
                    archive.addfile(entry, _Counted(file, task))


def package(wanted: list[str], versions: dict[str, str]) -> Bundle:
    """Bundle the files that are running now. The name `overnight` on a package index is someone else's."""
    bundle = Bundle()
    asked = {"requirements": wanted, "versions": versions}
    bundle.contents["package/requirements.json"] = json.dumps(asked).encode()
    for path in sorted(_PACKAGE.rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            bundle.contents[f"package/overnight/{path.relative_to(_PACKAGE).as_posix()}"] = path
    return bundle


def requirements(settings: Settings) -> list[str]:
    """List our own dependencies, with the extras that these settings use. The host evaluates their markers."""
    used = [*settings.training.loggers, *(["hf"] if settings.base else [])]
    used += ["documents"] if settings.data.extract else []
    wanted = []
    for line in metadata.requires("overnight") or []:
        requirement = Requirement(line)
        if requirement.marker and "extra" in str(requirement.marker):
            if not any(requirement.marker.evaluate({"extra": extra}) for extra in used):
                continue
            requirement.marker = None
        wanted.append(str(requirement))
    return wanted


def installed_versions(wanted: list[str]) -> dict[str, str]:
    """Return this machine's versions of these requirements and of all that they need in turn.

    What only torch needs, such as triton and the CUDA libraries, is left to the host's own torch.
    """
    versions, seen = {}, set()
    waiting = [Requirement(line) for line in wanted]
    while waiting:
        requirement = waiting.pop()
        name = str(canonicalize_name(requirement.name))
        if (key := (name, frozenset(requirement.extras))) in seen:
            continue
        seen.add(key)
        try:
            distribution = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            continue
        versions[name] = Version(distribution.version).public  # A build such as `+cpu` is this machine's.
        if name != "torch":
            waiting += _dependencies(distribution, requirement.extras)
    return dict(sorted(versions.items()))


def _dependencies(distribution: metadata.Distribution, extras: set[str]) -> Iterator[Requirement]:
    for requirement in map(Requirement, distribution.requires or []):
        marker = requirement.marker
        if marker is None or any(marker.evaluate({"extra": extra}) for extra in {"", *extras}):
            yield requirement


def run_bundle(run: Run, settings: Settings, folder: str) -> Bundle:
    """Bundle the run and its local text, with settings that name the text by its paths under `folder`."""
    bundle = Bundle()
    for inside, each in run.folders().items():
        _add_settings(bundle, each, each.settings if inside else settings, folder, inside)
    for name in run_files(run):
        bundle.contents.setdefault(f"run/{name}", run.path / name)
    return bundle


def _add_settings(bundle: Bundle, run: Run, settings: Settings, folder: str, inside: str) -> None:
    def sent(sources: list[str]) -> list[str]:
        return [_add_source(bundle, source, folder, settings.data) for source in sources]

    written = settings.with_later("sources", [sent(section.sources) for section in settings.later.values()])
    if not (settings.later and run.stages):  # Or else its first stage brings the text.
        data = _host_data(bundle, run, settings, folder)
        written = written.replace(
            data=data.replace(sources=sent(data.sources), valid=sent(data.valid)),
            training=settings.training.replace(replay=sent(settings.training.replay or []) or None),
        )
    bundle.contents[f"run/{inside}config.yaml"] = settings_yaml(written).encode()


def _host_data(bundle: Bundle, run: Run, settings: Settings, folder: str) -> DataSettings:
    data = _with_caches(run, settings.data)
    if all(map(is_cache, data.sources)):
        data = data.replace(valid=[], tokenizer=None if _is_new(run) else data.tokenizer)
    if _is_new(run) and data.tokenizer and Path(data.tokenizer).is_absolute():
        named = Tokenizer.named(data.tokenizer)  # Only one that is made for chat takes its template along.
        to_train = data.replace(conversations=True) if settings.teaching.teacher else data
        tokenizer = document_type(to_train).tokenizer(named).to_json().encode()
        name = f"tokenizer-{hashlib.sha256(tokenizer).hexdigest()[:8]}.json"  # A sweep may have several.
        bundle.contents[name] = tokenizer
        data = data.replace(tokenizer=f"{folder}/{name}")
    return data


def with_own_paths(fetched: Settings, own: Settings) -> Settings:
    """Undo `run_bundle`. This also keeps a host from naming files of this machine, to be sent next time."""
    tokenizer = own.data.tokenizer or fetched.data.tokenizer
    return fetched.with_later("sources", [getattr(own, name).sources for name in fetched.later]).replace(
        base=own.base,
        teaching=own.teaching,
        data=fetched.data.replace(sources=own.data.sources, valid=own.data.valid, tokenizer=tokenizer),
        training=fetched.training.replace(replay=own.training.replay),
        ssh=own.ssh,
        vast=own.vast,
    )


def _is_new(run: Run) -> bool:
    return not Run.is_run(run.path) or run.plan is None


def _with_caches(run: Run, data: DataSettings) -> DataSettings:
    if _is_new(run):
        return data
    pairs = zip(components_of(Settings(data=data)), run.texts, strict=False)
    sources = [name for component, text in pairs for name in _cache_or(component.data.sources, text)]
    # A source that the host prepares again drops what the others have, so it needs their text.
    return data if data.dedup and not all(map(is_cache, sources)) else data.replace(sources=sources)


def _cache_or(sources: list[str], text: TextRecord) -> list[str]:
    """A run that has begun takes a cache along, unless the host can download the text or must grow it."""
    if not is_cache(text.cache):
        return sources
    cache = TokenCache.open(text.cache)
    downloaded = all("://" in file.name for file in cache.manifest.train_files)
    downloaded &= not any(map(is_private, sources))
    return sources if downloaded or (not cache.whole and all(map(_is_here, sources))) else [str(cache.path)]


def _is_here(source: str) -> bool:
    return Path(source).is_absolute() and (local.exists(source) or local.is_glob(source))


def _add_source(bundle: Bundle, source: str, folder: str, data: DataSettings) -> str:
    """Add only the files that training would read. They keep their paths, and so their order."""
    if is_private(source):  # Its credentials stay here.
        source = str(remote.private_download(source, Reporter()))
    if not Path(source).is_absolute():
        return source  # The host downloads it.
    if is_cache(source):
        paths = sorted(path for path in Path(source).iterdir() if path.is_file())
    else:
        found = local.local_source(source, data.replace(extract=bool(data.extract)))
        paths = [Path(file.name) for file in found.files + found.held_out]
    bundle.contents.update({_mirrored(path): path for path in paths})
    return f"{glob.escape(folder) if local.is_glob(source) else folder}/{_mirrored(Path(source))}"


def _mirrored(path: Path) -> str:
    return f"text/{path.as_posix().lstrip('/')}"


def _size(content: Path | bytes) -> int:
    return len(content) if isinstance(content, bytes) else content.stat().st_size


class _Counted:
    def __init__(self, file: IO[bytes], task: Task) -> None:
        self._file, self._task = file, task

    def read(self, size: int = -1) -> bytes:
        block = self._file.read(size)
        self._task.advance(len(block))
        return block
