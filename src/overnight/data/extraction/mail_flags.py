"""The marks with which mail programs keep deleted mail, spam and drafts among the rest."""

import re
from email.errors import HeaderParseError
from email.header import decode_header, make_header
from email.message import Message

from overnight.data.formats.kinds import MAILDIR_FLAGS

# Gmail's labels and the folders of mail programs are named in their user's language.
_DISCARDED = re.compile(
    r"""spam|junk(\ e-?mail|\ mail|-e-mail)?|bulk(\ mail)?|trash|bin|deleted(\ items|\ messages)?|drafts?
    |papierkorb|entw(urf|ürfe)|gelöschte\ (elemente|objekte)|corbeille|brouillons?|(courrier\ )?indésirables?
    |éléments\ supprimés|papelera|borrador(es)?|correo\ no\ deseado|elementos\ eliminados|cestino|bozz[ae]
    |posta\ indesiderata|lixeira|lixo|rascunhos?|prullenbak|concepten|kosz|wersje\ robocze|papperskorg(en)?
    |skräppost|utkast|papirkurv|kladder|roskakori|roskaposti|luonnokset|koš|koncepty|çöp\ kutusu|taslaklar
    |спам|корзина|кошик|черновики?|чернетки|ゴミ箱|迷惑メール|下書き|휴지통|스팸함?|임시보관함
    |垃圾邮件|垃圾郵件|已删除邮件|垃圾桶|草稿箱?""",
    re.X,
)
_LABELS = ("x-gmail-labels", "x-gm-labels", "x-mozilla-keys", "x-keywords")
# Of each header that holds hexadecimal flags, the bits that mean deleted, junk or draft.
_BITS = {"x-mozilla-status": 0x8, "x-mozilla-status2": 0x200000, "x-evolution": 0x86}
_MARKS = {
    "x-status": "[DT]",
    "status": "^[RO]*D[RO]*$",
    "x-spam-flag": "(?i)^yes",
    "x-spam-status": "(?i)^yes",
    "x-unsent": "^1",
    "x-imap": r"^\d+ \d+",  # The message in which an IMAP server keeps its own data.
}
_APPLE_FLAGS = re.compile(rb"<key>flags</key>\s*<integer>(\d+)<")
_APPLE_BITS = 1 << 1 | 1 << 6 | 1 << 24
_TELLING = {*_LABELS, *_BITS, *_MARKS}


def is_discarded(message: Message) -> bool:
    headers = ((name.lower(), value) for name, value in message.raw_items())
    return any(_discards(name, value.strip()) for name, value in headers if name in _TELLING)


def is_discarded_file(name: str, apple_properties: bytes) -> bool:
    """Tell from what lies beside a message: its name in a Maildir, or the properties at the end of an .emlx file."""
    maildir, apple = MAILDIR_FLAGS.search(name), _APPLE_FLAGS.search(apple_properties)
    return bool((maildir and {"T", "D"} & set(maildir[1])) or (apple and int(apple[1]) & _APPLE_BITS))


def is_discarded_folder(name: str) -> bool:
    return bool(_DISCARDED.fullmatch(re.sub(r"\.(mbox|mbx|sbd)(\.\w+)?$", "", name.lower())))


def header_text(value: str) -> str:
    """Decode a header, whether it has encoded words or bare UTF-8."""
    text = " ".join(value.encode(errors="surrogateescape").decode(errors="replace").split())
    try:
        return str(make_header(decode_header(text))) if "=?" in text else text
    except (HeaderParseError, LookupError, UnicodeError):
        return text


def _discards(name: str, value: str) -> bool:
    if name in _BITS:
        flags = re.fullmatch(r"(?:\w+-)?([\da-fA-F]+)(;.*)?", value, re.S)
        return bool(flags and int(flags[1], 16) & _BITS[name])
    if name in _MARKS:
        return bool(re.search(_MARKS[name], value))
    labels = re.split("," if name == "x-gmail-labels" else "[, ]", header_text(value).lower())
    return any(_DISCARDED.fullmatch(label.strip(' "\\$')) for label in labels)
