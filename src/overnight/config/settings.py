"""Every setting, with its type. One left at None is chosen automatically, and frozen in the run's `config.yaml`."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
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
from overnight.config.recipes import OPTIMIZERS, RECIPES, SCHEDULES, Recipe
from overnight.units import parse_bytes, parse_count, parse_duration

_MOST_WEIGHTS = 100
# Caches that were made before these settings are still found.
_LATER_DATA_SETTINGS = ("sender",)


def _count(value: Any) -> Any:
    return parse_count(str(value)) if isinstance(value, str | bool) else value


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
    time: Seconds | None = None
    """Settings with a cost and a price fill this in, unless a shorter time is given."""
    cost: Dollars | None = None
    tokens: Count | None = None
    steps: Count | None = None
    epochs: Positive | None = None

    @property
    def given(self) -> bool:
        return any(value is not None for _, value in self)


class DataSettings(Section):
    sources: SourceNames = []
    weights: Annotated[list[float], BeforeValidator(_weights)] | None = None
    valid: SourceNames = []
    valid_size: Annotated[int | str, BeforeValidator(_bytes_or_share)] | None = None
    tokenizer: str | None = None
    vocab_size: Count | None = None
    parse_special: bool = False
    encoding: str = "utf-8"
    text_field: Annotated[str | list[str] | None, BeforeValidator(_one_or_several)] = None
    lines: bool = False
    keep_markup: bool = False
    extract: bool | None = None
    sender: Annotated[list[str], BeforeValidator(_senders)] | None = None
    conversations: bool | None = None
    assistant: Name | None = None
    documents: Count | None = None
    dedup: bool = False
    max_bytes: Annotated[int, BeforeValidator(_bytes), Field(gt=0)] | None = None
    train_tokens: Count | None = None
    shard_tokens: Count | None = None
    workers: Count | None = None

    @property
    def text_fields(self) -> list[str]:
        return _listed(self.text_field or [])

    def identity(self) -> dict[str, Any]:
        """Return the settings that decide a cache's tokens. A later one counts only where it is given."""
        unset = {name for name in _LATER_DATA_SETTINGS if getattr(self, name) is None}
        return self.model_dump(exclude={"train_tokens", "workers", *unset})


class ChatSettings(Section):
    """The conversations that a run is tuned on once it is pretrained."""

    sources: SourceNames = []
    assistant: Name | None = None
    encoding: str = "utf-8"
    text_field: Annotated[str | list[str] | None, BeforeValidator(_one_or_several)] = None
    share: Annotated[float, Field(gt=0, lt=1)] | None = None


class ModelSettings(Section):
    layers: Count | None = None
    width: Count | None = None
    heads: Count | None = None
    kv_heads: Count | None = None
    ffn_width: Count | None = None
    context: Count | None = None
    qk_norm: bool | None = None
    tied_embeddings: bool | None = None
    norm_weights: bool | None = None
    zero_init: bool | None = None
    rope_base: Annotated[float, BeforeValidator(_count), Field(gt=1)] | None = None
    embedding_norm: bool | None = None
    smear: bool | None = None
    attention_scale: Positive | None = None


class TrainingSettings(Section):
    batch_tokens: Count | None = None
    micro_batch: Count | None = None
    optimizer: Annotated[str, _one_of(OPTIMIZERS)] | None = None
    normuon: bool | None = None
    betas: Annotated[tuple[Share, Share], BeforeValidator(_pair)] | None = None
    grad_clip: Annotated[float, Field(ge=0)] | None = None
    schedule: Annotated[str, _one_of(SCHEDULES)] | None = None
    warmup_ratio: Share | None = None
    warmup_steps: Whole | None = None
    momentum_warmup_ratio: Annotated[float, Field(gt=0, le=1)] | None = None
    min_lr_ratio: Annotated[float, Field(ge=0, le=1)] | None = None
    learning_rate: Positive | None = None
    embedding_learning_rate: Positive | None = None
    head_learning_rate: Positive | None = None
    residual_lr_ratio: Positive | None = None
    soft_tying: bool | None = None
    weight_decay: Annotated[float, Field(ge=0)] | None = None
    head_weight_decay: Annotated[float, Field(ge=0)] | None = None
    z_loss: Share | None = None
    dropout: Share | None = None
    bigram_tokens: Whole | None = None
    softmax_samples: Whole | None = None
    tokens_per_parameter: Positive | None = None
    seed: Annotated[Whole, Field(lt=2**32)] = 0
    device: Annotated[Literal["cpu", "cuda", "mps"] | None, AnyCase] = None
    precision: Annotated[Literal["bf16", "fp16", "fp32"] | None, AnyCase] = None
    compile: bool | None = None
    parallel: Annotated[Literal["ddp", "fsdp"] | None, AnyCase] = None
    activation_checkpointing: bool | None = None
    checkpoint_every: Interval | None = None
    eval_every: Interval | None = None
    keep_checkpoints: Whole = 0
    prompt: str = ""
    valid_bytes: Count | None = None
    lora: Count | None = None
    optimizer_bits: Annotated[Literal[8, 32] | None, BeforeValidator(_count)] = None
    base_bits: Annotated[Literal[8] | None, BeforeValidator(_count)] = None
    replay: SourceNames | None = None
    replay_share: Share | None = None
    log: Annotated[list[Literal["tensorboard", "wandb"]], BeforeValidator(_logger_names)] | None = None
    tensorboard: bool = False

    @property
    def loggers(self) -> list[str]:
        return sorted({*(self.log or []), *(["tensorboard"] if self.tensorboard else [])})


class AnalysisSettings(Section):
    tokens: Whole | None = None


class SlurmSettings(Section):
    nodes: Count | None = None
    gpus: Whole | None = None
    cpus: Count | None = None
    partition: SlurmName | None = None
    account: SlurmName | None = None
    time: Annotated[Seconds, BeforeValidator(_slurm_time)] | None = None
    save_ahead: Annotated[Seconds, Field(le=65_535)] | None = None
    options: Annotated[list[str], BeforeValidator(_sbatch_options)] | None = None


class SshSettings(Section):
    python: Annotated[str, Field(min_length=1)] | None = None


class VastSettings(Section):
    gpu: Annotated[list[str], BeforeValidator(_commas)] = []
    gpus: Count = 1
    verified: bool = True
    reliability: Annotated[float, Field(ge=0, lt=1)] = 0.99
    memory: Whole = 30
    download: Whole = 500
    disk: Count | None = None
    image: Annotated[str, Field(min_length=1)] = "vastai/pytorch:cuda-12.8.1-auto"
    cuda: Positive = 12.8
    checkpoints: bool = True
    send_hub_token: bool = False
    spend_all: bool = False


class Settings(Section):
    preset: Annotated[str | None, AnyCase] = None
    recipe: Annotated[str, _one_of(RECIPES)] = "portable"
    base: Annotated[str, Field(min_length=1)] | None = None
    """The trained model to start from."""
    price: Dollars | None = None
    """What the machine costs, in dollars per hour."""
    budget: Budget = Budget()
    data: DataSettings = DataSettings()
    chat: ChatSettings = ChatSettings()
    model: ModelSettings = ModelSettings()
    training: TrainingSettings = TrainingSettings()
    analysis: AnalysisSettings = AnalysisSettings()
    slurm: SlurmSettings = SlurmSettings()
    ssh: SshSettings = SshSettings()
    vast: VastSettings = VastSettings()

    def resolve_recipe(self) -> Recipe:
        """Return the named recipe, with those of its parts that these settings change."""
        given = {key: value for key, value in (*self.model, *self.training) if value is not None}
        parts = {part.name: given[part.name] for part in dataclasses.fields(Recipe) if part.name in given}
        return Recipe.named(self.recipe, fine_tuning=self.base is not None, **parts)

    @property
    def stage_budget(self) -> Budget:
        """The budget, less the share that pretraining leaves for `chat.sources`."""
        if not (self.chat.sources and self.chat.share):
            return self.budget
        kept = {
            unit: (1 - self.chat.share) * amount for unit, amount in self.budget if amount and unit != "cost"
        }
        counted = {unit: max(1, int(kept[unit])) for unit in kept.keys() & {"tokens", "steps"}}
        return Budget(**kept | counted)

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
            (training.optimizer_bits, self.base, "training.optimizer_bits needs --from"),
            (training.base_bits, training.lora, "training.base_bits needs --lora, which freezes the base"),
            (training.replay_share, training.replay, "training.replay_share needs --replay"),
        ]:
            if given is not None and not needed:
                raise ValueError(problem)
        if not self.chat.sources and (idle := self.chat.model_dump(exclude_defaults=True)):
            raise ValueError(f"chat.{next(iter(idle))} needs --chat")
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
        if training.head_weight_decay and training.lora:
            raise ValueError("--lora freezes the head, so leave out training.head_weight_decay")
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
