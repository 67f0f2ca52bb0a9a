import numpy as np
from support import tiny_settings

import overnight
from overnight.data.cache import TokenCache
from overnight.data.loader.mixing import MixedStream
from overnight.data.loader.stream import SequenceStream


def test_one_row_in_twenty_is_the_other_streams_however_they_are_read(corpus):
    cache = TokenCache.open(overnight.prepare(corpus, settings=tiny_settings()).cache)
    main, other = SequenceStream(cache, 32, seed=0), SequenceStream(cache, 32, seed=1)
    mixed = MixedStream(main, other, 0.05)
    rows = mixed.read(0, 200)
    replayed = np.arange(200) % 20 == 9
    assert (rows[replayed] == other.read(0, 10)).all() and (rows[~replayed] == main.read(0, 190)).all()
    pieces = [mixed.read(first, count) for first, count in [(0, 9), (9, 1), (10, 3), (13, 187)]]
    assert (np.concatenate(pieces) == rows).all()
