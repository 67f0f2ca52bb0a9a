"""What a cache was read from: the documents and tokens that each kind of file gave."""

from operator import itemgetter
from typing import Any

from overnight.config import Section
from overnight.units import format_amount

_KINDS_IN_A_LINE = 5


class KindCount(Section):
    kind: str  # A suffix such as ".txt", or "other".
    documents: int  # With those that went to validation.
    tokens: int  # For training. Where the capacity cuts the stream, more are read than the cache holds.


def with_shares(contents: list[KindCount]) -> list[dict[str, Any]]:
    """Return a row for each kind, largest first. The caches of a mixture may each have a count of it."""
    total, rows = max(sum(each.tokens for each in contents), 1), []
    for kind in dict.fromkeys(each.kind for each in contents):
        alike = [each for each in contents if each.kind == kind]
        documents, tokens = sum(each.documents for each in alike), sum(each.tokens for each in alike)
        rows.append({"kind": kind, "documents": documents, "tokens": tokens, "share": tokens / total})
    return sorted(rows, key=itemgetter("tokens"), reverse=True)


def summarize(contents: list[KindCount]) -> str:
    """Put the largest kinds in one line."""
    parts = [
        f"{each['kind']} {each['share']:.0%} ({format_amount(each['documents'], 'document')})"
        for each in with_shares(contents)
    ]
    if len(parts) > _KINDS_IN_A_LINE:
        parts[_KINDS_IN_A_LINE:] = [format_amount(len(parts) - _KINDS_IN_A_LINE, "more kind")]
    return ", ".join(parts)
