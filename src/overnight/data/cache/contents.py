"""What a cache was read from: the documents and tokens that each kind of file gave."""

from typing import Any

from overnight.config import Section
from overnight.units import format_amount

_KINDS_IN_A_LINE = 5


class KindCount(Section):
    kind: str  # A suffix such as ".txt", or "other".
    documents: int  # With those that went to validation.
    tokens: int  # For training. Where the capacity cuts the stream, more are read than the cache holds.


class ContentsCounter:
    """Counts while the text is encoded. `counts` is JSON, so that an interrupted build can resume."""

    def __init__(self, counts: dict[str, list[int]]) -> None:
        self.counts = counts

    def add(self, kind: str, documents: int, tokens: int, training_documents: int) -> None:
        before = self.counts.get(kind, [0, 0, 0])
        self.counts[kind] = [
            a + b for a, b in zip(before, [documents, tokens, training_documents], strict=True)
        ]

    def records(self, *, ends_documents: bool) -> list[KindCount]:
        """Return the counts, largest first. With `ends_documents`, each document has an end token too."""
        records = [
            KindCount(kind=kind, documents=documents, tokens=tokens + (trained if ends_documents else 0))
            for kind, (documents, tokens, trained) in self.counts.items()
        ]
        return sorted(records, key=lambda record: (-record.tokens, record.kind))


def with_shares(contents: list[KindCount]) -> list[dict[str, Any]]:
    total = max(sum(each.tokens for each in contents), 1)
    return [each.model_dump() | {"share": each.tokens / total} for each in contents]


def summarize(contents: list[KindCount]) -> str:
    """Put the largest kinds in one line."""
    parts = [
        f"{each['kind']} {each['share']:.0%} ({format_amount(each['documents'], 'document')})"
        for each in with_shares(contents)
    ]
    if len(parts) > _KINDS_IN_A_LINE:
        parts[_KINDS_IN_A_LINE:] = [format_amount(len(parts) - _KINDS_IN_A_LINE, "more kind")]
    return ", ".join(parts)
