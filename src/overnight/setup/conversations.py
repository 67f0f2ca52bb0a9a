"""What is particular to setting up a run on conversations: its sources, its context and its markers."""

import dataclasses
from collections.abc import Sequence

from overnight.config import Settings, as_flags
from overnight.data.cache import TokenCache
from overnight.data.sources.conversations import mostly_conversations
from overnight.data.tokenizer import Tokenizer
from overnight.errors import OvernightError, shell_command
from overnight.reporter import Reporter
from overnight.run import BaseRecord
from overnight.setup.mixture import Mixture
from overnight.training.datasets import dataset_class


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
            "overnight", "train", *as_flags(settings.data.reading), "--from", str(settings.base)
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
    """Choose the context that the data asks for, unless one is given."""
    context = None if request.model.context else dataset_class(request.data).fitting_context(caches, base)
    if context is None:
        return request
    if batch := request.training.batch_tokens:
        context = next(length for length in range(min(context, batch), 0, -1) if batch % length == 0)
    return request.replace(model=request.model.replace(context=context))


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
