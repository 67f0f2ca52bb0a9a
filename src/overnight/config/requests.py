"""What each command is asked. A request holds the options that are not settings, and resolves those that are."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self, dataclass_transform

from pydantic import TypeAdapter, ValidationError

from overnight.config.loading import flatten, load_settings
from overnight.config.options import Option, Use, option
from overnight.config.sampling import Sampling
from overnight.config.settings import SETTINGS, Count, Rate, Settings
from overnight.errors import OvernightError, suggest
from overnight.reporter import Reporter, default_reporter

Sources = str | Path | Sequence[str | Path]

ANSWER_TOKENS = 512
_RUN = "The run's folder."
_MODEL = "A run, a transformers folder or a name on the Hub."
_MODELS = "Runs, transformers folders or names on the Hub."


def keyword_of(declared: Option) -> str:
    """Return an option's name in Python: its flag's, unless Python reserves the word or the flag is --set."""
    if declared.key in SETTINGS and SETTINGS[declared.key] is declared:
        name = declared.flags[0][2:].replace("-", "_") if declared.flags else declared.key.rpartition(".")[2]
        return declared.key if name == "from" else name
    return "settings" if declared.key == "changes" else declared.key


_IN_ORDER = sorted(SETTINGS.values(), key=lambda each: not each.key.startswith(("budget.", "price")))
# The settings that have a flag, by their keyword.
FLAGGED = {keyword_of(each): each for each in _IN_ORDER if each.usage}


def _like(key: str) -> Any:
    """Declare an option that means what this setting's flag means."""
    same = SETTINGS[key]
    return option(
        same.usage, same.help, None if same.metavar else False, auto=same.auto or same.default or ""
    )


def _checked_as(kind: Any) -> Callable[[Any], Any]:
    return lambda value: TypeAdapter(kind).validate_python(value)


@dataclass_transform(kw_only_default=True, frozen_default=True)
class _Fields:
    """Every subclass is a frozen dataclass."""

    def __init_subclass__(cls) -> None:
        dataclass(cls, frozen=True, kw_only=True, eq=False, repr=False)


class Request(_Fields):
    reporter: Reporter = field(default_factory=Reporter)

    @classmethod
    @cache
    def options(cls) -> dict[str, Option]:
        """Return the command's options by their keywords, arguments first."""
        own = [
            dataclasses.replace(each.metadata["option"], key=each.name, type=each.type)
            for each in dataclasses.fields(cls)
            if each.metadata
        ]
        every = [*filter(cls.takes, FLAGGED.values()), *own]
        return {keyword_of(each): each for each in sorted(every, key=lambda each: not each.is_argument)}

    @classmethod
    def takes(cls, setting: Option) -> bool:
        """Tell whether the command has this setting's flag."""
        return False

    @classmethod
    def refuse_unknown(cls, keywords: Iterable[str]) -> None:
        for name in sorted(keywords):
            raise OvernightError(f"There is no option {name!r}.", suggest(name, cls.options()))

    @classmethod
    def of(cls, reporter: Reporter | None = None, **keywords: Any) -> Self:
        options, fields = cls.options(), dict[str, Any]()
        for name, value in keywords.items():
            declared = options[name]
            if declared is FLAGGED.get(name):
                if value is not None and value != []:
                    fields.setdefault("flags", {})[name] = str(value) if isinstance(value, Path) else value
            elif value is not None or declared.default is MISSING:
                fields[declared.key] = _parsed(declared, value)
        return cls(reporter=reporter or default_reporter(), **fields)


def _parsed(declared: Option, value: Any) -> Any:
    try:
        return declared.parse(value) if declared.parse else value
    except ValidationError as error:
        why = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise OvernightError(f"{declared.flags[0]} cannot be {value!r}: {why}.") from None


class SettingsRequest(Request):
    changes: Mapping[str, Any] | None = option(
        "--set KEY=VALUE...", "Change a setting, such as model.layers=4."
    )
    flags: Mapping[str, Any] = field(default_factory=dict)
    """The settings that were given as options, by their keywords."""

    @cached_property
    def overrides(self) -> dict[str, Any]:
        """The flags and `--set` together, by dotted key."""
        overrides = dict(flatten(self.changes or {}))
        for key, value in self._flags_by_key().items():
            if key in overrides:
                raise OvernightError(f"{key} is given both as an option and as a setting.", "Give it once.")
            overrides[key] = value
        return overrides

    def _flags_by_key(self) -> dict[str, Any]:
        return {FLAGGED[name].key: value for name, value in self.flags.items()}

    def unused(self, use: Use) -> list[str]:
        """Return the given keys that `use` does not read. A settings file may serve several commands."""
        given = [key for key, value in self.overrides.items() if value is not None]
        return [key for key in given if not (key in SETTINGS and use & SETTINGS[key].use)]

    def warn_of_unused(self, subject: str, use: Use, *others: str) -> None:
        if unused := [*self.unused(use), *others]:
            self.reporter.warn(f"{subject} has no use for {', '.join(unused)}.")


class TextRequest(SettingsRequest):
    config: str | Path | None = option("--config PRESET|YAML", "20m, 50m, 90m, 110m or a settings file.")

    @cached_property
    def settings(self) -> Settings:
        return self.settings_with({})

    def settings_with(self, values: Mapping[str, Any]) -> Settings:
        return load_settings(self.config, {**self.overrides, **values})


class PrepareRequest(TextRequest):
    """Turn text into a token cache, or verify one that exists."""

    out: str | Path | None = option("--out CACHE", "The cache's folder.", auto="under OVERNIGHT_HOME")

    @classmethod
    def takes(cls, setting: Option) -> bool:
        return bool(setting.use & (Use.CACHE | Use.MODEL_CACHE))


class PlaceRequest(SettingsRequest):
    on: str | None = option("--on PLACE", "Where to train: here, slurm, ssh://HOST or vast.")
    procs: int | None = option("--procs N", "Processes, or a sweep's runs side by side.", auto="one per GPU")
    dry_run: bool = option("--dry-run", "Print what would be done, and do nothing.", False)
    yes: bool = option("--yes -y", "With --on vast: rent without asking.", False)

    def __post_init__(self) -> None:
        if self.procs is not None and self.procs < 1:
            raise OvernightError(f"--procs cannot be {self.procs}.", "Give 1 or more.")


class RunRequest(PlaceRequest, TextRequest):
    """`plan`, `train` and `sweep` all take these options, and the flag of every setting."""

    out: str | Path | None = option("--out RUN", "A new folder for the run.", auto="under runs/")
    as_text: bool = option("--as-text", "Train a chat model on the bare text, and make no assistant.", False)

    @classmethod
    def takes(cls, setting: Option) -> bool:
        return True

    def _flags_by_key(self) -> dict[str, Any]:
        """With --chat, SOURCE is text, so what the flags say of conversations is about those of --chat."""
        flags = super()._flags_by_key()
        if self.as_text:
            if flags.get("data.conversations"):
                raise OvernightError("--as-text and --conversations contradict each other.", "Give one.")
            flags["data.conversations"] = False
        elif flags.get("chat.sources"):
            reading = ["text_field", "encoding"] if flags.pop("data.conversations", None) else []
            for name in ("assistant", *reading):
                if f"data.{name}" in flags:
                    flags[f"chat.{name}"] = flags.pop(f"data.{name}")
        return flags


class TrainRequest(RunRequest):
    """Train a model on text or conversations, within a budget."""


class SweepRequest(RunRequest):
    """Train every combination of some settings, and rank them. A budget is for each run."""

    out: str | Path = option("--out DIR", "The sweep's folder. The same command resumes it.", MISSING)
    vary: Mapping[str, Any] | Iterable[tuple[str, Any]] = option(
        "--vary KEY=A,B,C...", "A setting or budget and its values. Repeat for a grid.", ()
    )
    seeds: int | None = option("--seeds N", "Runs of each combination.", auto="1")


class PlanRequest(RunRequest):
    """Work out what a budget buys, or what a model costs. Beside --epochs, --tokens is the size of the text."""

    parameters: int | None = option("--parameters 7B", "The size of the model.", parse=_checked_as(Count))
    words: int | None = option("--words N", "The size of the text, in words.", parse=_checked_as(Count))
    pages: int | None = option("--pages N", "The size of the text, in pages.", parse=_checked_as(Count))
    tokens_per_second: float | None = option(
        "--tokens-per-second N", "The speed of the whole machine.", parse=_checked_as(Rate)
    )
    gpu: str | None = option("--gpu NAME", "A GPU, or a Mac's chip such as m2-pro.", auto="the best value")
    gpus: int | None = option("--gpus N", "How many of them.", auto="1", parse=_checked_as(Count))
    measure: bool = option("--measure", "Take the speed from this machine.", False)
    sweep: Path | None = option(
        "--sweep DIR", "Take the expected quality from this sweep of the same text.", parse=Path
    )

    @classmethod
    def of(cls, reporter: Reporter | None = None, **keywords: Any) -> Self:
        """No dollars buy a night on this machine. A plan for this machine measures it."""
        if re.fullmatch(r"\s*\$?0+(\.0*)?\s*", str(keywords.get("cost"))):
            keywords |= {"cost": None, "measure": True, "time": keywords.get("time") or "8h"}
        if str(keywords.get("on")).strip().lower() == "here" and not (
            keywords.get("gpu") or keywords.get("tokens_per_second")
        ):
            keywords["measure"] = True
        return super().of(reporter, **keywords)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.measure and (self.gpu or self.tokens_per_second):
            raise OvernightError(
                "--measure takes the speed from this machine.", "Give no other speed or GPU."
            )

    @cached_property
    def text_tokens(self) -> int | None:
        if not {"tokens", "epochs"} <= self.flags.keys():
            return None
        return _parsed(dataclasses.replace(FLAGGED["tokens"], parse=_checked_as(Count)), self.flags["tokens"])

    def _flags_by_key(self) -> dict[str, Any]:
        flags = super()._flags_by_key()
        if self.text_tokens:
            del flags["budget.tokens"]
        if self.parameters and not (self.config or "recipe" in dict(flatten(self.changes or {}))):
            flags.setdefault("recipe", "classic")  # Like most models known by their size, it can be sharded.
        return flags


class ResumeRequest(PlaceRequest):
    """Resume a run or a sweep. A budget extends a run, and is the new total."""

    run: str | Path = option("RUN", _RUN, MISSING)

    @classmethod
    def takes(cls, setting: Option) -> bool:
        return setting.key.startswith("budget.") or setting.key in ("price", "training.log")


class DoctorRequest(SettingsRequest):
    """Check that this machine trains correctly, and how fast."""

    changes: Mapping[str, Any] | None = option("--set KEY=VALUE...", "training.device, precision or compile.")
    quick: bool = option("--quick", "Time no step, and compile only with training.compile.", False)


class InspectRequest(Request):
    """Show how text becomes tokens: the vocabulary, a cache and a batch."""

    path: str | Path = option("CACHE_OR_RUN", "A token cache or a run.", MISSING)
    encode: str | None = option("--encode TEXT", "Show the tokens of this text.")
    compare: Sources = option("--compare TOKENIZER...", "Another tokenizer to compare with.", ())
    text: str | Path | None = option("--text SOURCE", "What to compare on.", auto="validation text")
    encoding: str | None = _like("data.encoding")
    text_field: str | list[str] | None = _like("data.text_field")
    parse_special: bool = _like("data.parse_special")


class QuestionsRequest(Request):
    """Write conversations about documents, to read, edit and train on."""

    sources: Sources = option(
        "SOURCE...", "Documents, tables or FAQs: files, folders, globs or URLs.", MISSING
    )
    teacher: str | Path = option(
        "--teacher MODEL_OR_URL",
        "The chat model, or OpenAI-compatible address, that writes the questions.",
        MISSING,
    )
    teacher_model: str | None = option("--teacher-model NAME", "The model to ask for at that address.")
    out: str | Path = option("--out FILE", "A .jsonl file. The same command resumes it.", MISSING)
    rounds: int | None = option(
        "--rounds N", "Each asks for 8 questions about every passage.", auto="4", parse=_checked_as(Count)
    )
    encoding: str | None = _like("data.encoding")
    text_field: str | list[str] | None = _like("data.text_field")
    conversations: bool = _like("data.conversations")


class LoadRequest(Request):
    """Open a trained model, to generate, answer and score text."""

    model: str | Path = option("MODEL", _MODEL, MISSING)
    parse_special: bool = _like("data.parse_special")


class GenerateRequest(Request, Sampling):
    model: str | Path = option("MODEL", _MODEL, MISSING)
    samples: int = option("--samples N", "How many to generate.", 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.samples < 1:
            raise OvernightError("--samples is out of range.", "It must be 1 or more.")

    @property
    def sampling(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(Sampling)}


class SampleRequest(GenerateRequest):
    """Continue a prompt with a trained model."""

    prompt: str | None = option(
        "PROMPT",
        "The text to continue. Left out, it is read from standard input, or asked for again and again.",
    )
    parse_special: bool = _like("data.parse_special")


class ChatRequest(GenerateRequest):
    """Talk to a chat model."""

    message: str | list[dict[str, Any]] | None = option(
        "MESSAGE", "What to answer. Left out, the command reads standard input, or begins a conversation."
    )
    system: str | None = option("--system TEXT", "A system prompt.")
    max_tokens: int = option("--max-tokens N", "The most tokens to generate.", ANSWER_TOKENS)


class ServeRequest(Request):
    """Serve a chat page, and OpenAI's API."""

    models: Sources = option("MODEL...", _MODELS, MISSING)
    port: int = option("--port N", "0 takes any free port.", 8000)
    host: str = option("--host ADDRESS", "Any other than loopback needs --api-key.", "127.0.0.1")
    api_key: str | None = option("--api-key KEY", "What clients must send.", auto="$OVERNIGHT_API_KEY")
    wait: bool = option("", "Block until Ctrl-C. Without that, return the running server.", True)


class EvalRequest(Request):
    """Score models side by side, on tasks and texts. With neither, on the validation text of each run."""

    models: Sources = option("MODEL...", _MODELS, MISSING)
    tasks: str | Sequence[str] = option(
        "--task NAME[=FILE]...", "hellaswag, arc-easy, arc-challenge, piqa, lambada, gsm8k or your own.", ()
    )
    texts: Sources = option("--text SOURCE...", "Text to score in bits per byte.", ())
    limit: int | None = option("--limit N", "Only the first N rows of a task or documents of a text.")
    max_tokens: int | None = option(
        "--max-tokens N", "The longest reply, in a task without choices.", auto="256"
    )
    encoding: str | None = _like("data.encoding")
    text_field: str | list[str] | None = _like("data.text_field")
    lines: bool = _like("data.lines")


class ExportRequest(Request):
    """Write a model in a format that other tools load."""

    model: str | Path = option("MODEL", _MODEL, MISSING)
    hf: str | Path | None = option("--hf DIR", "Write a folder for transformers.")
    gguf: str | Path | None = option("--gguf FILE", "Write a file for llama.cpp, Ollama or LM Studio.")
    dtype: str | None = option(
        "--dtype TYPE",
        "For --gguf: f32, f16, bf16, q8_0, q4_0 or q4_k_m. For --hf: f32.",
        auto="f16, or for --hf the base's own",
    )
    system: str | None = option("--system TEXT", "A system prompt, for conversations that bring none.")
    adapter: bool = option("--adapter", "For --hf: write the LoRA adapter alone, for peft.", False)
    overwrite: bool = option("--overwrite", "Replace an earlier export.", False)


class ReportRequest(Request):
    """Write one page of charts, samples and findings."""

    runs: Sources = option("RUN...", "Run folders, or a sweep's.", MISSING)
    out: str | Path | None = option(
        "--out FILE", "The page.", auto="report.html, in the one RUN or else here"
    )


class AnalyzeRequest(Request):
    """Measure gradient noise and curvature at each checkpoint."""

    run: str | Path = option("RUN", "A run folder with checkpoints.", MISSING)
    tokens: int | str | None = option("--tokens 1M", "The length of each split.", auto="analysis.tokens")
    directions: int = option("--directions N", "Noise vectors, and as many random directions.", 32)
    exact: bool = option("--exact", "Take each curvature over the whole split. Far slower.", False)
    cache: str | Path | None = option(
        "--cache CACHE", "A larger cache of the run's text, for the unseen split."
    )


class StatusRequest(Request):
    """Say where a run is and how far it has come. With no run, list the rentals that still cost money."""

    run: str | Path | None = option("RUN", _RUN)
    follow: bool = option(
        "--follow -f", "Keep reporting until it ends. The command exits 1 if it fails.", False
    )


class FetchRequest(Request):
    """Copy a run here from the machine that trains it."""

    run: str | Path = option("RUN", _RUN, MISSING)


class StopRequest(Request):
    """Have a run save and stop, wherever it is."""

    run: str | Path = option("RUN", _RUN, MISSING)


class ListRequest(Request):
    """List runs and token caches, with their state, score, size and age."""

    folders: Sources = option("FOLDER...", "Where to look.", (), auto="the current folder")


class CleanRequest(Request):
    """Free the disk space of finished runs' optimizer state, and of token caches that no run needs."""

    paths: Sources = option(
        "PATH...", "Runs, caches or their folders.", (), auto="the current folder, and OVERNIGHT_HOME"
    )
    yes: bool = option("--yes -y", "Remove without asking.", False)
