"""Files, folders and globs on this machine."""

import glob
import os
import re
import shlex
import stat
import sysconfig
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from overnight.config import DataSettings
from overnight.data import extraction
from overnight.data.formats.kinds import (
    CONVERTERS,
    extractor_of,
    is_binary_document,
    is_compressed,
    kind_of,
    names_a_suffix,
    not_text,
    suffix_of,
)
from overnight.data.layout import is_cache, is_mixture
from overnight.data.sources.credentials import holds_credentials, is_key_file
from overnight.data.sources.extracted import extracts, needs_extraction, without_extra_warning
from overnight.data.sources.ignored import IgnoreRules, repository_of
from overnight.data.sources.source import Source, SourceFile, slug
from overnight.data.sources.splits import Splits, splits_of
from overnight.data.sources.walk import IGNORED_FILE, IGNORED_FOLDER, RUN_OR_CACHE, Walk
from overnight.errors import OvernightError
from overnight.units import format_amount

_CREDENTIALS = "key or password file"
_NOT_THE_LIBRARY = {"test", "site-packages", "dist-packages", "__pycache__"}


def absolute(name: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(name)))  # noqa: PTH100, PTH111 (folds `..`, keeps links)


def exists(name: str) -> bool:
    return bool(name) and os.path.exists(absolute(name))  # noqa: PTH110 (false for a name that is too long)


def is_glob(name: str) -> bool:
    return not exists(name) and glob.escape(name) != name


def pinned_path(name: str) -> str:
    if is_glob(name) and not Path(name).is_absolute() and not name.startswith("~"):
        return os.path.normpath(Path(glob.escape(str(Path.cwd())), name))
    return str(absolute(name))


def local_source(name: str, settings: DataSettings) -> Source:
    path = absolute(name)
    warnings: list[str] = []
    left_out: list[SourceFile] = []
    held_out: list[SourceFile] = []
    if not is_glob(name) and (is_cache(path) or is_mixture(path)):
        raise OvernightError(f"{name} is a token cache, not text.", "Give it alone, or give its sources.")
    if is_glob(name) or path.is_dir():
        found = _found(name, settings)
        warnings, left_out = _checked(name, found, settings), found.left_out
        path = Path(os.path.commonpath(found.tops))
        splits = splits_of(found.files, path)
        files, held_out = splits.train, splits.held_out
        warnings += _unused_warning(name, splits, path)
    elif suffix_of(name) in CONVERTERS:
        raise not_text(name, suffix_of(name))
    elif is_binary_document(name) and not extracts(settings):
        raise needs_extraction(name, settings)
    elif not path.is_file():
        raise OvernightError(f"{name} is a pipe or a device, and text is read twice.", "Save it to a file.")
    else:
        files = [_described(path)]
    if not any(file.size for file in files):
        raise OvernightError(f"There is no text in {name}.", "Give a file that is not empty.")
    return Source(
        pinned_path(name),
        slug(path.name.split(".")[0]),
        lambda: files,
        warnings=without_extra_warning(name, files, len(left_out), settings) + warnings,
        has_documents=any(file.extractor for file in files + held_out + left_out),
        held_out=held_out,
    )


def standard_library() -> list[SourceFile]:
    found = []
    for folder, folders, names in os.walk(sysconfig.get_path("stdlib")):
        folders[:] = sorted(set(folders) - _NOT_THE_LIBRARY)
        paths = (Path(folder, name) for name in sorted(names) if name.endswith(".py"))
        found += [_described(path, ours=True) for path in paths if path.is_file()]
    return found


@dataclass
class _Found:
    """What one walk through a folder or glob came upon."""

    walk: Walk
    tops: list[Path]
    files: list[SourceFile] = field(default_factory=list)  # Those that hold text.
    left_out: list[SourceFile] = field(default_factory=list)  # Documents that need extraction in vain.
    others: list[Path] = field(default_factory=list)

    @property
    def ignored(self) -> list[Path]:
        return [
            path for path, noun in self.walk.passed_over.items() if noun in (IGNORED_FILE, IGNORED_FOLDER)
        ]


def _found(name: str, settings: DataSettings) -> _Found:
    """Follow the ignore files from the repository's root down.

    People keep their data out of Git, so rules that cover all of what was named give way: those from above it,
    and for a glob its own too.
    """
    if is_glob(name):
        parts = Path(re.sub(r"\[([*?\[])]", "\0\\1", pinned_path(name))).parts
        literal = takewhile(lambda part: not re.search(r"(?<!\0)[*?\[]", part), parts)
        folder = Path(*(part.replace("\0", "") for part in literal))
    else:
        folder = absolute(name)
    root = repository_of(folder) or folder
    if IgnoreRules(root).leave_out(folder / "any name"):
        root = folder
    for top in dict.fromkeys([root, folder, None if is_glob(name) else folder]):
        found = _walked(name, Walk(extracts(settings) and not settings.keep_markup, top), settings)
        if found.files or found.left_out or not found.ignored:
            break
    return found


def _walked(name: str, walk: Walk, settings: DataSettings) -> _Found:
    found = _Found(walk, walk.matches(pinned_path(name)) if is_glob(name) else [absolute(name)])
    asked_for = set(found.tops) if is_glob(name) and names_a_suffix(name) else set()
    can_extract, streams = extracts(settings), _output_streams()
    for path in walk.files(found.tops):
        suffix = suffix_of(path.name)
        is_asked_for = path in asked_for and suffix not in CONVERTERS and not is_binary_document(path.name)
        if not path.is_file():
            found.others.append(path)
        elif is_key_file(path.name):
            walk.passed_over[path] = _CREDENTIALS
        elif streams and any(os.path.samestat(path.stat(), stream) for stream in streams):
            walk.passed_over[path] = "overnight log"
        elif kind_of(path.name) or is_asked_for or (not suffix and _seems_text(path)):
            found.files.append(_described(path, in_folder=True))
        elif extractor_of(path.name, b"" if suffix[:1].isalpha() else _start(path)):
            (found.files if can_extract else found.left_out).append(_described(path, in_folder=True))
        else:
            found.others.append(path)
    secret = set(filter(holds_credentials, found.files))
    walk.passed_over |= {Path(file.name): _CREDENTIALS for file in found.files if file in secret}
    found.files = [file for file in found.files if file not in secret]
    return found


def _output_streams() -> list[os.stat_result]:
    """Identify the files that this command's output goes to, as with `> train.log`."""
    streams = []
    for descriptor in (1, 2):
        with suppress(OSError):
            streams.append(os.fstat(descriptor))
    return [each for each in streams if stat.S_ISREG(each.st_mode)]


def _unused_warning(name: str, splits: Splits, folder: Path) -> list[str]:
    if not splits.unused:
        return []
    amount, example = (
        format_amount(len(splits.unused), "file"),
        Path(splits.unused[0].name).relative_to(folder),
    )
    return [
        f"Left out {amount} of a held-out split in {name} ({example}{', ...' if splits.unused[1:] else ''})."
        " To train on one, name it as a source."
    ]


def _checked(name: str, found: _Found, settings: DataSettings) -> list[str]:
    """Refuse a folder or glob without text, or else return warnings of what is not read."""
    walk, files, left_out, others = found.walk, found.files, found.left_out, found.others
    if not found.tops:
        outside = " outside runs and caches" if RUN_OR_CACHE in walk.passed_over.values() else ""
        raise OvernightError(
            f"No file matches {name}{outside}.{_passed_over(walk)}",
            "Check the pattern; `**` looks in subfolders.",
        )
    if left_out and not files:
        raise needs_extraction(f"Each document in {name}", settings)
    if settings.extract is not None or extraction.is_installed():
        others += [Path(file.name) for file in left_out]
    suffixes = Counter(suffix_of(path.name) for path in others)
    kinds = ", ".join(f"{count} {f'.{each}' if each else 'other'}" for each, count in suffixes.most_common(8))
    converted: dict[str, list[str]] = {}
    for suffix in filter(CONVERTERS.get, suffixes):
        converted.setdefault(CONVERTERS[suffix], []).append(f".{suffix}")
    advice = [f"{', '.join(each)}: {remedy}" for remedy, each in converted.items()]
    advice += _glob_advice(name, others, suffixes)
    if found.ignored and not files:
        pattern = shlex.quote(str(Path(glob.escape(name), "**", "*")))
        raise OvernightError(
            f"Its own ignore files leave out the text in {name}.{_passed_over(walk)}",
            f"To read it all the same, give a glob: {pattern}",
        )
    if found.ignored or _CREDENTIALS in walk.passed_over.values():
        advice.append("To read what was passed over, name it as a source.")
    if not files:
        raise OvernightError(
            f"{name} holds no text files{f', only {kinds}' if kinds else ''}.{_passed_over(walk)}",
            " ".join(advice) or "Give text, documents, source code, JSON Lines, CSV, Parquet or Arrow files.",
        )
    if others:
        skipped = f"Skipped {format_amount(len(others), 'file')} of other kinds in {name}: {kinds}."
        return [" ".join([skipped + _passed_over(walk), *advice])]
    return [" ".join([_passed_over(walk, f" in {name}").strip(), *advice])] if walk.passed_over else []


def _glob_advice(name: str, others: list[Path], suffixes: Counter[str]) -> list[str]:
    """Say how to read the commonest kind of skipped file that looks like text."""
    examples = {suffix_of(path.name): path for path in reversed(others)}
    for suffix, _ in suffixes.most_common(8):
        path = examples[suffix]
        if (
            suffix
            and suffix not in CONVERTERS
            and not extractor_of(path.name)
            and path.is_file()
            and _seems_text(path)
        ):
            ending = "".join(path.suffixes[-2 if is_compressed(path.name) else -1 :])
            folder = os.path.commonpath(each.parent for each in others) if is_glob(name) else name
            pattern = Path(glob.escape(folder), "**", f"*{glob.escape(ending)}")
            return [f"To read the {ending} files as text, name them with a glob: {shlex.quote(str(pattern))}"]
    return []


def _passed_over(walk: Walk, where: str = "") -> str:
    nouns = Counter(walk.passed_over.values())
    examples = {noun: path.name for path, noun in reversed(walk.passed_over.items())}
    counted = (
        f"{format_amount(count, noun)} ({examples[noun]}{', ...' if count > 1 else ''})"
        for noun, count in nouns.items()
    )
    return f" Passed over{where}: {', '.join(counted)}." if nouns else ""


def _seems_text(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return is_compressed(path.name) or b"\0" not in file.read(4096)
    except OSError:
        return False


def _start(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(512)
    except OSError:
        return b""


def _described(path: Path, *, in_folder: bool = False, ours: bool = False) -> SourceFile:
    status = path.stat()
    is_known = kind_of(path.name) or extractor_of(path.name)
    extractor = extractor_of(path.name, b"" if is_known else _start(path))
    return SourceFile(
        str(path),
        status.st_size,
        str(status.st_mtime_ns),
        in_folder=in_folder,
        ours=ours,
        extractor=extractor,
    )
