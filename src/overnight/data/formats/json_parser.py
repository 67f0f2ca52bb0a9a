"""JSON Lines and JSON arrays, parsed one value at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from overnight.data.formats import notes
from overnight.data.formats.opened import MAX_RECORD, Opened
from overnight.data.formats.splits import remove_held_out
from overnight.errors import OvernightError

MAX_NESTING = 200
_NOT_SPACE = re.compile(r"[^ \t\n\ufeff]")  # Files that were joined keep their byte-order marks.
_UP_TO_BRACE = re.compile(r"""(?:[^"{}]++|"(?:[^"\\]++|\\.)*+")*+[{}]""")


class BrokenJson(OvernightError):
    at_first_record = False


class NumberedObject(dict[str, Any]):
    """A JSON object that knows the line on which it starts."""

    __slots__ = ("line",)
    line: int


class Parsed(NamedTuple):
    line: int
    value: Any  # Every number in it is a float.
    source: str
    array: int  # Which of the arrays at the top of the file it is in, from 1. Outside them, 0.
    has_splits: bool = False  # Then `source` also spells those that are held out.

    def as_written(self) -> Any:
        """Parse the value again, with each number as the string that spells it."""
        return self._again(parse_int=str, parse_float=str)

    def numbered(self) -> Any:
        """Parse the value again, with a `NumberedObject` for each object."""
        if "\n" not in self.source:
            return self.value
        lines = self._lines_in_closing_order()

        def number(fields: dict[str, Any]) -> NumberedObject:
            numbered = NumberedObject(fields)
            numbered.line = next(lines)
            return numbered

        return self._again(parse_int=float, object_hook=number)

    def _again(self, **options: Any) -> Any:
        value = json.loads(self.source, **options)
        if self.has_splits:
            remove_held_out(value)
        return value

    def _lines_in_closing_order(self) -> Iterator[int]:
        line, still_open = self.line, []
        for match in _UP_TO_BRACE.finditer(self.source):
            line += self.source.count("\n", *match.span())
            if self.source[match.end() - 1] == "{":
                still_open.append(line)
            else:
                yield still_open.pop()


def _problem(error: json.JSONDecodeError) -> str:
    """Name the habits of JavaScript and Python that JSON does not allow."""
    found = error.doc[error.pos : error.pos + 2]
    if found.startswith(("//", "/*", "#")):
        return "it allows no comments"
    if found.startswith("'"):
        return "its strings need double quotes"
    if found.startswith((",", "}", "]")) and error.msg.startswith(("Expecting value", "Expecting property")):
        return "a comma is extra, or a value is missing"
    return error.msg.removesuffix(" at").removesuffix(" starting")


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        nested = [each for each in level if isinstance(each, dict | list)]
        if not nested:
            return False
        level = [inner for each in nested for inner in (each.values() if isinstance(each, dict) else each)]
    return True


class JsonParser:
    def __init__(self, file: Opened) -> None:
        self._file, self._chunks = file, file.chunks()
        self._text, self._position, self._line, self._count = "", 0, 1, 0
        self._overwritten: list[tuple[str, Any]] = []  # What the current value lost to keys that came again.
        # `int` refuses very long numbers.
        self._decoder = json.JSONDecoder(parse_int=float, object_pairs_hook=self._object)

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields = dict(pairs)
        if len(fields) < len(pairs):
            self._overwritten += [(key, value) for key, value in pairs if value and value != fields[key]]
        return fields

    def values(self) -> Iterator[Parsed]:
        """Yield the values that follow each other in the file. An array at the top gives its elements."""
        arrays = 0
        while start := self._peek():
            if start != "[":
                parsed = self._value(0)
                yield parsed if self._count > 1 or self._peek() else self._for_training(parsed)
                continue
            self._position, arrays = self._position + 1, arrays + 1
            while self._peek() != "]":
                yield self._value(arrays)
                if self._peek() not in (",", "]"):
                    raise self._broken("the array needs a comma or a closing bracket")
                self._position += self._peek() == ","
            self._position += 1

    def _for_training(self, whole: Parsed) -> Parsed:
        """A file that is one object may hold all splits of a data set. `--text-field test.text` chooses another."""
        if any("." in name for name in self._file.text_fields):
            return whole
        if keys := remove_held_out(whole.value):
            self._file.note(notes.HELD_OUT, repr(keys[0][:40]), len(keys))
        return whole._replace(has_splits=bool(keys))

    def _peek(self) -> str:
        while not (found := _NOT_SPACE.search(self._text, self._position)):
            self._advance(len(self._text))
            if not self._read_more():
                return ""
        self._advance(found.start())
        return found.group()

    def _value(self, array: int) -> Parsed:
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._position)
                break
            except RecursionError:
                raise self._nested() from None
            except json.JSONDecodeError as error:
                self._overwritten.clear()
                start = self._position
                may_go_on = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16
                if may_go_on and len(self._text) - self._position > MAX_RECORD:
                    raise self._file.too_long(f"The record on line {self._line}") from None
                if not (may_go_on and self._read_more()):
                    problem = _problem(error)
                    if below := error.doc.count("\n", start, error.pos):
                        problem += f" on line {self._line + below}"
                    raise self._broken(problem) from None
        while self._overwritten:
            key, lost = self._overwritten.pop()
            self._file.note(notes.REPEATED_KEY, f"{key[:40]!r} from line {self._line} on")
            self._file.tally.lost += len(str(lost))
        parsed = Parsed(self._line, value, self._text[self._position : end], array)
        if parsed.source.count("[") + parsed.source.count("{") > MAX_NESTING and _too_deep(value):
            raise self._nested()
        self._advance(end)
        self._count += 1
        return parsed

    def _advance(self, position: int) -> None:
        self._line += self._text.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        """Double what is pending, so that a long record is parsed only a few times."""
        rest = self._text[self._position :]
        wanted, added = min(len(rest), MAX_RECORD - len(rest)), []
        for chunk in filter(None, self._chunks):
            added.append(chunk)
            if (wanted := wanted - len(chunk)) < 0:
                break
        self._text, self._position = "".join([rest, *added]), 0
        return bool(added)

    def _broken(self, problem: str) -> BrokenJson:
        error = BrokenJson(
            f"The record on line {self._line} of {self._file.name} is not valid JSON: {problem}.",
            "Correct or remove it. If it is the last, the file may have been cut short.",
        )
        error.at_first_record = not self._count
        return error

    def _nested(self) -> OvernightError:
        return OvernightError(
            f"The record on line {self._line} of {self._file.name} is nested over {MAX_NESTING} deep.",
            "Flatten or remove it.",
        )
