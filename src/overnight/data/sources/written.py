"""The files that `questions` writes are known by their first row."""

import json
from contextlib import suppress
from pathlib import Path

from overnight.data.formats.conversations import PROVENANCE
from overnight.data.formats.kinds import kind_of
from overnight.data.sources.source import SourceFile


def is_written_by_teacher(file: SourceFile) -> bool:
    if kind_of(file.name) == "json" and not file.url:
        with suppress(OSError, ValueError, TypeError, RecursionError), Path(file.name).open("rb") as raw:
            return {"messages", *PROVENANCE} == set(json.loads(raw.readline(1 << 16)))
    return False
