"""Find the folder of a `transformers` model, here or on the Hub, and read it. No code of its own is run."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from overnight.data.sources import hub
from overnight.data.tokenizer import Tokenizer
from overnight.errors import OvernightError, import_extra
from overnight.models.pretrained import Pretrained
from overnight.run import read_record

_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_MODEL_REMEDY = (
    "Give a run folder, a `transformers` folder, or a name on the Hub such as openai-community/gpt2."
)


def find_folder(name: str | Path, *, weights: bool = True) -> Path:
    """Return the folder with the model's config.json and tokenizer.json and, unless told not to, its weights."""
    path = Path(name).expanduser()
    if path.exists():
        if not (path / "config.json").is_file():
            raise OvernightError(f"{name} is not a run folder or a `transformers` folder.", _MODEL_REMEDY)
        return path
    # `runs/typo` has the form of a name on the Hub, but `runs` is here.
    if isinstance(name, Path) or not hub.is_model_name(name) or Path(path.parts[0]).is_dir():
        raise OvernightError(f"{name} does not exist.", _MODEL_REMEDY)
    try:
        config = hub.model_file(name, "config.json")
    except OvernightError as error:
        raise OvernightError(f"{name} does not exist as a folder. {error.cause}", error.remedy) from None
    if config is None:
        raise OvernightError(
            f"{name} does not exist as a folder, or on the Hub as a model with a config.json.", _MODEL_REMEDY
        )
    # The Hub's cache has a folder for each commit, and every file must come from this one.
    pinned = f"{name.partition('@')[0]}@{config.parent.name}"
    for filename in ("tokenizer.json", "tokenizer_config.json"):
        hub.model_file(pinned, filename)
    is_sharded = (config.parent / _INDEX).is_file()
    if weights and (is_sharded or (not hub.model_file(pinned, _WEIGHTS) and hub.model_file(pinned, _INDEX))):
        for shard in _weight_files(config.parent):
            hub.model_file(pinned, shard)
    return config.parent


def read_config(folder: Path, name: str) -> Any:
    transformers = import_extra("transformers", "hf")
    values = read_record(folder / "config.json", dict)
    if "auto_map" in values and values.get("model_type") not in transformers.CONFIG_MAPPING:
        raise OvernightError(
            f"{name} needs code of its own, which overnight never runs.",
            "Choose a model whose architecture is part of `transformers`.",
        )
    with reading(name):
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if config.is_encoder_decoder or type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise OvernightError(
            f"{name} is not a causal language model: it is a {config.model_type}.",
            "Give a model that writes from left to right, such as GPT-2, Llama or Qwen.",
        )
    return config


def read_tokenizer(folder: Path, name: str) -> Tokenizer:
    if not (folder / "tokenizer.json").is_file():
        raise OvernightError(
            f"{name} has no tokenizer.json.",
            "Write one into a copy of its folder: AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER).",
        )
    # By its name on the Hub, a tokenizer can fetch its chat template when that is first needed.
    is_local = Path(name).expanduser().exists()
    return Tokenizer.named(folder if is_local else f"{name.partition('@')[0]}@{folder.name}")


def read_pretrained(
    folder: Path, name: str, tokenizer: Tokenizer, dtype: torch.dtype, context: int | None = None
) -> Pretrained:
    """Return the model on the CPU, not yet examined."""
    config = read_config(folder, name)
    stored_weights(folder, name)
    with reading(name):
        model, report = import_extra("transformers", "hf").AutoModelForCausalLM.from_pretrained(
            folder,
            config=config,
            dtype=dtype,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    if missing := sorted(report["missing_keys"]):
        raise OvernightError(
            f"{name} lacks {len(missing)} of a causal language model's weights, such as {missing[0]}.",
            "Give a model that was saved whole, with its head.",
        )
    return Pretrained(model, tokenizer, context)


def empty_model(folder: Path, name: str) -> Any:
    """Return the model's modules, without weights."""
    config = read_config(folder, name)
    with torch.device("meta"), reading(name):
        return import_extra("transformers", "hf").AutoModelForCausalLM.from_config(
            config, trust_remote_code=False
        )


def stored_weights(folder: Path, name: str) -> list[str]:
    """Return the names of the files that hold the weights, and of their index."""
    shards = _weight_files(folder)
    if not all(re.fullmatch(r"[\w.-]+\.safetensors", file) and (folder / file).is_file() for file in shards):
        raise OvernightError(
            f"{name} lacks its weights as safetensors, the only format that overnight loads.",
            "Choose a copy that has them: other formats are pickles, which can run code.",
        )
    return shards if (folder / _WEIGHTS).is_file() else [*shards, _INDEX]


def _weight_files(folder: Path) -> list[str]:
    if (folder / _WEIGHTS).is_file() or not (folder / _INDEX).is_file():
        return [_WEIGHTS]
    return sorted(set(read_record(folder / _INDEX, dict).get("weight_map", {}).values()))


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn the complaints of `transformers` into ours."""
    from huggingface_hub.errors import StrictDataclassError

    try:
        with quietly():
            yield
    except (OSError, ValueError, RuntimeError, ImportError, SafetensorError, StrictDataclassError) as error:
        raise OvernightError(
            f"`transformers` cannot load {name}: {str(error).strip().splitlines()[0]}",
            "Check that its files are whole, and that `transformers` is new enough for it.",
        ) from None


@contextmanager
def quietly() -> Iterator[None]:
    """Keep `transformers` off the terminal."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
