"""A conversation travels as one document, whose text is its messages in JSON.

So it is counted, compared, shuffled and cached like any other, and only the reader and the encoder know it.
"""

import hashlib
import json
from typing import Any

# Messages with `role` and `content`. An answer may have `reasoning_content`, and one of `weight` 0 is not learned.
# In a preference pair, the last answer is the chosen one, and holds the other message under `rejected`.
Conversation = list[dict[str, Any]]

_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def as_document(conversation: Conversation) -> bytes:
    return _ENCODER.encode(conversation).encode()


def from_document(text: bytes | str) -> Conversation:
    return json.loads(text)


def as_pair(chosen: Conversation, rejected: dict[str, Any]) -> Conversation:
    prompt = [each | {"weight": 0} if each["role"] == "assistant" else each for each in chosen[:-1]]
    return [*prompt, chosen[-1] | {"rejected": rejected}]


def sides(pair: Conversation) -> tuple[Conversation, Conversation]:
    """Return the conversation with its chosen answer, and with its rejected one."""
    last = dict(pair[-1])
    rejected = last.pop("rejected")
    return [*pair[:-1], last], [*pair[:-1], rejected]


def _messages(text: bytes) -> Conversation:
    messages = from_document(text)
    return messages + [each["rejected"] for each in messages[-1:] if "rejected" in each]


def said(text: bytes) -> bytes:
    """Return the words of the user and the assistant in a document."""
    turns = (message["content"] for message in _messages(text) if message["role"] != "system")
    return "\n\n".join(turns).encode()


def answers(text: bytes) -> bytes:
    return "\n".join(each["content"] for each in from_document(text) if each["role"] == "assistant").encode()


def questions(text: bytes) -> str:
    return " ".join(each["content"] for each in from_document(text) if each["role"] != "assistant")


def as_prose(text: bytes) -> bytes:
    """Return a document as a template would roughly write it."""
    return "".join(map(_prose_of, _messages(text))).encode()


def _prose_of(message: dict[str, Any]) -> str:
    thought = f"<think>\n{message['reasoning_content']}\n</think>\n" if "reasoning_content" in message else ""
    return f"{message['role']}\n{thought}{message['content']}\n"


def opening(conversation: Conversation) -> Conversation:
    """Return the messages before the first answer."""
    return conversation[: [message["role"] for message in conversation].index("assistant")]


def prompt_digest(conversation: Conversation) -> int:
    """Hash the user's first message, whatever its letter case and spacing."""
    prompt = next(message["content"] for message in conversation if message["role"] == "user")
    return int.from_bytes(hashlib.sha256(" ".join(prompt.casefold().split()).encode()).digest()[:8], "big")
