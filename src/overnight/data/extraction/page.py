"""Saved web pages."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from overnight.data.extraction import markup
from overnight.data.extraction.blocks import Block, join_blocks
from overnight.data.extraction.decoding import declared_in_markup, decode, read_all
from overnight.data.formats import notes
from overnight.data.formats.opened import Opened

_FURNITURE = "//nav | //aside | //footer[not(ancestor::blockquote)] | //*[@role='navigation']"
_FURNITURE_NAMES = ("nav", "menu", "sidebar", "footer", "banner", "cookie", "comment", "share", "advert")
_MOST_LINK_SHARE = 0.02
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
    yield main_text(decode(content, declared_in_markup(content), file.encoding), file)


def main_text(page: str, file: Opened) -> str:
    root = markup.parse(page)
    shown = _letters(root.text_content())
    # Looking for the main text can only lose some of a chapter or an exported document, which has no other.
    if not _has_furniture(root, shown):
        return join_blocks(markup.to_blocks(root))
    markup.drop(root.xpath(_FURNITURE))
    text = join_blocks(_main_blocks(deepcopy(root)))
    if len(text) < _SHORTEST_MAIN_TEXT:
        main = root.xpath("//main | //article")[:1] or [root]
        markup.drop([*_named_furniture(main[0]), *root.xpath("//body/header | //form")])
        text = join_blocks(markup.to_blocks(main[0]))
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
