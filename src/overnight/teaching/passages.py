"""A document is cut into passages that stand alone. Each is the answer to the questions that are written for it."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from overnight.teaching.languages import language_of
from overnight.teaching.outline import QUESTION_MARKS, Block, has_ended, outline
from overnight.teaching.sentences import ANSWER_WORDS, leans_back, packed, sentences, statements, within_limit
from overnight.teaching.words import count_words

_CONTEXT_CHARACTERS = 200
_FRAGMENT_WORDS = 6


@dataclass(frozen=True)
class Passage:
    source: str
    heading: str
    """The headings above it, from the top, as in `Leave > Sick leave`."""
    text: str
    before: str = ""
    """What precedes it, if it leans on that."""
    question: str = ""
    """What the document itself asks, as an FAQ does."""
    language: str = "en"

    @property
    def key(self) -> str:
        return hashlib.sha256(ascii((self.heading, self.text, self.question)).encode()).hexdigest()[:16]


def cut(text: str, source: str, is_markdown: bool = False) -> Iterator[Passage]:
    """Yield the passages. Every word of the text is in one, or in its heading."""
    code, headings = language_of(text), list[Block]()
    is_bare = False  # Nothing stands under the last heading yet.
    blocks = [*outline(text, is_markdown), Block("heading", [""])]
    for is_heading, run in groupby(blocks, lambda block: block.kind == "heading"):
        if is_heading:
            for block in run:
                if is_bare and block.level <= headings[-1].level:
                    yield Passage(source, _path(headings[:-1]), headings[-1].text, language=code)
                headings, is_bare = [*(each for each in headings if each.level < block.level), block], True
            continue
        body, path, before = list(run), _path(headings), ""
        question = headings[-1].text if headings and headings[-1].text.endswith(QUESTION_MARKS) else ""
        if question and body[0].kind == "text" and count_words(body[0].text) <= ANSWER_WORDS:
            body[0].kind, body[0].lines = "code", [body[0].text]  # The whole paragraph is the answer.
        for answer in _answers(body, code):
            if re.search(r"\w", answer):
                own = language_of(answer, code)
                needed = (
                    before[-_CONTEXT_CHARACTERS:] if leans_back(answer, own) or answer[0].islower() else ""
                )
                yield Passage(source, path, answer, needed, question, own)
                before, question, is_bare = answer, "", False


def cut_code(text: str, source: str) -> Iterator[Passage]:
    """Yield source code as it is written, cut where it is not indented."""
    name = source.rpartition("/")[2]
    for block in re.split(r"\n[ \t]*\n(?=\S)", text):
        yield from (Passage(source, name, part) for part in within_limit(block) if re.search(r"\w", part))


def _path(headings: list[Block]) -> str:
    return " > ".join(each.text for each in headings)


def _answers(body: list[Block], code: str) -> Iterator[str]:
    lead = ""  # A sentence that ends in a colon waits for what it leads in.
    for kind, group in groupby(body, lambda block: block.kind):
        run = list(group)
        if kind == "text":
            for block in run:
                *whole, last = statements(f"{lead} {block.text}".lstrip(), code)
                yield from whole
                lead = last if last.endswith((":", "：")) else ""
                if count_words(lead) > ANSWER_WORDS // 3:  # It is repeated before each item.
                    *earlier, lead = sentences(lead, code)
                    yield "".join(earlier).rstrip()
                elif not lead:
                    yield last
            continue
        if kind == "item":
            yield from _list(run, lead, code)
        elif kind == "row":
            yield from (_under(lead, row) for row in _tables(run))
        else:
            yield from (_under(lead, part) for block in run for part in within_limit(block.text))
        lead = ""
    yield lead


def _under(lead: str, text: str) -> str:
    return f"{lead}\n{text}" if lead else text


def _list(items: list[Block], lead: str, code: str) -> Iterator[str]:
    """Steps and short items stay together, while an item that is a sentence stands alone. Each has its lead-in."""
    parents: list[Block] = []
    leaves: list[tuple[str, Block]] = []
    for item, following in zip(items, [*items[1:], None], strict=True):
        parents = [each for each in parents if each.level < item.level]
        if following and following.level > item.level and count_words(item.text) <= ANSWER_WORDS // 2:
            parents.append(item)
        else:
            leaves.append(
                ("\n".join(filter(None, [lead, *(each.numbered(each.text) for each in parents[-3:])])), item)
            )
    for above, group in groupby(leaves, lambda leaf: leaf[0]):
        run = [item for _, item in group]
        lengths = [count_words(item.text) for item in run]
        are_steps = bool(above) and run[0].marker[:1].isdecimal()
        are_fragments = not any(has_ended(item.text) for item in run[:-1]) and (
            bool(above) or sum(lengths) <= _FRAGMENT_WORDS * len(run)
        )
        if len(run) > 1 and (are_steps or are_fragments) and max(lengths) <= ANSWER_WORDS:
            lines = (f"{item.marker} {item.text}".lstrip() for item in run)
            yield from (
                _under(above, "\n".join(part)) for part in packed(lines, ANSWER_WORDS - count_words(above))
            )
            continue
        for item, length in zip(run, lengths, strict=True):
            # Without the item's start, its later sentences would seem to follow from the lead-in.
            first, *others = (
                within_limit(item.text) if above and length <= ANSWER_WORDS else statements(item.text, code)
            )
            yield from (_under(above, each) for each in (item.numbered(first), *others))


def _tables(rows: list[Block]) -> Iterator[str]:
    starts = [at for at, row in enumerate(rows) if row.follows_gap or not at]
    for start, end in zip(starts, [*starts[1:], len(rows)], strict=True):
        header, *others = rows[start:end]
        if not others:
            yield from within_limit(header.text)
        # Two columns may be names and values, with no header. Quoting both rows is right either way.
        is_sure = header.level or (len(header.lines) > 2 and not re.search(r"\d", header.text))
        for row in others:
            if is_sure and len(row.lines) == len(header.lines):
                yield from labelled(zip(header.lines, row.lines, strict=True))
            else:
                yield from (f"{header.text[:_CONTEXT_CHARACTERS]}\n{part}" for part in within_limit(row.text))
        if others and len(header.text) > _CONTEXT_CHARACTERS and not is_sure:
            yield from within_limit(header.text)


def labelled(cells: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Yield a table's row with the name of each cell. Every part of a long row begins with its first cell."""
    fields = [f"{name}: {cell}" if name else cell for name, cell in cells if cell]
    if len(fields) < 2 or count_words(fields[0]) > ANSWER_WORDS // 2:
        yield from within_limit("; ".join(fields))
    else:
        yield from (f"{fields[0]}; {part}".removesuffix(";") for part in within_limit("; ".join(fields[1:])))
