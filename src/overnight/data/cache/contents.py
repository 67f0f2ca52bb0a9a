"""What a cache was read from: the documents and tokens that each kind of file gave."""

from typing import Any

from overnight.config import Section
from overnight.units import format_amount

_KINDS_IN_A_LINE = 5


class KindCount(Section):
    kind: str  # A suffix such as ".txt", or "other".
    documents: int  # With those that went to validation.
    tokens: int  # For training. Where the capacity cuts the stream, more are read than the cache holds.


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
