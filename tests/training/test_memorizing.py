"""An FAQ is learned by heart. Other conversations are examples, and more budget must not overfit them."""

import pytest
from conversation_support import FACTS, exchange, write_messages
from data_support import prepare
from support import Recorder, public_data, stories

import overnight
from overnight.data.loader.faq import is_faq
from overnight.run import Run

QUICK = {"training.precision": "fp32", "training.compile": False}
SYSTEM = [{"role": "system", "content": stories(1)[0]}]
QUESTIONS = [exchange(*pair) for pair in FACTS.items()]


def examples(count, seed=0):
    return [exchange(f"Go on with this story. {text[:80]}", text[80:200]) for text in stories(count, seed)]


@pytest.mark.parametrize(
    ("conversations", "expected"),
    [
        (QUESTIONS, True),
        (QUESTIONS[:1], True),
        ([SYSTEM + each for each in QUESTIONS], True),
        ([exchange(question[9:-1], answer) for question, answer in FACTS.items()], True),
        ([exchange(f"{text[:90]}. Is that so?", "Yes.") for text in stories(9)], True),
        (QUESTIONS + examples(2), True),
        (QUESTIONS + examples(8), False),
        ([exchange(f"{text} Who did what?", "A fox.") for text in stories(9)], False),
        ([each + exchange("And then?", "Nothing.") for each in QUESTIONS], False),
    ],
)
def test_an_faq_is_told_by_its_prompts(conversations, expected, trained_run, tmp_path):
    path = write_messages(tmp_path / "rows.jsonl", conversations)
    assert is_faq(prepare(path, tokenizer=str(trained_run), vocab_size=None)) is expected


def test_dolly_is_no_faq(trained_run):
    path = public_data("chat/dolly-15k.jsonl.gz")
    assert not is_faq(prepare(path, tokenizer=str(trained_run), vocab_size=None, documents=300))


def test_time_buys_examples_few_epochs_and_an_faq_many(trained_run, tmp_path):
    def epochs(conversations, settings=None):
        path = write_messages(tmp_path / "rows.jsonl", conversations)
        return round(overnight.plan(path, base=trained_run, time="1h", settings=settings).epochs)

    assert (epochs(QUESTIONS), epochs(examples(12))) == (16, 3)
    assert epochs(QUESTIONS, {"training.memorize": False}) == 3
    assert epochs(examples(12), {"training.memorize": True}) == 16


def test_many_epochs_of_examples_overfit_only_if_they_are_memorized(trained_run, tmp_path):
    train, valid = (write_messages(tmp_path / f"{seed}.jsonl", examples(6, seed)) for seed in (1, 2))

    def tune(name, **settings):
        settings |= QUICK | {"training.learning_rate": 0.01, "training.eval_every": 4}
        options = {"base": trained_run, "valid": valid, "epochs": 40, "settings": settings}
        result = overnight.train(train, **options, out=tmp_path / name, reporter=(told := Recorder()))
        assert any("--set training.memorize=" in each for each in told.infos)
        return result

    usual, by_heart = tune("usual"), tune("by-heart", **{"training.memorize": True})
    assert Run(usual.run).settings.training.memorize is False
    assert usual.steps < by_heart.steps and usual.valid_loss < 0.9 * by_heart.valid_loss


def test_text_is_not_memorized(corpus, trained_run, tmp_path):
    with pytest.raises(overnight.OvernightError, match="memorize is for conversations, not for text"):
        overnight.train(
            corpus, base=trained_run, steps=1, out=tmp_path / "run", settings={"training.memorize": True}
        )
