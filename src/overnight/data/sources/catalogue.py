"""The sources that have a name, read from `catalogue.yaml`."""

import re
from dataclasses import dataclass
from functools import cache
from importlib import resources

import yaml


@dataclass(frozen=True)
class Entry:
    description: str
    licence: str
    conversations: bool = False
    commercial_use: bool = True
    size: int = 0  # Bytes to download.
    # One text:
    url: str | None = None
    sha256: str | None = None
    title: str | None = None
    # A data set on the Hub. `train` and `valid` are globs; a file that matches both is for validation.
    repository: str | None = None
    revision: str = "main"
    train: str = ""
    valid: str | None = None
    valid_documents: int | None = None
    valid_size: int = 0
    train_files: int = 1
    text_bytes: int | None = None
    tokens: int | None = None
    vocab_size: int | None = None
    tokenizer: str | None = None


@cache
def catalogue() -> dict[str, Entry]:
    text = resources.files("overnight.data.sources").joinpath("catalogue.yaml").read_text("utf-8")
    return {name: Entry(**fields) for name, fields in yaml.safe_load(text).items()}


def catalogue_name(name: str) -> str | None:
    """Return the catalogue's spelling of `name`, which may be in any letter case, with `-` or `_`."""
    spellings = {known.replace("_", "-"): known for known in catalogue()}
    return spellings.get(re.sub("[_ ]", "-", name.strip().lower()))
