"""A tokenizer as a GGUF file holds it.

llama.cpp's converter knows tokenizers by a checksum, and so refuses every one that is freshly learned. The `gguf`
package's readers give SentencePiece's scores only from a tokenizer.model, which many folders lack.
"""

import re
from typing import Any

from overnight.data.tokenizer.chat import CHATML, CHATML_WITH_TAGS, ChatTemplate
from overnight.data.tokenizer.splits import SPACE_MARK, known_split
from overnight.export.system_prompt import with_system
from overnight.models.gguf_support import check_tokenizer
from overnight.models.loading import LoadedModel


def add_vocabulary(gguf: Any, writer: Any, loaded: LoadedModel, size: int, system: str | None) -> None:
    tokenizer, layout = loaded.tokenizer, check_tokenizer(loaded.tokenizer)
    # An embedding may have more rows than there are tokens.
    found = [tokenizer.backend.id_to_token(index) for index in range(size)]
    kinds = ["NORMAL" if token else "UNUSED" for token in found]
    tokens = [token or f"[PAD{index}]" for index, token in enumerate(found)]
    added = [token for token in layout["added_tokens"] if token["id"] < size]
    for token in added:
        kinds[token["id"]] = "CONTROL" if token["special"] else "USER_DEFINED"
    if split := known_split(layout):
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(split)
        writer.add_token_merges([" ".join(pair) for pair in layout["model"]["merges"]])
    else:
        _add_sentencepiece(writer, layout["model"], added, tokens, kinds)
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType[kind] for kind in kinds])
    # llama.cpp gives a template this token as `bos_token`, whether or not it also adds it.
    named = tokenizer.chat.template.variables.get("bos_token") if tokenizer.chat else None
    starts = [*loaded.model.bos_ids, tokenizer.backend.token_to_id(named or ""), tokenizer.start_id]
    writer.add_bos_token_id(next(start for start in starts if start is not None))
    writer.add_add_bos_token(adds_start_token(loaded))
    if tokenizer.chat:
        _add_chat(writer, loaded, tokenizer.chat, system)
    else:
        writer.add_eos_token_id(tokenizer.eot_id)


def adds_start_token(loaded: LoadedModel) -> bool:
    """Tell whether prompts begin with the tokenizer's start token. A chat model's do only if its template writes it."""
    start, tokenizer = list(loaded.model.bos_ids), loaded.tokenizer
    if start and tokenizer.answers:
        return tokenizer.require_chat().prompt_ids([{"role": "user", "content": "a"}])[: len(start)] == start
    return bool(start)


def _add_sentencepiece(
    writer: Any, model: dict[str, Any], added: list[dict[str, Any]], tokens: list[str], kinds: list[str]
) -> None:
    """SentencePiece first joins the pair whose token has the highest score, which is the order of the merges."""
    ranks: dict[str, int] = {}
    for left, right in model["merges"]:
        ranks.setdefault(left + right, len(ranks))
    writer.add_tokenizer_model("llama")
    writer.add_tokenizer_pre("default")
    writer.add_add_space_prefix(False)
    writer.add_token_scores([-float(ranks.get(token, len(ranks))) for token in tokens])
    for index, token in enumerate(tokens):
        if re.fullmatch("<0x[0-9A-F]{2}>", token):
            kinds[index] = "BYTE"
        elif token == model["unk_token"]:
            writer.add_unk_token_id(index)
    ordinary = set("".join(token for token, kind in zip(tokens, kinds, strict=True) if kind == "NORMAL"))
    for entry in (each for each in added if not each["special"]):
        index, text = entry["id"], entry["content"]
        if SPACE_MARK in text and entry["normalized"]:
            tokens[index] = text.replace(SPACE_MARK, " ")  # llama.cpp looks for it before it marks spaces.
        elif SPACE_MARK in text or (
            text.isspace() and (text in ranks or len(text) == 1) and text[0] not in ordinary
        ):
            # Merges make these as well. Of added tokens, Ollama takes the first that fits, and not the longest.
            kinds[index] = "NORMAL"


def _add_chat(writer: Any, loaded: LoadedModel, chat: ChatTemplate, system: str | None) -> None:
    # Ollama knows ChatML by its spelling, which the tags for `transformers` would spoil.
    writer.add_chat_template(with_system(chat.source.replace(CHATML_WITH_TAGS, CHATML), system))
    # llama.cpp stops at three tokens, and gives a template the first of them as `eos_token`.
    ends = chat.end_ids if loaded.tokenizer.answers else (*chat.template.eos_ids, *chat.end_ids)
    spelled = chat.template.variables.get("eos_token") if "eos_token" in chat.source else None
    eos = loaded.tokenizer.backend.token_to_id(spelled) if spelled else ends[0]
    writer.add_eos_token_id(eos)
    writer.add_eot_token_id(ends[0])
    if others := [end for end in ends[1:] if end != eos]:
        writer.add_eom_token_id(others[0])
