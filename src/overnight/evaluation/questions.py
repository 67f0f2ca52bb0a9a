"""The fields of a multiple-choice row, under the names that users and the published tasks give them."""

import ast
import json
import re
import string
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from overnight.errors import OvernightError

QUESTION = ("question", "goal")
CONTEXT = ("context", "ctx", "prompt")
_CHOICES = ("choices", "endings", "options")
_ANSWER = ("answer", "answerkey", "label")
_CHOICE_COLUMN = re.compile(r"(?:choice|option|ending|sol)[ _-]?0*(\d{1,3}|[a-z])")
_SURROGATE = re.compile("[\ud800-\udfff]")
# The ways in which an answer may name a choice.
_WAYS = ("label", "column", "letter", "position", "text")
_FIELDS = "A row needs `question` or `context`, a list of `choices` (or columns A, B, ...) and the `answer`."


@dataclass(frozen=True)
class Row:
    place: str  # What messages call it.
    fields: dict[str, Any]  # By their names in lower case.

    def fault(self, problem: str, remedy: str = _FIELDS) -> OvernightError:
        return OvernightError(f"{self.place} {problem}.", remedy)

    def get(self, *names: str) -> Any:
        return next((self.fields[name] for name in names if not _is_empty(self.fields.get(name))), None)

    def text(self, *names: str) -> str:
        """Empty if the row has none of these fields."""
        value = self.get(*names)
        return "" if value is None else self._spelled(value)

    def missing(self, name: str, remedy: str = _FIELDS) -> OvernightError:
        present = ", ".join(key[:40] for key in list(self.fields)[:30] if self.get(key) is not None)
        return self.fault(f"has no `{name}`; it has {present}", remedy)

    def choices(self) -> list[str]:
        listed = self._listed()
        if isinstance(listed, dict):
            listed = listed["text"] if "text" in listed else list(listed.values())
        elif listed is None:
            listed = [self.text(name) for name in self._choice_columns().values()]
            while listed and not listed[-1].strip():
                listed.pop()
            if not listed:
                raise self.missing("choices")
        if not isinstance(listed, list) or len(listed) < 2:
            raise self.fault('does not have a list of two or more choices, such as ["yes", "no"]')
        return [self._spelled(each) for each in listed]

    def readings(self) -> dict[str, int]:
        """Each way in which the answer names one of the choices."""
        texts = [text.strip() for text in self.choices()]
        if not (answer := self.text(*_ANSWER).strip()):
            raise self.missing("answer")
        key, found = re.sub(r"^0*(\d+)(\.0)?$", r"\1", answer.casefold()), {}
        for way, names in self._names(len(texts)).items():
            if key in names[: len(texts)]:
                found[way] = names.index(key)
        for spell in (str.casefold, str):
            if spell(answer) in (spelled := [spell(text) for text in texts]):
                found["text"] = spelled.index(spell(answer))
        return found

    def may_quote_its_choice(self) -> bool:
        """A bare number is hardly the text of a choice, unless the choices are bare numbers too."""
        listed = self.get(*_CHOICES)
        are_bare = isinstance(listed, list) and not any(isinstance(each, str) for each in listed)
        return are_bare or isinstance(self.get(*_ANSWER), str)

    def _names(self, count: int) -> dict[str, list[str]]:
        """What the choices are called in each way, their text aside."""
        names = {"letter": list(string.ascii_lowercase), "position": [str(each) for each in range(count)]}
        listed = self._listed()
        if isinstance(listed, dict):
            labels = listed.get("label") if "text" in listed else list(listed)  # The first is ARC's form.
            if isinstance(labels, list):
                names["label"] = [self._spelled(each).strip().casefold() for each in labels]
        # PIQA calls its columns sol1 and sol2, and counts its answers from 0.
        elif listed is None and "sol1" not in self.fields:
            names["column"] = list(self._choice_columns())
        return names

    def _listed(self) -> Any:
        listed = self.get(*_CHOICES)
        if isinstance(listed, str):  # A list in a cell of a table: as JSON, or as pandas writes it.
            with suppress(ValueError, RecursionError):
                return json.loads(listed, parse_int=str, parse_float=str)
            with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                return ast.literal_eval(listed.strip())
        return listed

    def _choice_columns(self) -> dict[str, str]:
        """Their names in order, by the number or letter that each ends in."""
        found = [match for name in self.fields if (match := _CHOICE_COLUMN.fullmatch(name))]
        if found:
            return {match[1]: match[0] for match in sorted(found, key=lambda match: match[1].zfill(3))}
        return {letter: letter for letter in takewhile(self.fields.__contains__, string.ascii_lowercase)}

    def _spelled(self, value: Any) -> str:
        if isinstance(value, float) and value.is_integer():
            return str(int(value))
        if not isinstance(value, str | int | float):
            raise self.fault(f"has {str(value)[:40]} where text should be")
        if half := _SURROGATE.search(str(value)):
            raise self.fault(f"has {half[0]!a}, which is half of a character", "Complete or remove it.")
        return str(value)


def answers(rows: list[Row]) -> tuple[list[int], str]:
    """The position of each row's right choice, and the one way of naming it that fits the whole file."""
    readings = [row.readings() for row in rows]
    ways = list(_WAYS)
    for row, found in zip(rows, readings, strict=True):
        if not (ways := [way for way in ways if way in found]):
            problem = "is not written as those above it are" if found else "names none of its choices"
            raise row.fault(
                f"has the answer {row.text(*_ANSWER)[:40]!r}, which {problem}",
                "Give every answer in one way: as a position counted from 0, a letter, or the choice's text.",
            )
    for row, found in zip(rows, readings, strict=True):
        rivals = [way for way in ways if way != "text" or row.may_quote_its_choice()]
        other = next((way for way in rivals if found[way] != found[ways[0]]), None)
        if other and ways[0] != "label":  # A row's own labels settle the matter.
            answer = row.text(*_ANSWER).strip()
            raise row.fault(
                f"has the answer {answer!r}, which may be a choice's {ways[0]} or its {other}",
                "Give the answers as positions: 0 for the first choice."
                if answer.isalpha()
                else "Give the answers as letters: A for the first choice.",
            )
    return [found[ways[0]] for found in readings], ways[0]


def _is_empty(value: Any) -> bool:
    return value is None or value == "" or value != value  # pandas writes an empty cell as NaN.
