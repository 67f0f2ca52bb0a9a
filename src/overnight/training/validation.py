"""Held-out scores and samples during a run, at a cost of about a twentieth of it."""

import math
import statistics
import time

import torch

from overnight.data.documents import first_bytes
from overnight.evaluation.text import PackedText, TextScore
from overnight.models.generation import Continuation, Sampling
from overnight.models.loading import LoadedModel
from overnight.planning.constants import COST_OF_SCORING
from overnight.training.budget import TrainState
from overnight.training.job import Job
from overnight.training.learner import Learner

_SAMPLE_TOKENS = 32
_SCORED_TOKENS_A_TRAINED_ONE = 0.032 / COST_OF_SCORING  # The samples take the rest of the 5%.
_FEWEST_BYTES = 8000


class Validator:
    def __init__(self, job: Job, position: TrainState) -> None:
        cache, replay, training, expected_tokens = (
            job.cache,
            job.replay,
            job.settings.training,
            job.expected_tokens,
        )
        assert training.batch_tokens is not None
        self._tokenizer, self._training, self._ranks = cache.tokenizer, training, job.ranks
        self._position, self._epochs_a_step = position, training.batch_tokens / cache.train_tokens
        self.intervals = min(max(2, round(math.sqrt(expected_tokens / training.batch_tokens) / 6)), 40)
        model = job.settings.model
        # Scores take the whole softmax, even where training samples it.
        cheapness = min(
            1.0, 1.5 * model.matrix_parameters(training.softmax_samples) / model.matrix_parameters()
        )
        affordable = (
            cheapness
            * expected_tokens
            * _SCORED_TOKENS_A_TRAINED_ONE
            * cache.bytes_per_token
            / (self.intervals + 1)
        )
        position.interim_bytes = position.interim_bytes or max(_FEWEST_BYTES, int(affordable))
        documents = list(first_bytes(cache.validation_documents(), training.valid_bytes))
        self._whole = PackedText(documents, cache.tokenizer)
        self._part = PackedText(first_bytes(documents, position.interim_bytes), cache.tokenizer)
        general = first_bytes(replay.validation_documents(), training.valid_bytes) if replay else None
        self._general = None if general is None else PackedText(general, cache.tokenizer)
        self._closings: list[float] = []

    @property
    def closing_seconds(self) -> float:
        """What one more interim evaluation and the final one are expected to take."""
        # Scaled up from a short score, one hiccup would end the run early by many times its length.
        return statistics.median_low(self._closings[-3:] or [0.0])

    def due(self, progress: float) -> bool:
        """Whether the coming step is the first, ends an interval, or ends epoch 4, 8, 16 and so on.

        With little text, the best weights can come long before the first interval ends.
        """
        position = self._position
        intervals = [int(at * self.intervals + 1e-9) for at in (position.progress, progress)]
        doublings = [
            int(step * self._epochs_a_step / 4).bit_length() for step in (position.step, position.step + 1)
        ]
        # A resumed time budget has to measure again what its last evaluation will take.
        unmeasured = position.budget.time is not None and not self.closing_seconds
        return (
            position.progress == 0 or unmeasured or intervals[1] > intervals[0] or doublings[1] > doublings[0]
        )

    def interim(self, learner: Learner) -> tuple[TextScore, str]:
        return self._evaluate(learner, self._part, _SAMPLE_TOKENS)

    def final(self, learner: Learner) -> tuple[TextScore, str]:
        return self._evaluate(learner, self._whole, 3 * _SAMPLE_TOKENS)

    def own_bits(self, learner: Learner) -> float:
        """Bits a byte, on the text of the final score."""
        with learner.engine.inference():
            return self._score(learner, self._whole).bits_per_byte

    def general_bits(self, learner: Learner) -> float | None:
        """Bits a byte, on the held-out part of the text that is replayed."""
        if self._general is None:
            return None
        with learner.engine.inference():
            return self._score(learner, self._general).bits_per_byte

    def _score(self, learner: Learner, text: PackedText) -> TextScore:
        model = LoadedModel(learner.network, self._tokenizer, learner.device)
        share = text.nats(model, self._ranks.rank, self._ranks.world_size)
        return text.score(self._ranks.all_reduce_sum(torch.tensor(share, dtype=torch.float64)).item())

    def _evaluate(self, learner: Learner, text: PackedText, sample_tokens: int) -> tuple[TextScore, str]:
        model = LoadedModel(learner.network, self._tokenizer, learner.device)
        started = time.perf_counter()
        with learner.engine.inference():
            score = self._score(learner, text)
            scored = time.perf_counter()
            sample = ""
            # A sharded model runs only if every rank runs it. The seed makes them all write the same.
            if math.isfinite(score.nats) and (self._ranks.is_main or learner.engine.sharded):
                sampling = Sampling(sample_tokens, seed=self._training.seed)
                sample = "".join(Continuation(model, self._training.prompt, sampling))
        final_tokens = self._whole.tokens + (self._general.tokens if self._general else 0)
        scoring = (scored - started) * (1 + final_tokens / text.tokens)
        self._closings.append(scoring + 4 * (time.perf_counter() - scored))
        return score, sample
