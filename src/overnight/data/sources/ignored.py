"""What ignore files leave out, by Git's rules."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

# A later one overrules an earlier.
_IGNORE_FILES = (".git/info/exclude", ".gitignore", ".ignore")
# The library lets a pattern match all below a folder too, which Git does not: `!docs` would bring back what
# `*.log` leaves out there. So paths and patterns are given an ending, which also tells a file from a folder.
_FILE, _FOLDER, _EITHER = "\1f", "\1d", "\1?"


class _Rules(NamedTuple):
    depth: int  # Of the folder that has them.
    patterns: "GitIgnoreSpec"


def repository_of(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)


class IgnoreRules:
    """The rules are those of the ignore files in `top` and in the folders below it."""

    def __init__(self, top: Path | None) -> None:
        self._top = top
        self._rules: dict[Path, list[_Rules]] = {}

    def leave_out(self, path: Path, *, is_folder: bool = False) -> bool:
        for rules in self._rules_in(path.parent):
            name = "/".join(path.parts[rules.depth :]) + (_FOLDER if is_folder else _FILE)
            if (verdict := rules.patterns.check_file(name).include) is not None:
                return verdict
        return False

    def _rules_in(self, folder: Path) -> list[_Rules]:
        """Return the rules that hold in a folder, the nearest first."""
        if folder not in self._rules:
            inside = self._top and folder.is_relative_to(self._top)
            above = self._rules_in(folder.parent) if inside and folder != self._top else []
            self._rules[folder] = _own_rules(folder) + above if inside else []
        return self._rules[folder]


def _own_rules(folder: Path) -> list[_Rules]:
    lines = []
    for name in _IGNORE_FILES:
        with suppress(OSError):
            lines += (folder / name).read_text("utf-8-sig", "surrogateescape").split("\n")
    if not lines:
        return []
    from pathspec import GitIgnoreSpec

    patterns: list[Any] = []
    for line in lines:
        line = re.sub(r"(?<!\\) +$", "", line)
        if line.strip("!/"):
            pattern = re.sub(r"/\*\*$", "/**/*", line.removesuffix("/"))
            with suppress(ValueError, re.error):  # Git passes over a faulty line too.
                patterns += GitIgnoreSpec.from_lines(
                    [pattern + (_FOLDER if line[-1] == "/" else _EITHER)]
                ).patterns
    return [_Rules(len(folder.parts), GitIgnoreSpec(patterns))]
