"""Which column of a table holds the text."""

from collections.abc import Mapping, Sequence

from overnight.data.formats.opened import Opened
from overnight.errors import OvernightError


class NoTextColumn(OvernightError):
    """In a folder, such a file may be no table of documents at all: a package.json, say."""


def plain(name: str) -> str:
    return name.strip().casefold()


def wanted_names(file: Opened) -> list[str]:
    return [plain(file.text_field)] if file.text_field else ["text", "content", "body"]


def text_column(file: Opened, names: Sequence[str], holds_strings: Sequence[bool]) -> int:
    listed = ", ".join(repr(name.strip()[:40]) for name in names[:30]) or "none"
    remedy = "Name the one that holds the text with --text-field."
    for wanted in wanted_names(file):
        found = [index for index, name in enumerate(names) if plain(name) == wanted]
        if len(found) > 1:
            found = [index for index in found if names[index] == file.text_field] or found
        if len(found) > 1:
            raise OvernightError(
                f"{file.name} has several columns called {wanted!r}: {listed}.",
                "Rename one, or give its exact spelling with --text-field.",
            )
        if found and holds_strings[found[0]]:
            return found[0]
        if found:
            raise NoTextColumn(
                f"The column {wanted!r} of {file.name} is not text. Its columns: {listed}.", remedy
            )
    if not file.text_field and sum(holds_strings) == 1:
        file.note("column", repr(names[holds_strings.index(True)].strip()[:40]))
        return holds_strings.index(True)
    missing = f"no column {file.text_field!r}" if file.text_field else "no column that is clearly the text"
    raise NoTextColumn(f"{file.name} has {missing}. Its columns: {listed}.", remedy)


def refuse_nested_text(file: Opened, column: str, sizes: Mapping[str, int]) -> None:
    """The only column of strings may be a mere id, beside the text in lists: a chat's messages, say."""
    largest = max(sizes, key=sizes.__getitem__, default=column)
    if plain(column) not in wanted_names(file) and sizes.get(largest, 0) > sizes.get(column, 0):
        raise NoTextColumn(
            f"Most of the text of {file.name} is nested inside {largest[:40]!r}, not in {column[:40]!r}.",
            "Save it with one string for each document, or name the column of text with --text-field.",
        )
