"""The logs that WhatsApp, Telegram and Discord export, as conversations in which one person is the assistant."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from overnight.data.formats import notes
from overnight.data.formats.columns import NoTextColumn
from overnight.data.formats.delimited import text_lines
from overnight.data.formats.opened import Opened
from overnight.data.formats.turns import Turn, text_in

# A log has no ends, so it is cut before the user's turn once this many characters have been said.
_CONVERSATION_CHARACTERS = 800
# Dates and times follow the phone's locale. `[date, time] ` is iOS, and `date, time - ` Android.
_DATE = r"\d{1,4}[./-] ?\d{1,2}[./-] ?\d{1,4}\.?"
_TIME = r"(?:[^\W\d]{1,4}\s?)?\d{1,2}[:.]\d\d(?:[:.]\d\d)?(?:\s?[^\W\d]{1,8}\.?(?:\s?[mM]\.)?)?"
_STAMP = rf"(?:{_DATE}[,،]?\s(?:à\s)?{_TIME}|{_TIME},?\s{_DATE})"
_WHATSAPP_LINE = re.compile(rf"[\u200e\u200f]?(?:\[{_STAMP}\]|{_STAMP}\s[-–])\s(?:([^:\n]{{1,80}}?)\s?:\s)?")
# iOS marks what it wrote itself with U+200E, and Android puts it in angle brackets.
_NOT_TYPED = re.compile(
    r"\u200e.*|<[^<>]{1,40}>|null|(This message was deleted|You deleted this message)\.?|\S+ \(file attached\)"
    r"|(image|video|audio|sticker|GIF|document) omitted|.* \u200edocument omitted"
)
# Android writes these above a caption, and iOS after it.
_ATTACHMENT = re.compile(
    r"\A(<\w+( \w+){1,3}>|\u200e?\S+ \(file attached\))\n|\s\u200e(<[^<>]{1,80}>|\w+ omitted)\Z"
)
_EDITED = re.compile(r"\s?\u200e?<This message was edited>$")


def whatsapp_log(file: Opened) -> list[Turn] | None:
    """Return the messages, or None if the file's first lines are not those of such a log."""
    messages: list[tuple[str, list[str]]] = []
    for number, line in enumerate(filter(None, text_lines(file))):
        if start := _WHATSAPP_LINE.match(line):
            messages.append((start[1] or "", [line[start.end() :]]))
        elif messages:
            messages[-1][1].append(line)
        elif number > 10:
            break
        elif line.strip():
            file.note(notes.BEFORE_LOG)
    turns = []
    for speaker, lines in messages:
        text = _EDITED.sub("", "".join(lines).strip())
        text, attachments = _ATTACHMENT.subn("", "" if _NOT_TYPED.fullmatch(text) else text)
        if attachments:
            file.note(notes.PARTS_WITHOUT_TEXT, count=attachments)
        turns.append(Turn(speaker, text))
    return turns if any(turn.speaker for turn in turns) else None


def is_whatsapp(file: Opened) -> bool:
    """Look at the start alone."""
    lines = next(file.chunks())[:4000].splitlines()
    return sum(bool((start := _WHATSAPP_LINE.match(line)) and start[1]) for line in lines[:12]) >= 2


def is_message(record: Any) -> bool:
    """Tell whether a record is one message of Telegram's or Discord's."""
    keys = {key.casefold() for key in record} if isinstance(record, dict) else set()
    return "role" not in keys and (keys >= {"date", "text", "type"} or keys >= {"author", "content"})


def log_of(file: Opened, records: Iterable[Any]) -> list[Turn]:
    turns = []
    for record in records:
        fields = {key.casefold(): value for key, value in record.items()} if isinstance(record, dict) else {}
        speaker = fields.get("from") or fields.get("author") or ""
        if isinstance(speaker, dict):
            names = [str(speaker[key]) for key in ("nickname", "name", "username") if speaker.get(key)]
            speaker = next((name for name in names if _is_assistant(file, name)), [*names, ""][0])
        # Discord writes the notice of a call or a pin as if someone had typed it.
        is_typed = fields.get("type") in ("message", "Default", "Reply", None, "0", "19")
        content = fields.get("text", fields.get("content")) if is_typed else None
        turns.append(Turn(str(speaker), text_in(file, content)))
    return turns


def split_logs(file: Opened, logs: list[list[Turn]]) -> Iterator[list[Turn]]:
    """Yield short conversations. Everyone but the assistant is the user, and messages in a row are one turn."""
    speakers = Counter(_plain(turn.speaker) for log in logs for turn in log if turn.speaker and turn.text)
    if not any(_is_assistant(file, name) for name in speakers):
        names = ", ".join(f"{name[:40]!r} ({count:,})" for name, count in speakers.most_common(8)) or "nobody"
        problem = f"Nobody is called {file.assistant!r} in" if file.assistant else "A messenger's log is in"
        raise NoTextColumn(
            f"{problem} {file.name}. Its messages are by {names}.",
            "Say whom to imitate, with --assistant NAME.",
        )
    file.note(notes.MESSENGER, repr(file.assistant))
    for log in logs:
        typed = [turn for turn in log if turn.speaker and turn.text.strip()]
        if len(typed) < len(log):
            file.note(notes.NOT_TYPED, count=len(log) - len(typed))
        turns: list[Turn] = []
        size = 0
        for answers, group in groupby(typed, lambda turn: _is_assistant(file, turn.speaker)):
            turns.append(Turn("assistant" if answers else "user", "\n".join(turn.text for turn in group)))
            size += len(turns[-1].text)
            if answers and size >= _CONVERSATION_CHARACTERS:
                yield turns
                turns, size = [], 0
        if turns:
            yield turns


def _plain(name: str) -> str:
    """WhatsApp wraps names in marks of direction, and puts a tilde before a stranger's."""
    name = unicodedata.normalize("NFC", name)
    return " ".join(re.sub("[\u200e\u200f\u202a-\u202e]", "", name).lstrip("~").split())


def _is_assistant(file: Opened, name: str) -> bool:
    return file.assistant is not None and _plain(name).casefold() == _plain(file.assistant).casefold()
