"""Learning rates and regularisation, from the optimizer, the width, the batch and how often the text repeats.

The trainer gives block matrices `learning_rate`. The embedding and an untied head fall back to it too.
"""

import math

from overnight.config import ModelConfig, Settings, TrainingSettings
from overnight.config.resolved import MOMENTUM_WARMUP_RATIO
from overnight.planning import constants
from overnight.planning.budgets import damped_tokens
from overnight.planning.facts import CorpusStats
from overnight.planning.memory import BaseModel


def choose_rates(
    settings: Settings, width: int, batch: int, tokens: int, text_tokens: int, has_merges: bool
) -> TrainingSettings:
    """Fill in a new model's open rates. The embedding's and the head's follow a given `learning_rate`."""
    training, recipe = settings.training, settings.resolve_recipe()
    epochs, run_steps = max(1.0, tokens / max(1, text_tokens)), max(1.0, tokens / batch)
    is_short = damped_tokens(tokens, text_tokens) <= constants.SHORT_RUN_TOKENS
    # Endless repeats must not lower the rate and the decay, as fresh text does: both also fight overfitting.
    tokens = max(1, min(tokens, constants.EPOCHS_FOR_DROPOUT_ALONE * text_tokens))
    block_scale, embedding_scale, head_scale = _bigram_lr_scales(training, tokens)
    adamw_lr = constants.ADAMW_LR(width)
    # Only this embedding starts at std 0.8. Any other starts as small as a block's matrix, and wants AdamW's rate.
    large_embedding = recipe.zero_init and not recipe.tied_embeddings
    steps, chosen = max(1.0, tokens / batch), _precautions(training, run_steps) if large_embedding else {}
    if recipe.uses_muon:
        # A larger batch bears a higher rate, and a longer run wants a lower one.
        fitted = min(constants.MUON_LR(batch) * constants.MUON_LR_BY_TOKENS(tokens), constants.MAX_MUON_LR)
        automatic = block_scale * fitted * constants.MUON_LR_BY_WIDTH(width)
        lr = training.learning_rate or automatic
        # Weights remember about 1 / (lr * weight_decay) steps, which should stay a fair part of the run.
        usual, most_over_run = (
            constants.NORMUON_WEIGHT_DECAY if recipe.normuon else constants.MUON_WEIGHT_DECAY
        )
        weight_decay = min(usual, most_over_run / (lr * steps))
        if recipe.normuon:
            chosen["momentum_warmup_ratio"] = min(
                MOMENTUM_WARMUP_RATIO, constants.MOMENTUM_WARMUP_STEPS / run_steps
            )
        if is_short and large_embedding and recipe.embedding_norm and not training.bigram_tokens:
            chosen["residual_lr_ratio"] = constants.RESIDUAL_LR_RATIO
            chosen["soft_tying"] = not training.softmax_samples
        ratio = constants.MUON_EMBEDDING_LR_RATIO(width) if large_embedding else adamw_lr / automatic
        chosen["embedding_learning_rate"] = embedding_scale * lr * ratio
        if not recipe.tied_embeddings:
            chosen["head_learning_rate"] = head_scale * lr * constants.MUON_HEAD_LR_RATIO
    else:
        lr, weight_decay = training.learning_rate or block_scale * adamw_lr, constants.ADAMW_WEIGHT_DECAY
        if large_embedding:
            ratio = constants.ADAMW_LARGE_EMBEDDING_LR / adamw_lr
            chosen["embedding_learning_rate"] = embedding_scale * lr * ratio
        if training.bigram_tokens:
            chosen["head_learning_rate"] = head_scale * lr
    doublings = max(0.0, math.log2(epochs / constants.EPOCHS_AS_GOOD_AS_FRESH))
    chosen["learning_rate"] = lr
    decays_tables = (
        recipe.normuon and large_embedding and recipe.embedding_norm and not training.bigram_tokens
    )
    if epochs > 1 and decays_tables:
        epochs, dropout = min(epochs, constants.ENOUGH_EPOCHS), constants.DROPOUT_PER_DOUBLING * doublings
        chosen["weight_decay"] = weight_decay * constants.BLOCK_DECAY_BY_EPOCHS(epochs)
        chosen |= _table_decays(_filled(training, chosen), epochs, batch, text_tokens)
        chosen["bpe_dropout"] = split = _bpe_dropout(training, epochs, text_tokens) if has_merges else 0.0
        dropout = max(0.0, dropout - min(split, constants.DROPOUT_REPLACED))
    else:
        dropout = constants.DROPOUT_ALONE_PER_DOUBLING * doublings
        chosen["weight_decay"] = min(
            1.0, weight_decay * max(1.0, epochs / constants.EPOCHS_FOR_DROPOUT_ALONE)
        )
    return _filled(training, chosen | {"dropout": min(constants.MAX_DROPOUT, dropout)})


def _bpe_dropout(training: TrainingSettings, epochs: float, text_tokens: int) -> float:
    """Return the rate of BPE dropout. It slows learning, so a longer text must repeat more often to gain by it."""
    if training.bpe_dropout is not None:
        return training.bpe_dropout
    onset = max(constants.EPOCHS_AS_GOOD_AS_FRESH, constants.EPOCHS_FOR_BPE_DROPOUT(text_tokens))
    return round(constants.BPE_DROPOUT_PER_DOUBLING * max(0.0, math.log2(epochs / onset)), 2)


def _table_decays(
    training: TrainingSettings, epochs: float, batch: int, text_tokens: int
) -> dict[str, float]:
    """Return decays by which the embedding and the head forget a passage before it comes round again.

    The embedding's rows are normalised, so decay costs them no size. It is the strongest remedy for repeats.
    """
    assert training.embedding_learning_rate and training.head_learning_rate
    per_epoch = constants.EMBEDDING_DECAY_PER_EPOCH(epochs - 1) * constants.EMBEDDING_DECAY_BY_TEXT(
        text_tokens
    )
    per_step = min(constants.MAX_DECAY_PER_STEP, per_epoch * batch / text_tokens)
    head = constants.HEAD_DECAY_SHARE * per_step / training.head_learning_rate
    return {
        "embedding_weight_decay": per_step / training.embedding_learning_rate,
        "head_weight_decay": max(constants.HEAD_WEIGHT_DECAY, head),
    }


def fine_tuning_rates(
    settings: Settings, model: ModelConfig, base: BaseModel | None, text: CorpusStats, tokens: int, batch: int
) -> TrainingSettings:
    """Fill in a trained model's open rates. Muon's updates are made as large as AdamW's would be."""
    training, width, packed = settings.training, model.width, text.packed
    text_tokens, steps = max(1, text.tokens(model.vocab_size)), tokens / batch
    foreign = base if base and base.foreign else None
    lr = min(constants.MAX_FINE_TUNING_LR, constants.FINE_TUNING_LR(width))
    # Further repeats go the same distance in smaller steps. Facts to recite need more.
    recites = packed and training.memorize is not False
    at_full_rate = constants.EPOCHS_TO_RECITE.value if recites else constants.FINE_TUNING_EPOCHS_AT_FULL_RATE
    lr *= (share := at_full_rate / max(at_full_rate, tokens / text_tokens))
    # In small steps a well-read model memorizes sooner, by too little for validation to send it back.
    if foreign and not recites:
        lr *= share + (1 - share) * min(1.0, constants.DISTANCE_IN_SMALL_STEPS.clamped(text_tokens))
    if training.lora:
        lr *= constants.LORA_LR_SCALE
    chosen = {"weight_decay": constants.FINE_TUNING_WEIGHT_DECAY, "dropout": 0.0}
    if settings.data.has_preferences:
        lr *= min(constants.MAX_DPO_LR_SHARE, constants.DPO_LR_SHARE(max(1, steps)))
        chosen["dpo_beta"] = constants.DPO_BETA
    if settings.resolve_recipe().uses_muon:
        muon_scale = constants.ADAMW_UPDATE_RMS * math.sqrt(width)
        lr = training.learning_rate or muon_scale * lr
        if not (training.lora or training.trained_layers):
            chosen["embedding_learning_rate"] = lr / muon_scale
            if not (foreign or model).tied_embeddings:
                chosen["head_learning_rate"] = lr / muon_scale
    return _filled(training, chosen | {"learning_rate": lr})


def _precautions(training: TrainingSettings, steps: float) -> dict[str, float]:
    """Return what holds the logits of a head that learns fast. A run that is short enough for bigrams needs none."""
    if training.bigram_tokens:
        return {}
    return {
        "warmup_steps": min(constants.WARMUP_STEPS, int(steps * constants.MAX_WARMUP_SHARE)),
        "head_weight_decay": constants.HEAD_WEIGHT_DECAY,
        "z_loss": 0.0 if training.softmax_samples else constants.Z_LOSS,
    }


def _bigram_lr_scales(training: TrainingSettings, tokens: int) -> tuple[float, float, float]:
    """Return the scales of the blocks' rate, and of the embedding's and the head's against it.

    Tables that are fitted to more text than the run will read have more to lose than to learn.
    """
    if not training.bigram_tokens:
        return 1, 1, 1
    read = min(constants.MAX_TRAINED_PER_COUNTED_TOKEN, tokens / training.bigram_tokens)
    embedding, head = (
        intercept + slope * read
        for intercept, slope in (constants.BIGRAM_EMBEDDING_LR_SCALE, constants.BIGRAM_HEAD_LR_SCALE)
    )
    return constants.BIGRAM_BLOCK_LR_SCALE, embedding, head


def _filled(training: TrainingSettings, chosen: dict[str, float]) -> TrainingSettings:
    return training.replace(
        **{
            name: float(f"{value:.3g}") if isinstance(value, float) else value
            for name, value in chosen.items()
            if getattr(training, name) is None
        }
    )
