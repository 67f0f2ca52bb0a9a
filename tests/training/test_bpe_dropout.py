"""BPE dropout spells the same text in other tokens, and ends on the usual ones."""

import pytest
import torch
from conversation_support import write_faq
from support import tiny_settings

import overnight
from overnight.data.tokenizer import Tokenizer
from overnight.run import Run
from overnight.training.bpe_dropout import BpeDropout
from overnight.training.dataloader import IGNORE_INDEX


def test_rows_spell_the_same_text_and_end_on_the_usual_tokens(trained_run, corpus):
    tokenizer = Tokenizer.load(Run(trained_run).tokenizer_path)
    rows = torch.tensor(tokenizer.encode(corpus.read_text()[:5000])[: 8 * 33]).view(8, 33)
    inputs, targets = rows[:, :-1].clone(), rows[:, 1:].clone()
    inputs[-1], targets[-1] = 0, IGNORE_INDEX  # A rank's spare row.
    noise = torch.randint(2**24, inputs.shape, generator=torch.Generator().manual_seed(0))
    dropout = BpeDropout(tokenizer, Run(trained_run).plan.vocab_size, 0.5, torch.device("cpu"))

    split_inputs, split = dropout(inputs, targets, noise, progress=0.5)
    assert split_inputs[:-1, 1:].equal(split[:-1, :-1]) and split_inputs[:, 0].equal(inputs[:, 0])
    assert split[-1].equal(targets[-1]) and split_inputs[-1].equal(inputs[-1])
    texts = [[tokenizer.decode(row) for row in each[:-1].tolist()] for each in (targets, split)]
    assert all(whole.startswith(part) for whole, part in zip(*texts, strict=True))
    assert len("".join(texts[1])) < 0.95 * len("".join(texts[0]))
    assert all(map(torch.equal, dropout(inputs, targets, noise, progress=1), (inputs, targets)))


def test_it_is_refused_where_it_would_do_nothing_or_harm(corpus, tmp_path):
    settings = tiny_settings(training__bpe_dropout=0.1, data__vocab_size=None)
    with pytest.raises(overnight.OvernightError, match="characters have none"):
        overnight.plan(corpus, steps=2, tokenizer="char", settings=settings)
    with pytest.raises(overnight.OvernightError, match="not conversations"):
        overnight.plan(write_faq(tmp_path / "faq.csv"), steps=2, settings=settings)
