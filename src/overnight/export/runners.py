"""What Ollama and llama.cpp need to run a GGUF file: a Modelfile, and their commands."""

import re
from pathlib import Path

from overnight.errors import OvernightError, shell_command
from overnight.export.go_template import fits_modelfile, thinks, translate
from overnight.models.loading import LoadedModel
from overnight.reporter import Reporter

_HEADING = "# Written by overnight export."
_MODELFILE = """{heading}
FROM "./{file}"
{template}
PARAMETER num_ctx {context}
PARAMETER num_predict {tokens}
# Older releases penalise repeats by default, which garbles a model with a small vocabulary.
PARAMETER repeat_penalty 1
"""
_PLAIN_TEMPLATE = """\
# The model continues text. Without a template, Ollama 0.30 and newer wrap the prompt in ChatML.
TEMPLATE "{{ .Prompt }}\""""
_LLAMA_CPP_CONTEXT = 4096
# Ollama sets memory aside for the whole context, and Llama 3.2's would take more than its weights.
_MOST_OLLAMA_CONTEXT = 8192
_SYSTEM_COMMENT = "# Given with --system."


def modelfile_path(gguf: Path) -> Path:
    return gguf.with_name(f"{gguf.name.removesuffix('.gguf')}.Modelfile")


def modelfile_for(
    gguf: Path, loaded: LoadedModel, system: str | None, overwrite: bool, reporter: Reporter
) -> tuple[Path, str] | None:
    """Return the path and text of `NAME.Modelfile` beside `NAME.gguf`, unless a user's own is there."""
    path = modelfile_path(gguf)
    if not gguf.name.isprintable() or '"' in gguf.name:
        reporter.warn(f"No Modelfile was written, as one cannot name {gguf.name!r}. Choose a plainer name.")
        return None
    template = _chat_lines(loaded, system, reporter) if loaded.tokenizer.answers else _PLAIN_TEMPLATE
    context = min(loaded.model.context, _MOST_OLLAMA_CONTEXT)
    text = _MODELFILE.format(
        heading=_HEADING, file=gguf.name, template=template, context=context, tokens=_new_tokens(loaded)
    )
    if path.exists():
        earlier = path.read_text("utf-8", errors="replace") if path.is_file() else ""
        if earlier != text and not (overwrite and _HEADING in earlier):
            reporter.warn(f"{path} was left as it is. For a new one, move it and export with --overwrite.")
            return None
        if system and re.search(f"(?m)(?<!{_SYSTEM_COMMENT}\n)^SYSTEM ", earlier):
            raise OvernightError(
                f"{path} has a SYSTEM line of your own, which Ollama would take in place of --system.",
                "Delete that line, or leave out --system.",
            )
    return path, text


def _chat_lines(loaded: LoadedModel, system: str | None, reporter: Reporter) -> str:
    ends = [loaded.tokenizer.decode([end]) for end in loaded.tokenizer.require_chat().end_ids]
    lines = [f'PARAMETER stop "{end}"' for end in ends if end.isprintable() and '"' not in end]
    template, holds_system = translate(loaded, system)
    if system and not holds_system and fits_modelfile(system):
        lines += [_SYSTEM_COMMENT, f'SYSTEM """{system}"""']
    if template:
        return "\n".join([f'TEMPLATE """{template}"""', *lines])
    reporter.warn(
        "The chat template cannot be put in Ollama's own language, so the Modelfile has none."
        " Use Ollama 0.30 or newer, which reads the one in the GGUF file."
    )
    return "\n".join(lines)


def create_command(modelfile: Path, *options: str) -> str:
    return shell_command("ollama", "create", _ollama_name(modelfile), *options, "-f", str(modelfile))


def ollama_command(modelfile: Path, loaded: LoadedModel) -> str:
    prompt = "Hello" if loaded.tokenizer.answers else "The"
    return f"{create_command(modelfile)} && {shell_command('ollama', 'run', _ollama_name(modelfile), prompt)}"


def _ollama_name(modelfile: Path) -> str:
    return "-".join(re.findall("[a-z0-9]+", modelfile.stem.lower()))[:80] or "model"


def llama_cpp_command(gguf: Path, loaded: LoadedModel) -> str:
    # Without -c, llama.cpp aborts on a prompt that is longer than the model's own context.
    prompt = "--jinja --single-turn -p Hello" if loaded.tokenizer.answers else "-no-cnv -p The"
    options = f"-c {_LLAMA_CPP_CONTEXT} -n {_new_tokens(loaded)} {prompt}"
    return shell_command("llama-completion", "-m", str(gguf), *options.split())


def _new_tokens(loaded: LoadedModel) -> int:
    """Leave half of the context for the prompt: past its context, a model writes nonsense."""
    return min(max(loaded.model.context // 2, 1), 4096 if thinks(loaded) else 512)
