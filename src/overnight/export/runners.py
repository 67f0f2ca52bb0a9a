"""What Ollama and llama.cpp need to run a GGUF file: a Modelfile, and their commands."""

import re
from pathlib import Path

from overnight import files
from overnight.errors import shell_command
from overnight.reporter import Reporter

_HEADING = "# Written by overnight export."
_MODELFILE = """{heading}
FROM "./{file}"
# The model continues text. Without a template, Ollama 0.30 and newer wrap the prompt in ChatML.
TEMPLATE "{{{{ .Prompt }}}}"
PARAMETER num_ctx {context}
PARAMETER num_predict {tokens}
# Older releases penalise repeats by default, which garbles a model with a small vocabulary.
PARAMETER repeat_penalty 1
"""
_LLAMA_CPP_CONTEXT = 4096


def write_modelfile(gguf: Path, context: int, overwrite: bool, reporter: Reporter) -> Path | None:
    """Write `NAME.Modelfile` beside `NAME.gguf`, unless that would lose a user's own work."""
    path = gguf.with_name(f"{gguf.name.removesuffix('.gguf')}.Modelfile")
    if not gguf.name.isprintable() or '"' in gguf.name:
        reporter.warn(f"No Modelfile was written, as one cannot name {gguf.name!r}. Choose a plainer name.")
        return None
    text = _MODELFILE.format(heading=_HEADING, file=gguf.name, context=context, tokens=_new_tokens(context))
    if path.exists():
        earlier = path.read_text("utf-8", errors="replace") if path.is_file() else ""
        if earlier != text and not (overwrite and earlier.startswith(_HEADING)):
            reporter.warn(f"{path} was left as it is. For a new one, move it and export with --overwrite.")
            return None
    files.write_text(path, text)
    return path


def ollama_command(modelfile: Path) -> str:
    name = "-".join(re.findall("[a-z0-9]+", modelfile.stem.lower()))[:80] or "model"
    create = shell_command("ollama", "create", name, "-f", str(modelfile))
    return f"{create} && {shell_command('ollama', 'run', name, 'The')}"


def llama_cpp_command(gguf: Path, context: int) -> str:
    # Without -c, llama.cpp aborts on a prompt that is longer than the model's own context.
    options = f"-c {_LLAMA_CPP_CONTEXT} -n {_new_tokens(context)} -no-cnv -p The"
    return shell_command("llama-completion", "-m", str(gguf), *options.split())


def _new_tokens(context: int) -> int:
    """Leave half of the context for the prompt: past its context, a model writes nonsense."""
    return min(max(context // 2, 1), 512)
