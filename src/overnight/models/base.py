"""The model that a run starts from. The run keeps it in `base/`, so that it needs nothing outside its folder.

That is a `transformers` folder or, for our GPT, the weights alone: its shape is in the run's settings.
"""

import os
import shutil
from pathlib import Path

from overnight import files
from overnight.data.sources import hub
from overnight.models import folders
from overnight.models.interface import LanguageModel
from overnight.models.pretrained import Pretrained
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


def is_hf(run: Run) -> bool:
    """Return whether the run's model is one of `transformers`, not our GPT."""
    return run.base is not None and run.base.foreign


def fetch_weights(run: Run, reporter: Reporter) -> None:
    """Complete `base/`. So far it has only the small files of a model on the Hub, or links to a folder's."""
    name = str(run.settings.base)
    if not Path(name).is_absolute():
        with reporter.task(f"Fetching {name.partition('@')[0]}"):
            link_weights(folders.find_folder(name), name, run.base_path)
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


def copy_files(names: tuple[str, ...], folder: Path, destination: Path) -> None:
    for name in names:
        if (folder / name).is_file():
            shutil.copyfile(folder / name, destination / name)


def save_pretrained(model: LanguageModel, origin: Path, destination: Path) -> None:
    """Save a `transformers` folder, with the tokenizer of the folder that it came from."""
    assert isinstance(model, Pretrained)
    # The original generation config is copied, because `transformers` refuses to save many that it loads.
    generation = model.model.generation_config
    model.model.generation_config = type(generation).from_model_config(model.model.config)
    with folders.quietly():
        model.model.save_pretrained(destination)
    copy_files(("generation_config.json", *TOKENIZER_FILES), origin, destination)
    for file in destination.iterdir():
        file.chmod(destination.stat().st_mode & 0o666)  # safetensors makes its files private.
