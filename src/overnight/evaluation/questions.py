"""Multiple-choice rows are read under the field names that users and the published tasks give them."""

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
# An answer may name its choice in any of these notations.
_NOTATIONS = ("label", "column", "letter", "position", "text")
_FIELDS = (
    "A row needs `question` or `context`, a list of `choices` (or columns A, B, ...) and the `answer`."
    " In a file with no choices at all, it needs `question` and the `answer` in words."
)


@dataclass(frozen=True)
class QuestionRow:
    place: str  # Messages call the row by this.
    fields: dict[str, Any]  # The keys are in lower case.

    def fault(self, problem: str, remedy: str = _FIELDS) -> OvernightError:
        return OvernightError(f"{self.place} {problem}.", remedy)

    def get(self, *names: str) -> Any:
        return next((self.fields[name] for name in names if not _is_empty(self.fields.get(name))), None)

    def text(self, *names: str) -> str:
        """Return the first of these fields that is filled, as text, or else an empty string."""
        value = self.get(*names)
        return "" if value is None else self._as_text(value)

    def missing(self, name: str, remedy: str = _FIELDS) -> OvernightError:
        present = ", ".join(key[:40] for key in list(self.fields)[:30] if self.get(key) is not None)
        return self.fault(f"has no `{name}`; it has {present}", remedy)

    def has_choices(self) -> bool:
        return any(name in self.fields for name in _CHOICES) or len(self._choice_columns()) > 1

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
        return [self._as_text(each) for each in listed]

    def readings(self) -> dict[str, int]:
        """Return the choice that the answer names, for each notation that it fits."""
        texts = [text.strip() for text in self.choices()]
        if not (answer := self.text(*_ANSWER).strip()):
            raise self.missing("answer")
        key, found = re.sub(r"^0*(\d+)(\.0)?$", r"\1", answer.casefold()), {}
        for notation, names in self._names(len(texts)).items():
            if key in names[: len(texts)]:
                found[notation] = names.index(key)
        for spell in (str.casefold, str):
            if spell(answer) in (spelled := [spell(text) for text in texts]):
                found["text"] = spelled.index(spell(answer))
        return found

    def may_quote_its_choice(self) -> bool:
        """Tell whether the answer may be a choice's text. A bare number is so only among bare numbers."""
        listed = self.get(*_CHOICES)
        are_bare = isinstance(listed, list) and not any(isinstance(each, str) for each in listed)
        return are_bare or isinstance(self.get(*_ANSWER), str)

    def _names(self, count: int) -> dict[str, list[str]]:
        """Return the choices' names in each notation other than their text."""
        names = {"letter": list(string.ascii_lowercase), "position": [str(each) for each in range(count)]}
        listed = self._listed()
        if isinstance(listed, dict):
            labels = listed.get("label") if "text" in listed else list(listed)  # The first is ARC's form.
            if isinstance(labels, list):
                names["label"] = [self._as_text(each).strip().casefold() for each in labels]
        # PIQA calls its columns sol1 and sol2, and counts its answers from 0.
        elif listed is None and "sol1" not in self.fields:
            names["column"] = list(self._choice_columns())
        return names

    def _listed(self) -> Any:
        listed = self.get(*_CHOICES)
        if isinstance(listed, str):  # A table's cell holds a list as JSON, or as pandas writes it.
            with suppress(ValueError, RecursionError):
                return json.loads(listed, parse_int=str, parse_float=str)
            with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                return ast.literal_eval(listed.strip())
        return listed

    def _choice_columns(self) -> dict[str, str]:
        """Return the choice columns in order, keyed by the number or letter that each ends in."""
        found = [match for name in self.fields if (match := _CHOICE_COLUMN.fullmatch(name))]
        if found:
            return {match[1]: match[0] for match in sorted(found, key=lambda match: match[1].zfill(3))}
        return {letter: letter for letter in takewhile(self.fields.__contains__, string.ascii_lowercase)}

    def _as_text(self, value: Any) -> str:
        if isinstance(value, float) and value.is_integer():
            return str(int(value))
        if not isinstance(value, str | int | float):
            raise self.fault(f"has {str(value)[:40]} where text should be")
        if half := _SURROGATE.search(str(value)):
            raise self.fault(f"has {half[0]!a}, which is half of a character", "Complete or remove it.")
        return str(value)


def answers(rows: list[QuestionRow]) -> tuple[list[int], str]:
    """Return the position of each row's right choice, and the one notation that fits the whole file."""
    readings = [row.readings() for row in rows]
    notations = list(_NOTATIONS)
    for row, found in zip(rows, readings, strict=True):
        if not (notations := [notation for notation in notations if notation in found]):
            problem = "is not written as those above it are" if found else "names none of its choices"
            raise row.fault(
                f"has the answer {row.text(*_ANSWER)[:40]!r}, which {problem}",
                "Give every answer in one way: as a position counted from 0, a letter, or the choice's text.",
            )
    for row, found in zip(rows, readings, strict=True):
        candidates = [notation for notation in notations if notation != "text" or row.may_quote_its_choice()]
        other = next((notation for notation in candidates if found[notation] != found[notations[0]]), None)
        if other and notations[0] != "label":  # A row's own labels settle the matter.
            answer = row.text(*_ANSWER).strip()
            raise row.fault(
                f"has the answer {answer!r}, which may be a choice's {notations[0]} or its {other}",
                "Give the answers as positions: 0 for the first choice."
                if answer.isalpha()
                else "Give the answers as letters: A for the first choice.",
            )
    return [found[notations[0]] for found in readings], notations[0]


def _is_empty(value: Any) -> bool:
    return value is None or value == "" or value != value  # pandas writes an empty cell as NaN.
