"""Find runs and caches in folders, and measure them, without following a link."""

import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from overnight.comparison.folder import SweepFolder
from overnight.data.layout import MANIFEST, is_cache
from overnight.run import Run

# A cache's manifest takes this name before its files go, and goes last. So a killed `clean` can be finished.
HALF_REMOVED = ".removing.json"
_OTHERS = {"node_modules", "site-packages", "__pycache__"}


def find(folders: Iterable[Path]) -> tuple[list[Path], list[Path]]:
    """Return the runs and sweeps, and the caches, in and under these folders."""
    runs, caches = set[Path](), set[Path]()
    for top in folders:
        for folder, inner, names in os.walk(top):
            inner[:] = [name for name in inner if not name.startswith(".") and name not in _OTHERS]
            if {Run.MANIFEST, SweepFolder.MANIFEST} & {*names}:
                runs.add(Path(folder))
            elif HALF_REMOVED in names or (MANIFEST in names and is_cache(folder)):
                caches.add(Path(folder))
    return sorted(runs), sorted(caches)


def is_plain_file(path: Path) -> bool:
    """Tell whether an absolute path leads to a regular file through no link."""
    with suppress(OSError):
        return stat.S_ISREG(path.lstat().st_mode) and path.resolve() == path
    return False


def _statuses(paths: Iterable[Path]) -> Iterator[os.stat_result]:
    for top in paths:
        inside = (Path(folder, name) for folder, _, names in os.walk(top) for name in names)
        for path in inside if top.is_dir() else [top]:
            with suppress(OSError):  # A live run replaces its files.
                if stat.S_ISREG((status := path.lstat()).st_mode):
                    yield status


def size_of(*paths: Path) -> int:
    """Return the bytes in these files and folders. A file with several hard links counts once."""
    return sum({(each.st_dev, each.st_ino): each.st_size for each in _statuses(paths)}.values())


def freed_by(paths: Iterable[Path]) -> int:
    """Return the bytes that deleting these files frees. One with a hard link elsewhere frees none."""
    links = Counter((each.st_dev, each.st_ino, each.st_nlink, each.st_size) for each in _statuses(paths))
    return sum(size for (*_, all_links, size), count in links.items() if count >= all_links)
