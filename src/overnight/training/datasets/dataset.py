"""The interface that each kind of training data implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from overnight.config import RunConfig, Settings
from overnight.data.cache import TokenCache
from overnight.data.cache.document_types import CONVERSATIONS, PREFERENCES, DocumentType
from overnight.data.loader.mixing import Stream, WeightedCache, first_tokens
from overnight.errors import OvernightError
from overnight.reporter import Reporter
from overnight.run import BaseRecord

if TYPE_CHECKING:
    from overnight.evaluation.preferences import ScoredPairs
    from overnight.evaluation.text import Scorer, ValidationSet
    from overnight.models.device import Device
    from overnight.models.loading import LoadedModel
    from overnight.training.dataloader import Batch
    from overnight.training.losses import Loss


class Dataset(ABC):
    """A dataset reads one token cache. A run's own sources are all of one class, which decides for the run.

    `plan` and `prepare` never load torch, so the methods from `batch` on import it only when they are called.
    """

    documents: ClassVar[DocumentType]
    """How the cache stores its documents."""
    packed: ClassVar[bool]
    """Whether sequences hold whole examples, which do not attend to each other, and padding."""
    overfitting_advice: ClassVar[str]
    sample_tokens: ClassVar[int] = 96

    def __init__(self, cache: TokenCache) -> None:
        self.cache = cache

    @classmethod
    def check_request(cls, settings: Settings) -> None:
        """Refuse settings that do not go with this kind of data."""
        for name, kind in ("dpo_beta", PREFERENCES), ("memorize", CONVERSATIONS):
            if getattr(settings.training, name) is not None and kind is not cls.documents:
                raise OvernightError(
                    f"training.{name} is for {kind.name}, not for {cls.documents.name}.", "Leave it out."
                )

    @classmethod
    def keeps_best_weights(cls, config: RunConfig) -> bool:
        """Tell whether a run that overfits goes back to the weights that scored best."""
        return True

    @classmethod
    def is_faq(cls, caches: Sequence[TokenCache]) -> bool | None:
        """Tell whether the data is for learning by heart, or return None if its kind never is."""
        return None

    @classmethod
    def fitting_context(cls, caches: Sequence[TokenCache], base: BaseRecord | None) -> int | None:
        """Return the context that the data asks for, or None to leave that to the planner."""
        return None

    def check(self, context: int) -> None:  # noqa: B027 (not every dataset has something to refuse)
        """Refuse a cache that cannot fill a sequence, before the run records anything."""

    @abstractmethod
    def epoch_tokens(self, context: int) -> int:
        """Return the tokens that one pass trains on, with any padding."""

    @abstractmethod
    def stream(self, context: int, seed: int) -> Stream:
        """Return the training sequences, as a pure function of their number."""

    @classmethod  # noqa: B027
    def describe(cls, caches: Sequence[TokenCache], config: RunConfig, reporter: Reporter) -> None:
        """Say what else a user should know of the data before the first step."""

    @classmethod
    @abstractmethod
    def repetition_warning(cls, config: RunConfig, epochs: float, one_source_repeats: bool) -> str | None:
        """Return what so many epochs will do, unless the warning that one source repeats has said it."""

    @classmethod
    @abstractmethod
    def preview(cls, sources: Sequence[WeightedCache]) -> dict[str, Any]:
        """Return what `inspect` shows of the data as the model sees it."""

    @abstractmethod
    def sample_prompts(self, prompt: str) -> list[Any]:
        """Return what `sample` starts from, given `training.prompt`."""

    @classmethod
    def examples_to_recall(cls, caches: Sequence[TokenCache], context: int) -> list[np.ndarray]:
        """Return the training examples that the finished model is asked to give back."""
        return []

    def batch(self, batch: Batch) -> Batch:
        """Turn the stream's tokens, once they are on the device, into what the model and the loss take."""
        return batch

    def loss(self, sources: Sequence[WeightedCache], config: RunConfig, device: Device) -> Loss:
        from overnight.training.losses import CrossEntropy
        from overnight.training.sampled_softmax import TOKENS_COUNTED, SampledSoftmax

        training = config.training
        if not training.softmax_samples:
            return CrossEntropy(training.z_loss)
        tokens, size = first_tokens(sources, TOKENS_COUNTED), self.cache.vocab_size
        return SampledSoftmax(
            tokens, size, training.softmax_samples, training.seed, device.where, training.z_loss
        )

    @abstractmethod
    def validation(self, size: int, context: int) -> ValidationSet | None:
        """Return about `size` bytes of the held-out data, or None if there is none."""

    def stand_in(self, config: RunConfig) -> ScoredPairs | None:
        """Return the training pairs that are ranked before and after a run that holds none out."""
        return None

    @staticmethod
    @abstractmethod
    def scorer(loaded: LoadedModel) -> Scorer:
        """Return what scores any amount of such data, for `eval`."""

    @abstractmethod
    def sample(self, loaded: LoadedModel, prompts: list[Any], tokens: int, config: RunConfig) -> str:
        """Return up to `tokens` for each prompt, as they are shown after `training.prompt`."""
