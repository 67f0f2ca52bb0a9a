"""The files that were downloaded into `OVERNIGHT_HOME`, known by the names that `data/sources/download.py` gives."""

import re
from pathlib import Path

from overnight import files
from overnight.storage.walk import is_plain_file

_OWN = re.compile(r"[0-9a-f]{24}-[\w.-]*(\.blocks/\d+)?")


def downloads_folder() -> Path:
    return files.home().resolve() / "downloads"


def downloaded_files() -> list[Path]:
    top = downloads_folder()
    paths = (path for path in top.rglob("*") if _OWN.fullmatch(path.relative_to(top).as_posix()))
    return sorted(filter(is_plain_file, paths))
