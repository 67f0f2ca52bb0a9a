"""Saved web pages.

trafilatura only says where the main text is. The text itself is taken from the page's own elements, since
trafilatura's copy loses definitions and items with links, and breaks paragraphs at inline code.
"""

import re
from collections import Counter
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from overnight.data.extraction import markup, tree
from overnight.data.extraction.blocks import Block, join_blocks
from overnight.data.extraction.decoding import declared_in_markup, decode, read_all
from overnight.data.extraction.faults import ONLY_MARKUP, Reason, Unreadable, is_most, letters
from overnight.data.formats import notes
from overnight.data.formats.kinds import PAGES, suffix_of
from overnight.data.formats.opened import Opened

_FURNITURE = "//nav | //aside | //footer[not(ancestor::blockquote)] | //*[@role='navigation']"
_FURNITURE_NAMES = ("nav", "menu", "sidebar", "footer", "banner", "cookie", "comment", "share", "advert")
_NOTICE_NAMES = ("nav", "navbar", "navigation", "footer", "cookie", "cookies", "consent", "advert", "share")
_LONGEST_NOTICE = 1500
_MAIN = ".//main | .//article | .//h1"
_MOST_LINK_SHARE = 0.02
_SHORTEST_PARAGRAPH = 60
_SHORTEST_MAIN_TEXT = 250  # Below this, trafilatura gives up and returns the whole page.
_MAIN_SHARE = 0.9
_WRAPPERS = {"html", "body", "main", "article", "section", "div", "td"}
_START_BYTES = 1 << 14
_ROOT = re.compile(
    r"\s*(?:<\?[^>]*>\s*|<!--.*?-->\s*|<!DOCTYPE[^\[>]*(?:\[.*?\]\s*)?>\s*)*+<(?:[\w.-]+:)?([\w.-]+)",
    re.S | re.I,
)
_PANDOC = "Convert it to text first, with `pandoc --from {} --to plain`."
_TO_RECORDS = "Convert it to text, JSON Lines or CSV first."
_TO_WORD = "Convert it to DOCX first, for example with `soffice --convert-to docx`."
# What is prose in other XML depends on its schema. By the root element: what the file is, and the remedy.
_KNOWN_XML = {
    "mediawiki": ("a MediaWiki dump", "Convert it to JSON Lines first, with `wikiextractor --json`."),
    "rss": ("an RSS feed or a WordPress export", _TO_RECORDS),
    "feed": ("an Atom feed", _TO_RECORDS),
    "tei": ("a TEI text", _TO_RECORDS),
    "posts": ("a dump of posts", _TO_RECORDS),
    "smses": ("a backup of text messages", _TO_RECORDS),
    "tmx": ("a translation memory", _TO_RECORDS),
    "en-export": ("an Evernote export", "Export the notes as HTML."),
    "fictionbook": ("a FictionBook", _PANDOC.format("fb2")),
    "book": ("a book, perhaps in DocBook", _PANDOC.format("docbook")),
    "article": ("an article, perhaps in JATS", _PANDOC.format("jats")),
    "worddocument": ("a Word 2003 document", _TO_WORD),
}


def read(file: Opened) -> Iterator[str]:
    _refuse_xml(file)
    content = read_all(file)
    if not (text := main_text(decode(content, declared_in_markup(content), file.encoding), file)):
        raise Unreadable(ONLY_MARKUP)
    yield text


def _refuse_xml(file: Opened) -> None:
    """Refuse a file that is no web page, by its start alone: a dump may be far over the limit on size."""
    if suffix_of(file.name) in PAGES:
        return
    # The names in its markup are ASCII, in UTF-8 and UTF-16 alike.
    start = file.decompressed().read(_START_BYTES).replace(b"\0", b"").decode("ascii", "ignore")
    root = found[1] if (found := _ROOT.match(start)) else ""
    if root.lower() != "html" and "<!doctype html" not in start[:512].lower():
        what, remedy = _KNOWN_XML.get(root.lower(), (f"its root is <{root}>" if root else "", _TO_RECORDS))
        advice = f"{remedy} To train on the markup, add --set data.keep_markup=true"
        raise Unreadable(Reason("of XML, which is not read as prose", advice), what)


def main_text(page: str, file: Opened) -> str:
    root = tree.parse(page, file)
    shown = letters(root.text_content())
    # Looking for the main text can only lose some of a chapter or an exported document, which has no other.
    if not _has_furniture(root, shown):
        return join_blocks(markup.to_blocks(root), file.as_markdown)
    whole = deepcopy(root)
    title, parts = _main_parts(root)
    read = sum(letters(each.text_content()) for each in parts)
    if is_most(shown - read, read):
        # The search can miss what is short or oddly named. Then only what is surely not prose is left out.
        tree.drop(_sure_furniture(whole, has_main_text=read >= _SHORTEST_MAIN_TEXT))
        rest = letters(whole.text_content())
        if is_most(rest - tree.link_letters(whole, "[@href]") - read, read):
            title, parts, read = "", [whole], rest
    blocks = [block for each in parts for block in markup.to_blocks(each)]
    if title and all(block.text != title for block in blocks):
        blocks.insert(0, Block(title, "heading", 1))
        read += letters(title)
    if text := join_blocks(blocks, file.as_markdown):
        file.note(notes.PAGE_FURNITURE, count=max(0, shown - read))
    return text


def _main_parts(root: Any) -> tuple[str, list[Any]]:
    """Return the title, if the main text may lack it, and the elements of the main text. This prunes the tree."""
    tree.drop(root.xpath(_FURNITURE))
    found = _found_letters(root)
    is_short = found[root] < _SHORTEST_MAIN_TEXT
    # A wrapper around the main text may be named for the sidebar that it also holds.
    named = _named_furniture(root) + root.xpath("//body/header | //form[not(.//p)]")
    if is_short:
        tree.drop([each for each in named if not each.xpath(_MAIN)])
    else:
        tree.drop([each for each in named if found[each] < _SHORTEST_PARAGRAPH])
    # trafilatura takes one post of a page that has many.
    if is_short or sum(map(_prose_letters, root.iter("p"))) > 2 * found[root]:
        return "", root.xpath("//main")[:1] or root.xpath("//article[not(ancestor::article)]") or [root]
    titles = [
        " ".join(each.text_content().split())
        for each in root.xpath("(//article//h1 | //main//h1)[not(.//sup | .//sub | .//math)]")
    ]
    _keep_main(root, found)
    return "".join(titles[:1]), [root]


def _sure_furniture(root: Any, has_main_text: bool) -> list[Any]:
    """Return the lists of links, the notices, and the readers' comments below a main text."""
    sure = []
    for each in root.iterdescendants(
        "nav", "header", "footer", "aside", "section", "div", "ul", "ol", "form"
    ):
        words = set(
            re.split(r"[\W_]+", f"{each.tag} {each.get('class')} {each.get('id')} {each.get('role')}".lower())
        )
        is_comment = has_main_text and not words.isdisjoint(("comment", "comments"))
        is_notice = not words.isdisjoint(_NOTICE_NAMES)
        if is_comment or is_notice or each.tag in ("header", "aside", "ul"):
            count, links = letters(each.text_content()), tree.link_letters(each, "[@href]")
            is_sure = is_comment or links > 0.8 * count or (is_notice and count - links < _LONGEST_NOTICE)
            if is_sure and not each.xpath(".//main | .//h1"):
                sure.append(each)
    return sure


def _has_furniture(root: Any, shown: int) -> bool:
    if root.xpath(f"{_FURNITURE} | //form") or _named_furniture(root):
        return True
    return tree.link_letters(root, "[@href and not(starts-with(@href, '#'))]") > _MOST_LINK_SHARE * shown


def _named_furniture(root: Any) -> list[Any]:
    names = {
        each: f"{each.get('class')} {each.get('id')}".lower() for each in root.iterdescendants("div", "ul")
    }
    return [each for each, name in names.items() if any(word in name for word in _FURNITURE_NAMES)]


def _prose_letters(paragraph: Any) -> int:
    count = letters(paragraph.text_content()) - tree.link_letters(paragraph)
    return count if count > _SHORTEST_PARAGRAPH else 0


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
                found[element] += letters(text)
        found[element] += sum(found[child] for child in element)
    return found


def _keep_main(root: Any, found: Counter[Any]) -> None:
    """Keep the whole of the innermost wrapper that holds most of what was found, and only that of the rest."""
    *_, main = (each for each in root.iter(*_WRAPPERS) if found[each] >= _MAIN_SHARE * found[root])
    inside = set(main.iter())
    outside = (each for each in root.iter() if found[each] and each not in inside and each.tag != "p")
    boxes = (each for each in main.iterdescendants("div", "figure", "ul") if not found[each])
    beside = [child for parent in outside for child in parent if not found[child]]
    beside += filter(_is_beside_text, boxes)
    # trafilatura misses short answers. Their questions may stand before them, or around them.
    panels = root.xpath(f"//*[@{tree.PANEL}]")
    kept = {each for panel in panels for each in (*panel.iter(), *panel.iterancestors())}
    kept.update(
        each for panel in panels if (before := panel.getprevious()) is not None for each in before.iter()
    )
    tree.drop(each for each in beside if each not in kept)


def _is_beside_text(box: Any) -> bool:
    """Tell whether an element in which nothing was found is a gallery, a widget or a list of links."""
    if box.tag == "ul":
        return tree.link_letters(box) > 0.8 * letters(box.text_content())
    return not box.xpath(".//pre | .//blockquote | .//table | .//math")


def _trigrams(text: str) -> set[tuple[str, str, str]]:
    words = re.findall(r"\w+", text)
    return set(zip(words, words[1:], words[2:], strict=False))
