"""What is particular to setting up a run on conversations: its context, its markers, and what it says first."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from overnight.config import RunConfig, Settings
from overnight.data.cache import TokenCache
from overnight.data.loader.packing import ConversationStream, conversation_spans
from overnight.data.sources.conversations import mostly_conversations
from overnight.data.tokenizer import Tokenizer
from overnight.errors import OvernightError, shell_command
from overnight.planning.constants import CHAT_CONTEXT_RANGE, CONVERSATIONS_THAT_FIT, USUAL_CHAT_CONTEXT
from overnight.planning.fine_tuning import text_words
from overnight.planning.sizes import longest_context
from overnight.reporter import Reporter
from overnight.run import BaseRecord
from overnight.setup.mixture import Mixture
from overnight.units import format_amount

USUAL_CHAT_BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SHOWN_CHARACTERS, _SHOWN_PARTS = 400, 6
_MOST_EPOCHS = 30


def open_for_base(settings: Settings, tokenizer: Tokenizer, reporter: Reporter) -> Mixture:
    """Open the sources. For a chat model, those that can be read both as text and as conversations are the latter."""
    mixture = Mixture(settings, reporter)
    if not _is_chat_model(tokenizer) or not all(
        not each.prepared and mostly_conversations(each.corpus.sources, each.absolute, reporter)
        for _, each in mixture.own
    ):
        return mixture
    try:
        return Mixture(settings.replace(data=settings.data.replace(conversations=True)), reporter)
    except OvernightError as error:
        command = shell_command(
            "overnight", "train", *text_words(settings.data), "--from", str(settings.base)
        )
        remedy = error.remedy
        if "--assistant" in str(error):
            remedy = f"To imitate one of them: {command} --assistant NAME"
        raise OvernightError(
            f"{settings.base} is a chat model, so it is tuned on conversations. {error.cause}",
            f"{remedy}\nTo train on the bare text: {command} --set data.conversations=false",
        ) from None


def _is_chat_model(tokenizer: Tokenizer) -> bool:
    """Some bases, such as Qwen's, come with their instruct model's template, and do not stop at its end token."""
    return (chat := tokenizer.chat) is not None and set(chat.end_ids) == set(chat.template.eos_ids)


def with_fitting_context(
    request: Settings, caches: Sequence[TokenCache], base: BaseRecord | None
) -> Settings:
    """Choose a context that nearly every conversation fits, and that holds a few, so that they pack well."""
    if not request.data.conversations or request.model.context:
        return request
    lengths = np.concatenate([conversation_spans(each)[1] for each in caches if each.settings.conversations])
    (shortest, longest), median = CHAT_CONTEXT_RANGE, float(np.median(lengths))
    roomy = max(shortest, 4 * median)
    if base and base.context and base.foreign:
        longest = min(base.context, longest)
    else:  # Our GPT keeps the context that it is tuned with, and can learn a longer one.
        own = (base.context if base else None) or 0
        needed = min(longest, _power_of_two_above(median))
        longest, roomy = max(own, USUAL_CHAT_CONTEXT, needed), max(own, roomy)
    roomy = min(roomy, max(shortest, longest_context(int(lengths.sum()))))
    wanted = max(roomy, float(np.quantile(lengths, CONVERSATIONS_THAT_FIT)))
    context = min(longest, _power_of_two_above(wanted))
    if batch := request.training.batch_tokens:
        context = next(length for length in range(min(context, batch), 0, -1) if batch % length == 0)
    return request.replace(model=request.model.replace(context=context))


def _power_of_two_above(length: float) -> int:
    return 2 ** math.ceil(math.log2(length))


def with_markers(record: BaseRecord, tokenizer: Tokenizer) -> BaseRecord:
    """Record the markers that a base with this tokenizer has never been trained on."""
    if _is_chat_model(tokenizer):
        return record
    tuned = tokenizer.for_chat()
    assert tuned.chat
    exchange = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "a"}]
    added = tuned.backend.get_added_tokens_decoder()
    used = set(tuned.chat.training_ids([exchange])[0].ids.tolist()) & added.keys() - set(tuned.bos_ids)
    return dataclasses.replace(record, marker_rows=sorted(used), new_markers=tokenizer.chat is None)


def first_conversation(cache: TokenCache) -> str:
    """Show it in the template's words, with what is learned in «guillemets», less the middle of long parts."""
    parts = cache.tokenizer.require_chat().training_text(cache.manifest.first_conversation or [])
    half, shown = _SHOWN_CHARACTERS // 2, []
    for number, part in enumerate(parts[:_SHOWN_PARTS]):
        if len(part) > _SHOWN_CHARACTERS + 40:
            part = f"{part[:half]} [... {len(part) - 2 * half:,} characters ...] {part[-half:]}"
        shown.append(f"«{part}»" if number % 2 else part)
    if more := len(parts[_SHOWN_PARTS + 1 :: 2]):
        shown.append(f"\n[... {format_amount(more, 'more answer')}]")
    return "The first conversation, with the loss on what is «marked»:\n" + "".join(shown).rstrip()


def describe_conversations(
    caches: Sequence[TokenCache], config: RunConfig, epochs: float, reporter: Reporter
) -> None:
    context = config.model.context
    reporter.info(first_conversation(caches[0]))
    for cache in caches:
        stream, name = ConversationStream(cache, context, 0), ", ".join(cache.settings.sources)
        packed = sum(len(row) for packing in stream.packings for row in packing.rows)
        reporter.info(
            f"Packed {format_amount(packed, 'conversation')} into"
            f" {format_amount(stream.sequences_per_epoch, 'sequence')}, with {stream.padding_share:.1%} padding."
        )
        cut, dropped = (sum(getattr(each, key) for each in stream.packings) for key in ("cut", "dropped"))
        if cut or dropped:
            reporter.warn(
                f"The context of {context:,} tokens is too short for {format_amount(cut + dropped, 'conversation')}"
                f" of {name}: {cut:,} cut at that length, and {dropped:,} dropped, whose first answer begins"
                " beyond it."
            )
    if config.base is None:
        words = [*text_words(config.data), "--from", USUAL_CHAT_BASE, "--epochs", "3"]
        reporter.warn(
            "A new model must learn the language itself from these conversations. A pretrained base would do"
            f" far better: {shell_command('overnight', 'train', *words)}"
        )
    elif epochs > _MOST_EPOCHS:
        reporter.warn(
            f"The budget covers these conversations about {epochs:,.0f} times, and the last weights are kept:"
            " the model will recite them, and forget much else. A few --epochs are usual."
        )
