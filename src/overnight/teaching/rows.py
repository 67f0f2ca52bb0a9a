"""A row is one question with its answer and its source."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Kind = Literal["document", "original", "fallback", "declined", "general"]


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
    """Return JSON Lines, which `train` reads as conversations and `is_written_by_teacher` knows."""
    return "".join(json.dumps(_record(row), ensure_ascii=False) + "\n" for row in rows)


def _record(row: Row) -> dict[str, object]:
    messages = [{"role": "user", "content": row.question}, {"role": "assistant", "content": row.answer}]
    return {"messages": messages, "source": row.source, "topic": row.heading, "kind": row.kind}
