"""What ignore files leave out, by Git's rules."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

# A later one overrules an earlier.
_IGNORE_FILES = (".git/info/exclude", ".gitignore", ".ignore")


class _Rules(NamedTuple):
    depth: int  # Of the folder that has them.
    files: "GitIgnoreSpec"
    folders: "GitIgnoreSpec"


def repository_of(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)


class IgnoreRules:
    """These are the rules of the ignore files in `top` and in the folders below it."""

    def __init__(self, top: Path | None) -> None:
        self._top = top
        self._rules: dict[Path, list[_Rules]] = {}

    def leave_out(self, path: Path, *, is_folder: bool = False) -> bool:
        for rules in self._rules_in(path.parent):
            patterns = rules.folders if is_folder else rules.files
            if (verdict := patterns.check_file("/".join(path.parts[rules.depth :])).include) is not None:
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

    sound = []
    for line in lines:
        with suppress(ValueError, re.error):  # Git passes over a faulty line too.
            GitIgnoreSpec.from_lines([line])
            sound.append(line)
    # The library judges files. A folder is judged as one, by patterns that have lost their closing slash.
    for_folders = [re.sub(r"(?<=[^!])/\s*$", "", line) for line in sound]
    return [_Rules(len(folder.parts), GitIgnoreSpec.from_lines(sound), GitIgnoreSpec.from_lines(for_folders))]
