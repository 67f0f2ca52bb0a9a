"""SubRip, WebVTT and SubStation subtitles, as running speech."""

import html
import re
import string
from collections.abc import Iterator

import pysubs2

from overnight.data.extraction.decoding import decode, read_all
from overnight.data.extraction.faults import DAMAGED, UNREACHED, Unreadable, letters, require_most
from overnight.data.extraction.paragraphs import SENTENCE_END, space_between
from overnight.data.formats import notes
from overnight.data.formats.opened import Opened

_WORD_TIME = re.compile(r"<[\d:.]+>")
_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?[^\S\n]+([^<>\n]*)>")
_VOICE_MARK = "\ufdd0"  # It stands on both sides of a voice's name, which pysubs2 would drop.
_READING = re.compile(r"<rt>([^<>]*)</rt>")
# pysubs2 takes all in braces or angle brackets for styling.
_NO_STYLE = re.compile(r"\{(?!\\|\w:)|<(?!/? *(?:[biuscv]|font|ruby|rt|lang|span|em|strong)\b)", re.I)
_TIMES = re.compile(r"^.*\d[,.]\d+ *-+> *\d", re.M)
_TURN = re.compile(r"[-–—♪♫]|>>|[^\W\d_a-z][\w .,'()-]{0,30}(: |：)|\[[^\]]*\]|[(（][^)）]*[)）](:|$)")
_INSTANT_MS, _PAUSE_MS, _LONG_PAUSE_MS = 50, 2000, 10_000


def read(file: Opened) -> Iterator[str]:
    text, beside = _cues(decode(read_all(file), None, file.encoding))
    try:
        events = pysubs2.SSAFile.from_string(text) if text.strip() else pysubs2.SSAFile()
    except pysubs2.FormatAutodetectionError:
        raise Unreadable(DAMAGED, "it has no cues") from None
    # A transcript names its speakers. SubStation's names are notes that no viewer sees.
    shows_names = len(set(text.split(_VOICE_MARK)[1::2])) > 1
    pieces: list[str] = []
    shown: list[tuple[str, str]] = []
    end, speaker = 0, ""
    for event in sorted(event for event in events if event.is_text):
        lines = list(_lines(event))
        pause = event.start - end
        # Automatic captions roll: each cue begins with the last line of the one before, if only for an instant.
        is_repeat = lines[:1] == shown[-1:] and (len(lines) > 1 or event.duration < _INSTANT_MS)
        is_layer = pause < 0 and lines == shown  # Styled subtitles draw one text several times.
        fresh = [] if is_layer else lines[1:] if is_repeat and pause <= 0 else lines
        file.note(notes.ROLLING_CAPTIONS, count=len(lines) - len(fresh))
        for number, (voice, line) in enumerate(fresh):
            separator = _separator(pieces[-1], line, None if number else pause) if pieces else ""
            if voice and voice != speaker:
                speaker = voice
                separator = "\n" if pieces and "\n" not in separator else separator
                line = f"{voice}: {line}" if shows_names and not line.startswith(f"{voice}:") else line
            pieces += [separator, line]
        if lines:
            shown, end = lines, max(end, event.end)
    remarks = sum(letters(event.plaintext) for event in events if event.is_comment)
    file.note(notes.BESIDE_CUES, count=beside + remarks)
    require_most(text := "".join(pieces), beside, UNREACHED)
    yield text


def _cues(text: str) -> tuple[str, int]:
    """Return the text for pysubs2, and the count of the characters that are no part of any cue."""
    if not (first := _TIMES.search(text)) or "[Events]" in text:
        return text, 0
    beside = _READING.findall(text)
    if is_webvtt := text.lstrip().startswith("WEBVTT"):
        # pysubs2 would add a cue's name, and any notes and styles, to the cue before.
        cues = []
        for block in _WORD_TIME.sub("", text.lstrip().removeprefix("WEBVTT")).split("\n\n"):
            name, arrow, rest = block.partition("-->")
            if arrow:
                cues.append(name.rpartition("\n")[2] + arrow + rest)
            elif not name.lstrip().startswith(("STYLE", "REGION", "Kind:")):
                beside.append(name.lstrip().removeprefix("NOTE"))
        text = "\n\n".join(cues)
    else:
        beside.append(text[: first.start()].rstrip().rstrip(string.digits))
    text = _VOICE.sub(f"{_VOICE_MARK}\\1{_VOICE_MARK}", re.sub(r"(?i)<br ?/?>", "\n", _READING.sub("", text)))
    text = _NO_STYLE.sub(lambda found: f"&#{ord(found[0])};", text)
    return "WEBVTT\n\n" * is_webvtt + text, letters("".join(beside))


def _lines(event: pysubs2.SSAEvent) -> Iterator[tuple[str, str]]:
    """Yield each line of a cue after its speaker, if the file names one."""
    spans = [event.name, *html.unescape(event.plaintext).split(_VOICE_MARK)]
    for voice, span in zip(spans[::2], spans[1::2], strict=False):
        yield from (
            (" ".join(voice.split()), " ".join(line.split())) for line in span.split("\n") if line.strip()
        )


def _separator(before: str, line: str, pause: int | None) -> str:
    """Return what stands before a line. `pause` is the silence before its cue, and None inside a cue."""
    has_ended = bool(SENTENCE_END.search(before[-8:]))
    if pause is not None and pause >= (_PAUSE_MS if has_ended else _LONG_PAUSE_MS):
        return "\n\n"
    if _TURN.match(line) or before.endswith(("♪", "♫", "]")) or (has_ended and pause is not None):
        return "\n"
    return space_between(before, line)
