"""The text in one value of a record or a message: a string, a list of its parts, or an object around it."""

import json
from typing import Any

from overnight.data.formats import notes
from overnight.data.formats.names import meaning_of
from overnight.data.formats.opened import Opened
from overnight.data.formats.structure import lowered, named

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


def text_in(file: Opened, content: Any) -> str:
    """Return a message's text. It may be absent, a number, a list of parts, or inside an object."""
    if isinstance(content, str):
        return content
    if isinstance(content, dict):
        if (inner := _inner(content)) is None and content and not named(lowered(content), "text"):
            file.note(notes.OBJECT)
            file.tally.lost += len(str(content))
        return text_in(file, inner)
    if isinstance(content, list):
        return text_of([_part(part) for part in content if part is not None], file) or ""
    if content is None or content != content:  # pandas writes an empty cell as NaN.
        return ""
    if isinstance(content, bool):
        return json.dumps(content)
    if isinstance(content, bytes):
        return content.decode()
    return str(content).removesuffix(".0") if isinstance(content, float) else str(content)


def _inner(value: dict[str, Any]) -> Any:
    fields = lowered(value)
    return next((fields[name] for name in named(fields, "text") if fields[name] is not None), None)


def _part(part: Any) -> Any:
    """Give a part's text the usual key. A picture's `value` is its address, and a tool's `content` its result."""
    if not isinstance(part, dict):
        return str(part)
    kind = str(lowered(part).get("type") or part.get("content_type") or "text").casefold()
    text = _inner(part) if "text" in kind else part.get("text")
    return {
        "type": "text" if "text" in kind else kind,
        "text": _inner(text) if isinstance(text, dict) else text,
    }


def thoughts_in(content: Any) -> tuple[Any, list[Any]]:
    """Return a message's content without its parts of reasoning, and their texts."""
    if not isinstance(content, list):
        return content, []
    said, thoughts = [], []
    for part in content:
        fields = lowered(part)
        if fields.get("thought") is True or meaning_of(str(fields.get("type"))) == "reasoning":
            thoughts.append(_inner(fields) or fields.get("thinking") or fields.get("reasoning"))
        else:
            said.append(part)
    return said, thoughts
