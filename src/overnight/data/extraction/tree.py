"""HTML as a tree of what its reader can see, at once or at a click."""

import re
from collections.abc import Iterable
from html import escape
from typing import Any

from lxml import etree, html

from overnight.data.extraction import formulas
from overnight.data.extraction.faults import NESTED, SHORTEST_LOSS, Unreadable, is_most, letters
from overnight.data.extraction.markup import HEADINGS
from overnight.data.formats import notes
from overnight.data.formats.opened import Opened

# This attribute marks the answers of a list of questions, tabs, and all else that opens at a click.
PANEL = "data-opens"

_PARSER = html.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
# XHTML may close any element at once. To an HTML parser, <title/> would take in the rest of the page.
_SELF_CLOSED = re.compile(r"<(?!br\b)([a-z][\w:]*)((?:\s[^<>]*)?)/>", re.I)
# Browsers read on after these, and libxml2 does not.
_PAGE_END = re.compile(r"</(?:html|body)\s*>", re.I)
_CDATA = re.compile(r"<!\[CDATA\[((?:(?!<!\[CDATA\[).)*?)\]\]>", re.S)
_NO_PROSE = ("title", "iframe", "audio", "video", "select", "datalist", "rt", "rp")
# What is in these is left out, unless that is most of the text.
_RESERVE = ("noscript", "object", "textarea", "button", "svg")
_HIDDEN = re.compile(r"display\s*:\s*none", re.I)
_SHIFTED = re.compile(r"vertical-align\s*:\s*(sup|sub)", re.I)
_CLASS_SELECTOR = re.compile(r"\s*(?:span)?\.([\w-]+)\s*")
_SCRIPT_CLASSES = {"sup": "sup", "superscript": "sup", "subscript": "sub"}
# Page numbers of the printed book, marks of footnotes, line numbers of code, and the links beside headings.
_MARKERS = {
    *("pagebreak", "doc-pagebreak", "pagenum", "pageno", "x-ebookmaker-pageno", "noteref", "doc-noteref"),
    *("fnanchor", "backlink", "doc-backlink", "mw-editsection", "linenos", "lineno", "headerlink"),
}
# KaTeX, MathJax and Wikipedia draw a formula beside its MathML or TeX.
_DRAWN_FORMULAS = {"katex-html", "mathjax_preview"}
_FORMULAS = ("math", "m:math", "mml:math")
_INVISIBLE_OPERATORS = dict.fromkeys(range(0x2061, 0x2065))
_PANEL_NAME = re.compile(r"answer|panel|collaps|accordion|faq|spoiler|more\b|\btabs?\b|region")
_POPUP_NAME = re.compile(r"dialog|modal|popup|alert|tooltip|menu|cookie|consent")
_OPENERS = "descendant-or-self::*[self::button or @onclick or @aria-expanded or @role='button' or @href='#']"
_OPENED = "//@aria-controls | //@data-target | //@data-bs-target | //a/@href[starts-with(., '#')]"


def parse(text: str, file: Opened, script_classes: dict[str, str] | None = None) -> Any:
    """Return the page's tree, and count the text that is left out of it. A book gives its `script_classes`."""
    text = _PAGE_END.sub("", _SELF_CLOSED.sub(r"<\1\2></\1>", text))
    if "<![CDATA[" in text:
        text = _CDATA.sub(lambda found: escape(found[1], quote=False), text)
    root = etree.fromstring(text.encode(errors="replace"), _PARSER)
    if root is None:
        return html.Element("html")
    if any(error.level_name == "FATAL" for error in _PARSER.error_log):
        raise Unreadable(NESTED)
    styles = " ".join(style.text or "" for style in root.iter("style"))
    _spell_formulas(root)
    for template in root.iter("template"):
        if template.get("shadowrootmode"):
            template.tag = "div"
    etree.strip_elements(root, "script", "style", "template", with_tail=False)
    count = drop(root.iter(*_NO_PROSE))
    hidden, marks = _sorted_out(root, _SCRIPT_CLASSES | (script_classes or {}) | script_classes_in(styles))
    count += drop(marks)
    closed = _open_panels(root, hidden)
    lost = sum(letters(each.text_content()) for each in _outermost(closed))
    if lost > SHORTEST_LOSS and is_most(lost, letters(root.text_content()) - lost):
        for each in closed:
            _show(each)
    else:
        count += drop(closed)
    file.note(notes.UNSHOWN, count=count)
    return root


def drop(elements: Iterable[Any]) -> int:
    """Remove these elements of one tree, and return the count of their characters."""
    outermost = _outermost(list(elements))
    count = sum(letters(element.text_content()) for element in outermost)
    for element in outermost:
        element.tag = "unseen"
    if outermost:
        etree.strip_elements(outermost[0].getroottree(), "unseen", with_tail=False)
    return count


def roles(element: Any) -> list[str]:
    return " ".join(element.get(name, "") for name in ("class", "role", "epub:type")).lower().split()


def link_letters(element: Any, condition: str = "") -> int:
    return sum(letters(link.text_content()) for link in element.xpath(f".//a{condition}"))


def script_classes_in(styles: str) -> dict[str, str]:
    """Return the classes that a style sheet raises or lowers, each with the element that does the same."""
    classes = {}
    for found in _SHIFTED.finditer(styles):
        head = styles[max(0, found.start() - 2000) : found.start()].rpartition("{")[0]
        for selector in re.split(r"[{}/]", head)[-1].split(","):
            if name := _CLASS_SELECTOR.fullmatch(selector):
                classes[name[1].lower()] = found[1].lower()
    return classes


def _outermost(elements: list[Any]) -> list[Any]:
    among = set(elements)
    return [each for each in dict.fromkeys(elements) if among.isdisjoint(each.iterancestors())]


def _sorted_out(root: Any, script_classes: dict[str, str]) -> tuple[list[Any], list[Any]]:
    """Return the hidden elements and the marks. Text that is raised or lowered by style gets its element."""
    hidden, marks = [], []
    for element in root.iterdescendants():
        if not element.attrib or element.tag == "body":  # Scripts reveal a hidden body.
            continue
        style, names = element.get("style", ""), roles(element)
        if element.get("hidden") not in (None, "until-found") or _HIDDEN.search(style):
            hidden.append(element)
        elif not _MARKERS.isdisjoint(names):
            # A marker is short. The same names are also given to whole sections that begin a page.
            if "linenos" in names or (element.tag not in HEADINGS and len(element.text_content()) < 20):
                marks.append(element)
        elif element.tag == "span":
            if shifted := _SHIFTED.search(style):
                element.tag = shifted[1].lower()
            elif not script_classes.keys().isdisjoint(names):
                element.tag = next(filter(None, map(script_classes.get, names)))
    footnote = "//sup[a[contains(@href, '#')] or parent::a[contains(@href, '#')][not(text())]]"
    return hidden, marks + [each for each in root.xpath(footnote) if len(each.text_content()) < 20]


def _open_panels(root: Any, hidden: list[Any]) -> list[Any]:
    """Show what opens at a click, and the buttons that are a part of the text. Return what stays closed."""
    opened = (
        {name.lstrip("#") for names in root.xpath(_OPENED) for name in names.split()} if hidden else set()
    )
    # Several hidden texts that each follow a heading are opened by a script.
    headed = {
        each for each in hidden if (before := each.getprevious()) is not None and before.tag in HEADINGS
    }
    headed = headed if len(headed) > 1 else set()
    panels = [each for each in hidden if _holds_prose(each) and (each in headed or _is_panel(each, opened))]
    panels += [each for each in root.iter("details") if _holds_prose(each)]
    for panel in panels:
        panel.set(PANEL, "")
    reserve = list(root.iter(*_RESERVE))
    shown = panels + [each for each in reserve if each.tag == "button" and _is_text(each)]
    for element in shown:
        _show(element)
    are_shown = set(shown)
    return [each for each in hidden + reserve if each not in are_shown]


def _is_panel(element: Any, opened: set[str]) -> bool:
    if element.tag == "dd" or element.get("id") in opened or _PANEL_NAME.search(_names(element)):
        return True
    if (before := element.getprevious()) is None or len(question := before.text_content().strip()) > 300:
        return False
    return question.endswith(("?", "？", "؟")) or bool(before.xpath(_OPENERS))


def _holds_prose(element: Any) -> bool:
    return not _POPUP_NAME.search(_names(element)) and 2 * link_letters(element) < letters(
        element.text_content()
    )


def _names(element: Any) -> str:
    return " ".join([*roles(element), element.get("id", "").lower()])


def _is_text(button: Any) -> bool:
    """Tell a heading, a panel's title or a word in a sentence from a button such as "Share"."""
    if button.get("hidden") is not None or _HIDDEN.search(button.get("style", "")):
        return False
    following = button.xpath("following-sibling::*[1] | parent::*[count(*) = 1]/following-sibling::*[1]")
    return (
        _is_in_line(button)
        or button.get("role") == "tab"
        or button.text_content().strip().endswith(("?", "？", "؟"))
        or any(each.get(PANEL) is not None or _PANEL_NAME.search(_names(each)) for each in following)
    )


def _is_in_line(element: Any) -> bool:
    parent = element.getparent()
    is_in_heading = next(element.iterancestors(*HEADINGS, "dt", "th", "summary"), None) is not None
    return is_in_heading or bool((parent.text or "").strip() and (element.tail or "").strip())


def _show(element: Any) -> None:
    for name in ("hidden", "aria-hidden", "style"):
        element.attrib.pop(name, None)
    for line in list(element.iter("text")):  # Of a drawing.
        line.tag = "p"
    if element.tag in _RESERVE:
        element.tag = "span" if _is_in_line(element) else "div"


def _spell_formulas(root: Any) -> None:
    """Leave one copy of each formula, as the text of a `math` element."""
    copies = []
    for element in list(root.iter(*_FORMULAS, "script", "img")):
        if element.tag == "script" and element.get("type", "").startswith("math/tex"):
            text = element.text or ""
            before = element.getprevious()
            copies += [before] if before is not None and "mathjax" in _names(before) else []
        elif element.tag == "img" and re.search(r"\b(math|latex|tex|equation)\b", element.get("class", "")):
            before = element.getprevious()
            text = "" if before is not None and before.find("math") is not None else element.get("alt", "")
        elif element.tag in _FORMULAS:
            text = _mathml(element) or element.get("alttext", "")
            if len(parent := element.getparent()) == 1 and "math" in _names(parent):
                _show(parent)
        else:
            continue
        element.clear(keep_tail=True)
        element.tag, element.text = "math", " ".join(text.split())
    if root.find(".//math") is not None:
        copies += [each for each in root.iter("span") if not _DRAWN_FORMULAS.isdisjoint(roles(each))]
        drop(copies)


def _mathml(element: Any) -> str:
    name = element.tag.rpartition(":")[2]
    if name in ("annotation", "annotation-xml", "mphantom"):
        return ""
    if name == "mspace":
        return " "
    if not len(element):
        text = element.text or ""
        text = text if name == "mtext" else text.strip().translate(_INVISIBLE_OPERATORS)
        return f" {text} " if name in ("mi", "mo") and len(text) > 1 and text.isalpha() else text
    parts = [_mathml(child) for child in element]
    if (element.text or "").strip() or any((child.tail or "").strip() for child in element):
        tails = (part + (child.tail or "") for part, child in zip(parts, element, strict=True))
        return (element.text or "") + "".join(tails)
    return formulas.laid_out(name, parts, element.attrib)
