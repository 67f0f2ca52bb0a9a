"""Open a request: look at its text and its base, and gather the facts that planning needs.

`plan`, `train`, `sweep` and a rental all begin here. Nothing here writes to a run's folder.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from overnight.config import Settings
from overnight.data.cache import TOKENIZER, TokenCache
from overnight.data.sources.corpus import read_documents, with_remote_kind
from overnight.errors import OvernightError
from overnight.planning.facts import USUAL_BYTES_PER_TOKEN, Facts
from overnight.planning.speed import FASTEST, Machine
from overnight.planning.stages import Stage, plan_stages, stage_requests
from overnight.reporter import Reporter, SilentReporter
from overnight.run import BaseRecord
from overnight.setup.components import with_unfolded
from overnight.setup.documents import OpenDocuments, makes_assistant, open_documents
from overnight.setup.inheritance import Outline, inherit
from overnight.setup.mixture import Mixture
from overnight.training.datasets import dataset_class

_DECIDING_SHARE = 0.1


@dataclass(frozen=True)
class OpenRequest:
    settings: Settings
    base: BaseRecord | None
    mixture: Mixture
    later: "Sequence[OpenRequest]"

    @property
    def name(self) -> str:
        return self.mixture.name

    @property
    def facts(self) -> Facts:
        """The facts, with the text's tokens estimated from its bytes."""
        mixture, text = self.mixture, self.mixture.text()
        in_epochs = math.ceil((self.settings.budget.epochs or 1) * text.bytes / USUAL_BYTES_PER_TOKEN)
        downloads = partial(mixture.download_bytes, in_epochs=in_epochs) if mixture.unprepared else None
        later = [opened.facts for opened in self.later]
        return Facts(self.settings, text, self.base, downloads, mixture.streamed, later, mixture.texts())

    def measured(self, caches: Sequence[TokenCache]) -> Facts:
        """Return the facts once the text is prepared: its tokens counted, and the context that it needs."""
        settings = _with_fitting_context(self.settings, caches, self.base)
        # A source with a small share must not decide for the others.
        shares = (each.weight for each in self.mixture.components)
        main = [cache for cache, share in zip(caches, shares, strict=False) if share >= _DECIDING_SHARE]
        is_faq = dataset_class(settings.data).is_faq(main)
        if settings.base and settings.training.memorize is None:
            settings = settings.replace(training=settings.training.replace(memorize=is_faq))
        context = settings.model.context
        text, sources = self.mixture.text(caches, context), self.mixture.texts(caches, context)
        return dataclasses.replace(self.facts, settings=settings, text=text, sources=sources, is_faq=is_faq)

    def first_plan(self, machine: Machine = FASTEST) -> list[Stage]:
        """Plan from the estimates. Without a machine, this refuses only what none could do."""
        return plan_stages(self.facts, machine, self.settings.budget.time or 0)

    def counted(self, machine: Machine = FASTEST, scratch: Path | None = None) -> Facts:
        """Return the facts that `train` would measure, if the text is small and at hand.

        The caches are thrown away, unless several requests share them in `scratch`.
        """
        if not self.mixture.is_quick_to_prepare:
            return self.facts
        if scratch is None:
            with TemporaryDirectory() as folder:
                return self.counted(machine, Path(folder))
        stages = self.first_plan(machine)
        caches = self.mixture.caches_in(scratch, stages[0].plan)
        facts, seconds = self.measured(caches), self.settings.budget.time
        if not self.later:
            return facts
        if seconds is None:  # `train` divides the budget before it has counted.
            shares = [stage.share for stage in stages[1:]]
            facts = dataclasses.replace(facts, settings=facts.settings.with_later("share", shares))
        first, *rest = plan_stages(facts, machine, seconds or 0)
        model, later = first.plan.config.model, list(facts.later)
        own = BaseRecord(False, model.parameters, model.vocab_size, context=model.context)
        for number, opened in enumerate(self.later):
            if opened.mixture.is_quick_to_prepare:
                data = opened.settings.data.replace(tokenizer=str(caches[0].path / TOKENIZER))
                base = self.base if self.base and self.base.foreign else own
                again = reopen(opened.settings.replace(data=data), base, SilentReporter())
                later[number] = again.measured(again.mixture.caches_in(scratch, rest[number].plan))
        return dataclasses.replace(facts, later=later)


def open_request(asked: Settings, outline: Outline | None, reporter: Reporter) -> OpenRequest | OpenDocuments:
    """Open a new request. Its settings then name the text from any folder, and hold what it inherits from a base."""
    asked, base = with_unfolded(asked), None
    if outline:
        if makes_assistant(asked, outline, reporter):
            return open_documents(asked, outline, reporter)
        asked = inherit(asked.replace(data=with_remote_kind(asked.data, reporter)), outline, reporter)
        base = dataclasses.replace(outline.record, context=outline.context)
    mixture = Mixture.requested(asked, reporter)
    dataset_class(mixture.settings.data).check_request(mixture.settings)
    mixture.warn_of_skipped_files()
    settings, later = open_later(mixture.settings, base, reporter) if asked.later else (mixture.settings, [])
    return OpenRequest(settings, base, mixture, later)


def reopen(settings: Settings, base: BaseRecord | None, reporter: Reporter) -> OpenRequest:
    """Open the request that a run's folder records, which was checked when it was new."""
    later = [reopen(each, base, reporter) for each in list(stage_requests(settings).values())[1:]]
    return OpenRequest(settings, base, Mixture(settings, reporter), later)


def open_later(
    settings: Settings, base: BaseRecord | None, reporter: Reporter
) -> tuple[Settings, list[OpenRequest]]:
    """Check the later stages' text now, and not after a night of pretraining. The settings then pin its paths."""
    flag = " or ".join(f"--{name}" for name in settings.later)
    if settings.data.conversations:
        raise OvernightError(
            f"With {flag}, SOURCE is the text to pretrain on.", "Give conversations to --chat alone."
        )
    if not settings.budget.given or settings.budget.steps == 1:
        raise OvernightError(
            f"{flag} needs a budget to divide.", "Give one such as --time 8h or --tokens 100M."
        )
    if settings.data.tokenizer == "char":
        raise OvernightError(
            f"A char tokenizer may lack the letters of {flag}.", "Leave out --tokenizer char."
        )
    try:
        later = [reopen(each, base, reporter) for each in list(stage_requests(settings).values())[1:]]
    except OvernightError as error:
        if "--encoding" not in error.remedy:
            raise
        raise OvernightError(
            error.cause, "Name the encoding of --chat's files: --conversations --encoding cp1252"
        ) from None
    for opened in (opened for stage in later for opened in stage.mixture.open_components):
        if opened.prepared:
            raise OvernightError(
                f"{flag} needs the tokenizer that this run has yet to make.", "Give the files, not a cache."
            )
        if not opened.corpus.remote:
            for _ in read_documents(opened.corpus, reporter):
                pass
    return settings.with_later("sources", [stage.mixture.settings.data.sources for stage in later]), later


def _with_fitting_context(
    request: Settings, caches: Sequence[TokenCache], base: BaseRecord | None
) -> Settings:
    """Choose the context that the data asks for, unless one is given."""
    context = None if request.model.context else dataset_class(request.data).fitting_context(caches, base)
    if context is None:
        return request
    if batch := request.training.batch_tokens:
        context = next(length for length in range(min(context, batch), 0, -1) if batch % length == 0)
    return request.replace(model=request.model.replace(context=context))
