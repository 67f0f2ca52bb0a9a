"""When a time budget is better spent on a bigram head start and a sampled softmax, and how large they are.

Both buy loss a second, not loss a token, so other budgets take them only on request.
"""

import math

from overnight.config import Settings
from overnight.planning.shape import Shape
from overnight.planning.speed import Machine

MOST_BIGRAM_TOKENS = 2**25
# A run that trains on more than twice the counted tokens learns as much of them by itself.
MOST_TRAINED_A_COUNTED_TOKEN = 2
# Of the time, for fitting and for the last score together. Both grow with the vocabulary, which repays much.
SHARE_OF_TIME = 0.45
_COUNTED_TOKENS_A_WORD = 1000
_FEWEST_RIVALS = 512
_SMALLEST_VOCABULARY = 1024


def are_open(settings: Settings, machine: Machine) -> bool:
    """A GPU reads all that could be counted within a minute, and on one neither has been measured."""
    new_and_portable = settings.recipe == "portable" and settings.base is None
    return new_and_portable and settings.budget.time is not None and machine.kind != "cuda"


def bigram_tokens(shape: Shape, text_tokens: int, machine: Machine, seconds: float) -> int:
    """As many as the time affords, or 0. A small vocabulary's bigrams take only a few steps to learn."""
    most = min(text_tokens, MOST_BIGRAM_TOKENS, _COUNTED_TOKENS_A_WORD * shape.vocab_size)
    sizes = [round(most / 2 ** (halves / 2)) for halves in range(7)] * (
        shape.vocab_size >= _SMALLEST_VOCABULARY
    )
    return next((size for size in sizes if machine.bigram_seconds(shape, size) <= SHARE_OF_TIME * seconds), 0)


def rivals(shape: Shape, head_start: bool) -> int:
    """Enough to cost a fifth of the blocks, if that saves enough. A head that is already fitted loses less."""
    count = max(_FEWEST_RIVALS, 2 ** round(math.log2(shape.block_matrix_parameters / shape.width / 5)))
    return count if shape.vocab_size > (4 if head_start else 8) * count else 0
