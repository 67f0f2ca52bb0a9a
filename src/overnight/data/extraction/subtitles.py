"""SubRip, WebVTT and SubStation subtitles, as running speech."""

import html
import re
from collections.abc import Iterator

import pysubs2

from overnight.data.extraction.decoding import decode, read_all
from overnight.data.extraction.faults import DAMAGED, Unreadable
from overnight.data.extraction.paragraphs import SENTENCE_END, space_between
from overnight.data.formats import notes
from overnight.data.formats.opened import Opened

_WORD_TIME = re.compile(r"<[\d:.]+>")
_TURN = re.compile(r"[-–—♪♫]|>>|[A-Z][\w .'-]{0,30}: |[\[(][^\])]*[\])]$")
_INSTANT_MS, _PAUSE_MS, _LONG_PAUSE_MS = 50, 2000, 10_000


def read(file: Opened) -> Iterator[str]:
    text = decode(read_all(file), None, file.encoding)
    if text.lstrip().startswith("WEBVTT"):
        text = "WEBVTT\n\n" + "\n\n".join(_cues(text))
    try:
        events = pysubs2.SSAFile.from_string(text) if text.strip() else pysubs2.SSAFile()
    except pysubs2.FormatAutodetectionError:
        raise Unreadable(DAMAGED, "it has no cues") from None
    pieces: list[str] = []
    shown: list[str] = []
    end = 0
    for event in sorted(event for event in events if event.is_text):
        lines = [
            " ".join(line.split()) for line in html.unescape(event.plaintext).split("\n") if line.strip()
        ]
        pause = event.start - end
        # Automatic captions roll: each cue begins with the last line of the one before, if only for an instant.
        is_repeat = lines[:1] == shown[-1:] and (len(lines) > 1 or event.duration < _INSTANT_MS)
        is_layer = pause < 0 and lines == shown  # Styled subtitles draw one text several times.
        fresh = [] if is_layer else lines[1:] if is_repeat and pause <= 0 else lines
        if repeats := len(lines) - len(fresh):
            file.note(notes.ROLLING_CAPTIONS, count=repeats)
        for number, line in enumerate(fresh):
            pieces += [_separator(pieces[-1], line, None if number else pause) if pieces else "", line]
        if lines:
            shown, end = lines, max(end, event.end)
    yield "".join(pieces)


def _cues(text: str) -> Iterator[str]:
    """Yield WebVTT's cues alone: pysubs2 would add their names, notes and styles to the cue before."""
    for block in _WORD_TIME.sub("", text).split("\n\n"):
        name, arrow, rest = block.partition("-->")
        if arrow:
            yield name.rpartition("\n")[2] + arrow + rest


def _separator(before: str, line: str, pause: int | None) -> str:
    """Return what stands before a line. `pause` is the silence before its cue, and None inside a cue."""
    has_ended = bool(SENTENCE_END.search(before[-8:]))
    if pause is not None and pause >= (_PAUSE_MS if has_ended else _LONG_PAUSE_MS):
        return "\n\n"
    if _TURN.match(line) or before.endswith(("♪", "♫", "]")) or (has_ended and pause is not None):
        return "\n"
    return space_between(before, line)
