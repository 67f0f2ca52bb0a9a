"""Saved web pages."""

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
_SHORTEST_MAIN_TEXT = 250  # Below this, trafilatura gives up and returns the whole page as one line.
# trafilatura would delete these with their text.
_KEPT = "//time | //math | //figure[.//pre or .//blockquote]"
# trafilatura's names for HTML's elements.
_TAGS = {
    **{"head": "h2", "lb": "br", "quote": "blockquote", "list": "ul", "item": "li"},
    **{"row": "tr", "cell": "td"},
}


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
    blocks = _main_blocks(deepcopy(root))
    text = join_blocks(blocks)
    is_short = len(text) < _SHORTEST_MAIN_TEXT
    # A wrapper around the main text may be named for the sidebar that it also holds.
    probe = "".join(max((block.text for block in blocks), key=len, default="").split())[2:42]
    named = [each for each in _named_furniture(root) if not _holds(each, probe, is_short)]
    markup.drop([*named, *root.xpath("//body/header | //form[not(.//p)]")])
    # trafilatura takes one post of a page that has many.
    if is_short or sum(map(_prose_letters, root.iter("p"))) > 2 * _letters(text):
        articles = root.xpath("//article[not(ancestor::article)]")
        main = root.xpath("//main")[:1] or articles or [root]
        text = join_blocks(block for each in main for block in markup.to_blocks(each))
    if text and shown > _letters(text):
        file.note(notes.PAGE_FURNITURE, count=shown - _letters(text))
    return text


def _has_furniture(root: Any, letters: int) -> bool:
    if root.xpath(f"{_FURNITURE} | //form") or _named_furniture(root):
        return True
    links = root.xpath("//a[@href and not(starts-with(@href, '#'))]")
    return sum(_letters(link.text_content()) for link in links) > _MOST_LINK_SHARE * letters


def _named_furniture(root: Any) -> list[Any]:
    names = {
        each: f"{each.get('class')} {each.get('id')}".lower() for each in root.iterdescendants("div", "ul")
    }
    return [each for each, name in names.items() if any(word in name for word in _FURNITURE_NAMES)]


def _holds(element: Any, probe: str, is_short: bool) -> bool:
    if is_short:
        return bool(element.xpath(".//main | .//article | .//h1"))
    return probe in "".join(element.text_content().split())


def _prose_letters(paragraph: Any) -> int:
    letters = _letters(paragraph.text_content()) - sum(
        _letters(link.text_content()) for link in paragraph.iter("a")
    )
    return letters if letters > _SHORTEST_PARAGRAPH else 0


def _main_blocks(root: Any) -> list[Block]:
    import trafilatura

    titles = [" ".join(each.text_content().split()) for each in root.xpath("//article//h1 | //main//h1")]
    for element in root.xpath(_KEPT):
        element.tag = "div" if element.tag == "figure" else "span"
    found: Any = trafilatura.bare_extraction(root, fast=True, include_comments=False)
    if not found:
        return []
    for element in found.body.iter():
        is_code_block = element.tag == "code" and (
            element.getparent() is found.body or "\n" in "".join(element.itertext()).strip() or len(element)
        )
        tag = "ol" if element.get("rend") == "ol" else _TAGS.get(element.tag, element.tag)
        element.tag = "pre" if is_code_block else tag
    blocks = markup.to_blocks(found.body)
    has_title = not titles or any(block.text == titles[0] for block in blocks)
    return blocks if has_title or not blocks else [Block(titles[0], "heading"), *blocks]


def _letters(text: str) -> int:
    return sum(map(len, text.split()))
