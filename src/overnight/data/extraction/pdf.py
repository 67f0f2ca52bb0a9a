"""PDF files, through PDFium."""

import ctypes
import os
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice
from typing import Any

import pypdfium2
from pypdfium2 import raw as pdfium

from overnight.data.extraction import glyphs, korean
from overnight.data.extraction.decoding import read_all
from overnight.data.extraction.faults import (
    DAMAGED,
    LOCKED,
    MAX_PAGES,
    MAX_UNPACKED_BYTES,
    MOSTLY_SCAN,
    SCAN,
    TOO_LARGE,
    Unreadable,
    require_small,
)
from overnight.data.extraction.paragraphs import Line, body_size, join_lines
from overnight.data.extraction.running_heads import find_running_heads
from overnight.data.formats import notes
from overnight.data.formats.kinds import is_compressed
from overnight.data.formats.opened import Opened

_HELD_BYTES = 1 << 25  # A larger file is read piece by piece: it is mostly images.
_MOST_DEFLATED = 1032  # Deflate's highest ratio.
# PDFium puts this, with no line break, in place of a hyphen at the end of a line.
_HYPHEN = "\ufffe"
_UNMAPPED = re.compile("[\0-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")
_TWO_BOXES = struct.Struct("8f").unpack
_CONTENTS_LINE = re.compile(r"(\. ?){5} ?[\divx][\divx, -]*$")
_POWER = re.compile(r"[-−–]?\d")
_TURNED_BRACKETS = re.compile(r"^([^()]*[^()\s])\) ([^()]+)\( ?")
_SYMBOL_BULLET = re.compile("^[\x7f\uf0a7\uf0b7\uf0d8\uf0fc] ")


def read(file: Opened) -> Iterator[str]:
    length = file.raw.seek(0, os.SEEK_END)
    file.raw.seek(0)
    content = read_all(file) if is_compressed(file.name) else file.raw.read(min(length, _HELD_BYTES))
    is_whole = is_compressed(file.name) or length <= _HELD_BYTES
    _check_streams(content)
    try:
        document = pypdfium2.PdfDocument(content if is_whole else file.raw)
    except pypdfium2.PdfiumError as error:
        is_locked = error.err_code in (pdfium.FPDF_ERR_PASSWORD, pdfium.FPDF_ERR_SECURITY)
        raise Unreadable(LOCKED if is_locked else DAMAGED) from None
    with closing(document):
        if len(document) > MAX_PAGES:
            raise Unreadable(TOO_LARGE, f"it has {len(document):,} pages, and the limit is {MAX_PAGES:,}")
        pages = [_read_page(document.raw, number, file) for number in range(len(document))]
        size = body_size(pages)
        heads = find_running_heads(pages, size)
        # Slides and forms may be little but lines that repeat. On a picture, those are a scanner's stamp.
        if _are_all(heads, pages) and not _has_picture(document, 0):
            heads = {line for line in heads if len(line.text) < 8}
        _require_most_pages(document, pages, heads, file)
    if heads:
        file.note(notes.RUNNING_HEADS, count=len(heads))
        pages = [[line for line in lines if line not in heads] for lines in pages]
    text = korean.close_split_words(join_lines(pages, size), (line.text for lines in pages for line in lines))
    if not text:
        raise Unreadable(DAMAGED if notes.DAMAGED_PAGES in file.findings else SCAN)
    yield text


def _check_streams(content: bytes) -> None:
    """Refuse a stream, other than a picture, that unpacks to more than the limit. PDFium has no such limit."""
    shortest, end = MAX_UNPACKED_BYTES // _MOST_DEFLATED, 0
    while len(content) - end > shortest and (start := content.find(b"stream", end)) >= 0:
        if (end := content.find(b"endstream", start)) < 0:
            return
        if end - start > shortest and b"/Image" not in content[content.rfind(b"obj", 0, start) : start]:
            with suppress(zlib.error):
                packed = content[start + len(b"stream") : end].lstrip(b"\r\n")
                require_small(len(zlib.decompressobj().decompress(packed, MAX_UNPACKED_BYTES + 1)))
        end += len(b"endstream")


def _are_all(heads: set[Line], pages: list[list[Line]]) -> bool:
    others = (line for lines in pages for line in lines if line not in heads)
    return (
        sum(len(line.text) for line in islice(others, len(heads))) < sum(len(line.text) for line in heads) / 4
    )


def _has_picture(document: pypdfium2.PdfDocument, number: int) -> bool:
    return any(document[number].get_objects([pdfium.FPDF_PAGEOBJ_IMAGE]))


def _require_most_pages(
    document: pypdfium2.PdfDocument, pages: list[list[Line]], heads: set[Line], file: Opened
) -> None:
    """Refuse a file of which most pages give no text, as in a scan with a typed cover."""
    read = sum(not heads.issuperset(lines) for lines in pages)
    if not read or 2 * read >= len(pages):
        return
    damaged, bare = (
        file.findings.get(note, (0, ""))[0] for note in (notes.DAMAGED_PAGES, notes.PAGES_WITHOUT_TEXT)
    )
    bare += sum(
        _has_picture(document, at) for at, lines in enumerate(pages) if lines and heads.issuperset(lines)
    )
    if damaged + bare > read:
        raise Unreadable(
            DAMAGED if damaged > bare else MOSTLY_SCAN, f"{damaged + bare:,} of {len(pages):,} pages"
        )


def _read_page(document: Any, number: int, file: Opened) -> list[Line]:
    page = pdfium.FPDF_LoadPage(document, number)
    if not page:
        file.note(notes.DAMAGED_PAGES, str(number + 1))
        return []
    characters, turns = glyphs.load_upright(page)
    try:
        count = max(0, pdfium.FPDFText_CountChars(characters))
        buffer = (ctypes.c_ushort * (2 << count.bit_length()))()  # ctypes makes a type for each length.
        length = max(0, pdfium.FPDFText_GetText(characters, 0, count, buffer) - 1)
        text = ctypes.string_at(buffer, 2 * length).decode("utf-16-le", "replace")
        sample = text[:200]
        # A font without a map to Unicode gives its glyphs' numbers.
        if not text.strip() or 4 * len(_UNMAPPED.findall(sample)) > len(sample):
            if pdfium.FPDFPage_CountObjects(page):
                file.note(notes.PAGES_WITHOUT_TEXT, str(number + 1))
            return []
        lines = _lines(characters, *glyphs.located(characters, text, len(text) == count, turns))
        if ". . . . ." not in text and "......" not in text:
            return lines
        kept = [line for line in lines if not _CONTENTS_LINE.search(line.text[-40:])]
        file.note(notes.CONTENTS, count=len(lines) - len(kept))
        return kept
    finally:
        pdfium.FPDFText_ClosePage(characters)
        pdfium.FPDF_ClosePage(page)


def _lines(characters: Any, text: str, get_box: glyphs.GetBox) -> list[Line]:
    """Place each line by its first and last characters. Asking for every character would triple the time."""
    boxes = (pdfium.FS_RECTF * 2)()
    first, last = boxes
    exponents = glyphs.exponents(characters, text, get_box)
    lines: list[Line] = []
    position, previous_y, previous_right = 0, 1e9, 0.0
    # Every character keeps its position: a hyphen and its line break share one.
    for whole in text.replace(_HYPHEN, "\0\n").split("\n"):
        start, words = position, whole.strip()
        position += len(whole) + (words[-1:] != "\0")
        if not words:
            continue
        if whole[0] == " ":
            start += len(whole) - len(whole.lstrip())
        get_box(characters, start, first)
        get_box(characters, start + len(words) - 1, last)
        left, top, first_right, bottom, last_left, last_top, right, last_bottom = _TWO_BOXES(boxes)
        if words[-1] == "\0":
            words = words[:-1] + "-"
        y, size = -last_bottom, last_top - last_bottom
        if not -0.5 < top - bottom - size < 0.5:  # A bullet, an initial or a footnote's mark.
            get_box(characters, start + len(words[: len(words) // 2 + 1].rstrip()) - 1, last)
            y, size = -last.bottom, last.top - last.bottom
            words = _SYMBOL_BULLET.sub("• ", words)
        if exponents:
            for at in reversed([each - start for each in exponents if start < each < position]):
                words = f"{words[:at]}^{words[at:]}"
        if words[-1] >= "가":
            words += korean.line_end(whole)
        pitch = first_right - left
        if not -0.01 < right - last_left - pitch < 0.01:
            pitch = 0.0
        if right < left:  # Right-to-left text is mirrored, so that lines begin on the left.
            left, right = -first_right, -last_left
            words = _TURNED_BRACKETS.sub(r"\1 (\2) ", words).rstrip()
        if abs(y - previous_y) < 0.6 * size and -size < left - previous_right < 2 * size:
            # PDFium sometimes breaks a line at a superscript.
            is_power = size < 0.9 * lines[-1].size and previous_y - y > 0.2 * size and _POWER.match(words)
            joint = (
                " "
                if left - previous_right >= 0.15 * size
                else "^"
                if is_power and lines[-1].text[-1].isalnum()
                else ""
            )
            lines[-1].text = lines[-1].text.removesuffix(korean.OPEN_END) + joint + words
            lines[-1].right = right
        else:
            lines.append(Line(words, left, right, y, size if size > 0 else 1.0, pitch))
        previous_y, previous_right = y, right
    return lines
