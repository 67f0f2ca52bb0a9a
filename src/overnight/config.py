"""Typed settings, and how presets, YAML files, flags and `--set` combine into them.

A setting left at None is chosen automatically, and frozen in the run's `config.yaml`.
"""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    field_serializer,
    model_validator,
)

from overnight.errors import OvernightError, suggest
from overnight.units import parse_count, parse_duration

Recipe = Literal["portable", "classic"]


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


def _dollars(value: Any) -> Any:
    return value.strip().removeprefix("$") if isinstance(value, str) else value


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _commas(value: Any) -> Any:
    return [name.strip() for item in _listed(value) for name in item.split(",") if name.strip()]


def _listed(value: Any) -> Any:
    return [str(item) for item in (value if isinstance(value, list | tuple) else [value])]


def _slurm_time(value: Any) -> Any:
    """Slurm's own `12:00:00` and `2-00:00:00` are clear enough, too."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", str(value).strip())
    return "{}d{}h{}m{}s".format(*match.groups("0")) if match else value


def _sbatch_options(value: Any) -> list[str]:
    options = " ".join(_listed(value)).split()
    if not all(re.fullmatch(r"""--[a-z][a-z-]*(=[^"'#\\]+)?""", option) for option in options):
        raise ValueError("write each option as --name or --name=value, without quotes or spaces")
    return options


Count = Annotated[int, BeforeValidator(_count), Field(gt=0)]
Whole = Annotated[int, BeforeValidator(_count), Field(ge=0)]
Seconds = Annotated[float, BeforeValidator(_duration), Field(gt=0), PlainSerializer(_duration_text)]
Positive = Annotated[float, Field(gt=0)]
Dollars = Annotated[float, BeforeValidator(_dollars), Field(gt=0, le=1e12)]
Strings = Annotated[list[str], BeforeValidator(_listed)]
SlurmName = Annotated[str, Field(pattern=r"^[\w.,:@+-]+$")]
AnyCase = BeforeValidator(_lower)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Budget(Section):
    time: Seconds | None = None
    """Settings with a cost and a price fill this in."""
    cost: Dollars | None = None
    tokens: Count | None = None
    steps: Count | None = None
    epochs: Positive | None = None

    @property
    def given(self) -> bool:
        return any(value is not None for _, value in self)


class DataSettings(Section):
    sources: Strings = []
    valid: Strings = []
    tokenizer: str | None = None
    vocab_size: Count | None = None
    encoding: str = "utf-8"
    text_field: str | None = None
    documents: Count | None = None
    train_tokens: Count | None = None
    shard_tokens: Count | None = None
    workers: Count | None = None


class ModelSettings(Section):
    layers: Count | None = None
    width: Count | None = None
    heads: Count | None = None
    kv_heads: Count | None = None
    ffn_width: Count | None = None
    context: Count | None = None


class TrainingSettings(Section):
    batch_tokens: Count | None = None
    micro_batch: Count | None = None
    learning_rate: Positive | None = None
    embedding_learning_rate: Positive | None = None
    head_learning_rate: Positive | None = None
    weight_decay: Annotated[float, Field(ge=0)] | None = None
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    bigram_tokens: Whole | None = None
    softmax_samples: Whole | None = None
    tokens_per_parameter: Positive | None = None
    seed: Annotated[Whole, Field(lt=2**32)] = 0
    device: Annotated[Literal["cpu", "cuda", "mps"] | None, AnyCase] = None
    precision: Annotated[Literal["bf16", "fp16", "fp32"] | None, AnyCase] = None
    compile: bool | None = None
    parallel: Annotated[Literal["ddp", "fsdp"] | None, AnyCase] = None
    activation_checkpointing: bool | None = None
    checkpoint_every: Annotated[int | str, BeforeValidator(_steps_or_duration)] | None = None
    keep_checkpoints: Whole = 0
    prompt: str = ""
    valid_bytes: Count = 250_000
    lora: Count | None = None
    optimizer_bits: Annotated[Literal[8, 32] | None, BeforeValidator(_count)] = None
    base_bits: Annotated[Literal[8] | None, BeforeValidator(_count)] = None
    replay: Strings | None = None
    replay_share: Annotated[float, Field(ge=0, lt=1)] | None = None
    tensorboard: bool = False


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


class Settings(Section):
    preset: Annotated[str | None, AnyCase] = None
    recipe: Annotated[Recipe, AnyCase] = "portable"
    base: Annotated[str, Field(min_length=1)] | None = None
    """The trained model to start from."""
    price: Dollars | None = None
    """Of the machine, an hour."""
    budget: Budget = Budget()
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    training: TrainingSettings = TrainingSettings()
    analysis: AnalysisSettings = AnalysisSettings()
    slurm: SlurmSettings = SlurmSettings()
    ssh: SshSettings = SshSettings()
    vast: VastSettings = VastSettings()

    @model_validator(mode="after")
    def _at_most_one_budget(self) -> Self:
        given = [f"--{name}" for name, value in self.budget if value is not None]
        if len(given) > 1:
            raise ValueError(f"give one budget, not {' and '.join(given)}")
        return self

    @model_validator(mode="after")
    def _nothing_idle(self) -> Self:
        training = self.training
        for given, needed, problem in [
            (training.lora, self.base, "--lora needs --from"),
            (training.replay, self.base, "--replay needs --from"),
            (training.optimizer_bits, self.base, "training.optimizer_bits needs --from"),
            (training.base_bits, training.lora, "training.base_bits needs --lora, which freezes the base"),
            (training.replay_share, training.replay, "training.replay_share needs --replay"),
        ]:
            if given is not None and not needed:
                raise ValueError(problem)
        for name in ("bigram_tokens", "softmax_samples"):
            if getattr(training, name) and (self.base or self.recipe != "portable"):
                raise ValueError(f"training.{name} is for a new model of the `portable` recipe")
        return self

    @model_validator(mode="wrap")
    @classmethod
    def _dollars_become_time(cls, values: Any, validate: Any) -> Self:
        settings = validate(values)
        if settings.budget.cost is None or settings.price is None:
            return settings
        seconds = max(0.001, round(3600 * settings.budget.cost / settings.price, 3))
        return settings.replace(budget=settings.budget.replace(time=seconds))

    @field_serializer("budget")
    def _budget_as_given(self, budget: Budget) -> Budget:
        return budget if budget.cost is None else budget.replace(time=None)


def load_settings(config: str | Path | None = None, overrides: Mapping[str, Any] | None = None) -> Settings:
    """Defaults, then a preset, then a YAML file, then `overrides` by dotted key."""
    values: dict[str, Any] = {}
    for key, value in flatten({} if config is None else _read_config(config)):
        if key in values:
            raise OvernightError(f"{key} is given twice in {config}.", "Remove one.")
        values[key] = value
    given = {key: value for key, value in flatten(overrides or {}) if value is not None}
    if any(_sets_budget(key) for key in given):
        values = {key: value for key, value in values.items() if not _sets_budget(key)}
    values = {key: None if _means_automatic(key, value) else value for key, value in (values | given).items()}
    if (preset := validate_settings(values).preset) is not None:
        if preset not in presets():
            raise OvernightError(
                f"{preset!r} is neither a settings file nor a preset.", suggest(preset, presets())
            )
        values = dict(flatten(presets()[preset]["settings"])) | values
    return validate_settings(values)


def _sets_budget(key: str) -> bool:
    return key.startswith("budget.") or key == "training.tokens_per_parameter"


def _means_automatic(key: str, value: Any) -> bool:
    return _lower(value) == "auto" and key.startswith(("model.", "training.")) and key != "training.prompt"


def validate_settings(values: Mapping[str, Any]) -> Settings:
    known = [key for key, _ in flatten(Settings().model_dump())]
    nested: dict[str, Any] = {}
    for key, value in flatten(values):
        if key not in known:
            in_a_section = [name for name in known if name.endswith(f".{key}")]
            raise OvernightError(f"There is no setting {key!r}.", suggest((*in_a_section, key)[0], known))
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        return Settings.model_validate(nested)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"][:2]))
        subject = f"{key} cannot be {problem['input']!r}" if key else "These settings conflict"
        raise OvernightError(f"{subject}: {problem['msg'].removeprefix('Value error, ')}.") from None


@cache
def presets() -> dict[str, dict[str, Any]]:
    return yaml.safe_load(resources.files("overnight").joinpath("presets.yaml").read_text("utf-8"))


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        values = yaml.load(path.read_text("utf-8-sig"), _StrictLoader)
    except (yaml.YAMLError, UnicodeDecodeError, RecursionError) as error:
        raise OvernightError(f"{path} is not YAML in UTF-8: {error}", "Correct it and try again.") from None
    if not isinstance(values, dict | None):
        raise OvernightError(f"{path} holds no settings.", "Write lines such as `model.layers: 4`.")
    return values or {}


class _StrictLoader(yaml.SafeLoader):
    """Refuses what plain YAML would misread in silence: a repeated key, and `1:30` taken as 90."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for key, value in node.value:
            if keys.count(key.value) > 1:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            if isinstance(value, yaml.ScalarNode) and not value.tag.endswith(":null"):
                value.tag = "tag:yaml.org,2002:str"  # Each setting's own type parses it, as with --set.
        return super().construct_mapping(node, deep)


def _read_config(config: str | Path) -> dict[str, Any]:
    path = Path(config).expanduser()
    return read_yaml(path) if path.is_file() else {"preset": str(config)}


def flatten(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        name = prefix + str(key).strip().lower().replace("-", "_")
        if isinstance(value, Mapping) and not prefix:
            yield from flatten(value, f"{name}.")
        elif value is not None or not isinstance(getattr(Settings(), name, None), Section):
            yield name, value
