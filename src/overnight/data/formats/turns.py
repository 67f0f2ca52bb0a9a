"""From turns as a file has them to a conversation that can be trained on. What is left out is counted."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from overnight.data.conversations import Conversation
from overnight.data.formats import notes
from overnight.data.formats.json_text import text_of
from overnight.data.formats.opened import Opened

ROLES = {
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "ai"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function", "function_call", "function_response", "observation"), "tool"),
}
_SURROGATE = re.compile("[\ud800-\udfff]")


class Turn(NamedTuple):
    speaker: str
    text: str
    learned: bool = True


def text_in(file: Opened, content: Any) -> str:
    """Return a message's text. It may be absent, a number, or a list of parts."""
    if isinstance(content, dict):
        if content and content.keys().isdisjoint(("parts", "text")):
            file.note(notes.OBJECT)
        return text_in(file, content.get("parts", content.get("text")))
    if isinstance(content, list):
        given = (part for part in content if part is not None)
        parts = [{"type": "text"} | part if isinstance(part, dict) else str(part) for part in given]
        return text_of(parts, file) or ""
    if content is None or content != content:  # pandas writes an empty cell as NaN.
        return ""
    if isinstance(content, bytes):
        return content.decode()
    return str(content).removesuffix(".0") if isinstance(content, float) else str(content)


def conversation_of(file: Opened, place: str, turns: Iterable[Turn]) -> Conversation | None:
    """Return turns that begin with the user's, after any system prompt, and end with an answer."""
    messages: Conversation = []
    for speaker, text, learned in turns:
        role = ROLES.get(speaker.strip().casefold())
        if role == "tool":
            file.note(notes.TOOL_TURN)
        elif role is None:
            file.note(notes.UNKNOWN_ROLE, repr(speaker[:40]))
        elif not text.strip():
            if role != "system":
                file.note(notes.EMPTY_TURN, place.lower())
        elif role == "assistant" and not any(message["role"] == "user" for message in messages):
            file.note(notes.UNPAIRED_TURN, place.lower())
        else:
            message: dict[str, Any] = {"role": role, "content": _whole_characters(file, text)}
            _add(
                file, place, messages, message if learned or role != "assistant" else message | {"weight": 0}
            )
    answers = [n for n, each in enumerate(messages) if each["role"] == "assistant" and "weight" not in each]
    if not answers:
        file.note(notes.NO_ANSWER, place.lower())
        return None
    if unanswered := len(messages) - answers[-1] - 1:
        file.note(notes.UNPAIRED_TURN, place.lower(), unanswered)
    return messages[: answers[-1] + 1]


def _add(file: Opened, place: str, messages: Conversation, message: dict[str, Any]) -> None:
    """Turns of one role in a row are joined. An answer is learned whole or not at all."""
    if not messages or messages[-1]["role"] != message["role"]:
        messages.append(message)
    elif ("weight" in messages[-1]) != ("weight" in message):
        file.note(notes.MIXED_WEIGHTS, place.lower())
        if "weight" not in message:
            messages[-1] = message
    elif message["role"] != "system" or message != messages[-1]:  # A column may repeat the system prompt.
        messages[-1]["content"] += "\n\n" + message["content"]


def chatgpt_turns(file: Opened, export: dict[str, Any]) -> Iterator[Turn]:
    """Walk up the tree from the node that was last shown, so that answers since regenerated stay out."""
    nodes, name, path = dict(export["mapping"]), export["current_node"], []
    while isinstance(name, str) and isinstance(node := nodes.pop(name, None), dict):
        path.append(node.get("message"))
        name = node.get("parent")
    for message in reversed(path):
        match message:
            case {"metadata": {"is_visually_hidden_from_conversation": True}}:
                pass
            case {"author": {"role": str(role)}, "content": {"parts": list(parts)}, **rest}:
                is_call = rest.get("recipient") not in ("all", None)
                yield Turn("tool" if is_call else role, text_in(file, parts))
            case {"content": _}:  # Code, search results and the model's thoughts.
                yield Turn("tool", "")


def _whole_characters(file: Opened, text: str) -> str:
    whole, count = _SURROGATE.subn("\N{REPLACEMENT CHARACTER}", text)
    if count:
        file.note(notes.SURROGATE)
    return whole
