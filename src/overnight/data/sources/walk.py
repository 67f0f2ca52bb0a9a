"""The one walk through the user's folders, for a folder's name and for a glob alike."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from overnight import files
from overnight.data.layout import is_cache, is_mixture
from overnight.data.sources.ignored import IgnoreRules

RUN_OR_CACHE = "run or cache folder"
IGNORED_FILE, IGNORED_FOLDER = "git-ignored file", "git-ignored folder"
_CLUTTER = {"__pycache__", "__macosx", "desktop.ini", "thumbs.db"}
_IN_HOME = {"caches", "downloads", "extracted", "listings", "tokenizers"}
_PACKAGES = {"node_modules", "site-packages"}
# Where browsers and Word put the scripts, styles and frames of a saved page, in their several languages.
_PAGE_FILES = re.compile(
    r"(.+)[_.-](files|Dateien|fichiers|archivos|arquivos|file|bestanden|filer|pliki|fld)"
)
# What `datasets` saves beside its Arrow files, and `transformers` or our export beside weights.
_DATASETS_FILES = {"dataset_info.json", "state.json", "dataset_dict.json"}
_TOKENIZER_FILES = {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"}
_MODEL_FILES = _TOKENIZER_FILES | {
    *("README.md", "config.json", "adapter_config.json", "generation_config.json"),
    *("vocab.json", "vocab.txt", "merges.txt", "model.safetensors.index.json"),
    *("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json"),
    *("chat_template.json", "chat_template.jinja", "LICENSE"),
}


class Walk:
    """The walk lists each file once, however many links lead to it, and records what it passes over."""

    def __init__(self, skips_page_files: bool, ignore_files_from: Path | None) -> None:
        self._rules = IgnoreRules(ignore_files_from)
        self._skips_page_files = skips_page_files
        self.passed_over: dict[Path, str] = {}  # What each is, as a noun.
        self._taken: dict[Path, Path] = {}  # By where each file really is.
        self._expanded: set[tuple[Path, int]] = set()
        self._home = files.home().resolve()
        self._real_folder = cache(Path.resolve)
        self._model_files, self._datasets_files = cache(_model_files), cache(_datasets_files)

    def matches(self, pattern: str) -> list[Path]:
        """Return the files and folders that an absolute pattern matches, in order of name."""
        root, *parts = Path(pattern).parts
        return sorted(set(self._expand(Path(root), parts)))

    def files(self, tops: Iterable[Path]) -> Iterator[Path]:
        """Yield these files, and all that lie below these folders."""
        for top in tops:
            if top.is_dir():
                inside = (folder / name for folder, names in self._folders(top) for name in names)
                yield from filter(self._takes, inside)
            elif self._takes(top):
                yield top

    def _expand(self, path: Path, parts: list[str]) -> Iterator[Path]:
        if not parts or parts == ["**"]:
            yield path
            return
        if not path.is_dir() or (state := (path.resolve(), len(parts))) in self._expanded:
            return
        self._expanded.add(state)
        if _is_run_or_cache(path):
            self.passed_over[path] = RUN_OR_CACHE
        elif parts[0] == "**":
            for folder, _ in self._folders(path):
                yield from self._expand(folder, parts[1:])
        else:
            names = sorted(glob.glob(parts[0], root_dir=path))  # noqa: PTH207 (it leaves out hidden names)
            if not names and _holds(path, parts[0]):  # A name with brackets, such as "notes [2024]".
                names = [parts[0]]
            for name in names:
                if name == parts[0] or not (path / name).is_dir() or self._enters(path / name):
                    yield from self._expand(path / name, parts[1:])

    def _folders(self, top: Path) -> Iterator[tuple[Path, list[str]]]:
        """Yield `top` and each folder below it, with the names of the files that are not hidden."""
        if _is_run_or_cache(top):
            self.passed_over[top] = RUN_OR_CACHE
            return
        visited = set()
        for name, folders, names in os.walk(top, onerror=self._unreadable, followlinks=True):
            folder = Path(name)
            if (real := folder.resolve()) in visited:
                self.passed_over[folder] = "repeated folder"
                folders.clear()
                continue
            visited.add(real)
            folders[:] = [each for each in sorted(folders) if each[0] != "." and self._enters(folder / each)]
            yield folder, sorted(each for each in names if each[0] != ".")

    def _enters(self, folder: Path) -> bool:
        if folder.name.lower() in _CLUTTER:
            return False
        real = folder.resolve()
        if folder.is_symlink() and folder.parent.resolve().is_relative_to(real):
            self.passed_over[folder] = "circular link"
        elif self._is_our_store(real) or _is_run_or_cache(folder) or _holds(folder, "CACHEDIR.TAG"):
            self.passed_over[folder] = RUN_OR_CACHE
        elif folder.name in _PACKAGES or _holds(folder, "pyvenv.cfg"):
            self.passed_over[folder] = "package folder"
        elif self._skips_page_files and _holds_page_files(folder):
            self.passed_over[folder] = "saved page's folder"
        elif self._rules.leave_out(folder, is_folder=True):
            self.passed_over[folder] = IGNORED_FOLDER
        return folder not in self.passed_over

    def _is_our_store(self, real: Path) -> bool:
        return real == self._home or (real.parent == self._home and real.name in _IN_HOME) or _is_home(real)

    def _takes(self, path: Path) -> bool:
        if path.name.lower() in _CLUTTER or path.name.startswith("~$"):  # Word's lock files.
            return False
        # Unlike `resolve`, `realpath` does not raise on a link to itself.
        folder = path.parent
        real = Path(os.path.realpath(path)) if path.is_symlink() else self._real_folder(folder) / path.name
        if real in self._taken:
            if path != self._taken[real]:
                self.passed_over[path] = "repeated file"
        elif (
            path.name in _TOKENIZER_FILES
            or path.name in self._model_files(folder)
            or path.suffix == ".Modelfile"
        ):
            self.passed_over[path] = "model file"
        elif _is_report(path):
            self.passed_over[path] = "overnight report"
        elif path.name in self._datasets_files(folder):
            pass
        elif self._rules.leave_out(path):
            self.passed_over[path] = IGNORED_FILE
        else:
            self._taken[real] = path
            return True
        return False

    def _unreadable(self, error: OSError) -> None:
        self.passed_over[Path(error.filename)] = "unreadable folder"


def _holds(folder: Path, name: str) -> bool:
    return os.path.exists(folder / name)  # noqa: PTH110 (false for a folder that cannot be read)


def _is_run_or_cache(folder: Path) -> bool:
    """A sweep is one too, and so is a run that is still being made."""
    is_run = _holds(folder, "config.yaml") and (_holds(folder, "run.json") or _holds(folder, ".creating"))
    is_sweep = _begins(folder / "sweep.json", rb'{\s*"shared":')
    is_logged = folder.name == "wandb" and any(
        folder.glob("*run-*/*.wandb")
    )  # Where WANDB_DIR puts a run's log.
    return is_run or is_sweep or is_logged or is_cache(folder) or is_mixture(folder)


def _is_home(folder: Path) -> bool:
    """Tell whether a folder was the OVERNIGHT_HOME of some command."""
    with suppress(OSError):
        if _holds(folder, "listings") and any(folder.glob(f"listings/{'[0-9a-f]' * 24}.json")):
            return True
        return _holds(folder, "caches") and any(map(is_cache, folder.glob(f"caches/*-{'[0-9a-f]' * 16}-*")))
    return False


def _begins(path: Path, pattern: bytes) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return bool(re.match(pattern, file.read(500), re.S))
    return False


def _holds_page_files(folder: Path) -> bool:
    page = _PAGE_FILES.fullmatch(folder.name)
    return bool(page and any(_holds(folder.parent, page[1] + suffix) for suffix in (".html", ".htm")))


def _model_files(folder: Path) -> set[str]:
    has_config = _holds(folder, "config.json") or _holds(folder, "adapter_config.json")
    names = _MODEL_FILES if has_config and any(folder.glob("*model*.safetensors")) else set()
    return names | {"Modelfile"} if _holds(folder, "Modelfile") and any(folder.glob("*.gguf")) else names


def _datasets_files(folder: Path) -> set[str]:
    if _holds(folder, "dataset_info.json") or _holds(folder, "dataset_dict.json"):
        return _DATASETS_FILES | {path.name for path in folder.glob("cache-*")}
    return set()


def _is_report(path: Path) -> bool:
    is_page = path.suffix.lower() in (".html", ".htm", "")
    return is_page and _begins(path, b".*" + re.escape(files.REPORT_MARK))
