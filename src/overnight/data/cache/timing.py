"""How much local text can be prepared in a given time, from a short timed trial on this machine."""

import math
import time

from overnight.data.cache.validation import DuplicateIndex
from overnight.data.parallel import default_workers
from overnight.data.sources.corpus import Corpus
from overnight.data.sources.estimate import extraction_seconds
from overnight.data.sources.reading import Reading
from overnight.data.sources.source import Source
from overnight.data.tokenizer import Tokenizer
from overnight.data.tokenizer.encoder import bulk_encoder
from overnight.data.tokenizer.sample import MergeSample
from overnight.reporter import Reporter

_TRIAL_BYTES, _TRIAL_ENCODED_BYTES = 2_000_000, 200_000
_TRIAL_SHARE, _LONGEST_TRIAL_SECONDS = 0.1, 3.0
_SLOWEST_BYTES_PER_SECOND = 250_000  # An estimate, for rows of a few words or a slow tokenizer.
# Text is never cut to less than this.
FEWEST_BYTES = 1 << 21
# Encoding reads the text again, and then shuffles and writes it.
_SURVEYS_PER_ENCODING = 1.5
# Of a tokenizer that is yet to be learned, with gigatoken on one slow core.
_SECONDS_PER_ENCODED_BYTE = 1 / 100e6
_SECONDS_PER_CONVERSATION_BYTE = 1e-6  # An estimate: they go through a template, and `tokenizers`.
_BYTES_PER_TOKEN = 4
_MOST_EXTRACTING = 0.75


def may_take_longer(corpus: Corpus, seconds: float) -> bool:
    """Tell whether there is enough local text for a trial to be worth its own time."""
    # Extraction can be slower by any factor.
    surely_quick = 0 if corpus.absolute.extract else seconds * _SLOWEST_BYTES_PER_SECOND
    return corpus.local_bytes > max(2 * FEWEST_BYTES, surely_quick)


def affordable_bytes(
    corpus: Corpus, tokenizer: Tokenizer | None, capacity: int, seconds: float
) -> int | None:
    """Return a `data.max_bytes` that can be prepared in `seconds`, or None if all of the text can.

    It is a power of two, so that similar budgets share a cache.
    """
    local = [source for source in corpus.sources if source.text_bytes is None]
    # A trial cannot time extraction: estimating the text's size has extracted its start.
    pending = extraction_seconds(local, corpus.absolute) if corpus.absolute.extract else 0
    allowed = min(pending, _MOST_EXTRACTING * seconds)
    sizes = [_by_trial(corpus, local, tokenizer, capacity, seconds - allowed)]
    if pending > allowed:
        sizes.append(corpus.local_bytes * allowed / pending)
    size = min((each for each in sizes if each is not None), default=None)
    return None if size is None else 2 ** math.floor(math.log2(max(size, FEWEST_BYTES)))


def _by_trial(
    corpus: Corpus, local: list[Source], tokenizer: Tokenizer | None, capacity: int, seconds: float
) -> float | None:
    """Return the bytes that fit in `seconds`, unless all do.

    The start of a text is slow to read, as when a whole row group comes first, so the trial goes on for a
    while before it finds against the text.
    """
    text_bytes = corpus.local_bytes
    # All of the text is surveyed, but no more is encoded than fills the cache.
    encoded_bytes = min(text_bytes, _BYTES_PER_TOKEN * capacity)
    index, sample = DuplicateIndex(corpus.absolute, _TRIAL_BYTES), MergeSample(_TRIAL_BYTES)
    read, next_check, encoder_time = 0, _TRIAL_BYTES, None
    with Reading(local, corpus.absolute, Reporter()) as reading:
        started = time.perf_counter()
        for batch in reading.everything():
            index.add(batch)
            sample.add(batch)
            if (read := read + batch.size) < next_check:
                continue
            next_check, elapsed = read + _TRIAL_BYTES, time.perf_counter() - started
            if encoder_time is None:
                encoder_time = _time_encoder(tokenizer, batch.texts, corpus.absolute.conversations)
            survey = elapsed / read
            encoding = _SURVEYS_PER_ENCODING * survey + encoder_time
            if text_bytes * survey + encoded_bytes * encoding <= seconds:
                return None
            if elapsed >= min(_TRIAL_SHARE * seconds, _LONGEST_TRIAL_SECONDS):
                return max(seconds / (survey + encoding), (seconds - encoded_bytes * encoding) / survey)
    # The trial has read all of the text, so only a slow encoder can still need a cut.
    if encoder_time and encoded_bytes * encoder_time > seconds:
        return seconds / encoder_time
    return None


def _time_encoder(tokenizer: Tokenizer | None, texts: list[bytes], conversations: bool | None) -> float:
    """Return the encoder's seconds per byte."""
    if conversations:
        return _SECONDS_PER_CONVERSATION_BYTE / default_workers()
    if tokenizer is None:
        return _SECONDS_PER_ENCODED_BYTE
    encoder = bulk_encoder(tokenizer, 0)
    text = b" ".join(texts)[:_TRIAL_ENCODED_BYTES].decode(errors="ignore").encode()
    started = time.perf_counter()
    encoder([text])
    return (time.perf_counter() - started) / max(1, len(text))
