"""Paragraphs from lines that were broken to fit a page. Lines that their author broke stay as they are."""

import math
import re
import string
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

SENTENCE_END = re.compile(r"""[.!?…。！？؟।][”’"'»«“)\]」』）]*\d{0,2}$""")
_BULLETS = "•◦▪▫■□●○‣⁃∙·➢►✓"
_ITEM = re.compile(r"[-–—*] |\(?(\d{1,3}|[a-zA-Z]|[ivx]{1,4})[.)] |\[\d{1,3}\] ")
_PUNCTUATION = frozenset(",.;:!?—–…)”’\"'»，。；：！？、{}")
# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese.
UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]")
_CODE = re.compile(r"[=_{}<>\\#$]|\w\(|[;:]$")
_EDGES = string.punctuation + "“”‘’«»—…"
_COMPOUND_STARTS = {"self", "well", "half", "non", "ill", "cross", "high", "low", "long", "twenty", "thirty"}
_LINE_END_HYPHEN = "\0"  # It stands in the text until all of the document's words are known.


@dataclass(slots=True, eq=False)
class Line:
    text: str
    left: float
    right: float
    y: float  # It grows down the page.
    size: float
    pitch: float = 0.0  # The width of the first character, if the last is as wide.


def unwrap(text: str) -> str:
    """Join the lines of plain text that were wrapped, as mail is at about 72 characters."""
    lines = []
    for number, line in enumerate(text.replace(_LINE_END_HYPHEN, "").expandtabs(4).split("\n")):
        if words := line.strip():
            left = len(line) - len(line.lstrip())
            lines.append(Line(words, left, left + len(words), 2 * number, 2))
    blocks = list(_blocks(lines, 1.0))
    texts = []
    for block in blocks:
        is_wrapped = 55 <= max(line.right for line in block) <= 100 and not _looks_like_code(block)
        texts.append(_join_block(block, 60)[0] if is_wrapped else _verbatim(block, 0, 1))
    return "\n\n".join(texts).replace(_LINE_END_HYPHEN, "-")  # No mail program hyphenates.


def body_size(pages: list[list[Line]]) -> float:
    sizes = sorted(line.size for lines in pages for line in lines[::4] if len(line.text) > 20)
    sizes = sizes or sorted(line.size for lines in pages for line in lines)
    return sizes[len(sizes) // 2] if sizes else 1.0


def join_lines(pages: list[list[Line]], size: float) -> str:
    """Return the text of these pages, whose lines are in reading order and mostly of this `size`."""
    sample = [line for lines in pages for line in lines[:: 3 if len(lines) > 24 else 1]]
    # The usual width of wrapped prose. A book of verse has next to none.
    widths = sorted([line.right - line.left for line in sample if not line.text[0].isupper()])
    usual = widths[len(widths) * 3 // 4] if 6 * len(widths) > len(sample) else math.inf
    is_typewritten = 2 * sum(map(_is_monospaced, sample[:60])) > len(sample[:60])
    parts: list[str] = []
    footnotes: list[str] = []  # They wait for the end of the paragraph that they interrupt.
    last: Line | None = None  # Of the text so far, if its paragraph may go on.
    room, code_left = 0.0, math.inf
    for block in chain.from_iterable(_blocks(lines, _leading(lines)) for lines in pages):
        first = block[0]
        if _is_code(block, is_typewritten, continues=code_left < math.inf):
            left = min(line.left for line in block)
            code_left = code_left if 0 < left - code_left < 10 * first.size else left
            text, slack = _verbatim(block, code_left, max(line.pitch for line in block)), math.inf
        else:
            code_left = math.inf
            text, slack = _join_block(block, usual)
        if last and first.size < 0.93 * min(size, last.size) and first.y > last.y:
            footnotes.append(text)
            continue
        # Small type with more text below it was no footnote.
        is_next = last and (not footnotes or first.y < last.y) and code_left == math.inf
        if last and is_next and _continues(last, room, block):
            parts[-1:] = _joined(parts[-1], text)
        else:
            parts += [each for paragraph in (*footnotes, text) for each in ("\n\n", paragraph)]
            footnotes = []
        last, room = block[-1] if slack < 0.45 * (block[-1].right - block[-1].left) else None, slack
    return _resolve_hyphens("\n\n".join(["".join(parts[1:]), *footnotes]))


def space_between(before: str, after: str) -> str:
    return "" if UNSPACED.match(before[-1]) and UNSPACED.match(after[0]) else " "


def _leading(lines: list[Line]) -> float:
    """Return the distance between the lines of a paragraph, in multiples of their size."""
    steps = sorted([step for a, b in pairwise(lines[:40]) if 0.6 < (step := (b.y - a.y) / b.size) < 2.6])
    return steps[len(steps) // 4] if len(steps) > 2 else min([*steps, 1.5])


def _blocks(lines: list[Line], leading: float) -> Iterator[list[Line]]:
    """Yield the runs of lines that have one size and one column, and no gap between them."""
    start, longest_step = 0, 1.22 * leading
    for number, (a, b) in enumerate(pairwise(lines), 1):
        step, ratio = b.y - a.y, a.size / b.size
        if 0.9 < ratio < 1.11:
            if 0 < step < longest_step * b.size and a.left - 12 * b.size < b.right:
                continue
        # A line's size is that of a few of its characters, which may be a name in another font.
        elif 0.7 < ratio < 1.4 and 0 < step < 1.1 * longest_step * max(a.size, b.size) and _runs_on(a, b):
            continue
        yield lines[start:number]
        start = number
    if lines:
        yield lines[start:]


def _runs_on(a: Line, b: Line) -> bool:
    is_long = a.right - a.left > 0.8 * (b.right - b.left) and len(a.text) > 30
    return (
        is_long and (b.text[0].islower() or a.text[-1].islower() or a.text[-1] in ",-") and a.text[-1] != ":"
    )


def _join_block(block: list[Line], usual: float) -> tuple[str, float]:
    """Return the block's text, and the room that is left on its last line. Verse leaves endless room."""
    last = block[-1]
    if len(block) == 1:
        return last.text, max(0, usual - last.right + last.left) if len(last.text) > 25 else math.inf
    rights = [line.right for line in block]
    edge, margin = max(rights), min([line.left for line in block])
    width, size = edge - margin, last.size
    flush = len([right for right in rights[:-1] if edge - right < 0.1 * size])
    is_justified = flush >= 3 and 2 * flush >= len(block) and not all(line.pitch for line in block)
    if not is_justified and _is_broken_by_hand(block, edge, width, usual):
        indents = [line.left - margin for line in block if line.left - margin > 0.3 * size]
        if indents and _looks_like_code(block):  # Its font does not say how many spaces an indent is.
            return _verbatim(block, margin, min(indents) / 4), math.inf
        return "\n".join([line.text for line in block]), math.inf
    pieces = [block[0].text]
    opening = block[0]  # The first line of the paragraph so far.
    for a, b in pairwise(block):
        after = b.text
        if (
            after[0].islower()
            and a.text[-1].isalpha()
            and edge - a.right < 0.3 * width
            and after[1:2] not in ".)"
        ):
            pieces += (" ", after)  # By far the commonest case.
        elif separator := _break_between(a, b, opening, margin, edge, is_justified):
            pieces += (separator, after)
            opening = b
        else:
            pieces[-1:] = _joined(a.text, after)
    return "".join(pieces), max(edge, margin + min(usual, 1.2 * width)) - last.right


def _break_between(a: Line, b: Line, opening: Line, margin: float, edge: float, is_justified: bool) -> str:
    """Return the break that the author put between two lines of prose, or nothing if `a` was only full."""
    end, start = a.text[-1], b.text[0]
    width, slack = edge - margin, edge - a.right
    has_ended = end == ":" or SENTENCE_END.search(a.text[-8:])
    if start in _BULLETS or (_ITEM.match(b.text) and (has_ended or end == ";" or _is_item(opening.text))):
        return "\n"
    if start.islower() and (end == "-" or slack < (0.3 if has_ended else 0.45) * width + _first_word(b)):
        return ""
    if not has_ended:
        return "" if slack < (2 * a.size if is_justified else _first_word(b) + 0.15 * width) else "\n"
    is_indented = b.left - max(margin, a.left) > 0.6 * a.size and not _is_item(a.text)
    if not is_indented and slack < (0.5 * a.size if is_justified else 1.2 * _first_word(b)):
        return ""
    # Lines that each hold a whole sentence may be a dialogue or a list.
    return "\n\n" if a is not opening or edge - b.right < 0.15 * width else "\n"


def _is_item(text: str) -> bool:
    return text[0] in _BULLETS or bool(_ITEM.match(text))


def _first_word(line: Line) -> float:
    """Estimate the room that the line's first word would have taken on the line before."""
    letters = 2 if UNSPACED.match(line.text) else line.text.find(" ") + 1 or len(line.text) + 1
    return letters * (line.right - line.left) / len(line.text)


def _is_broken_by_hand(block: list[Line], edge: float, width: float, usual: float) -> bool:
    """Tell verse, tables and addresses from prose with a ragged right edge."""
    if width < 7 * block[0].size:
        return True
    is_narrow = width < 0.75 * usual
    if len(block) > 4 and all(line.text[0].isupper() for line in block):
        return True
    # A line that ends a sentence is followed by a capital, and may be short, in prose too.
    pairs = [(a, b) for a, b in pairwise(block[:24]) if a.text[-1] not in '.!?”"。']
    is_split = any(a.text[-1] == "-" and a.text[-2:-1].isalpha() and b.text[0].islower() for a, b in pairs)
    is_overflow = len(block) == 2 and len(block[0].text) > max(45, 1.7 * len(block[1].text))
    if is_split or is_overflow or (len(pairs) < 3 and width > 0.9 * usual):
        return False
    if not pairs:
        return is_narrow
    capitals = len([b for _, b in pairs if b.text[0].isupper() or b.text[0].isdigit()])
    is_short = is_narrow or max([len(line.text) for line in block[:3]]) < 58
    if capitals >= 0.8 * len(pairs) and (is_short or len(pairs) >= 4):
        return True
    if not is_short:
        return False
    stops = sum(a.text[-1] in _PUNCTUATION for a, _ in pairwise(block[:24]))
    early = sum(edge - a.right > 1.3 * _first_word(b) + 0.04 * width for a, b in pairs)
    is_punctuated = 2 * stops > min(len(block), 24) - 1 and (is_narrow or len(block) > 3)
    if is_narrow or sum(len(a.text) for a, _ in pairs) < 38 * len(pairs):
        return is_punctuated or 3 * early > len(pairs) or (is_narrow and early > 0)
    return is_punctuated


def _continues(before: Line, room: float, block: list[Line]) -> bool:
    """Tell whether a block goes on with the paragraph of a line, after which there was so much `room`."""
    first = block[0]
    if not 0.9 < before.size / first.size < 1.11 or _is_item(first.text):
        return False
    is_elsewhere = first.y < before.y  # In the next column, or on the next page.
    if first.text[0].islower():
        return is_elsewhere or before.text[-1] not in ".:"
    is_indented = len(block) > 1 and first.left - block[1].left > 0.6 * first.size
    is_long = first.right - first.left > 0.7 * (before.right - before.left)
    if before.text[-1] == ":" or SENTENCE_END.search(before.text[-8:]):
        return is_elsewhere and is_long and len(block) > 1 and not is_indented and room < _first_word(first)
    return is_elsewhere and not is_indented and bool(is_long or SENTENCE_END.search(first.text[-8:]))


def _joined(before: str, after: str) -> list[str]:
    end, previous = before[-1], before[-2:-1]
    if end == "\xad" or (end in "-‐" and previous.isalpha() and after[0].isalnum()):
        return [before[:-1], "" if end == "\xad" else _LINE_END_HYPHEN, after]
    is_closed = (end in "-–—/" and previous != " ") or (after[0] == "—" and after[1:2] != " ")
    return [before, "" if is_closed else space_between(before, after), after]


def _is_monospaced(line: Line) -> bool:
    if not 0.3 * line.size < line.pitch < 0.72 * line.size:
        return False
    # PDFium makes one space of several, so the line may be longer than its text.
    cells = (line.right - line.left) / line.pitch
    return cells > len(line.text) - 1.1 and abs(cells - round(cells)) < 0.06


def _is_code(block: list[Line], is_typewritten: bool, continues: bool) -> bool:
    if not (block[0].pitch or block[-1].pitch) or 4 * sum(map(_is_monospaced, block)) < 3 * len(block):
        return False
    is_sure = len(block) > 1 and not is_typewritten
    return is_sure or _looks_like_code(block) or (continues and len(block[0].text) < 50)


def _looks_like_code(block: list[Line]) -> bool:
    return 2 * sum(bool(_CODE.search(line.text)) for line in block) >= len(block) + (len(block) == 2)


def _verbatim(block: list[Line], left: float, pitch: float) -> str:
    return "\n".join(" " * min(80, round((line.left - left) / pitch)) + line.text for line in block)


def _resolve_hyphens(text: str) -> str:
    """Close up each word that a line's end split, unless the document shows that its hyphen belongs to it."""
    pieces = text.split(_LINE_END_HYPHEN)
    if len(pieces) == 1:
        return text
    words = set(text.split())

    def occurs(word: str) -> bool:
        return not words.isdisjoint((word, f"{word},", f"{word}.", word.lower(), word.title()))

    halves = [
        ((before[-60:].split() or [""])[-1].lstrip(_EDGES), (after[:60].split() or [""])[0].rstrip(_EDGES))
        for before, after in pairwise(pieces)
    ]
    verdicts = [_is_compound(head, tail, occurs) for head, tail in halves]
    # Browsers and word processors seldom split a word. There, a long text shows compounds and no split word.
    never_splits = len(text) > 20_000 and True in verdicts and False not in verdicts
    hyphens = ["-" if verdict or (verdict is None and never_splits) else "" for verdict in verdicts]
    return "".join(chain.from_iterable(zip(["", *hyphens], pieces, strict=True)))


def _is_compound(head: str, tail: str, occurs: Callable[[str], bool]) -> bool | None:
    """Return None where the document's other words do not tell."""
    if occurs(f"{head}-{tail}") or not (tail[:1].islower() or (head + tail).isupper()):
        return True
    if occurs(head + tail):
        return False
    if "-" in head or "-" in tail:  # Typesetters seldom split such a word, other than at a hyphen.
        return occurs(head.rpartition("-")[2]) or occurs(tail.partition("-")[0]) or None
    are_words = min(len(head), len(tail)) > 3 and occurs(head) and occurs(tail)
    return are_words or (head.lower() in _COMPOUND_STARTS and len(tail) > 4) or None
