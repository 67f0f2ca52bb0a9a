"""A written reply is graded against the expected answer: as a number, or by its words."""

import re
import unicodedata
from collections import Counter
from decimal import Decimal

FINAL_MARK = "####"  # GSM8K puts this before the result.

_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?"
# A hyphen after a word or a number is no sign.
_NUMBER = re.compile(rf"(?:(?<![\w)])-\$?)?{_DIGITS}")
# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff]")
_ARTICLES = {"a", "an", "the"}


def final_number(text: str) -> Decimal | None:
    """Return the number after the first `####` that has one."""
    found = re.search(rf"{FINAL_MARK}\s*(-?\$?{_DIGITS})", text)
    return _value(found[1]) if found else None


def grade_number(reply: str, expected: str) -> dict[str, bool | float]:
    """`acc` falls back on the reply's last number, since only a model that was tuned on GSM8K writes the mark."""
    right, marked, numbers = final_number(expected), final_number(reply), _NUMBER.findall(reply)
    given = _value(numbers[-1]) if marked is None and numbers else marked
    return {"acc": given == right, "acc_strict": marked == right}


def grade_words(reply: str, expected: str) -> dict[str, bool | float]:
    """`acc_exact` and `f1` are SQuAD's (Rajpurkar et al. 2016). For `acc`, the reply need only hold the answer."""
    ours, right = _words(reply), _words(expected)
    if set(right) - _ARTICLES:
        ours, right = ([word for word in words if word not in _ARTICLES] for words in (ours, right))
    elif not right:  # The answer is all punctuation.
        ours, right = reply.split(), expected.split()
    shared = (Counter(ours) & Counter(right)).total()
    return {
        "acc": f" {' '.join(right)} " in f" {' '.join(ours)} ",
        "acc_exact": ours == right,
        "f1": 2 * shared / (len(ours) + len(right)),
    }


def _value(number: str) -> Decimal:
    return Decimal(re.sub("[$,]", "", number))


def _words(text: str) -> list[str]:
    """Drop letter case and punctuation, but keep numbers whole: 3.5 is not 35 or 5, and 1,000 is 1000."""
    text, words = unicodedata.normalize("NFKC", text).casefold().replace("\N{MINUS SIGN}", "-"), []
    for index, part in enumerate(re.split(f"({_NUMBER.pattern})", _UNSPACED.sub(r" \g<0> ", text))):
        if index % 2:
            words.append(re.sub(r"\.0*$|(\.\d*?)0+$", r"\1", f"{_value(part):f}"))
        else:
            words += "".join(map(_spaced, part)).split()
    return words


def _spaced(character: str) -> str:
    kind = unicodedata.category(character)[0]
    return " " if kind == "P" else f" {character} " if kind == "S" else character
