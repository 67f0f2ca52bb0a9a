"""`plan --from`: a base's sizes, read from its configuration without torch or its weights."""

from pathlib import Path
from typing import Any

from overnight.config import ModelSettings
from overnight.data.sources import hub
from overnight.errors import OvernightError
from overnight.planning.sizes import as_settings
from overnight.run import BaseRecord, Run, read_record
from overnight.setup.inheritance import Outline

_REMEDY = "Give a run folder, a `transformers` folder, or a name on the Hub such as openai-community/gpt2."
# The architectures whose feed-forward block has two matrices. Most have a third, for the gate.
_UNGATED = (
    "gpt2",
    "gpt_neo",
    "gpt_neox",
    "gptj",
    "gpt_bigcode",
    "opt",
    "bloom",
    "falcon",
    "phi",
    "starcoder2",
)
_TIED_BY_DEFAULT = ("gpt2", "gpt_neo", "gpt_bigcode", "opt", "bloom", "falcon", "starcoder2")


def read_outline(name: str) -> Outline:
    path = Path(name).expanduser().absolute()
    if Run.is_run(path):
        run = Run.open(path).current
        if run.base and run.base.foreign:
            return _outline_of_config(run.base_path / "config.json", str(path), str(run.tokenizer_path))
        return outline_of_our_run(run)
    if (path / "config.json").is_file():
        return _outline_of_config(path / "config.json", str(path), str(path))
    # `runs/typo` has the form of a name on the Hub, but `runs` is here.
    is_local = not hub.is_model_name(name) or Path(Path(name).parts[0]).is_dir()
    if is_local and not path.exists():
        raise OvernightError(f"{name} does not exist.", _REMEDY)
    if path.exists() or (file := hub.model_file(name, "config.json")) is None:
        raise OvernightError(f"{name} is not a run, or a model with a config.json.", _REMEDY)
    pinned = f"{name.partition('@')[0]}@{file.parent.name}"
    return _outline_of_config(file, pinned, pinned)


def outline_of_our_run(run: Run) -> Outline:
    plan, config = run.require_plan(), run.read_config()
    record = BaseRecord(
        foreign=False,
        parameters=plan.parameters,
        vocab_size=plan.vocab_size,
        licence=inherited_licence(run),
        tied_embeddings=config.model.tied_embeddings,
    )
    model = as_settings(config.model)
    return Outline(str(run.path), str(run.tokenizer_path), config.recipe, model, config.model.context, record)


def inherited_licence(run: Run) -> str | None:
    """Return the licences that a model made from this run's inherits: its own base's, and its text's."""
    licences = [run.base.licence if run.base else None]
    licences += [f"trained on {licence}" for text in run.texts for licence in text.licences]
    return "; ".join(filter(None, licences)) or None


def _outline_of_config(file: Path, name: str, tokenizer: str) -> Outline:
    """Count the matrices of a usual decoder. `train` builds the model, and counts exactly."""
    values: dict[str, Any] = read_record(file, dict)
    if isinstance(inner := values.get("text_config"), dict):
        values |= inner

    def size(*keys: str, default: int | None = None) -> int:
        found = next(
            (values[key] for key in keys if type(values.get(key)) is int and values[key] > 0), default
        )
        if found is None:
            raise OvernightError(
                f"The config.json of {name} gives no {keys[0]}.", "Plan by its size, with --parameters."
            )
        return found

    kind = str(values.get("model_type"))
    layers, width = size("num_hidden_layers", "n_layer", "num_layers"), size("hidden_size", "n_embd")
    heads, vocab_size = size("num_attention_heads", "n_head", "num_heads"), size("vocab_size")
    kv_heads = size("num_key_value_heads", default=heads)
    experts = size("num_local_experts", "num_experts", "n_routed_experts", default=1)
    inner_width = size("moe_intermediate_size", "intermediate_size", "n_inner", "ffn_dim", default=4 * width)
    attention = 2 * width * size("head_dim", default=max(1, width // heads)) * (heads + kv_heads)
    feed_forward = (2 if kind in _UNGATED else 3) * width * inner_width
    tied = bool(values.get("tie_word_embeddings", kind in _TIED_BY_DEFAULT or kind.startswith("gemma")))
    parameters = layers * (attention + experts * feed_forward) + (1 if tied else 2) * vocab_size * width
    model = ModelSettings(
        layers=layers, width=width, heads=heads, kv_heads=kv_heads, ffn_width=feed_forward // (3 * width) or 1
    )
    record = BaseRecord(foreign=True, parameters=parameters, vocab_size=vocab_size, tied_embeddings=tied)
    context = size("max_position_embeddings", "n_positions", default=2048)
    return Outline(name, tokenizer, "classic", model, context, record)
