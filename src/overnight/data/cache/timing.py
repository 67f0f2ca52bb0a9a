"""How much local text can be prepared in a given time, from a short timed trial on this machine."""

import math
import time

from overnight.data.cache.validation import DuplicateIndex
from overnight.data.sources.corpus import Corpus
from overnight.data.sources.reading import Reading
from overnight.data.tokenizer import Tokenizer
from overnight.data.tokenizer.encoder import bulk_encoder
from overnight.data.tokenizer.sample import MergeSample
from overnight.reporter import Reporter

_TRIAL_BYTES, _TRIAL_ENCODED_BYTES = 2_000_000, 200_000
_TRIAL_SHARE, _LONGEST_TRIAL_SECONDS = 0.1, 3.0
_SLOWEST_BYTES_PER_SECOND = 250_000  # An estimate, for rows of a few words or a slow tokenizer.
# Text is never cut to less than this.
_FEWEST_BYTES = 1 << 21
# Encoding reads the text again, and then shuffles and writes it.
_SURVEYS_PER_ENCODING = 1.5
# Of a tokenizer that is yet to be learned, with gigatoken on one slow core.
_SECONDS_PER_ENCODED_BYTE = 1 / 100e6
_BYTES_PER_TOKEN = 4


def may_take_longer(corpus: Corpus, seconds: float) -> bool:
    """Tell whether there is enough local text for a trial to be worth its own time."""
    return corpus.local_bytes > max(2 * _FEWEST_BYTES, seconds * _SLOWEST_BYTES_PER_SECOND)


def affordable_bytes(
    corpus: Corpus, tokenizer: Tokenizer | None, capacity: int, seconds: float
) -> int | None:
    """Return a `data.max_bytes` that can be prepared in `seconds`, or None if all of the text can.

    It is a power of two, so that similar budgets share a cache. The start of a text is slow to read, as
    when a whole row group comes first, so the trial goes on for a while before it finds against the text.
    """
    local = [source for source in corpus.sources if source.text_bytes is None]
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
                encoder_time = _time_encoder(tokenizer, batch.texts)
            survey = elapsed / read
            encoding = _SURVEYS_PER_ENCODING * survey + encoder_time
            if text_bytes * survey + encoded_bytes * encoding <= seconds:
                return None
            if elapsed >= min(_TRIAL_SHARE * seconds, _LONGEST_TRIAL_SECONDS):
                size = max(seconds / (survey + encoding), (seconds - encoded_bytes * encoding) / survey)
                return 2 ** math.floor(math.log2(max(size, _FEWEST_BYTES)))
    # The trial has read all of the text, so only a slow encoder can still need a cut.
    if encoder_time and encoded_bytes * encoder_time > seconds:
        return 2 ** math.floor(math.log2(max(seconds / encoder_time, _FEWEST_BYTES)))
    return None


def _time_encoder(tokenizer: Tokenizer | None, texts: list[bytes]) -> float:
    """Return the encoder's seconds per byte."""
    if tokenizer is None:
        return _SECONDS_PER_ENCODED_BYTE
    encoder = bulk_encoder(tokenizer, 0)
    text = b" ".join(texts)[:_TRIAL_ENCODED_BYTES].decode(errors="ignore").encode()
    started = time.perf_counter()
    encoder([text])
    return (time.perf_counter() - started) / max(1, len(text))
