"""Validation scores and samples during a run, at a cost of about a twentieth of it."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from overnight.config import RunConfig
from overnight.data.loader.mixing import WeightedCache
from overnight.evaluation.conversations import Recall
from overnight.evaluation.preferences import PairScore
from overnight.evaluation.quiz import quiz_tokens, wrong_answers
from overnight.evaluation.text import TextScore, ValidationSet
from overnight.models.engine import Engine
from overnight.models.interface import without_cudnn_attention
from overnight.models.loading import LoadedModel
from overnight.planning.constants import COST_OF_SCORING
from overnight.run.records import QuizQuestion, WrongAnswer
from overnight.training.datasets import open_dataset
from overnight.training.trainer import Trainer
from overnight.units import parse_duration

_INTERIM_SAMPLE_TOKENS = 32
_FEWEST_TOKENS_BETWEEN_SAMPLES = 1000  # A sample takes about as long as training on a tenth of these.
_SCORED_PER_TRAINED_TOKEN = 0.032 / COST_OF_SCORING  # The samples take the rest of the 5%.
_FEWEST_BYTES = 8000
# A first timing is repeated if it would take this share of a time budget, a second at the next share, and so on.
_SHARES_WORTH_RETIMING = (0.05, 0.25, 0.25)

Outcome = TypeVar("Outcome")


class Validator:
    """The evaluations during a run score its own text, and not what it replays. All ranks call alike."""

    def __init__(
        self,
        sources: Sequence[WeightedCache],
        config: RunConfig,
        tokens_to_train: int,
        quiz: Sequence[QuizQuestion] | None = None,
    ) -> None:
        training, caches = config.training, [source.cache for source in sources]
        self._config, self._tokenizer = config, caches[0].tokenizer
        self._shares = [source.weight for source in sources]
        self._epochs_per_step = max(
            training.batch_tokens * each.weight / each.cache.train_tokens for each in sources
        )
        self.texts = [self._text(source, sources) for source in sources]
        steps = max(0, tokens_to_train) / training.batch_tokens
        self._intervals = evaluations = min(max(2, round(math.sqrt(steps) / 6)), 40)
        if isinstance(training.eval_every, int):
            evaluations = round(steps / training.eval_every)
        elif training.eval_every and config.budget.time:
            evaluations = round(config.budget.time / parse_duration(training.eval_every))
        # Scores take the whole softmax, even where training samples it.
        trained, scored = (
            config.model.matrix_parameters(samples) for samples in (training.softmax_samples, 0)
        )
        tokens = min(1.0, 1.5 * trained / scored) * tokens_to_train * _SCORED_PER_TRAINED_TOKEN
        self.affordable_bytes = max(
            _FEWEST_BYTES, int(tokens * caches[0].bytes_per_token / (evaluations + 1))
        )
        self._dataset, own = open_dataset(caches[0]), [each.cache for each in sources if each.weight]
        self.recall = Recall(
            self._dataset.examples_to_recall(own, config.model.context) if quiz is None else [],
            max(1, tokens_to_train / 5) if config.budget.time else math.inf,
        )
        self.stand_in = None if any(self.texts) else self._dataset.stand_in(config)
        self._final_timings: list[float] = []
        self._warm: set[str] = set()
        self._final_sample_tokens = training.sample_tokens or self._dataset.sample_tokens
        self._interim_sample_tokens = min(_INTERIM_SAMPLE_TOKENS, math.ceil(self._final_sample_tokens / 2))
        # A brief fine-tuning has only its first and last samples. A time budget needs the others' timings.
        is_brief = tokens_to_train < _FEWEST_TOKENS_BETWEEN_SAMPLES * (evaluations + 1)
        self._samples_meanwhile = not (is_brief and config.base) or bool(config.budget.time)
        self._prompts, self._quiz = self._dataset.sample_prompts(training.prompt), quiz
        if quiz and not training.prompt:
            self._prompts = [[{"role": "user", "content": quiz[0].question}]]

    def _text(self, source: WeightedCache, sources: Sequence[WeightedCache]) -> ValidationSet | None:
        """Weighted sources have equal parts of `training.valid_bytes`. Text from --valid is scored once."""
        size = self._config.training.valid_bytes
        if source.weight and not self._config.data.valid:
            size = math.ceil(size / sum(each.weight > 0 for each in sources))
        elif source.weight and source is not sources[0]:
            return None
        return open_dataset(source.cache).validation(size, self._config.model.context)

    @property
    def asked_tokens(self) -> int:
        """The tokens of the training examples that the finished model is scored on."""
        quiz = quiz_tokens(self._quiz or [], self._tokenizer)
        return self.recall.tokens + quiz + (self.stand_in.positions if self.stand_in else 0)

    @property
    def final_eval_seconds(self) -> float:
        """The time that one more interim evaluation and the final one should take; 0 before the first."""
        # Scaled up from a short score, one hiccup would end the run early by many times its length.
        return statistics.median_low(self._final_timings[-3:] or [0.0])

    def is_due(self, step: int, progress: float, next_progress: float) -> bool:
        """Without `training.eval_every`: whether the step after `step` ends an interval, or epoch 4, 8, 16...

        With little text, the best weights can come long before the first interval ends. A trained model may
        overfit sooner, so it is also scored after epochs 1 and 2.
        """
        intervals = [int(at * self._intervals + 1e-9) for at in (progress, next_progress)]
        first = 1 if self._config.base and self._dataset.keeps_best_weights(self._config) else 4
        doublings = [int(at * self._epochs_per_step / first).bit_length() for at in (step, step + 1)]
        return intervals[1] > intervals[0] or doublings[1] > doublings[0]

    def interim(self, trainer: Trainer, size: int) -> tuple[TextScore | None, str]:
        """Score about `size` bytes, spread over all of the run's own text, and write a short sample."""
        texts = [
            text.spread_sample(math.ceil(share * size), trainer.model.context) if text and share else None
            for text, share in zip(self.texts, self._interim_shares(), strict=True)
        ]
        final_tokens, tokens = (sum(each.tokens for each in some if each) for some in (self.texts, texts))
        score, scoring = self._time(
            "score",
            lambda: self.overall([self._score(trainer, text) if text else None for text in texts]),
            1 + final_tokens / max(1, tokens),
            trainer,
        )
        sample, sampling = "", 0.0
        if self._samples_meanwhile and (score is None or math.isfinite(score.nats)):
            scale = 1 + max(3, self._final_sample_tokens / self._interim_sample_tokens)
            sample, sampling = self._time("sample", lambda: self.sample(trainer, False), scale, trainer)
        self._final_timings.append(scoring + sampling)
        return score, sample

    def _time(
        self, kind: str, work: Callable[[], Outcome], scale: float, trainer: Trainer
    ) -> tuple[Outcome, float]:
        """Return the outcome, and `scale` times its seconds.

        A device compiles and tunes kernels on their first use, which is no evidence of what the run's end will take.
        So a first timing that would cost a time budget much is repeated.
        """
        allowed, seconds = self._config.budget.time or math.inf, math.inf
        for share in (*(() if kind in self._warm else _SHARES_WORTH_RETIMING), math.inf):
            started = time.perf_counter()
            outcome = work()
            seconds = min(seconds, scale * (time.perf_counter() - started))
            if not trainer.ranks.all_reduce_max(seconds > share * allowed)[0]:
                break
        self._warm.add(kind)
        return outcome, seconds

    def _interim_shares(self) -> list[float]:
        shares = [share if text else 0 for share, text in zip(self._shares, self.texts, strict=True)]
        return [share and share / sum(shares) for share in shares]

    def overall(self, scores: Sequence[TextScore | None]) -> TextScore | None:
        """Return the score of a text in which each of the run's own sources has its share of the tokens."""
        own = [(each, share) for each, share in zip(scores, self._shares, strict=True) if each and share]
        if len(own) < 2:
            return own[0][0] if own else None
        return own[0][0].mixed([each for each, _ in own], [share for _, share in own])

    def full_scores(self, trainer: Trainer) -> list[TextScore | None]:
        """Return each cache's score, or None for one that has no validation text."""
        self._warm.add("score")
        return [self._score(trainer, text) if text else None for text in self.texts]

    def count_recalled(self, trainer: Trainer) -> tuple[int, int] | tuple[None, None]:
        if not self.recall.tokens:
            return None, None
        with trainer.eval_mode() as model:
            return self.recall.count(LoadedModel(model, self._tokenizer, trainer.device))

    def rank_pairs(self, trainer: Trainer, overall: TextScore | None) -> PairScore | None:
        """Return the score of preference pairs: of training pairs, if none is held out."""
        score = self._score(trainer, self.stand_in) if self.stand_in else overall
        return score if isinstance(score, PairScore) else None

    def ask_quiz(self, trainer: Trainer) -> tuple[int | None, list[WrongAnswer]]:
        """Return the count of right answers, and the wrong ones. A sharded model runs only if every rank runs it."""
        if self._quiz is None:
            return None, []
        with trainer.eval_mode() as model:
            loaded, quiz = LoadedModel(model, self._tokenizer, trainer.device), self._quiz
            if trainer.sharded:
                wrong = wrong_answers(Engine(loaded), quiz)
            else:
                wrong = trainer.ranks.broadcast_from_main(lambda: wrong_answers(Engine.fastest(loaded), quiz))
        return len(quiz) - len(wrong), wrong

    def sample(self, trainer: Trainer, is_final: bool = True) -> str:
        # A sharded model runs only if every rank runs it. The seed makes them all write the same.
        if not (trainer.ranks.is_main or trainer.sharded):
            return ""
        prompts = self._prompts[: None if is_final else 1]
        tokens = self._final_sample_tokens if is_final else self._interim_sample_tokens
        with trainer.eval_mode() as model:
            loaded = LoadedModel(model, self._tokenizer, trainer.device)
            return self._dataset.sample(loaded, prompts, tokens, self._config)

    def _score(self, trainer: Trainer, text: ValidationSet) -> TextScore:
        ranks = trainer.ranks

        def total(own: float) -> float:
            return ranks.all_reduce_sum(torch.tensor(own, dtype=torch.float64)).item()

        with trainer.eval_mode() as model, without_cudnn_attention():
            loaded = LoadedModel(model, self._tokenizer, trainer.device)
            return text.evaluate(loaded, ranks.rank, ranks.world_size, total)
