"""The fields of a multiple-choice row, under the names that users and the published tasks give them."""

import json
import re
import string
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from overnight.errors import OvernightError

QUESTION = ("question", "goal")
CONTEXT = ("context", "ctx", "prompt")
_CHOICES = ("choices", "endings", "options")
_ANSWER = ("answer", "answerkey", "label")
_CHOICE_COLUMN = re.compile(r"(?:choice|option|ending|sol)[ _-]?(\d{1,3}|[a-z])|([a-z])")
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

    def choices(self) -> tuple[list[str], list[str]]:
        """Their texts and their labels."""
        listed, labels = self.get(*_CHOICES), None
        if isinstance(listed, str):
            with suppress(ValueError, RecursionError):
                listed = json.loads(listed, parse_int=str, parse_float=str)  # A list in a cell of a table.
        if isinstance(listed, dict) and "text" in listed:  # ARC's form.
            listed, labels = listed["text"], listed.get("label")
        elif isinstance(listed, dict):
            listed, labels = list(listed.values()), list(listed)
        elif listed is None:
            listed = [self.text(name) for name in self._choice_columns()]
            while listed and not listed[-1].strip():
                listed.pop()
            if not listed:
                raise self.missing("choices")
        if not isinstance(listed, list) or len(listed) < 2:
            raise self.fault('does not have a list of two or more choices, such as ["yes", "no"]')
        if not (isinstance(labels, list) and len(labels) == len(listed)):
            labels = list(string.ascii_lowercase[: len(listed)])
        return [self._spelled(each) for each in listed], [self._spelled(each).casefold() for each in labels]

    def readings(self) -> dict[str, int]:
        """Each way in which the answer names one of the choices."""
        texts, labels = self.choices()
        if (answer := self.get(*_ANSWER)) is None:
            raise self.missing("answer")
        spelled, found = self._spelled(answer).strip(), {}
        if spelled.casefold() in labels:
            found["label"] = labels.index(spelled.casefold())
        if (number := re.fullmatch(r"(\d{1,6})(\.0)?", spelled)) and int(number[1]) < len(texts):
            found["position"] = int(number[1])
        for spell in (str.casefold, str):
            if spell(spelled) in (stripped := [spell(text.strip()) for text in texts]):
                found["text"] = stripped.index(spell(spelled))
        return found

    def _choice_columns(self) -> list[str]:
        found = [match for name in self.fields if (match := _CHOICE_COLUMN.fullmatch(name))]
        named = {match[1].zfill(3): match[0] for match in found if match[1]}
        if named:
            return [named[key] for key in sorted(named)]
        lettered = next((n for n, each in enumerate(string.ascii_lowercase) if each not in self.fields), 26)
        return list(string.ascii_lowercase[:lettered])

    def _spelled(self, value: Any) -> str:
        if isinstance(value, float) and value.is_integer():
            return str(int(value))
        if not isinstance(value, str | int | float):
            raise self.fault(f"has {str(value)[:40]} where text should be")
        return str(value)


def answers(rows: list[Row]) -> tuple[list[int], str]:
    """The position of each row's right choice, and the one way of naming it that fits the whole file."""
    readings = [row.readings() for row in rows]
    ways = ["label", "position", "text"]
    for row, found in zip(rows, readings, strict=True):
        if not (ways := [way for way in ways if way in found]):
            problem = "is not written as those above it are" if found else "names none of its choices"
            raise row.fault(
                f"has the answer {row.text(*_ANSWER)[:40]!r}, which {problem}",
                "Give every answer in one way: as a position counted from 0, a letter, or the choice's text.",
            )
    for row, found in zip(rows, readings, strict=True):
        # Labels are ARC's own, or letters. A number that is not in quotes is a position.
        is_settled = ways[0] == "label" or not isinstance(row.get(*_ANSWER), str)
        if not is_settled and len({found[way] for way in ways}) > 1:
            raise row.fault(
                f"has the answer {row.text(*_ANSWER)!r}, which may be a choice's position or its text",
                "Give the answers as letters: A for the first choice.",
            )
    return [found[ways[0]] for found in readings], ways[0]


def _is_empty(value: Any) -> bool:
    return value is None or value == "" or value != value  # pandas writes an empty cell as NaN.
