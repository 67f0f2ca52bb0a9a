"""`--system`: a system prompt that an export uses wherever a conversation brings none of its own."""

from overnight.data.tokenizer import Tokenizer
from overnight.data.tokenizer.chat import TemplateRefusal
from overnight.errors import OvernightError

# The line break keeps the template's own first line at the start of a line, and is dropped in rendering.
_DEFAULT = (
    "{%% if not messages or messages[0]['role'] != 'system' %%}"
    "{%% set messages = [{'role': 'system', 'content': \"%s\"}] + messages %%}{%% endif %%}\n"
)
# Jinja and llama.cpp's implementation of it both read these escapes.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})


def with_system(template: str, system: str | None) -> str:
    """Return a Jinja template that has `system` as its default."""
    return template if system is None else _DEFAULT % system.translate(_ESCAPES) + template


def check_system(system: str, tokenizer: Tokenizer, context: int) -> None:
    """Refuse a system prompt that would have no effect, or that other programs would not read as text."""
    if not system.strip() or "\0" in system:
        raise OvernightError("--system is empty, or is no text.", "Give the prompt, or leave it out.")
    if not tokenizer.answers:
        raise OvernightError(
            "--system is for a chat model, and this one continues text.",
            "Leave it out, or tune the model on conversations.",
        )
    chat = tokenizer.require_chat()
    try:
        ids = chat.prompt_ids([{"role": "system", "content": system}, {"role": "user", "content": "a"}])
    except TemplateRefusal:
        ids = []
    if not ids or chat.drops_system_prompt:
        raise OvernightError(
            "This model's chat template has no place for a system prompt.", "Leave out --system."
        )
    added = tokenizer.backend.get_added_tokens_decoder().values()
    if spelled := next((token.content for token in added if token.special and token.content in system), None):
        raise OvernightError(
            f"--system spells out {spelled}, which other programs would read as that special token.",
            "Take it out.",
        )
    if len(ids) >= context:
        raise OvernightError(
            f"With --system, a prompt takes at least {len(ids):,} tokens, and the model's context is"
            f" {context:,}.",
            "Give a shorter one.",
        )
