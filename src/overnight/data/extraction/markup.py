"""All the text that a browser would show of some HTML, as blocks."""

import re
from typing import Any

from lxml import etree, html

from overnight.data.extraction.blocks import Block, table_row
from overnight.data.extraction.faults import TOO_LARGE, Unreadable

_PARSER = html.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
# XHTML may close any element at once. To an HTML parser, <title/> would take in the rest of the page.
_SELF_CLOSED = re.compile(r"<(?!br\b)([a-z][\w:]*)((?:\s[^<>]*)?)/>", re.I)
_UNSEEN = """title script style template noscript svg iframe object audio video select button textarea
    rt rp annotation annotation-xml""".split()  # noqa: SIM905
_HIDDEN = re.compile(r"display\s*:\s*none", re.I)
# Page numbers of the printed book, marks of footnotes, line numbers of code, and the links beside headings.
_MARKERS = {
    *("pagebreak", "doc-pagebreak", "pagenum", "pageno", "x-ebookmaker-pageno", "noteref", "doc-noteref"),
    *("fnanchor", "backlink", "doc-backlink", "mw-editsection", "linenos", "lineno", "headerlink"),
}
_HEADINGS = {"h1", "h2", "h3", "h4", "h5", "h6"}
_CONTAINERS = _HEADINGS | set(
    """p div li dt dd blockquote section article main header footer aside nav figure figcaption address center
    details summary form fieldset ul ol dl table caption td th hr body""".split()  # noqa: SIM905
)
_LINE_CLASS = re.compile(r"line|verse(-?line)?|i\d+")
_KEEPS_SPACES = re.compile(r"white-space\s*:\s*pre\s*(;|$)", re.I)
_SPACES = re.compile(r"[ \t\n\f]+")


def parse(text: str) -> Any:
    """Return the page's tree, without what a reader does not see."""
    root = etree.fromstring(_SELF_CLOSED.sub(r"<\1\2></\1>", text).encode(errors="replace"), _PARSER)
    if any(error.level_name == "FATAL" for error in _PARSER.error_log) and root is not None:
        raise Unreadable(TOO_LARGE, "its elements are nested too deeply")
    root = html.Element("html") if root is None else root
    etree.strip_elements(root, *_UNSEEN, with_tail=False)
    drop([element for element in root.iterdescendants() if _is_unseen(element)])
    return root


def drop(elements: list[Any]) -> None:
    for element in elements:
        element.tag = "unseen"
    if elements:
        etree.strip_elements(elements[0].getroottree(), "unseen", with_tail=False)


def roles(element: Any) -> list[str]:
    return " ".join(element.get(name, "") for name in ("class", "role", "epub:type")).lower().split()


def _is_unseen(element: Any) -> bool:
    if not element.attrib or element.tag == "body":  # Scripts reveal a hidden body.
        return False
    if element.get("hidden") not in (None, "until-found") or _HIDDEN.search(element.get("style", "")):
        return True
    # A marker is short. The same names are also given to whole sections that begin a page.
    marks = _MARKERS.intersection(roles(element))
    return "linenos" in marks or (
        bool(marks) and element.tag not in _HEADINGS and len(element.text_content()) < 20
    )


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

    def visit(self, element: Any, number: int | None = None) -> None:
        tag = element.tag
        if tag == "br":
            self._pieces.append("\n")
        elif tag == "pre" or (tag in _CONTAINERS and _KEEPS_SPACES.search(element.get("style", ""))):
            self.end_block()
            self.blocks += [Block("".join(_verbatim(element)).strip("\n").rstrip(), "line"), Block()]
        elif tag == "tr":
            self.end_block()
            self.blocks += table_row([to_blocks(cell) for cell in element])
        elif tag in _CONTAINERS:
            self.end_block()
            before = len(self.blocks)
            if tag == "li":
                self._marker = f"{number}. " if number else "- "
            self._visit_inside(element)
            is_leaf = len(self.blocks) == before
            self.end_block("heading" if tag in _HEADINGS else "line" if _is_line(element) else "paragraph")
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

    def end_block(self, kind: Any = "paragraph") -> None:
        lines = (re.sub("  +", " ", line).lstrip(" ").rstrip() for line in "".join(self._pieces).split("\n"))
        text = re.sub(r"\n{3,}", "\n\n", "\n".join(lines).strip("\n"))
        self._pieces = []
        if text:
            text = text if "\n" in text or kind == "line" else text.lstrip()
            self.blocks.append(Block(self._marker + text, "item" if self._marker else kind))
            self._marker = ""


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
        inside = "".join(_verbatim(child))
        # Highlighters often put each line in an element of its own, with no newline.
        needs_break = child.tag in ("div", "p") and not (inside.endswith("\n") or child.tail)
        pieces += [inside, "\n" if needs_break else child.tail or ""]
    return pieces
