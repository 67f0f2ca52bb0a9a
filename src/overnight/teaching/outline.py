"""The headings, paragraphs, lists, tables and code of a text, whether Markdown marks them or only their shape does."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Literal

from overnight.data.extraction.paragraphs import SENTENCE_END, space_between
from overnight.teaching.words import count_words

_FENCE = re.compile(r"```+(?=[^`]*$)|~~~(?=\w*$)")
_HEADING = re.compile(r"(#{1,6}) +(?=\S)")
_RULE = re.compile(r"([-=~*_^])( ?\1){2,}")
_TABLE_RULE = re.compile(r"(?=.*\|)(?=.*-)[-:|+ ]+")
_ITEM = re.compile(r"([-–*+] |[•◦▪■●○‣➢►✓・]|\(?(?:\d{1,3}|[a-z])[.)] |\d{1,3}、)\s*(?=\S)")
_COLUMN_GAP = re.compile(r"(?<=[^\s.,:;!?]) {2,}")
_NUMBERING = re.compile(r"^(\w+ )?\d{1,2}(\.\d{1,2})*[.:)]? ")
_FIELD = re.compile(r"[^\W\d][\w /-]{0,30}(: |：)\S")
_QUESTION_LABEL, _ANSWER_LABEL = re.compile(r"^(Q|Question)[:.] +"), re.compile(r"^(A|Answer): +")
_BOLD = re.compile(r"(\*\*|(?<!\w)\*)(?=[^\s*])([^*\n]{1,300})(?<=\S)\1")
_LINK = re.compile(r"!?\[([^\[\]\n]{0,300})\]\(([^()\s]{0,500})[^()\n]{0,100}\)")
_WRAPPED_COLUMNS = 45
_HEADING_WORDS, _LABEL_WORDS, _QUESTION_WORDS = 10, 5, 25
_LONGEST_HEADING = 200
_UNMARKED = 8  # The level of a heading that only its shape shows.
QUESTION_MARKS = ("?", "？", "؟")


@dataclass
class Block:
    kind: Literal["heading", "text", "item", "row", "code"]
    lines: list[str]
    """These are the cells, in a row."""
    level: int = 0
    """A heading's depth, an item's or code's indent, or 1 for a row that is marked as a table's header."""
    marker: str = ""
    follows_gap: bool = field(default=False, kw_only=True)

    @property
    def text(self) -> str:
        if self.kind in ("code", "row"):
            return ("\n" if self.kind == "code" else " | ").join(self.lines)
        spaces = ["", *map(space_between, self.lines, self.lines[1:])]
        return "".join(space + line for space, line in zip(spaces, self.lines, strict=True))

    def numbered(self, text: str) -> str:
        """An item keeps its number, which may be a clause's, or a day's as in "3. Oktober"."""
        return f"{self.marker} {text}" if self.marker.lstrip("(")[:1].isdecimal() else text


def has_ended(text: str) -> bool:
    return bool(SENTENCE_END.search(text[-8:]))


def outline(text: str, is_markdown: bool) -> Iterator[Block]:
    blocks = list(_marked_blocks(text, is_markdown))
    for block in blocks:
        if block.kind == "heading" and len(block.text) > _LONGEST_HEADING:
            block.kind = "text"
    has_marks = any(block.kind == "heading" for block in blocks)
    shaped = [_may_be_heading(blocks, at) for at in range(len(blocks))]
    for may_be, places in groupby(range(len(blocks)), shaped.__getitem__):
        run = list(places)
        lines, below = [blocks[at] for at in run], blocks[run[-1] + 1 : run[-1] + 2]
        has_body = bool(below) and below[0].kind != "heading"
        if may_be and len(lines) > 2 + (run[0] == 0):  # So many short lines are a list, or an address.
            items = len(lines) - (has_body and lines[-1].follows_gap)
            yield from (replace(line, kind="item") for line in lines[:items])
            yield from _as_headings(lines[items:], False, has_marks)
        elif may_be and has_body:
            yield from _as_headings(lines, run[0] == 0 and len(lines) > 1, has_marks)
        else:
            yield from lines


def _as_headings(lines: list[Block], has_title: bool, has_marks: bool) -> Iterator[Block]:
    """A line that may state a fact is a paragraph too. Any may, where real headings are marked."""
    for level, block in enumerate(lines, _UNMARKED - has_title):
        line = _QUESTION_LABEL.sub("", block.text)
        if line.endswith(QUESTION_MARKS):
            yield Block("heading", [line], _UNMARKED + 3)
            continue
        line = block.numbered(line)
        name = _NUMBERING.sub("", line)
        is_clause = count_words(name) > _LABEL_WORDS - 2 and not name.split()[-1][0].isupper()
        if (has_marks and not name.isupper()) or is_clause or re.search(r"\d|[:：]", name):
            yield Block("text", [line])
        if not _FIELD.match(name):
            yield Block("heading", [line], level)


def _may_be_heading(blocks: list[Block], at: int) -> bool:
    block, neighbours = blocks[at], blocks[max(0, at - 1) : at] + blocks[at + 1 : at + 2]
    is_numbered = block.marker[:1].isdecimal() and all(each.kind != "item" for each in neighbours)
    if (
        len(block.lines) != 1
        or len(block.text) > _LONGEST_HEADING
        or not (block.kind == "text" or is_numbered)
    ):
        return False
    if (line := block.text).endswith(QUESTION_MARKS):
        return count_words(line) <= _QUESTION_WORDS and not re.search(r"[.!。] ", line[3:])
    return count_words(line) <= _HEADING_WORDS and not has_ended(line) and line[-1] not in ":：,;"


def _marked_blocks(text: str, is_markdown: bool) -> Iterator[Block]:
    last: Block | None = None
    fence, follows_gap = "", True
    for raw in text.splitlines():
        line = raw.strip()
        if fence and last:
            if line.startswith(fence):
                fence, follows_gap = "", True
            else:
                last.lines.append(raw.rstrip())
            continue
        is_indented = is_markdown and raw.startswith(("    ", "\t"))
        if last and last.kind == "code" and last.level and line and is_indented:
            last.lines.append(raw.expandtabs(4)[4:].rstrip())
            continue
        line = _plain(line) if is_markdown else line
        if found := _FENCE.match(line):
            block, fence = Block("code", []), found[0]
        elif line and is_indented and follows_gap and last and _leads_in_code(last) and not _ITEM.match(line):
            block = Block("code", [raw.expandtabs(4)[4:].rstrip()], 4)
        elif not line or _RULE.fullmatch(line):
            if line and last and not follows_gap and last.kind == "text" and len(last.lines) == 1:
                last.kind, last.level = "heading", 1 if line[0] == "=" else 2
            follows_gap = True
            continue
        elif _TABLE_RULE.fullmatch(line):
            if last and last.kind == "row" and last.follows_gap:
                last.level = 1
            continue
        else:
            block = _block_of(line, len(raw.expandtabs(4)) - len(raw.expandtabs(4).lstrip()))
            if last and not follows_gap and _continues(last, block):
                last.lines.append(" ".join(line.split()))
                continue
        if last:
            yield last
        block.follows_gap = follows_gap or (last is not None and last.kind != block.kind == "row")
        last, follows_gap = block, False
    if last:
        yield last


def _leads_in_code(block: Block) -> bool:
    return block.kind == "text" and not block.level and block.lines[-1].endswith(":")


def _plain(line: str) -> str:
    """Take Markdown's emphasis and quoting off a line. A link keeps its address if that leads anywhere."""
    line = _LINK.sub(
        lambda link: f"{link[1]} ({link[2]})" if ":" in link[2] and link[0][0] != "!" else link[1], line
    )
    return re.sub(r"^(> |>$)+(?!\d)", "", _BOLD.sub(r"\2", line)).strip()


def _block_of(line: str, indent: int) -> Block:
    spaced = " ".join(line.split())
    if found := _HEADING.match(spaced):
        return Block("heading", [spaced[found.end() :].removesuffix(f" {found[1]}")], len(found[1]))
    if found := _ITEM.match(spaced):
        return Block("item", [spaced[found.end() :]], indent, found[1].strip())
    if line.startswith("|") or " | " in line or "\t" in line:
        cells = re.split(r"(?<!\\)\|" if "|" in line else r"\t", line.removeprefix("|").removesuffix("|"))
        return Block("row", [" ".join(cell.replace("\\|", "|").split()) for cell in cells])
    if len(cells := _COLUMN_GAP.split(line)) > 2 and "   " in line:
        return Block("row", cells)
    return Block("text", [_ANSWER_LABEL.sub("", spaced)], indent)


def _continues(last: Block, block: Block) -> bool:
    """Tell whether a line goes on with the paragraph or item above it."""
    if last.kind not in ("text", "item") or block.kind not in ("text", "item"):
        return False
    above, line = last.lines[-1], block.lines[0]
    is_full = (
        len(above) + sum(each > "\u2e80" for each in above) >= _WRAPPED_COLUMNS
    )  # Those are twice as wide.
    is_open = not has_ended(above) and above[-1] not in ":："
    if block.kind == "item":  # A number may end a sentence that was wrapped just before it.
        return (
            last.kind == "text"
            and is_full
            and is_open
            and block.marker[:-1].isdecimal()
            and block.marker[:-1] != "1"
        )
    if last.kind == "item" and block.level > last.level:
        return True
    if not is_open:
        is_question = (len(last.lines) == 1 and above.endswith(QUESTION_MARKS)) or _QUESTION_LABEL.match(line)
        is_label = not has_ended(line) and count_words(line) <= _LABEL_WORDS and not line[0].islower()
        return last.kind == "text" and not (is_question or is_label or line.endswith(QUESTION_MARKS))
    return not _FIELD.match(line) if is_full else line[0].islower() and not _FIELD.match(line)
