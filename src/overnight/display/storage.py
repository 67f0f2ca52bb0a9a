"""The views of `list` and `clean`."""

from collections.abc import Iterator
from pathlib import Path

from overnight.display.blocks import Block, Table
from overnight.storage.cleaning import CleanResult
from overnight.storage.listing import CacheRow, Listing, RunRow
from overnight.units import format_amount, format_bytes, format_count, format_duration

_DAY = 86400


def listing(found: Listing) -> Iterator[Block]:
    if found.runs:
        yield Table(["Run", "Kind", "State", "Score", "Size", "Age"], list(map(_run_cells, found.runs)))
    else:
        yield "There are no runs here. To look elsewhere, name a folder."
    if found.caches:
        yield ""
        yield Table(["Cache", "State", "Tokens", "Size", "Age"], list(map(_cache_cells, found.caches)))
    yield ""
    yield from (row.note for row in found.runs if row.state == "damaged")
    yield from (row.note for row in found.caches if row.note)
    if found.runs or found.caches:
        yield f"Together they take {format_bytes(found.bytes)}. `overnight clean` shows what can go."
    if found.home_bytes >= 1e6:
        yield f"Downloads, extracted text and unfinished caches take {format_bytes(found.home_bytes)} in {found.home}"


def _run_cells(row: RunRow) -> list[str]:
    score = "-"
    if row.preference_accuracy is not None:
        score = f"{row.preference_accuracy:.0%} of pairs"
    elif row.quiz_accuracy is not None:
        score = f"{row.quiz_accuracy:.0%} of quiz"
    elif row.valid_bits_per_byte is not None:
        score = f"{row.valid_bits_per_byte:.3f} bpb"
    elif row.answers_asked:
        score = f"{row.answers_recalled:,} of {row.answers_asked:,} answers"
    state = row.note if row.state == "elsewhere" else row.state
    return [_short(row.path), row.kind, state, score, format_bytes(row.bytes), _age(row.age_seconds)]


def _cache_cells(row: CacheRow) -> list[str]:
    said = {"used": f"used by {format_amount(len(row.runs), 'run')}", "unused": "used by no known run"}
    state = said.get(row.state, row.state)
    tokens = "-" if row.tokens is None else format_count(row.tokens)
    return [_short(row.path), state, tokens, format_bytes(row.bytes), _age(row.age_seconds)]


def _short(path: str) -> str:
    return str(Path(path).relative_to(Path.cwd())) if Path(path).is_relative_to(Path.cwd()) else path


def _age(seconds: float) -> str:
    return format_amount(int(seconds // _DAY), "day") if seconds >= 2 * _DAY else format_duration(seconds)


def cleaned(result: CleanResult) -> Iterator[Block]:
    for each in result.kept:
        yield f"Kept {_short(each.path)}: {each.reason}."
    if result.removable:
        size = format_bytes(sum(each.bytes for each in result.removable))
        yield f"Nothing was removed. To free {size} without being asked, give --yes."
    else:
        yield (
            f"Freed {format_bytes(result.bytes_freed)}." if result.removed else "There is nothing to remove."
        )
