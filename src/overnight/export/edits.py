"""What a user changed in an export goes into the one that replaces it, or else that is refused.

Each export has a hidden record of its files as they were written, which tells an edit from a new version.
"""

import shutil
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from pathlib import Path

from overnight import files
from overnight.errors import OvernightError
from overnight.run import read_record, record_json

RECORD = ".overnight-export.json"
_TEXTS, _SETTINGS = (".md", ".Modelfile"), (".json", ".jinja")


@dataclass(frozen=True)
class Written:
    checksums: dict[str, str] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    """The files that are merged line by line."""

    @classmethod
    def of(cls, paths: dict[str, Path]) -> "Written":
        texts = {name: _text(path) for name, path in paths.items() if name.endswith(_TEXTS)}
        checksums = {name: files.file_sha256(path) for name, path in paths.items()}
        return cls(checksums, {name: files.escaped(text) for name, text in texts.items()})

    @classmethod
    def read(cls, path: Path) -> "Written":
        try:
            return read_record(path, cls)
        except (OSError, OvernightError):
            return cls()  # Then no file is known to be unedited.

    def save(self, path: Path) -> None:
        files.write_text(path, record_json(self))


def carry_over(present: Path, draft: Path, old: Written, new: Written) -> bool:
    """Put any edits of the file `present` into `draft`, which will replace it. Tell whether there were some."""
    name = present.name
    before, after = old.checksums.get(name), new.checksums.get(name)
    if files.file_sha256(present) in (before, after):
        return False
    if before is None:
        raise OvernightError(
            f"{present} may have been edited: there is no record of how it was exported. Nothing was replaced.",
            "Export under another name, or move the earlier export away.",
        )
    if before == after and name.endswith(_TEXTS + _SETTINGS):
        shutil.copyfile(present, draft)
    elif name in old.texts and name in new.texts:
        if "\0" in (edited := _text(present)):
            raise _refusal(present, "has been saved in another encoding than UTF-8")
        if (text := merged(old.texts[name], edited, new.texts[name])) is None:
            raise _refusal(present, "has been edited in a line that this export changes too")
        draft.write_text(text, "utf-8", errors="surrogateescape", newline="\n")
    else:
        raise _refusal(present, "has been changed since it was exported")
    return True


def merged(original: str, edited: str, new: str) -> str | None:
    """Return `new` with the changes that made `edited` of `original`, or None if both rewrite one line."""
    lines = _lines(original)
    if not set(filter(None, lines)) & set(_lines(edited)):
        return edited  # It is all the user's own.
    ours, theirs = _changes(lines, _lines(new)), _changes(lines, _lines(edited))
    for (start, end), text in theirs.items():
        clashes = [span for span in ours if max(start, span[0]) < min(end, span[1])]
        if start == end:  # Both may add lines at one place.
            added = ours.get((start, end), [])
            text = text if text == added else added + text
        elif clashes and (clashes != [(start, end)] or text not in ([], ours[start, end])):
            return None
        ours[start, end] = text
    result, taken = list[str](), 0
    for (start, end), text in sorted(ours.items()):
        result += lines[taken:start] + text
        taken = max(taken, end)
    return "".join(f"{line}\n" for line in result + lines[taken:])


def _changes(lines: list[str], changed: list[str]) -> dict[tuple[int, int], list[str]]:
    """Return what takes the place of each span of `lines`. Spans are single lines where that can be told."""
    changes: dict[tuple[int, int], list[str]] = {}
    for kind, start, end, first, last in SequenceMatcher(None, lines, changed, autojunk=False).get_opcodes():
        text = changed[first:last]
        if kind == "equal":
            continue
        if start < end and len(text) in (0, end - start):
            changes |= {(at, at + 1): text[at - start : at - start + 1] for at in range(start, end)}
        else:
            changes[start, end] = text
    return changes


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n")


def _text(path: Path) -> str:
    """An editor may have added a byte order mark, changed the ends of lines, or saved another encoding."""
    return path.read_text("utf-8-sig", errors="surrogateescape")


def _refusal(path: Path, problem: str) -> OvernightError:
    return OvernightError(
        f"{path} {problem}, and --overwrite would lose that. Nothing was replaced.",
        "Export under another name, or move that file away and export again.",
    )
