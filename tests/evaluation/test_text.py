import math

import pytest
import torch
import torch.nn.functional as F
from support import stories

from overnight.data.documents import first_bytes
from overnight.evaluation.text import PackedText
from overnight.models.loading import load_model


def test_a_short_text_scores_as_by_hand(trained_run):
    loaded, text = load_model(trained_run), "Zoë sold the map."
    ids = torch.tensor([loaded.tokenizer.eot_id, *loaded.tokenizer.encode(text)])
    logits = loaded.model.logits(loaded.model.hidden(ids[None, :-1]))[0]
    nats = F.cross_entropy(logits, ids[1:], reduction="sum").item()
    packed = PackedText([text], loaded.tokenizer)
    score = packed.score(packed.nats(loaded))
    assert score.bits_per_byte == pytest.approx(nats / math.log(2) / 18, rel=1e-5)
    assert score.bits_per_character == pytest.approx(nats / math.log(2) / 17, rel=1e-5)


@pytest.mark.parametrize("parts", [1, 3])
def test_every_token_is_scored_once(trained_run, parts):
    loaded = load_model(trained_run)
    loaded.model.head_weight.data.zero_()
    packed = PackedText(stories(40), loaded.tokenizer)
    nats = sum(packed.nats(loaded, part, parts) for part in range(parts))
    assert nats / math.log(loaded.tokenizer.vocab_size) == pytest.approx(packed.tokens, abs=0.1)


def test_a_cut_falls_between_characters():
    assert list(first_bytes(["ab", "céd", "e"], 4)) == ["ab", "c"]
    assert list(first_bytes(["ab", "céd", "e"], 5)) == ["ab", "cé"]
