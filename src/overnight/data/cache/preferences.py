"""A pair is one example: its prompt, its chosen answer, the prompt's last token again, and its rejected answer.

So each token's target is the one after it, and the two runs of learned tokens are the two answers.
"""

import numpy as np

from overnight.data.cache.conversations import ConversationEncoder
from overnight.data.conversations import Conversation, sides
from overnight.data.tokenizer.chat import ChatTemplate, Encoded
from overnight.data.tokenizer.examples import Example


class PairEncoder(ConversationEncoder):
    def _examples(self, conversation: Conversation) -> list[Example]:
        chosen, rejected = sides(conversation)
        first = super()._examples(chosen)
        second = first and super()._examples(rejected)
        return second and first + second

    def _encode(self, examples: list[Example]) -> list[list[Encoded]]:
        """Return each pair in the place of its chosen side, and nothing in that of its rejected one."""
        rows = [row for (row,) in self._chat.encode(examples)]
        return [each for pair in map(_joined, rows[::2], rows[1::2]) for each in ([pair], [])]


def encode_pair(chat: ChatTemplate, pair: Conversation) -> Encoded:
    return _joined(*chat.training_ids(sides(pair)))


def _joined(chosen: Encoded, rejected: Encoded) -> Encoded:
    end, answer = np.flatnonzero(chosen.learned)[-1] + 1, np.flatnonzero(rejected.learned)
    second = slice(answer[0] - 1, answer[-1] + 1)
    return Encoded(*(np.concatenate([a[:end], b[second]]) for a, b in zip(chosen, rejected, strict=True)))
