"""A table with a message in each row, as the conversations that it holds."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from overnight.data.formats.columns import NoTextColumn
from overnight.data.formats.names import meaning_of, role_of
from overnight.data.formats.opened import Opened
from overnight.data.formats.structure import Record, named
from overnight.data.formats.turns import Turn

# A log has no ends, so it is cut before the user's turn once this many characters have been said.
_CONVERSATION_CHARACTERS = 800


def grouped(file: Opened, rows: list[Record], speaker: str | None = None) -> list[list[Record]]:
    """Return each conversation's rows in order. Given the `speaker` column, any other may tell them apart."""
    first = rows[0]
    for name in named(first, "parent") if speaker else ():
        replies = [
            str(row[name]) for row in rows if row.get(name) and role_of(row.get(speaker or "")) == "assistant"
        ]
        if len(set(replies)) < len(replies):
            raise NoTextColumn(
                f"The messages of {file.name} form trees: several answers have the same {name!r}.",
                "Keep one answer to each, or read the messages as text with --text-field.",
            )
    if ids := named(first, "group") + named(first, "messages"):
        groups = _by(rows, ids[0])
    else:
        others = (name for name in first if speaker and name != speaker and meaning_of(name) in ("", "label"))
        ways = (each for name in others if _are_exchanges(each := _by(rows, name), speaker or ""))
        groups = max(ways, key=len, default=[rows])
    return list(map(_in_order, groups))


def _by(rows: list[Record], name: str) -> list[list[Record]]:
    groups: dict[str, list[Record]] = {}
    key = ""
    for row in rows:
        if row.get(name) not in (None, ""):  # A spreadsheet may give the id in the first row alone.
            key = str(row[name])
        groups.setdefault(key, []).append(row)
    return list(groups.values())


def _are_exchanges(groups: list[list[Record]], speaker: str) -> bool:
    whole = sum({"user", "assistant"} <= {role_of(row.get(speaker)) for row in rows} for rows in groups)
    return whole > 0.8 * len(groups)


def _in_order(rows: list[Record]) -> list[Record]:
    for name in named(rows[0], "order") + named(rows[0], "time"):
        try:
            places = [_place(row.get(name)) for row in rows]
        except ValueError:
            continue
        # Numbers that start again belong to several conversations.
        if meaning_of(name) == "time" or len(set(places)) == len(places):
            return [rows[number] for number in sorted(range(len(rows)), key=places.__getitem__)]
    return rows


def _place(value: Any) -> float:
    try:
        return float(str(value))
    except ValueError:
        time = datetime.fromisoformat(str(value))
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def cut(turns: Iterable[Turn]) -> Iterator[list[Turn]]:
    """Cut turns that have no ends into short conversations. A system prompt holds until the next."""
    taken: list[Turn] = []
    size = 0
    for turn in turns:
        role = role_of(turn.speaker)
        is_due = role == "system" or (role == "user" and size >= _CONVERSATION_CHARACTERS)
        if is_due and taken and role_of(taken[-1].speaker) == "assistant":
            yield taken
            taken, size = [each for each in taken if role_of(each.speaker) == "system" != role], 0
        taken.append(turn)
        size += len(turn.text) * (role != "system")
    if taken:
        yield taken
