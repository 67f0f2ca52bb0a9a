"""Running heads and feet, and page numbers: the lines at a page's edges that stand apart from its text."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import chain, pairwise
from operator import attrgetter

from overnight.data.extraction.paragraphs import Line

_PAGE_NUMBER = re.compile(
    r"((?i:page|p\.|seite|página|pagina|стр\.) ?|第 ?)?[-–—\[(]? ?(\d{1,4}|(?=[ivxl])l?x{0,3}(ix|iv|v?i{0,3}))"
    r" ?[-–—\])页]?( ?(of|/|von|de|sur|di) ?\d{1,4})?"
)
_NUMBER = re.compile(r"\d{1,6}")
_MOST_ROWS = 3


def find_running_heads(pages: list[list[Line]], size: float) -> set[Line]:
    """Return the lines that nearby pages repeat in the same place, and bare page numbers."""
    margins = [list(_margin_rows(lines, size)) for lines in pages]
    keys = [
        {line: _keys(line, number, size) for rows in margin for row in rows for line in row}
        for number, margin in enumerate(margins)
    ]
    by_page = [set().union(*each.values()) for each in keys]
    repeated: set[Line] = set()
    for number, each in enumerate(keys):
        # Left and right pages may have different heads.
        nearby = set().union(*by_page[max(0, number - 2) : number], *by_page[number + 1 : number + 3])
        repeated.update(line for line in each if each[line] & nearby)
    # A head that only one page has stands where the others do.
    counts = Counter((round(line.y), round(line.size)) for line in repeated)
    places = {place for place, count in counts.items() if 2 * count > len(pages)}
    heads = repeated | {line for each in keys for line in each if (round(line.y), round(line.size)) in places}
    found: set[Line] = set()
    for rows in chain.from_iterable(margins):
        for row in rows:
            if not any(line in heads or _is_page_number(line, size) for line in row):
                break
            found.update(row)
    return found


def _is_page_number(line: Line, size: float) -> bool:
    return line.size < 1.25 * size and bool(_PAGE_NUMBER.fullmatch(line.text))


def _margin_rows(lines: list[Line], size: float) -> Iterator[list[list[Line]]]:
    """Yield the top rows and the bottom rows, outermost first, as far as the last gap among the first few."""
    downwards = sorted(lines, key=attrgetter("y"))
    middle = len(downwards) // 2
    steps = [b.y - a.y for a, b in pairwise(downwards[max(0, middle - 4) : middle + 5])]
    gap = max(1.3 * min([step for step in steps if step > size / 2] or [size]), 1.4 * size)
    for ordered in (downwards[:12], downwards[:-13:-1]):
        rows: list[list[Line]] = []
        apart = 0
        for line in ordered:
            step = abs(line.y - rows[-1][0].y) if rows else 0
            if rows and step < size / 2:
                rows[-1].append(line)
                continue
            if step > gap or (len(rows) == 1 and _PAGE_NUMBER.fullmatch(rows[0][0].text)):
                apart = len(rows)
            if len(rows) == _MOST_ROWS:
                break
            rows.append([line])
        else:
            apart = len(rows) if len(rows) < 3 else apart  # The page is nearly empty.
        yield rows[:apart]


def _keys(line: Line, page: int, size: float) -> set[Hashable]:
    """Return what the same head on another page would share: its text, or a number that counts the pages."""
    place, text = round(line.y), line.text
    keys: set[Hashable] = {(place, text)}
    # Poems or chapters of one page each have such numbers too, in larger type.
    if line.size < 1.05 * size and len(text) < 120:
        for found in _NUMBER.finditer(text):
            before, after = text[: found.start()], text[found.end() :]
            # A head that names the section changes, all but the number at one of its ends.
            is_at_end = before[-1:] + after[:1] == " " and not text.endswith(".")
            keys.add((place, int(found[0]) - page, None if is_at_end else (before, after)))
    return keys
