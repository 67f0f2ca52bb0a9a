"""The text in one JSON value: a string, or a list of its parts."""

from typing import Any

from overnight.data.formats import notes
from overnight.data.formats.opened import Opened

_BLOCKS = ("text", "input_text", "output_text", "paragraph")


def text_of(value: Any, file: Opened | None = None) -> str | None:
    """Return the text, or None if `value` is none. What was joined or dropped is noted on `file`.

    Telegram's spans, `["See ", {"type": "bold", "text": "this"}]`, are joined as they are. A list of
    strings, or of blocks such as OpenAI's `{"type": "text", "text": "..."}`, is joined as lines.
    """
    if isinstance(value, str):
        return value
    if not isinstance(value, list):
        return None
    if not all(isinstance(part, str) or (isinstance(part, dict) and "type" in part) for part in value):
        return None
    parts = [part for part in value if isinstance(part, str) or isinstance(part.get("text"), str)]
    if file and len(parts) < len(value):
        file.note(notes.PARTS_WITHOUT_TEXT, count=len(value) - len(parts))
    texts = [part if isinstance(part, str) else part["text"] for part in parts]
    has_spans = any(isinstance(part, dict) and part["type"] not in _BLOCKS for part in parts)
    if has_spans or len(texts) < 2:
        return "".join(texts)
    if file:
        file.note(notes.JOINED_LIST)
    return "".join(text if text.endswith("\n") else f"{text}\n" for text in texts[:-1]) + texts[-1]
