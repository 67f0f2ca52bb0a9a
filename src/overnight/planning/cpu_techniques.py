"""When a time budget is better spent on bigram initialisation and a sampled softmax, and how large they are.

Both lower the loss per second, not per token, so other budgets take them only on request.
"""

import math

from overnight.config import ModelConfig, Settings
from overnight.planning import constants
from overnight.planning.facts import MAX_BIGRAM_TOKENS
from overnight.planning.speed import Machine


def are_automatic(settings: Settings, machine: Machine) -> bool:
    """A GPU reads all that could be counted within a minute, and on one neither has been measured."""
    recipe = settings.resolve_recipe()
    suited = settings.base is None and recipe.zero_init and not recipe.tied_embeddings
    wanted = settings.budget.time is not None and not settings.training.soft_tying
    wanted = wanted and (settings.training.ensemble or 1) == 1
    return suited and wanted and machine.kind != "cuda"


def bigram_tokens(model: ModelConfig, text_tokens: int, machine: Machine, seconds: float) -> int:
    """Return as many as the time affords, or 0. A small vocabulary's bigrams take only a few steps to learn."""
    if model.vocab_size < constants.MIN_BIGRAM_VOCABULARY:
        return 0
    useful = constants.COUNTED_TOKENS_PER_VOCABULARY_TOKEN * model.vocab_size
    sizes = [round(min(text_tokens, MAX_BIGRAM_TOKENS, useful) / 2 ** (halves / 2)) for halves in range(7)]
    allowed = constants.BIGRAM_SHARE_OF_TIME * seconds
    return next((size for size in sizes if machine.bigram_seconds(model, size) <= allowed), 0)


def softmax_samples(model: ModelConfig, bigram_init: bool) -> int:
    """Return enough to cost a fifth of the blocks, or 0 if that saves too little. A fitted head loses less."""
    fifth = 2 ** round(math.log2(model.block_matrix_parameters / model.width / 5))
    count = max(constants.MIN_SOFTMAX_SAMPLES, fifth)
    return count if model.vocab_size > (4 if bigram_init else 8) * count else 0
