"""Learning rates and regularisation, from the shape, the batch and how often the text is repeated."""

import math

from overnight.config import TrainingSettings
from overnight.errors import OvernightError
from overnight.planning.shape import Shape

EPOCHS_AS_GOOD_AS_FRESH = 4  # Or nearly so (Muennighoff et al. 2023).
_EPOCHS_FOR_DROPOUT_ALONE = 50


def continuing_rates(training: TrainingSettings, width: int) -> TrainingSettings:
    """For a trained model: AdamW at about a tenth of what such a model is first trained at."""
    if training.embedding_learning_rate or training.head_learning_rate:
        raise OvernightError("With --from there is one learning rate.", "Set training.learning_rate alone.")
    rate = min(1e-3, 2e-4 * (width / 576) ** -1.15) * (5 if training.lora else 1)
    return _filled(training, {"learning_rate": rate, "weight_decay": 0.01, "dropout": 0.0})


def choose_rates(training: TrainingSettings, shape: Shape, tokens: int, text_tokens: int) -> TrainingSettings:
    """Fill in those that are open. The embedding's and the head's follow `learning_rate`."""
    assert training.batch_tokens is not None
    epochs = max(1.0, tokens / max(1, text_tokens))
    # Endless repeats must not lower rate and decay, as fresh text does: both also fight memorising.
    tokens = max(1, min(tokens, _EPOCHS_FOR_DROPOUT_ALONE * text_tokens))
    steps = max(1.0, tokens / training.batch_tokens)
    if shape.recipe == "portable":
        # A larger batch bears a higher rate, and a longer run wants a lower one.
        fitted = 0.02 * (training.batch_tokens / 2048) ** 0.5 * (tokens / 2.5e6) ** -0.35
        # Tables that are fitted to more text than the run will read have more to lose than to learn.
        read = min(2.0, tokens / training.bigram_tokens) if training.bigram_tokens else None
        blocks, embedding, head = (1, 1, 1) if read is None else (0.55, 0.1 + 0.1 * read, 0.1 + 0.33 * read)
        rate = training.learning_rate or blocks * min(fitted, 0.035) * (shape.width / 128) ** -0.25
        # Weights remember about 1 / (rate * decay) steps, which should not fall below a fraction of the run.
        decay = min(0.05, 4 / (rate * steps))
        chosen = {
            "embedding_learning_rate": embedding * rate * 9 * (shape.width / 128) ** 0.25,
            "head_learning_rate": head * rate * 0.3,
        }
    else:
        if training.embedding_learning_rate or training.head_learning_rate:
            raise OvernightError("`classic` has one learning rate.", "Set training.learning_rate alone.")
        rate = training.learning_rate or 0.005 * (shape.width / 128) ** -0.7
        decay, chosen = 0.1, {}
    repetition = max(0.0, math.log2(epochs / EPOCHS_AS_GOOD_AS_FRESH))
    decay = min(1.0, decay * max(1.0, epochs / _EPOCHS_FOR_DROPOUT_ALONE))
    chosen |= {"learning_rate": rate, "weight_decay": decay, "dropout": min(0.3, 0.08 * repetition)}
    return _filled(training, chosen)


def _filled(training: TrainingSettings, chosen: dict[str, float]) -> TrainingSettings:
    return training.replace(
        **{name: float(f"{value:.3g}") for name, value in chosen.items() if getattr(training, name) is None}
    )
