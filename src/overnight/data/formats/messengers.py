"""The logs that WhatsApp, Telegram and Discord export, as conversations in which one person is the assistant."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any

from overnight.data.formats import notes
from overnight.data.formats.columns import NoTextColumn
from overnight.data.formats.content import text_in
from overnight.data.formats.delimited import text_lines
from overnight.data.formats.names import normalized
from overnight.data.formats.opened import Opened
from overnight.data.formats.rows import cut
from overnight.data.formats.structure import Record, lowered, named
from overnight.data.formats.turns import Turn

_TYPED = ("message", "text", "default", "generic", "reply", "incoming", "outgoing", "0", "19")
# Dates and times follow the phone's locale. `[date, time] ` is iOS, and `date, time - ` Android.
_DATE = r"\d{1,4}[./-] ?\d{1,2}[./-] ?\d{1,4}\.?"
_TIME = r"(?:[^\W\d]{1,4}\s?)?\d{1,2}[:.]\d\d(?:[:.]\d\d)?(?:\s?[^\W\d]{1,8}\.?(?:\s?[mM]\.)?)?"
_STAMP = rf"(?:{_DATE}[,،]?\s(?:à\s)?{_TIME}|{_TIME},?\s{_DATE})"
_WHATSAPP_LINE = re.compile(rf"[\u200e\u200f]?(?:\[{_STAMP}\]|{_STAMP}\s[-–])\s(?:([^:\n]{{1,80}}?)\s?:\s)?")
# Android writes some notices as if the person had typed them, so only their words tell. A full stop may follow.
_NOTICES = (
    # A message was deleted.
    r"this message was deleted|you deleted this message|se eliminó este mensaje|eliminaste este mensaje",
    r"este mensaje fue eliminado|diese nachricht wurde gelöscht|du hast diese nachricht gelöscht",
    r"ce message a été supprimé|vous avez supprimé ce message|(esta )?mensagem (foi )?(apagada|eliminada)",
    r"(você )?apagou esta mensagem|questo messaggio è stato eliminato|hai eliminato questo messaggio",
    r"dit bericht is verwijderd|(je hebt|u hebt|u heeft) dit bericht verwijderd|bu mesaj silindi|bu mesajı sildiniz",
    r"(это|данное) сообщение удалено|вы удалили (это|данное) сообщение|pesan ini (telah )?dihapus",
    r"anda (telah )?menghapus pesan ini|ta wiadomość została usunięta|usun(ąłeś|ęłaś|ięto) tę wiadomość",
    r"تم حذف هذه الرسالة|(لقد )?حذفت هذه الرسالة",
    r"(此|这条)消息已被?删除|[你您]删除了此消息|このメッセージは削除されました",
    # A call was missed.
    r"missed (group )?(voice|video) call|(video)?llamada( de (voz|video))?( grupal)? perdida",
    r"verpasster (gruppen-?)?(sprach|video)anruf|appel (vocal|vidéo)( de groupe)? manqué",
    r"(chamada|ligação) de (voz|vídeo) (perdida|não atendida)|(chiamata vocale|videochiamata) persa",
    r"gemiste? (spraak|video)(oproep|gesprek)|пропущенный (аудио|видео)звонок|cevapsız (sesli|görüntülü) arama",
    r"panggilan (suara|video) tak terjawab|nieodebrane połączenie (głosowe|wideo)|مكالمة (صوتية|فيديو) فائتة",
    r"未接(语音|视频)通话|未接(語音|視訊)通話",
    # A message has not arrived, or is a place.
    r"(waiting for this message|esperando (este|el) mensaje|warte auf diese nachricht)(\. .{1,40})?",
    r"live location shared|live-standort (wird )?geteilt|ubicación en tiempo real compartida",
    r"\w+ ?: https://maps\.google\.com/\?q=[-\d.,]+",
)
# Whatever the language, iOS marks what it wrote itself with U+200E, and Android puts most in angle brackets.
_NOT_TYPED = re.compile(
    r"\u200e.*|<[^<>\n]{1,60}>|null|(image|video|audio|sticker|GIF|document) omitted|.* • .* \u200e\w+ \w+"
    r"|.*\.\w{2,4} \u200e\w+ \w+|\u200e?[^\W\da-z]{4,} ?:\n.+(\n\u200e?[^\W\da-z]{4,} ?: .*\(.*\d.*\))+"  # A poll.
    rf"|(?i:{'|'.join(_NOTICES)})[.。]?"
)
_FILE = (
    r"(?:[A-Z]{3}-\d{8}-WA\d+\S*|\u200e.+\.\w{2,5}) \([^()\n]{1,30}\)|.+\.\w{2,5} \((?i:[^()\n]{0,12}"
    r"(?:attached|adjunto|angehängt|joint|anexado|allegato|bijgevoegd|terlampir|ekli|добавлен|załączniku))\)"
)
# Android writes these above a caption, and iOS after it.
_ATTACHMENT = re.compile(
    rf"\A(<\w+( [\w'’]+){{1,4}}>\n|({_FILE})(\n|\Z))|\s\u200e(<[^<>]{{1,80}}>|\w+ \w+)\Z"
)
# A typed <tag> is no sentence.
_EDITED = re.compile(
    r"\s?\u200e?<(?:[^\W\da-z]\w*(?: [\w'’]+){3,6}\.?"
    r"|(?=[^<>]*(?i:\bedit|diedit|modifi|düzenlen|измен|edytow|编辑|編[輯集]))"
    r"(?:\w+(?: [\w'’]+)+|[^ -~]+)\.?)>$"
)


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
        if attachments and text:
            file.note(notes.PARTS_WITHOUT_TEXT, count=attachments)
        turns.append(Turn(speaker, text))
    return turns if any(turn.speaker for turn in turns) else None


def is_whatsapp(file: Opened) -> bool:
    """Look at the start alone."""
    lines = next(file.chunks())[:4000].splitlines()
    return sum(bool((start := _WHATSAPP_LINE.match(line)) and start[1]) for line in lines[:12]) >= 2


def is_talk(rows: list[Any]) -> bool:
    """Tell a log from a table of posts, which has authors and texts too."""
    first = lowered(rows[0])
    speakers = {str(lowered(row).get(key)) for row in rows for key in _speaker_keys(first)[:1]}
    is_ordered = named(first, "time") or named(first, "group") or first.keys() & {"role", "speaker"}
    return bool(is_ordered) and len(speakers) <= max(2, len(rows) / 2)


def _speaker_keys(fields: Record) -> list[str]:
    return named(fields, "speaker") + named(fields, "asker")


def log_of(file: Opened, rows: Iterable[Record]) -> list[Turn]:
    turns = []
    for fields in rows:
        speaker = next(filter(None, map(fields.get, _speaker_keys(fields))), "")
        if isinstance(speaker, dict):
            names = [str(speaker[key]) for key in ("nickname", "name", "username") if speaker.get(key)]
            speaker = next((name for name in names if _is_assistant(file, name)), [*names, ""][0])
        # Discord writes the notice of a call or a pin as if someone had typed it, and Slack that of a newcomer.
        is_typed = normalized(str(fields.get("type") or "text")) in _TYPED and not fields.get("subtype")
        said = [str(speaker), text_in(file, fields) if is_typed and named(fields, "text") else ""]
        if fields.keys() >= {"sender_name", "timestamp_ms"}:  # Meta's exports escape each byte of UTF-8.
            with suppress(UnicodeError):
                said = [each.encode("latin-1").decode() for each in said]
        turns.append(Turn(said[0], said[1]))
    return turns


def split_logs(file: Opened, logs: list[list[Turn]]) -> Iterator[list[Turn]]:
    """Yield short conversations. Everyone but the assistant is the user, and messages in a row are one turn."""
    speakers = Counter(_plain(turn.speaker) for log in logs for turn in log if turn.speaker and turn.text)
    if not any(_is_assistant(file, name) for name in speakers):
        names = ", ".join(f"{name[:40]!r} ({count:,})" for name, count in speakers.most_common(8)) or "nobody"
        problem = f"Nobody is called {file.assistant!r} in" if file.assistant else "A messenger's log is in"
        raise NoTextColumn(
            f"{problem} {file.name}. Its messages are by {names}.",
            "Say whom to imitate, with --assistant NAME. For a table's bare text, name its column with --text-field.",
        )
    file.note(notes.MESSENGER, repr(file.assistant))
    for log in logs:
        typed = [turn for turn in log if turn.speaker and turn.text.strip()]
        file.note(notes.NOT_TYPED, count=len(log) - len(typed))
        runs = groupby(typed, lambda turn: "assistant" if _is_assistant(file, turn.speaker) else "user")
        yield from cut(Turn(role, "\n".join(turn.text for turn in run)) for role, run in runs)


def _plain(name: str) -> str:
    """WhatsApp wraps names in marks of direction, and puts a tilde before a stranger's."""
    name = unicodedata.normalize("NFC", name)
    return " ".join(re.sub("[\u200e\u200f\u202a-\u202e]", "", name).lstrip("~").split())


def _is_assistant(file: Opened, name: str) -> bool:
    return file.assistant is not None and _plain(name).casefold() == _plain(file.assistant).casefold()
