"""The model that a run starts from. The run keeps it in `base/`, so that it needs nothing outside its folder.

That is a `transformers` folder or, for our GPT, the weights alone: its shape is in the run's settings.
"""

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from overnight import files
from overnight.data.sources import hub
from overnight.data.sources.credentials import is_key_file
from overnight.errors import OvernightError
from overnight.models import folders
from overnight.reporter import Reporter
from overnight.run import Run

TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "tokenizer.model",  # llama.cpp's converter reads this one.
)
SMALL_FILES = ("config.json", "generation_config.json", *TOKENIZER_FILES)
# Weights in any format, which tuning outdates, and what a trainer leaves beside a model.
_LEFT_BEHIND = re.compile(
    r"\..*|.*\.(safetensors|bin|pt|pth|ckpt|pkl|npz|gguf|onnx(_data)?|h5|msgpack|ot|tflite|nemo|index\.json|Modelfile)"
    r"|(\w+_)?args\.(json|ya?ml)|llamaboard_config\.yaml|running_log\.txt"
    r"|(trainer_state|adapter_config|\w+_results)\.json|events\.out\..*|.*\.(log|jsonl|csv|parquet|arrow|zip|tar|gz)",
    re.IGNORECASE,
)


def is_hf(run: Run) -> bool:
    """Return whether the run's model is one of `transformers`, not our GPT."""
    return run.base is not None and run.base.foreign


def fetch_weights(run: Run, reporter: Reporter) -> None:
    """Complete `base/`. So far it has only the small files of a model on the Hub, or links to a folder's."""
    name = str(run.settings.base)
    if not Path(name).is_absolute():
        with reporter.task(f"Fetching {name.partition('@')[0]}"):
            link_weights(folder := folders.find_folder(name), name, run.base_path)
            fetch_small_files(name, reporter)
            copy_files(set(small_files(folder)) - set(small_files(run.base_path)), folder, run.base_path)
    elif is_hf(run):
        # Unlike a run's files and the Hub's, these may be written over in place, and a link would follow.
        with reporter.task("Copying the model"):
            for filename in folders.stored_weights(run.base_path, name):
                if (file := run.base_path / filename).stat().st_nlink > 1:
                    with files.publishing(file) as draft:
                        shutil.copyfile(file, draft)


def find_described_folder(name: str | Path) -> tuple[Path, str]:
    """Return a `transformers` folder with all but perhaps its weights, and a name that will always mean this model."""
    folder = folders.find_folder(name, weights=False).absolute()
    if Path(name).expanduser().exists():
        return folder, str(folder)
    pinned = f"{str(name).partition('@')[0]}@{folder.name}"
    for filename in (*SMALL_FILES, "README.md"):
        hub.model_file(pinned, filename)
    return folder, pinned


def small_files(folder: Path) -> list[str]:
    """Name what a model's folder holds beside its weights, such as its processor's files and its licence."""
    return sorted(file.name for file in folder.iterdir() if file.is_file() and _goes_along(file.name))


def fetch_small_files(pinned: str, reporter: Reporter) -> None:
    """Bring a model's small files into the Hub's cache. Only an export needs them all."""
    try:
        listed = hub.model_filenames(pinned, reporter)
        for filename in filter(_goes_along, listed or []):
            hub.model_file(pinned, filename)
    except OvernightError:
        listed = None
    if listed is None:
        reporter.warn(
            f"Not all files of {pinned.partition('@')[0]} can be fetched now, so an export with --hf may lack"
            " those of its processor, and its licence."
        )


def _goes_along(filename: str) -> bool:
    return not (_LEFT_BEHIND.fullmatch(filename) or is_key_file(filename))


def link_weights(folder: Path, name: str, destination: Path) -> None:
    for filename in folders.stored_weights(folder, name):
        link(folder / filename, destination / filename)


def link(file: Path, destination: Path) -> None:
    """A hard link takes no room and no time. Where there can be none, copy."""
    destination.unlink(missing_ok=True)
    try:
        os.link(file.resolve(), destination)
    except OSError:
        shutil.copyfile(file, destination)


def copy_files(names: Iterable[str], folder: Path, destination: Path) -> None:
    for name in names:
        if (folder / name).is_file():
            shutil.copyfile(folder / name, destination / name)
