"""Word files, read as they would print with all tracked changes accepted (ECMA-376, part 1)."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from overnight.data.extraction import formulas
from overnight.data.extraction.archive import Archive, linked
from overnight.data.extraction.blocks import Block, Cell, join_blocks, table_row
from overnight.data.extraction.faults import DAMAGED, LOCKED, UNREACHED, Unreadable, letters, require_most
from overnight.data.formats import notes
from overnight.data.formats.opened import Opened

_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
# Settings, deleted or moved text, and a drawing's second copy.
_SKIPPED = {"pPr", "rPr", "sdtPr", "del", "moveFrom", "Fallback"}
_MARGINS = ("header", "footer", "comments", "diagramData")
_SHIFTS = {"superscript": formulas.raised, "subscript": formulas.lowered}
# What Insert Symbol stores for the font Symbol, by Adobe's encoding of it.
_SYMBOLS = dict(
    zip(
        "abcdefghiklmnopqrstuwxyzDFGLPQSWXY\xa3\xa5\xac\xae\xb0\xb1\xb3\xb4\xb8\xb9\xbb\xd6-",
        "αβχδεφγηικλμνοπθρστυωξψζΔΦΓΛΠΘΣΩΞΨ≤∞←→°±≥×÷≠≈√−",
        strict=True,
    )
)
_LINE_STYLE = re.compile(r"code|preformatted|verbatim|verse|poem|poetry|stanza")
_MONOSPACED = re.compile(r"courier|consolas|menlo|monaco|mono\b|console|code", re.I)
_CODE_MARK = re.compile(r"^\s|[=(){}\[\]_]")


def read(file: Opened) -> Iterator[str]:
    if file.start().startswith(_OLE_SIGNATURE):  # Word wraps an encrypted file in its old container.
        if "EncryptedPackage".encode("utf-16-le") in file.raw.read(1 << 24):
            raise Unreadable(LOCKED)
        raise Unreadable(DAMAGED, "it is locked, or an old .doc file")
    archive = Archive(file)
    main = (_related(archive, "")["officeDocument"] or ["word/document.xml"])[0]
    related = _related(archive, main)
    parts = [main, *related["footnotes"], *related["endnotes"]]
    margins = [name for role in _MARGINS for name in related[role]]
    archive.check_size(parts + margins + related["aFChunk"])
    styles = [style for name in related["styles"] for style in archive.xml(name).iterfind("{*}style")]
    reader = _Reader(file, styles)
    blocks = (block for part in parts for block in (*reader.blocks(archive.xml(part)), Block()))
    text = join_blocks(blocks, file.as_markdown)
    beside = {name: _letters_in(archive.xml(name)) for name in margins}
    file.note(notes.UNSHOWN, count=reader.hidden + reader.removed)
    file.note(notes.MARGINS, count=sum(beside.values()))
    lost = reader.hidden + sum(beside[name] for name in related["diagramData"])
    # An embedded file is in another format, so its size must stand for its text.
    require_most(text, lost + sum(len(archive.read(name)) for name in related["aFChunk"]), UNREACHED)
    yield text


def _related(archive: Archive, part: str) -> defaultdict[str, list[str]]:
    """Return the members that a part links to, by their role."""
    listing = linked(part, f"_rels/{part.rpartition('/')[2]}.rels")
    members = defaultdict(list)
    for link in archive.xml(listing).iterfind("{*}Relationship") if listing in archive else []:
        if (member := linked(part, link.get("Target", ""))) in archive:
            members[link.get("Type", "").rpartition("/")[2]].append(member)
    return members


class _Reader:
    def __init__(self, file: Opened, styles: list[Any]) -> None:
        self._file = file
        self.hidden = 0  # Characters.
        self.removed = 0  # Those of deleted text, and of the readings above Japanese words.
        self._style_names: dict[str, str] = {}
        self._style_shifts: dict[str, str] = {}
        for style in styles:
            identifier = _value(style, "styleId")
            numbered = " (numbered)" if _is_numbered(style.find("{*}pPr")) else ""
            self._style_names[identifier] = _value(style.find("{*}name")).lower() + numbered
            if shift := _value(style.find("{*}rPr/{*}vertAlign")):
                self._style_shifts[identifier] = shift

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
                    yield self._paragraph(element, formulas.spelled(text))
                yield from boxes
            elif tag == "tr":
                is_header = element.find("{*}trPr/{*}tblHeader") is not None
                yield from table_row(list(map(self._cell, _cells(element))), is_header)
            elif tag == "altChunk":
                self._file.note(notes.EMBEDDED)
            elif tag not in _SKIPPED:
                yield from self.blocks(element)
        if begun:
            yield Block(formulas.spelled(begun))

    def _cell(self, cell: Any) -> Cell:
        merge = cell.find("{*}tcPr/{*}vMerge")
        columns = int(_value(cell.find("{*}tcPr/{*}gridSpan")) or 1)
        return Cell(list(self.blocks(cell)), columns, rows=int(merge is None or _value(merge) == "restart"))

    def _text(self, parent: Any, boxes: list[Block]) -> Iterator[str]:
        for element in parent:
            tag = _tag(element)
            if tag == "t":
                yield element.text or ""
            elif tag in _CHARACTERS:
                yield _CHARACTERS[tag]
            elif tag == "txbxContent":
                boxes += self.blocks(element)
            elif tag == "r":
                yield self._run(element, boxes)
            elif tag in ("rt", "del"):
                self.removed += _letters_in(element)
            elif tag == "sym":
                yield self._symbol(element)
            elif tag not in _SKIPPED and "/math}" in str(element.tag):
                yield self._equation(element, boxes)
            elif tag not in _SKIPPED:
                yield from self._text(element, boxes)

    def _run(self, run: Any, boxes: list[Block]) -> str:
        shift = ""
        for setting in run[0].iterchildren("{*}vanish", "{*}vertAlign", "{*}rStyle") if len(run) else []:
            tag, value = _tag(setting), _value(setting)
            if tag != "vanish":
                shift = value if tag == "vertAlign" else self._style_shifts.get(value, "")
            elif value not in ("0", "false", "off"):
                self.hidden += _letters_in(run)
                return ""
        text = "".join(self._text(run, boxes))
        return _SHIFTS[shift](text) if text and shift in _SHIFTS else text

    def _symbol(self, element: Any) -> str:
        code = int(_value(element, "char") or "F000", 16)
        if _value(element, "font") == "Symbol" and (known := _SYMBOLS.get(chr(code & 0xFF))):
            return known
        return chr(code if code > 0xFF else 0xF000 + code)  # A private one is counted with all others.

    def _equation(self, element: Any, boxes: list[Block]) -> str:
        """Read an element of an equation. Its settings come first, in a child that is named after it."""
        name = _tag(element)
        signs = {_tag(each): _value(each) for each in element.iterfind(f"{{*}}{name}Pr/*")}
        parts = ["".join(self._text([each], boxes)) for each in element if not _tag(each).endswith("Pr")]
        return formulas.laid_out(name, parts, signs)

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
            return Block(text, "heading", 1 + int(re.sub(r"\D", "", style)[:1] or 0))
        if text and (_is_numbered(settings) or style.endswith("(numbered)")):
            return Block(f"- {text}", "item", int(_value(element.find("{*}pPr/{*}numPr/{*}ilvl"))[:1] or 0))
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


def _letters_in(element: Any) -> int:
    return sum(letters(each.text or "") for each in element.iter("{*}t", "{*}delText"))


def _is_code(paragraph: Any, text: str) -> bool:
    """Tell whether a paragraph is one line in a monospaced font. A manuscript in Courier has longer ones."""
    fonts = (_value(run.find("{*}rPr/{*}rFonts"), "ascii") for run in paragraph.iterchildren("{*}r"))
    return len(text) <= 120 and {bool(_MONOSPACED.search(font)) for font in fonts} == {True}
