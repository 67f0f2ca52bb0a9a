"""A row is one question with its answer and its source."""

import itertools
import json
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from overnight.data.tokenizer import Tokenizer

Kind = Literal["document", "original", "fallback", "declined", "general"]
_TURNS = (1, 2, 1, 3)
_TURN_TOKENS = 16  # A template takes up to so many.


@dataclass(frozen=True)
class Row:
    question: str
    answer: str
    kind: Kind
    """A passage's question is the teacher's (`document`), an FAQ's (`original`) or of its own words (`fallback`)."""
    source: str
    heading: str = ""
    passage: str = ""
    """The key of the passage that is the answer."""


def rows_text(rows: Iterable[Row]) -> str:
    return chats_text([row] for row in rows)


def chats_text(chats: Iterable[Sequence[Row]]) -> str:
    """Return JSON Lines, which `train` reads as conversations and `is_written_by_teacher` knows."""
    return "".join(json.dumps(_record(chat), ensure_ascii=False) + "\n" for chat in chats)


def as_chats(rows: Sequence[Row], tokenizer: Tokenizer, most_tokens: int, seed: int) -> list[list[Row]]:
    """Join rows at random. A model that saw only first turns would answer a second question as it did the first."""
    chats, turns = list[list[Row]](), itertools.cycle(_TURNS)
    left = room = 0
    for row in random.Random(seed).sample(rows, len(rows)):
        size = len(tokenizer.backend.encode(f"{row.question}\n{row.answer}")) + _TURN_TOKENS
        if not left or size > room:
            chats.append([])
            left, room = next(turns), most_tokens
        chats[-1].append(row)
        left, room = left - 1, room - size
    return [list(chat) for chat in dict.fromkeys(map(tuple, chats))]  # A repeated row may stand alone twice.


def _record(chat: Sequence[Row]) -> dict[str, object]:
    def listed(field: str) -> str:
        return "|".join(getattr(row, field) for row in chat)

    turns = (turn for row in chat for turn in (("user", row.question), ("assistant", row.answer)))
    messages = [{"role": role, "content": content} for role, content in turns]
    return {
        "messages": messages,
        "source": listed("source"),
        "topic": listed("heading"),
        "kind": listed("kind"),
    }
