"""Write a folder that plain `transformers` loads, or an adapter that peft loads."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from overnight.data.tokenizer import PADDING, Tokenizer
from overnight.data.tokenizer.chat import CHATML, CHATML_WITH_TAGS, TURN_END, TURN_START, ChatTemplate
from overnight.errors import OvernightError
from overnight.export.hf_mapping import hf_config, hf_module_name, hf_scale, hf_weights
from overnight.export.system_prompt import with_system
from overnight.models import base, folders
from overnight.models.gpt import GPT
from overnight.models.loading import LoadedModel
from overnight.models.lora import lora_config, stacked_experts
from overnight.models.merged import MergedModel
from overnight.models.stored import read_run_tokenizer
from overnight.models.weights import save_tensors
from overnight.run import Run, read_record

# These store their matrices transposed. peft would find that out, but with a warning.
_TRANSPOSED = ("gpt2", "openai-gpt")


def write_model(loaded: LoadedModel, origin: Path | None, folder: Path, fp32: bool = False) -> torch.dtype:
    """Write the model, and return its precision. `origin` is the `transformers` folder that it came from, if any."""
    dtype = torch.float32
    model, tokenizer = loaded.model, loaded.tokenizer
    if isinstance(model, GPT):
        ends = {"bos_token_id": tokenizer.start_id, "eos_token_id": tokenizer.eot_id}
        padding = tokenizer.backend.token_to_id(_padding_token(tokenizer) or PADDING)
        save_tensors(hf_weights(model), folder / "model.safetensors")
        _write_json(folder / "config.json", hf_config(model.config) | ends)
        _write_json(folder / "generation_config.json", ends | {"pad_token_id": padding})
    else:
        assert origin is not None and isinstance(loaded, MergedModel)
        dtype = loaded.save(origin, folder, fp32)
    _write_missing_tokenizer_files(tokenizer, model.context, folder)
    if tokenizer.answers:
        _write_end_tokens(tokenizer.require_chat(), folder)
    return dtype


def write_system_prompt(system: str, folder: Path) -> None:
    """Put a system prompt into the folder's templates, and into the copies that other programs read first."""
    path, config_path = folder / "chat_template.jinja", folder / "tokenizer_config.json"
    if not path.exists():
        config = read_record(config_path, dict)
        for each in config["chat_template"]:
            each["template"] = with_system(each["template"], system)
        _write_json(config_path, config)
        return
    path.write_text(source := with_system(path.read_text("utf-8"), system), encoding="utf-8")
    for copy in (config_path, *folder.glob("chat_template.json")):
        if "chat_template" in (config := read_record(copy, dict)):
            _write_json(copy, config | {"chat_template": source})


def write_adapter(run: Run, folder: Path) -> None:
    """For a base that is one of our runs, the adapter fits that run's own export."""
    settings, is_hf = run.settings, base.is_hf(run)
    assert settings.training.lora is not None
    weights, rows, ours = {}, {}, run.read_config().model
    for name, weight in load_file(run.model_path).items():
        if ".parametrizations." in name:
            rows[name.partition(".parametrizations.")[0].removeprefix("model.")] = weight
            continue
        module, lora, part = name.replace(".default.", ".").partition(".lora_")
        if is_hf:
            weights[module.removeprefix("model.") + lora + part] = weight
        else:
            scale = hf_scale(module, ours) if part.startswith("B") else 1
            weights[hf_module_name(module, ours) + lora + part] = scale * weight
    targets = sorted({name.partition(".lora_")[0].replace(".base_layer", "") for name in weights})
    experts = []
    if run.base and run.base.stacked_experts:
        modules = dict(folders.empty_model(run.base_path, str(settings.base)).named_modules())
        experts = [f"{name}.{parameter}" for name in targets for parameter in stacked_experts(modules[name])]
        targets = [name for name in targets if not stacked_experts(modules[name])]
    config = lora_config(
        settings.training.lora,
        targets,
        task_type="CAUSAL_LM",
        inference_mode=True,
        target_parameters=experts or None,
    )
    if rows and (record := run.base):
        if not is_hf or max(record.marker_rows) >= record.vocab_size:
            raise OvernightError(
                "This run also trained the chat template's markers, which no adapter for its base can hold.",
                "Leave out --adapter, to export the whole model.",
            )
        marked = record.marker_rows
        config.trainable_token_indices = marked if len(rows) == 1 else dict.fromkeys(rows, marked)
        weights |= {f"{table}.token_adapter.trainable_tokens_delta": each for table, each in rows.items()}
    if is_hf and settings.base:
        name, _, revision = settings.base.partition("@")
        # A folder's bare name would have peft fetch whatever the Hub has under it.
        if not Path(settings.base).is_absolute():
            config.base_model_name_or_path, config.revision = name, revision or None
        config.fan_in_fan_out = folders.read_config(run.base_path, name).model_type in _TRANSPOSED
        base.copy_files(("generation_config.json", *base.TOKENIZER_FILES), run.base_path, folder)
    config.save_pretrained(folder)
    prefixed = {f"base_model.model.{name}": weight for name, weight in weights.items()}
    save_tensors(prefixed, folder / "adapter_model.safetensors")
    tokenizer = read_run_tokenizer(run)
    _write_missing_tokenizer_files(tokenizer, settings.model.context, folder)
    if tokenizer.answers:
        _write_end_tokens(chat := tokenizer.require_chat(), folder)
        # peft reads no generation config, so many programs stop only at the tokenizer's end token.
        if chat.end_ids and "eos_token" not in chat.source:
            end = tokenizer.backend.id_to_token(chat.end_ids[0])
            for path in (folder / "tokenizer_config.json", *folder.glob("special_tokens_map.json")):
                _write_json(path, read_record(path, dict) | {"eos_token": end})


def _write_missing_tokenizer_files(tokenizer: Tokenizer, context: int | None, folder: Path) -> None:
    if not (folder / "tokenizer.json").exists():
        # A borrowed tokenizer may add a start token, which this model has never seen there.
        _write_json(folder / "tokenizer.json", json.loads(tokenizer.to_json()) | {"post_processor": None})
    if not (folder / "tokenizer_config.json").exists():
        end = _end_token(tokenizer)
        config = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "bos_token": end,
            "eos_token": end,
            "pad_token": _padding_token(tokenizer),
            "model_max_length": context,
            "model_input_names": ["input_ids", "attention_mask"],
            "clean_up_tokenization_spaces": False,
        }
        _write_json(folder / "tokenizer_config.json", config)
    if tokenizer.chat:
        _write_chat_template(tokenizer.chat, folder)


def _write_chat_template(chat: ChatTemplate, folder: Path) -> None:
    """`transformers` reads chat_template.jinja in place of all templates in tokenizer_config.json."""
    source = chat.source.replace(CHATML, CHATML_WITH_TAGS) if chat.is_chatml else chat.source
    path, config = folder / "chat_template.jinja", read_record(folder / "tokenizer_config.json", dict)
    named = config | chat.template.variables
    if isinstance(several := config.get("chat_template"), list) and not path.exists():
        others = [each for each in several if each["name"] != "default"]  # Such as one for tools.
        named["chat_template"] = [{"name": "default", "template": source}, *others]
    else:
        path.write_text(source, encoding="utf-8")
    if chat.is_chatml and not config.get("extra_special_tokens"):
        listed = config.get("additional_special_tokens") or []
        named["additional_special_tokens"] = listed + [
            each for each in (TURN_START, TURN_END) if each not in listed
        ]
    if named != config:
        _write_json(folder / "tokenizer_config.json", named)


def _write_end_tokens(chat: ChatTemplate, folder: Path) -> None:
    path = folder / "generation_config.json"
    # With `_from_model_config`, `transformers` may go back to the one end token in config.json.
    config = read_record(path, dict) if path.exists() else {}
    config.pop("_from_model_config", None)
    _write_json(path, config | {"eos_token_id": list(chat.end_ids)})


def _end_token(tokenizer: Tokenizer) -> str | None:
    return None if tokenizer.eot_id is None else tokenizer.backend.id_to_token(tokenizer.eot_id)


def _padding_token(tokenizer: Tokenizer) -> str | None:
    return PADDING if tokenizer.kind == "bpe" else _end_token(tokenizer)


def _write_json(path: Path, values: dict[str, Any]) -> None:
    path.write_text(json.dumps(values, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
