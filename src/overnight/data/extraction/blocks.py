"""Text from the blocks of a format that marks its paragraphs: Word and HTML."""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import Literal, NamedTuple

from overnight.data.extraction.paragraphs import SENTENCE_END, unwrap

_LONGEST_VERSE = 80
_RUNS_ON = re.compile(r"[a-z]{2,}[ ,]|a [a-z]")


class Block(NamedTuple):
    """An empty paragraph ends a stanza, a list or a table."""

    text: str = ""
    kind: Literal["paragraph", "heading", "item", "row", "line"] = "paragraph"


def join_blocks(blocks: Iterable[Block]) -> str:
    """Put a blank line between paragraphs, and none between items, rows, or lines of verse or code."""
    parts = []
    for (kind, is_short), run in groupby(_mended(blocks), lambda each: (each.kind, _is_short(each))):
        texts = [block.text for block in run if block.text.strip() or kind == "line"]
        if is_short and _is_verse(texts):
            parts.append(unwrap("\n".join(texts)))  # Pasted text can have a paragraph for each wrapped line.
        else:
            parts.append(("\n" if kind in ("item", "row", "line") else "\n\n").join(texts).strip("\n"))
    return "\n\n".join(filter(None, parts))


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


def table_row(cells: list[list[Block]]) -> list[Block]:
    """Put a row on one line, unless the table only lays out the page and its cells hold whole passages."""
    filled = [texts for cell in cells if (texts := [block.text for block in cell if block.text.strip()])]
    if len(filled) < 2 or any(len(texts) > 1 and sum(map(len, texts)) > 300 for texts in filled):
        return [block for cell in cells for block in cell]
    return [Block(" | ".join(" ".join(" ".join(texts).split()) for texts in filled), "row")]
