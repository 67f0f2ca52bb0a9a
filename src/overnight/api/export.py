"""`export`."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

import torch

from overnight.api.options import command
from overnight.config.requests import ExportRequest
from overnight.errors import OvernightError, shell_command, suggest
from overnight.export import destination, runners
from overnight.export.card import model_card
from overnight.export.gguf import DTYPES, QUANTIZER, write_gguf
from overnight.export.hf import write_adapter, write_model, write_system_prompt
from overnight.export.local_paths import remove_local_paths
from overnight.export.system_prompt import check_system
from overnight.files import require_utf8
from overnight.models import base, folders
from overnight.models.device import Device
from overnight.models.loading import LoadedModel, load_model, require_model, run_named
from overnight.models.merged import MergedModel
from overnight.models.stored import read_run_tokenizer
from overnight.run import Run

_PRECISIONS = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}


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
    dtype = None if request.dtype is None else request.dtype.strip().lower()
    if hf and dtype not in (None, "f32"):
        raise OvernightError(
            "A `transformers` folder keeps its base's precision, and any other --dtype is for --gguf, but for f32.",
            "Leave it out.",
        )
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
            return _export_gguf(request, run, path, dtype or "f16")
        return _export_folder(request, run, path, fp32=dtype == "f32")


def _export_gguf(request: ExportRequest, run: Run | None, path: Path, dtype: str) -> ExportResult:
    system, overwrite, reporter = request.system, request.overwrite, request.reporter
    if dtype not in DTYPES:
        raise OvernightError(f"--dtype cannot be {dtype!r}.", suggest(dtype, DTYPES))
    destination.check_file(path, overwrite)
    if dtype == "q4_k_m" and not shutil.which(QUANTIZER):
        raise _without_quantizer(request, path)
    loaded = _load(request, run)
    modelfile, text = runners.modelfile_for(path, loaded, system, overwrite, reporter) or (None, "")
    with destination.new_files(path, {modelfile: text} if modelfile else {}, overwrite, reporter) as draft:
        write_gguf(loaded, path.stem, dtype, draft, system, reporter)
    commands = {"llama.cpp": runners.llama_cpp_command(path, loaded)}
    if modelfile:
        commands["Ollama"] = runners.ollama_command(modelfile, loaded)
    return ExportResult(
        str(path), "gguf", dtype, path.stat().st_size, str(modelfile) if modelfile else None, commands
    )


def _without_quantizer(request: ExportRequest, path: Path) -> OvernightError:
    options = [f"--system={request.system}"] * bool(request.system) + ["--overwrite"] * request.overwrite
    export = shell_command("overnight", "export", str(request.model), "--gguf", str(path), *options)
    create = runners.create_command(runners.modelfile_path(path), "-q", "q4_K_M")
    return OvernightError(
        f"--dtype q4_k_m needs llama.cpp's {QUANTIZER}, which is not on the PATH.",
        f"--dtype q4_0 needs nothing more. Or have Ollama quantise it: {export} && {create}",
    )


def _export_folder(request: ExportRequest, run: Run | None, path: Path, fp32: bool) -> ExportResult:
    model, adapter, system, reporter = request.model, request.adapter, request.system, request.reporter
    if adapter and not (run and run.settings.training.lora):
        raise OvernightError(f"{model} is not a run that was trained with --lora.", "Leave out --adapter.")
    if path in (Path(model).expanduser().resolve(), run and run.base_path.resolve()):
        raise OvernightError(f"{path} holds the model that is being exported.", "Choose another folder.")
    destination.check_folder(path, request.overwrite)
    if run:
        require_model(run)
        origin = run.base_path if base.is_hf(run) else None
    else:
        origin, pinned = base.find_described_folder(model)
        if not Path(pinned).is_absolute():
            base.fetch_small_files(pinned, reporter)
    with destination.new_folder(path, request.overwrite, reporter) as draft:
        if run and adapter:
            if system is not None:
                check_system(system, read_run_tokenizer(run), run.read_config().model.context)
            write_adapter(run, draft)
            dtype = torch.float32
        else:
            dtype = write_model(_load(request, run), origin, draft, fp32)
        if system:
            write_system_prompt(system, draft)
        if run:  # Any other model keeps its own card, which names its licence.
            (draft / "README.md").write_text(model_card(run, path.name, adapter), encoding="utf-8")
        remove_local_paths(draft)
    size = sum(file.stat().st_size for file in path.iterdir())
    return ExportResult(str(path), "adapter" if adapter else "hf", _PRECISIONS.get(dtype, str(dtype)), size)


def _load(request: ExportRequest, run: Run | None) -> LoadedModel:
    """Open the model, and refuse a system prompt that it cannot take."""
    loaded: LoadedModel
    if run is None:
        loaded = MergedModel.of_folder(folders.find_folder(request.model), str(request.model))
    elif base.is_hf(run):
        loaded = MergedModel.of_run(run)
    else:
        loaded = load_model(request.model, Device(torch.device("cpu"), "fp32"))
    if request.system is not None:
        check_system(request.system, loaded.tokenizer, loaded.model.context)
    return loaded
