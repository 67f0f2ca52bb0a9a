"""The characters of a PDF's page and their boxes, upright and in the order in which they are read."""

import ctypes
import math
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from pypdfium2 import raw as pdfium

# Given PDFium's text page and a position in its text, this fills in a box.
GetBox = Callable[[Any, int, Any], object]

_RTL = "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4-\u05f2\u0621-\u065f\u066e-\u06d3\u06d5\u0750-\u07b1"
_RTL_WORD = re.compile(f"[{_RTL}]+")
_LAM_ALEF = re.compile("ل[اأإآ]|الله")
_DIGITS = re.compile("[0-9]+")
_BASE = re.compile(r"([\w)]|\d[.,])\Z")  # A footnote's mark after "1984." is no decimal.
_SAMPLES = (4, 2, 6, 1, 3, 5, 7, 0)  # In eighths of the page's characters.


def load_upright(page: Any) -> tuple[Any, int]:
    """Return the text page, and the quarter turns that make most of its text upright.

    PDFium orders lines as the page is shown, which is wrong for text that is shown on its side.
    """
    characters = pdfium.FPDFText_LoadPage(page)
    count, votes = pdfium.FPDFText_CountChars(characters), [0] * 4
    for index in (count * eighths // 8 for eighths in _SAMPLES):
        if not pdfium.FPDFText_IsGenerated(characters, index):
            turn = -round(pdfium.FPDFText_GetCharAngle(characters, index) / (math.pi / 2)) % 4
            votes[turn] += 1
            if votes == [2, 0, 0, 0]:
                break
    if (turns := votes.index(max(votes))) != pdfium.FPDFPage_GetRotation(page):
        pdfium.FPDFText_ClosePage(characters)
        pdfium.FPDFPage_SetRotation(page, turns)
        characters = pdfium.FPDFText_LoadPage(page)
    return characters, turns


def located(characters: Any, text: str, is_aligned: bool, turns: int) -> tuple[str, GetBox]:
    """Return the text with its right-to-left words in order, and the function that places its characters."""
    get_box = pdfium.FPDFText_GetLooseCharBox if is_aligned else _by_text_index(text)
    get_box = _turned(get_box, turns) if turns else get_box
    if text.isascii() or not _RTL_WORD.search(text):
        return text, get_box
    return _in_reading_order(characters, text, get_box)


def exponents(characters: Any, text: str, get_box: GetBox) -> list[int]:
    """Return the positions at which raised digits follow a number or a word."""
    first, last, found = pdfium.FS_RECTF(), pdfium.FS_RECTF(), []
    for digits in _DIGITS.finditer(text):
        start, end = digits.span()
        base = start - 1 - (text[start - 1 : start] in ("-", "−", "–"))
        if base < 0 or not _BASE.search(text, max(0, base - 1), base + 1):
            base = start
        if base < end - 1:
            get_box(characters, base, first)
            get_box(characters, end - 1, last)
            while end - 1 > base and _is_raised(last, first):
                end -= 1
                get_box(characters, end - 1, last)
            if end < digits.end():
                found.append(end)
    return found


def _is_raised(box: Any, base: Any) -> bool:
    size = base.top - base.bottom
    return box.top - box.bottom < 0.9 * size and 0.2 * size < box.bottom - base.bottom < size


def _by_text_index(text: str) -> GetBox:
    """Return `FPDFText_GetLooseCharBox` for a page whose text and characters are numbered differently."""
    wide = [found.start() for found in re.finditer("[\U00010000-\U0010ffff]", text)]

    def get_box(characters: Any, position: int, box: Any) -> None:
        index = pdfium.FPDFText_GetCharIndexFromTextIndex(characters, position + bisect_left(wide, position))
        pdfium.FPDFText_GetLooseCharBox(characters, index, box)

    return get_box


def _turned(unturned: GetBox, turns: int) -> GetBox:
    def get_box(characters: Any, position: int, box: Any) -> None:
        unturned(characters, position, box)
        for _ in range(turns):
            box.left, box.top, box.right, box.bottom = box.bottom, -box.left, box.top, -box.right

    return get_box


def _in_reading_order(characters: Any, text: str, drawn: GetBox) -> tuple[str, GetBox]:
    """Order each word's letters by their places. PDFium reverses whole words, and the letters of a ligature."""
    words = [range(*word.span()) for word in _RTL_WORD.finditer(text)]
    boxes = {at: pdfium.FS_RECTF() for word in words for at in word}
    for at, box in boxes.items():
        drawn(characters, at, box)
    middles = {at: box.left + box.right for at, box in boxes.items()}
    # A ligature's letters share one box. They are in order if PDFium itself took a presentation form apart.
    tie = (
        1
        if any(middles[each.start()] == middles[each.end() - 1] for each in _LAM_ALEF.finditer(text))
        else -1
    )
    ordered, placed = list(text), {}
    for word in words:
        keys = {at: (-middles[at], tie * at) for at in word}
        letters = (keys[at] for at in word if not unicodedata.combining(text[at]))
        order = word if all(a < b for a, b in pairwise(letters)) else sorted(word, key=keys.__getitem__)
        for at, source in zip(word, order, strict=True):
            ordered[at], placed[at] = text[source], boxes[source]
    # A letter whose text the file spells out has a tight box, which says nothing of its line's height.
    for line in re.finditer(".+", text):
        own = [placed[at] for at in range(*line.span()) if at in placed]
        if own and (end := line.start() + len(line[0].rstrip()) - 1) not in placed:
            own.append(placed.setdefault(end, pdfium.FS_RECTF()))
            drawn(characters, end, own[-1])
        tallest = max(own, key=lambda box: box.top - box.bottom, default=None)
        for box in own:
            if tallest and tallest.bottom < (box.top + box.bottom) / 2 < tallest.top:
                box.top, box.bottom = tallest.top, tallest.bottom

    def get_box(characters: Any, position: int, box: Any) -> None:
        if position in placed:
            ctypes.pointer(box)[0] = placed[position]
        else:
            drawn(characters, position, box)

    return "".join(ordered), get_box
