"""`--from`: find out what a model is without reading its weights, and put it into a new run's folder."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub.repocard import metadata_load
from yaml import YAMLError

from overnight.config import ModelSettings, Settings
from overnight.data.cache.document_types import document_type
from overnight.data.tokenizer import Tokenizer
from overnight.errors import OvernightError
from overnight.models import base, folders
from overnight.models.extras import import_bitsandbytes, import_peft
from overnight.models.loading import read_model, require_model, run_named
from overnight.models.lora import stacked_experts
from overnight.models.merged import MergedModel
from overnight.models.pretrained import context_of
from overnight.models.weights import save_tensors
from overnight.run import BaseRecord, Run
from overnight.setup.base_config import inherited_licence, outline_of_our_run
from overnight.setup.inheritance import Outline, with_markers


@dataclass(frozen=True)
class Base:
    outline: Outline
    folder: Path
    """A run, a `transformers` folder, or the Hub's cache, which may still lack the weights."""

    @classmethod
    def find(cls, settings: Settings) -> "Base":
        name, training = str(settings.base), settings.training
        if training.lora:
            import_peft()
        if 8 in (training.optimizer_bits, training.base_bits):
            import_bitsandbytes()
        if run := run_named(Path(name).expanduser().absolute()):
            return cls(_outline_of_run(run), run.path)
        folder, pinned = base.find_described_folder(name)
        if Path(pinned).is_absolute():
            folders.stored_weights(folder, name)
            return cls(_outline_of_folder(folder, pinned), folder)
        return cls(dataclasses.replace(_outline_of_folder(folder, pinned), tokenizer=pinned), folder)

    def move_into(self, run: Run, settings: Settings) -> None:
        """Weights on the Hub are left there until it is known that the machine can train them."""
        destination = run.base_path
        destination.mkdir()
        earlier = Run(self.folder)
        if not Run.is_run(self.folder):
            base.copy_files(base.small_files(self.folder), self.folder, destination)
            if Path(self.outline.name).is_absolute():
                base.link_weights(self.folder, self.outline.name, destination)
        elif base.is_hf(earlier):
            MergedModel.of_run(earlier).save_as_base(earlier.base_path, destination)
        elif earlier.settings.training.lora or earlier.settings.training.soft_tying:
            merged = read_model(earlier, earlier.model_path)
            save_tensors(merged.state_dict(), destination / "model.safetensors")
        else:
            base.link(earlier.model_path, destination / "model.safetensors")
        record = dataclasses.replace(self.outline.record, context=self.outline.context)
        if document_type(settings.data).uses_template:
            tokenizer = Tokenizer.named(self.outline.tokenizer)
            record = with_markers(record, tokenizer)
            if record.new_markers and record.foreign:  # An export copies this file.
                tokenizer.for_chat().save(destination / "tokenizer.json")
        run.write_base(record)


def _outline_of_run(run: Run) -> Outline:
    require_model(run)
    if (earlier := run.base) and earlier.foreign:
        outline = _outline_of_folder(run.base_path, str(run.path))
        rows = max([earlier.vocab_size, *(row + 1 for row in earlier.marker_rows)])
        record = dataclasses.replace(outline.record, licence=inherited_licence(run), vocab_size=rows)
        return dataclasses.replace(outline, record=record, tokenizer=str(run.tokenizer_path))
    return outline_of_our_run(run)


def _outline_of_folder(folder: Path, name: str) -> Outline:
    config, tokenizer = folders.read_config(folder, name), folders.read_tokenizer(folder, name)
    if getattr(config, "quantization_config", None):
        raise OvernightError(
            f"{name} is quantised, and its weights cannot be trained.",
            "Give the model that it was made from. --lora with training.base_bits=8 holds that in 8 bits.",
        )
    empty = folders.empty_model(folder, name)
    rows, width = empty.get_input_embeddings().weight.shape
    _refuse_larger_tokenizer(tokenizer, rows, name)
    text = config.get_text_config(decoder=True)
    keys = {
        "heads": "num_attention_heads",
        "kv_heads": "num_key_value_heads",
        "ffn_width": "intermediate_size",
    }
    sizes = {ours: size for ours, key in keys.items() if isinstance(size := getattr(text, key, None), int)}
    model = ModelSettings(
        layers=text.num_hidden_layers,
        width=getattr(text, "hidden_size", width),
        **sizes,
    )
    parameters = sum(weight.numel() for weight in empty.parameters())
    tied = getattr(empty.get_output_embeddings(), "weight", None) is empty.get_input_embeddings().weight
    record = BaseRecord(
        foreign=True,
        parameters=parameters,
        vocab_size=rows,
        licence=_licence(folder),
        tied_embeddings=tied,
        stacked_experts=any(map(stacked_experts, empty.modules())),
    )
    # `classic` has the nearest arithmetic, and the same optimizer.
    return Outline(name, str(folder / "tokenizer.json"), "classic", model, context_of(config), record)


def _refuse_larger_tokenizer(tokenizer: Tokenizer, rows: int, name: str) -> None:
    """Special tokens beyond the embedding do no harm: no text is encoded as one."""
    if max(tokenizer.backend.get_vocab_size(with_added_tokens=False) - 1, tokenizer.start_id) >= rows:
        raise OvernightError(
            f"The tokenizer of {name} has {tokenizer.vocab_size:,} tokens, and its embedding only {rows:,}.",
            "Put the model's own tokenizer.json in its folder.",
        )


def _licence(folder: Path) -> str | None:
    try:
        licence = (metadata_load(folder / "README.md") or {}).get("license")
    except (OSError, ValueError, YAMLError):
        return None
    return licence if isinstance(licence, str) else None
