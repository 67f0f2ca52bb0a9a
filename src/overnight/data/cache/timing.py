"""How much local text can be prepared in a given time, from a short timed trial on this machine."""

import math
import time

from overnight.config import DataSettings
from overnight.data.cache.validation import DuplicateIndex
from overnight.data.documents import batches_up_to
from overnight.data.sources.corpus import Corpus
from overnight.data.sources.reading import Reading
from overnight.data.tokenizer import Tokenizer
from overnight.data.tokenizer.encoder import bulk_encoder
from overnight.data.tokenizer.sample import MergeSample
from overnight.reporter import Reporter

_TRIAL_BYTES, _TRIAL_ENCODED_BYTES = 2_000_000, 200_000
# Text up to this size is never cut.
_FEWEST_BYTES = 1 << 21
# Encoding reads the text again, and then shuffles and writes it.
_SURVEYS_PER_ENCODING = 1.5
# Of a tokenizer that is yet to be learned, with gigatoken on one slow core.
_SECONDS_PER_ENCODED_BYTE = 1 / 100e6
_BYTES_PER_TOKEN = 4


def affordable_bytes(
    corpus: Corpus, tokenizer: Tokenizer | None, capacity: int, seconds: float
) -> int | None:
    """Return a `data.max_bytes` that can be prepared in `seconds`, or None if all of the text can.

    It is a power of two, so that similar budgets share a cache.
    """
    local = [source for source in corpus.sources if source.text_bytes is None]
    text_bytes = corpus.text_bytes - sum(source.text_bytes or 0 for source in corpus.sources)
    if not local or text_bytes <= 2 * _FEWEST_BYTES:
        return None
    with Reading(local, corpus.absolute, Reporter()) as reading:
        survey, start = _time_survey(reading, corpus.absolute)
    encoding = _SURVEYS_PER_ENCODING * survey + _time_encoder(tokenizer, start)
    # All of the text is surveyed, but no more is encoded than fills the cache.
    encoded_bytes = min(text_bytes, _BYTES_PER_TOKEN * capacity)
    if text_bytes * survey + encoded_bytes * encoding <= seconds:
        return None
    size = max(seconds / (survey + encoding), (seconds - encoded_bytes * encoding) / survey, _FEWEST_BYTES)
    return 2 ** math.floor(math.log2(size))


def _time_survey(reading: Reading, settings: DataSettings) -> tuple[float, list[bytes]]:
    """Return the seconds per byte, and the first texts."""
    index, sample = DuplicateIndex(settings, _TRIAL_BYTES), MergeSample(_TRIAL_BYTES)
    texts: list[bytes] = []
    started = time.perf_counter()
    for batch in batches_up_to(reading.everything(), _TRIAL_BYTES):
        index.add(batch)
        sample.add(batch)
        texts += batch.texts
    return (time.perf_counter() - started) / max(1, sum(map(len, texts))), texts


def _time_encoder(tokenizer: Tokenizer | None, texts: list[bytes]) -> float:
    if tokenizer is None:
        return _SECONDS_PER_ENCODED_BYTE
    encoder = bulk_encoder(tokenizer, 0)
    text = b" ".join(texts)[:_TRIAL_ENCODED_BYTES].decode(errors="ignore").encode()
    started = time.perf_counter()
    encoder([text])
    return (time.perf_counter() - started) / max(1, len(text))
