"""Files, folders and globs on this machine."""

import glob
import os
import sysconfig
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from overnight.data.formats.kinds import CONVERTERS, is_compressed, kind_of, not_text, suffix_of
from overnight.data.layout import is_cache
from overnight.data.sources.source import Source, SourceFile, slug
from overnight.errors import OvernightError
from overnight.reporter import Reporter
from overnight.units import format_amount

_NOT_THE_USERS = {"__pycache__", "__MACOSX", "node_modules", "site-packages"}
_NOT_THE_LIBRARY = {"test", "site-packages", "dist-packages", "__pycache__"}
# What `datasets` saves beside its Arrow files.
_DATASETS_FILES = {"dataset_info.json", "state.json", "dataset_dict.json"}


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


def local_source(name: str, reporter: Reporter) -> Source:
    path = absolute(name)
    if is_glob(name):
        matches = _matches(name)
        files = _among(name, (each for match in matches for each in _walk(match)), reporter)
        path = Path(os.path.commonpath(matches))
    elif is_cache(path):
        raise OvernightError(f"{name} is a token cache, not text.", "Give it alone, or give its sources.")
    elif path.is_dir():
        files = _among(name, _walk(path), reporter)
        splits = sorted({Path(file.name).parent.name for file in files})
        if len(splits) > 1 and (path / "dataset_dict.json").exists():
            reporter.warn(
                f"All splits of {name} are taken as one text: {', '.join(splits)}."
                " To keep them apart, give one split's folder, and another's with --valid."
            )
    elif suffix_of(name) in CONVERTERS:
        raise not_text(name, suffix_of(name))
    elif not path.is_file():
        raise OvernightError(f"{name} is a pipe or a device, and text is read twice.", "Save it to a file.")
    else:
        files = [_described(path)]
    if not any(file.size for file in files):
        raise OvernightError(f"There is no text in {name}.", "Give a file that is not empty.")
    return Source(pinned_path(name), slug(path.name.split(".")[0]), lambda: files)


def standard_library() -> list[SourceFile]:
    found = []
    for folder, folders, names in os.walk(sysconfig.get_path("stdlib")):
        folders[:] = sorted(set(folders) - _NOT_THE_LIBRARY)
        paths = (Path(folder, name) for name in sorted(names) if name.endswith(".py"))
        found += [_described(path, ours=True) for path in paths if path.is_file()]
    return found


def _matches(pattern: str) -> list[Path]:
    found = sorted(map(Path, glob.glob(pinned_path(pattern), recursive=True)))  # noqa: PTH207
    outputs = set(filter(_is_run_or_cache, {folder for path in found for folder in path.parents}))
    if matches := [path for path in found if outputs.isdisjoint(path.parents)]:
        return matches
    raise OvernightError(
        f"No file matches {pattern}{' outside runs and caches' * bool(found)}.",
        "Check the pattern; `**` looks in subfolders.",
    )


def _is_run_or_cache(folder: Path) -> bool:
    return is_cache(folder) or all(exists(str(folder / name)) for name in ("config.yaml", "run.json"))


def _walk(top: Path) -> Iterator[Path]:
    if not top.is_dir():
        yield top
        return
    visited = set()
    for name, folders, names in os.walk(top, onerror=_unreadable, followlinks=True):
        folder = Path(name)
        if folder.resolve() in visited or _is_run_or_cache(folder) or "pyvenv.cfg" in names:
            folders.clear()
            continue
        visited.add(folder.resolve())
        folders[:] = sorted(
            each for each in folders if not each.startswith(".") and each not in _NOT_THE_USERS
        )
        if "dataset_info.json" in names or "dataset_dict.json" in names:
            names = [each for each in names if each not in _DATASETS_FILES and not each.startswith("cache-")]
        yield from (folder / each for each in sorted(names) if not _is_hidden(each))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in ("desktop.ini", "thumbs.db")


def _among(name: str, paths: Iterable[Path], reporter: Reporter) -> list[SourceFile]:
    """The files that hold text. The others are counted aloud."""
    files, skipped = [], Counter[str]()
    for path in dict.fromkeys(paths):
        if path.is_file() and (kind_of(path.name) or (not suffix_of(path.name) and _seems_text(path))):
            files.append(_described(path, in_folder=True))
        else:
            skipped[suffix_of(path.name)] += 1
    kinds = ", ".join(
        f"{count} {f'.{suffix}' if suffix else 'other'}" for suffix, count in skipped.most_common(8)
    )
    advice = " ".join(f".{suffix}: {CONVERTERS[suffix]}" for suffix in skipped if suffix in CONVERTERS)
    if not files:
        raise OvernightError(
            f"{name} holds no text files" + (f", only {kinds}." if kinds else "."),
            advice or "Give text, source code, JSON Lines, CSV, Parquet or Arrow files.",
        )
    if skipped:
        count = format_amount(skipped.total(), "file")
        reporter.warn(f"Skipped {count} of other kinds in {name}: {kinds}. {advice}".strip())
    return files


def _seems_text(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return is_compressed(path.name) or b"\0" not in file.read(4096)
    except OSError:
        return False


def _described(path: Path, *, in_folder: bool = False, ours: bool = False) -> SourceFile:
    status = path.stat()
    return SourceFile(str(path), status.st_size, str(status.st_mtime_ns), in_folder=in_folder, ours=ours)


def _unreadable(error: OSError) -> None:
    raise OvernightError(f"{error.filename} cannot be read: {error.strerror}.", "Check its permissions.")
