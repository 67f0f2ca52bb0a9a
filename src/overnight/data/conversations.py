"""A conversation travels as one document, whose text is its messages in JSON.

So it is counted, compared, shuffled and cached like any other, and only the reader and the encoder know it.
"""

import hashlib
import json
from typing import Any

# Messages with `role` and `content`. An answer may have `reasoning_content`, and one of `weight` 0 is not learned.
Conversation = list[dict[str, Any]]

_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def as_document(conversation: Conversation) -> bytes:
    return _ENCODER.encode(conversation).encode()


def from_document(text: bytes | str) -> Conversation:
    return json.loads(text)


def said(text: bytes) -> bytes:
    """Return the words of the user and the assistant in a document."""
    turns = (message["content"] for message in from_document(text) if message["role"] != "system")
    return "\n\n".join(turns).encode()


def opening(conversation: Conversation) -> Conversation:
    """Return the messages before the first answer."""
    return conversation[: [message["role"] for message in conversation].index("assistant")]


def prompt_digest(conversation: Conversation) -> int:
    """Hash the user's first message, whatever its letter case and spacing."""
    prompt = next(message["content"] for message in conversation if message["role"] == "user")
    return int.from_bytes(hashlib.sha256(" ".join(prompt.casefold().split()).encode()).digest()[:8], "big")
