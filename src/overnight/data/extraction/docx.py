"""Word files, read as they would print with all tracked changes accepted (ECMA-376, part 1)."""

import re
from collections.abc import Iterator
from typing import Any

from overnight.data.extraction.archive import Archive, linked
from overnight.data.extraction.blocks import Block, join_blocks, table_row
from overnight.data.extraction.faults import DAMAGED, LOCKED, Unreadable
from overnight.data.formats import notes
from overnight.data.formats.opened import Opened

_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
# Settings, deleted or moved text, a drawing's second copy, and the readings above Japanese words.
_SKIPPED = {"pPr", "rPr", "sdtPr", "del", "moveFrom", "Fallback", "rt"}
_LINE_STYLE = re.compile(r"code|preformatted|verbatim|verse|poem|poetry|stanza")
_MONOSPACED = re.compile(r"courier|consolas|menlo|monaco|mono\b|console|code", re.I)
_CODE_MARK = re.compile(r"^\s|[=(){}\[\]_]")


def read(file: Opened) -> Iterator[str]:
    if file.start().startswith(_OLE_SIGNATURE):  # Word wraps an encrypted file in its old container.
        if "EncryptedPackage".encode("utf-16-le") in file.raw.read(1 << 24):
            raise Unreadable(LOCKED)
        raise Unreadable(DAMAGED, "it is locked, or an old .doc file")
    archive = Archive(file)
    main = _related(archive, "").get("officeDocument", "word/document.xml")
    related = _related(archive, main)
    parts = [main, *(related[kind] for kind in ("footnotes", "endnotes") if kind in related)]
    archive.check_size(parts)
    names = {}
    for style in archive.xml(related["styles"]).iterfind("{*}style") if "styles" in related else []:
        numbered = " (numbered)" if _is_numbered(style.find("{*}pPr")) else ""
        names[_value(style, "styleId")] = _value(style.find("{*}name")).lower() + numbered
    reader = _Reader(file, names)
    yield join_blocks(block for part in parts for block in (*reader.blocks(archive.xml(part)), Block()))


def _related(archive: Archive, part: str) -> dict[str, str]:
    """Return the members that a part links to, by their role."""
    listing = linked(part, f"_rels/{part.rpartition('/')[2]}.rels")
    links = archive.xml(listing).iterfind("{*}Relationship") if listing in archive else []
    members = {
        each.get("Type", "").rpartition("/")[2]: linked(part, each.get("Target", "")) for each in links
    }
    return {role: member for role, member in members.items() if member in archive}


class _Reader:
    def __init__(self, file: Opened, style_names: dict[str, str]) -> None:
        self._file, self._style_names = file, style_names

    def blocks(self, parent: Any) -> Iterator[Block]:
        begun = ""
        for element in parent:
            tag = _tag(element)
            if tag == "p":
                boxes: list[Block] = []
                text = begun + "".join(self._text(element, boxes))
                # Deleting a paragraph's mark joins it to the next one.
                is_joined = element.find("{*}pPr/{*}rPr/{*}del") is not None
                begun = text if is_joined else ""
                if not is_joined:
                    yield self._paragraph(element, text)
                yield from boxes
            elif tag == "tr":
                yield from table_row([list(self.blocks(cell)) for cell in _cells(element)])
            elif tag == "altChunk":
                self._file.note(notes.EMBEDDED)
            elif tag not in _SKIPPED:
                yield from self.blocks(element)
        if begun:
            yield Block(begun)

    def _text(self, parent: Any, boxes: list[Block]) -> Iterator[str]:
        for element in parent:
            tag = _tag(element)
            if tag == "t":
                yield element.text or ""
            elif tag in _CHARACTERS:
                yield _CHARACTERS[tag]
            elif tag == "txbxContent":
                boxes += self.blocks(element)
            elif tag not in _SKIPPED and not (tag == "r" and _is_hidden(element)):
                yield from self._text(element, boxes)

    def _paragraph(self, element: Any, text: str) -> Block:
        settings = element.find("{*}pPr")
        identifier = _value(element.find("{*}pPr/{*}pStyle"))
        style = self._style_names.get(identifier, identifier.lower())
        if re.match(r"toc ?\d|table of figures|index ?\d", style):
            self._file.note(notes.CONTENTS)
            return Block()
        if _LINE_STYLE.search(style) or (_CODE_MARK.search(text) and _is_code(element, text)):
            return Block(text.rstrip(), "line")
        text = text.strip("\n").rstrip() if "\n" in text.strip() else " ".join(text.split())
        if style.startswith(("heading", "title", "subtitle")):
            return Block(text, "heading")
        if text and (_is_numbered(settings) or style.endswith("(numbered)")):
            return Block(f"- {text}", "item")
        return Block(text)


def _tag(element: Any) -> str:
    """Return the name without its namespace, which differs between Strict and Transitional files."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def _value(element: Any, attribute: str = "val") -> str:
    return "" if element is None else element.get(f"{element.tag.rpartition('}')[0]}}}{attribute}", "")


def _cells(parent: Any) -> Iterator[Any]:
    for element in parent:
        yield from [element] if _tag(element) == "tc" else _cells(element)


def _is_numbered(settings: Any) -> bool:
    return settings is not None and _value(settings.find("{*}numPr/{*}numId")) not in ("", "0")


def _is_hidden(run: Any) -> bool:
    marks = run[0].iterchildren("{*}vanish") if len(run) else []
    return any(_value(mark) not in ("0", "false", "off") for mark in marks)


def _is_code(paragraph: Any, text: str) -> bool:
    """Tell whether a paragraph is one line in a monospaced font. A manuscript in Courier has longer ones."""
    fonts = (_value(run.find("{*}rPr/{*}rFonts"), "ascii") for run in paragraph.iterchildren("{*}r"))
    return len(text) <= 120 and {bool(_MONOSPACED.search(font)) for font in fonts} == {True}
