"""What Ollama and llama.cpp need to run a GGUF file: a Modelfile, and their commands."""

import re
from pathlib import Path

from overnight.data.tokenizer.chat import ChatTemplate, TemplateRefusal
from overnight.errors import shell_command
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
# This stands for each message's text, so that what a template puts around the texts can be cut out.
_TEXT = "a3f9c1e7"


def modelfile_for(
    gguf: Path, loaded: LoadedModel, overwrite: bool, reporter: Reporter
) -> tuple[Path, str] | None:
    """Return the path and text of `NAME.Modelfile` beside `NAME.gguf`, unless a user's own is there."""
    path = gguf.with_name(f"{gguf.name.removesuffix('.gguf')}.Modelfile")
    if not gguf.name.isprintable() or '"' in gguf.name:
        reporter.warn(f"No Modelfile was written, as one cannot name {gguf.name!r}. Choose a plainer name.")
        return None
    chat, context = loaded.tokenizer.chat, loaded.model.context
    template = _chat_lines(loaded, chat, reporter) if chat else _PLAIN_TEMPLATE
    text = _MODELFILE.format(
        heading=_HEADING, file=gguf.name, template=template, context=context, tokens=_new_tokens(context)
    )
    if path.exists():
        earlier = path.read_text("utf-8", errors="replace") if path.is_file() else ""
        if earlier != text and not (overwrite and _HEADING in earlier):
            reporter.warn(f"{path} was left as it is. For a new one, move it and export with --overwrite.")
            return None
    return path, text


def _chat_lines(loaded: LoadedModel, chat: ChatTemplate, reporter: Reporter) -> str:
    ends = [loaded.tokenizer.decode([end]) for end in chat.end_ids]
    lines = [f'PARAMETER stop "{end}"' for end in ends if end.isprintable() and '"' not in end]
    if template := _go_template(loaded, chat):
        return "\n".join([f'TEMPLATE """{template}"""', *lines])
    reporter.warn(
        "The chat template cannot be put in Ollama's own language, so the Modelfile has none."
        " Use Ollama 0.30 or newer, which reads the one in the GGUF file."
    )
    return "\n".join(lines)


def _go_template(loaded: LoadedModel, chat: ChatTemplate) -> str | None:
    """Translate a Jinja template that only puts fixed text around each message, as most do."""
    start_tokens = loaded.tokenizer.decode(loaded.model.bos_ids)  # Ollama adds these itself.

    def around(*roles: str) -> list[str]:
        ids = chat.prompt_ids([{"role": role, "content": _TEXT} for role in roles])
        return loaded.tokenizer.decode(ids).removeprefix(start_tokens).split(_TEXT)

    try:
        opening, after_user, after_assistant, _ = around("user", "assistant", "user")
        before_system, after_system, _ = around("system", "user")
        longer = around("system", *["user", "assistant"] * 2, "user")
    except (TemplateRefusal, ValueError):
        return None
    parts = [before_system, after_system, *[after_user, after_assistant] * 2, after_user]
    # Go would read a brace as the start of an action, and three quotes would end the Modelfile's string.
    is_plain = not any("{" in part or '"""' in part for part in [opening, *parts])
    if not (is_plain and longer == parts and around("user") == [opening, after_user]):
        return None
    return (
        (
            "{{ if .System }}"
            + before_system
            + "{{ .System }}"
            + after_system
            + "{{ else }}"
            + opening
            + "{{ end }}"
        )
        + ('{{ range .Messages }}{{ if eq .Role "user" }}{{ .Content }}' + after_user)
        + ('{{ else if eq .Role "assistant" }}{{ .Content }}' + after_assistant + "{{ end }}{{ end }}")
    )


def ollama_command(modelfile: Path, loaded: LoadedModel) -> str:
    name = "-".join(re.findall("[a-z0-9]+", modelfile.stem.lower()))[:80] or "model"
    create = shell_command("ollama", "create", name, "-f", str(modelfile))
    return f"{create} && {shell_command('ollama', 'run', name, 'Hello' if loaded.tokenizer.chat else 'The')}"


def llama_cpp_command(gguf: Path, loaded: LoadedModel) -> str:
    # Without -c, llama.cpp aborts on a prompt that is longer than the model's own context.
    prompt = "--jinja --single-turn -p Hello" if loaded.tokenizer.chat else "-no-cnv -p The"
    options = f"-c {_LLAMA_CPP_CONTEXT} -n {_new_tokens(loaded.model.context)} {prompt}"
    return shell_command("llama-completion", "-m", str(gguf), *options.split())


def _new_tokens(context: int) -> int:
    """Leave half of the context for the prompt: past its context, a model writes nonsense."""
    return min(max(context // 2, 1), 512)
