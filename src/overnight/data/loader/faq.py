"""Telling an FAQ, whose answers are facts to learn by heart, from examples of how to answer."""

from os.path import commonprefix

import numpy as np

from overnight.data.cache import TokenCache
from overnight.data.formats.kinds import kind_of
from overnight.data.layout import ID_BITS, STARTS_CONVERSATION
from overnight.data.loader.packing import spread_conversations

_SAMPLED = 200
_QUESTION_CHARACTERS, _TOPIC_CHARACTERS = 200, 50
_QUESTION_MARKS = set("?？؟՞;\u037e")  # Greek asks with a semicolon.
_FAQ_SHARE = 0.8  # Half of Dolly's rows pass for an FAQ's, and 0.7 of those without a context.


def is_faq(cache: TokenCache) -> bool:
    """Tell whether nearly every conversation opens with a short question, or is one answer to a few words.

    People write FAQs in spreadsheets, and there a statement may be as long as a question.
    """
    in_sheets = all(kind_of(f"a{each.kind}") == "csv" for each in cache.manifest.contents)
    topic = _QUESTION_CHARACTERS if in_sheets and cache.manifest.contents else _TOPIC_CHARACTERS
    sample, prompts, has_one_answer = spread_conversations(cache, _SAMPLED), [], []
    for tokens in sample:
        if len(learned := np.flatnonzero(tokens < STARTS_CONVERSATION)):
            prompts.append(cache.tokenizer.decode((tokens[: learned[0]] & ID_BITS).tolist()))
            has_one_answer.append(learned[-1] - learned[0] < len(learned))
    # What the prompts share is the template, with any system prompt. It may take in their question marks.
    start, end = _shared_length(prompts), _shared_length([each[::-1] for each in prompts])
    limits = (
        _QUESTION_CHARACTERS if _QUESTION_MARKS.intersection(each[start:]) else topic * is_one
        for each, is_one in zip(prompts, has_one_answer, strict=True)
    )
    short = sum(len(each) - start - end <= limit for each, limit in zip(prompts, limits, strict=True))
    return bool(short >= _FAQ_SHARE * len(sample))


def _shared_length(texts: list[str]) -> int:
    """Return the length of the start that all but a few have."""
    few = len(texts) // 10
    return len(commonprefix(sorted(texts)[few : len(texts) - few]))  # noqa: RUF071
