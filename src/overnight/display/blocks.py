"""The parts that a view is made of. Their text is plain, and whatever draws them keeps it so."""

from dataclasses import dataclass
from pathlib import Path

# Control characters in a sample or a file name must not reach the terminal as commands.
_CONTROL_PICTURES = {code: 0x2400 + code for code in range(32) if chr(code) not in "\n\t"}
_CONTROL_PICTURES |= dict.fromkeys(range(0x7F, 0xA0), 0xFFFD)


def printable(text: str) -> str:
    return text.replace("\r\n", "\n").translate(_CONTROL_PICTURES)


class Verbatim(str):
    """A sample or a command, which a notebook sets apart from prose."""


@dataclass(frozen=True)
class Table:
    headings: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Figure:
    """One labelled line, with where its figure comes from. Neighbours line up as a table."""

    label: str
    text: str
    basis: str = ""


@dataclass(frozen=True)
class LossCurves:
    """The loss of one run, or of several to compare. A terminal leaves it out."""

    runs: list[Path]


@dataclass(frozen=True)
class Shaded:
    """Pieces of a text, each with a shade from 0 to 1 and a note. A terminal leaves it out."""

    pieces: list[tuple[str, float, str]]


Block = str | Table | Figure | LossCurves | Shaded
