"""Which language a text is in, and what `languages.yaml` knows of it."""

import math
from functools import cache
from importlib import resources
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, BeforeValidator

_SAMPLE_CHARACTERS = 4000
# In nats over the root of the bytes, as py3langid calibrates them. A few words, or names, pass for many languages,
# and a short text for a neighbouring dialect.
_MARGIN, _LISTED_BONUS = 5.0, 2.0

# Older versions of pydantic refuse a method with optional arguments.
_Words = Annotated[frozenset[str], BeforeValidator(lambda text: text.split())]
_Lines = Annotated[tuple[str, ...], BeforeValidator(lambda text: text.splitlines())]


class Example(BaseModel):
    heading: str
    text: str
    question: str = ""
    """An example with a question of its own is shown for FAQs."""
    questions: _Lines


class Language(BaseModel):
    name: str
    stop_words: _Words = frozenset()
    pronouns: _Words = frozenset()
    """A sentence that begins with one of these leans on the one before."""
    yes_and_no: _Words = frozenset()
    contrasts: _Words = frozenset()
    """One of these more or less reverses an answer."""
    abbreviations: _Words = frozenset()
    starts: tuple[str, ...] = ()
    """A local teacher's questions are begun for it with these, in turn, which keeps them varied and in the language."""
    examples: tuple[Example, ...] = ()
    about: str = "{}?"
    """The question for a passage that got none, around some of its words."""
    declining: str = ""
    uncovered: _Lines = ()
    """Few documents answer these questions."""
    general: _Lines = ()
    """Small talk and easy questions, each as `prompt | answer`, keep an assistant from reciting or declining all.

    They are many and easy: a fact that a small base lacks would be learned as the answer to all questions like it.
    """


@cache
def _known() -> dict[str, Any]:
    text = resources.files(__package__).joinpath("languages.yaml").read_text(encoding="utf-8")
    return yaml.safe_load(text)


@cache
def language(code: str) -> Language:
    """For a language that is not listed, examples in several others show that the questions follow the text."""
    if code in _known():
        return Language(**_known()[code])
    examples = tuple(language(other).examples[0] for other in ("de", "en", "es"))
    return Language(name=f"the language of the text (ISO 639: {code})", examples=examples)


def language_of(text: str, expected: str = "en") -> str:
    """Return the ISO 639 code of a text's language: the `expected` one, unless it is clearly another."""
    import py3langid

    sample = text[:_SAMPLE_CHARACTERS]
    scale = math.sqrt(len(sample.encode(errors="replace")) or 1)
    scores = {code: score / scale for code, score in py3langid.rank(sample)}
    best = max(scores, key=lambda code: scores[code] + _LISTED_BONUS * (code in _known()))
    return best if scores[best] - scores[expected] > _MARGIN else expected


def is_declining(answer: str) -> bool:
    return any(each["declining"].rstrip(".。") in answer for each in _known().values())
