"""Files, folders and globs on this machine."""

import glob
import os
import shlex
import sysconfig
from collections import Counter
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
from overnight.data.sources.extracted import extracts, needs_extraction, without_extra_warning
from overnight.data.sources.source import Source, SourceFile, slug
from overnight.data.sources.walk import RUN_OR_CACHE, Walk
from overnight.errors import OvernightError
from overnight.units import format_amount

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
    path, walk = absolute(name), Walk(skips_page_files=extracts(settings) and not settings.keep_markup)
    warnings: list[str] = []
    left_out: list[SourceFile] = []
    if is_glob(name):
        if not (matches := walk.matches(pinned_path(name))):
            outside = " outside runs and caches" if RUN_OR_CACHE in walk.passed_over.values() else ""
            raise OvernightError(
                f"No file matches {name}{outside}.{_passed_over(walk)}",
                "Check the pattern; `**` looks in subfolders.",
            )
        files, left_out, warnings = _text_files(name, walk, matches, settings)
        path = Path(os.path.commonpath(matches))
    elif is_cache(path) or is_mixture(path):
        raise OvernightError(f"{name} is a token cache, not text.", "Give it alone, or give its sources.")
    elif path.is_dir():
        files, left_out, warnings = _text_files(name, walk, [path], settings)
        splits = sorted({Path(file.name).parent.name for file in files})
        if len(splits) > 1 and (path / "dataset_dict.json").exists():
            warnings.append(
                f"All splits of {name} are taken as one text: {', '.join(splits)}."
                " To keep them apart, give one split's folder, and another's with --valid."
            )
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
        has_documents=any(file.extractor for file in files + left_out),
    )


def standard_library() -> list[SourceFile]:
    found = []
    for folder, folders, names in os.walk(sysconfig.get_path("stdlib")):
        folders[:] = sorted(set(folders) - _NOT_THE_LIBRARY)
        paths = (Path(folder, name) for name in sorted(names) if name.endswith(".py"))
        found += [_described(path, ours=True) for path in paths if path.is_file()]
    return found


def _text_files(
    name: str, walk: Walk, tops: list[Path], settings: DataSettings
) -> tuple[list[SourceFile], list[SourceFile], list[str]]:
    """Return the files that hold text, the documents that need extraction in vain, and warnings of the rest."""
    asked_for = set(tops) if is_glob(name) and names_a_suffix(name) else set()
    files, others, can_extract = [], [], extracts(settings)
    left_out: list[SourceFile] = []
    for path in walk.files(tops):
        suffix = suffix_of(path.name)
        is_asked_for = path in asked_for and suffix not in CONVERTERS and not is_binary_document(path.name)
        if not path.is_file():
            others.append(path)
        elif kind_of(path.name) or is_asked_for or (not suffix and _seems_text(path)):
            files.append(_described(path, in_folder=True))
        elif extractor_of(path.name, b"" if suffix[:1].isalpha() else _start(path)):
            (files if can_extract else left_out).append(_described(path, in_folder=True))
        else:
            others.append(path)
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
    if not files:
        raise OvernightError(
            f"{name} holds no text files{f', only {kinds}' if kinds else ''}.{_passed_over(walk)}",
            " ".join(advice) or "Give text, documents, source code, JSON Lines, CSV, Parquet or Arrow files.",
        )
    if others:
        skipped = f"Skipped {format_amount(len(others), 'file')} of other kinds in {name}: {kinds}."
        return files, left_out, [" ".join([skipped + _passed_over(walk), *advice])]
    return files, left_out, [_passed_over(walk, f" in {name}").strip()] if walk.passed_over else []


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
