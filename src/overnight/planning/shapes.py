"""The shapes among which a budget chooses: a ladder of sizes, each with the vocabulary and context that suit it."""

import math
from dataclasses import dataclass

from overnight.config import Settings, presets
from overnight.planning import shortcuts
from overnight.planning.shape import Shape

LARGEST_VOCABULARY = 32_768
_SMALLEST_VOCABULARY = 512
# Layers and width. From 8 layers on, width is 64 times the depth.
_LADDER = [(2, 64), (2, 96), (2, 128), (3, 128), (3, 192), (4, 192), (4, 256), (6, 256), (6, 320), (7, 384)]
_LADDER += [(8, 448)] + [(layers, 64 * layers) for layers in range(8, 66, 2)]
# The width is also the rank of the bigram model, so after a head start the smallest models give up depth.
_HEAD_START_LADDER = [(1, 128), *_LADDER[2:]]


@dataclass(frozen=True)
class Text:
    """What is known of the training text. Its tokens are counted once it has been prepared."""

    bytes: float
    vocab_size: int | None = None
    bytes_per_token: float | None = None
    largest_vocabulary: int | None = None
    countable_tokens: int = shortcuts.MOST_BIGRAM_TOKENS
    """For a head start: those at hand, where the cache holds only a part of the text."""

    def tokens(self, vocab_size: int) -> int:
        # The estimate follows English: 3 bytes a token with 2,048 tokens, 4.4 with 32,768.
        return round(self.bytes / (self.bytes_per_token or max(1.0, 0.35 * math.log2(vocab_size) - 0.85)))

    def countable(self, vocab_size: int) -> int:
        return min(self.tokens(vocab_size), self.countable_tokens)


def vocabulary_for_text(settings: Settings, text: Text) -> int:
    """The tokens to learn when the budget does not limit them. Each needs text enough to be learned from."""
    if settings.data.vocab_size is not None:
        return settings.data.vocab_size
    if settings.preset is not None:
        return presets()[settings.preset]["vocab_size"]
    return text.largest_vocabulary or _vocabulary_near(text.bytes / 700)


def may_choose_vocabulary(settings: Settings, text: Text) -> bool:
    return not (text.vocab_size or settings.data.vocab_size or settings.preset)


def shapes_to_try(settings: Settings, text: Text, head_start: bool) -> list[Shape]:
    ladder = _HEAD_START_LADDER if head_start else _LADDER
    return list(dict.fromkeys(_shape(settings, text, layers, width) for layers, width in ladder))


def _shape(settings: Settings, text: Text, layers: int, width: int) -> Shape:
    """One rung of the ladder, bent around whatever the user has fixed."""
    model = settings.model
    unit = 2 * (model.heads or model.kv_heads or 1)
    width = model.width or unit * math.ceil(width / unit)
    group = model.kv_heads or 1
    fitting = [heads for heads in range(group, min(width, 257), group) if width % (2 * heads) == 0]
    heads = model.heads or min(
        fitting,
        key=lambda heads: abs(math.log(width / heads / _head_size(width))),
        default=model.kv_heads or 1,
    )
    vocab_size = text.vocab_size or vocabulary_for_text(settings, text)
    if may_choose_vocabulary(settings, text):
        # The head is a large share of a narrow model's cost.
        vocab_size = min(vocab_size, _vocabulary_near(4096 * max(1, width / 128) ** 1.16))
    room = max(16, power_of_two(max(1, text.tokens(vocab_size)) / 32))
    batch = settings.training.batch_tokens
    context = min(power_of_two(110 * (width / 128) ** 1.15), 2048, room)
    if batch is not None:
        context = min(context, batch)
        context = next(
            (length for length in range(context, context // 2, -1) if batch % length == 0), context
        )
    return Shape(
        recipe=settings.recipe,
        vocab_size=vocab_size,
        layers=model.layers or layers,
        width=width,
        heads=heads,
        kv_heads=model.kv_heads or heads,
        ffn_width=model.ffn_width or max(2 * width, 8 * width // 3 // 128 * 128),
        context=model.context or context,
    )


def _head_size(width: int) -> int:
    return 32 if width < 128 else 64 if width < 768 else 128


def _vocabulary_near(size: float) -> int:
    return min(power_of_two(max(size, _SMALLEST_VOCABULARY)), LARGEST_VOCABULARY)


def power_of_two(value: float) -> int:
    return 2 ** max(0, round(math.log2(value)))
