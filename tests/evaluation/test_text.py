import math

import pytest
import torch
import torch.nn.functional as F
from support import stories

from overnight.data.documents import first_bytes
from overnight.evaluation.text import PackedText
from overnight.models.loading import load_model


def test_a_short_text_scores_as_by_hand(trained_run):
    model, text = load_model(trained_run), "Zoë sold the map."
    ids = torch.tensor([model.tokenizer.eot_id, *model.tokenizer.encode(text)])
    logits = model.network.logits(model.network.hidden(ids[None, :-1]))[0]
    nats = F.cross_entropy(logits, ids[1:], reduction="sum").item()
    packed = PackedText([text], model.tokenizer)
    score = packed.score(packed.nats(model))
    assert score.bits_per_byte == pytest.approx(nats / math.log(2) / 18, rel=1e-5)
    assert score.bits_per_character == pytest.approx(nats / math.log(2) / 17, rel=1e-5)


@pytest.mark.parametrize("parts", [1, 3])
def test_every_token_is_scored_once(trained_run, parts):
    model = load_model(trained_run)
    model.network.head_weight.data.zero_()
    packed = PackedText(stories(40), model.tokenizer)
    nats = sum(packed.nats(model, part, parts) for part in range(parts))
    assert nats / math.log(model.tokenizer.vocab_size) == pytest.approx(packed.tokens, abs=0.1)


def test_a_cut_falls_between_characters():
    assert list(first_bytes(["ab", "céd", "e"], 4)) == ["ab", "c"]
    assert list(first_bytes(["ab", "céd", "e"], 5)) == ["ab", "cé"]
