"""Several commands share these options."""

from typing import Annotated, Any

import typer

from overnight.errors import OvernightError


def option(name: str, metavar: str, description: str) -> Any:
    return typer.Option(name, metavar=metavar, help=description, show_default=False)


Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]

Time = Annotated[str | None, option("--time", "8h", "Budget: the time for the whole command.")]
Cost = Annotated[str | None, option("--cost", "4", "Budget: dollars, at the machine's price.")]
Price = Annotated[str | None, option("--price", "0.45", "What the machine costs, in dollars per hour.")]
Tokens = Annotated[str | None, option("--tokens", "2B", "Budget: tokens to train on.")]
Steps = Annotated[str | None, option("--steps", "N", "Budget: optimizer steps.")]
Epochs = Annotated[str | None, option("--epochs", "N", "Budget: passes over the text.")]

Sources = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="SOURCE...",
        help="Files, folders, globs, a catalogue name, hf://datasets/..., a URL or a prepared cache.",
        show_default=False,
    ),
]
Weights = Annotated[str | None, option("--weights", "70,30", "Each source's share of the tokens.")]
Replay = Annotated[list[str] | None, option("--replay", "SOURCE", "Mix in 5% of this general text.")]
Valid = Annotated[
    list[str] | None, option("--valid", "SOURCE", "Validation text [default: a part of SOURCE]")
]
Tokenizer = Annotated[str | None, option("--tokenizer", "NAME", "bpe (default), char, a path or a Hub name.")]
Encoding = Annotated[str | None, option("--encoding", "NAME", "Encoding of text files [default: utf-8]")]
TextField = Annotated[
    list[str] | None, option("--text-field", "NAME", "The column or key of the text. Repeat to join several.")
]
Lines = Annotated[bool, typer.Option("--lines", help="Make each line a document, as for a list of names.")]
Conversations = Annotated[
    bool, typer.Option("--conversations", help="Read conversations, even from files that could be text.")
]
Assistant = Annotated[str | None, option("--assistant", "NAME", "Whom to imitate in a messenger's log.")]
Sender = Annotated[
    list[str] | None, option("--sender", "ADDRESS", "Of mail, take only this sender's. Repeat for several.")
]
Documents = Annotated[str | None, option("--documents", "N", "Take only the first N documents.")]
Dedup = Annotated[bool, typer.Option("--dedup", help="Drop exact and near duplicates among the documents.")]
ParseSpecial = Annotated[
    bool, typer.Option("--parse-special", help="Read <|endoftext|> and the like as tokens, not as text.")
]

Recipe = Annotated[
    str | None,
    option("--recipe", "NAME", "portable (Qwen3 block, Muon; default) or classic (Llama block, AdamW)."),
]
From = Annotated[
    str | None, option("--from", "MODEL", "Fine-tune a run, a transformers folder or a Hub name.")
]
Lora = Annotated[str | None, option("--lora", "RANK", "With --from: train only LoRA adapters.")]
Config = Annotated[str | None, option("--config", "PRESET|YAML", "20m, 50m, 90m, 110m or a settings file.")]
Set = Annotated[list[str] | None, option("--set", "KEY=VALUE", "Change a setting, such as model.layers=4.")]
Log = Annotated[
    list[str] | None, option("--log", "NAME", "Also log to tensorboard or wandb. Repeat for both.")
]
Procs = Annotated[int | None, option("--procs", "N", "Processes to train on [default: one per GPU]")]
On = Annotated[str | None, option("--on", "PLACE", "Where to train: here, slurm, ssh://HOST or vast.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print what --on would do, and do nothing.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="With --on vast: rent without asking.")]

ModelName = Annotated[
    str, typer.Argument(metavar="MODEL", help="A run, a transformers folder or a name on the Hub.")
]
MaxTokens = Annotated[int, typer.Option(metavar="N", help="The most tokens to generate.")]
Temperature = Annotated[float, typer.Option(metavar="T", help="0 is greedy; higher is more random.")]
TopK = Annotated[int | None, option("--top-k", "K", "Sample from the K likeliest tokens.")]
TopP = Annotated[
    float, typer.Option(metavar="P", help="Nucleus sampling: the likeliest tokens that add up to P.")
]
Seed = Annotated[int | None, option("--seed", "N", "Makes the sample repeatable.")]


def parse_set(assignments: list[str] | None) -> dict[str, str]:
    settings = {}
    for assignment in assignments or []:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise OvernightError(f"--set {assignment} gives no value.", f"Write --set {key}=VALUE.")
        settings[key] = value
    return settings
