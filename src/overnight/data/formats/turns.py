"""From turns as a file has them to a conversation that can be trained on. What is left out is counted."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from overnight.data.conversations import Conversation
from overnight.data.formats import notes
from overnight.data.formats.content import text_in
from overnight.data.formats.names import role_of
from overnight.data.formats.opened import Opened

_SURROGATE = re.compile("[\ud800-\udfff]")
# ChatGPT writes U+E200, a kind and its values, each after U+E202, and U+E201. U+E203 and U+E204 enclose what is cited.
_CITATION = re.compile(
    r"([ \t]*)(?:\ue200([^\ue200\ue201]*)\ue201|\ue200[\w\ue202]*|【[\d:]+†[^】]*】"
    r"|:?contentReference\[oaicite:\d+\]\{index=\d+\})|[\ue201-\ue206]"
)
_MARKED = re.compile("[\ud800-\udfff\ue200-\ue204†]")


class Turn(NamedTuple):
    speaker: str
    text: str
    learned: bool = True
    reasoning: str = ""


def conversation_of(file: Opened, place: str, turns: Iterable[Turn]) -> Conversation | None:
    """Return turns that begin with the user's, after any system prompt, and end with an answer."""
    messages: Conversation = []
    is_asked, thoughts = False, []
    for speaker, text, learned, reasoning in turns:
        role = role_of(speaker)
        if reasoning and role == "assistant":  # It may come in a message of its own, before the answer.
            thoughts.append(reasoning)
        if role == "tool":
            file.note(notes.TOOL_TURN)
        elif role is None:
            file.note(notes.UNKNOWN_ROLE, repr(speaker[:40]))
            file.tally.lost += len(text)
        elif not text.strip():
            if role != "system" and not reasoning:
                file.note(notes.EMPTY_TURN, place.lower())
        elif role == "assistant" and not is_asked:
            file.note(notes.UNPAIRED_TURN, place.lower())
            file.tally.lost += len(text)
        else:
            message: dict[str, Any] = {"role": role, "content": _cleaned(file, text)}
            if thoughts and role == "assistant":
                message["reasoning_content"] = _cleaned(file, "\n\n".join(thoughts))
            elif thoughts:
                file.note(notes.REASONING)
            if role == "assistant" and not learned:
                message["weight"] = 0
            file.tally.read += len(text) + sum(map(len, thoughts))
            is_asked, thoughts = is_asked or role == "user", []
            _add(file, place, messages, message)
    if thoughts:
        file.note(notes.REASONING)
    answers = [n for n, each in enumerate(messages) if each["role"] == "assistant" and "weight" not in each]
    end = answers[-1] + 1 if answers else 0
    is_flagged = end < len(messages) and any("weight" in each for each in messages[end:])
    if not answers:
        file.note(notes.NO_LEARNED_ANSWER if is_flagged else notes.NO_ANSWER, place.lower())
    elif end < len(messages):
        file.note(notes.UNPAIRED_TURN, place.lower(), len(messages) - end)
    if end < len(messages):
        size = sum(len(each["content"]) for each in messages[end:])
        file.tally.read -= size
        # What a flag rules out is no loss.
        file.tally.lost += 0 if is_flagged else size
    return messages[:end] or None


def _add(file: Opened, place: str, messages: Conversation, message: dict[str, Any]) -> None:
    """Turns of one role in a row are joined. An answer is learned whole or not at all."""
    if not messages or messages[-1]["role"] != message["role"]:
        messages.append(message)
    elif ("weight" in messages[-1]) != ("weight" in message):
        file.note(notes.MIXED_WEIGHTS, place.lower())
        if "weight" not in message:
            messages[-1] = message
    elif message["role"] != "system" or message != messages[-1]:  # A column may repeat the system prompt.
        for key in message.keys() & {"content", "reasoning_content"}:
            messages[-1][key] = "\n\n".join(filter(None, [messages[-1].get(key), message[key]]))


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


def _cleaned(file: Opened, text: str) -> str:
    if (text.isascii() or not _MARKED.search(text)) and "[oaicite:" not in text:
        return text
    text, count = _SURROGATE.subn("\N{REPLACEMENT CHARACTER}", text)
    if count:
        file.note(notes.SURROGATE)
    text, count = _CITATION.subn(_shown, text)
    if count:
        file.note(notes.CITATIONS)
    return text.strip() if count else text


def _shown(marker: re.Match[str]) -> str:
    """Return the words that a marker stands for in its sentence: a name, or a link's title. Most stand for none."""
    kind, *values = (marker[2] or "").split("\ue202")
    if values and kind.endswith("entity"):
        with suppress(ValueError, LookupError, TypeError):
            return marker[1] + json.loads(values[0])[1]
    return marker[1] + values[0] if values and kind in ("url", "link_title", "video") else ""
