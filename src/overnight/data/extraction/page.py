"""Saved web pages.

trafilatura only says where the main text is. The text itself is taken from the page's own elements, since
trafilatura's copy loses definitions and items with links, and breaks paragraphs at inline code.
"""

import re
from collections import Counter
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from overnight.data.extraction import markup
from overnight.data.extraction.blocks import Block, join_blocks
from overnight.data.extraction.decoding import declared_in_markup, decode, read_all
from overnight.data.extraction.faults import ONLY_MARKUP, Unreadable
from overnight.data.formats import notes
from overnight.data.formats.opened import Opened

_FURNITURE = "//nav | //aside | //footer[not(ancestor::blockquote)] | //*[@role='navigation']"
_FURNITURE_NAMES = ("nav", "menu", "sidebar", "footer", "banner", "cookie", "comment", "share", "advert")
_MOST_LINK_SHARE = 0.02
_SHORTEST_PARAGRAPH = 60
_SHORTEST_MAIN_TEXT = 250  # Below this, trafilatura gives up and returns the whole page.
_MAIN_SHARE = 0.9
_WRAPPERS = {"html", "body", "main", "article", "section", "div", "td"}


def read(file: Opened) -> Iterator[str]:
    content = read_all(file)
    if not (text := main_text(decode(content, declared_in_markup(content), file.encoding), file)):
        raise Unreadable(ONLY_MARKUP)
    yield text


def main_text(page: str, file: Opened) -> str:
    root = markup.parse(page)
    shown = _letters(root.text_content())
    # Looking for the main text can only lose some of a chapter or an exported document, which has no other.
    if not _has_furniture(root, shown):
        return join_blocks(markup.to_blocks(root))
    markup.drop(root.xpath(_FURNITURE))
    found = _found_letters(root)
    is_short = found[root] < _SHORTEST_MAIN_TEXT
    # A wrapper around the main text may be named for the sidebar that it also holds.
    named = _named_furniture(root) + root.xpath("//body/header | //form[not(.//p)]")
    if is_short:
        markup.drop([each for each in named if not each.xpath(".//main | .//article | .//h1")])
    else:
        markup.drop([each for each in named if found[each] < _SHORTEST_PARAGRAPH])
    # trafilatura takes one post of a page that has many.
    if is_short or sum(map(_prose_letters, root.iter("p"))) > 2 * found[root]:
        main = root.xpath("//main")[:1] or root.xpath("//article[not(ancestor::article)]") or [root]
        text = join_blocks(block for each in main for block in markup.to_blocks(each))
    else:
        text = join_blocks(_main_blocks(root, found))
    if text and shown > _letters(text):
        file.note(notes.PAGE_FURNITURE, count=shown - _letters(text))
    return text


def _has_furniture(root: Any, letters: int) -> bool:
    if root.xpath(f"{_FURNITURE} | //form") or _named_furniture(root):
        return True
    return _link_letters(root, "[@href and not(starts-with(@href, '#'))]") > _MOST_LINK_SHARE * letters


def _named_furniture(root: Any) -> list[Any]:
    names = {
        each: f"{each.get('class')} {each.get('id')}".lower() for each in root.iterdescendants("div", "ul")
    }
    return [each for each, name in names.items() if any(word in name for word in _FURNITURE_NAMES)]


def _prose_letters(paragraph: Any) -> int:
    letters = _letters(paragraph.text_content()) - _link_letters(paragraph)
    return letters if letters > _SHORTEST_PARAGRAPH else 0


def _found_letters(root: Any) -> Counter[Any]:
    """Count, for each element, the letters in it that trafilatura takes for main text."""
    import trafilatura

    extracted: Any = trafilatura.bare_extraction(deepcopy(root), fast=True, include_comments=False)
    pieces = list(extracted.body.itertext()) if extracted else []
    known, short = _trigrams(" ".join(pieces)), set(map(str.strip, pieces))
    found: Counter[Any] = Counter()
    for element in reversed(list(root.iter())):  # Each comes after its children.
        for text in filter(None, (element.text, *(child.tail for child in element))):
            if (text := text.strip()) and (
                text in short or len((own := _trigrams(text)) & known) > 0.8 * len(own)
            ):
                found[element] += _letters(text)
        found[element] += sum(found[child] for child in element)
    return found


def _main_blocks(root: Any, found: Counter[Any]) -> list[Block]:
    """Take the whole of the innermost wrapper that holds most of what was found, and only that of the rest."""
    titles = [" ".join(each.text_content().split()) for each in root.xpath("//article//h1 | //main//h1")]
    *_, main = (each for each in root.iter(*_WRAPPERS) if found[each] >= _MAIN_SHARE * found[root])
    inside = set(main.iter())
    outside = (each for each in root.iter() if found[each] and each not in inside and each.tag != "p")
    boxes = (each for each in main.iterdescendants("div", "figure", "ul") if not found[each])
    markup.drop(
        [
            *(child for parent in outside for child in parent if not found[child]),
            *filter(_is_beside_text, boxes),
        ]
    )
    blocks = markup.to_blocks(root)
    has_title = not titles or any(block.text == titles[0] for block in blocks)
    return blocks if has_title else [Block(titles[0], "heading"), *blocks]


def _is_beside_text(box: Any) -> bool:
    """Tell whether an element in which nothing was found is a gallery, a widget or a list of links."""
    if box.tag == "ul":
        return _link_letters(box) > 0.8 * _letters(box.text_content())
    return not box.xpath(".//pre | .//blockquote | .//table | .//math")


def _trigrams(text: str) -> set[tuple[str, str, str]]:
    words = re.findall(r"\w+", text)
    return set(zip(words, words[1:], words[2:], strict=False))


def _link_letters(element: Any, condition: str = "") -> int:
    return sum(_letters(link.text_content()) for link in element.xpath(f".//a{condition}"))


def _letters(text: str) -> int:
    return sum(map(len, text.split()))
