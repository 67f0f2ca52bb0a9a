"""Fractions, powers, indices and roots on one line, as people type them: `3/4`, `10^6`, `x_i`.

How a part is spelled depends on what stands beside it. So readers mark the parts, and `spelled` is given the
whole paragraph.
"""

import re
from collections.abc import Mapping

# Unicode keeps these for a program's own use.
_UP, _DOWN, _FRACTION, _END = _MARKS = "\ufdd0\ufdd1\ufdd2\ufdd3"
_MARK = re.compile(f"[{_MARKS}]")
_INNERMOST = re.compile(f"([{_UP}{_DOWN}{_FRACTION}])([^{_MARKS}]*){_END}")
_SPLIT_SCRIPT = re.compile(f"([{_UP}{_DOWN}])([^{_MARKS}]*){_END}\\1")
_BUILT_FRACTION = re.compile(f"{_UP}([^{_MARKS}]+){_END}[/⁄∕]{_DOWN}([^{_MARKS}]+){_END}")
_ATOM = re.compile(r"[-−+]?(\d+([.,]\d+)*|[^\W\d_]+|\S)|\([^()]*\)|\[[^\[\]]*\]")
# The endings of ordinals and titles are raised only for show.
_ENDING = re.compile(r"st|nd|rd|th|er|re|[èe]re|[èe]me|me|lle|gr|TM|SM|[ºª]|\W+")
_ELEMENT = re.compile(r"([A-Z][a-z]?|\))$")
_PROSE = re.compile(r"[^\W\d_]{2} [^\W\d_]{2}")


def raised(text: str) -> str:
    return f"{_UP}{text}{_END}"


def lowered(text: str) -> str:
    return f"{_DOWN}{text}{_END}"


def laid_out(name: str, parts: list[str], signs: Mapping[str, str]) -> str:
    """Mark up an element of MathML or of Word's equations, given its children's text and its attributes."""
    match name, parts:
        case "mfrac" | "f", [above, below]:
            if signs.get("type") == "noBar" or re.fullmatch(r"0[a-z]*", signs.get("linethickness", "")):
                return f"{above} choose {below}"
            return _fraction(above, below)
        case "msup" | "mover" | "sSup" | "limUpp", [base, above]:
            return base + raised(above)
        case "msub" | "munder" | "sSub" | "limLow", [base, below]:
            return base + lowered(below)
        case "msubsup" | "munderover" | "sSubSup", [base, below, above]:
            return base + lowered(below) + raised(above)
        case "sPre", [below, above, base]:
            return lowered(below) + raised(above) + base
        case "mmultiscripts", [base, *scripts]:
            return " ".join([base, *filter(None, scripts)])
        case "nary", [below, above, term]:
            return f"{signs.get('chr', '∫')}{lowered(below)}{raised(above)} {term}"
        case "msqrt", _:
            return _root("".join(parts), "")
        case ("mroot", [term, degree]) | ("rad", [degree, term]):
            return _root(term, degree)
        case "mfenced", _:
            return (
                signs.get("open", "(")
                + signs.get("separators", ",")[:1].join(parts)
                + signs.get("close", ")")
            )
        case "d", _:
            return signs.get("begChr", "(") + signs.get("sepChr", "|").join(parts) + signs.get("endChr", ")")
        case "acc", [base]:
            return base + signs.get("chr", "\u0302")
        case "bar", [base]:
            return f"{_grouped(base)}\u0305"
        case "func", [function, argument]:
            return function + " " * (argument[:1] != "(") + argument
        case "mtable" | "m" | "eqArr" | "oMathPara", _:
            return "; ".join(parts)
        case "mtr" | "mlabeledtr" | "mr", _:
            return " ".join(parts)
    return "".join(parts)


def spelled(text: str) -> str:
    """Replace the marks in a paragraph."""
    if _END not in text:
        return text
    joined = 1
    while joined:  # Editors split one exponent among several runs.
        text, joined = _SPLIT_SCRIPT.subn(r"\1\2", text)
    text, found = _BUILT_FRACTION.sub(lambda each: _fraction(each[1], each[2]), text), 1
    while found:
        text, found = _INNERMOST.subn(_spelled_part, text)
    return _MARK.sub("", text)


def _fraction(above: str, below: str) -> str:
    return f"{_FRACTION}{_grouped(above)}/{_grouped(below)}{_END}"


def _root(term: str, degree: str) -> str:
    term = spelled(term).strip()
    return f"({term}){raised(f'1/{_grouped(degree)}')}" if degree.strip() else f"√({term})"


def _grouped(text: str) -> str:
    text = spelled(text).strip()
    return text if _ATOM.fullmatch(text) else f"({text})"


def _spelled_part(found: re.Match[str]) -> str:
    mark, whole = found.groups()
    before, after = found.string[max(0, found.start() - 2) : found.start()], found.string[found.end() :][:1]
    if mark == _FRACTION:
        if after.isalnum() or after == _UP or before[-1:].isalpha():
            return f"({whole})"
        return f" {whole}" if before[-1:].isdigit() else whole
    if not (text := whole.strip()):
        return whole
    if _PROSE.search(text):  # Small print.
        return f" {whole}" if before[-1:].strip() else whole
    space = whole[len(whole.rstrip()) :]
    if mark == _UP and (_ENDING.fullmatch(text) or (text == "e" and re.search("[IVX]$", before))):
        return text + space
    if mark == _DOWN and text.isdecimal() and _ELEMENT.search(before) and not after.isdigit():  # As in H2O.
        return text + space
    return ("^" if mark == _UP else "_") + _grouped(text) + (space or " " * after.isalnum())
