"""What a run inherits from the model that it starts from, and the settings that would contradict it."""

import dataclasses
from dataclasses import dataclass

from overnight.config import DataSettings, ModelSettings, Settings, as_flags
from overnight.data.cache.document_types import document_type
from overnight.data.sources.conversations import mostly_conversations
from overnight.data.tokenizer import Tokenizer
from overnight.errors import OvernightError, shell_command
from overnight.planning.sizes import SIZE_SETTINGS, longest_context, models_to_try
from overnight.reporter import Reporter
from overnight.run import BaseRecord
from overnight.setup.components import components_of
from overnight.setup.mixture import Mixture
from overnight.setup.ollama_route import tell_route_to_ollama
from overnight.setup.open_component import prepared_cache
from overnight.training.datasets import dataset_class


@dataclass(frozen=True)
class Outline:
    """What is known of a model before its weights are read."""

    name: str
    """An absolute path, or a name on the Hub with its commit."""
    tokenizer: str
    recipe: str
    model: ModelSettings
    context: int
    record: BaseRecord


def with_base(asked: Settings, base: Outline, tokenizer: Tokenizer) -> Settings:
    """Return the settings with the base's tokenizer and architecture. Any that contradict those are refused."""
    _refuse_other_architecture(asked, base)
    _refuse_idle_settings(asked, base)
    data = _with_tokenizer(asked, base, tokenizer)
    model = base.model.replace(context=asked.model.context)
    if model.heads and model.width and model.width % (2 * model.heads):
        model = model.replace(heads=None, kv_heads=None)  # Here they serve only to estimate speed.
    return asked.replace(base=base.name, recipe=base.recipe, data=data, model=model)


def refuse_long_context(settings: Settings, base: Outline, packed: bool) -> None:
    """Our GPT can learn to read conversations that are longer than its pretraining's sequences."""
    if (settings.model.context or 0) > base.context and (base.record.foreign or not packed):
        raise OvernightError(
            f"model.context={settings.model.context} is longer than the {base.context} of {base.name}.",
            "Give a shorter one, or leave it out.",
        )


def inherit(asked: Settings, base: Outline, reporter: Reporter) -> Settings:
    """Return the settings with all that they take from the base, and with the context that suits their text."""
    tokenizer = Tokenizer.named(base.tokenizer)
    settings = with_base(asked, base, tokenizer)
    if base.record.foreign:
        tell_route_to_ollama(base.name, tokenizer, reporter)
    data, model = settings.data, settings.model
    mixture = open_for_base(settings, tokenizer, reporter)
    packed = dataset_class(mixture.settings.data).packed
    refuse_long_context(settings, base, packed)
    if packed:  # The context of conversations is chosen once they have been measured.
        for cache in mixture.prepared:
            if (
                document_type(cache.settings).uses_template
                and cache.tokenizer.require_chat().source != tokenizer.for_chat().require_chat().source
            ):
                raise OvernightError(
                    f"The cache {cache.path} was made with another chat template than that of {base.name}.",
                    f"Give the conversations themselves, or prepare them with --tokenizer {base.tokenizer}.",
                )
        return settings.replace(data=data.replace(conversations=mixture.settings.data.conversations))
    if model.context is not None:
        return settings
    text, context = mixture.text(), base.context
    if base.record.foreign:
        # Many models allow far longer sequences than are worth training on.
        context = min(context, models_to_try(settings, text, bigram_init=False, on_gpu=True)[0].context)
    elif (tokens := text.tokens(tokenizer.vocab_size)) < 2 * context:
        context = min(context, longest_context(tokens))
    return settings.replace(model=model.replace(context=context))


def _refuse_other_architecture(asked: Settings, base: Outline) -> None:
    fixed = []
    for key, value in asked.model:
        inherited = getattr(base.model, key)
        if key == "context" or key not in asked.model.model_fields_set or value in (None, inherited):
            continue
        if key not in SIZE_SETTINGS and base.record.foreign:
            raise OvernightError(
                f"model.{key} is a switch of our own GPT, and {base.name} is a `transformers` model.",
                "Leave it out, or train a new model without --from.",
            )
        if inherited is not None or not base.record.foreign:
            fixed.append(f"model.{key}")
    if "recipe" in asked.model_fields_set and asked.recipe != base.recipe:
        fixed.append("--recipe")
    if asked.data.vocab_size is not None:
        fixed.append("data.vocab_size")
    if fixed or asked.preset:
        raise OvernightError(
            f"--from keeps the architecture and tokenizer of {base.name},"
            f" which {'a preset' if asked.preset else fixed[0]} would change.",
            "Leave it out, or train a new model without --from.",
        )


def _refuse_idle_settings(asked: Settings, base: Outline) -> None:
    training = asked.training
    refuse_hf_dropout(asked, base.record)
    if training.trained_layers and (
        not base.record.foreign or training.trained_layers > (base.model.layers or 0)
    ):
        raise OvernightError(
            f"training.trained_layers is for a `transformers` model with that many blocks, and {base.name} is none.",
            "Leave it out.",
        )
    if training.tokens_per_parameter:
        raise OvernightError(
            "training.tokens_per_parameter sizes a new model.",
            "With --from, give a budget such as --epochs 2.",
        )
    if training.lora and (training.embedding_learning_rate or training.head_learning_rate):
        raise OvernightError(
            "With --lora there is one learning rate: the embedding and the head are frozen.",
            "Set training.learning_rate alone.",
        )
    if training.head_learning_rate and base.record.tied_embeddings:
        raise OvernightError(
            f"The embedding and head of {base.name} are tied, so they have one learning rate.",
            "Set training.embedding_learning_rate instead.",
        )


def refuse_hf_dropout(settings: Settings, base: BaseRecord | None) -> None:
    if settings.training.dropout and base and base.foreign:
        raise OvernightError(
            "A `transformers` model is trained without dropout.", "Leave out training.dropout."
        )


def _with_tokenizer(asked: Settings, base: Outline, tokenizer: Tokenizer) -> DataSettings:
    data, components = asked.data, components_of(asked.replace(data=asked.data.replace(tokenizer=None)))
    if data.tokenizer and (
        data.tokenizer.strip().lower() in ("bpe", "char")
        or Tokenizer.named(data.tokenizer).to_json() != tokenizer.to_json()
    ):
        raise OvernightError(f"--from keeps the tokenizer of {base.name}.", "Leave out --tokenizer.")
    for component in components:
        prepared = prepared_cache(component.data)
        if prepared and not prepared.tokenizer.encodes_like(tokenizer):
            raise OvernightError(
                f"The cache {prepared.path} was made with another tokenizer than that of {base.name}.",
                f"Give the text itself, or prepare it with --tokenizer {base.tokenizer}.",
            )
    all_prepared = all(component.is_prepared for component in components if component.weight)
    return data.replace(tokenizer=None if all_prepared else base.tokenizer)


def open_for_base(settings: Settings, tokenizer: Tokenizer, reporter: Reporter) -> Mixture:
    """Open the sources. For a chat model, those that can be read both as text and as conversations are the latter."""
    mixture = Mixture(settings, reporter)
    if not is_chat_model(tokenizer) or not all(
        not each.prepared and mostly_conversations(each.corpus.sources, each.absolute, reporter)
        for each in mixture.own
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
            f"{remedy}\nTo train on the bare text: {command} --as-text",
        ) from None


def is_chat_model(tokenizer: Tokenizer) -> bool:
    """Some bases, such as Qwen's, come with their instruct model's template, and do not stop at its end token."""
    return (chat := tokenizer.chat) is not None and set(chat.end_ids) == set(chat.template.eos_ids)


def with_markers(record: BaseRecord, tokenizer: Tokenizer) -> BaseRecord:
    """Record the markers that a base with this tokenizer has never been trained on."""
    if is_chat_model(tokenizer):
        return record
    tuned = tokenizer.for_chat()
    assert tuned.chat
    exchange = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "a"}]
    added = tuned.backend.get_added_tokens_decoder()
    used = set(tuned.chat.training_ids([exchange])[0].ids.tolist()) & added.keys() - set(tuned.bos_ids)
    return dataclasses.replace(record, marker_rows=sorted(used), new_markers=tokenizer.chat is None)
