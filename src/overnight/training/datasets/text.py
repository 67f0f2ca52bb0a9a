"""Plain text: documents end to end, with a loss on every token."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from overnight.config import RunConfig
from overnight.data.cache.document_types import TEXT
from overnight.data.documents import first_bytes
from overnight.data.loader.mixing import WeightedCache, mix
from overnight.data.loader.stream import SequenceStream
from overnight.data.tokenizer.pieces import labels
from overnight.errors import OvernightError
from overnight.planning.constants import EPOCHS_AS_GOOD_AS_FRESH
from overnight.training.datasets.dataset import Dataset

if TYPE_CHECKING:
    from overnight.evaluation.text import Scorer, ValidationSet
    from overnight.models.loading import LoadedModel

_SEQUENCES, _CONTEXT = 4, 8


class TextDataset(Dataset):
    documents = TEXT
    packed = False
    overfitting_advice = (
        "Add text. Failing that, use a smaller model, a smaller budget or more training.dropout."
    )

    def check(self, context: int) -> None:
        if self.cache.train_tokens <= context:
            raise OvernightError(
                f"There is too little text in {', '.join(self.cache.settings.sources)} to mix in:"
                f" {self.cache.train_tokens:,} tokens, which is less than one sequence.",
                "Give more text, or a shorter model.context.",
            )

    def epoch_tokens(self, context: int) -> int:
        return self.cache.train_tokens

    def stream(self, context: int, seed: int) -> SequenceStream:
        return SequenceStream(self.cache, context, seed)

    @classmethod
    def repetition_warning(cls, config: RunConfig, epochs: float, one_source_repeats: bool) -> str | None:
        if epochs <= EPOCHS_AS_GOOD_AS_FRESH or one_source_repeats:
            return None
        if (members := config.training.ensemble) > 1:
            return (
                f"The budget covers this text about {epochs:,.0f} times, so {members} models share its first half,"
                " and are then distilled into one. More text would help."
            )
        kept = "training ends early if the model begins to overfit"
        if config.data.valid_size == 0:
            kept = "the model may overfit, which nothing can show without validation text"
        return f"The budget covers this text about {epochs:,.0f} times, so {kept}. More text would help."

    @classmethod
    def preview(cls, sources: Sequence[WeightedCache]) -> dict[str, Any]:
        tokenizer = sources[0].cache.tokenizer
        context = min(_CONTEXT, *(each.cache.train_tokens - 1 for each in sources))
        stream = mix([SequenceStream(each.cache, context, seed=0) for each in sources], sources)
        rows, decode = stream.read(0, _SEQUENCES).tolist(), tokenizer.decode
        return {
            "batch_shape": [_SEQUENCES, context],
            "batch": [
                {
                    "inputs": row[:-1],
                    "targets": row[1:],
                    "input_text": decode(row[:-1]),
                    "target_text": decode(row[1:]),
                    "input_labels": labels(tokenizer, row[:-1]),
                    "target_labels": labels(tokenizer, row[1:]),
                }
                for row in rows
            ],
            "examples": [
                {"context": decode(rows[0][:end]), "next": decode([rows[0][end]])}
                for end in range(1, len(rows[0]))
            ],
        }

    def sample_prompts(self, prompt: str) -> list[str]:
        return [prompt]

    def validation(self, size: int, context: int) -> ValidationSet | None:
        from overnight.evaluation.text import PackedText

        documents = list(first_bytes(self.cache.validation_documents(), size))
        return PackedText(documents, self.cache.tokenizer) if documents else None

    @staticmethod
    def scorer(loaded: LoadedModel) -> Scorer:
        from overnight.evaluation.text import TextScorer

        return TextScorer(loaded)

    def sample(self, loaded: LoadedModel, prompts: list[str], tokens: int, config: RunConfig) -> str:
        from overnight.models.engine import Engine
        from overnight.models.generation import Continuation, Sampling

        return "".join(Continuation(Engine(loaded), prompts[0], Sampling(tokens, seed=config.training.seed)))
