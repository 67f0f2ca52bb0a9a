"""Blocks as HTML for notebooks, with no script and no style sheet. `Markup.format` escapes all that it is given."""

import importlib
from collections.abc import Iterable
from itertools import groupby

from markupsafe import Markup

from overnight.display.blocks import Block, Figure, LossCurves, Shaded, Table, Verbatim, printable
from overnight.errors import OvernightError
from overnight.files import escaped

# MathJax 2 and 3 leave these classes alone. Otherwise the text between two dollars would become a formula.
_FRAME = Markup('<div class="tex2jax_ignore mathjax_ignore">{}</div>')
_PROSE = Markup('<div style="white-space:pre-wrap;margin:.5em 0">{}</div>')
_VERBATIM = Markup(
    '<pre style="white-space:pre-wrap;font-family:monospace;margin:.5em 0;padding:.5em;background:#8882">{}</pre>'
)
_CELL = Markup('<{0} style="text-align:left;white-space:pre-wrap;padding:.3em .7em">{1}</{0}>')
_PIECE = Markup('<span title="{2}" style="background:rgba(230,110,0,{1:.2f})">{0}</span>')
_DARKEST = 0.7


def html_of(result: object, view: str) -> str | None:
    """Draw a result with its view, such as `plan.plan`. None makes IPython show the plain `repr`."""
    module, _, name = view.partition(".")
    try:
        return render(getattr(importlib.import_module(f"overnight.display.{module}"), name)(result))
    except (OvernightError, OSError):  # The folder that the result names is gone.
        return None


def render(blocks: Iterable[Block]) -> str:
    parts: list[Markup] = []
    for is_figure, group in groupby(blocks, lambda block: isinstance(block, Figure)):
        if is_figure:
            rows = [[each.label, each.text, each.basis] for each in group if isinstance(each, Figure)]
            parts.append(_table(Table([], rows)))
        else:
            parts += map(_block, group)
    return frame(parts)


def frame(parts: Iterable[Markup]) -> str:
    return escaped(printable(str(_FRAME.format(Markup().join(parts)))))


def _block(block: Block) -> Markup:
    match block:
        case Table():
            return _table(block)
        case LossCurves():
            from overnight.display.curves import Curves

            return Curves().draw(block.runs)
        case Shaded():
            pieces = (_PIECE.format(text, _DARKEST * shade, note) for text, shade, note in block.pieces)
            return _VERBATIM.format(Markup().join(pieces))
        case _:
            text = str(block).strip("\n")
            return (_VERBATIM if isinstance(block, Verbatim) else _PROSE).format(text) if text else Markup()


def _table(table: Table) -> Markup:
    def row(tag: str, cells: list[str]) -> Markup:
        return Markup("<tr>{}</tr>").format(Markup().join(_CELL.format(tag, cell) for cell in cells))

    head = row("th", table.headings) if table.headings else ""
    body = Markup().join(row("td", cells) for cells in table.rows)
    return Markup('<table style="margin:.5em 0"><thead>{}</thead><tbody>{}</tbody></table>').format(
        head, body
    )
