"""Text to ids and back. Every kind of tokenizer is a `tokenizer.json` that `tokenizers` loads."""

import dataclasses
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import tokenizers

from overnight import files
from overnight.data.documents import END_OF_TEXT
from overnight.data.tokenizer.chat import CHATML, TURN_END, TURN_START, ChatTemplate, Template, encode_aside
from overnight.data.tokenizer.splits import LLAMA3_SPLIT, QWEN35_SPLIT
from overnight.errors import OvernightError
from overnight.units import format_amount

PADDING = "<|padding|>"

_USUAL_END_TOKENS = (END_OF_TEXT, "<|end_of_text|>", "</s>", "<eos>")
_CONFIG_FILES = ("tokenizer_config.json", "config.json", "special_tokens_map.json")
_END_MARK, _CHAT_MARK = "end_of_text", "chat_template"
_MARKERS = frozenset([END_OF_TEXT, TURN_START, TURN_END])
_UNFINISHED = "\N{REPLACEMENT CHARACTER}"


class Tokenizer:
    def __init__(self, backend: tokenizers.Tokenizer, eot_id: int | None) -> None:
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True
        if getattr(backend.model, "dropout", None):
            backend.model.dropout = None
        vocabulary = backend.get_vocab()
        self.backend = backend
        self.eot_id = eot_id
        self.vocab_size: int = max(vocabulary.values()) + 1
        self.kind = _kind(backend, vocabulary)
        self.alphabet = frozenset(vocabulary) - _MARKERS if self.kind == "char" else None
        self.start_id: int = vocabulary.get("\n", 0) if eot_id is None else eot_id
        # Some models have fewer embedding rows than their tokenizers have tokens.
        self.embedding_rows = self.vocab_size
        self._find_beside: Callable[[str], Path | None] = lambda _: None

    @cached_property
    def chat(self) -> ChatTemplate | None:
        """Return the chat template, from the `transformers` files beside the tokenizer or else its own file."""
        template = _configured_template(self, self._find_beside) or _marked_template(self.backend)
        return ChatTemplate(template, self.backend, self._require_characters) if template else None

    @property
    def answers(self) -> bool:
        """Tell whether its model was made or tuned for chat. Qwen's bases have a template, but continue text."""
        if (chat := self.chat) is None:
            return False
        return set(chat.end_ids) == set(chat.template.eos_ids) or _marked_template(self.backend) is not None

    def require_chat(self) -> ChatTemplate:
        """Return the template of a tokenizer that was made for chat."""
        assert self.chat
        return self.chat

    def inherit_template(self, folder: Path) -> None:
        """Take the chat template of a `transformers` folder, unless the tokenizer's own file has one."""
        if _marked_template(self.backend) is None:
            self._find_beside = _finder(folder)

    def for_chat(self) -> Self:
        """Return a tokenizer whose own file holds its chat template. One without gets ChatML and its markers."""
        backend = self._marked_copy()
        if self.chat:
            template = self.chat.template
        else:
            backend.add_special_tokens([TURN_START, TURN_END])
            start = {"bos_token": self.decode(self.bos_ids)} if self.bos_ids else {}
            ends = tuple(end for end in (backend.token_to_id(TURN_END), self.eot_id) if end is not None)
            template = Template("{{ bos_token }}" * bool(start) + CHATML, start, ends)
        if "strftime_now" in template.source and not template.date:
            template = dataclasses.replace(template, date=date.today().isoformat())
        _mark(backend, _CHAT_MARK, 0, json.dumps(dataclasses.asdict(template)))
        return type(self)(backend, self.eot_id)

    def encodes_like(self, other: "Tokenizer") -> bool:
        """Tell whether both give a text the same ids, although only one may have been made for chat."""

        def essence(tokenizer: Tokenizer) -> dict[str, Any]:
            layout = json.loads(tokenizer.backend.to_str())
            added = [each for each in layout["added_tokens"] if each["content"] not in (TURN_START, TURN_END)]
            return layout | {"added_tokens": added, "post_processor": tokenizer.eot_id}

        return essence(self) == essence(other)

    @property
    def bos_ids(self) -> tuple[int, ...]:
        """Return what the tokenizer puts before any text, as Llama's and Gemma's do their start token."""
        marked = self.backend.encode("a", add_special_tokens=True)
        return tuple(marked.ids[: [*marked.special_tokens_mask, 0].index(0)])

    @property
    def parse_special(self) -> bool:
        """Tell whether a special token that is spelled out in a text is read as that token. By default it is text."""
        return not self.backend.encode_special_tokens

    @parse_special.setter
    def parse_special(self, parse: bool) -> None:
        self.backend.encode_special_tokens = not parse

    @classmethod
    def of_characters(cls, alphabet: Iterable[str], *, end_of_text: bool) -> Self:
        vocabulary = {character: index for index, character in enumerate(sorted(alphabet))}
        backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
        backend.decoder = tokenizers.decoders.Fuse()
        backend.add_special_tokens([END_OF_TEXT] if end_of_text else [])
        return cls(backend, backend.token_to_id(END_OF_TEXT))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Load a file that `save` wrote."""
        backend = _read_backend(Path(path))
        marked = _marked_end(backend)
        return cls(backend, backend.token_to_id(END_OF_TEXT) if marked is None else marked)

    @classmethod
    def named(cls, name_or_path: str | Path) -> Self:
        """Load a `tokenizer.json`, a folder that holds one, or `owner/name[@revision]` on the Hub."""
        path, find = _locate(str(name_or_path))
        backend = _read_backend(path)
        eot_id = _marked_end(backend)
        tokenizer = cls(backend, _configured_end(backend, find) if eot_id is None else eot_id)
        if tokenizer.eot_id is None and tokenizer.kind != "char":
            raise OvernightError(
                f"The tokenizer {name_or_path} has no end token to put between documents.",
                'Name one as "eos_token" in a tokenizer_config.json beside it, or use --tokenizer bpe.',
            )
        tokenizer._find_beside = find
        if path.with_name("run.json").is_file():  # A run keeps the files of its `transformers` base apart.
            tokenizer.inherit_template(path.with_name("base"))
        return tokenizer

    def to_json(self) -> str:
        return (self.backend if self._file_shows_end else self._marked_copy()).to_str()

    @property
    def _file_shows_end(self) -> bool:
        return self.eot_id in (self.backend.token_to_id(END_OF_TEXT), _marked_end(self.backend), None)

    def _marked_copy(self) -> tokenizers.Tokenizer:
        backend = tokenizers.Tokenizer.from_str(self.backend.to_str())
        if self.eot_id is not None and not self._file_shows_end:
            _mark(backend, _END_MARK, self.eot_id, backend.id_to_token(self.eot_id))
        return backend

    def save(self, path: str | Path) -> None:
        files.write_text(Path(path), self.to_json())

    def encode(self, text: str) -> list[int]:
        has_end = self.alphabet is not None and self.parse_special and self.eot_id is not None
        self._require_characters(text.replace(END_OF_TEXT, "") if has_end else text)
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise OvernightError(
                f"The text holds {text[error.start]!r}, which is no Unicode character.", "Give it in UTF-8."
            ) from None
        ids = encode_aside(self.backend, text)
        if self.embedding_rows < self.vocab_size:
            self.require_row(max(ids, default=0))
        return ids

    def _require_characters(self, text: str) -> None:
        if self.alphabet is not None and not self.alphabet.issuperset(text):
            raise unknown_character(next(each for each in text if each not in self.alphabet))

    def require_row(self, token: int) -> None:
        if token >= self.embedding_rows:
            raise OvernightError(
                f"The text holds {self.backend.id_to_token(token)!r}, which is token {token:,} of the"
                f" tokenizer, but the model's embedding has only {self.embedding_rows:,} rows.",
                "Take it out of the text, or give the model its row with resize_token_embeddings.",
            )

    def spelled_special(self, text: bytes) -> Counter[str]:
        """Count the special tokens that are spelled out in some UTF-8, and that encoding leaves as text."""
        if self.parse_special or not self._special_pattern.pattern:
            return Counter()
        return Counter(map(bytes.decode, self._special_pattern.findall(text)))

    @cached_property
    def _special_pattern(self) -> re.Pattern[bytes]:
        added = self.backend.get_added_tokens_decoder().values()
        longest_first = sorted((token.content for token in added if token.special), key=len, reverse=True)
        return re.compile("|".join(map(re.escape, longest_first)).encode())

    def decode(self, ids: Iterable[int]) -> str:
        return self.backend.decode([int(each) for each in ids], skip_special_tokens=False)

    def spelled(self, token: int) -> str:
        """Return a token as it reads in mid-text. Some tokenizers drop the space that a first token begins with."""
        start = [self.start_id]
        return self.decode([*start, token]).removeprefix(self.decode(start))

    def decode_stream(self, ids: Iterable[int], after: Sequence[int] = ()) -> Iterator[str]:
        """Yield what each of `ids` adds to the prompt `after`: nothing, for as long as a character is unfinished."""
        window, shown_ids = list(after), len(after)
        shown = self.decode(window).rstrip(_UNFINISHED)
        for token in ids:
            window.append(token)
            text = self.decode(window)
            if len(text) > len(shown) and not text.endswith(_UNFINISHED):
                yield text[len(shown) :]
                # Keep the last piece: what a token decodes to can depend on the one before it.
                window = window[shown_ids:]
                shown, shown_ids = self.decode(window), len(window)
            else:
                yield ""
        if rest := self.decode(window)[len(shown) :].rstrip(_UNFINISHED):
            yield rest


def spelled_special_warning(where: str, counts: Mapping[str, int]) -> str:
    commonest = Counter(counts).most_common()
    listed = [f"{token} ({count:,})" for token, count in commonest[:3]] + ["..."] * (len(commonest) > 3)
    return (
        f"{where} spells out {format_amount(sum(counts.values()), 'special token')}: {', '.join(listed)}."
        " They are read as ordinary text. To read them as tokens, add --parse-special."
    )


def unknown_character(character: str) -> OvernightError:
    return OvernightError(
        f"The character {character!r} (U+{ord(character):04X}) is not in this tokenizer's vocabulary.",
        "A char tokenizer knows only the characters of its text. Leave it out, or use --tokenizer bpe.",
    )


def _kind(backend: tokenizers.Tokenizer, vocabulary: dict[str, int]) -> Literal["bpe", "char", "external"]:
    if backend.normalizer is not None or not isinstance(backend.model, tokenizers.models.BPE):
        return "external"
    if backend.pre_tokenizer is None:
        return "char" if all(len(token) == 1 or token in _MARKERS for token in vocabulary) else "external"
    added = [token.content for _, token in sorted(backend.get_added_tokens_decoder().items())]
    pattern = _layout(backend.pre_tokenizer).get("pretokenizers", [{}])[0].get("pattern", {}).get("Regex")
    ours = [token for token in added if token not in (TURN_START, TURN_END)] == [
        PADDING,
        END_OF_TEXT,
    ] and pattern in (LLAMA3_SPLIT, QWEN35_SPLIT)
    return "bpe" if ours else "external"


def _layout(component: Any) -> dict[str, Any]:
    return json.loads(component.__getstate__())


def _read_backend(path: Path) -> tokenizers.Tokenizer:
    try:
        return tokenizers.Tokenizer.from_str(path.read_text("utf-8-sig"))
    except Exception as error:  # `tokenizers` raises nothing narrower.
        raise OvernightError(
            f"{path} cannot be read as a tokenizer: {error}", "Give a tokenizer.json that `tokenizers` loads."
        ) from None


def _locate(name: str) -> tuple[Path, Callable[[str], Path | None]]:
    """Return the tokenizer's file, and a way to find the files beside it."""
    path = Path(name).expanduser()
    if path.exists():
        path = path / "tokenizer.json" if path.is_dir() else path
        return path, _finder(path.parent)

    from overnight.data.sources import hub

    found = hub.model_file(name, "tokenizer.json")
    if found is None:
        raise OvernightError(f"{name} has no tokenizer.json.", "Name a model that has one.")
    return found, lambda other: hub.model_file(name, other)


def _finder(folder: Path) -> Callable[[str], Path | None]:
    return lambda name: folder / name if (folder / name).is_file() else None


def _read_config(path: Path | None) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path else {}
    except (ValueError, TypeError) as error:
        raise OvernightError(f"{path} is not a JSON object: {error}", "Correct or remove it.") from None


def _configured_template(tokenizer: Tokenizer, find: Callable[[str], Path | None]) -> Template | None:
    config, file = _read_config(find("tokenizer_config.json")), find("chat_template.jinja")
    source = file.read_text("utf-8") if file else config.get("chat_template")
    if isinstance(source, list):  # Several, each with a name.
        source = next((each.get("template") for each in source if each.get("name") == "default"), None)
    if not (source and isinstance(source, str)):
        return None
    named = {
        name: token.get("content") if isinstance(token, dict) else token
        for name, token in (_read_config(find("special_tokens_map.json")) | config).items()
        if name.endswith("_token")
    }
    stated = _read_config(find("generation_config.json")).get("eos_token_id")
    ends = [tokenizer.eot_id, *(stated if isinstance(stated, list) else [stated])]
    return Template(
        source,
        {name: token for name, token in named.items() if isinstance(token, str)},
        tuple(dict.fromkeys(end for end in ends if isinstance(end, int) and 0 <= end < tokenizer.vocab_size)),
    )


def _configured_end(backend: tokenizers.Tokenizer, find: Callable[[str], Path | None]) -> int | None:
    for config in map(_read_config, map(find, _CONFIG_FILES)):
        end = config.get("eos_token") or config.get("eos_token_id")
        end = end[0] if isinstance(end, list) and end else end
        end = end.get("content") if isinstance(end, dict) else end
        end = backend.token_to_id(end) if isinstance(end, str) else end
        if isinstance(end, int) and 0 <= end < backend.get_vocab_size():
            return end
    return next((end for end in map(backend.token_to_id, _USUAL_END_TOKENS) if end is not None), None)


# tokenizer.json has no field for an end token or a chat template, and `tokenizers` refuses unknown ones. So
# ours are listed among the special tokens of a post-processing template, which never puts them to use.


def _templates(processor: dict[str, Any] | None) -> list[dict[str, Any]]:
    steps = processor.get("processors", [processor]) if processor else []
    return [step for step in steps if step["type"] == "TemplateProcessing"]


def _read_mark(backend: tokenizers.Tokenizer, name: str) -> dict[str, Any] | None:
    templates = _templates(None if backend.post_processor is None else _layout(backend.post_processor))
    return templates[0]["special_tokens"].get(name) if templates else None


def _marked_end(backend: tokenizers.Tokenizer) -> int | None:
    return mark["ids"][0] if (mark := _read_mark(backend, _END_MARK)) else None


def _marked_template(backend: tokenizers.Tokenizer) -> Template | None:
    if not (mark := _read_mark(backend, _CHAT_MARK)):
        return None
    fields = json.loads(mark["tokens"][0])
    return Template(**fields | {"eos_ids": tuple(fields["eos_ids"])})


def _mark(backend: tokenizers.Tokenizer, name: str, number: int | None, text: str | None) -> None:
    # The processor is read as part of an empty tokenizer, since a large vocabulary takes a second to read.
    layout = json.loads(tokenizers.Tokenizer(tokenizers.models.BPE()).to_str())
    processor = layout["post_processor"] = backend.post_processor and _layout(backend.post_processor)
    if not _templates(processor):
        steps = processor.get("processors", [processor]) if processor else []
        unchanged = _layout(tokenizers.processors.TemplateProcessing(single="$A", pair="$A:0 $B:1"))
        processor = layout["post_processor"] = {"type": "Sequence", "processors": [*steps, unchanged]}
    _templates(processor)[0]["special_tokens"][name] = {"id": name, "ids": [number], "tokens": [text]}
    backend.post_processor = tokenizers.Tokenizer.from_str(json.dumps(layout)).post_processor
