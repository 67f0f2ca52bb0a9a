"""A checkpoint is measured on two splits of text: one that training saw, and one that it did not."""

import bisect
import hashlib
import math
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Literal

import numpy as np

from overnight.data.cache import GROUP_SHARDS, TokenCache
from overnight.data.documents import first_bytes
from overnight.data.loader.mixing import Stream, WeightedCache, mix, others_before, sequences_from
from overnight.data.loader.stream import SequenceStream
from overnight.errors import OvernightError
from overnight.reporter import Reporter
from overnight.run import Run
from overnight.setup.components import components_of
from overnight.setup.recovery import recover_caches
from overnight.training.state import TrainState
from overnight.units import format_count

# Noise is a batch's gradient less the mean, so one batch has none.
_FEWEST_BATCHES = 2


@dataclass(frozen=True)
class Split:
    name: Literal["seen", "unseen"]
    source: Literal["training", "held-out"]
    batches: int
    batch: Callable[[int], np.ndarray]
    """A function that returns the ids of one optimizer batch, as [sequences, context + 1]."""

    def identity(self) -> str:
        ends = self.batch(0).tobytes() + self.batch(self.batches - 1).tobytes()
        return f"{self.batches} {hashlib.sha256(ends).hexdigest()}"


def find_splits(
    run: Run, last: TrainState, tokens: int, larger_cache: Path | None, reporter: Reporter
) -> list[Split]:
    """Return splits of equal length, in whole batches, for a run that has trained as far as `last`."""
    caches = recover_caches(run, reporter)
    text = _RunData(run, caches[0]) if len(caches) == 1 else _MixedData(run, caches)
    wanted = max(_FEWEST_BATCHES, tokens // text.batch_tokens)
    trained = text.first_trained(last.step, wanted)
    if len(trained) < _FEWEST_BATCHES:
        raise OvernightError(
            f"{run.path} has trained on fewer than {_FEWEST_BATCHES} different batches: there is no noise yet.",
            "Train for longer, or with more text or a smaller training.batch_tokens.",
        )
    unseen = _unseen(text, last.sequence, len(trained), larger_cache, reporter)
    if unseen.batches < _FEWEST_BATCHES:
        reporter.warn(
            f"There are not {_FEWEST_BATCHES} batches of validation text, so only the seen split is measured."
        )
        return [text.seen(trained)]
    if unseen.batches < wanted:
        reporter.warn(
            f"There is text for splits of {unseen.batches * text.batch_tokens:,} tokens, not of {tokens:,}."
        )
    return [text.seen(trained[: unseen.batches]), unseen]


class _RunData:
    """A token cache, read in a run's order and batches."""

    def __init__(self, run: Run, cache: TokenCache) -> None:
        config = run.read_config()
        self.run, self.cache, self.seed = run, cache, config.training.seed
        self.batch_tokens, self.context = config.training.batch_tokens, config.model.context
        self.rows = config.batch_rows
        self.stream = SequenceStream(cache, self.context, self.seed)
        self.trained: Stream = self.stream
        self.epoch = self.stream.sequences_per_epoch

    def first_trained(self, steps: int, batches: int) -> np.ndarray:
        """Return the indices of the first sequences that were trained on, as up to `batches` whole batches."""
        share = self.run.settings.training.replay_share or 0
        steps = min(steps, math.ceil((batches + 1) / (1 - share)))
        skipped = np.zeros(steps, np.int64)
        for row in self.run.metrics():
            match row:
                case {"step": int(step), "skipped_batches": int(count)} if step > 0 and 0 <= count < 2**32:
                    skipped[step - 1 :] = count
        mixed = (np.arange(steps) + skipped)[:, None] * self.rows + np.arange(self.rows)
        replayed = others_before(mixed, share)
        own = (mixed - replayed)[others_before(mixed + 1, share) == replayed]
        batches = min(batches, min(len(own), self.epoch) // self.rows)
        return own[: batches * self.rows].reshape(batches, self.rows)

    def seen(self, sequences: np.ndarray) -> Split:
        def batch(index: int) -> np.ndarray:
            return np.concatenate([self.trained.read(number, 1) for number in sequences[index].tolist()])

        return Split("seen", "training", len(sequences), batch)

    def past(self, sequences_trained: int, batches: int) -> Split:
        """Return up to `batches` batches from after the last shuffle group that training touched."""
        end = self.stream.sequences_per_epoch
        start = self.stream.unseen_start(sequences_trained) or end
        batches = min(batches, (end - start) // self.rows)
        return Split(
            "unseen", "training", batches, lambda i: self.stream.read(start + i * self.rows, self.rows)
        )

    def validation(self, batches: int) -> Split:
        """Return validation text, packed and shuffled as training text is."""
        tokenizer, tokens = self.cache.tokenizer, batches * self.batch_tokens
        end = [] if tokenizer.eot_id is None else [tokenizer.eot_id]
        ample = math.ceil(2 * tokens * self.cache.bytes_per_token)
        documents = first_bytes(self.cache.validation_documents(), ample)
        ids = np.fromiter((token for each in documents for token in tokenizer.encode(each) + end), np.int64)
        batches = min(batches, max(0, len(ids) - 1) // self.batch_tokens)
        order = np.random.default_rng(self.seed).permutation(batches * self.rows)
        starts = self.context * order.reshape(batches, self.rows, 1)
        return Split("unseen", "held-out", batches, lambda i: ids[starts[i] + np.arange(self.context + 1)])


class _MixedData(_RunData):
    """Weighted sources, read in the run's proportions, in both splits."""

    def __init__(self, run: Run, caches: list[TokenCache]) -> None:
        super().__init__(run, caches[0])
        shares = [part.weight for part in components_of(run.settings)]
        self.sources = list(map(WeightedCache, caches, shares, shares))
        self.texts = [_RunData(run, cache) for cache in caches]
        self.trained = mix([text.stream for text in self.texts], self.sources)
        self.epoch = run.require_plan().epoch_tokens // self.context

    def unseen(self, trained: int, batches: int) -> Split:
        """Take from each source what lies past training, or its validation text if that is more."""
        splits, wanted = [], sequences_from(self.sources, batches * self.rows)
        for text, read, count in zip(self.texts, sequences_from(self.sources, trained), wanted, strict=True):
            needed = count // self.rows + 1
            past = text.past(max(1, read), needed)
            splits.append(past if past.batches == needed else max(past, text.validation(needed), key=_length))

        def overruns(batches: int) -> bool:
            counts = sequences_from(self.sources, batches * self.rows)
            return any(count > split.batches * self.rows for count, split in zip(counts, splits, strict=True))

        batches = bisect.bisect(range(batches + 1), False, key=overruns) - 1
        mixed = mix([_Rows(split, self.rows, self.context) for split in splits], self.sources)
        held_out = any(split.source == "held-out" for split in splits)
        return Split(
            "unseen",
            "held-out" if held_out else "training",
            batches,
            lambda i: mixed.read(i * self.rows, self.rows),
        )


_length = attrgetter("batches")


@dataclass(frozen=True)
class _Rows:
    """A split as a stream of sequences."""

    split: Split
    rows: int
    context: int

    def read(self, first: int, count: int) -> np.ndarray:
        if not count:
            return np.empty((0, self.context + 1), np.int64)
        numbers = range(first // self.rows, (first + count - 1) // self.rows + 1)
        return np.concatenate(list(map(self.split.batch, numbers)))[first % self.rows :][:count]


def _unseen(text: _RunData, trained: int, batches: int, larger: Path | None, reporter: Reporter) -> Split:
    if isinstance(text, _MixedData):
        if larger is not None:
            raise OvernightError("--cache continues one text, and this run has a mixture.", "Leave it out.")
        return text.unseen(trained, batches)
    if text.cache.manifest.kept_validation:
        reporter.warn(
            "The run began on another cache, with another order, so only validation text is unseen."
        )
        return text.validation(batches)
    if text.stream.unseen_start(trained) is None:
        # Each epoch begins at another offset, so any token of this cache may have been read.
        trained = text.cache.train_tokens // text.context + 1
    if larger is not None:
        text = _RunData(text.run, _continuation(text.cache, TokenCache.open(larger)))
    fresh = text.past(trained, batches)
    if fresh.batches == batches:
        return fresh
    if text.cache.manifest.trial:
        reason = "The run's cache is a trial sample of its sources, which no larger cache continues"
    elif not text.cache.whole:
        raise _too_small(text, trained, fresh.batches, batches)
    elif fresh.batches >= max(_FEWEST_BATCHES, text.cache.valid_tokens // text.batch_tokens):
        return fresh
    elif fresh.batches:
        reason = "Training drew from nearly all of its text"
    else:
        reason = "Training drew from all of its text"
    reporter.warn(f"{reason}, so only validation text is unseen.")
    return text.validation(batches)


def _continuation(cache: TokenCache, larger: TokenCache) -> TokenCache:
    """Return `larger`, after checking that its tokens begin with all of `cache`'s."""
    last = len(cache.manifest.shards) - 1

    def beginning(of: TokenCache) -> tuple[object, ...]:
        with (of.path / of.manifest.shards[last].name).open("rb") as shard:
            tail = shard.read(cache.manifest.shards[last].size)
        return of.manifest.tokenizer.sha256, of.shard_tokens, of.manifest.shards[:last], tail

    if len(larger.manifest.shards) <= last or beginning(larger) != beginning(cache):
        raise OvernightError(
            f"The cache {larger.path} does not begin with the text that the run was trained on.",
            "Leave --cache out: if a larger one is needed, you are told how to prepare it.",
        )
    return larger


def _too_small(text: _RunData, trained: int, found: int, batches: int) -> OvernightError:
    run, group = text.run, GROUP_SHARDS * text.cache.shard_tokens
    touched = ((trained - 1) * text.context // group + 1) * group
    out = str(run.path.resolve()) + f"-cache-{touched + batches * text.batch_tokens}"
    prepare = ["overnight", "prepare", "--config", str(run.config_path), "--tokens", str(touched)]
    # The batch to spare covers the sequences that a stream gives up at its end.
    prepare += ["--set", f"analysis.tokens={(batches + 1) * text.batch_tokens}", "--out", out]
    if run.settings.data.train_tokens:
        prepare += ["--set", f"data.train_tokens={touched}"]
    return OvernightError(
        f"The cache {text.cache.path} holds {format_count(found * text.batch_tokens)} tokens that training"
        f" cannot have seen, and the unseen split needs {format_count(batches * text.batch_tokens)}.",
        f"Prepare a larger one, then add --cache {shlex.quote(out)} to this command:\n  {shlex.join(prepare)}",
    )
