"""The choices for a run that starts from a trained model, and whether the machine can train it."""

from collections.abc import Iterator
from dataclasses import dataclass

from overnight.config import DataSettings, ModelSettings, Settings
from overnight.data.cache import TokenCache
from overnight.data.tokenizer import Tokenizer
from overnight.errors import OvernightError
from overnight.planning.choices import choose
from overnight.planning.memory import USUAL_LORA_RANK, Footprint, Layout, Method, ModelSize, lay_out
from overnight.planning.speed import FASTEST
from overnight.reporter import Reporter
from overnight.run import BaseRecord
from overnight.setup.dataset import Dataset, prepared_cache
from overnight.setup.replay import pin_replay
from overnight.units import format_bytes

_MOST_GPUS = 8


@dataclass(frozen=True)
class Outline:
    """What is known of a model before its weights are read."""

    name: str
    """An absolute path, or a name on the Hub with its commit."""
    tokenizer: str
    recipe: str
    model: ModelSettings
    record: BaseRecord


def adopt(asked: Settings, base: Outline, reporter: Reporter) -> Settings:
    """The settings with the base's tokenizer and architecture. Any that contradict those are refused."""
    _refuse_contradictions(asked, base)
    tokenizer = Tokenizer.named(base.tokenizer)
    data = _with_tokenizer(asked.data, base, tokenizer)
    model = base.model.replace(context=asked.model.context)
    if model.heads and (model.width or 0) % (2 * model.heads):
        model = model.replace(heads=None, kv_heads=None)  # Here they serve only to estimate speed.
    training = pin_replay(asked.training, tokenizer, reporter)
    settings = asked.replace(base=base.name, recipe=base.recipe, data=data, model=model, training=training)
    context, longest = asked.model.context, base.model.context
    assert longest is not None
    if context is None and base.record.foreign:
        # Many models allow far longer sequences than are worth training on.
        choice = choose(settings, Dataset(data, reporter).text(), FASTEST, settings.budget.time or 0)
        context = min(choice.shape.context, longest)
    return settings.replace(model=model.replace(context=context or longest))


def _refuse_contradictions(asked: Settings, base: Outline) -> None:
    training = asked.training
    fixed = [
        f"model.{key}"
        for key, value in asked.model
        if key != "context" and value and getattr(base.model, key) not in (value, None)
    ]
    fixed += ["--recipe"] * ("recipe" in asked.model_fields_set and asked.recipe != base.recipe)
    fixed += ["data.vocab_size"] * (asked.data.vocab_size is not None)
    if fixed or asked.preset:
        raise OvernightError(
            f"--from keeps the architecture and tokenizer of {base.name},"
            f" which {'a preset' if asked.preset else fixed[0]} would change.",
            "Leave it out, or train a new model without --from.",
        )
    if (asked.model.context or 0) > (base.model.context or 0):
        raise OvernightError(
            f"model.context={asked.model.context} is longer than the {base.model.context} of {base.name}.",
            "Give a shorter one, or leave it out.",
        )
    if training.dropout and base.record.foreign:
        raise OvernightError(
            "A `transformers` model is trained without dropout.", "Leave out training.dropout."
        )
    if training.tokens_per_parameter:
        raise OvernightError(
            "training.tokens_per_parameter sizes a new model.",
            "With --from, give a budget such as --epochs 2.",
        )
    if training.parallel == "fsdp":
        _refuse_sharded_eight_bits(method_of(asked))


def _with_tokenizer(data: DataSettings, base: Outline, tokenizer: Tokenizer) -> DataSettings:
    if data.tokenizer and (
        data.tokenizer.strip().lower() in ("bpe", "char")
        or Tokenizer.named(data.tokenizer).to_json() != tokenizer.to_json()
    ):
        raise OvernightError(f"--from keeps the tokenizer of {base.name}.", "Leave out --tokenizer.")
    prepared: TokenCache | None = prepared_cache(data.replace(tokenizer=None))
    if prepared and prepared.tokenizer.to_json() != tokenizer.to_json():
        raise OvernightError(
            f"The cache {prepared.path} was made with another tokenizer than that of {base.name}.",
            f"Give the text itself, or prepare it with --tokenizer {base.tokenizer}.",
        )
    return data.replace(tokenizer=None if prepared else base.tokenizer)


def describe_continuing(settings: Settings) -> str:
    training = settings.training
    manners = [f"LoRA of rank {training.lora}" if training.lora else "all weights train"]
    manners += ["8-bit base"] * (training.base_bits == 8) + ["8-bit AdamW"] * (training.optimizer_bits == 8)
    manners += [f"{100 * (training.replay_share or 0):g}% replay"] if training.replay else []
    return f"From      {settings.base}: {', '.join(manners)}"


def method_of(settings: Settings) -> Method:
    training = settings.training
    return Method(training.lora, training.optimizer_bits == 8, training.base_bits == 8)


def lay_out_continued(
    base: BaseRecord, settings: Settings, precision: str, kind: str, memory: int, ranks: int
) -> Layout:
    """As `lay_out`. What cannot fit is refused, with the least change that would."""
    model, method, parallel = settings.model, method_of(settings), settings.training.parallel
    assert model.layers and model.width and model.context
    size, context = ModelSize(base.parameters, model.layers, model.width, base.vocab_size), model.context
    eight_bits = method.eight_bit_optimizer or method.eight_bit_base
    if kind == "mps" and eight_bits:
        raise OvernightError("The 8-bit settings need a CUDA GPU or a CPU.", "Use --lora 16 without them.")
    if parallel == "fsdp":
        _refuse_sharded_eight_bits(method)

    def needs(way: Method, devices: int) -> int:
        shards = 1 if way.eight_bit_optimizer or way.eight_bit_base else devices
        return Footprint.continuing(size, way, precision).least(context, shards)

    devices = 1 if parallel == "ddp" else ranks
    if (needed := needs(method, devices)) > memory:
        smaller = _smaller_methods(method, eight_bits=kind != "mps" and parallel != "fsdp")
        ways = {flags: needs(way, devices) for flags, way in smaller}
        fitting = [flags for flags, least in ways.items() if least <= memory][:1]
        if kind == "cuda" and not eight_bits:
            counts = [
                count for count in range(max(2, ranks), _MOST_GPUS + 1) if needs(method, count) <= memory
            ]
            fitting += [f"{count} such GPUs with training.parallel=fsdp" for count in counts[:1]]
        raise OvernightError(
            f"Training {settings.base} this way needs about {format_bytes(needed)} on each device,"
            f" and {format_bytes(memory)} can be used here.",
            f"It would fit with {', or with '.join(fitting)}."
            if fitting
            else f"The least it can take is {format_bytes(min(ways.values()))}:"
            " choose a smaller model, a shorter model.context or a larger device.",
        )
    return lay_out(Footprint.continuing(size, method, precision), settings, kind, memory, ranks)


def _smaller_methods(method: Method, eight_bits: bool) -> Iterator[tuple[str, Method]]:
    """From the one that gives up least."""
    if eight_bits and method.lora_rank is None:
        yield "--set training.optimizer_bits=8", Method(eight_bit_optimizer=True)
    lora = Method(method.lora_rank or USUAL_LORA_RANK)
    yield f"--lora {lora.lora_rank}", lora
    if eight_bits:
        yield (
            f"--lora {lora.lora_rank} --set training.base_bits=8",
            Method(lora.lora_rank, eight_bit_base=True),
        )


def _refuse_sharded_eight_bits(method: Method) -> None:
    if method.eight_bit_optimizer or method.eight_bit_base:
        raise OvernightError(
            "FSDP2 does not shard 8-bit tensors.",
            "Leave out training.optimizer_bits and training.base_bits, or use training.parallel=ddp.",
        )
