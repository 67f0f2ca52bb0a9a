"""When a budget outlasts what one model can learn from its text, and buys an ensemble that is distilled into one."""

from overnight.config import Settings
from overnight.planning import constants
from overnight.planning.facts import CorpusStats


def epochs_for_one(text: CorpusStats) -> int:
    """Return the epochs beyond which a single new model gains nothing."""
    return min(constants.ENOUGH_EPOCHS, round(constants.ENOUGH_EPOCHS_OF_SHORT_TEXT.clamped(text.bytes)))


def most_members(settings: Settings, text: CorpusStats) -> int:
    """Return the members of the largest ensemble that a budget may buy. 1 is a single model."""
    training, recipe = settings.training, settings.resolve_recipe()
    is_open = not (
        settings.base or (settings.model.layers and settings.model.width) or training.bigram_tokens
    )
    is_tried = recipe.normuon and recipe.embedding_norm and text.bytes <= constants.MOST_ENSEMBLE_BYTES
    return training.ensemble or (constants.MOST_MEMBERS if is_open and is_tried and not text.packed else 1)


def members(settings: Settings, text: CorpusStats, epochs: float) -> int:
    """Return the members for a run of so many epochs in all. Each should get a fair part of what it can use."""
    is_repaid = epochs > min(epochs_for_one(text), constants.FIRST_ENSEMBLE_EPOCHS.clamped(text.bytes))
    affordable = max(2, int(epochs / constants.EPOCHS_PER_MEMBER)) if is_repaid else 1
    return settings.training.ensemble or min(affordable, most_members(settings, text))


def share_of_one(members: int) -> float:
    """Return the share of a run's tokens that one member reads. Its batch and rates suit those."""
    return constants.MEMBERS_SHARE / members if members > 1 else 1.0
