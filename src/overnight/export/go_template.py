"""A Jinja chat template in Go's language, which is the only one that Ollama reads before its release 0.30."""

from typing import NamedTuple

from overnight.data.tokenizer.chat import ChatTemplate, TemplateRefusal
from overnight.export.vocabulary import adds_start_token
from overnight.models.loading import LoadedModel

# This stands for each message's text, so that what a template puts around the texts can be cut out.
_TEXT = "a3f9c1e7"
# From this, Ollama learns the tags by which it tells a thought from the answer.
_THOUGHT_TAGS = "{{ range .Messages }}{{ if false }}<think>{{ .Thinking }}</think>{{ end }}{{ end }}"


class _Frame(NamedTuple):
    """The fixed texts of a conversation."""

    opening: list[str]
    """What precedes the first question, in two parts if the system prompt is cut out of it."""
    before_answer: str
    after_answer: str
    asking: str


def translate(loaded: LoadedModel, system: str | None) -> tuple[str | None, bool]:
    """Translate a template that only puts fixed text around each message, as most do.

    Also tell whether the result holds `system`, which it does where a SYSTEM line would not give the same prompt.
    """
    chat = loaded.tokenizer.require_chat()
    template, holds_system = _translate(loaded, chat, system)
    if not (template and thinks(loaded)):
        return template, holds_system
    quiet = _translate(loaded, chat.with_variables({"enable_thinking": False}), system)[0] or template
    return _THOUGHT_TAGS + _either("and .IsThinkSet (not .Think)", quiet, template), holds_system


def thinks(loaded: LoadedModel) -> bool:
    return loaded.tokenizer.answers and "</think>" in loaded.tokenizer.require_chat().source


def fits_modelfile(text: str) -> bool:
    """Tell whether a Modelfile's string can hold a text. It has no escapes, and Ollama drops what is not printable."""
    return '"""' not in text and text.replace("\n", "").replace("\t", "").isprintable()


def _translate(loaded: LoadedModel, chat: ChatTemplate, system: str | None) -> tuple[str | None, bool]:
    given, default = _frame(loaded, chat, _TEXT), _frame(loaded, chat, None)
    if not (given and default):
        return None, False
    if system and (own := _frame(loaded, chat, system)):
        by_line = given._replace(opening=[system.join(given.opening)])
        if own != by_line or not fits_modelfile(system):
            return _template(given, own), True
    return _template(given, default), False


def _frame(loaded: LoadedModel, chat: ChatTemplate, system: str | None) -> _Frame | None:
    tokenizer = loaded.tokenizer
    start = len(loaded.model.bos_ids) * adds_start_token(loaded)  # Ollama adds these itself.

    def around(questions: int) -> list[str]:
        roles = ["user", *["assistant", "user"] * (questions - 1)]
        messages = [{"role": "system", "content": system}] if system else []
        ids = chat.prompt_ids(messages + [{"role": role, "content": _TEXT} for role in roles])
        return tokenizer.decode(ids[start:]).split(_TEXT)

    try:
        *opening, before_answer, after_answer, asking = around(2)
        is_fixed = all(
            around(1 + answers) == [*opening, *[before_answer, after_answer] * answers, asking]
            for answers in (0, 2)
        )
    except (TemplateRefusal, ValueError):
        return None
    is_whole = len(opening) == 1 + (system == _TEXT)
    return _Frame(opening, before_answer, after_answer, asking) if is_fixed and is_whole else None


def _template(given: _Frame, default: _Frame) -> str:
    """Return the template that has one frame for a conversation with a system prompt, and one for any other."""

    def opening(frame: _Frame) -> str:
        return "{{ .System }}".join(map(_as_text, frame.opening))

    def turns(frame: _Frame) -> str:
        return (
            '{{ range .Messages }}{{ if eq .Role "user" }}{{ .Content }}{{ else if eq .Role "assistant" }}'
            + (_as_text(frame.before_answer) + "{{ .Content }}" + _as_text(frame.after_answer))
            + ("{{ end }}{{ end }}" + _as_text(frame.asking))
        )

    return "".join(_either(".System", part(given), part(default)) for part in (opening, turns))


def _either(condition: str, first: str, second: str) -> str:
    if first == second:
        return first
    return "{{ if " + condition + " }}" + first + "{{ else }}" + second + "{{ end }}"


def _as_text(text: str) -> str:
    """Quote a text in which Go would find an action, or that a Modelfile cannot hold."""
    if "{" not in text and fits_modelfile(text):
        return text
    escaped = (each if each.isprintable() and each not in '"\\' else f"\\U{ord(each):08x}" for each in text)
    return '{{ "' + "".join(escaped) + '" }}'
