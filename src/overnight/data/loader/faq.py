"""Telling an FAQ, whose answers are facts to learn by heart, from examples of how to answer."""

from os.path import commonprefix

import numpy as np

from overnight.data.cache import TokenCache
from overnight.data.layout import ID_BITS, STARTS_CONVERSATION
from overnight.data.loader.packing import spread_conversations

_SAMPLED = 200
_QUESTION_CHARACTERS, _TOPIC_CHARACTERS = 200, 50
_FAQ_SHARE = 0.8  # Half of Dolly's rows pass for an FAQ's, and 0.7 of those without a context.


def is_faq(cache: TokenCache) -> bool:
    """Tell whether nearly every conversation is one answer to a short question, or to a few words."""
    sample, prompts = spread_conversations(cache, _SAMPLED), []
    for tokens in sample:
        learned = np.flatnonzero(tokens < STARTS_CONVERSATION)
        if len(learned) and learned[-1] - learned[0] < len(learned):
            prompts.append(cache.tokenizer.decode((tokens[: learned[0]] & ID_BITS).tolist()))
    # What all prompts share is the template, with any system prompt. It may take in their question marks.
    start, end = (len(commonprefix([each[::step] for each in prompts])) for step in (1, -1))  # noqa: RUF071
    short = sum(
        len(each) - start - end
        <= (_QUESTION_CHARACTERS if {*"?？؟"} & {*each[start:]} else _TOPIC_CHARACTERS)
        for each in prompts
    )
    return short >= _FAQ_SHARE * len(sample)
