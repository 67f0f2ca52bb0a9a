"""Text from the blocks of a format that marks its paragraphs: Word and HTML."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Literal, NamedTuple

from overnight.data.extraction.paragraphs import SENTENCE_END, unwrap

_LONGEST_VERSE = 80
_WIDEST_CELL = 20  # In columns. Pages say 100 for a whole row.
_RUNS_ON = re.compile(r"[a-z]{2,}[ ,]|a [a-z]")


class Cell(NamedTuple):
    blocks: list["Block"]
    columns: int = 1
    rows: int = 1
    """A cell of 0 rows is the lower part of the one above, as Word stores that."""

    @property
    def text(self) -> str:
        return " ".join(word for block in self.blocks for word in block.text.split())


class Block(NamedTuple):
    """An empty paragraph ends a stanza, a list or a table."""

    text: str = ""
    kind: Literal["paragraph", "heading", "item", "row", "line"] = "paragraph"
    level: int = 0
    """The depth of a heading or an item, or 1 for a row that is marked as a header."""
    cells: tuple[Cell, ...] = ()


def join_blocks(blocks: Iterable[Block], as_markdown: bool = False) -> str:
    """Put a blank line between paragraphs, and none between items, rows, or lines of verse or code."""
    parts, blocks = [], _mended(blocks)
    blocks = _marked(blocks) if as_markdown else blocks
    for (kind, is_short), run in groupby(blocks, lambda each: (each.kind, _is_short(each))):
        texts = [block.text for block in run if block.text.strip() or kind == "line"]
        if is_short and _is_verse(texts):
            parts.append(unwrap("\n".join(texts)))  # Pasted text can have a paragraph for each wrapped line.
        else:
            parts.append(("\n" if kind in ("item", "row", "line") else "\n\n").join(texts).strip("\n"))
    return "\n\n".join(filter(None, parts))


def _marked(blocks: Iterable[Block]) -> Iterator[Block]:
    for is_table, run in groupby(blocks, lambda block: bool(block.cells)):
        if is_table:
            yield from _table(run)
            continue
        for block in run:
            if block.kind == "heading" and block.text:
                yield Block(" ".join(["#" * min(6, block.level), *block.text.split()]), "heading")
            else:
                yield block._replace(text="  " * block.level + block.text) if block.kind == "item" else block


def _table(rows: Iterable[Block]) -> Iterator[Block]:
    """Yield rows with a cell for every column, so that each stands under its header. A merged cell is repeated."""
    above: list[tuple[str, int]] = []  # Each text comes with the rows that it has yet to fill.
    for number, row in enumerate(rows):
        filled: list[tuple[str, int]] = []
        for cell in (*row.cells, Cell([], columns=0)):
            while len(filled) < len(above) and (spanning := above[len(filled)])[1] > 0:
                filled.append((spanning[0], spanning[1] - 1))
            text = above[len(filled)][0] if not cell.rows and len(filled) < len(above) else cell.text
            filled += [(text, cell.rows - 1)] * min(cell.columns, _WIDEST_CELL)
        above = filled
        yield Block("| " + " | ".join(text.replace("|", "\\|") for text, _ in filled) + " |", "row")
        if row.level and not number:
            yield Block("|---" * len(filled) + "|", "row")


def _mended(blocks: Iterable[Block]) -> list[Block]:
    """Join the paragraphs that a conversion from PDF has left broken in mid-sentence, at each page's end."""
    mended: list[Block] = []
    is_open, opened_at = False, 0
    for block in blocks:
        if is_open and block.kind == "paragraph" and _RUNS_ON.match(block.text):
            block = mended[opened_at]._replace(text=f"{mended[opened_at].text} {block.text}")
            del mended[opened_at:]
        if text := block.text:
            is_long = block.kind in ("paragraph", "item") and 120 < len(text) < 20_000
            is_open, opened_at = is_long and text[-1].isalpha(), len(mended)
        mended.append(block)
    return mended


def _is_short(block: Block) -> bool:
    return block.kind == "paragraph" and 0 < len(block.text) <= _LONGEST_VERSE and "\n" not in block.text


def _is_verse(lines: list[str]) -> bool:
    """Tell whether short paragraphs are the lines of a poem. Those of a dialogue are whole sentences."""
    sentences = sum(bool(SENTENCE_END.search(line[-8:])) for line in lines[:-1])
    return (len(lines) > 2 or lines[0].endswith((",", ";"))) and 2 * sentences <= len(lines) - 1


def table_row(cells: list[Cell], is_header: bool) -> list[Block]:
    """Put a row on one line, unless the table only lays out the page and its cells hold whole passages."""
    inner = [block for cell in cells for block in cell.blocks]
    filled = [
        texts for cell in cells if (texts := [block.text for block in cell.blocks if block.text.strip()])
    ]
    if len(filled) == 1 == len(filled[0]) < len(cells):  # Its other cells are empty, and the table goes on.
        return [block._replace(cells=tuple(cells)) for block in inner if block.text.strip()]
    if len(filled) < 2 or any(len(texts) > 1 and sum(map(len, texts)) > 300 for texts in filled):
        return inner
    return [Block(" | ".join(filter(None, (cell.text for cell in cells))), "row", is_header, tuple(cells))]
