"""When fine-tuning an open model beats training a new one, and which. `plan`, `train` and the report ask here."""

import dataclasses
from dataclasses import dataclass

from overnight.config import DataSettings, ModelConfig, ModelSettings, RunConfig, Settings, as_flags
from overnight.config.resolved import VALID_BYTES
from overnight.errors import shell_command
from overnight.planning import constants
from overnight.planning.facts import CorpusStats
from overnight.planning.hardware import GPUS, Hardware
from overnight.planning.memory import USUAL_LORA_RANK, MemoryEstimate, Method, ModelSize
from overnight.units import format_bytes, format_count

_USUAL_SHARDS = 8
_WEB_TEXTS = {"fineweb-edu", "c4"}
# Guessed: it carries the shortest fine-tuning that was measured over to texts that are larger than any measured.
_LEAST_SHARE_OF_TEXT = 1 / 256


@dataclass(frozen=True)
class OpenModel:
    """A model on the Hub with the Apache 2.0 licence and no gate. Its sizes are quoted."""

    name: str
    parameters: int
    layers: int
    width: int
    heads: int
    kv_heads: int
    vocab_size: int
    context: int
    """The context that `train` would choose."""
    ffn_width: int | None = None
    pretraining_tokens: int = 0
    tied_embeddings: bool = True
    foreign: bool = True

    @property
    def chat_name(self) -> str:
        """The name of its publisher's chat model, which has the same sizes."""
        return f"{self.name}-Instruct"

    @property
    def shape(self) -> ModelSettings:
        names = ("layers", "width", "heads", "kv_heads", "ffn_width")
        return ModelSettings(**{name: getattr(self, name) for name in names})

    @property
    def size(self) -> ModelSize:
        sizes = {name: getattr(self, name) for name in ("layers", "width", "heads", "kv_heads", "context")}
        return ModelSize.of(ModelConfig.of(Settings(), self.vocab_size, ffn_width=0, **sizes), self)

    @property
    def flops_per_token(self) -> int:
        return 6 * self.parameters + 12 * self.layers * self.width * self.context


# The smallest first.
OPEN_MODELS = [
    OpenModel("HuggingFaceTB/SmolLM2-135M", 135_000_000, 30, 576, 9, 3, 49_152, 512, 1536, 2 * 10**12),
    OpenModel("HuggingFaceTB/SmolLM2-360M", 362_000_000, 32, 960, 15, 5, 49_152, 1024, 2560, 4 * 10**12),
    OpenModel("HuggingFaceTB/SmolLM2-1.7B", 1_710_000_000, 24, 2048, 32, 32, 49_152, 2048, 8192, 11 * 10**12),
    OpenModel("Qwen/Qwen2.5-7B", 7_620_000_000, 28, 3584, 28, 4, 152_064, 2048, 18_944, 18 * 10**12, False),
]


@dataclass(frozen=True)
class FineTuningAdvice:
    base: str
    lora: int | None
    reason: str
    command: str


def is_web_text(data: DataSettings) -> bool:
    """Tell whether the text is only the catalogue's web pages, of which published models have read the like."""
    return {source.lower() for source in data.sources} <= _WEB_TEXTS


def fewest_tokens(text_tokens: int) -> float:
    """Return the shortest fine-tuning that is expected to beat a new model with the same compute."""
    return max(constants.MIN_FINE_TUNING_TOKENS, _LEAST_SHARE_OF_TEXT * text_tokens)


def advise_fine_tuning(
    config: RunConfig, text_bytes: float, tokens: int, hardware: Hardware | None
) -> FineTuningAdvice | None:
    """Name the largest open model that fits, and that this run's FLOPs would take once over its text.

    If they take none that far, or the machine's memory is not known, it is the smallest.
    """
    if config.base or config.data.conversations or not config.data.sources or is_web_text(config.data):
        return None
    flops = tokens * config.model.flops_per_token(config.training.softmax_samples)
    for model in reversed(OPEN_MODELS if hardware else OPEN_MODELS[:1]):
        text_tokens = CorpusStats(text_bytes).tokens(model.vocab_size)
        # A base is scored before and after.
        scored = text_tokens * min(1 / 9, VALID_BYTES / max(1, text_bytes))
        affordable = int(flops / model.flops_per_token - 2 * constants.COST_OF_SCORING * scored)
        least = max(fewest_tokens(text_tokens), 0 if model == OPEN_MODELS[0] else text_tokens)
        ranks = [rank for rank in (None, USUAL_LORA_RANK) if _fits(model, rank, hardware)]
        if affordable >= least and ranks:
            epochs = min(affordable // max(1, text_tokens), constants.EPOCHS_AS_GOOD_AS_FRESH)
            words = [*as_flags(config.data.reading), "--from", model.name]
            words += ["--lora", str(ranks[0])] if ranks[0] else []
            words += ["--epochs", str(epochs)] if epochs else ["--tokens", str(affordable)]
            reason = (
                f"On {format_bytes(text_bytes)} of text, the same compute should give a better model by"
                f" fine-tuning {model.name} ({format_count(model.parameters)} parameters, quoted; Apache 2.0)"
            )
            return FineTuningAdvice(model.name, ranks[0], reason, shell_command("overnight", "train", *words))
    return None


def _fits(model: OpenModel, lora_rank: int | None, hardware: Hardware | None) -> bool:
    if hardware is None:
        return True
    estimate = MemoryEstimate.of(model.size, Method(lora_rank), hardware.kind, hardware.precision)
    return estimate.least(hardware.world_size) <= hardware.memory


@dataclass(frozen=True)
class FineTuningRow:
    method: str
    gpus: int
    memory_bytes: int
    """The least memory that each GPU needs."""
    fits: list[str]


def ways_to_fine_tune(model: ModelConfig, gpus: int) -> list[FineTuningRow]:
    size = dataclasses.replace(ModelSize.of(model), is_hf=True)
    ways = [
        ("full", Method(), 1),
        ("full, 8-bit optimizer", Method(eight_bit_optimizer=True), 1),
        ("FSDP", Method(), gpus if gpus > 1 else _USUAL_SHARDS),
        ("LoRA", Method(USUAL_LORA_RANK), 1),
        ("LoRA, 8-bit base", Method(USUAL_LORA_RANK, eight_bit_base=True), 1),
    ]
    rows = []
    for name, method, shards in ways:
        least = MemoryEstimate.of(size, method, "cuda", "bf16").least(shards, sharded=True)
        fitting = sorted((gpu for gpu in GPUS if gpu.gigabytes * 1e9 >= least), key=lambda gpu: gpu.gigabytes)
        rows.append(FineTuningRow(name, shards, least, [gpu.name for gpu in fitting]))
    return rows
