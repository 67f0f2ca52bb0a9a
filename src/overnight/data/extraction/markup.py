"""The text of a tree of HTML, as blocks."""

import re
from typing import Any

from overnight.data.extraction import formulas
from overnight.data.extraction.blocks import Block, Cell, table_row

HEADINGS = {"h1", "h2", "h3", "h4", "h5", "h6"}
_CONTAINERS = HEADINGS | set(
    """p div li dt dd blockquote section article main header footer aside nav figure figcaption address center
    details summary form fieldset ul ol dl table caption td th hr body""".split()  # noqa: SIM905
)
_SCRIPTS = {"sup": formulas.raised, "sub": formulas.lowered}
_LINE_CLASS = re.compile(r"line|verse(-?line)?|i\d+")
_KEEPS_SPACES = re.compile(r"white-space\s*:\s*pre\s*(;|$)", re.I)
_SPACES = re.compile(r"[ \t\n\f]+")


def to_blocks(element: Any) -> list[Block]:
    writer = _Writer()
    writer.visit(element)
    writer.end_block()
    return writer.blocks


class _Writer:
    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self._pieces: list[str] = []
        self._marker = ""  # Of the list item whose first block is yet to come.
        self._depth = 0

    def visit(self, element: Any, number: int | None = None) -> None:
        tag = element.tag
        if tag == "br":
            self._pieces.append("\n")
        elif tag == "pre" or (tag in _CONTAINERS and _KEEPS_SPACES.search(element.get("style", ""))):
            self.end_block()
            text = formulas.spelled("".join(_verbatim(element)))
            self.blocks += [Block(text.strip("\n").rstrip(), "line"), Block()]
        elif tag in _SCRIPTS and all(each.tag not in _CONTAINERS for each in element.iterdescendants()):
            start = len(self._pieces)
            self._visit_inside(element)
            self._pieces[start:] = [_SCRIPTS[tag]("".join(self._pieces[start:]))]
        elif tag == "tr":
            self.end_block()
            cells = [
                Cell(to_blocks(each), _span(each, "colspan"), _span(each, "rowspan")) for each in element
            ]
            self.blocks += table_row(cells, is_header=all(each.tag == "th" for each in element[1:]))
            self._pieces += [
                _SPACES.sub(" ", f" {text}")
                for text in (element.text, *(cell.tail for cell in element))
                if text
            ]
            self.end_block()
        elif tag in _CONTAINERS:
            self.end_block()
            before = len(self.blocks)
            if tag == "li":
                self._marker = f"{number}. " if number else "- "
                self._depth = sum(1 for _ in element.iterancestors("li"))
            self._visit_inside(element)
            is_leaf = len(self.blocks) == before
            if tag in HEADINGS:
                self.end_block("heading", int(tag[1]))
            else:
                self.end_block("line" if _is_line(element) else "paragraph")
            if tag == "li":
                self._marker = ""
            elif (not is_leaf or len(self.blocks) == before) and not _is_in_item(element):
                self.blocks.append(Block())
        else:
            self._visit_inside(element)
            if tag == "span" and _is_line(element) and not _ends_with_break(element):
                self._pieces.append("\n")

    def _visit_inside(self, element: Any) -> None:
        self._pieces.append(_SPACES.sub(" ", element.text or ""))
        for number, child in enumerate(element, 1):
            self.visit(child, number if element.tag == "ol" else None)
            self._pieces.append(_SPACES.sub(" ", child.tail or ""))

    def end_block(self, kind: Any = "paragraph", level: int = 0) -> None:
        whole = formulas.spelled("".join(self._pieces))
        lines = (re.sub("  +", " ", line).lstrip(" ").rstrip() for line in whole.split("\n"))
        text = re.sub(r"\n{3,}", "\n\n", "\n".join(lines).strip("\n"))
        self._pieces = []
        if text:
            text = text if "\n" in text or kind == "line" else text.lstrip()
            self.blocks.append(
                Block(self._marker + text, "item", self._depth) if self._marker else Block(text, kind, level)
            )
            self._marker = ""


def _span(cell: Any, name: str) -> int:
    return max(1, int(given)) if (given := cell.get(name, "")[:4]).isdecimal() else 1


def _is_in_item(element: Any) -> bool:
    return (parent := element.getparent()) is not None and parent.tag == "li"


def _is_line(element: Any) -> bool:
    return any(map(_LINE_CLASS.fullmatch, element.get("class", "").split())) and (
        len("".join(element.itertext())) < 120
    )


def _ends_with_break(element: Any) -> bool:
    return any(each is not None and each.tag == "br" for each in (element.getnext(), *element[-1:]))


def _verbatim(element: Any) -> list[str]:
    pieces = ["\n" if element.tag == "br" else element.text or ""]
    for child in element:
        inside = _SCRIPTS.get(child.tag, str)("".join(_verbatim(child)))
        # Highlighters often put each line in an element of its own, with no newline.
        needs_break = child.tag in ("div", "p") and not (inside.endswith("\n") or child.tail)
        pieces += [inside, "\n" if needs_break else child.tail or ""]
    return pieces
