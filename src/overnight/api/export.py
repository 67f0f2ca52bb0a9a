"""`export`."""

from dataclasses import dataclass, field
from pathlib import Path

import torch

from overnight.api.options import command
from overnight.config.requests import ExportRequest
from overnight.errors import OvernightError, suggest
from overnight.export import destination, runners
from overnight.export.card import model_card
from overnight.export.gguf import write_gguf
from overnight.export.hf import write_adapter, write_model
from overnight.export.local_paths import remove_local_paths
from overnight.files import require_utf8
from overnight.models import base
from overnight.models.device import Device
from overnight.models.loading import LoadedModel, load_model, require_model, run_named
from overnight.reporter import Reporter
from overnight.run import Run

_GGUF_TYPES = ("f32", "f16", "bf16", "q8_0")


@dataclass(frozen=True)
class ExportResult:
    path: str
    format: str
    """The format is hf, adapter or gguf."""
    dtype: str
    bytes: int
    modelfile: str | None = None
    """Ollama's Modelfile lies here, beside a GGUF file."""
    commands: dict[str, str] = field(default_factory=dict, hash=False)
    """The shell commands that run a GGUF file, each under its program's name."""


@command(ExportRequest)
def export_model(request: ExportRequest) -> ExportResult:
    """LoRA is merged into the weights, unless the `adapter` alone is asked for."""
    model, hf, gguf, reporter = request.model, request.hf, request.gguf, request.reporter
    target = hf or gguf
    if not target or (hf and gguf):
        raise OvernightError("An export needs one format.", "Give either --hf DIR or --gguf FILE.")
    if hf and request.dtype is not None:
        raise OvernightError("--dtype is for --gguf: a `transformers` folder is in fp32.", "Leave it out.")
    if gguf and request.adapter:
        raise OvernightError("--adapter is for --hf: a GGUF file holds the whole model.", "Leave it out.")
    path = Path(target).expanduser().resolve()
    require_utf8(path)
    run = run_named(model)
    if run and not run.finished and run.model_path.exists():
        weights = "finished its earlier one" if run.result else "it last saved"
        reporter.warn(f"{model} has not spent its budget: this exports the weights that {weights}.")
    with reporter.task("Exporting"):
        if gguf:
            return _export_gguf(
                model, path, (request.dtype or "f16").strip().lower(), request.overwrite, reporter
            )
        return _export_folder(model, run, path, request.adapter, request.overwrite, reporter)


def _export_gguf(
    model: str | Path, path: Path, dtype: str, overwrite: bool, reporter: Reporter
) -> ExportResult:
    if dtype not in _GGUF_TYPES:
        raise OvernightError(f"--dtype cannot be {dtype!r}.", suggest(dtype, _GGUF_TYPES))
    destination.check_file(path, overwrite)
    loaded = _load(model)
    modelfile, text = runners.modelfile_for(path, loaded, overwrite, reporter) or (None, "")
    with destination.new_files(path, {modelfile: text} if modelfile else {}, overwrite, reporter) as draft:
        write_gguf(loaded, path.stem, dtype, draft)
    commands = {"llama.cpp": runners.llama_cpp_command(path, loaded)}
    if modelfile:
        commands["Ollama"] = runners.ollama_command(modelfile, loaded)
    return ExportResult(
        str(path), "gguf", dtype, path.stat().st_size, str(modelfile) if modelfile else None, commands
    )


def _export_folder(
    model: str | Path, run: Run | None, path: Path, adapter: bool, overwrite: bool, reporter: Reporter
) -> ExportResult:
    if adapter and not (run and run.settings.training.lora):
        raise OvernightError(f"{model} is not a run that was trained with --lora.", "Leave out --adapter.")
    if path in (Path(model).expanduser().resolve(), run and run.base_path.resolve()):
        raise OvernightError(f"{path} holds the model that is being exported.", "Choose another folder.")
    destination.check_folder(path, overwrite)
    if run:
        require_model(run)
        origin = run.base_path if base.is_hf(run) else None
    else:
        origin = base.find_described_folder(model)[0]
    with destination.new_folder(path, overwrite, reporter) as draft:
        if run and adapter:
            write_adapter(run, draft)
        else:
            write_model(_load(model), origin, draft)
        if run:
            (draft / "README.md").write_text(model_card(run, path.name, adapter), encoding="utf-8")
        elif origin:
            base.copy_files(("README.md",), origin, draft)  # Its own card, which names its licence.
        remove_local_paths(draft)
    size = sum(file.stat().st_size for file in path.iterdir())
    return ExportResult(str(path), "adapter" if adapter else "hf", "f32", size)


def _load(model: str | Path) -> LoadedModel:
    return load_model(model, Device(torch.device("cpu"), "fp32"))
