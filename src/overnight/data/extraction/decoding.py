"""Bytes into text, by what a file declares. No charset is detected."""

import codecs
import re
from contextlib import suppress

from overnight.data.extraction.faults import ENCODING, MAX_UNPACKED_BYTES, Unreadable, require_small
from overnight.data.formats.opened import Opened

_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    **dict.fromkeys(
        (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"
    ),  # The first begins as UTF-16's does.
    **dict.fromkeys((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
}
# Browsers and mail programs mean these supersets by the labels, as the WHATWG Encoding Standard records.
_SUPERSETS = {
    **{"iso8859-1": "cp1252", "iso8859-9": "cp1254", "tis-620": "cp874", "windows-874": "cp874"},
    **{"gb2312": "gb18030", "gbk": "gb18030", "x-gbk": "gb18030", "big5": "cp950", "euc_kr": "cp949"},
    **{"shift_jis": "cp932", "x-sjis": "cp932", "windows-31j": "cp932", "iso-8859-8-i": "iso8859-8"},
}
_DECLARATION = re.compile(
    rb"""<!--.*?(?:-->|\Z)|<(?:meta\s[^<>]*?charset|\?xml\s[^<>]*?encoding)\s*=\s*["']?\s*([\w:.-]+)""",
    re.I | re.S,
)
_HEAD_BYTES = 1 << 16


def read_all(file: Opened) -> bytes:
    content = file.decompressed().read(MAX_UNPACKED_BYTES + 1)
    require_small(len(content))
    return content


def decode(content: bytes, declared: str | None, default: str) -> str:
    """Decode by the byte-order mark, else by the declared charset, else by `default`."""
    marked = next((name for mark, name in _MARKS.items() if content.startswith(mark)), None)
    encoding = marked or (declared and _codec(declared)) or default
    try:
        text = content.decode(encoding)
    except UnicodeError:
        raise Unreadable(ENCODING, f"not {encoding.upper()}") from None
    except LookupError:
        raise Unreadable(ENCODING, f"the charset {encoding!r} is unknown") from None
    if text.count("\0", 0, 512) > 1:  # Binary, or UTF-16 without its mark.
        raise Unreadable(ENCODING, f"not {encoding.upper()}")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def declared_in_markup(content: bytes) -> str | None:
    """Return the charset in a page's `meta` or XML declaration."""
    label = next(filter(None, _DECLARATION.findall(content[:_HEAD_BYTES])), b"").decode()
    # What can be read as ASCII is not UTF-16, whatever it says.
    return "utf-8" if label.lower().startswith(("utf-16", "unicode")) else label or None


def _codec(label: str) -> str | None:
    name = label.strip().lower()
    with suppress(LookupError, ValueError):
        name = codecs.lookup(name).name
    # These say nothing of the bytes over 127.
    return None if name in ("ascii", "unknown-8bit", "x-unknown") else _SUPERSETS.get(name, name)
