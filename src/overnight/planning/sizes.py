"""The models among which a budget chooses: a list of sizes, each with the vocabulary and context that suit it."""

import math

from overnight.config import ModelConfig, ModelSettings, Settings, presets
from overnight.errors import OvernightError
from overnight.planning import constants
from overnight.planning.facts import CorpusStats

SIZE_SETTINGS = ("layers", "width", "heads", "kv_heads", "ffn_width", "context")
LARGEST_VOCABULARY = 32_768
_SMALLEST_VOCABULARY = 512
# Layers and width. From 8 layers on, width is 64 times the depth.
_SIZES = [(2, 64), (2, 96), (2, 128), (3, 128), (3, 192), (4, 192), (4, 256), (6, 256), (6, 320), (7, 384)]
_SIZES += [(8, 448)] + [(layers, 64 * layers) for layers in range(8, 66, 2)]
# The width is also the rank of the bigram model, so with that initialisation the smallest models give up depth.
_BIGRAM_SIZES = [(1, 128), *_SIZES[2:]]


def vocabulary_for_text(settings: Settings, text: CorpusStats) -> int:
    """Return the tokens to learn when the budget does not limit them. Each needs text to be learned from."""
    if settings.data.vocab_size is not None:
        return settings.data.vocab_size
    if settings.preset is not None:
        return presets()[settings.preset]["vocab_size"]
    return text.largest_vocabulary or _vocabulary_near(text.bytes / constants.TEXT_BYTES_PER_VOCABULARY_TOKEN)


def vocabulary_for_repeats(text: CorpusStats) -> int:
    """Return the most tokens for a text that is read many times. Rare tokens are the first to be memorised."""
    return _vocabulary_near(text.bytes / constants.REPEATED_BYTES_PER_VOCABULARY_TOKEN)


def may_choose_vocabulary(settings: Settings, text: CorpusStats) -> bool:
    return not (text.vocab_size or settings.data.vocab_size or settings.preset)


def has_reduced_vocabulary(model: ModelConfig, settings: Settings, text: CorpusStats) -> bool:
    """Tell whether the budget chose fewer tokens than the text allows."""
    return may_choose_vocabulary(settings, text) and model.vocab_size < vocabulary_for_text(settings, text)


def models_to_try(
    settings: Settings, text: CorpusStats, bigram_init: bool, on_gpu: bool = False
) -> list[ModelConfig]:
    """Return the models, from the smallest up."""
    settings = settings.with_recipe()
    given = settings.model
    sizes = dict.fromkeys(
        (given.layers or layers, given.width or width)
        for layers, width in (_BIGRAM_SIZES if bigram_init else _SIZES)
    )
    long_on_gpu = on_gpu and (settings.budget.time or 0) >= constants.LONG_CONTEXT_GPU_SECONDS
    long_on_gpu &= text.bytes >= constants.LONG_CONTEXT_TEXT_BYTES
    return [_model(settings, text, layers, width, long_on_gpu) for layers, width in sizes]


def _model(settings: Settings, text: CorpusStats, layers: int, width: int, long_on_gpu: bool) -> ModelConfig:
    """Return a model of about that size, bent around whatever is fixed. The recipe must be spelled out."""
    given = settings.model
    unit = 2 * (given.heads or given.kv_heads or 1)
    width = given.width or unit * math.ceil(width / unit)
    group = given.kv_heads or 1
    fitting = [heads for heads in range(group, min(width, 257), group) if width % (2 * heads) == 0]
    heads = given.heads or min(
        fitting, key=lambda heads: abs(math.log(width / heads / _head_size(width))), default=group
    )
    vocab_size = text.vocab_size or vocabulary_for_text(settings, text)
    if may_choose_vocabulary(settings, text):
        # The head is a large share of a narrow model's cost.
        vocab_size = min(vocab_size, _vocabulary_near(constants.VOCABULARY(max(128, width))))
    least = constants.LONG_CONTEXT if long_on_gpu or width >= constants.LONG_CONTEXT_WIDTH else 1
    context = min(
        max(least, power_of_two(constants.CONTEXT(width))), 2048, longest_context(text.tokens(vocab_size))
    )
    if text.packed:  # It stands until the examples have been measured.
        context = max(context, constants.CHAT_CONTEXT_RANGE[0])
    if (batch := settings.training.batch_tokens) is not None:
        context = min(context, batch)
        context = next(
            (length for length in range(context, context // 2, -1) if batch % length == 0), context
        )
    sizes = {
        "vocab_size": vocab_size,
        "layers": layers,
        "width": width,
        "heads": heads,
        "kv_heads": given.kv_heads or heads,
        "ffn_width": given.ffn_width or max(2 * width, 8 * width // 3 // 128 * 128),
        "context": given.context or context,
    }
    return ModelConfig(**vars(given) | sizes)


def longest_context(text_tokens: int) -> int:
    """Return the longest context that leaves a short text some tens of sequences."""
    return max(16, power_of_two(max(1, text_tokens) / 32))


def typical_model(parameters: int, settings: Settings, vocab_size: int | None) -> ModelConfig:
    """Return a model of that size with the usual proportions: twelve squares of its width per layer."""
    if any(getattr(settings.model, name) for name in SIZE_SETTINGS if name != "context"):
        raise OvernightError("--parameters and the model's settings each give its size.", "Give only one.")
    if parameters < 100_000:
        raise OvernightError(
            f"--parameters cannot be {parameters:,}.", "Give 100k or more, such as 135M or 7B."
        )
    width_per_layer = 128 if parameters > 2e9 else 64
    width = 64 * round((parameters * width_per_layer / 12) ** (1 / 3) / 64)
    vocab_size = vocab_size or settings.data.vocab_size or min(LARGEST_VOCABULARY, parameters // (5 * width))
    context = settings.model.context or min(2048, 1 << width.bit_length())
    heads = width // 64
    bare = ModelConfig.of(
        settings, vocab_size, layers=0, width=width, heads=heads, kv_heads=heads, ffn_width=0, context=context
    )
    if (in_blocks := parameters - bare.parameters) < 5 * width**2:
        raise OvernightError(
            f"A vocabulary of {vocab_size:,} leaves no room for layers in {parameters:,} parameters.",
            "Give more --parameters, or a smaller vocabulary.",
        )
    layers = max(1, round(in_blocks / (12 * width**2)))
    return bare.replace(layers=layers, ffn_width=round((in_blocks / layers - 4 * width**2) / (3 * width)))


def as_settings(model: ModelConfig) -> ModelSettings:
    return ModelSettings(**model.model_dump())


def _head_size(width: int) -> int:
    return 32 if width < 128 else 64 if width < 768 else 128


def _vocabulary_near(size: float) -> int:
    return min(power_of_two(max(size, _SMALLEST_VOCABULARY)), LARGEST_VOCABULARY)


def power_of_two(value: float) -> int:
    return 2 ** max(0, round(math.log2(value)))
