"""Every setting is declared here. One left at None is chosen automatically, and frozen in the run's `config.yaml`."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    WrapValidator,
    field_serializer,
    model_validator,
)

from overnight.addresses import public_name
from overnight.config.options import Use, declared, setting
from overnight.config.recipes import OPTIMIZERS, RECIPES, SCHEDULES, Recipe
from overnight.units import parse_bytes, parse_count, parse_duration

_MOST_WEIGHTS = 100
# Caches that were made before these settings are still found.
_LATER_DATA_SETTINGS = ("sender",)


def _count(value: Any) -> Any:
    return parse_count(str(value)) if isinstance(value, str | bool) else value


def _rate(value: Any) -> Any:
    """A rate is a count such as 50k, or a fraction."""
    with suppress(ValueError):
        return parse_count(str(value))
    return value


def _duration(value: Any) -> Any:
    seconds = parse_duration(value) if isinstance(value, str) else value
    return round(seconds, 3) if isinstance(seconds, float) else seconds


def _duration_text(seconds: float) -> str:
    return f"{seconds:.3f}".rstrip("0").rstrip(".") + "s"


def _steps_or_duration(value: Any) -> int | str:
    """A count of steps, or a duration kept as it was typed. `10m` is minutes here, not millions."""
    text = str(value).strip()
    if (int(text) if text.isdecimal() else parse_duration(text)) <= 0:
        raise ValueError("it must be above zero")
    return int(text) if text.isdecimal() else text


def _bytes(value: Any) -> Any:
    return parse_bytes(str(value))


def _bytes_or_share(value: Any) -> int | str:
    """A number of bytes, or a share as text such as `5%`. A fraction such as 0.05 is a share too."""
    text = str(value).strip()
    if share := re.fullmatch(r"(\d*\.?\d+) ?%|(0?\.\d+)", text):
        percent = float(share[1]) if share[1] else round(100 * float(share[2]), 10)
        if percent >= 100:
            raise ValueError("it must leave some text to train on")
        return f"{percent:.10f}".rstrip("0").rstrip(".") + "%" if percent else 0
    if not re.match(r"[\d.]", text):
        raise ValueError("give bytes such as 2MB, a share such as 5%, or 0")
    return parse_bytes(text)


def _dollars(value: Any) -> Any:
    return value.strip().removeprefix("$") if isinstance(value, str) else value


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _one_of(table: Mapping[str, Any]) -> BeforeValidator:
    def check(value: Any) -> Any:
        if (name := str(value).strip().lower()) not in table:
            raise ValueError(f"choose from {', '.join(table)}")
        return name

    return BeforeValidator(check)


def _described_as(remedy: str) -> WrapValidator:
    """Say what a value must be, in place of pydantic's words. Our own parsers have better ones already."""

    def check(value: Any, validate: Any) -> Any:
        try:
            if isinstance(value, bool):  # Python would take True for 1.
                raise ValueError(remedy)
            return validate(value)
        except ValidationError as error:
            raise ValueError(error.errors()[0].get("ctx", {}).get("error", remedy)) from None

    return WrapValidator(check)


def _senders(value: Any) -> list[str]:
    names = sorted({" ".join(name.lower().split()) for name in _listed(value)})
    if not (names and all(names)):
        raise ValueError("give an address, such as ann@example.com")
    return names


def _pair(value: Any) -> Any:
    return value.strip("()[] ").replace(",", " ").split() if isinstance(value, str) else value


def _weights(value: Any) -> Any:
    """`70,30`, `0.7 0.3`, `70%,30%` and `7:3` all say the same."""
    words = re.sub(r"[,;:/%()\[\]]", " ", " ".join(_listed(value))).split()
    try:
        weights = list(map(float, words))
    except ValueError:
        weights = []
    if not weights:
        raise ValueError("give a number for each source, such as 70,30")
    if not all(0 < weight < 1e18 for weight in weights) or min(weights) < 1e-12 * max(weights):
        raise ValueError("each weight must be above zero. To give a source none, leave it out")
    if len(weights) > _MOST_WEIGHTS:
        raise ValueError(f"a mixture has up to {_MOST_WEIGHTS} sources. A folder can be one of them")
    return weights


def _commas(value: Any) -> Any:
    return [name.strip() for item in _listed(value) for name in item.split(",") if name.strip()]


def _logger_names(value: Any) -> list[str]:
    names = sorted({name.lower() for name in _commas(value)})
    return [] if names == ["none"] else names


def _listed(value: Any) -> Any:
    return [str(item) for item in (value if isinstance(value, list | tuple) else [value])]


def _source_names(value: Any) -> list[str]:
    """Settings are stored, shown and sent, so no address in them has its credentials."""
    return list(map(public_name, _listed(value)))


def _one_or_several(value: Any) -> Any:
    """A single name stays a string, as stored settings have it."""
    names = list(dict.fromkeys(_listed(value))) if isinstance(value, list | tuple) else [value]
    return names if len(names) > 1 else next(iter(names), None)


def _slurm_time(value: Any) -> Any:
    """Slurm's own `12:00:00` and `2-00:00:00` are clear enough, too."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", str(value).strip())
    return "{}d{}h{}m{}s".format(*match.groups("0")) if match else value


def _sbatch_options(value: Any) -> list[str]:
    options = " ".join(_listed(value)).split()
    if not all(re.fullmatch(r"""--[a-z][a-z-]*(=[^"'#\\]+)?""", option) for option in options):
        raise ValueError("write each option as --name or --name=value, without quotes or spaces")
    return options


Count = Annotated[int, BeforeValidator(_count), Field(gt=0), _described_as("give a whole number above zero")]
Whole = Annotated[int, BeforeValidator(_count), Field(ge=0), _described_as("give a whole number, 0 or more")]
Seconds = Annotated[
    float,
    BeforeValidator(_duration),
    Field(gt=0),
    _described_as("give a duration above zero, such as 90s, 30m or 8h"),
    PlainSerializer(_duration_text),
]
Positive = Annotated[float, Field(gt=0), _described_as("give a number above zero, such as 3 or 0.5")]
Rate = Annotated[Positive, BeforeValidator(_rate)]
Share = Annotated[float, Field(ge=0, lt=1), _described_as("give a number from 0 to below 1, such as 0.1")]
Interval = Annotated[int | str, BeforeValidator(_steps_or_duration)]
Dollars = Annotated[
    float,
    BeforeValidator(_dollars),
    Field(gt=0, le=1e12),
    _described_as(
        "give dollars as a number above zero and up to 1e12, such as 4 or 0.50."
        " For a machine that costs nothing, give only a time, such as --time 8h"
    ),
]
Name = Annotated[str, BeforeValidator(str), Field(pattern=r"\S")]
SourceNames = Annotated[list[str], BeforeValidator(_source_names)]
SlurmName = Annotated[str, Field(pattern=r"^[\w.,:@+-]+$")]
AnyCase = BeforeValidator(_lower)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Budget(Section):
    time: Seconds | None = setting(
        "Budget: the time for the whole command, or for each run of a sweep.",
        flag="--time 8h",
        use=Use.PLAN | Use.FINISHED,
    )
    cost: Dollars | None = setting(
        "Budget: dollars, at the machine's price. A time may limit it.",
        flag="--cost 4",
        use=Use.PLAN | Use.FINISHED,
    )
    tokens: Count | None = setting(
        "Budget: tokens to train on, or to prepare.",
        flag="--tokens 2B",
        use=Use.PLAN | Use.CACHE | Use.FINISHED,
    )
    steps: Count | None = setting("Budget: optimizer steps.", flag="--steps N", use=Use.PLAN | Use.FINISHED)
    epochs: Positive | None = setting(
        "Budget: passes over the text.", flag="--epochs N", use=Use.PLAN | Use.FINISHED
    )

    @property
    def given(self) -> bool:
        return any(value is not None for _, value in self)


class DataSettings(Section):
    sources: SourceNames = setting(
        "Files, folders, globs, a catalogue name, hf://datasets/..., a URL or a prepared cache.",
        [],
        flag="SOURCE...",
        use=Use.TEXT | Use.FINISHED | Use.READING | Use.RESUME,
    )
    weights: Annotated[list[float], BeforeValidator(_weights)] | None = setting(
        "Each source's share of the tokens.",
        flag="--weights 70,30",
        auto="pooled",
        use=Use.TEXT | Use.READING,
    )
    valid: SourceNames = setting(
        "Validation text.",
        [],
        flag="--valid SOURCE...",
        auto="a part of SOURCE",
        use=Use.TEXT | Use.FINISHED | Use.READING | Use.RESUME,
    )
    valid_size: Annotated[int | str, BeforeValidator(_bytes_or_share)] | None = setting(
        "Bytes (2MB) or a share (5%) to hold out, or 0.",
        auto="chosen; none under 1,000 conversations",
        use=Use.TEXT,
    )
    tokenizer: str | None = setting(
        "bpe, char, a path or a Hub name.", flag="--tokenizer NAME", auto="bpe", use=Use.TEXT
    )
    vocab_size: Count | None = setting("The most tokens for bpe to learn.", auto="chosen", use=Use.TEXT)
    parse_special: bool = setting(
        "Read a spelled-out special token as that token.",
        False,
        flag="--parse-special",
        use=Use.TEXT | Use.READING,
    )
    encoding: str = setting(
        "The encoding of text, JSON and CSV files.",
        "utf-8",
        flag="--encoding NAME",
        use=Use.TEXT | Use.READING,
    )
    text_field: Annotated[str | list[str] | None, BeforeValidator(_one_or_several)] = setting(
        "The column or key of the text. Several are joined.",
        flag="--text-field NAME...",
        auto="found",
        use=Use.TEXT | Use.READING,
    )
    lines: bool = setting(
        "Make each line a document, as for a list of names.",
        False,
        flag="--lines",
        use=Use.TEXT | Use.READING,
    )
    keep_markup: bool = setting(
        "Read pages, XML and Markdown as they are.", False, use=Use.TEXT | Use.READING
    )
    extract: bool | None = setting(
        "Read documents as prose, with the `documents` extra.", auto="true", use=Use.TEXT
    )
    sender: Annotated[list[str], BeforeValidator(_senders)] | None = setting(
        "Of mail, take only that from these addresses or names.",
        flag="--sender ADDRESS...",
        use=Use.TEXT | Use.READING,
    )
    conversations: Annotated[bool | Literal["preferences"] | None, AnyCase] = setting(
        "Read conversations, even from files that could be text or `preferences`.",
        flag="--conversations",
        auto="found",
        use=Use.TEXT | Use.READING,
    )
    assistant: Name | None = setting(
        "Whom to imitate in a messenger's log.", flag="--assistant NAME", use=Use.TEXT | Use.READING
    )
    documents: Count | None = setting(
        "Take only the first N documents.", flag="--documents N", use=Use.TEXT | Use.READING
    )
    dedup: bool = setting(
        "Drop exact and near duplicates among the documents.",
        False,
        flag="--dedup",
        use=Use.TEXT | Use.READING,
    )
    max_bytes: Annotated[int, BeforeValidator(_bytes), Field(gt=0)] | None = setting(
        "Take only this much of the text that is not streamed.",
        auto="all, or what a time budget can prepare",
        use=Use.TEXT,
    )
    train_tokens: Count | None = setting(
        "The cache's capacity. A larger budget repeats it.", auto="chosen", use=Use.TEXT
    )
    shard_tokens: Count | None = setting(
        "Tokens in each of the cache's files.", auto="33,554,432", use=Use.TEXT
    )
    workers: Count | None = setting(
        "Processes that prepare. They change no byte.",
        auto="up to 8; every core for documents",
        use=Use.CACHE | Use.RESUME,
    )

    @property
    def text_fields(self) -> list[str]:
        return _listed(self.text_field or [])

    @property
    def has_preferences(self) -> bool:
        return self.conversations == "preferences"

    @property
    def reading(self) -> dict[str, Any]:
        """The settings that say which text is read and how, by dotted key, where they are not the defaults."""
        given = self.model_dump(include=names_for(Use.READING, "data"), exclude_defaults=True)
        if self.conversations is not True or self.assistant:  # Reading finds that out again.
            given.pop("conversations", None)
        return {f"data.{name}": value for name, value in given.items()}

    def identity(self) -> dict[str, Any]:
        """Return the settings that decide a cache's tokens. A later one counts only where it is given."""
        unset = {name for name in _LATER_DATA_SETTINGS if getattr(self, name) is None}
        return self.model_dump(exclude={"train_tokens", "workers", *unset})


class ChatSettings(Section):
    """The conversations that a run is tuned on once it is pretrained."""

    sources: SourceNames = setting(
        "Conversations to tune on after pretraining, within the same budget.",
        [],
        flag="--chat CONVERSATIONS...",
        use=Use.PLAN | Use.RESUME,
    )
    assistant: Name | None = setting("As under `data`.", use=Use.PLAN)
    encoding: str = setting("As under `data`.", "utf-8", use=Use.PLAN)
    text_field: Annotated[str | list[str] | None, BeforeValidator(_one_or_several)] = setting(
        "As under `data`.", use=Use.PLAN
    )
    share: Annotated[float, Field(gt=0, lt=1)] | None = setting(
        "The share of the budget that pretraining leaves.", auto="chosen", use=Use.PLAN
    )


class TeachingSettings(Section):
    """Who writes the questions about the documents that a chat model is to learn."""

    teacher: Annotated[Name, AfterValidator(public_name)] | None = setting(
        "The chat model, or OpenAI-compatible address, that writes questions about documents or an FAQ.",
        flag="--teacher MODEL_OR_URL",
        auto="for documents, the chat model of --from",
        use=Use.PLAN,
    )
    model: Name | None = setting(
        "The model to ask for at that address.", flag="--teacher-model NAME", use=Use.PLAN
    )
    rounds: Count | None = setting(
        "Each asks for 8 questions about every passage.", auto="chosen", use=Use.PLAN
    )


class ModelSettings(Section):
    layers: Count | None = setting("Blocks.", auto="chosen", use=Use.SIZE)
    width: Count | None = setting("The residual stream's width.", auto="chosen", use=Use.SIZE)
    heads: Count | None = setting("Attention heads.", auto="chosen", use=Use.SIZE)
    kv_heads: Count | None = setting("Fewer give grouped-query attention.", auto="heads", use=Use.SIZE)
    ffn_width: Count | None = setting("The feed-forward width.", auto="chosen", use=Use.SIZE)
    context: Count | None = setting("Tokens in a sequence.", auto="chosen", use=Use.SIZE)
    qk_norm: bool | None = setting("Normalise queries and keys.", auto="recipe")
    tied_embeddings: bool | None = setting("Use the embedding as the head.", auto="recipe", use=Use.SIZE)
    norm_weights: bool | None = setting("Give the norms learned gains.", auto="recipe", use=Use.SIZE)
    zero_init: bool | None = setting("Start the output projections at zero.", auto="recipe", use=Use.SIZE)
    rope_base: Annotated[float, BeforeValidator(_count), Field(gt=1)] | None = setting(
        "RoPE's base.", auto="10,000"
    )
    embedding_norm: bool | None = setting("Normalise the embedding.", auto="recipe")
    smear: bool | None = setting(
        "Add the previous token's embedding, times a learned vector.", auto="recipe", use=Use.SIZE
    )
    attention_scale: Positive | None = setting("What attention logits are multiplied by.", auto="recipe")


class TrainingSettings(Section):
    batch_tokens: Count | None = setting(
        "Tokens per step, over all ranks: a multiple of the context.", auto="chosen", use=Use.SIZE
    )
    micro_batch: Count | None = setting(
        "Sequences that a rank takes at once.", auto="fitted", use=Use.PLAN | Use.RESUME
    )
    optimizer: Annotated[str, _one_of(OPTIMIZERS)] | None = setting(
        "muon or adamw.", auto="recipe; adamw with --from", use=Use.PLAN
    )
    normuon: bool | None = setting("Muon's later refinements.", auto="true under Muon")
    betas: Annotated[tuple[Share, Share], BeforeValidator(_pair)] | None = setting(
        "AdamW's, such as 0.9,0.95. Under Muon, for all but the blocks' matrices.", auto="recipe"
    )
    grad_clip: Annotated[float, Field(ge=0)] | None = setting(
        "The largest gradient norm; 0 for no clipping.", auto="recipe"
    )
    schedule: Annotated[str, _one_of(SCHEDULES)] | None = setting(
        "wsd, cosine, linear or constant.", auto="recipe"
    )
    warmup_ratio: Share | None = setting("The share of the run that warms up.", auto="recipe")
    warmup_steps: Whole | None = setting("Steps that warm up, whatever the ratio is.", auto="chosen")
    momentum_warmup_ratio: Annotated[float, Field(gt=0, le=1)] | None = setting(
        "The share of the run in which Muon's momentum rises.", auto="chosen"
    )
    min_lr_ratio: Annotated[float, Field(ge=0, le=1)] | None = setting(
        "The last learning rate, as a share of the peak.", auto="recipe"
    )
    learning_rate: Positive | None = setting("The peak, for the blocks' matrices.", auto="chosen")
    embedding_learning_rate: Positive | None = setting(
        "The embedding's peak. `classic` has one rate unless this is set.", auto="in proportion"
    )
    head_learning_rate: Positive | None = setting("An untied head's peak.", auto="in proportion")
    residual_lr_ratio: Positive | None = setting(
        "Scales the learning rate of the blocks' output projections.", auto="chosen"
    )
    soft_tying: bool | None = setting("Let the head learn with the embedding.", auto="chosen", use=Use.PLAN)
    weight_decay: Annotated[float, Field(ge=0)] | None = setting(
        "Weight decay. It rises when text repeats.", auto="chosen", use=Use.RESUME
    )
    head_weight_decay: Annotated[float, Field(ge=0)] | None = setting(
        "The head's weight decay.", auto="chosen"
    )
    embedding_weight_decay: Annotated[float, Field(ge=0)] | None = setting(
        "The weight decay of an untied embedding. It rises when text repeats.", auto="chosen"
    )
    z_loss: Share | None = setting("The weight of the z-loss.", auto="chosen")
    dropout: Share | None = setting("Dropout. It rises when text repeats.", auto="chosen", use=Use.RESUME)
    bpe_dropout: Share | None = setting(
        "The chance that a token of plain text is split in two. It rises when text repeats.",
        auto="chosen",
        use=Use.RESUME,
    )
    ensemble: Count | None = setting(
        "Models that are trained in the first half of the run, and distilled into one in the second; 1 for none.",
        auto="chosen",
        use=Use.PLAN,
    )
    bigram_tokens: Whole | None = setting(
        "Tokens counted for bigram initialisation; 0 for none.", auto="chosen", use=Use.PLAN
    )
    softmax_samples: Whole | None = setting(
        "Negatives of the sampled softmax; 0 for all.", auto="chosen", use=Use.PLAN
    )
    tokens_per_parameter: Positive | None = setting(
        "A budget; or, beside one, the ratio that sets the size.", use=Use.SIZE
    )
    seed: Annotated[Whole, Field(lt=2**32)] = setting(
        "Seeds the weights, the data's order, dropout and samples.", 0, use=Use.STAGES
    )
    device: Annotated[Literal["cpu", "cuda", "mps"] | None, AnyCase] = setting(
        "cpu, cuda or mps.", auto="found", use=Use.DEVICE | Use.RESUME | Use.STAGES
    )
    precision: Annotated[Literal["bf16", "fp16", "fp32"] | None, AnyCase] = setting(
        "bf16, fp16 or fp32.", auto="found", use=Use.PLAN | Use.DEVICE | Use.RESUME | Use.STAGES
    )
    compile: bool | None = setting(
        "Use torch.compile.", auto="chosen", use=Use.PLAN | Use.DEVICE | Use.RESUME | Use.STAGES
    )
    parallel: Annotated[Literal["ddp", "fsdp"] | None, AnyCase] = setting(
        "ddp or fsdp.", auto="fitted", use=Use.PLAN | Use.RESUME | Use.STAGES
    )
    activation_checkpointing: bool | None = setting(
        "Recompute each block in the backward pass, to save memory.",
        auto="fitted",
        use=Use.PLAN | Use.RESUME | Use.STAGES,
    )
    max_epochs: Positive | None = setting(
        "A budget of time or dollars ends early after this many passes over the text.",
        auto="chosen",
        use=Use.RESUME,
    )
    memorize: bool | None = setting(
        "With conversations and --from: learn the answers by heart, at the cost of answers to other prompts.",
        auto="true for an FAQ",
        use=Use.PLAN,
    )
    checkpoint_every: Interval | None = setting(
        "Steps (20) or a duration (10m).", auto="1 to 8 minutes", use=Use.RESUME | Use.STAGES
    )
    eval_every: Interval | None = setting(
        "Steps or a duration between validation scores.", auto="5% of the time", use=Use.RESUME | Use.STAGES
    )
    keep_checkpoints: Whole = setting(
        "How many to keep, spread over the run, beside the last two.", 0, use=Use.RENTAL | Use.RESUME
    )
    prompt: str = setting("What the samples during a run continue or answer.", "")
    sample_tokens: Count | None = setting(
        "The length of the final sample.", auto="96; 64 for an answer", use=Use.STAGES
    )
    valid_bytes: Count | None = setting(
        "Bytes of validation text in the final score.",
        auto="250,000; more on CUDA",
        use=Use.PLAN | Use.STAGES,
    )
    lora: Count | None = setting(
        "With --from: train only LoRA adapters.", flag="--lora RANK", use=Use.PLAN | Use.STAGES
    )
    trained_layers: Count | None = setting(
        "With a `transformers` base: train only so many of its last blocks.",
        auto="all weights; for an assistant, a part",
        use=Use.PLAN,
    )
    optimizer_bits: Annotated[Literal[8, 32] | None, BeforeValidator(_count)] = setting(
        "With --from: 8 holds AdamW's moments in 8 bits.", auto="32", use=Use.PLAN | Use.STAGES
    )
    base_bits: Annotated[Literal[8] | None, BeforeValidator(_count)] = setting(
        "With --lora: 8 holds the frozen matrices in 8 bits.", use=Use.PLAN | Use.STAGES
    )
    dpo_beta: Positive | None = setting(
        "With preferences: DPO's beta. A higher one keeps the model closer to its base.",
        auto="0.1",
        use=Use.PLAN,
    )
    replay: SourceNames | None = setting(
        "General text to mix in.", flag="--replay SOURCE...", use=Use.PLAN | Use.FINISHED
    )
    replay_share: Share | None = setting("That text's share of the sequences.", auto="0.05", use=Use.PLAN)
    log: Annotated[list[Literal["tensorboard", "wandb"]], BeforeValidator(_logger_names)] | None = setting(
        "Also log to tensorboard, wandb or both.",
        flag="--log NAME...",
        use=Use.FINISHED | Use.RESUME | Use.STAGES,
    )

    @property
    def loggers(self) -> list[str]:
        return list(self.log or [])

    @property
    def for_tables(self) -> list[str]:
        """The keys of the given settings that concern the embedding or the head."""
        return [
            f"training.{name}" for name, value in self if value and name.startswith(("embedding_", "head_"))
        ]


class AnalysisSettings(Section):
    tokens: Whole | None = setting(
        "The length of each split that `analyze` reads.", auto="half the parameters", use=Use.TEXT
    )


class SlurmSettings(Section):
    nodes: Count | None = setting("With more than one, srun starts a torchrun on each.", auto="1")
    gpus: Whole | None = setting("GPUs on each node.", auto="1, or --procs")
    cpus: Count | None = setting("CPUs on each node.", auto="4 per GPU")
    partition: SlurmName | None = setting("The partition.")
    account: SlurmName | None = setting("The account to charge.")
    time: Annotated[Seconds, BeforeValidator(_slurm_time)] | None = setting(
        "The limit of one job, not the budget: 8h or 08:00:00.", auto="the partition's"
    )
    save_ahead: Annotated[Seconds, Field(le=65_535)] | None = setting(
        "How long before the limit to save.", auto="up to 3 minutes"
    )
    options: Annotated[list[str], BeforeValidator(_sbatch_options)] | None = setting(
        "More for sbatch, such as --mem=64G --qos=low."
    )


class SshSettings(Section):
    python: Annotated[str, Field(min_length=1)] | None = setting(
        "The host's Python to build on.", auto="found"
    )


class VastSettings(Section):
    gpu: Annotated[list[str], BeforeValidator(_commas)] = setting(
        "The kinds to rent, such as rtx4090,h100.", [], auto="RTX 3090 to B200, but no T4", use=Use.PLAN
    )
    gpus: Count = setting("GPUs in the machine.", 1, use=Use.PLAN)
    verified: bool = setting("Only hosts that Vast.ai has verified.", True)
    reliability: Annotated[float, Field(ge=0, lt=1)] = setting("The score to exceed.", 0.99)
    memory: Whole = setting("The least main memory, in GB.", 30)
    download: Whole = setting("The least download speed, in Mbit/s.", 500)
    disk: Count | None = setting(
        "GB to rent, at least 10. It cannot grow later.", auto="chosen", use=Use.RENTAL
    )
    image: Annotated[str, Field(min_length=1)] = setting(
        "The Docker image. It needs curl.", "vastai/pytorch:cuda-12.8.1-auto"
    )
    cuda: Positive = setting("The CUDA version that the driver must support.", 12.8)
    checkpoints: bool = setting("Also fetch a finished run's checkpoints, which extending it needs.", True)
    send_hub_token: bool = setting("Send the Hub token without asking, when it is needed.", False)
    spend_all: bool = setting("Rent the whole budget, however often that repeats the text.", False)


class Settings(Section):
    preset: Annotated[str | None, AnyCase] = setting("As --config NAME.", use=Use.TEXT)
    recipe: Annotated[str, _one_of(RECIPES)] = setting(
        "portable (Qwen3 block, Muon) or classic (Llama block, AdamW).",
        "portable",
        flag="--recipe NAME",
        use=Use.SIZE,
    )
    base: Annotated[str, Field(min_length=1)] | None = setting(
        "Fine-tune a run, a transformers folder or a Hub name.", flag="--from MODEL", use=Use.PLAN
    )
    price: Dollars | None = setting(
        "What the machine costs, in dollars per hour.", flag="--price 0.45", use=Use.PLAN | Use.FINISHED
    )
    # Made now, a section would build its validator, which `--help` has no need of.
    budget: Budget = Field(default_factory=Budget)
    data: DataSettings = Field(default_factory=DataSettings)
    chat: ChatSettings = Field(default_factory=ChatSettings)
    teaching: TeachingSettings = Field(default_factory=TeachingSettings)
    model: ModelSettings = Field(default_factory=ModelSettings)
    training: TrainingSettings = Field(default_factory=TrainingSettings)
    analysis: AnalysisSettings = Field(default_factory=AnalysisSettings)
    slurm: SlurmSettings = Field(default_factory=SlurmSettings)
    ssh: SshSettings = Field(default_factory=SshSettings)
    vast: VastSettings = Field(default_factory=VastSettings)

    @property
    def later(self) -> dict[str, ChatSettings]:
        """The sections that ask for a stage after pretraining, in order. Each has `sources` and a `share`."""
        return {name: section for name, section in {"chat": self.chat}.items() if section.sources}

    def with_later(self, key: str, values: Iterable[Any]) -> Self:
        pairs = zip(self.later.items(), values, strict=True)
        return self.replace(**{name: section.replace(**{key: value}) for (name, section), value in pairs})

    def resolve_recipe(self) -> Recipe:
        """Return the named recipe, with those of its parts that these settings change."""
        given = {key: value for key, value in (*self.model, *self.training) if value is not None}
        parts = {part.name: given[part.name] for part in dataclasses.fields(Recipe) if part.name in given}
        return Recipe.named(self.recipe, fine_tuning=self.base is not None, **parts)

    def with_recipe(self) -> Self:
        """Return these settings with every part of their recipe spelled out."""
        parts = vars(self.resolve_recipe())
        model = {key: parts[key] for key in parts.keys() & ModelSettings.model_fields}
        training = {key: parts[key] for key in parts.keys() - model}
        return self.replace(model=self.model.replace(**model), training=self.training.replace(**training))

    @model_validator(mode="after")
    def _one_validation_split(self) -> Self:
        if self.data.valid and self.data.valid_size is not None:
            raise ValueError("--valid is taken whole, so leave out either it or data.valid_size")
        return self

    @model_validator(mode="after")
    def _at_most_one_budget(self) -> Self:
        given = [f"--{name}" for name, value in self.budget if value is not None]
        if len(given) > 1 and given != ["--time", "--cost"]:
            raise ValueError(f"give one budget, not {' and '.join(given)}; only --cost and --time combine")
        return self

    @model_validator(mode="after")
    def _no_setting_is_ignored(self) -> Self:
        training = self.training
        for given, needed, problem in [
            (training.lora, self.base, "--lora needs --from"),
            (
                training.trained_layers,
                self.base and not training.lora,
                "training.trained_layers needs --from, and no --lora",
            ),
            (training.optimizer_bits, self.base, "training.optimizer_bits needs --from"),
            (training.dpo_beta, self.base, "training.dpo_beta needs --from"),
            (training.memorize, self.base, "training.memorize needs --from"),
            (training.base_bits, training.lora, "training.base_bits needs --lora, which freezes the base"),
            (training.replay_share, training.replay, "training.replay_share needs --replay"),
        ]:
            if given is not None and not needed:
                raise ValueError(problem)
        if not self.chat.sources and (idle := self.chat.model_dump(exclude_defaults=True)):
            raise ValueError(f"chat.{next(iter(idle))} needs --chat")
        if self.teaching.model_dump(exclude_none=True) and (
            not self.base or self.chat.sources or self.data.conversations is False
        ):
            raise ValueError("a teacher needs --from with a chat model, and neither --chat nor --as-text")
        if self.data.assistant and self.data.conversations is False:
            raise ValueError("--assistant makes conversations, which data.conversations=false rules out")
        if self.data.sender and self.data.extract is False:
            raise ValueError("--sender needs mail to be read as prose, which data.extract=false rules out")
        recipe = self.resolve_recipe()
        for name in ("bigram_tokens", "softmax_samples", "soft_tying"):
            if getattr(training, name) and (self.base or recipe.tied_embeddings or not recipe.zero_init):
                raise ValueError(
                    f"training.{name} is for a new model with an untied head and model.zero_init,"
                    " as in the `portable` recipe"
                )
        if training.soft_tying and (training.bigram_tokens or training.softmax_samples):
            raise ValueError(
                "training.soft_tying updates every row of the head in every step,"
                " so it does not go with training.bigram_tokens or training.softmax_samples"
            )
        if training.residual_lr_ratio not in (None, 1) and self.base:
            raise ValueError("training.residual_lr_ratio is for a new model, so leave it out with --from")
        if training.head_learning_rate and recipe.tied_embeddings and not self.base:
            raise ValueError(
                "a tied embedding and head have one learning rate: training.embedding_learning_rate"
            )
        if (training.ensemble or 1) > 1 and (self.base or training.bigram_tokens or not recipe.uses_muon):
            raise ValueError(
                "training.ensemble is for a new model under Muon, without training.bigram_tokens"
            )
        if training.bpe_dropout and self.data.tokenizer == "char":
            raise ValueError("training.bpe_dropout needs merges to undo, and characters have none")
        if training.trained_layers and (idle_rates := training.for_tables):
            raise ValueError(
                f"training.trained_layers freezes the embedding and the head, so leave out {idle_rates[0]}"
            )
        if training.head_weight_decay and training.lora:
            raise ValueError("--lora freezes the head, so leave out training.head_weight_decay")
        if training.embedding_weight_decay and (training.lora or (recipe.tied_embeddings and not self.base)):
            raise ValueError("training.embedding_weight_decay needs an untied embedding, and no --lora")
        if (training.normuon or training.momentum_warmup_ratio) and not recipe.uses_muon:
            raise ValueError(
                "training.normuon and training.momentum_warmup_ratio are for training.optimizer=muon"
            )
        if recipe.smear and not recipe.embedding_norm:
            raise ValueError("model.smear needs model.embedding_norm")
        if training.optimizer_bits == 8 and recipe.optimizer != "adamw":
            raise ValueError("training.optimizer_bits=8 is for training.optimizer=adamw")
        if recipe.schedule == "constant" and training.min_lr_ratio not in (None, 1):
            raise ValueError("a constant schedule does not decay to training.min_lr_ratio")
        return self

    @model_validator(mode="wrap")
    @classmethod
    def _dollars_become_time(cls, values: Any, validate: Any) -> Self:
        """A cost and a price fill in `budget.time`, unless a shorter time is given."""
        settings = validate(values)
        if settings.budget.cost is None or settings.time_limit:
            return settings
        return settings.replace(budget=settings.budget.replace(time=settings._seconds_bought()))

    def _seconds_bought(self) -> float | None:
        if self.budget.cost is None or self.price is None:
            return None
        return max(0.001, round(3600 * self.budget.cost / self.price, 3))

    @property
    def time_limit(self) -> float | None:
        """The time that was given beside a cost, unless at this price the dollars run out first."""
        time, bought = self.budget.time, self._seconds_bought()
        return time if self.budget.cost and time and (bought is None or time < bought) else None

    @field_serializer("budget")
    def _budget_as_given(self, budget: Budget) -> Budget:
        return budget if budget.cost is None else budget.replace(time=self.time_limit)


SECTIONS: dict[str, Any] = {
    name: field.annotation for name, field in Settings.model_fields.items() if field.default_factory
}
# Every setting's declaration, by its dotted key.
SETTINGS = declared(Settings) | {
    key: option for name, section in SECTIONS.items() for key, option in declared(section, f"{name}.").items()
}


def names_for(use: Use, section: str = "") -> set[str]:
    """Return the keys that have this use: all of them, or the names of those in one section."""
    prefix = section and f"{section}."
    return {
        key.removeprefix(prefix)
        for key, each in SETTINGS.items()
        if each.use & use and key.startswith(prefix)
    }


def as_flags(values: Mapping[str, Any]) -> list[str]:
    """Return the words of a command that gives these values, which are by dotted key."""
    words: list[str] = []
    for key, value in values.items():
        declared = SETTINGS[key]
        items = [
            f"{each:.15g}" if isinstance(each, float) else str(each)
            for each in (value if isinstance(value, list | tuple) else [value])
        ]
        if declared.is_argument:
            words += [f"./{item}" if item.startswith("-") else item for item in items]
        elif key == "data.conversations" and value is False:
            words.append("--as-text")
        elif declared.flags and value is True:
            words.append(declared.flags[0])
        elif declared.metavar:
            words += [
                word
                for item in (items if declared.repeats else [",".join(items)])
                for word in (declared.flags[0], item)
            ]
        else:
            words += ["--set", f"{key}={str(value).lower() if isinstance(value, bool) else ','.join(items)}"]
    return words
